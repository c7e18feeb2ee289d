// A server with MCP's tasks extension, and the tools that the conformance suite's scenarios for it call.
// It speaks stdio, or with `http` prints the URL at which it listens.
import { createServer } from "node:http";
import { setTimeout as sleep } from "node:timers/promises";
import { require } from "./packages.mjs";

const { McpServer, createMcpHandler, inputRequired } = require("@modelcontextprotocol/server");
const { serveStdio } = require("@modelcontextprotocol/server/stdio");
const { InMemoryTaskStore, TasksExtension, declaresTasksExtension } = require("@modelcontextprotocol/server/ext/tasks");
const { toNodeHandler } = require("@modelcontextprotocol/node");
const { z } = require("zod");

// Ids that count from one, so that a restarted server gives the same ones again.
let lastId = 0;
const store = new InMemoryTaskStore({ createTaskId: () => `task-${++lastId}` });
const tasks = new TasksExtension(store, { defaultPollIntervalMs: 100 });
const text = (value) => ({ content: [{ type: "text", text: value }] });
const form = (message, shape) => inputRequired.elicit({ message, requestedSchema: z.object(shape) });

async function start(ctx, work) {
  const created = await tasks.create(ctx);
  const task = store.handle(created.taskId);
  work(task).then(task.complete, (error) => task.fail({ code: -32603, message: error.message }));
  return created;
}

function makeServer() {
  const server = new McpServer({ name: "tasks", version: "1" }, { extensions: [tasks] });
  const tool = (name, shape, run) => server.registerTool(name, { description: name, inputSchema: z.object(shape) }, run);

  tool("greet", { name: z.string() }, ({ name }) => text(`Hello, ${name}!`));
  tool("slow_compute", { seconds: z.number(), label: z.string().optional() }, ({ seconds, label }, ctx) => {
    const work = (task) => sleep(seconds * 1000, text(`Computed ${label}`), { signal: task?.signal });
    return declaresTasksExtension(ctx) ? start(ctx, work) : work();
  });
  tool("failing_job", {}, (_, ctx) => start(ctx, () => sleep(500, { ...text("The job failed"), isError: true })));
  tool("protocol_error_job", {}, (_, ctx) => start(ctx, () => Promise.reject(new Error("The job broke"))));
  tool("confirm_delete", { filename: z.string() }, ({ filename }, ctx) =>
    start(ctx, async (task) => {
      const { confirm } = await task.requireInput({ confirm: form(`Delete ${filename}?`, { confirm: z.boolean() }) });
      return text(`${confirm.content?.confirm ? "Deleted" : "Kept"} ${filename}`);
    }),
  );
  tool("multi_input", {}, (_, ctx) =>
    start(ctx, async (task) => {
      const asked = { name: form("Name?", { name: z.string() }), confirm: form("Sure?", { confirm: z.boolean() }) };
      return text(JSON.stringify(await task.requireInput(asked)));
    }),
  );
  tool("test_tool_with_task", {}, (_, ctx) => {
    const name = ctx.mcpReq.inputResponses?.user_name?.content?.name;
    if (name) return start(ctx, async () => text(`Hello, ${name}!`));
    return inputRequired({ inputRequests: { user_name: form("Name?", { name: z.string() }) } });
  });
  return server;
}

if (process.argv[2] === "http") {
  const http = createServer(toNodeHandler(createMcpHandler(makeServer)));
  http.listen(0, "127.0.0.1", () => console.log(`http://127.0.0.1:${http.address().port}/mcp`));
} else {
  serveStdio(makeServer);
}
