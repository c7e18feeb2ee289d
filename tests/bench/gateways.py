"""Switchboard as shipped, and its peers, each in front of the echo server."""

import hashlib
import json
import os
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from load import TEXT, Endpoint, Json
from processes import family, free_port, is_listening, name_of, running, wait_until

BENCH = Path(os.environ["SB_BENCH_DIR"])
SB = Path(os.environ["SB_BIN_DIR"], "sb")
ECHO = str(BENCH / "echo-server")
NODE_BIN = BENCH / "node/node_modules/.bin"


@contextmanager
def scratch() -> Iterator[Path]:
    # Under target/, so that syncs go to a real disk.
    with tempfile.TemporaryDirectory(dir=BENCH) as path:
        yield Path(path)


@contextmanager
def listening(argv: Sequence[object], cwd: Path, port: int, env: Mapping[str, str]) -> Iterator[int]:
    with running(argv, cwd, env) as child:
        wait_until(f"{argv[0]} listens", lambda: child.poll() is not None or is_listening(port))
        assert child.poll() is None, (cwd / "output.log").read_text()
        yield child.pid


def echo_connector(extra_tools: int = 0) -> Json:
    """The credential switches scrubbing on."""
    return {"command": ECHO, "args": [str(extra_tools)], "env": {"API_TOKEN": "a-credential-to-scrub"}}


def as_agent(endpoint: Endpoint, number: int) -> Endpoint:
    return replace(endpoint, headers={"Authorization": f"Bearer key-{number}"})


@contextmanager
def switchboard(connectors: Json, agents: int = 2, variables: Json | None = None) -> Iterator[Endpoint]:
    """`pids` starts with `sb up` and has every process of ours. The agents are a0, a1 and so on."""
    access = {"grants": {"*": "*"}, "deny": {"*": ["delete_*", "drop_*"]}, "memory_admin": True}
    digests = (hashlib.sha256(f"key-{number}".encode()).hexdigest() for number in range(agents))
    roster = {f"a{number}": access | {"token_sha256": digest} for number, digest in enumerate(digests)}
    with scratch() as home, tempfile.TemporaryDirectory() as sockets:
        (home / "config").mkdir()
        (home / "config/connections.yaml").write_text(json.dumps({"connections": connectors}))
        (home / "config/agents.yaml").write_text(json.dumps({"agents": roster}))
        port = free_port()
        env = {"SB_HOME": str(home), "SB_RUN_DIR": sockets, "SB_LISTEN": f"127.0.0.1:{port}"}
        env |= variables or {}

        def is_ready() -> bool:
            ran = subprocess.run([SB, "status", "--json"], env=env, capture_output=True, check=False)
            status = json.loads(ran.stdout or "{}")
            is_caged = status.get("edges") and all(edge["caged"] for edge in status["edges"])
            return bool(is_caged) and all(one["state"] in ("up", "idle") for one in status["connectors"])

        with listening([SB, "up"], home, port, env) as pid:
            wait_until("the edge is caged and every connector is up", is_ready)
            ours = [member for member in family(pid) if name_of(member).startswith("sb")]
            yield as_agent(Endpoint(port, ours, prefix="s__", env=env), 0)


def sb(board: Endpoint, *args: object) -> None:
    subprocess.run([SB, *map(str, args)], env=board.env, stdout=subprocess.DEVNULL, check=True)


@contextmanager
def peer(name: str) -> Iterator[Endpoint]:
    """Each has its logging turned down, and checks a key if it can."""
    port, key = free_port(), "key-0"
    endpoint = Endpoint(port, [], headers={"Authorization": f"Bearer {key}", "X-API-Key": key})
    with scratch() as cwd:
        argv: list[object]
        if name == "mcp-proxy (Rust)":
            (cwd / "proxy.toml").write_text(
                f'[proxy]\nname = "p"\nseparator = "__"\nlisten = {{ host = "127.0.0.1", port = {port} }}\n'
                f'[[backends]]\nname = "s"\ntransport = "stdio"\ncommand = "{ECHO}"\n'
                f'[auth]\ntype = "bearer"\ntokens = ["{key}"]\n'
            )
            argv = [BENCH / "rust-mcp-proxy/bin/mcp-proxy", "--config", "proxy.toml"]
            endpoint = replace(endpoint, path="/", prefix="s__")
        elif name == "dcc-mcp-server":
            argv = [BENCH / "python/bin/dcc-mcp-server", "translate", "--stdio", ECHO, "--port", port]
            argv += ["--no-register", "--gateway-port=0", "--gateway-remote-port=0"]
        elif name == "mcp-proxy (npm)":
            argv = [NODE_BIN / "mcp-proxy", "--host=127.0.0.1", f"--port={port}", f"--apiKey={key}"]
            argv += ["--no-eventStore", "--", ECHO]
        else:
            argv = [NODE_BIN / "supergateway", f"--stdio={ECHO}", "--outputTransport=streamableHttp"]
            argv += ["--stateful", f"--port={port}", "--logLevel=none"]
        with listening(argv, cwd, port, {"DCC_MCP_LOG_LEVEL": "warn", "MCP_LOG_LEVEL": "warn"}) as pid:
            yield replace(endpoint, pids=[pid]).with_session()


@contextmanager
def nginx_hops() -> Iterator[tuple[Endpoint, Endpoint]]:
    """Two proxies that parse nothing, before canned small and large replies: the cost of the hops alone."""
    with scratch() as cwd, ExitStack() as stack:
        (cwd / "large").write_text("x" * 10**6)
        pids, port = [], 0
        kinds = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        temporary = " ".join(f"{kind}_temp_path {kind};" for kind in kinds)
        for hop in range(3):
            port = free_port()
            canned = f'location = /small {{ return 200 "{TEXT}"; }} root .; error_page 405 =200 $uri;'
            relay = (
                'location / { proxy_pass http://next; proxy_http_version 1.1; proxy_set_header Connection "";'
            )
            relay += " proxy_buffering off; proxy_buffer_size 64k; proxy_buffers 8 64k; }"
            (cwd / f"{hop}.conf").write_text(
                f"user root; daemon off; master_process off; pid {hop}.pid; events {{}}\n"
                f"http {{ access_log off; keepalive_requests 9999999; {temporary}\n"
                f"upstream next {{ server unix:{hop - 1}.sock; keepalive 64; keepalive_requests 9999999; }}\n"
                f"server {{ listen unix:{hop}.sock; listen 127.0.0.1:{port}; {relay if hop else canned} }} }}"
            )
            argv = ["nginx", "-p", cwd, "-e", "stderr", "-c", f"{hop}.conf"]
            pids.append(stack.enter_context(listening(argv, cwd, port, {})))
        yield Endpoint(port, pids[1:], "/small"), Endpoint(port, pids[1:], "/large")
