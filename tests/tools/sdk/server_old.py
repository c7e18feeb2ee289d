"""The smallest stdio server of the first Python SDK."""

from mcp.server.fastmcp import FastMCP

server = FastMCP("python")


@server.tool()
def hello() -> str:
    """Greets."""
    return "Hello from Python 1"


server.run()
