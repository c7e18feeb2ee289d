"""Calls: one at a time from here, or many from wrk."""

import http.client
import itertools
import json
import subprocess
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from processes import cpu_seconds

TEXT = "a small and ordinary answer"
NEW_REVISION = "2026-07-28"
HELLO = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "bench", "version": "1"}}
ID_RANGES = itertools.count(10**7, 10**7)

Json = dict[str, Any]


@dataclass(frozen=True)
class Run:
    calls: int
    per_second: float
    cpu_us: float
    p50_us: float
    p99_us: float
    max_us: float


@dataclass(frozen=True)
class Endpoint:
    """A gateway as one client sees it. `pids` are the gateway's own processes."""

    port: int
    pids: list[int]
    path: str = "/mcp"
    prefix: str = ""
    headers: dict[str, str] = field(default_factory=dict)
    is_new: bool = False
    # Switchboard's variables.
    env: dict[str, str] = field(default_factory=dict)

    @property
    def home(self) -> Path:
        return Path(self.env["SB_HOME"])

    def all_headers(self) -> dict[str, str]:
        types = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
        return types | self.headers

    def connect(self) -> http.client.HTTPConnection:
        return http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)

    def post(self, message: Json) -> http.client.HTTPResponse:
        connection = self.connect()
        connection.request("POST", self.path, json.dumps({"jsonrpc": "2.0"} | message), self.all_headers())
        return connection.getresponse()

    def with_session(self) -> "Endpoint":
        with self.post({"id": 0, "method": "initialize", "params": HELLO}) as response:
            assert response.status == 200, response.read()
            session = response.getheader("Mcp-Session-Id")
        extra = {"MCP-Protocol-Version": "2025-06-18"} | ({"Mcp-Session-Id": session} if session else {})
        endpoint = replace(self, headers=self.headers | extra)
        endpoint.post({"method": "notifications/initialized"}).close()
        return endpoint

    def load(self, method: str, params: Json, needle: str, size: int, connections: int, seconds: int) -> Run:
        headers = self.all_headers()
        if self.is_new:
            own = "io.modelcontextprotocol/"
            params = params | {
                "_meta": {f"{own}protocolVersion": NEW_REVISION, f"{own}clientCapabilities": {}}
            }
            headers |= {
                "MCP-Protocol-Version": NEW_REVISION,
                "Mcp-Method": method,
                "Mcp-Name": params["name"],
            }
        body = json.dumps({"jsonrpc": "2.0", "id": "ID", "method": method, "params": params})
        command = ["wrk", "-t1", f"-c{connections}", f"-d{seconds}", "--timeout=10"]
        command += [f"--header={name}: {value}" for name, value in headers.items()]
        command += [f"--script={Path(__file__).with_name('checked.lua')}"]
        command += [f"http://127.0.0.1:{self.port}{self.path}", "--", body, needle, str(size)]
        cpu = cpu_seconds(self.pids)
        report = subprocess.check_output([*command, str(next(ID_RANGES))], text=True).splitlines()[-1]
        calls, failed, took, *times = map(float, report.split())
        assert calls and not failed, f"{failed:.0f} wrong or missing replies from {self}"
        return Run(int(calls), calls / took, (cpu_seconds(self.pids) - cpu) * 1e6 / calls, *times)

    def small(self, connections: int, seconds: int) -> Run:
        params = {"name": f"{self.prefix}echo", "arguments": {"text": TEXT}}
        return self.load("tools/call", params, TEXT, 0, connections, seconds)

    def large(self, size: int, seconds: int) -> Run:
        params = {"name": f"{self.prefix}blob", "arguments": {"bytes": size}}
        return self.load("tools/call", params, "x" * 32, size, 1, seconds)
