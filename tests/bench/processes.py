"""Starting processes, and reading what they cost."""

import os
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path


def wait_until(what: str, probe: Callable[[], bool]) -> None:
    deadline = time.monotonic() + 180
    while not probe():
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting until {what}")
        time.sleep(0.05)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def family(pid: int) -> list[int]:
    """The process and all its descendants."""
    found = [pid]
    for listing in Path(f"/proc/{pid}/task").glob("*/children"):
        with suppress(OSError):
            found += [member for child in listing.read_text().split() for member in family(int(child))]
    return found


def name_of(pid: int) -> str:
    return Path(f"/proc/{pid}/comm").read_text().strip()


def cpu_seconds(pids: Sequence[int]) -> float:
    stats = (Path(f"/proc/{pid}/stat").read_text().rsplit(")")[-1].split() for pid in pids)
    return sum(int(stat[11]) + int(stat[12]) for stat in stats) / os.sysconf("SC_CLK_TCK")


def pss_megabytes(pids: Sequence[int], field: str = "Pss") -> float:
    lines = (line for pid in pids for line in Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines())
    return sum(int(line.split()[1]) for line in lines if line.startswith(f"{field}:")) * 1024 / 1e6


@contextmanager
def running(
    argv: Sequence[object], cwd: Path, env: Mapping[str, str], stdout: int | None = None
) -> Iterator[subprocess.Popen[bytes]]:
    """With a bare environment. Its standard input stays open, as a stdio server needs."""
    bare = {"PATH": os.environ["PATH"], "HOME": str(cwd), **env}
    with (cwd / "output.log").open("a") as log:
        child = subprocess.Popen(
            [str(word) for word in argv],
            cwd=cwd,
            env=bare,
            stdin=subprocess.PIPE,
            stdout=stdout or log,
            stderr=log,
            bufsize=1 << 16,
        )
    try:
        yield child
    finally:
        for pid in family(child.pid) if child.poll() is None else []:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        child.wait()
