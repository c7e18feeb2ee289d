"""The first Python SDK as a client: `client_old.py PLAN`. See `Plan` in tests/blackbox/support/sdk.rs."""

import asyncio
import json
import sys

import httpx
from mcp import ClientSession, StdioServerParameters, stdio_client, types
from mcp.client.streamable_http import streamable_http_client

PLAN = json.loads(sys.argv[1])


async def elicit(context: object, params: object) -> types.ElicitResult:
    return types.ElicitResult(action="accept", content=PLAN["form"])


async def sample(context: object, params: object) -> types.CreateMessageResult:
    content = types.TextContent(type="text", text=PLAN["sample"])
    return types.CreateMessageResult(role="assistant", model="none", content=content)


async def main() -> None:
    http = httpx.AsyncClient(headers={"Authorization": f"Bearer {PLAN['key']}"}, timeout=90)
    transport = (
        streamable_http_client(PLAN["url"], http_client=http)
        if PLAN["url"]
        else stdio_client(StdioServerParameters(command=PLAN["command"], args=["stdio"], env=PLAN["env"]))
    )
    async with (
        transport as streams,
        ClientSession(
            streams[0], streams[1], elicitation_callback=elicit, sampling_callback=sample
        ) as client,
    ):
        await client.initialize()
        tools = [tool.name for tool in (await client.list_tools()).tools]
        calls = [await client.call_tool(**call) for call in PLAN["calls"]]
        results = [result.model_dump(mode="json", by_alias=True) for result in calls]
        print(json.dumps({"tools": tools, "results": results, "is_new": False}))


asyncio.run(main())
