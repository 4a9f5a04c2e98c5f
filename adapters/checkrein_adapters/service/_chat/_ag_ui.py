"""`POST /agents/{name}/ag-ui`: the AG-UI protocol, version 1.0."""

from datetime import UTC, datetime
from typing import Any, Literal

from msgspec import Struct
from starlette.responses import Response

from checkrein import PendingCall, StopReason, ToolCall
from checkrein_adapters.service import _wire
from checkrein_adapters.service._chat._exchange import stream
from checkrein_adapters.service._chat._request import (
    Choice,
    Content,
    File,
    Headers,
    Request,
    file_at,
    file_of,
    read,
)
from checkrein_adapters.service._chat._thread import Thread, Turn
from checkrein_adapters.service._chat._writer import (
    Channel,
    Json,
    Status,
    Waiting,
    Writer,
    about,
    metadata,
    present,
)
from checkrein_adapters.service._problems import Refusal
from checkrein_adapters.service._visit import Visit

_VERDICT = {
    "type": "object",
    "properties": {
        "approved": {"type": "boolean"},
        "editedArgs": {"type": "object", "description": "Replaces all of the arguments"},
        "reason": {"type": "string", "description": "Why it is declined"},
    },
    "required": ["approved"],
}
_INTERRUPTS = {"approval": ("tool_call", _VERDICT), "input": ("input_required", {"type": "string"})}


class AgUiResume(Struct, rename="camel"):
    interrupt_id: str
    status: Literal["resolved", "cancelled"]
    payload: Any = None


class AgUiInput(Struct, rename="camel"):
    """AG-UI's `RunAgentInput`. Its other fields are ignored."""

    thread_id: _wire.Name
    run_id: str
    messages: list[Json]
    resume: list[AgUiResume] | None = None


class _Function(Struct):
    arguments: str = ""


class _Call(Struct):
    id: str
    function: _Function


class _Message(Struct, rename="camel"):
    id: _wire.Text
    role: str
    content: Any = None
    tool_calls: list[_Call] | None = None
    tool_call_id: str | None = None


class _Source(Struct, rename="camel"):
    type: Literal["data", "url"]
    value: str
    mime_type: str = ""


class _Part(Struct):
    type: Literal["text", "image", "document"]
    text: str = ""
    source: _Source | None = None
    metadata: Any = None


async def chat_by_ag_ui(visit: Visit, body: AgUiInput, headers: Headers) -> Response:
    """Chat with an agent by AG-UI. The thread is a stored conversation."""
    try:
        messages = read("messages", body.messages, list[_Message])
        request = _request(body, messages)
    except Refusal as refusal:
        return refuse(refusal)
    return stream(visit, headers, Thread(visit, request), _AgUiWriter(body, messages))


def refuse(refusal: Refusal) -> Response:
    return _AgUiWriter(AgUiInput("", "", []), []).refusal_response(refusal)


def _request(body: AgUiInput, messages: list[_Message]) -> Request:
    said = [message for message in messages if message.role in ("user", "assistant")]
    choices = [
        Choice(each.interrupt_id, each.payload)
        if each.status == "resolved"
        else Choice(each.interrupt_id)
        for each in body.resume or ()
    ]
    ids = [message.id for message in said if message.role == "user"]
    content = _content(said[-1].content) if said and said[-1].role == "user" else None
    calls = {call.id for message in said for call in message.tool_calls or ()}
    unfinished = calls - {message.tool_call_id for message in messages}
    return Request(body.thread_id, ids, content, choices, unfinished, must_cover_all=True)


def _content(given: object) -> Content:
    if isinstance(given, str):
        return Content(given, [])
    parts = read("the content of the user's message", given, list[_Part])
    text = "\n".join(part.text for part in parts if part.type == "text")
    return Content(text, [_file(part) for part in parts if part.type != "text"])


def _file(part: _Part) -> File:
    if (source := part.source) is None:
        raise Refusal("invalid", f"A part of the type {part.type} needs a `source`")
    name = part.metadata.get("filename") if isinstance(part.metadata, dict) else None
    name = name if isinstance(name, str) else None
    if source.type == "url":
        return file_at(source.value, name)
    return file_of(source.mime_type, source.value, name)


class _AgUiWriter(Writer):
    """It keeps the client's history as the client does, since only a snapshot can retract text."""

    def __init__(self, body: AgUiInput, messages: list[_Message]) -> None:
        super().__init__()
        self._ids = {"threadId": body.thread_id, "runId": body.run_id}
        self._resume = body.resume or []
        self._history = {each["id"]: each for each in body.messages if each["role"] != "reasoning"}
        self._arguments = {c.id: c.function.arguments for m in messages for c in m.tool_calls or ()}
        self._parent = ""
        self._waiting: Waiting = ()
        for message in messages:
            if message.role == "assistant" and isinstance(message.content, str):
                self.texts[message.id] = message.content

    def begin(self, turn: Turn) -> None:
        self._parent = turn.key
        self._send(
            "RUN_STARTED", **self._ids, protocolVersion="1.0", metadata={"runId": turn.run_id}
        )

    def step(self, text_id: str) -> None:
        self._parent = text_id

    def call(self, call: ToolCall) -> None:
        """If it is sent again, with other arguments, those replace what the client has."""
        known, arguments = self._arguments.get(call.id), _wire.encode(call.arguments).decode()
        if known == arguments:
            return
        self._close()
        self._send(
            "TOOL_CALL_START",
            toolCallId=call.id,
            toolCallName=call.tool,
            parentMessageId=self._parent,
        )
        self._send("TOOL_CALL_ARGS", toolCallId=call.id, delta=arguments)
        self._send("TOOL_CALL_END", toolCallId=call.id)
        self._arguments[call.id] = arguments
        if known is None:
            parent = self._assistant(self._parent)
            made = {"id": call.id, "type": "function", "function": {"name": call.tool}}
            parent["toolCalls"] = [*(parent.get("toolCalls") or ()), made]

    def progress(self, call_id: str, text: str) -> None:
        content = {"toolCallId": call_id, "text": text}
        message_id = f"{call_id}-progress"
        self._send(
            "ACTIVITY_SNAPSHOT", messageId=message_id, activityType="progress", content=content
        )

    def result(self, call_id: str, status: Status, text: str) -> None:
        message_id = f"{call_id}-result"
        if self._history.get(message_id, {}).get("content") != text:
            fields = {"role": "tool", "toolCallId": call_id, "content": text}
            fields_and_status = {**fields, "metadata": {"status": status}}
            self._close()
            self._send("TOOL_CALL_RESULT", messageId=message_id, **fields_and_status)
            self._history[message_id] = {"id": message_id, **fields_and_status}

    def wait(self, waiting: Waiting) -> None:
        for call, _ in waiting:
            self.call(call)
        self._waiting = waiting

    def pause(self, run: _wire.Run) -> None:
        interrupts = [_interrupt(c, asked, run.expires_at) for c, asked in self._waiting if asked]
        self._finish(run, {"type": "interrupt", "interrupts": interrupts} if interrupts else None)

    def end(self, run: _wire.Run, failure: str | None) -> None:
        """Only `RUN_FINISHED` clears a client's interrupts, so a failure after them is a text."""
        if run.status == "expired" and any(map(_says_yes, self._resume)):
            return self.refuse(Refusal("expired", "The interrupt has expired. Cancel it to go on"))
        if failure is not None and not self._resume:
            return self.refuse(Refusal(str(run.reason), failure))
        if failure is not None:
            self.complete(f"{run.run_id}-notice", failure)
        is_cancelled = run.reason is StopReason.CANCELLED
        return self._finish(run, {"type": "cancelled"} if is_cancelled else None)

    def _finish(self, run: _wire.Run, outcome: Json | None) -> None:
        self._close()
        self._send(
            "RUN_FINISHED",
            **self._ids,
            outcome=outcome or {"type": "success"},
            result=run.outcome and run.outcome.output,
            metadata=metadata(run),
        )

    def _start_text(self, channel: Channel, text_id: str) -> None:
        if channel == "reasoning":
            self._send("REASONING_START", messageId=text_id)
            self._send("REASONING_MESSAGE_START", messageId=text_id, role="reasoning")
        else:
            self._send("TEXT_MESSAGE_START", messageId=text_id, role="assistant")
            self._assistant(text_id)

    def _add_text(self, channel: Channel, text_id: str, more: str) -> None:
        self._send(f"{channel.upper()}_MESSAGE_CONTENT", messageId=text_id, delta=more)

    def _end_text(self, channel: Channel, text_id: str) -> None:
        self._send(f"{channel.upper()}_MESSAGE_END", messageId=text_id)
        if channel == "reasoning":
            self._send("REASONING_END", messageId=text_id)

    def _retract(self, text_id: str) -> None:
        self._close()
        self.texts[text_id] = ""
        if not self._history[text_id].get("toolCalls"):
            del self._history[text_id]
        for message_id, message in self._history.items():
            if message_id in self.texts:
                message["content"] = self.texts[message_id]
            for call in message.get("toolCalls") or ():
                call["function"]["arguments"] = self._arguments[call["id"]]
        self._send("MESSAGES_SNAPSHOT", messages=list(self._history.values()))

    def _error(self, code: str, text: str) -> None:
        self._send("RUN_ERROR", message=text, code=code)

    def _assistant(self, message_id: str) -> Json:
        return self._history.setdefault(message_id, {"id": message_id, "role": "assistant"})


def _interrupt(call: ToolCall, asked: PendingCall, expires_at: float | None) -> Json:
    reason, schema = _INTERRUPTS[asked.kind]
    return present(
        id=asked.id,
        reason=reason,
        toolCallId=call.id,
        message=asked.reason,
        responseSchema=schema,
        expiresAt=expires_at and datetime.fromtimestamp(expires_at, UTC).isoformat(),
        metadata=about(asked),
    )


def _says_yes(entry: AgUiResume) -> bool:
    """It approves or answers."""
    is_decline = isinstance(entry.payload, dict) and entry.payload.get("approved") is False
    return entry.status == "resolved" and not is_decline
