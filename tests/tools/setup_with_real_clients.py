#!/usr/bin/env python3
"""Take real Claude Code, Codex and Gemini CLI through `sb import` and `sb client add`.

    tests/tools/setup_with_real_clients.py

Each client is given the same three servers by its own `mcp add`. With all three clients in the
middle of a turn, the servers' processes are counted: before, after the move, and after
`sb client remove`. In each round every client completes a tool call.

The first run builds Switchboard and installs pinned clients and servers (about 1 GB) into
$CLIENTS_DIR, by default target/clients. The clients then run with an empty environment, a scratch
HOME, dummy credentials and a scripted stand-in for their model, in a network namespace that has
only loopback. Needs Linux, cargo, npm, Node 20 or later, `unshare` and `ip`.
"""

import argparse
import http.server
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

Json = dict[str, Any]

REPOSITORY = Path(__file__).resolve().parents[2]
PACKAGES = {
    "@anthropic-ai/claude-code": "2.1.358",
    "@openai/codex": "0.177.3",
    "@google/gemini-cli": "0.72.0",
    "@modelcontextprotocol/server-everything": "2026.8.31",
    "@modelcontextprotocol/server-filesystem": "2026.8.31",
    "@modelcontextprotocol/server-memory": "2026.8.31",
}
CLIENTS = ["claude-code", "codex", "gemini"]
PATIENCE = 300
# The tool takes two numbers, so its answer is in no prompt.
TOOL, ARGUMENTS, ANSWER = "get_sum", {"a": 4000, "b": 217}, "is 4217"
WAIT_TOOL = "WaitForMcpServers"
MAIL = "the build is red"


def check(holds: bool, what: str) -> None:
    print("PASS" if holds else "FAIL", what, flush=True)
    if not holds:
        sys.exit(1)


class Model(http.server.ThreadingHTTPServer):
    """One client's model: it asks for the sum, then keeps the turn open until it is let go."""

    def __init__(self, let_go: threading.Event) -> None:
        super().__init__(("127.0.0.1", 0), ModelRequest)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.let_go, self.answered = let_go, threading.Event()
        self.called = ""
        self.heard = ""
        self.waited = False

    def choose(self, tools: list[str]) -> str | None:
        """The tool to call now, if any."""
        # Claude Code offers this while any of its servers is still starting.
        if WAIT_TOOL in tools and not self.waited:
            self.waited = True
            return WAIT_TOOL
        ours = [name for name in tools if name.replace("-", "_").endswith(TOOL)]
        if ours and not self.called:
            self.called = ours[0]
            return ours[0]
        if ANSWER in self.heard:
            self.answered.set()
            self.let_go.wait(PATIENCE)
        return None


class ModelRequest(http.server.BaseHTTPRequestHandler):
    server: Model

    def log_message(self, format: str, *args: object) -> None:
        pass

    def do_POST(self) -> None:
        text = self.rfile.read(int(self.headers["Content-Length"])).decode()
        self.server.heard += text
        speak = (
            self.anthropic
            if "/messages" in self.path
            else self.openai
            if "/responses" in self.path
            else self.gemini
        )
        events = speak(json.loads(text))
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for event in events:
            name = f"event: {event['type']}\n" if "type" in event else ""
            self.wfile.write(f"{name}data: {json.dumps(event)}\n\n".encode())

    def anthropic(self, body: Json) -> list[Json]:
        name = self.server.choose([tool["name"] for tool in body.get("tools", [])])
        usage = {"input_tokens": 1, "output_tokens": 1}
        message = {
            "id": f"msg_{time.monotonic_ns()}",
            "type": "message",
            "role": "assistant",
            "model": body["model"],
        }
        block: Json = {"type": "text", "text": ""}
        delta = {"type": "text_delta", "text": "done"}
        if name:
            block = {"type": "tool_use", "id": f"toolu_{time.monotonic_ns()}", "name": name, "input": {}}
            delta = {
                "type": "input_json_delta",
                "partial_json": json.dumps({} if name == WAIT_TOOL else ARGUMENTS),
            }
        return [
            {"type": "message_start", "message": message | {"content": [], "usage": usage}},
            {"type": "content_block_start", "index": 0, "content_block": block},
            {"type": "content_block_delta", "index": 0, "delta": delta},
            {"type": "content_block_stop", "index": 0},
            {
                "type": "message_delta",
                "delta": {"stop_reason": "tool_use" if name else "end_turn"},
                "usage": usage,
            },
            {"type": "message_stop"},
        ]

    def openai(self, body: Json) -> list[Json]:
        groups = body.get("tools", [])
        name = self.server.choose(
            [f"{group['name']}/{tool['name']}" for group in groups for tool in group.get("tools", [])]
        )
        item: Json = {
            "type": "message",
            "role": "assistant",
            "content": [{"type": "output_text", "text": "done"}],
        }
        if name:
            group, tool = name.split("/")
            item = {"type": "function_call", "call_id": "1", "namespace": group, "name": tool}
            item["arguments"] = json.dumps(ARGUMENTS)
        return [
            {"type": "response.created", "response": {"id": "r"}},
            {"type": "response.output_item.done", "item": item},
            {"type": "response.completed", "response": {"id": "r"}},
        ]

    def gemini(self, body: Json) -> list[Json]:
        groups = body.get("tools", [])
        name = self.server.choose(
            [tool["name"] for group in groups for tool in group.get("functionDeclarations", [])]
        )
        part = {"functionCall": {"name": name, "args": ARGUMENTS}} if name else {"text": "done"}
        return [{"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}]}]


class User:
    """A scratch HOME with a project in it, and the programs that its user runs."""

    def __init__(self, home: Path, modules: Path, sb: Path) -> None:
        self.home, self.modules, self.project = home, modules, home / "project"
        self.node = str(shutil.which("node"))
        self.programs = {
            "sb": [str(sb)],
            "claude-code": [str(next(modules.glob("@anthropic-ai/claude-code-*/claude")))],
            "codex": [self.node, str(modules / "@openai/codex/bin/codex.js")],
            "gemini": [self.node, str(modules / "@google/gemini-cli/bundle/gemini.js")],
        }
        self.env = {
            "HOME": str(home),
            "TMPDIR": str(home),
            "PATH": f"{Path(self.node).parent}:/usr/bin:/bin",
            "ANTHROPIC_API_KEY": "dummy",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "ENABLE_TOOL_SEARCH": "false",
            "MCP_TIMEOUT": f"{PATIENCE}000",
            "GEMINI_API_KEY": "dummy",
            "GEMINI_CLI_TRUST_WORKSPACE": "true",
        }
        for folder in ["project", "docs", ".gemini"]:
            (home / folder).mkdir()
        signed_in = {
            "security": {"auth": {"selectedType": "gemini-api-key"}},
            "privacy": {"usageStatisticsEnabled": False},
        }
        (home / ".gemini/settings.json").write_text(json.dumps(signed_in))

    @contextmanager
    def started(self, program: str, *args: str, **env: str) -> Iterator["subprocess.Popen[str]"]:
        """Runs it in a process group of its own, which is ended afterwards."""
        child = subprocess.Popen(
            [*self.programs[program], *args],
            cwd=self.project,
            env=self.env | env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )
        try:
            yield child
        finally:
            with suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGTERM)
            child.wait()

    def run(self, program: str, *args: str, **env: str) -> str:
        with self.started(program, *args, **env) as child:
            printed = child.communicate(timeout=PATIENCE)[0]
        if child.returncode:
            raise RuntimeError(f"{program} {' '.join(args)} failed:\n{printed}")
        return printed

    def server(self, name: str) -> str:
        return str(self.modules / f"@modelcontextprotocol/server-{name}/dist/index.js")

    def add_servers(self, client: str) -> None:
        """As its user would, in whichever scope the client takes by default."""
        for name, args in [("everything", []), ("filesystem", [str(self.home / "docs")]), ("memory", [])]:
            separator = [] if client == "gemini" else ["--"]
            self.run(client, "mcp", "add", name, *separator, "node", self.server(name), *args)

    def trust_codex_hooks(self) -> None:
        """Records what its user's yes under "Hooks need review" would."""
        with self.started("codex", "app-server") as child:
            assert child.stdin and child.stdout
            hello = {"clientInfo": {"name": "setup", "version": "1"}}
            for method, params in [("initialize", hello), ("hooks/list", {"cwds": [str(self.project)]})]:
                print(
                    json.dumps({"id": method, "method": method, "params": params}),
                    file=child.stdin,
                    flush=True,
                )
                messages = (json.loads(line) for line in child.stdout if line.startswith("{"))
                answer = next(message for message in messages if message.get("id") == method)
        with (self.home / ".codex/config.toml").open("a") as config:
            for hook in answer["result"]["data"][0]["hooks"]:
                config.write(f'\n[hooks.state."{hook["key"]}"]\ntrusted_hash = "{hook["currentHash"]}"\n')

    def server_processes(self) -> int:
        """Those of this HOME, so that another run on the same machine is not counted."""
        count = 0
        for process in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                is_server = b"/@modelcontextprotocol/server-" in (process / "cmdline").read_bytes()
                count += is_server and f"HOME={self.home}\0".encode() in (process / "environ").read_bytes()
        return count

    def take_turn(self, client: str, model: Model, servers: list[str]) -> str:
        if client == "claude-code":
            allowed = [f"mcp__{server}" for server in servers]
            return self.run(client, "-p", "go", "--allowedTools", *allowed, ANTHROPIC_BASE_URL=model.url)
        if client == "gemini":
            # Naming a model skips the routing request, which the stand-in cannot answer.
            args = ["-m", "gemini-2.5-flash", "-p", "go", "--allowed-mcp-server-names", ",".join(servers)]
            return self.run(client, *args, GOOGLE_GEMINI_BASE_URL=model.url)
        settings = [
            'model_provider="stand_in"',
            f'model_providers.stand_in={{name="stand-in",base_url="{model.url}"}}',
        ]
        for server in servers:
            settings += [
                f"mcp_servers.{server}.required=true",
                f"mcp_servers.{server}.startup_timeout_sec={PATIENCE}",
            ]
        flags = [word for setting in settings for word in ["-c", setting]]
        return self.run(client, "exec", "--skip-git-repo-check", "-m", "stand-in", *flags, "go")


def wait_until(holds: Callable[[], bool]) -> bool:
    deadline = time.monotonic() + PATIENCE
    while not holds() and time.monotonic() < deadline:
        time.sleep(0.1)
    return holds()


def round_of_calls(user: User, when: str, servers: list[str], processes: int) -> dict[str, Model]:
    let_go = threading.Event()
    models = {client: Model(let_go) for client in CLIENTS}
    for model in models.values():
        threading.Thread(target=model.serve_forever, daemon=True).start()
    with ThreadPoolExecutor() as pool:
        turns = {
            client: pool.submit(user.take_turn, client, model, servers) for client, model in models.items()
        }
        try:
            wait_until(
                lambda: all(models[client].answered.is_set() or turns[client].done() for client in CLIENTS)
            )
            running = user.server_processes()
        finally:
            let_go.set()
    for client, model in models.items():
        model.shutdown()
        printed = turns[client].result()
        failure = "" if model.answered.is_set() else f"\n{printed}"
        check(
            model.answered.is_set(),
            f"{when}: {client} called {model.called or 'nothing'} and read its answer{failure}",
        )
    check(running == processes, f"{when}: {running} server processes ran for the three clients")
    return models


def show(user: User) -> None:
    own = ["everything", "filesystem", "memory"]
    for client in CLIENTS:
        user.add_servers(client)
    round_of_calls(user, "before", own, 9)
    check(wait_until(lambda: user.server_processes() == 0), "the clients' own servers ended with them")

    printed = user.run("sb", "import", "--yes")
    print(printed)
    check("9 server process(es) become 3: 6 saved" in printed, "sb import says that it saves six processes")
    check("Nothing new to import" in user.run("sb", "import"), "a second import changes nothing")
    for client in CLIENTS:
        print(user.run("sb", "client", "add", client, "--yes"))
    user.trust_codex_hooks()
    with user.started("sb", "up"):
        wait_until((user.home / ".switchboard/run/admin.sock").exists)
        wait_until(
            lambda: all(it["up"] for it in json.loads(user.run("sb", "status", "--json"))["connectors"])
        )
        user.run("sb", "talk", "send", "all", MAIL)
        models = round_of_calls(user, "after", ["switchboard"], 3)
        audit = "".join(path.read_text() for path in (user.home / ".switchboard/logs").glob("audit-*"))
        callers = {
            line.get("agent") for line in map(json.loads, audit.splitlines()) if line.get("tool") == "get-sum"
        }
        check(callers == set(CLIENTS), "the audit log has each call under its own agent")
        for client, model in models.items():
            check(MAIL in model.heard, f"{client}'s hook brought its mail to the model")
    for client in CLIENTS:
        user.run("sb", "client", "remove", client, "--yes")
    round_of_calls(user, "undone", own, 9)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--sb", type=Path, help="an sb to use, instead of building one")
    parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    modules = Path(os.environ.get("CLIENTS_DIR", REPOSITORY / "target/clients")).resolve() / "node_modules"
    sb = (options.sb or REPOSITORY / "target/debug/sb").resolve()
    if options.inside:
        subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
        links = json.loads(subprocess.check_output(["ip", "-json", "link", "show", "up"]))
        check([link["ifname"] for link in links if link] == ["lo"], "only loopback is up")
        with tempfile.TemporaryDirectory(prefix="sb-setup-", ignore_cleanup_errors=True) as home:
            return show(User(Path(home).resolve(), modules, sb))

    def is_installed(name: str) -> bool:
        manifest = modules / name / "package.json"
        return manifest.exists() and json.loads(manifest.read_text())["version"] == PACKAGES[name]

    missing = [f"{name}@{version}" for name, version in PACKAGES.items() if not is_installed(name)]
    if missing:
        flags = ["--ignore-scripts", "--no-audit", "--no-fund", "--save-exact"]
        subprocess.run(["npm", "install", "--prefix", modules.parent, *flags, *missing], check=True)
    if not options.sb:
        subprocess.run(["cargo", "build", "--bins"], cwd=REPOSITORY, check=True)
    as_root = [] if os.geteuid() == 0 else ["--map-root-user"]
    os.execvp(
        "unshare", ["unshare", "--net", *as_root, sys.executable, __file__, "--inside", "--sb", str(sb)]
    )


if __name__ == "__main__":
    main()
