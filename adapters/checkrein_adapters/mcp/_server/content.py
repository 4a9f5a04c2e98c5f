"""Tools and outcomes, in the protocol's terms."""

import base64
from typing import Any
from urllib.parse import quote

from mcp import types

from checkrein import Document, Image, Outcome, StopReason, Tool
from checkrein.models import ToolSpec

_AGAIN = (
    "To get the result, call this tool again later with the same arguments. "
    "That does not ask or act a second time."
)
_NO_TEXT = "The call succeeded, and gave no text. If it gave images or PDFs, those were not kept."


def listed(spec: ToolSpec, tool: Tool[..., Any]) -> types.Tool:
    hints = types.ToolAnnotations(read_only_hint=not tool.effect)
    if tool.effect:
        hints.idempotent_hint = tool.repeat == "safe"
    return types.Tool(
        name=spec.name,
        description=spec.description,
        input_schema={"type": "object", **spec.parameters},
        annotations=hints,
    )


def result(outcome: Outcome[Any]) -> types.CallToolResult:
    """A pause is no error, since some clients give up on a tool that fails twice."""
    results = [message for message in outcome.messages if message.role == "tool"]
    files = [*map(_file, results[-1].images), *map(_file, results[-1].documents)] if results else []
    text = _text(outcome) or ("" if results else _NO_TEXT)
    return types.CallToolResult(
        content=[types.TextContent(text=text), *files] if text or not files else files,
        is_error=not (outcome.reason is StopReason.COMPLETED or outcome.reason.is_pause),
        _meta={"checkrein/run-id": outcome.run_id, "checkrein/reason": outcome.reason.value},
    )


def refusal(why: str) -> types.CallToolResult:
    return types.CallToolResult(content=[types.TextContent(text=f"NOT RUN: {why}")], is_error=True)


def _text(outcome: Outcome[Any]) -> str:
    if not outcome.reason.is_pause:
        return outcome.detail if outcome.output is None else str(outcome.output)
    if outcome.reason is StopReason.AWAITING_APPROVAL:
        state = f"NOT RUN: awaiting approval. It runs once a person approves run {outcome.run_id}."
    else:
        state = f"NO RESULT YET: awaiting input. The call was made, as run {outcome.run_id}."
    reasons = [f"Reason: {call.reason}" for call in outcome.pending if call.reason]
    return "\n".join([state, *reasons, _AGAIN])


def _file(file: Image | Document) -> types.ContentBlock:
    data = base64.b64encode(file.data).decode()
    if isinstance(file, Image):
        return types.ImageContent(data=data, mime_type=file.media_type)
    address = f"attachment:///{quote(file.name, safe='')}"
    return types.EmbeddedResource(
        resource=types.BlobResourceContents(uri=address, mime_type=file.media_type, blob=data)
    )
