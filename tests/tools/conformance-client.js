// The client under test in the conformance suite's client scenarios: a Switchboard whose one connector
// is the scenario's server. This script plays the operator, who signs in when told to, and an agent,
// who uses everything that is listed.
//
//   SB=path/to/sb conformance client --requirements 2026-07-28 --command 'node conformance-client.js'

import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";

const require = createRequire(join(process.env.SB_TEST_TOOLS, "node/"));
const { Client } = require("@modelcontextprotocol/sdk/client/index.js");
const { StreamableHTTPClientTransport } = require("@modelcontextprotocol/sdk/client/streamableHttp.js");
const { ElicitRequestSchema } = require("@modelcontextprotocol/sdk/types.js");

const SIGN_INS = 3;
const context = JSON.parse(process.env.MCP_CONFORMANCE_CONTEXT ?? "{}");
const home = mkdtempSync(join(tmpdir(), "sb"));
const env = { HOME: home, SB_HOME: home, SB_LISTEN: "127.0.0.1:0" };
const sb = async (...args) => (await promisify(execFile)(process.env.SB, args, { env })).stdout;

function configure() {
  const oauth = { client_id: context.client_id, client_secret: context.client_secret };
  // The suite does not pass this one in its context.
  if (process.env.MCP_CONFORMANCE_SCENARIO === "auth/basic-cimd") {
    oauth.client_id = "https://conformance-test.local/client-metadata.json";
  }
  const server = { url: process.argv.at(-1), oauth, interactive: true };
  mkdirSync(join(home, "config"));
  writeFileSync(join(home, "config/connections.yaml"), JSON.stringify({ connections: { server } }));
}

async function settled() {
  for (;;) {
    const status = await sb("status", "--json").then(JSON.parse, () => null);
    const server = status?.connectors.find(({ name }) => name === "server");
    if (status?.urls.length && server.state !== "starting") return { url: status.urls[0], server };
    await sleep(100);
  }
}

async function signIn() {
  const login = spawn(process.env.SB, ["login", "server"], { env, stdio: ["ignore", "pipe", "pipe"] });
  const printed = text(login.stdout);
  for await (const line of createInterface(login.stderr)) {
    console.error(line);
    if (line.trim().startsWith("http")) await (await fetch(line.trim())).text();
  }
  if (!(await printed).startsWith("Signed in")) throw new Error("the sign-in failed");
}

function argumentsFor(tool, tools) {
  const example = { number: 2, integer: 2, boolean: true, object: tools[0].inputSchema };
  const { required = [], properties } = tool.inputSchema;
  return Object.fromEntries(required.map((key) => [key, example[properties?.[key]?.type] ?? "text"]));
}

async function useEverything(url, key) {
  const capabilities = { elicitation: { form: { applyDefaults: true } } };
  const client = new Client({ name: "agent", version: "1" }, { capabilities });
  client.setRequestHandler(ElicitRequestSchema, () => ({ action: "accept", content: {} }));
  const requestInit = { headers: { authorization: `Bearer ${key}` } };
  await client.connect(new StreamableHTTPClientTransport(new URL(`${url}/mcp/server`), { requestInit }));
  const offers = client.getServerCapabilities();
  const { tools } = await client.listTools();
  const calls = context.toolCalls ?? tools.map((tool) => ({ name: tool.name, arguments: argumentsFor(tool, tools) }));
  const { resources = [] } = offers.resources ? await client.listResources() : {};
  const { prompts = [] } = offers.prompts ? await client.listPrompts() : {};
  const outcomes = await Promise.allSettled([
    ...calls.map((call) => client.callTool(call)),
    ...resources.map(({ uri }) => client.readResource({ uri })),
    ...prompts.map(({ name }) => client.getPrompt({ name })),
  ]);
  for (const { value, reason } of outcomes) console.log(reason?.message ?? JSON.stringify(value));
  await client.close();
}

async function run() {
  const key = (await sb("agent", "add", "agent", "--grant", "server")).trim().split("\n").at(-1);
  for (let signIns = 0; ; signIns++) {
    const { url, server: before } = await settled();
    if (before.up) await useEverything(url, key);
    const { server } = await settled();
    const advice = [server.error, ...server.warnings].join("\n").trim();
    if (!advice.includes("sb login") && server.up) return;
    if (!advice.includes("sb login") || signIns === SIGN_INS) throw new Error(advice);
    await signIn();
  }
}

configure();
await sb("connect", "list");
const up = spawn(process.env.SB, ["up"], { env, stdio: "ignore" });
const stopped = once(up, "exit");
process.on("SIGTERM", () => up.kill());
stopped.then(() => {
  rmSync(home, { recursive: true, force: true });
  process.exit();
});
process.exitCode = 1;
await run().then(() => (process.exitCode = 0), console.error);
up.kill();
