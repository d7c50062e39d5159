"""A model provider on loopback, which speaks OpenAI's two APIs, Anthropic's and Gemini's.

Each request is read into one common form. The answer is the next one scripted for that model, or
else the plainest that fits the request's schema.
"""

import json
import re
from collections import defaultdict
from contextlib import asynccontextmanager
from typing import NamedTuple
from uuid import uuid4

from aiohttp import web
from aiohttp.test_utils import TestServer

KEY = "hunter2"
TEXT = "so I think\x1b[2J [bold]"
READ, WRITTEN = 70, 30  # the tokens that every answer reports


class Request(NamedTuple):
    model: str
    key: str
    instructions: str
    turns: list  # of (role, text), where the role is user, assistant or tool
    schema: dict | None
    tools: list
    max_tokens: int
    plugins: list | None = None

    @property
    def record(self):
        return json.loads(self.turns[-1][1])


class Use(NamedTuple):
    """The model calls a tool."""

    name: str
    arguments: dict


class Fail(NamedTuple):
    status: int
    message: str = f"bad key {KEY}"


class Unfinished(str):
    """An answer that ran out of tokens."""

    __slots__ = ()


def instance(schema, root=None):
    """The plainest value that fits a JSON schema."""
    root = root or schema
    if "$ref" in schema:
        return instance(root["$defs"][schema["$ref"].rpartition("/")[2]], root)
    if "enum" in schema or "const" in schema:
        return min(schema.get("enum") or [schema["const"]])
    match schema["type"]:
        case "object":
            return {name: instance(field, root) for name, field in schema["properties"].items()}
        case "array":
            return [instance(schema["items"], root)]
    return {"string": TEXT, "integer": 80}[schema["type"]]


def _text(content):
    return content if isinstance(content, str) else "".join(part["text"] for part in content)


class Chat:
    path = "/v1/chat/completions"

    def read(self, request, body):
        said = [(m["role"], _text(m["content"])) for m in body["messages"] if m.get("content")]
        return Request(
            body["model"],
            request.headers["Authorization"].removeprefix("Bearer "),
            "".join(text for role, text in said if role == "system"),
            [turn for turn in said if turn[0] != "system"],
            body.get("response_format", {}).get("json_schema", {}).get("schema"),
            [tool["function"]["name"] for tool in body.get("tools", ())],
            body.get("max_completion_tokens") or body["max_tokens"],
            body.get("plugins"),
        )

    def write(self, model, answer):
        message, reason = {"content": answer}, "length" if type(answer) is Unfinished else "stop"
        if isinstance(answer, Use):
            function = {"name": answer.name, "arguments": json.dumps(answer.arguments)}
            message = {"tool_calls": [{"id": "call_1", "type": "function", "function": function}]}
        choice = {"index": 0, "finish_reason": reason, "message": {"role": "assistant", **message}}
        usage = {"prompt_tokens": READ, "completion_tokens": WRITTEN, "total_tokens": 100}
        head = {"id": "1", "object": "chat.completion", "created": 1, "provider": "loopback"}
        return head | {"model": model, "choices": [choice], "usage": usage}

    def error(self, status, message):
        return {"error": {"message": message, "code": "model_not_found" if status == 404 else None}}


class Responses(Chat):
    path = "/v1/responses"

    def read(self, request, body):
        return Request(
            body["model"],
            request.headers["Authorization"].removeprefix("Bearer "),
            body.get("instructions", ""),
            [
                ("tool", item["output"])
                if "output" in item
                else (item["role"], _text(item["content"]))
                for item in body["input"]
                if "output" in item or "content" in item
            ],
            body.get("text", {}).get("format", {}).get("schema"),
            [tool["name"] for tool in body.get("tools", ())],
            body.get("max_output_tokens"),
        )

    def write(self, model, answer):
        content = [{"type": "output_text", "text": answer, "annotations": []}]
        item = {"type": "message", "id": "msg_1", "role": "assistant", "content": content}
        if isinstance(answer, Use):
            item = {"type": "function_call", "id": "fc_1", "name": answer.name}
            item |= {"call_id": f"call_{uuid4().hex}", "arguments": json.dumps(answer.arguments)}
        usage = {"input_tokens": READ, "output_tokens": WRITTEN, "total_tokens": 100}
        head = {"id": "resp_1", "object": "response", "created_at": 1, "status": "completed"}
        return head | {"model": model, "output": [item], "usage": usage}


class Anthropic:
    path = "/v1/messages"

    def read(self, request, body):
        assert request.headers["anthropic-version"]
        return Request(
            body["model"],
            request.headers.get("x-api-key") or request.headers["Authorization"].split()[1],
            _text(body["system"]),
            [
                ("tool", _text(block["content"]))
                if block["type"] == "tool_result"
                else (message["role"], block["text"])
                for message in body["messages"]
                for block in message["content"]
                if block["type"] != "tool_use"
            ],
            body.get("output_config", {}).get("format", {}).get("schema"),
            [tool["name"] for tool in body.get("tools", ())],
            body["max_tokens"],
        )

    def write(self, model, answer):
        block, reason = {"type": "text", "text": answer}, "end_turn"
        if isinstance(answer, Use):
            block = {"type": "tool_use", "id": "toolu_1", "name": answer.name}
            block["input"], reason = answer.arguments, "tool_use"
        head = {"id": "msg_1", "type": "message", "role": "assistant", "stop_reason": reason}
        usage = {"input_tokens": READ, "output_tokens": WRITTEN}
        return head | {"model": model, "content": [block], "usage": usage}

    def error(self, status, message):
        kind = {401: "authentication_error", 404: "not_found_error"}.get(status, "api_error")
        message = "model: unknown" if status == 404 else message
        return {"type": "error", "error": {"type": kind, "message": message}}


class Gemini:
    path = "/v1beta/models/{model}:generateContent"

    def read(self, request, body):
        config = body["generationConfig"]
        return Request(
            request.match_info["model"],
            request.headers["x-goog-api-key"],
            _text(body["systemInstruction"]["parts"]),
            [
                ("tool", *part["functionResponse"]["response"].values())
                if "functionResponse" in part
                else ("assistant" if turn["role"] == "model" else "user", part["text"])
                for turn in body["contents"]
                for part in turn["parts"]
                if "functionCall" not in part
            ],
            config.get("responseJsonSchema"),
            [f["name"] for tool in body.get("tools", ()) for f in tool["functionDeclarations"]],
            config["maxOutputTokens"],
        )

    def write(self, model, answer):
        part = {"text": answer}
        if isinstance(answer, Use):
            part = {"functionCall": {"name": answer.name, "args": answer.arguments}}
        candidate = {"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}
        usage = {"promptTokenCount": READ, "candidatesTokenCount": WRITTEN, "totalTokenCount": 100}
        return {"candidates": [candidate], "usageMetadata": usage, "modelVersion": model}

    def error(self, status, message):
        kind = {401: "UNAUTHENTICATED", 404: "NOT_FOUND"}.get(status, "INTERNAL")
        if status == 404:
            message = "models/unknown is not found for API version v1beta"
        return {"error": {"code": status, "message": message, "status": kind}}


class Provider:
    def __init__(self):
        self.url = ""
        self.requests = []
        self._scripts = defaultdict(list)

    def script(self, *answers, model=None):
        """Each is text, a Use, a Fail, or a coroutine function that gives one."""
        self._scripts[model] += answers

    def handler(self, api):
        async def handle(raw):
            self.requests.append(request := api.read(raw, await raw.json()))
            lengths = re.findall(r'"maxLength": (\d+)', json.dumps(request.schema))
            assert all(int(length) < 2000 for length in lengths)  # as llama.cpp
            script = self._scripts[request.model] or self._scripts[None]
            answer = script.pop(0) if script else self._plain(request)
            answer = await answer() if callable(answer) else answer
            if isinstance(answer, Fail):
                headers = {"x-should-retry": "false"}
                return web.json_response(api.error(*answer), status=answer.status, headers=headers)
            return web.json_response(api.write(request.model, answer))

        return handle

    def _plain(self, request):
        spelled = re.search(r"nothing else:\n(.*)", request.instructions)
        schema = request.schema or (spelled and json.loads(spelled[1]))
        return json.dumps(instance(schema)) if schema else f"You said: {request.turns[-1][1]}"


@asynccontextmanager
async def serve_models(monkeypatch):
    """It is also what `openai-chat:NAME` reaches."""
    provider, app = Provider(), web.Application()
    for api in (Chat(), Responses(), Anthropic(), Gemini()):
        app.router.add_post(api.path, provider.handler(api))
    async with TestServer(app) as server:
        provider.url = str(server.make_url(""))
        monkeypatch.setenv("OPENAI_BASE_URL", f"{provider.url}/v1")
        monkeypatch.setenv("OPENAI_API_KEY", KEY)
        yield provider
