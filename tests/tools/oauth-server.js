// The TypeScript SDK's own authorization server and bearer check, before a server with one tool.
// It approves every sign-in, rotates refresh tokens, and prints its address. POST /expire ends the
// access tokens, and the tool `refreshes` counts the refreshes.

import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { createRequire } from "node:module";
import { join } from "node:path";

const require = createRequire(join(process.env.SB_TEST_TOOLS, "node/"));
const express = require("express");
const { InvalidGrantError, InvalidTokenError } = require("@modelcontextprotocol/sdk/server/auth/errors.js");
const { requireBearerAuth } = require("@modelcontextprotocol/sdk/server/auth/middleware/bearerAuth.js");
const { mcpAuthRouter } = require("@modelcontextprotocol/sdk/server/auth/router.js");
const { McpServer } = require("@modelcontextprotocol/sdk/server/mcp.js");
const { StreamableHTTPServerTransport } = require("@modelcontextprotocol/sdk/server/streamableHttp.js");

const [clients, challenges, accessTokens, refreshTokens] = [new Map(), new Map(), new Set(), new Set()];
let refreshes = 0;

function issue(resource) {
  if (resource?.href !== `${origin}/mcp`) throw new InvalidGrantError("another resource");
  const tokens = { access_token: randomUUID(), refresh_token: randomUUID(), token_type: "Bearer", expires_in: 3600 };
  accessTokens.add(tokens.access_token);
  refreshTokens.add(tokens.refresh_token);
  return tokens;
}

const provider = {
  clientsStore: {
    getClient: (id) => clients.get(id),
    registerClient: (client) => clients.set(client.client_id, client).get(client.client_id),
  },
  async authorize(_client, { codeChallenge, redirectUri, state }, response) {
    const code = randomUUID();
    challenges.set(code, codeChallenge);
    response.redirect(`${redirectUri}?${new URLSearchParams({ code, state, iss: `${origin}/` })}`);
  },
  challengeForAuthorizationCode: async (_client, code) => challenges.get(code),
  exchangeAuthorizationCode: async (_client, _code, _verifier, _redirect, resource) => issue(resource),
  async exchangeRefreshToken(_client, token, _scopes, resource) {
    if (!refreshTokens.delete(token)) throw new InvalidGrantError("spent");
    refreshes++;
    return issue(resource);
  },
  async verifyAccessToken(token) {
    if (!accessTokens.has(token)) throw new InvalidTokenError("expired");
    return { token, clientId: "any", scopes: [], expiresAt: Date.now() / 1000 + 3600 };
  },
  revokeToken: async (_client, { token }) => void refreshTokens.delete(token),
};

const app = express();
const listener = app.listen(0, "127.0.0.1");
await once(listener, "listening");
const origin = `http://127.0.0.1:${listener.address().port}`;

app.use(mcpAuthRouter({ provider, issuerUrl: new URL(origin), resourceServerUrl: new URL(`${origin}/mcp`) }));
app.post("/expire", (_request, response) => response.send(accessTokens.clear()));
const resourceMetadataUrl = `${origin}/.well-known/oauth-protected-resource/mcp`;
app.post("/mcp", requireBearerAuth({ verifier: provider, resourceMetadataUrl }), async (request, response) => {
  const server = new McpServer({ name: "guarded", version: "1" });
  server.registerTool("refreshes", {}, () => ({ content: [{ type: "text", text: `${refreshes}` }] }));
  const transport = new StreamableHTTPServerTransport({ sessionIdGenerator: undefined });
  await server.connect(transport);
  await transport.handleRequest(request, response);
});
console.log(origin);
