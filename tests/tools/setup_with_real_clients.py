#!/usr/bin/env python3
"""Take real Claude Code, Codex and Gemini CLI through `sb setup`, and show that they see no difference.

    tests/tools/setup_with_real_clients.py

The user has three repositories and a worktree, each with its own `db` and `files` server, and a
`git` and a stateful server for all of them. Each client is opened in each folder, makes six calls,
and tries three that its user's rules forbid. That happens before `sb setup`, after it, after every
process was killed, and after `sb setup --undo`. Tools and answers must be the same each time.
It also tries several windows of one Codex process, and Claude Code moving into a worktree.

The first run builds Switchboard and installs pinned clients and servers (about 1 GB) into
$SB_TEST_TOOLS, by default target/tools. The clients then run with an empty environment, a scratch
HOME, dummy credentials and a scripted stand-in for their model, in namespaces that have only
loopback and their own processes. Needs Linux, cargo, npm, git, `unshare` and `ip`.
"""

import difflib
import json
from collections import Counter

from real_clients import codex, processes
from real_clients.harness import check, main
from real_clients.model import Call, Model
from real_clients.processes import Census, kill_everything, wait_until
from real_clients.user import CLIENTS
from real_clients.windows import Step, Window, opened, script, wrong_answers
from real_clients.world import World

MAIL = "the build is red"

Windows = dict[str, Window]


def check_same(before: object, now: object, what: str) -> None:
    old, new = (json.dumps(value, indent=1, sort_keys=True).splitlines() for value in (before, now))
    check(old == new, what, "\n".join(list(difflib.unified_diff(old, new, lineterm=""))[:40]))


def check_round(world: World, when: str, windows: Windows, before: Windows | None) -> None:
    wrong = {name: window.wrong_answers() for name, window in windows.items() if window.wrong_answers()}
    check(not wrong, f"{when}: {len(windows)} windows each reach their own folder and state", wrong)
    check_same([], world.guarded_effects(), f"{when}: no guarded call ran")
    check_same("", world.changes_in_git(), f"{when}: git status is clean")
    if before:
        for what, seen in [("tools", Window.server_tools), ("answers and refusals", Window.answers)]:
            old, new = ({name: seen(of[name]) for name in windows} for of in (before, windows))
            check_same(old, new, f"{when}: each model is given the same {what} as before")


def set_up(world: World) -> str:
    """Returns what was added to Codex's file by trusting its hooks."""
    user, files = world.user, world.client_files()
    user.run("sb", "setup", "--dry-run", "--no-service")
    check_same(files, world.client_files(), "sb setup --dry-run changes no file")
    check(not (user.home / ".switchboard").exists(), "nor does it leave a home")
    print(user.run("sb", "setup", "--yes", "--no-service"))
    files = world.client_files()
    checks = user.sb_json("setup", "--yes", "--no-service")["checks"]
    check_same([], [it for it in checks if it["result"] == "problem"], "sb doctor finds no problem")
    check_same(files, world.client_files(), "a second sb setup changes no file")

    return codex.trust_hooks(user)


def check_codex_windows_in_one_process(world: World) -> None:
    shop, fix, _, blog = world.folders
    wrong = []
    with codex.app_server(world.user) as server:
        for folder in [shop, shop, fix, blog]:
            steps = [step for step in script(folder) if step[1]]
            model = Model([call for call, _ in steps])
            server.take_turn(folder, model.url)
            wrong += wrong_answers(steps, model)
    check(not wrong, "four windows of one Codex process each reach their own folder and state", wrong)


def check_move_into_a_worktree(world: World) -> None:
    """The one difference: by itself, Claude Code leaves its servers in the folder that it started in."""
    shop = world.folders[0]
    think, *_, think_again = script(shop)
    status = Call("git", "git_status", {"repo_path": "."})
    steps: list[Step] = [
        think,
        (status, "On branch shop"),
        (Call("", "EnterWorktree", {"name": "moved"}), "moved"),
        (status, "On branch worktree-moved"),
        (Call("files", "list_allowed_directories", {}), "worktrees/moved"),
        think_again,
    ]
    model = Model([call for call, _ in steps])
    world.user.take_turn("claude-code", shop, model.url)
    wrong = wrong_answers(steps, model)
    check(not wrong, "Claude Code's calls follow it into a new worktree, and its state stays", wrong)


def check_switchboards_view(world: World, windows: Windows) -> None:
    user = world.user
    expected = sorted((window.client, str(window.folder)) for window in windows.values())
    sessions = sorted((session["agent"], session["workspace"]) for session in user.sb_json("sessions"))
    check_same(expected, sessions, "sb sessions has each window once, in its folder")
    projects = sorted(project["name"] for project in user.sb_json("projects"))
    check_same(["blog", "shop", "site"], projects, "sb projects counts the worktree as shop")
    audit = "".join(path.read_text() for path in (user.home / ".switchboard/logs").glob("audit-*"))
    lines = [line for line in map(json.loads, audit.splitlines()) if line.get("tool") == "git_status"]
    callers = {(line["agent"], line.get("project"), line.get("session")) for line in lines}
    check(len(callers) == len(windows), "the audit log tells the windows' calls apart", callers)
    events = "".join(path.read_text() for path in (user.home / ".switchboard/logs").glob("events-*"))
    started = [it for it in map(json.loads, events.splitlines()) if it["event"] == "backend_started"]
    starts = Counter((it["server"], it.get("session") or it.get("workspace")) for it in started)
    # It is started for set-up's trials, to learn its tools, and for its calls.
    check(max(starts.values()) <= 5, "no server is started over and over", starts.most_common(3))
    told = {window.client for window in windows.values() if MAIL in window.model.last_request}
    check_same(CLIENTS, sorted(told), "each client's hook brought its mail to the model")


def show(world: World) -> None:
    user = world.user
    with opened(user, world.folders) as before:
        alone = Census.take()
    check_round(world, "before", before, None)
    check(wait_until(lambda: not processes.running()), "the clients' own servers ended with them")
    original = world.client_files()

    trust = set_up(world)
    user.run("sb", "talk", "send", "all", MAIL)
    with opened(user, world.folders) as after:
        shared = Census.take()
        check_switchboards_view(world, after)
    check_round(world, "after", after, before)
    print(f"      before: {alone}\n      after:  {shared}")
    check(shared.count[processes.SERVERS] < alone.count[processes.SERVERS], "fewer servers run")
    check(shared.kilobytes.total() < alone.kilobytes.total(), "they and Switchboard take less memory")
    check_codex_windows_in_one_process(world)
    check_move_into_a_worktree(world)

    kill_everything()
    shell_path, user.env["PATH"] = user.env["PATH"], user.desktop_path
    with opened(user, world.folders) as rebooted:
        supervisors = [it for it in processes.running().values() if it[1:3] == ["up", "--background"]]
        check(len(supervisors) == 1, "after a kill: the clients started one Switchboard", supervisors)
    check_round(world, "after a kill", rebooted, before)
    user.env["PATH"] = shell_path

    config = user.home / ".codex/config.toml"
    config.write_text(config.read_text().replace(trust, ""))
    print(user.run("sb", "setup", "--undo", "--yes"))
    check_same(original, world.client_files(), "sb setup --undo gives every file back")
    check(wait_until(lambda: not processes.running()), "and leaves nothing running", processes.running())
    with opened(user, world.folders[:1]) as undone:
        check(set(Census.take().count) == {processes.SERVERS}, "undone: the clients run their own servers")
    check_round(world, "undone", undone, before)


if __name__ == "__main__":
    main(__doc__, lambda user: show(World(user)))
