"""A server of whichever Python SDK runs this, over `streamable-http` or `sse`. It prints its address."""

import importlib
import importlib.metadata
import socket
import sys
from typing import Any

import uvicorn

if importlib.metadata.version("mcp").startswith("1."):
    sdk = importlib.import_module("mcp.server.fastmcp")
    server = sdk.FastMCP("python")
else:
    sdk = importlib.import_module("mcp.server.mcpserver")
    server = sdk.MCPServer("python")


async def echo(message: str, ctx: Any) -> str:
    await ctx.report_progress(1, 1)
    return f"Echo: {message}"


echo.__annotations__["ctx"] = sdk.Context
server.add_tool(echo)

listener = socket.create_server(("127.0.0.1", 0))
print(f"http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
app = server.sse_app() if sys.argv[1] == "sse" else server.streamable_http_app()
uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])
