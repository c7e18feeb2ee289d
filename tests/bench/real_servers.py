"""22 real servers and 3 clients, before and after `sb setup`: a client's start, and memory at rest."""

import json
import os
import signal
import subprocess
import tempfile
import time
import tomllib
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from gateways import BENCH, NODE_BIN, SB, scratch
from load import Json
from processes import family, free_port, pss_megabytes, wait_until
from report import table
from stdio_client import StdioClient

CLIENT_FILES = [".claude.json", ".gemini/settings.json", ".codex/config.toml"]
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
PROGRAMS = [NODE_BIN / name for name in NODE] + [BENCH / "python/bin" / name for name in PYTHON]


def write_clients(home: Path) -> None:
    servers: Json = {}
    for program in PROGRAMS:
        own = {key: f"not-a-real-{key}" for key in KEYS if key.split("_")[0].lower() in program.name}
        servers[program.name] = {"command": str(program), "args": ARGS.get(program.name, []), "env": own}
    toml = "".join(
        f"[mcp_servers.{name}]\ncommand = {json.dumps(server['command'])}\n"
        + f"args = {json.dumps(server['args'])}\n"
        + "".join(f'env.{key} = "{value}"\n' for key, value in server["env"].items())
        for name, server in servers.items()
    )
    for path in (home / name for name in CLIENT_FILES):
        path.parent.mkdir(exist_ok=True)
        path.write_text(toml if path.suffix == ".toml" else json.dumps({"mcpServers": servers}))


def start_client(stack: ExitStack, file: Path, project: Path, env: Json) -> tuple[float, list[StdioClient]]:
    """Starts all of a client's entries at once. Returns the seconds until each has listed its tools."""
    text = file.read_text()
    entries = tomllib.loads(text)["mcp_servers"] if file.suffix == ".toml" else json.loads(text)["mcpServers"]
    began = time.perf_counter()
    clients = [
        StdioClient(stack, [entry["command"], *entry["args"]], project, env | entry.get("env", {}))
        for entry in entries.values()
    ]
    with ThreadPoolExecutor(len(clients)) as pool:
        counts = list(pool.map(StdioClient.list_tools, clients))
    assert len(counts) >= len(PROGRAMS) and all(counts), counts
    return time.perf_counter() - began, clients


def measure(home: Path, env: Json, others: list[int]) -> list[float]:
    with ExitStack() as stack:
        started = [start_client(stack, home / name, home / "project", env) for name in CLIENT_FILES]
        clients = [client for _, own in started for client in own]

        def at_rest() -> float:
            time.sleep(15)
            return pss_megabytes(
                [pid for root in others + [one.pid for one in clients] for pid in family(root)]
            )

        unused = at_rest()
        for client in clients:
            # This starts the server, and has it do nothing.
            client.ask(3, "tools/call", {"name": "no_such_tool", "arguments": {}})
        return [median(took for took, _ in started), unused, at_rest()]


def sharing() -> None:
    with scratch() as home, tempfile.TemporaryDirectory() as sockets:
        env = {"PATH": os.environ["PATH"], "HOME": str(home), "SB_RUN_DIR": sockets}
        env["SB_LISTEN"] = f"127.0.0.1:{free_port()}"
        (home / "project").mkdir()
        write_clients(home)
        before = measure(home, env, [])

        def sb(*args: str) -> bytes:
            return subprocess.check_output(
                [SB, *args], env=env, cwd=home / "project", stdin=subprocess.DEVNULL
            )

        sb("setup", "--yes", "--no-service")
        core = json.loads(sb("status", "--json"))["pid"]
        supervisor = int(Path(f"/proc/{core}/stat").read_text().rsplit(")")[-1].split()[1])
        try:
            after = measure(home, env, [supervisor])
        finally:
            # This process is a client by now, so `sb down` would be refused.
            os.kill(supervisor, signal.SIGTERM)
            wait_until("it has stopped", lambda: not Path(f"/proc/{core}").exists())
    ratios = [now / then for now, then in zip(after, before, strict=True)]
    table(
        f"{len(PROGRAMS)} real servers and {len(CLIENT_FILES)} clients",
        ["", "a client's start, s", "MB at rest", "MB once every server is called"],
        [["each client starts its own", *before], ["after `sb setup`", *after], ["ratio", *ratios]],
    )
