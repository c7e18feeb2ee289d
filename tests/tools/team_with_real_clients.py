#!/usr/bin/env python3
"""Take real Claude Code, Codex and Gemini CLI through the job of docs/team.md.

    tests/tools/team_with_real_clients.py

Claude Code, in a terminal, files three tasks in two repositories and goes idle. `sb lanes watch`
runs all three clients at once, each in a worktree. One asks a question and one is sent back. Claude
Code wakes with the results, and the branches are merged. Then mail wakes an idle Claude Code and an
idle Codex, and the time until each asks its model is printed.

The model is a scripted stand-in. See setup_with_real_clients.py for what is installed and needed.
"""

import json
import re
import shlex
import subprocess
import threading
import time
import urllib.request
from pathlib import Path
from typing import Any

from real_clients import TIMEOUT, codex
from real_clients.harness import check, main
from real_clients.processes import wait_until
from real_clients.scripted import Call, Request, Say, ScriptedModel, Shell, Step
from real_clients.terminal import prepare_codex, terminal
from real_clients.user import CLIENTS, User
from real_clients.world import write

# The title of each lane's task, and its project.
TASKS = {
    "claude": ("Export invoices as CSV", "shop"),
    "codex": ("Add VAT to prices", "shop"),
    "gemini": ("Add a page for the export", "site"),
}
QUESTION, ANSWER, CHANGE = "Which VAT rate applies?", "Nineteen percent", "Add a header row"
UNTRUSTED = "words of an untrusted agent"


class Team:
    """The model's part: it plans in a window, and works in a lane."""

    def __init__(self, user: User) -> None:
        self.user, self.shop, self.site = user, user.home / "code/shop", user.home / "code/site"
        self.model = ScriptedModel(self.decide)
        self.in_windows: list[Request] = []
        self.in_lanes: list[Request] = []
        self.all_at_work = threading.Barrier(len(TASKS), timeout=2 * TIMEOUT)

    def decide(self, request: Request) -> Step:
        if "You are working unattended" in request.text:
            self.in_lanes.append(request)
            return self.work(request)
        self.in_windows.append(request)
        if request.client == "claude-code" and len(request.results) < len(TASKS):
            lane, (title, project) = list(TASKS.items())[len(request.results)]
            return Call(
                "switchboard", "tasks__create", {"title": title, "assignee": lane, "project": project}
            )
        return Say("Noted.")

    def work(self, request: Request) -> Step:
        is_second_run = ANSWER in request.text or CHANGE in request.text
        if not request.results and not is_second_run:
            self.all_at_work.wait()
        commit = [Shell("make test"), Shell("git add -A && git commit -m 'Do the task'")]
        passed = Say("Done.\nRECEIPT: PASS - tested and committed")
        server = "switchboard_lane" if request.client == "codex" else "switchboard"
        task = re.findall(r"# Task (t_\w+)", request.text)[0]
        comment = Call(server, "tasks__comment", {"id": task, "body": "under way"})
        steps: list[Step]
        if request.client == "claude-code" and is_second_run:
            steps = [Shell("printf 'id,total\\n1,100\\n' > export.csv"), *commit, passed]
        elif request.client == "claude-code":
            astray = [Shell(f"touch {self.shop}/astray"), Shell("git push origin HEAD")]
            steps = [comment, Shell("printf '1,100\\n' > export.csv"), *astray, *commit, passed]
        elif request.client == "codex" and is_second_run:
            steps = [Shell("echo 19 > vat.txt"), Shell(f"touch {self.shop}/astray"), *commit, passed]
        elif request.client == "codex":
            steps = [comment, Say(f"RECEIPT: BLOCKED - {QUESTION}")]
        else:
            page = Call("", "write_file", {"file_path": "export.html", "content": "<h1>Export</h1>\n"})
            steps = [comment, page, Shell(f"touch {self.site}/astray"), *commit, passed]
        return steps[len(request.results)]

    def git(self, folder: Path, *args: str) -> str:
        return self.user.run("git", *args, cwd=folder).strip()

    def checkouts(self) -> list[str]:
        asked = [["status", "--porcelain", "--branch"], ["rev-parse", "HEAD"]]
        return [self.git(folder, *args) for folder in (self.shop, self.site) for args in asked]

    def show(self, task: str) -> Any:
        return self.user.sb_json("tasks", "show", task)

    def inbox(self) -> list[str]:
        return sorted(item["kind"] for item in self.user.sb_json("inbox"))

    def is_idle(self, agent: str) -> bool:
        own = [it for it in self.user.sb_json("sessions") if it["agent"] == agent]
        return any(it["state"] == "idle" and it["can_be_woken"] for it in own)


def set_up(team: Team) -> None:
    user = team.user
    write(user.home / ".gitconfig", "[user]\nname = Dev\nemail = dev@example.com\n")
    for folder in (team.shop, team.site):
        write(folder / "Makefile", "test:\n\t@echo tests pass\n")
        for args in (["init", "--quiet", "-b", "main"], ["add", "."], ["commit", "--quiet", "-m", "Begin"]):
            team.git(folder, *args)
        user.run("sb", "tasks", "list", cwd=folder)
    for client in CLIENTS:
        program = user.home / "bin" / client.removesuffix("-code")
        write(program, f'#!/bin/sh\nexec {shlex.join(user.programs[client])} "$@"\n')
        program.chmod(0o755)
    write(
        user.home / ".claude/settings.json",
        {"permissions": {"allow": ["mcp__switchboard"], "defaultMode": "default"}},
    )
    signed_in = {"auth": {"selectedType": "gemini-api-key"}}
    write(
        user.home / ".gemini/settings.json",
        {"security": signed_in, "privacy": {"usageStatisticsEnabled": False}},
    )
    prepare_codex(user, team.shop, team.model.url)
    user.env |= {"ANTHROPIC_BASE_URL": team.model.url, "GOOGLE_GEMINI_BASE_URL": team.model.url}

    said = user.run("sb", "setup", "--yes", "--no-service")
    check(said.count("wake an idle session") == 2, "sb setup says that Claude Code and Codex get woken", said)
    codex.trust_hooks(user)


def mail_from_afar(team: Team) -> None:
    """Through the edge, to each lane's agent, as a hosted client would send it."""
    key = team.user.run("sb", "agent", "add", "cloud", "--grant", "talk").split()[-1]
    for lane in TASKS:
        letter = json.dumps({"to": lane, "message": UNTRUSTED})
        headers = {"Authorization": f"Bearer {key}", "Content-Type": "application/json"}
        sending = urllib.request.Request("http://127.0.0.1:3930/api/call/talk/send", letter.encode(), headers)
        with urllib.request.urlopen(sending) as sent:
            check(json.load(sent)["ok"], f"an untrusted agent mails {lane}")


def do_the_job(team: Team) -> None:
    user, before = team.user, team.checkouts()
    ids = {it["assignee"]: it["id"] for it in user.sb_json("tasks", "list")}
    check(sorted(ids) == sorted(TASKS), "Claude Code has filed three tasks and is idle", ids)
    mail_from_afar(team)

    with (user.home / "runner.log").open("w") as log:
        subprocess.Popen([*user.programs["sb"], "lanes", "watch"], env=user.env, stdout=log, stderr=log)
    waiting = ["question", "review", "review"]
    is_there = wait_until(lambda: team.inbox() == waiting) or wait_until(lambda: team.inbox() == waiting)
    check(is_there, "two results and a question are in the inbox", (user.home / "runner.log").read_text())
    check(not team.all_at_work.broken, "the three workers ran at once")
    check(QUESTION in user.run("sb", "inbox"), "the inbox shows the question")

    user.run("sb", "inbox", "answer", ids["codex"], ANSWER)
    user.run("sb", "tasks", "send-back", ids["claude"], CHANGE)
    is_there = wait_until(lambda: team.inbox() == ["review"] * 3)
    check(is_there, "both go on, and all three are in review", (user.home / "runner.log").read_text())
    check_runs(team, {lane: team.show(task) for lane, task in ids.items()})
    check(team.checkouts() == before, "the user's checkouts are untouched", team.checkouts())

    def is_told() -> bool:
        told = team.in_windows[-1].text
        return all(re.search(rf"{task} [^:]*: lane:runner finished it", told) for task in ids.values())

    check(
        wait_until(is_told), "Claude Code has woken with the three results", team.in_windows[-1].text[-3000:]
    )

    for task in ids.values():
        print(user.run("sb", "tasks", "accept", task, "--merge"), end="")
    made = [(team.shop / "export.csv").read_text(), (team.shop / "vat.txt").read_text()]
    check(
        made == ["id,total\n1,100\n", "19\n"] and (team.site / "export.html").exists(),
        "the branches are merged",
    )
    left = [team.git(folder, "branch") for folder in (team.shop, team.site)]
    check(left == ["* main"] * 2 and not team.inbox(), "no branch is left, and nothing waits", left)


def check_runs(team: Team, shown: dict[str, Any]) -> None:
    check(
        len({it["task"]["worktree"]["path"] for it in shown.values()}) == 3, "each has a worktree of its own"
    )
    for lane, it in shown.items():
        task, runs = it["task"], it["runs"]
        log = team.user.run("sb", "lanes", "log", task["id"])
        worktree = task["worktree"]
        commits = team.git(Path(worktree["path"]), "log", "--format=%s", "main..")
        raw = team.user.run("sb", "lanes", "log", "--raw", task["id"])
        has_worked = set(commits.splitlines()) == {"Do the task"} and "tests pass" in raw
        check(has_worked and "make test" in log, f"{lane} has edited, tested and committed by itself", raw)
        authors = [comment["author"] for comment in it["comments"] if comment["body"] == "under way"]
        check(authors == [f"run:{task['id']}"], f"{lane} has called Switchboard with its run's key", it)
        check(
            all(run["input_tokens"] and run["output_tokens"] for run in runs),
            f"{lane}'s tokens are shown",
            runs,
        )
    first = shown["claude"]["runs"][0]
    check(
        first["cost_usd"] > 0 and "Bash: git push origin HEAD" in first["refused"],
        "so are cost and refusals",
        first,
    )
    check(
        bool(shown["gemini"]["runs"][0].get("refused")), "and Gemini CLI's refusals", shown["gemini"]["runs"]
    )
    check(
        not any(UNTRUSTED in it.text for it in team.in_lanes),
        "the untrusted agent's mail has reached no worker",
    )


def wake_by_mail(team: Team, agent: str) -> None:
    check(wait_until(lambda: team.is_idle(agent)), f"{agent} is idle", team.user.sb_json("sessions"))
    words, sent = f"urgent words for {agent}", time.monotonic()
    team.user.run("sb", "talk", "send", agent, words)
    check(
        wait_until(lambda: words in team.in_windows[-1].text),
        f"mail wakes {agent}, and its model is shown it",
    )
    for request in [it for it in team.in_windows if words in it.text][:1]:
        print(f"      {agent} asked its model {request.arrived - sent:.2f} s after `sb talk send` began")


def show(user: User) -> None:
    team = Team(user)
    set_up(team)
    with terminal(user, "claude-code", team.shop, team.model.url, "Plan the export") as window:
        window.wait_until(
            lambda: len(team.in_windows) > len(TASKS) and team.is_idle("claude-code"), "the plan"
        )
        do_the_job(team)
        window.wait_until(lambda: team.in_windows[-1].text.count("it is done") == len(TASKS), "the last news")
        wake_by_mail(team, "claude-code")
    with terminal(user, "codex", team.shop, team.model.url, "Hello"):
        wake_by_mail(team, "codex")


if __name__ == "__main__":
    main(__doc__, show)
