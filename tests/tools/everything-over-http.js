// Runs the TypeScript server-everything (`streamableHttp` or `sse`) on a free loopback port, which it
// cannot do by itself, and prints its address.

import { Server } from "node:net";
import { join } from "node:path";

const { listen } = Server.prototype;
Server.prototype.listen = function () {
  return listen.call(this, 0, "127.0.0.1", () => process.stdout.write(`http://127.0.0.1:${this.address().port}\n`));
};
console.log = console.error;
await import(join(process.env.SB_TEST_TOOLS, "node/node_modules/@modelcontextprotocol/server-everything/dist/index.js"));
