"""What of a trace goes on a span, and which of it is content. All of it is redacted already."""

from collections.abc import Sequence
from typing import Any

import msgspec

from checkrein import ToolCall, events
from checkrein_adapters.otel._names import Attributes

_CHARS = 16_000
_CALLS = 32
_NOTABLE: dict[type, tuple[tuple[str, ...], str | None]] = {
    events.ApprovalRequested: (("call_id", "tool"), "reason"),
    events.ApprovalDecided: (("call_id", "tool", "approved"), "reason"),
    events.BudgetExceeded: (("limit", "allowed"), None),
    events.CancelRequested: ((), "reason"),
    events.Compacted: (("cleared", "summarised"), None),
    events.EffectSettled: (("call_id", "tool", "applied"), None),
    events.HookFailed: (("hook",), "error"),
    events.HookVerdict: (("point", "hook", "verdict"), "detail"),
    events.Instructed: ((), "text"),
    events.InputRequested: (("call_id", "tool"), "reason"),
    events.InputReceived: (("call_id", "tool"), None),
    events.LoopStalled: (("name", "seconds"), None),
    events.ModelWaited: (("model", "seconds", "rate_limited"), None),
    events.RunRecovered: ((), None),
}
"""The events that become span events: their harmless fields, and the one that is content."""


def span_event(event: events.Event, content: bool) -> tuple[str, Attributes] | None:
    if type(event) not in _NOTABLE:
        return None
    harmless, private = _NOTABLE[type(event)]
    attributes = {f"checkrein.{name}": getattr(event, name) for name in harmless}
    if content and private:
        attributes[f"checkrein.{private}"] = cut(getattr(event, private))
    return f"checkrein.{event.__struct_config__.tag}", attributes


def cut(text: str) -> str:
    return text if len(text) <= _CHARS else f"{text[:_CHARS]}[{len(text) - _CHARS} more characters]"


def arguments(value: dict[str, Any]) -> str:
    return cut(_json(value))


def prompt(text: str) -> str:
    return _json([{"role": "user", "parts": [{"type": "text", "content": cut(text)}]}])


def finish_reason(event: events.ModelReplied | events.ModelFailed) -> str:
    """In the conventions' words, which are the same for every provider."""
    if isinstance(event, events.ModelFailed):
        return "content_filter" if event.refused else "error"
    return "length" if event.truncated else "tool_call" if event.calls else "stop"


def reply(text: str, calls: Sequence[ToolCall] = (), finish: str = "stop") -> str:
    parts: list[dict[str, Any]] = [{"type": "text", "content": cut(text)}] if text else []
    for call in calls[:_CALLS]:
        shown = call.arguments if len(whole := _json(call.arguments)) <= _CHARS else cut(whole)
        parts.append({"type": "tool_call", "id": call.id, "name": call.tool, "arguments": shown})
    return _json([{"role": "assistant", "parts": parts, "finish_reason": finish}])


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()
