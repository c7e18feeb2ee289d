"""A scripted stand-in for a client's model, in the APIs of Anthropic, OpenAI and Google."""

import http.server
import json
import sys
import threading
import time
import traceback
from dataclasses import dataclass

from . import TIMEOUT, Json

# Claude Code offers this if any of its servers was still starting when the turn began.
WAIT_TOOL = "WaitForMcpServers"
# What each answer says that it used.
TOKENS_IN, TOKENS_OUT = 1000, 100


@dataclass(frozen=True)
class Call:
    # Empty for one of the client's own tools.
    server: str
    tool: str
    arguments: Json


class Model(http.server.ThreadingHTTPServer):
    """Makes its calls one by one, listed or not, then keeps the turn open until it is released."""

    def __init__(self, calls: list[Call], release: threading.Event | None = None) -> None:
        super().__init__(("127.0.0.1", 0), ModelRequest)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.calls, self.release = calls, release
        self.finished = threading.Event()
        # The MCP tools as the client describes them to its model, by name.
        self.tools: dict[str, Json] = {}
        self.answers: list[str] = []
        self.last_request = ""
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def handle_error(self, request: object, client_address: object) -> None:
        """A client that was killed leaves a broken connection, which is no news."""
        if not isinstance(sys.exception(), ConnectionError):
            traceback.print_exc()

    def next_call(self, tools: dict[str, Json], results: dict[str, str]) -> tuple[str, Call] | None:
        """The id and the call to make now, given the results so far by id."""
        # A request without tools is the client's own, such as for a title.
        if not tools:
            return None
        self.tools = {name: tool for name, tool in tools.items() if name.startswith("mcp_")}
        self.answers = []
        for number, call in enumerate(self.calls):
            key = f"step_{number:02}"
            # Gemini CLI puts the tool's name before the id.
            answer = next((text for made, text in results.items() if made.endswith(key)), None)
            if answer is None:
                return key, call
            self.answers.append(answer)
        self.finished.set()
        if self.release:
            self.release.wait(4 * TIMEOUT)
        return None


def text_of(content: object) -> str:
    """A result's text, whichever way the API wraps it."""
    if isinstance(content, list):
        return "\n".join(text_of(part) for part in content)
    if isinstance(content, dict):
        return text_of(next((content[key] for key in ("text", "output", "error") if key in content), ""))
    return str(content)


class ModelRequest(http.server.BaseHTTPRequestHandler):
    server: Model
    last_words = "done"

    def log_message(self, format: str, *args: object) -> None:
        pass

    def next_call(self, tools: dict[str, Json], results: dict[str, str]) -> tuple[str, Call] | None:
        return self.server.next_call(tools, results)

    def do_POST(self) -> None:
        self.answer(self.rfile.read(int(self.headers["Content-Length"])).decode())

    def answer(self, text: str) -> None:
        body = json.loads(text)
        if body.get("tools"):
            self.server.last_request = text
        if "/messages" in self.path:
            events = self.anthropic(body)
        elif "/responses" in self.path:
            events = self.openai(body)
        else:
            events = self.gemini(body)
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for event in events:
            name = f"event: {event['type']}\n" if "type" in event else ""
            self.wfile.write(f"{name}data: {json.dumps(event)}\n\n".encode())

    def anthropic(self, body: Json) -> list[Json]:
        tools = {
            tool["name"]: {key: tool.get(key) for key in ("description", "input_schema")}
            for tool in body.get("tools", [])
        }
        contents = [message["content"] for message in body["messages"]]
        blocks = [block for content in contents if isinstance(content, list) for block in content]
        results = {it["tool_use_id"]: text_of(it["content"]) for it in blocks if it["type"] == "tool_result"}
        block: Json = {"type": "text", "text": ""}
        if WAIT_TOOL in tools and not any(text.startswith("ready: true") for text in results.values()):
            block = {"type": "tool_use", "id": f"wait_{time.monotonic_ns()}", "name": WAIT_TOOL, "input": {}}
            delta = {"type": "input_json_delta", "partial_json": "{}"}
        elif step := self.next_call(tools, results):
            key, call = step
            name = f"mcp__{call.server}__{call.tool}" if call.server else call.tool
            block = {"type": "tool_use", "id": key, "name": name, "input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(call.arguments)}
        else:
            delta = {"type": "text_delta", "text": self.last_words}
        usage = {"input_tokens": TOKENS_IN, "output_tokens": TOKENS_OUT}
        message = {"id": f"msg_{time.monotonic_ns()}", "type": "message", "role": "assistant", "content": []}
        reason = "tool_use" if block["type"] == "tool_use" else "end_turn"
        return [
            {"type": "message_start", "message": message | {"model": body["model"], "usage": usage}},
            {"type": "content_block_start", "index": 0, "content_block": block},
            {"type": "content_block_delta", "index": 0, "delta": delta},
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage},
            {"type": "message_stop"},
        ]

    def openai(self, body: Json) -> list[Json]:
        groups = body.get("tools", [])
        tools = {f"{it['name']}__{tool['name']}": tool for it in groups for tool in it.get("tools", [])}
        outputs = [item for item in body["input"] if item.get("type") == "function_call_output"]
        results = {item["call_id"]: text_of(item["output"]) for item in outputs}
        item: Json
        if step := self.next_call(tools, results):
            key, call = step
            item = {"type": "function_call", "call_id": key, "arguments": json.dumps(call.arguments)}
            item |= {"name": call.tool} | ({"namespace": f"mcp__{call.server}"} if call.server else {})
        else:
            done = [{"type": "output_text", "text": self.last_words}]
            item = {"type": "message", "role": "assistant", "content": done}
        usage = {"input_tokens": TOKENS_IN, "output_tokens": TOKENS_OUT}
        usage["total_tokens"] = TOKENS_IN + TOKENS_OUT
        return [
            {"type": "response.created", "response": {"id": "r"}},
            {"type": "response.output_item.done", "item": item},
            {"type": "response.completed", "response": {"id": "r", "usage": usage}},
        ]

    def gemini(self, body: Json) -> list[Json]:
        groups = body.get("tools", [])
        tools = {tool["name"]: tool for group in groups for tool in group.get("functionDeclarations", [])}
        parts = [part for content in body.get("contents", []) for part in content["parts"]]
        responses = [part["functionResponse"] for part in parts if "functionResponse" in part]
        results = {response["id"]: text_of(response["response"]) for response in responses}
        part: Json
        if step := self.next_call(tools, results):
            key, call = step
            name = f"mcp_{call.server}_{call.tool}" if call.server else call.tool
            part = {"functionCall": {"id": key, "name": name, "args": call.arguments}}
        else:
            part = {"text": self.last_words}
        candidate = {"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}
        usage = {"promptTokenCount": TOKENS_IN, "candidatesTokenCount": TOKENS_OUT}
        usage["totalTokenCount"] = TOKENS_IN + TOKENS_OUT
        return [{"candidates": [candidate], "usageMetadata": usage}]
