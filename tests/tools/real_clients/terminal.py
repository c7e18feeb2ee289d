"""Interactive Claude Code and Codex, each in a pseudo-terminal."""

import json
import os
import re
import signal
import subprocess
import termios
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from . import TIMEOUT
from .processes import wait_until
from .user import User

ESCAPES = re.compile(r"\x1b(\[[0-?]*[ -/]*[@-~]|[\]P_].*?(\x07|\x1b\\)|[()].|.)")
# What a terminal answers when asked where its cursor is, and what it is.
ANSWERS = {b"\x1b[6n": b"\x1b[1;1R", b"\x1b[c": b"\x1b[?62c"}
# Each client shows this once it takes input.
READY = {"claude-code": "❯", "codex": "stand-in"}


class Terminal:
    def __init__(self, process: "subprocess.Popen[bytes]", keyboard: int) -> None:
        self.process, self.keyboard, self.output = process, keyboard, bytearray()
        self.reader = threading.Thread(target=self.drain, daemon=True)
        self.reader.start()

    def drain(self) -> None:
        # Reading fails once the client has gone.
        with suppress(OSError):
            while data := os.read(self.keyboard, 65536):
                self.output += data
                for question, answer in ANSWERS.items():
                    os.write(self.keyboard, answer * data.count(question))

    def text_from(self, start: int) -> str:
        return re.sub(r"\s+", " ", ESCAPES.sub(" ", self.output[start:].decode(errors="replace")))

    @property
    def screen(self) -> str:
        """The end of what was drawn, without its layout."""
        return self.text_from(0)[-4000:]

    def wait_until(self, holds: Callable[[], bool], what: str) -> None:
        wait_until(lambda: holds() or self.process.poll() is not None)
        if not holds():
            raise RuntimeError(f"Waited in vain for {what}:\n{self.screen}")

    def wait_for(self, text: str, start: int = 0) -> None:
        """Spaces are ignored: clients often move the cursor instead."""
        wanted = "".join(text.split())
        self.wait_until(lambda: wanted in self.text_from(start).replace(" ", ""), repr(text))

    def press(self, keys: str) -> None:
        os.write(self.keyboard, keys.encode())

    def type(self, text: str) -> None:
        """Enters one short line. It is pasted, or Codex would take a quick Enter for part of it."""
        start = len(self.output)
        self.press(f"\x1b[200~{text}\x1b[201~")
        self.wait_for(text, start)
        self.press("\r")


def prepare_claude(user: User, folder: Path) -> None:
    path = user.home / ".claude.json"
    state = json.loads(path.read_text()) if path.exists() else {}
    state["hasCompletedOnboarding"] = True
    state["customApiKeyResponses"] = {"approved": [user.env["ANTHROPIC_API_KEY"][-20:]], "rejected": []}
    state.setdefault("projects", {}).setdefault(str(folder), {})["hasTrustDialogAccepted"] = True
    path.write_text(json.dumps(state))


def prepare_codex(user: User, folder: Path, model_url: str) -> None:
    path = user.home / ".codex/config.toml"
    path.parent.mkdir(exist_ok=True)
    mark = " # for the terminal\n"
    lines = path.read_text().splitlines(keepends=True) if path.exists() else []
    rest = "".join(line for line in lines if not line.endswith(mark))
    if (project := f'[projects."{folder}"]') not in rest:
        rest += f'\n{project}\ntrust_level = "trusted"\n'
    settings = [
        'model = "stand-in"',
        'model_provider = "stand_in"',
        f'model_providers.stand_in = {{ name = "stand-in", base_url = "{model_url}" }}',
        "check_for_update_on_startup = false",
    ]
    path.write_text("".join(line + mark for line in settings) + rest)


@contextmanager
def terminal(user: User, client: str, folder: Path, model_url: str, prompt: str = "") -> Iterator[Terminal]:
    """Yields once the client takes input. Codex's daemon outlives the window."""
    env = user.env | {"TERM": "xterm-256color", "LANG": "C.UTF-8"}
    if client == "claude-code":
        prepare_claude(user, folder)
        env["ANTHROPIC_BASE_URL"] = model_url
    else:
        prepare_codex(user, folder, model_url)
    keyboard, tty = os.openpty()
    termios.tcsetwinsize(tty, (50, 200))
    command = ["setsid", "--ctty", *user.programs[client], *([prompt] if prompt else [])]
    process = subprocess.Popen(command, cwd=folder, env=env, stdin=tty, stdout=tty, stderr=tty)
    os.close(tty)
    window = Terminal(process, keyboard)
    try:
        window.wait_for(READY[client])
        yield window
    finally:
        # What closing a terminal's window sends.
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGHUP)
        process.wait(TIMEOUT)
        window.reader.join(TIMEOUT)
        os.close(keyboard)
