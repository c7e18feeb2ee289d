"""A client of a stdio server, or of `sb stdio`."""

import json
import os
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

from load import HELLO, Json
from processes import running


class StdioClient:
    def __init__(self, stack: ExitStack, argv: Sequence[object], cwd: Path, env: Mapping[str, str]) -> None:
        child = stack.enter_context(running(argv, cwd, env, subprocess.PIPE))
        assert child.stdin and child.stdout
        self.pid, self.input, self.output = child.pid, child.stdin, child.stdout

    def send(self, line: bytes) -> None:
        self.input.write(line + b"\n")
        self.input.flush()

    def receive(self) -> bytes:
        """The one reply that is owed. `readline` would spend a millisecond on each megabyte."""
        pieces = [os.read(self.output.fileno(), 1 << 16)]
        while pieces[-1] and not pieces[-1].endswith(b"\n"):
            pieces.append(os.read(self.output.fileno(), 1 << 16))
        return b"".join(pieces)

    def ask(self, number: int, method: str, params: Json) -> Json:
        self.send(json.dumps({"jsonrpc": "2.0", "id": number, "method": method, "params": params}).encode())
        messages = (json.loads(line) for line in self.output if line.startswith(b"{"))
        reply: Json = next(one for one in messages if one.get("id") == number and "method" not in one)
        return reply

    def list_tools(self) -> int:
        """Shakes hands first, as a client does at its start."""
        self.ask(1, "initialize", HELLO)
        self.send(b'{"jsonrpc":"2.0","method":"notifications/initialized"}')
        return len(self.ask(2, "tools/list", {})["result"]["tools"])
