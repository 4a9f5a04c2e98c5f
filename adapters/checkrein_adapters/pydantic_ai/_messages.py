"""Conversations into Pydantic AI's messages, and its responses into replies."""

from collections.abc import Sequence
from functools import cache
from itertools import groupby
from typing import Any

import pydantic
import pydantic_ai as pai

from checkrein import Message
from checkrein.models import RawCall, Reply, Tokens
from checkrein_adapters._formats import layout
from checkrein_adapters._formats.history import EMPTY, NO_OUTPUT, name_of, visible
from checkrein_adapters._formats.layout import Part

_ORIGIN = ("model_name", "provider_name", "provider_url", "canonical_system")
"""By these fields of a response, Pydantic AI tells who may be sent its reasoning."""
_MARKS = ("id", "provider_name", "provider_details")
"""Of a text or a call. Gemini's signatures travel here."""

_Asked = dict[str | None, pai.ToolCallPart]


def read(response: pai.ModelResponse, key: str) -> Reply:
    text, calls, parts = "", [], []
    for part in response.parts:
        fields = _part_type().dump_python(part, mode="json", exclude_none=True)
        marks = {name: fields[name] for name in _MARKS if name in fields}
        if isinstance(part, pai.TextPart):
            parts.append(Part("text", (len(text), len(text := text + part.content)), "", marks))
        elif isinstance(part, pai.ToolCallPart):
            given = part.args if isinstance(part.args, str) else part.args_as_json_str()
            calls.append(RawCall(part.tool_name or "", given or "{}"))
            parts.append(Part("call", id=part.tool_call_id, fields=marks))
        else:
            parts.append(Part("reasoning", fields=fields))
    origin = {name: getattr(response, name) for name in _ORIGIN}
    kept = layout.pack(parts)
    opaque = kept and {key: {"parts": kept, "origin": origin}}
    return Reply(text, calls, tokens_of(response), response.finish_reason == "length", opaque)


def tokens_of(response: pai.ModelResponse) -> Tokens | None:
    used = response.usage
    counts = used.input_tokens, used.output_tokens, used.cache_read_tokens, used.cache_write_tokens
    try:
        return Tokens(*counts) if used.input_tokens else None
    except (TypeError, ValueError):  # absurd counts are left for the runtime to estimate
        return None


def write(messages: Sequence[Message], key: str, reasoning_from: int) -> list[pai.ModelMessage]:
    written: list[pai.ModelMessage] = []
    asked: _Asked = {}
    taken: set[str] = set()
    told = [
        (place, message)
        for place, message in enumerate(messages)
        if message.role != "assistant" or message.calls or visible(message.content)
    ]
    for is_reply, group in groupby(told, lambda pair: pair[1].role == "assistant"):
        if not is_reply:
            written.append(_request([message for _, message in group], asked))
            continue
        for place, message in group:
            kept = (message.opaque or {}).get(key) if place >= reasoning_from else None
            written.append(response := _response(message, kept or {}))
            for call, part in zip(message.calls, response.tool_calls, strict=True):
                if part.tool_call_id in taken:
                    part.tool_call_id = call.id
                taken.add(part.tool_call_id)
                asked[call.id] = part
    return written


def _request(messages: list[Message], asked: _Asked) -> pai.ModelRequest:
    """Neighbouring user messages become one, for chat templates that insist on alternation."""
    parts: list[pai.ModelRequestPart] = [
        pai.ToolReturnPart(
            asked[message.call_id].tool_name,
            _content([message], NO_OUTPUT),
            asked[message.call_id].tool_call_id,
            outcome="failed" if message.failed else "success",
        )
        for message in messages
        if message.role == "tool"
    ]
    if said := [message for message in messages if message.role == "user"]:
        parts.append(pai.UserPromptPart(_content(said, EMPTY)))
    return pai.ModelRequest(parts)


def _content(messages: list[Message], blank: str) -> Any:
    text = "\n\n".join(message.content for message in messages if visible(message.content)) or blank
    files: list[str | pai.BinaryContent] = []
    for message in messages:
        files += (pai.BinaryContent(i.data, media_type=i.media_type) for i in message.images)
        for document in message.documents:  # few of its providers are sent a file's own name
            files.append(f"The PDF {document.name}:")
            files.append(pai.BinaryContent(document.data, media_type=document.media_type))
    return [text, *files] if files else text


def _response(message: Message, kept: dict[str, Any]) -> pai.ModelResponse:
    parts: list[pai.ModelResponsePart] = []
    calls = iter(message.calls)
    for part in layout.unpack(message, kept.get("parts")):
        if part.kind == "call":
            call = next(calls)
            parts.append(
                pai.ToolCallPart(name_of(call), call.arguments, part.id or call.id, **part.fields)
            )
        elif part.kind == "reasoning":
            parts.append(_part_type().validate_python(part.fields))
        elif (
            visible(text := message.content[slice(*part.span)]) or "provider_details" in part.fields
        ):
            parts.append(pai.TextPart(text, **part.fields))
    return pai.ModelResponse(parts, **kept.get("origin", {}))


@cache
def _part_type() -> pydantic.TypeAdapter[pai.ModelResponsePart]:
    return pydantic.TypeAdapter(pai.ModelResponsePart)
