"""Answers one request for Switchboard from Hermes Agent's kanban boards.

Reads {op, agent, args} and prints {ok, data} or {ok, error}. Switchboard has tidied the
arguments and checked lanes, holders and statuses.
"""

import contextlib
import json
import os
import re
import sys
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib import import_module
from importlib.util import find_spec
from typing import Any
from zoneinfo import ZoneInfo

Json = dict[str, Any]

kanban: Any = import_module("hermes_cli.kanban_db")
# Hermes has moved this since 0.19.
CONNECT = "hermes_cli.kanban_db_connect"
connect: Any = (import_module(CONNECT) if find_spec(CONNECT) else kanban).connect_closing

LOCK_PREFIX = "switchboard/"
LAPSED = "the claim lapsed in Switchboard"
CLOSED = ("done", "archived")
# Changes made in Hermes itself, whose events name no agent.
EDIT_EVENTS = ("edited", "assigned", "specified")
# Ours log none of those events, and leave a comment instead.
EDIT_COMMENT = re.compile(r"\[edited\] (?!priority$)|\[unparked\]|\[parked\] until ")


class Refused(Exception):
    """`code` is one of Switchboard's error codes."""

    def __init__(self, code: str, text: str) -> None:
        super().__init__(text)
        self.code = code


def iso(seconds: int | None) -> str | None:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ") if seconds else None


def without_blanks(members: Json) -> Json:
    return {name: value for name, value in members.items() if value}


def event_view(event: Any) -> Json:
    payload = event.payload or {}
    has_lapsed = event.kind == "reclaimed" and payload.get("reason") == LAPSED
    view = {"kind": "claim_expired" if has_lapsed else event.kind, "at": iso(event.created_at)}
    return view | without_blanks({name: payload.get(name) for name in ("agent", "fields")})


@dataclass
class Card:
    """A task with its board and that board's connection."""

    board: str
    db: Any
    task: Any

    def call(self, function: str, *args: Any, **options: Any) -> Any:
        return getattr(kanban, function)(self.db, self.task.id, *args, **options)

    def change(self, verb: str, function: str, *args: Any, **options: Any) -> None:
        is_done = self.call(function, *args, **options)
        self.reload()
        if not is_done:
            raise self.refusal(verb)

    def reload(self) -> None:
        self.task = self.call("get_task")

    def refusal(self, verb: str) -> Refused:
        state = f"status={self.task.status}, claimed_by={self.task.claim_lock or 'nobody'}"
        return Refused("conflict", f"cannot {verb} {self.task.id}: {state}")

    def set(self, column: str, value: Any) -> None:
        """For the changes that Hermes has no function for."""
        with kanban.write_txn(self.db):
            self.db.execute(f"UPDATE tasks SET {column} = ? WHERE id = ?", (value, self.task.id))
        self.reload()

    def common(self) -> Json:
        task = self.task
        names = ("id", "title", "status", "assignee", "priority", "created_by")
        return {name: getattr(task, name) for name in names} | {
            "board": self.board,
            "created_at": iso(task.created_at),
            "claimed_by": task.claim_lock,
            "claim_expires": iso(task.claim_expires),
            **without_blanks({"branch": task.branch_name}),
        }

    def short(self) -> Json:
        return self.common() | without_blanks({"body_preview": (self.task.body or "")[:200]})

    def full(self) -> Json:
        task = self.task
        view = self.common() | {"started_at": iso(task.started_at), "completed_at": iso(task.completed_at)}
        view |= {name: getattr(task, name) for name in ("body", "result", "workspace_path", "block_kind")}
        extra = {"parents": self.call("parent_ids"), "editors": self.editors()}
        if run := self.call("latest_run"):
            if task.status == "done":
                extra |= {"summary": run.summary, "metadata": run.metadata}
            elif task.status in ("blocked", "scheduled"):
                extra["block_reason" if task.status == "blocked" else "parked_reason"] = run.summary
        return view | without_blanks(extra)

    def editors(self) -> list[str]:
        authors = [
            comment.author for comment in self.call("list_comments") if EDIT_COMMENT.match(comment.body)
        ]
        authors += ["(unknown)" for event in self.call("list_events") if event.kind in EDIT_EVENTS]
        return list(dict.fromkeys(authors))

    def gate(self) -> None:
        """Gives a waiting task the status that its lane and parents call for."""
        parents = [kanban.get_task(self.db, parent) for parent in self.call("parent_ids")]
        waits = any(parent and parent.status not in CLOSED for parent in parents)
        status = "triage" if not self.task.assignee else "todo" if waits else "ready"
        if self.task.status in ("triage", "todo", "ready") and self.task.status != status:
            self.set("status", status)

    def unpark(self) -> None:
        self.change("unpark", "unblock_task")
        self.gate()


def lane(name: str) -> str:
    """A lane, or the profile of one of Hermes' own workers."""
    lanes = os.environ.get("SB_TASK_LANES", "").split(",")
    wanted = name.lower()
    if wanted in lanes:
        return wanted
    profiles: Any = import_module("hermes_cli.profiles")
    if hasattr(profiles, "list_profile_names"):
        names = list(profiles.list_profile_names())
    else:
        names = [profile.name for profile in profiles.list_profiles()]
    if wanted in ("hermes", "worker", "default"):
        return "default"
    if wanted in names:
        return wanted
    known = ", ".join(lanes + names)
    raise Refused("invalid_arguments", f"unknown assignee '{name}'. The lanes and profiles are: {known}")


class Request:
    """Each `op_` method answers the tool of its name."""

    def __init__(self, agent: str, args: Json, stack: contextlib.ExitStack) -> None:
        self.agent, self.args, self.stack = agent, args, stack
        self.boards = kanban.list_boards(include_archived=False)
        self.lease = {"ttl_seconds": 60 * args.get("ttl_minutes", 60), "claimer": LOCK_PREFIX + agent}

    def open_boards(self) -> Iterator[tuple[str, Any]]:
        slugs, wanted = [board["slug"] for board in self.boards], self.args.get("board")
        if wanted and wanted not in slugs:
            raise Refused("not_found", f"unknown board '{wanted}'. The boards are: {', '.join(slugs)}")
        for slug in [wanted] if wanted else slugs:
            db = self.stack.enter_context(connect(board=slug))
            self.sweep(slug, db)
            yield slug, db

    def sweep(self, board: str, db: Any) -> None:
        """Ends our lapsed claims, and unparks what is due. Hermes looks after its own workers."""
        for task in kanban.list_tasks(db, status="running"):
            if (task.claim_lock or "").startswith(LOCK_PREFIX) and (task.claim_expires or 0) <= time.time():
                kanban.reclaim_task(db, task.id, reason=LAPSED)
        for task in kanban.list_tasks(db, status="scheduled"):
            card = Card(board, db, task)
            parkings = [
                event.payload or {} for event in card.call("list_events") if event.kind == "scheduled"
            ]
            until = (
                re.match(r"until (\d{4}-\d\d-\d\d): ", parkings[-1].get("reason") or "") if parkings else None
            )
            zone = ZoneInfo(os.environ["SB_TZ"]) if until and "SB_TZ" in os.environ else None
            if until and until[1] <= datetime.now(zone).date().isoformat():
                with contextlib.suppress(Refused):
                    card.unpark()

    def cards(self, status: str | None = None) -> list[Card]:
        """Best first."""
        cards = [
            Card(board, db, task)
            for board, db in self.open_boards()
            for task in kanban.list_tasks(db, status=status)
        ]
        return sorted(cards, key=lambda card: (-card.task.priority, card.task.created_at))

    def card(self, verb: str) -> Card:
        for board, db in self.open_boards():
            if task := kanban.get_task(db, self.args["id"]):
                card, lock = Card(board, db, task), task.claim_lock or ""
                if self.args.get("expected_claim", lock) != lock:
                    raise card.refusal(verb)
                return card
        raise Refused("not_found", f"no task {self.args['id']}")

    def note(self, card: Card, text: str) -> Json:
        card.call("add_comment", self.agent, text)
        return {"task": card.short()}

    def op_boards(self) -> Json:
        names = ("slug", "name", "description")
        return {
            "boards": [without_blanks({name: board.get(name) for name in names}) for board in self.boards]
        }

    def op_active(self) -> Json:
        cards = self.cards()
        waiting = [card for card in cards if card.task.status in ("review", "blocked")]
        waiting.sort(key=lambda card: -card.task.created_at)
        return {
            "working_now": [card.short() for card in cards if card.task.status == "running"],
            "waiting": {
                "total": len(waiting),
                "by_board": Counter(f"{card.board}/{card.task.status}" for card in waiting),
                "newest": [card.short() for card in waiting[:15]],
            },
        }

    def op_list(self) -> Json:
        status, lanes, offset = self.args.get("status"), self.args.get("assignees"), self.args["offset"]
        cards = [card for card in self.cards(status) if status or card.task.status not in CLOSED]
        cards = [card for card in cards if lanes is None or card.task.assignee in lanes]
        return {"tasks": [card.short() for card in cards[offset:][: self.args["limit"]]], "total": len(cards)}

    def op_find(self) -> Json:
        whole = self.args["query"].lower()
        words = [word for word in whole.split() if len(word) >= 3]
        scored = []
        for card in self.cards():
            task = card.task
            text = "\n".join(part or "" for part in (task.title, task.body, task.result)).lower()
            found = sum(word in text for word in words)
            is_hit = whole in text or (found > 0 and 2 * found >= len(words))
            if is_hit and (self.args["include_done"] or task.status not in CLOSED):
                scored.append((found + 5 * (whole in text), task.created_at, card))
        scored.sort(key=lambda hit: hit[:2], reverse=True)
        total = {"total": len(scored)} if len(scored) > 25 else {}
        return {"matches": [card.short() for _, _, card in scored[:25]]} | total

    def op_show(self) -> Json:
        card = self.card("show")
        comments, events = card.call("list_comments"), card.call("list_events")
        if page := self.args.get("page"):
            shown = slice(30 * (page - 1), 30 * page)
            some_comments, some_events = comments[shown], events[shown]
        else:
            # Heartbeat notes are counted apart, so that they push no comment out.
            notes = [comment.id for comment in comments if comment.body.startswith("[progress] ")]
            others = [comment.id for comment in comments if not comment.body.startswith("[progress] ")]
            latest = {*notes[-10:], *others[-30:]}
            some_comments, some_events = [each for each in comments if each.id in latest], events[-15:]
        view: dict[str, object] = {
            "task": card.full(),
            "comments": [
                {"author": comment.author, "body": comment.body, "at": iso(comment.created_at)}
                for comment in some_comments
            ],
            "recent_events": [event_view(event) for event in some_events],
        }
        if (len(some_comments), len(some_events)) != (len(comments), len(events)):
            view |= {"comments_total": len(comments), "pages": (max(len(comments), len(events)) + 29) // 30}
        return view

    def create(self, assignee: str | None) -> tuple[Card, bool]:
        """The task, and whether its idempotency key had been used."""
        args, key = self.args, self.args.get("idempotency_key")
        board, db = next(self.open_boards())
        existed = bool(key) and any(task.idempotency_key == key for task in kanban.list_tasks(db))
        # Hermes allows a branch only in a worktree.
        branch = {"branch_name": args["branch"], "workspace_kind": "worktree"} if "branch" in args else {}
        created = kanban.create_task(
            db,
            title=args["title"],
            body=args.get("body"),
            assignee=assignee,
            created_by=self.agent,
            priority=args.get("priority", 0),
            parents=args.get("parents", []),
            board=board,
            idempotency_key=key,
            triage=assignee is None,
            **branch,
        )
        return Card(board, db, kanban.get_task(db, created)), existed

    def op_create(self) -> Json:
        card, _ = self.create(lane(self.args["assignee"]) if "assignee" in self.args else None)
        return {"task": card.full()}

    def op_start(self) -> Json:
        card, existed = self.create(self.agent)
        if not existed:
            card.change("claim", "claim_task", **self.lease)
        return {"task": card.full()} | without_blanks({"existed": existed})

    def op_claim(self) -> Json:
        card = self.card("claim")
        if card.task.claim_lock != self.lease["claimer"]:
            card.change("claim", "claim_task", **self.lease)
        return {"task": card.full()}

    def op_heartbeat(self) -> Json:
        card = self.card("heartbeat")
        card.change("heartbeat", "heartbeat_claim", **self.lease | {"claimer": card.task.claim_lock})
        return (
            self.note(card, f"[progress] {self.args['note']}")
            if "note" in self.args
            else {"task": card.short()}
        )

    def op_comment(self) -> Json:
        self.note(self.card("comment"), self.args["body"])
        return {"ok": True, "id": self.args["id"]}

    def op_complete(self) -> Json:
        card = self.card("complete")
        # Hermes 0.19 completes nothing from review, and dispatches nothing that is blocked.
        if card.task.status == "review":
            card.set("status", "blocked")
        outcome = {name: self.args.get(name) for name in ("result", "summary", "metadata")}
        card.change("complete", "complete_task", expected_run_id=card.task.current_run_id, **outcome)
        return {"task": card.short()}

    def op_release(self) -> Json:
        card = self.card("release")
        card.change("release", "reclaim_task", reason=self.args["reason"])
        card.gate()
        return self.note(card, f"[released] {self.args['reason']}")

    def op_block(self) -> Json:
        card, reason = self.card("block"), self.args["reason"]
        run = card.task.current_run_id
        card.change("block", "block_task", reason=reason, kind=self.args["kind"], expected_run_id=run)
        return self.note(card, f"[blocked] {reason}")

    def op_edit(self) -> Json:
        card, args = self.card("edit"), self.args
        assignee = lane(args["assignee"]) if args.get("assignee") else None
        if "append_body" in args:
            args["body"] = "\n\n".join(filter(None, (args.get("body", card.task.body), args["append_body"])))
        if "parents" in args:
            self.set_parents(card, args["parents"])
        # Before the change, so that no runner sees the new text without its editor.
        fields = [name for name in ("title", "body", "priority", "assignee", "parents") if name in args]
        self.note(card, f"[edited] {', '.join(fields)}")
        for name in fields:
            if name != "parents":
                card.set(name, assignee if name == "assignee" else args[name])
        card.reload()
        if "assignee" in args or "parents" in args:
            card.gate()
        return {"task": card.short()}

    def set_parents(self, card: Card, parents: list[str]) -> None:
        """Checks them all before it changes any."""
        for parent in parents:
            if not kanban.get_task(card.db, parent):
                raise Refused("not_found", f"unknown parent task {parent} on board '{card.board}'")
        seen, ancestors = set(), list(parents)
        while ancestors:
            if (ancestor := ancestors.pop()) == card.task.id:
                raise Refused("conflict", f"cannot edit {ancestor}: these parents would make a cycle")
            if ancestor not in seen:
                seen.add(ancestor)
                ancestors += kanban.parent_ids(card.db, ancestor)
        before = set(card.call("parent_ids"))
        for parent in set(parents) - before:
            kanban.link_tasks(card.db, parent, card.task.id)
        for parent in before - set(parents):
            kanban.unlink_tasks(card.db, parent, card.task.id)

    def op_park(self) -> Json:
        card, reason = self.card("park"), self.args["reason"]
        if "until" in self.args:
            reason = f"until {self.args['until']}: {reason}"
        # Hermes parks only from todo, ready and blocked.
        if card.task.status not in ("todo", "ready", "blocked"):
            card.set("status", "blocked")
        card.change("park", "schedule_task", reason=reason)
        return self.note(card, f"[parked] {reason}")

    def op_unpark(self) -> Json:
        card = self.card("unpark")
        self.note(card, f"[unparked] {self.args.get('reason', '')}".strip())
        card.unpark()
        return {"task": card.short()}


def main() -> None:
    request = json.load(sys.stdin.buffer)
    try:
        with contextlib.redirect_stdout(sys.stderr), contextlib.ExitStack() as stack:
            answer = getattr(Request(request["agent"], request["args"], stack), f"op_{request['op']}")
            reply = {"ok": True, "data": answer()}
    except Refused as error:
        reply = {"ok": False, "error": str(error), "code": error.code}
    except (ValueError, RuntimeError) as error:
        reply = {"ok": False, "error": str(error), "code": "connector_rejected"}
    print(json.dumps(reply), flush=True)


main()
