"""One script, played in any of the three wire formats by a server that is strict in each.

Reasoning is signed over all that came before it, as the newest Claude models do.
"""

import hashlib
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from anthropic.types.message_create_params import MessageCreateParamsStreaming
from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming
from openai.types.responses.response_create_params import ResponseCreateParamsStreaming

from checkrein import Agent, Budget
from checkrein_adapters.anthropic import AnthropicMessages
from checkrein_adapters.openai import OpenAIChat, OpenAIResponses
from support import mock_openai as chat
from support.forecaster import get_weather
from support.mock_openai import MockOpenAI, Request, Response, Step, event, is_object
from support.sdk_types import mismatches

INPUT, OUTPUT, CACHED, WRITTEN = 100, 5, 60, 30
"""The counts of every reply."""


@dataclass
class Call:
    arguments: Any = "{}"
    """`...` leaves them out."""
    id: str = "a"
    name: str = "get_weather"


@dataclass
class Thought:
    text: str
    hidden: bool = False


class Reply:
    """Parts are text, calls and thoughts. `end` is stop, calls, length, refusal, error or None."""

    def __init__(self, *parts: str | Call | Thought, end: str | None = "stop") -> None:
        self.parts, self.end = parts, end

    def __call__(self, request: Request) -> Response:
        return Response(list(format_of(request).events(self, request.body)))


def _sign(text: str, *before: Any) -> str:
    return hashlib.sha256(json.dumps([text, before], sort_keys=True).encode()).hexdigest()


def _halves(text: str) -> tuple[str, str]:
    return text[: len(text) // 2], text[len(text) // 2 :]


def named(type: str, **fields: Any) -> bytes:
    return f"event: {type}\n".encode() + event({"type": type, **fields})


def _pairing(steps: list[tuple[str, str]]) -> Iterator[str]:
    """`steps` are ("call", id), ("result", id), ("assistant", "") and ("user", "")."""
    seen, waiting, answering = set(), set(), False
    for kind, id in [*steps, ("user", "")]:
        if kind == "result":
            if id not in waiting:
                yield "a result without a call"
            waiting.discard(id)
        elif waiting and (kind == "user" or answering):
            yield "a call without a result"
            waiting.clear()
        answering = kind == "result"
        if kind == "call":
            if id in seen or not re.fullmatch(r"[\w-]{1,64}", id, re.ASCII):
                yield "bad or duplicate call id"
            seen.add(id)
            waiting.add(id)


class Chat:
    name, model, path, field = "chat", OpenAIChat, "/v1/chat/completions", "messages"
    params, cap, no_calls = CompletionCreateParamsStreaming, "max_tokens", "none"

    def events(self, reply: Reply, body: dict) -> Iterator[Any]:
        for index, part in enumerate(reply.parts):
            if isinstance(part, str):
                yield from (chat.delta(content=half) for half in _halves(part))
            elif isinstance(part, Call):
                yield chat.piece(part.name, part.arguments, index=index, id=part.id)
            else:
                signature = _sign(part.text, body.get("tools"), body["messages"])
                block = {"type": "reasoning.text", "text": part.text, "signature": signature}
                yield chat.delta(reasoning_details=[block])
        if reply.end == "error":
            yield {"error": {"message": "Overloaded", "type": "server_error"}}
        elif reply.end:
            names = {"calls": "tool_calls", "refusal": "content_filter"}
            counts = chat.usage(INPUT, OUTPUT)
            details = {"cached_tokens": CACHED, "cache_write_tokens": WRITTEN}
            counts["usage"]["prompt_tokens_details"] = details
            yield from (chat.finish(names.get(reply.end, reply.end)), counts, chat.DONE)

    def faults(self, body: dict) -> Iterator[str]:
        yield from chat.faults(body)
        for index, message in enumerate(body["messages"]):
            before = body.get("tools"), body["messages"][:index]
            for block in message.get("reasoning_details", ()):
                if block["signature"] != _sign(block["text"], *before):
                    yield "thinking is bound to a different conversation"

    def official(self, body: dict) -> dict:
        """Without OpenRouter's addition."""
        messages = [
            {name: value for name, value in message.items() if name != "reasoning_details"}
            for message in body["messages"]
        ]
        return body | {"messages": messages}

    def said(self, body: dict) -> Iterator[str | Call | Thought]:
        for message in body["messages"]:
            yield from (Thought(block["text"]) for block in message.get("reasoning_details", ()))
            if message["role"] == "assistant" and message["content"]:
                yield message["content"]
            for call in message.get("tool_calls", ()):
                function = call["function"]
                yield Call(json.loads(function["arguments"]), call["id"], function["name"])

    def schema(self, body: dict) -> Any:
        return body.get("response_format", {}).get("json_schema", {}).get("schema")


class Responses(Chat):
    name, model, path, field = "responses", OpenAIResponses, "/v1/responses", "input"
    params, cap = ResponseCreateParamsStreaming, "max_output_tokens"

    def events(self, reply: Reply, body: dict) -> Iterator[Any]:
        yield named("response.created", response={"status": "in_progress", "output": []})
        items = [
            self._item(part, f"{len(body['input'])}_{n}") for n, part in enumerate(reply.parts)
        ]
        for part, item in zip(reply.parts, items, strict=True):
            yield named("response.output_item.added", item={"type": item["type"]})
            for half in _halves(part) if isinstance(part, str) else ():
                yield named("response.output_text.delta", delta=half)
            for half in _halves(part.text) if isinstance(part, Thought) else ():
                yield named("response.reasoning_summary_text.delta", delta=half)
            yield named("response.output_item.done", item=item)
        details = {"cached_tokens": CACHED, "cache_write_tokens": WRITTEN}
        usage = {"input_tokens": INPUT, "output_tokens": OUTPUT, "input_tokens_details": details}
        response: dict = {"status": "completed", "output": items, "usage": usage, "error": None}
        if reply.end == "error":
            response |= {"status": "failed", "error": {"code": "server_error", "message": "Oops"}}
        elif reason := {"length": "max_output_tokens", "refusal": "content_filter"}.get(reply.end):
            response |= {"status": "incomplete", "incomplete_details": {"reason": reason}}
        if reply.end:
            yield named(f"response.{response['status']}", response=response)

    def _item(self, part: str | Call | Thought, number: str) -> dict:
        if isinstance(part, str):
            content = [{"type": "output_text", "text": part, "annotations": []}]
            return {"type": "message", "id": f"msg_{number}", "content": content}
        if isinstance(part, Call):
            item = {"type": "function_call", "id": f"fc_{number}", "name": part.name}
            arguments = {} if part.arguments is ... else {"arguments": part.arguments}
            return item | {"call_id": part.id, **arguments}
        item = {"type": "reasoning", "id": f"rs_{number}", "status": None}
        summary = [{"type": "summary_text", "text": part.text}]
        return item | {"summary": summary, "encrypted_content": _sign(part.text)}

    def faults(self, body: dict) -> Iterator[str]:
        items, steps, reasoned = body["input"], [], False
        if body.get("store") is not False or body.get("max_output_tokens", 16) < 16:
            yield "stored, or capped too low"
        if any(tool["strict"] for tool in body.get("tools", ())):
            yield "strict tools make optional arguments required"
        for item, following in zip(items, [*items[1:], {}], strict=True):
            if item["type"] == "reasoning":
                reasoned = True
                if item.get("encrypted_content") != _sign(item["summary"][0]["text"]):
                    yield "invalid_encrypted_content"
                if "id" not in following:
                    yield "reasoning was provided without its required following item"
            elif "id" in item and not reasoned:
                yield "an item was provided without its required 'reasoning' item"
            if item["type"] == "function_call":
                steps.append(("call", item["call_id"]))
                if not (is_object(item["arguments"]) and re.fullmatch(r"[\w-]+", item["name"])):
                    yield "bad name or arguments"
            elif item["type"] == "function_call_output":
                steps.append(("result", item["call_id"]))
                reasoned = False
            elif item["type"] == "message":
                steps.append((item["role"], ""))
                reasoned &= item["role"] == "assistant"
                if not item["content"]:
                    yield "empty message"
        yield from _pairing(steps)

    def official(self, body: dict) -> dict:
        return body

    def said(self, body: dict) -> Iterator[str | Call | Thought]:
        for item in body["input"]:
            if item["type"] == "reasoning":
                yield Thought(item["summary"][0]["text"])
            elif item["type"] == "function_call":
                yield Call(json.loads(item["arguments"]), item["call_id"], item["name"])
            elif item.get("role") == "assistant":
                yield item["content"][0]["text"] if "id" in item else item["content"]

    def schema(self, body: dict) -> Any:
        return body.get("text", {}).get("format", {}).get("schema")


class Messages(Responses):
    name, model, path, field = "messages", AnthropicMessages, "/v1/messages", "messages"
    params, cap = MessageCreateParamsStreaming, "max_tokens"

    def __init__(self) -> None:
        self.no_calls = {"type": "none"}

    def events(self, reply: Reply, body: dict) -> Iterator[Any]:
        usage = {"cache_read_input_tokens": CACHED, "cache_creation_input_tokens": WRITTEN}
        usage |= {"input_tokens": INPUT - CACHED - WRITTEN, "output_tokens": 1}
        yield named("message_start", message={"content": [], "usage": usage})
        yield named("ping")
        for index, part in enumerate(reply.parts):
            block, deltas = self._block(part, self._before(body, len(body["messages"])))
            yield named("content_block_start", index=index, content_block=block)
            yield from (named("content_block_delta", index=index, delta=each) for each in deltas)
            yield named("content_block_stop", index=index)
        if reply.end == "error":
            yield named("error", error={"type": "overloaded_error", "message": "Overloaded"})
        elif reply.end:
            names = {"stop": "end_turn", "calls": "tool_use", "length": "max_tokens"}
            delta = {"stop_reason": names.get(reply.end, reply.end)}
            usage = {"output_tokens": OUTPUT, "input_tokens": None}
            yield from (named("message_delta", delta=delta, usage=usage), named("message_stop"))

    def _before(self, body: dict, index: int) -> Any:
        return body.get("system"), body.get("tools"), body["messages"][:index]

    def _block(self, part: str | Call | Thought, before: Any) -> tuple[dict, list[dict]]:
        if isinstance(part, str):
            deltas = [{"type": "text_delta", "text": half} for half in _halves(part)]
            return {"type": "text", "text": ""}, deltas
        if isinstance(part, Call):
            block = {"type": "tool_use", "id": part.id, "name": part.name}
            if not isinstance(part.arguments, str):
                return block | ({} if part.arguments is ... else {"input": part.arguments}), []
            halves = _halves(part.arguments)
            deltas = [{"type": "input_json_delta", "partial_json": half} for half in halves]
            return block | {"input": {}}, deltas
        signature = _sign(part.text, before)
        if part.hidden:
            return {"type": "redacted_thinking", "data": f"{part.text}:{signature}"}, []
        deltas = [{"type": "thinking_delta", "thinking": half} for half in _halves(part.text)]
        deltas.append({"type": "signature_delta", "signature": signature})
        return {"type": "thinking", "thinking": "", "signature": ""}, deltas

    def _thought(self, block: dict) -> tuple[str, str]:
        hidden = block["type"] == "redacted_thinking"
        return block["data"].split(":") if hidden else (block["thinking"], block["signature"])

    def faults(self, body: dict) -> Iterator[str]:
        steps = []
        if body.get("thinking", {}).get("budget_tokens", 0) >= body["max_tokens"]:
            yield "max_tokens must be greater than budget_tokens"
        for index, message in enumerate(body["messages"]):
            if message["role"] != ("user", "assistant")[index % 2] or not message["content"]:
                yield "roles must alternate, and no message be empty"
            for block in message["content"]:
                inner = block.get("content", ())
                if any(not each.get("text", "x").strip() for each in (block, *inner)):
                    yield "blank text"
                if block.get("is_error") and any(each["type"] != "text" for each in inner):
                    yield "an error must be text"
                if block["type"] == "tool_use":
                    steps.append(("call", block["id"]))
                    if not re.fullmatch(r"[\w-]+", block["name"], re.ASCII):
                        yield "bad name or arguments"
                elif block["type"] == "tool_result":
                    steps.append(("result", block["tool_use_id"]))
                else:
                    steps.append((message["role"], ""))
                if "thinking" in block["type"]:
                    text, signature = self._thought(block)
                    if signature != _sign(text, self._before(body, index)):
                        yield "thinking is bound to a different conversation"
        yield from _pairing(steps)

    def said(self, body: dict) -> Iterator[str | Call | Thought]:
        for block in (block for m in body["messages"][1::2] for block in m["content"]):
            if block["type"] == "tool_use":
                yield Call(block["input"], block["id"], block["name"])
            else:
                yield block["text"] if "text" in block else Thought(self._thought(block)[0])

    def schema(self, body: dict) -> Any:
        return body.get("output_config", {}).get("format", {}).get("schema")


FORMATS = CHAT, RESPONSES, MESSAGES = Chat(), Responses(), Messages()


def format_of(request: Request) -> Chat:
    return next(format for format in FORMATS if request.path == format.path)


class MockProvider(MockOpenAI):
    """Speaks whichever format a request's path names."""

    def __init__(self, *script: Step) -> None:
        super().__init__(*script or [Reply("Sunny.")])

    def faults(self, request: Request) -> list[str]:
        format = format_of(request)
        untyped = list(mismatches(format.official(request.body), format.params))
        return untyped or list(format.faults(request.body))

    def said(self, number: int = -1) -> list[str | Call | Thought]:
        """What the model is told, in a request, that it has said."""
        return list(format_of(self.requests[number]).said(self.requests[number].body))

    def agent(
        self, format: Chat, *, name: str = "mock", model: dict | None = None, **options: Any
    ) -> Agent:
        built = format.model(name, **{"base_url": self.url, "api_key": "", **(model or {})})
        options = {"tools": [get_weather], "budget": Budget(seconds=60), **options}
        return Agent("forecaster", model=built, **options)
