"""One stand-in model for Claude Code, Codex and Gemini CLI, which asks a function for each step."""

import json
import time
from collections.abc import Callable
from dataclasses import dataclass

from . import Json
from .model import Call, Model, ModelRequest

__all__ = ["ApiError", "Call", "Request", "Say", "ScriptedModel", "Shell", "Step"]

# Each client's shell tool, and its argument for the command.
SHELLS = {
    "claude-code": ("Bash", "command"),
    "codex": ("exec_command", "cmd"),
    "gemini": ("run_shell_command", "command"),
}
# Milliseconds. After this Codex answers that the command is still running.
CODEX_WAIT = 30_000
# For Gemini CLI's side requests, which choose a model and ask who speaks next.
GEMINI_VERDICT = {
    "reasoning": "scripted",
    "model_choice": "flash",
    "complexity_reasoning": "scripted",
    "complexity_score": 1,
    "next_speaker": "user",
}


@dataclass(frozen=True)
class Request:
    # "claude-code", "codex" or "gemini".
    client: str
    # The whole body, which is JSON.
    text: str
    # Of this conversation's calls, oldest first.
    results: list[str]
    # By time.monotonic().
    arrived: float


@dataclass(frozen=True)
class Shell:
    command: str


@dataclass(frozen=True)
class Say:
    """Ends the turn."""

    text: str


@dataclass(frozen=True)
class ApiError:
    """A client that tries again makes another request, with the same results."""

    status: int
    body: Json


Step = Shell | Call | Say | ApiError


class ScriptedModel(Model):
    """Each request calls `decide` in its own thread, so it may wait without holding up the others."""

    def __init__(self, decide: Callable[[Request], Step]) -> None:
        super().__init__([])
        self.decide = decide
        self.RequestHandlerClass = ScriptedRequest


class ScriptedRequest(ModelRequest):
    server: ScriptedModel

    def answer(self, text: str) -> None:
        self.text, self.arrived = text, time.monotonic()
        if ":generateContent" in self.path:
            content = {"role": "model", "parts": [{"text": json.dumps(GEMINI_VERDICT)}]}
            self.send_json(200, {"candidates": [{"content": content, "finishReason": "STOP"}]})
        elif "count_tokens" in self.path or ":countTokens" in self.path:
            self.send_json(200, {"input_tokens": 1, "totalTokens": 1})
        else:
            try:
                super().answer(text)
            except Refused as refused:
                self.send_json(refused.error.status, refused.error.body)

    def next_call(self, tools: dict[str, Json], results: dict[str, str]) -> tuple[str, Call] | None:
        # A request without tools is the client's own, such as for a title.
        if not json.loads(self.text).get("tools"):
            return None
        client = (
            "claude-code" if "/messages" in self.path else "codex" if "/responses" in self.path else "gemini"
        )
        answers = [text for key, text in results.items() if "step_" in key]
        key = f"step_{len(answers):02}"
        match self.server.decide(Request(client, self.text, answers, self.arrived)):
            case Shell(command):
                tool, argument = SHELLS[client]
                wait: Json = {"yield_time_ms": CODEX_WAIT} if client == "codex" else {}
                return key, Call("", tool, {argument: command, **wait})
            case Call() as call:
                return key, call
            case Say(text):
                self.last_words = text
                return None
            case ApiError() as error:
                raise Refused(error)

    def send_json(self, status: int, body: Json) -> None:
        data = json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)


class Refused(Exception):
    def __init__(self, error: ApiError) -> None:
        self.error = error
