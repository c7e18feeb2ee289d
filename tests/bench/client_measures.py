"""What a local client meets: a call through `sb stdio`, and a call while many others list their tools."""

import json
import socket
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from statistics import median, quantiles

from gateways import SB, as_agent, echo_connector, switchboard
from load import TEXT, Endpoint
from report import table
from stdio_client import StdioClient

ROUNDS, SESSIONS = 5, 100
CALLS = {"small": ("echo", {"text": TEXT}, 5000), "1 MB": ("blob", {"bytes": 10**6}, 200)}


def request(method: str, params: object) -> bytes:
    return json.dumps({"jsonrpc": "2.0", "id": 3, "method": method, "params": params}).encode()


class Connection:
    """HTTP with as little work on this side as a line on a pipe takes."""

    def __init__(self, stack: ExitStack, endpoint: Endpoint) -> None:
        self.socket = stack.enter_context(socket.create_connection(("127.0.0.1", endpoint.port)))
        self.output = self.socket.makefile("rb", 1 << 16)
        stack.callback(self.output.close)
        headers = "".join(f"{name}: {value}\r\n" for name, value in endpoint.all_headers().items())
        self.head = f"POST /mcp HTTP/1.1\r\nHost: localhost\r\n{headers}Content-Length: ".encode()

    def send(self, body: bytes) -> None:
        self.socket.sendall(b"%s%d\r\n\r\n%s" % (self.head, len(body), body))

    def receive(self) -> bytes:
        length = 0
        while line := self.output.readline().strip():
            if line.startswith(b"content-length:"):
                length = int(line[15:])
        return self.output.read(length)


def round_trips(send: Callable[[bytes], None], receive: Callable[[], bytes], kind: str) -> list[float]:
    tool, arguments, count = CALLS[kind]
    body, times = request("tools/call", {"name": f"s__{tool}", "arguments": arguments}), []
    for _ in range(count):
        began = time.perf_counter()
        send(body)
        reply = receive()
        times.append((time.perf_counter() - began) * 1e6)
        assert TEXT.encode() in reply[:200] or len(reply) > 10**6, reply[:200]
    return times


def through_stdio() -> None:
    with switchboard({"s": echo_connector()}) as board, ExitStack() as stack:
        bridge = StdioClient(stack, [SB, "stdio"], board.home, board.env | {"SB_KEY": "key-0"})
        bridge.list_tools()
        edge = Connection(stack, board.with_session())
        ways = {"`sb stdio`": (bridge.send, bridge.receive), "the edge": (edge.send, edge.receive)}
        times: dict[str, dict[str, list[float]]] = {way: {kind: [] for kind in CALLS} for way in ways}
        for _ in range(ROUNDS):
            for kind in CALLS:
                for way, (send, receive) in ways.items():
                    times[way][kind] += round_trips(send, receive, kind)
    figures = {
        way: [median(own["small"]), quantiles(own["small"], n=100)[98], median(own["1 MB"])]
        for way, own in times.items()
    }
    figures["ratio"] = [local / remote for local, remote in zip(*figures.values(), strict=True)]
    rows = [[way, *row] for way, row in figures.items()]
    table("A call through `sb stdio`", ["", "p50 µs", "p99 µs", "1 MB p50 µs"], rows)


def beside_listings() -> None:
    names = [f"c{number}" for number in range(49)] + ["s"]
    with (
        switchboard({name: echo_connector(98) for name in names}, SESSIONS + 1) as board,
        ThreadPoolExecutor(SESSIONS + 1) as pool,
        ExitStack() as stack,
    ):
        sessions = [Connection(stack, as_agent(board, 1 + n).with_session()) for n in range(SESSIONS)]
        rows: list[list[object]] = []
        for label in ("their first list", "a later one"):
            calling = pool.submit(board.small, 1, 5)
            time.sleep(0.5)
            began = time.perf_counter()
            for session in sessions:
                session.send(request("tools/list", {}))
            lists = list(pool.map(Connection.receive, sessions))
            took = time.perf_counter() - began
            assert not calling.done() and all(one.count(b'"inputSchema"') >= 5000 for one in lists)
            rows.append([label, took * 1e3, calling.result().max_us / 1e3])
    header = ["", "all are listed, ms", "another agent's slowest call, ms"]
    table(f"{SESSIONS} sessions list 5,000 tools at once", header, rows)
