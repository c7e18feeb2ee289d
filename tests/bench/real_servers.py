"""22 real servers and 3 clients: each client starting its own, against sharing them."""

import json
import subprocess
import time
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from gateways import BENCH, NODE_BIN, SB, scratch, switchboard
from load import Json
from processes import family, pss_megabytes, running, wait_until
from report import table

CLIENTS = 3
# Each is run directly. Behind `npx` or `uvx` it would cost a process more.
NODE = """mcp-server-brave-search mcp-server-everart mcp-server-everything mcp-server-filesystem
mcp-server-github mcp-server-gitlab mcp-server-google-maps mcp-server-memory mcp-server-postgres
mcp-server-puppeteer mcp-server-sequential-thinking mcp-server-slack notion-mcp-server playwright-mcp
context7-mcp chrome-devtools-mcp figma-developer-mcp firecrawl-mcp tavily-mcp""".split()
PYTHON = ["mcp-server-fetch", "mcp-server-git", "mcp-server-time"]
ARGS = {
    "mcp-server-filesystem": ["."],
    "mcp-server-postgres": ["postgres://localhost/unused"],
    "chrome-devtools-mcp": ["--no-usage-statistics"],
    "figma-developer-mcp": ["--stdio"],
}
# They start only with a key, and there is no network to use one on.
KEYS = """BRAVE_API_KEY EVERART_API_KEY GITLAB_PERSONAL_ACCESS_TOKEN GOOGLE_MAPS_API_KEY SLACK_BOT_TOKEN
SLACK_TEAM_ID FIGMA_API_KEY FIRECRAWL_API_KEY TAVILY_API_KEY""".split()
ENV = dict.fromkeys(KEYS, "not-a-real-key")
PROGRAMS = [NODE_BIN / name for name in NODE] + [BENCH / "python/bin" / name for name in PYTHON]


def client_of(stack: ExitStack, argv: Sequence[object], env: dict[str, str]) -> int:
    """Starts a stdio server and lists its tools, as a client does."""
    cwd = stack.enter_context(scratch())
    child: subprocess.Popen[bytes] = stack.enter_context(running(argv, cwd, env))
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "b", "version": "1"}}
    steps: list[tuple[Json, str]] = [
        ({"id": 1, "method": "initialize", "params": hello}, '"protocolVersion"'),
        ({"method": "notifications/initialized"}, ""),
        ({"id": 2, "method": "tools/list"}, '"inputSchema"'),
    ]
    for message, answer in steps:
        assert child.stdin
        child.stdin.write(json.dumps({"jsonrpc": "2.0"} | message).encode() + b"\n")
        child.stdin.flush()
        until_printed(cwd / "output.log", answer)
    return child.pid


def until_printed(log: Path, text: str) -> None:
    wait_until(f"{log} has {text}", lambda: text in log.read_text())


def at_rest(label: str, roots: Sequence[int]) -> list[object]:
    time.sleep(15)
    pids = [pid for root in roots for pid in family(root)]
    return [label, len(pids), pss_megabytes(pids)]


def sharing() -> None:
    with ExitStack() as stack:
        commands = [[program, *ARGS.get(program.name, [])] for program in PROGRAMS] * CLIENTS
        rows = [at_rest("each client starts its own", [client_of(stack, argv, ENV) for argv in commands])]
    for start in ("eager", "lazy"):
        connectors = {
            program.name: {"command": str(program), "args": ARGS.get(program.name, []), "env": ENV}
            | {"start": start}
            for program in PROGRAMS
        }
        with switchboard(connectors, CLIENTS) as board, ExitStack() as stack:
            keys = (board.env | {"SB_KEY": f"key-{number}"} for number in range(CLIENTS))
            bridges = [client_of(stack, [SB, "stdio"], env) for env in keys]
            rows.append(at_rest(f"Switchboard, {start}", [board.pids[0], *bridges]))
    table(f"{len(PROGRAMS)} real servers and {CLIENTS} clients, at rest", ["", "processes", "PSS, MB"], rows)
