// The smallest stdio server of the second TypeScript SDK.
import { require } from "./packages.mjs";

const { McpServer } = require("@modelcontextprotocol/server");
const { serveStdio } = require("@modelcontextprotocol/server/stdio");

serveStdio(() => {
  const server = new McpServer({ name: "typescript", version: "1" });
  server.registerTool("hello", { description: "Greets." }, () => ({
    content: [{ type: "text", text: "Hello from TypeScript 2" }],
  }));
  return server;
});
