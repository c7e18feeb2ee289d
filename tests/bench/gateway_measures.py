"""What a call through the gateway costs. Rounds are interleaved, and each figure is their median."""

import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from statistics import median

from gateways import as_agent, echo_connector, nginx_hops, peer, switchboard
from load import Endpoint, Run
from processes import pss_megabytes
from report import chart, table

ROUNDS, SECONDS = 5, 2
RUST_PEERS = ["mcp-proxy (Rust)", "dcc-mcp-server"]
OURS = ["Switchboard, 2025-06-18", "Switchboard, 2026-07-28"]


def interleaved(loads: Mapping[str, Callable[[], Run]], count: int = ROUNDS) -> dict[str, Run]:
    rounds = [{name: load() for name, load in loads.items()} for _ in range(count)]

    def middle(runs: Sequence[Run]) -> Run:
        return Run(**{key: median(vars(run)[key] for run in runs) for key in vars(runs[0])})

    return {name: middle([one[name] for one in rounds]) for name in loads}


def peers() -> None:
    with ExitStack() as stack:
        ours = stack.enter_context(switchboard({"s": echo_connector()}))
        small = dict(zip(OURS, [ours.with_session(), replace(ours, is_new=True)], strict=True))
        small |= {
            name: stack.enter_context(peer(name)) for name in [*RUST_PEERS, "mcp-proxy (npm)", "supergateway"]
        }
        large = dict(small)
        small["two nginx hops"], large["two nginx hops"] = stack.enter_context(nginx_hops())
        for endpoint in small.values():
            endpoint.small(32, SECONDS)
        many = interleaved({name: partial(one.small, 32, SECONDS) for name, one in small.items()})
        single = interleaved({name: partial(one.small, 1, SECONDS) for name, one in small.items()})
        # From one second to the next, any gateway's time for these can double.
        big = interleaved({name: partial(one.large, 10**6, 1) for name, one in large.items()}, 3 * ROUNDS)
    figures = {
        name: [run.per_second, run.cpu_us, single[name].p50_us, single[name].p99_us, big[name].p50_us]
        for name, run in many.items()
    }
    header = ["", "calls/s, 32 connections", "CPU µs a call", "p50 µs", "p99 µs", "1 MB p50 µs"]
    table("Against peers", header, [[name, *row] for name, row in figures.items()])
    chart({name: run.per_second for name, run in many.items()})
    rust = [figures[name] for name in RUST_PEERS]
    speeds, *costs = zip(*rust, strict=True)
    bars = [max(speeds), *map(min, costs)]
    ratios = [[name, *(own / bar for own, bar in zip(figures[name], bars, strict=True))] for name in OURS]
    targets = ["target", "≥ 1.25", "< 1", "≤ 1", "≤ 1", "≤ 1"]
    table("As ratios to the better Rust peer in each column", header, [*ratios, targets])


def beside_large_results() -> None:
    connectors = {"s": echo_connector(), "t": echo_connector()}
    with switchboard(connectors) as small, switchboard(connectors) as apart, ThreadPoolExecutor() as pool:

        def disturbed(by: Endpoint) -> Run:
            pulling = pool.submit(by.large, 8 * 10**6, SECONDS)
            run = small.small(1, SECONDS)
            pulling.result()
            return run

        other = as_agent(small, 1)
        runs = interleaved(
            {
                "nothing": partial(small.small, 1, SECONDS),
                "another connector": partial(disturbed, replace(other, prefix="t__")),
                "the same connector": partial(disturbed, other),
                # The control: it shares nothing with the small calls but the machine.
                "a second Switchboard": partial(disturbed, apart),
            }
        )
    control = runs["a second Switchboard"].p99_us
    rows = [[name, run.p50_us, run.p99_us, run.p99_us / control] for name, run in runs.items()]
    table("Small calls while 8 MB results are pulled", ["from", "p50 µs", "p99 µs", "p99 ÷ control"], rows)


def memory() -> None:
    with switchboard({"s": echo_connector()}) as ours:

        def at_rest(label: str) -> list[object]:
            time.sleep(15)
            return [label, pss_megabytes(ours.pids), pss_megabytes(ours.pids, "Pss_File")]

        rows, calls = [at_rest("idle, one connector")], 0
        for goal in (100_000, 1_000_000):
            while calls < goal:
                calls += ours.small(32, SECONDS).calls
            rows.append(at_rest(f"after {goal:,} calls"))
        ours.large(8 * 10**6, SECONDS)
        rows.append(at_rest("after 8 MB results"))
    table("Memory of all Switchboard's processes", ["", "PSS, MB", "of it, program files"], rows)


def scale() -> None:
    def sized(agents: int, connectors: int) -> Endpoint:
        names = [f"c{number}" for number in range(connectors - 1)] + ["s"]
        board = stack.enter_context(switchboard({name: echo_connector(98) for name in names}, agents))
        return as_agent(board, agents - 1)

    with ExitStack() as stack:
        boards = {"20 agents, 500 tools": sized(20, 5), "200 agents, 5,000 tools": sized(200, 50)}
        calls = interleaved({name: partial(board.small, 32, SECONDS) for name, board in boards.items()})
        lists = interleaved(
            {
                name: partial(board.load, "tools/list", {}, "s__tool_97", 0, 1, 1)
                for name, board in boards.items()
            }
        )
    few, many = ([calls[name].per_second, lists[name].p50_us] for name in boards)
    rows = [[name, *row] for name, row in zip(boards, (few, many), strict=True)]
    rows.append(["ratio", many[0] / few[0], many[1] / few[1]])
    table("Scale", ["", "calls/s", "tools/list p50 µs"], rows)
