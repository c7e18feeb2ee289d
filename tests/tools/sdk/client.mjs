// The TypeScript SDK as a client: `client.mjs old|new PLAN`. See `Plan` in tests/blackbox/support/sdk.rs.
import { require } from "./packages.mjs";

const isOld = process.argv[2] === "old";
const plan = JSON.parse(process.argv[3]);
const load = (old, current) => require(`@modelcontextprotocol/${isOld ? `sdk/${old}.js` : current}`);
const { Client } = load("client/index", "client");
const { StdioClientTransport } = load("client/stdio", "client/stdio");
const { StreamableHTTPClientTransport } = load("client/streamableHttp", "client");
const types = load("types", "client");

const client = new Client(
  { name: "typescript", version: "1" },
  { capabilities: { elicitation: { form: {} }, sampling: {} }, versionNegotiation: { mode: "auto" } },
);
client.setRequestHandler(isOld ? types.ElicitRequestSchema : "elicitation/create", () => ({
  action: "accept",
  content: plan.form,
}));
client.setRequestHandler(isOld ? types.CreateMessageRequestSchema : "sampling/createMessage", () => ({
  role: "assistant",
  model: "none",
  content: { type: "text", text: plan.sample },
}));

const transport = plan.url
  ? new StreamableHTTPClientTransport(new URL(plan.url), {
      requestInit: { headers: { Authorization: `Bearer ${plan.key}` } },
    })
  : new StdioClientTransport({ command: plan.command, args: ["stdio"], env: plan.env });
await client.connect(transport);
const tools = (await client.listTools()).tools.map((tool) => tool.name);
const results = [];
for (const call of plan.calls) {
  results.push(await client.callTool(call));
}
console.log(JSON.stringify({ tools, results, is_new: !isOld && client.getProtocolEra() === "modern" }));
await client.close();
