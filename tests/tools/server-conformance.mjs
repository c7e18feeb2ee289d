// Runs the official suite's server scenarios: `server-conformance.mjs URL KEY OPTION...`.
// The suite cannot send a key, so it talks to a proxy that adds one and changes nothing else.
import { spawn } from "node:child_process";
import http from "node:http";

const [url, key, ...options] = process.argv.slice(2);
const target = new URL(url);

const proxy = http.createServer((request, response) => {
  const headers = { ...request.headers, authorization: `Bearer ${key}` };
  const upstream = http.request(target, { method: request.method, headers, agent: false }, (reply) => {
    response.writeHead(reply.statusCode, reply.headers).flushHeaders();
    reply.on("error", () => response.destroy()).pipe(response);
  });
  upstream.on("error", () => response.destroy());
  response.on("close", () => upstream.destroy());
  request.pipe(upstream);
});

proxy.listen(0, "127.0.0.1", () => {
  const suite = `${process.env.SB_TEST_TOOLS}/node/node_modules/.bin/conformance`;
  const through = `http://127.0.0.1:${proxy.address().port}${target.pathname}`;
  const args = [suite, "server", "--url", through, ...options];
  spawn(process.execPath, args, { stdio: "inherit" }).on("exit", (code) => process.exit(code ?? 1));
});
