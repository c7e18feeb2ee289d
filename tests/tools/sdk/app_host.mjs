// A host of MCP Apps, made of the official SDK: `app_host.mjs URL KEY TOOL`. It calls the tool, shows its
// app in Chromium, presses the example's button, and prints the times that the app has shown.
import { pathToFileURL } from "node:url";
import { launchChromium } from "../chromium.mjs";
import { require } from "./packages.mjs";

const [url, key, name] = process.argv.slice(2);
const { Client, StreamableHTTPClientTransport } = require("@modelcontextprotocol/client");
const { AppBridge, RESOURCE_MIME_TYPE, getToolUiResourceUri, isToolVisibilityModelOnly } = await import(
  pathToFileURL(`${process.env.SB_TEST_TOOLS}/node/node_modules/@modelcontextprotocol/ext-apps/dist/src/app-bridge.js`)
);

const host = { name: "host", version: "1" };
const client = new Client(host, {
  capabilities: { extensions: { "io.modelcontextprotocol/ui": { mimeTypes: [RESOURCE_MIME_TYPE] } } },
});
const requestInit = { headers: { Authorization: `Bearer ${key}` } };
await client.connect(new StreamableHTTPClientTransport(new URL(url), { requestInit }));
const { tools } = await client.listTools();
const uri = getToolUiResourceUri(tools.find((tool) => tool.name === name));
const html = (await client.readResource({ uri })).contents[0].text;
const result = await client.callTool({ name, arguments: {} });

const browser = await launchChromium();
const page = await browser.newPage();
// The bridge runs here and not in the page, so messages are carried between the two.
const transport = {
  start: async () => {},
  close: async () => {},
  send: (message) => page.evaluate((data) => window.frames[0].postMessage(data, "*"), message),
};
await page.exposeFunction("toHost", (message) => transport.onmessage(message));
const bridge = new AppBridge(client, host, { serverTools: {} });
bridge.oninitialized = () => bridge.sendToolInput({ arguments: {} }).then(() => bridge.sendToolResult(result));
await bridge.connect(transport);
await page.evaluate((srcdoc) => {
  window.addEventListener("message", (event) => window.toHost(event.data));
  document.body.append(Object.assign(document.createElement("iframe"), { srcdoc, sandbox: "allow-scripts" }));
}, html);

const app = page.frameLocator("iframe");
const time = app.locator("#server-time");
const first = await time.filter({ hasText: result.structuredContent.time }).textContent();
await app.locator("#get-time-btn").click();
const second = await time.filter({ hasNotText: first }).textContent();
const forApps = tools.filter((tool) => !isToolVisibilityModelOnly(tool)).map((tool) => tool.name);
console.log(JSON.stringify({ first, second, forApps }));
await browser.close();
await client.close();
