"""Search by meaning at 100,000 entries: the warm and the first query, and memory."""

import json
import os
import random
import subprocess
import time
from functools import partial
from pathlib import Path
from statistics import median, quantiles

from gateways import SB, sb, switchboard
from load import Endpoint
from processes import family, name_of, pss_megabytes, wait_until
from report import table
from team_measures import Caller, timed

ENTRIES, WARM_QUERIES, COLD_QUERIES, IDLE_SECONDS = 100_000, 1000, 5, 3
LABELLED = json.loads(Path("tests/fixtures/search/tuning.json").read_text())


def seed(board: Endpoint) -> None:
    """A thousand variants of each labelled fact, so that every question has a crowd of near answers."""
    chance, facts = random.Random(1), LABELLED["facts"]
    entries = [
        {"key": f"site{number}_{fact['key']}", "value": f"{fact['value']} {chance.randrange(10**4)}"}
        for number in range(ENTRIES // len(facts))
        for fact in facts
    ]
    (board.home / "facts.json").write_text(json.dumps({"facts": entries}))
    sb(board, "memory", "import", board.home / "facts.json")


def pids(board: Endpoint, name: str) -> list[int]:
    return [pid for pid in family(board.pids[0]) if name_of(pid) == name]


def has_rested(board: Endpoint) -> bool:
    ran = subprocess.run([SB, "model", "status", "--json"], env=board.env, capture_output=True, check=True)
    return not json.loads(ran.stdout).get("helper_pid")


def by_meaning() -> None:
    questions = [question["q"] for question in LABELLED["questions"]]
    with switchboard({}, variables={"SB_MODEL_IDLE": f"{IDLE_SECONDS}s"}) as board:
        seed(board)

        def ask(count: int) -> list[float]:
            recall = partial(Caller(board, 0).call, "memory/recall")
            return [timed(partial(recall, {"q": questions[n % len(questions)]}))[0] for n in range(count)]

        def memory() -> list[float]:
            return [pss_megabytes(pids(board, name)) for name in ("sb-core", "sb-embed")]

        def rest() -> None:
            wait_until("the helper has ended", partial(has_rested, board))

        def row(label: str, times: list[float]) -> list[object]:
            return [label, median(times), quantiles(times, n=100, method="inclusive")[98], *memory()]

        rows = [row("without a model", ask(WARM_QUERIES))]
        began = time.monotonic()
        sb(board, "model", "install", os.environ["SB_BENCH_MODEL"])
        rate = ENTRIES / (time.monotonic() - began)
        ask(1)
        rows.append(row("helper warm", ask(WARM_QUERIES)))
        first: list[float] = []
        for _ in range(COLD_QUERIES):
            rest()
            first += ask(1)
        rows.append(row("first query after idle", first))
        rest()
        time.sleep(15)
        rows.append(["idle again", "", "", *memory()])
    header = ["", "p50 ms", "p99 ms", "core PSS, MB", "helper PSS, MB"]
    table(f"recall at {ENTRIES:,} entries, which are indexed at {rate:.0f} a second", header, rows)
