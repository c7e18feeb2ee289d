"""What the built-ins cost as their tables grow: through the edge, beside writers, with every write synced."""

import json
import random
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import accumulate
from statistics import median, quantiles

from gateways import as_agent, sb, switchboard
from load import Endpoint, Json
from report import table

SIZES = (1_000, 100_000)
ROUNDS, SAMPLES, WRITERS, SEEDERS = 5, 100, 4, 32
READER, WAITER, SENDER = 0, 1, 2
SYLLABLES = [first + second for first in "bdfgklmnprstvz" for second in "aeiou"]
WORDS = [first + second for first in SYLLABLES for second in SYLLABLES]
# As in real text, the word of rank n is n times rarer than the first.
CUMULATIVE = list(accumulate(1 / rank for rank in range(1, len(WORDS) + 1)))
CHANCE = random.Random(1)


def words(count: int) -> str:
    return " ".join(CHANCE.choices(WORDS, cum_weights=CUMULATIVE, k=count))


class Caller:
    """One agent, on one kept connection."""

    def __init__(self, board: Endpoint, number: int) -> None:
        self.headers, self.connection = as_agent(board, number).all_headers(), board.connect()

    def call(self, tool: str, arguments: Json) -> str:
        self.connection.request("POST", f"/api/call/{tool}", json.dumps(arguments), self.headers)
        reply = json.load(self.connection.getresponse())
        assert reply["ok"], reply
        return str(reply["text"])

    def add_task(self) -> str:
        return self.call("tasks/create", {"board": "default", "title": words(5), "assignee": "codex"})

    def send(self, to: int) -> str:
        return self.call("talk/send", {"to": f"a{to}", "message": words(20)})


def seed(board: Endpoint, rows: int) -> None:
    def share(first: int) -> None:
        caller = Caller(board, SENDER)
        for _ in range(first, rows, SEEDERS):
            caller.add_task()
            caller.send(READER)

    with ThreadPoolExecutor(SEEDERS) as pool:
        list(pool.map(share, range(SEEDERS)))
    notes = [{"kind": "tip", "title": f"{words(4)} {number}", "body": words(25)} for number in range(rows)]
    (board.home / "notes.json").write_text(json.dumps({"notes": notes}))
    sb(board, "memory", "import", board.home / "notes.json")
    entries = [{"kind": "customer", "ref": f"C{n}", "title": words(3), "keys": words(4)} for n in range(rows)]
    (board.home / "config/entries.json").write_text(json.dumps(entries))
    (board.home / "config/directory.yaml").write_text("sources: [{type: file, path: entries.json}]")
    sb(board, "directory", "refresh")


@contextmanager
def writers(board: Endpoint) -> Iterator[None]:
    done = threading.Event()

    def write() -> None:
        caller = Caller(board, SENDER)
        task = json.loads(caller.add_task())["task"]["id"]
        while not done.wait(0.005):
            caller.call("tasks/comment", {"id": task, "body": words(10)})

    with ThreadPoolExecutor(WRITERS) as pool:
        running = [pool.submit(write) for _ in range(WRITERS)]
        try:
            yield
        finally:
            done.set()
        for writer in running:
            writer.result()


def timed(call: Callable[[], str]) -> tuple[float, str]:
    began = time.perf_counter()
    text = call()
    return (time.perf_counter() - began) * 1e3, text


def sample(board: Endpoint, times: dict[str, list[float]]) -> None:
    reader, waiter, sender = (Caller(board, number) for number in (READER, WAITER, SENDER))

    def wait() -> float:
        assert "a2" in waiter.call("talk/wait", {"auto_ack": True})
        return time.perf_counter()

    with writers(board), ThreadPoolExecutor(1) as pool:
        for _ in range(SAMPLES):
            calls: Json = {"tasks/next": {}, "talk/check": {}, "tasks/check_in": {}}
            calls |= {"lookup/lookup": {"q": words(2)}, "memory/recall": {"q": words(2)}}
            for tool, arguments in calls.items():
                took, text = timed(partial(reader.call, tool, arguments))
                times.setdefault(tool, []).append(took)
                if tool == "tasks/next":
                    reader.call("tasks/complete", {"id": json.loads(text)["task"]["id"], "result": "done"})
                    sender.add_task()
            waiting = pool.submit(wait)
            time.sleep(0.005)
            began = time.perf_counter()
            sender.send(WAITER)
            times.setdefault("talk/wait, from the start of send", []).append((waiting.result() - began) * 1e3)


def growth() -> None:
    with ExitStack() as stack:
        boards = [stack.enter_context(switchboard({}, agents=3)) for _ in SIZES]
        times: list[dict[str, list[float]]] = [{} for _ in SIZES]
        for board, rows in zip(boards, SIZES, strict=True):
            seed(board, rows)
        for _ in range(ROUNDS):
            for board, own in zip(boards, times, strict=True):
                sample(board, own)
    few, many = times
    figures = [
        [tool, median(few[tool]), median(own), median(own) / median(few[tool]), quantiles(own, n=100)[98]]
        for tool, own in many.items()
    ]
    header = ["", "p50 ms, 1,000 rows", "p50 ms, 100,000", "ratio", "p99 ms, 100,000"]
    table("The team's tools", header, figures)
