"""Runs a script's checks with a scratch HOME, in namespaces that have only loopback and its own processes."""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from .processes import kill_everything
from .user import User

REPOSITORY = Path(__file__).resolve().parents[3]
BEGAN = time.monotonic()

Show = Callable[[User], None]
failures: list[str] = []


def check(holds: bool, what: str, details: object = "") -> None:
    print(f"{time.monotonic() - BEGAN:4.0f}s", "PASS" if holds else "FAIL", what, flush=True)
    if not holds:
        print(details, flush=True)
        failures.append(what)


def run_inside(show: Show, tools: Path, sb: Path, keep: bool) -> None:
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    links = json.loads(subprocess.check_output(["ip", "-json", "link", "show", "up"]))
    if [link["ifname"] for link in links if link] != ["lo"]:
        sys.exit("the network namespace has more than loopback")
    # Codex lets any command write under /tmp.
    home = Path(tempfile.mkdtemp(prefix="sb-real-", dir="/var/tmp")).resolve()
    try:
        show(User(home, tools, sb))
    finally:
        kill_everything()
        if keep:
            print(f"The scratch HOME is {home}")
        else:
            shutil.rmtree(home, ignore_errors=True)
    sys.exit(f"{len(failures)} check(s) failed" if failures else 0)


def main(description: str, show: Show) -> None:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--sb", type=Path, help="an sb to use, instead of building one")
    parser.add_argument("--keep", action="store_true", help="leave the scratch HOME, to look into")
    parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    tools = Path(os.environ.get("SB_TEST_TOOLS", REPOSITORY / "target/tools")).resolve()
    target = Path(os.environ.get("CARGO_TARGET_DIR", REPOSITORY / "target"))
    sb = (options.sb or target / "debug/sb").resolve()
    if options.inside:
        return run_inside(show, tools, sb, options.keep)

    as_root = [] if os.geteuid() == 0 else ["--map-root-user"]
    unshare = ["unshare", *as_root, "--net", "--pid", "--mount-proc", "--kill-child"]
    if (probe := subprocess.run([*unshare, "true"], capture_output=True, text=True)).returncode:
        return print(f"SKIPPED the real clients: they need namespaces. {probe.stderr}", file=sys.stderr)
    subprocess.run([REPOSITORY / "tests/tools/install", tools, "clients"], check=True)
    if not options.sb:
        subprocess.run(["cargo", "build", "--locked", "--bins"], cwd=REPOSITORY, check=True)
    # The shell stays as the namespace's first process, and collects orphans.
    inside = ["sh", "-c", '"$@"; exit $?', "sh", sys.executable, sys.argv[0], "--inside", "--sb", str(sb)]
    os.execvp("unshare", [*unshare, *inside, *["--keep"] * options.keep])
