"""`POST /agents/{name}/ai-sdk`: the UI message stream of Vercel's AI SDK, version 1."""

from typing import Any, ClassVar, Literal

from msgspec import Struct
from starlette.responses import Response

from checkrein import PendingCall, StopReason, ToolCall
from checkrein_adapters.service import _wire
from checkrein_adapters.service._chat._exchange import stream
from checkrein_adapters.service._chat._request import Choice, Content, Headers, Request, file_at
from checkrein_adapters.service._chat._thread import Thread, Turn
from checkrein_adapters.service._chat._writer import (
    Channel,
    Json,
    Status,
    Waiting,
    Writer,
    about,
    metadata,
)
from checkrein_adapters.service._problems import Refusal
from checkrein_adapters.service._visit import Visit

_ASKED = "approval-requested", "approval-responded"
_UNFINISHED = "input-available", *_ASKED
_DISCARDED = "\n[This text was discarded.]"


class AiSdkApproval(Struct):
    id: str
    approved: bool | None = None
    reason: str | None = None


class AiSdkMark(Struct):
    """What this service noted on a part: the id of a text or of a question."""

    id: str = ""
    discarded: bool = False


class AiSdkMarks(Struct):
    checkrein: AiSdkMark | None = None


class AiSdkPart(Struct, rename="camel"):
    type: str
    text: str = ""
    url: str = ""
    filename: str | None = None
    tool_call_id: str | None = None
    state: str | None = None
    output: Any = None
    approval: AiSdkApproval | None = None
    provider_executed: bool | None = None
    provider_metadata: AiSdkMarks | None = None
    call_provider_metadata: AiSdkMarks | None = None


class AiSdkMessage(Struct):
    id: _wire.Text
    role: str
    parts: list[AiSdkPart]


class AiSdkInput(Struct, rename="camel"):
    """What `DefaultChatTransport` sends. Other fields are ignored."""

    id: _wire.Name
    messages: list[AiSdkMessage]
    trigger: Literal["submit-message", "regenerate-message"] = "submit-message"
    message_id: str | None = None


async def chat_by_ai_sdk(visit: Visit, body: AiSdkInput, headers: Headers) -> Response:
    """Chat with an agent by the AI SDK's UI message stream. The chat is a stored conversation."""
    said = [message for message in body.messages if message.role in ("user", "assistant")]
    for place, message in enumerate(said):
        if message.id == body.message_id and message.role == "assistant":
            said = said[: place + 1]  # the client adds the stream to that message
            break
    try:
        request = _request(body, said)
    except Refusal as refusal:
        return refuse(refusal)
    continued = said[-1] if said and said[-1].role == "assistant" else None
    return stream(visit, headers, Thread(visit, request), _AiSdkWriter(continued))


async def resume_ai_sdk_stream(visit: Visit, headers: Headers) -> Response:
    """The latest reply of a chat whose run is running or paused, from its beginning."""
    thread = Thread(visit, Request(visit.request.path_params["conversation"]))
    if (turn := await thread.open_turn()) is None:
        return Response(None, 204, _wire.HEADERS)
    if visit.request.method == "HEAD":
        return Response(headers=_wire.HEADERS, media_type="text/event-stream")
    return stream(visit, headers, thread, _AiSdkWriter(None), turn)


def refuse(refusal: Refusal) -> Response:
    return _AiSdkWriter(None).refusal_response(refusal)


def _request(body: AiSdkInput, said: list[AiSdkMessage]) -> Request:
    replies = [message for message in said if message.role == "assistant"]
    parts = replies[-1].parts if replies else []
    choices = [choice for part in parts if (choice := _choice(part))]
    unfinished = {
        _plain(p.tool_call_id) for p in parts if p.tool_call_id and p.state in _UNFINISHED
    }
    ids = [message.id for message in said if message.role == "user"]
    content = _content(said[-1].parts) if said and said[-1].role == "user" else None
    regenerates = body.trigger == "regenerate-message"
    return Request(body.id, ids, content, choices, unfinished, regenerates=regenerates)


def _content(parts: list[AiSdkPart]) -> Content:
    text = "\n".join(part.text for part in parts if part.type == "text")
    return Content(text, [file_at(p.url, p.filename) for p in parts if p.type == "file"])


def _choice(part: AiSdkPart) -> Choice | None:
    if part.state == "approval-responded" and (approval := part.approval):
        verdict = {"approved": approval.approved, "reason": approval.reason}
        return Choice(_plain(approval.id), verdict, "approval")
    if not _is_answered(part):
        return None
    asked = _mark(part.call_provider_metadata).id or _plain(part.tool_call_id or "")
    if part.state == "output-error":
        return Choice(asked, kind="input")
    return Choice(asked, part.output, "input")


def _plain(wire_id: str) -> str:
    return wire_id.partition("~")[0]


def _is_answered(part: AiSdkPart) -> bool:
    """By the app, with `addToolOutput`."""
    return part.state in ("output-available", "output-error") and not part.provider_executed


def _mark(marks: AiSdkMarks | None) -> AiSdkMark:
    return (marks and marks.checkrein) or AiSdkMark()


class _AiSdkWriter(Writer):
    """The client sends again by itself when all the calls of the last step have a response.

    So that step must hold the calls that wait for the user, and no other that is unfinished. And
    only a question may lack `providerExecuted`, which makes a call the app's to answer.
    """

    headers: ClassVar = Writer.headers | {"x-vercel-ai-ui-message-stream": "v1"}

    def __init__(self, continued: AiSdkMessage | None) -> None:
        super().__init__()
        self._is_new = continued is None
        self._is_step_due, self._has_stepped = True, False
        self._calls: dict[str, AiSdkPart] = {}
        """The client's parts, with the states that they have now."""
        self._in_step: set[str] = set()
        self._suffix = ""
        """Tells the ids in a run's later message from those of the same calls in an earlier one,
        to which the client would give the user's response."""
        pieces: dict[str, list[str]] = {}
        for part in continued.parts if continued else ():
            if part.type == "step-start":
                self._in_step.clear()
            elif part.tool_call_id:
                self._calls[_plain(part.tool_call_id)] = part
                self._in_step.add(_plain(part.tool_call_id))
            elif part.type == "text":
                mark = _mark(part.provider_metadata)
                pieces.setdefault(mark.id, []).append(part.text)
                if mark.discarded:
                    del pieces[mark.id]
        self.texts = {text_id: "".join(each) for text_id, each in pieces.items()}

    def begin(self, turn: Turn) -> None:
        self._suffix = "" if turn.key == turn.run_id else f"~{turn.key[:8]}"
        message_id = turn.key if self._is_new else None
        self._send("start", messageId=message_id, messageMetadata={"runId": turn.run_id})

    def step(self, text_id: str) -> None:
        self._is_step_due = True

    def call(self, call: ToolCall) -> None:
        part = self._calls.get(call.id)
        if part is not None:
            self._is_step_due = False  # the client has this step
        if part is None or (part.state in _ASKED and call.id in self._in_step):
            self._input(call)

    def progress(self, call_id: str, text: str) -> None:
        wire_id = self._calls[call_id].tool_call_id if call_id in self._calls else call_id
        self._send("data-progress", id=wire_id, data={"toolCallId": wire_id, "text": text})

    def result(self, call_id: str, status: Status, text: str) -> None:
        part = self._calls[call_id]
        call = {"toolCallId": part.tool_call_id, "providerExecuted": True}
        if status == "ok":
            self._send("tool-output-available", **call, output=text)
        elif status == "declined" and part.approval is not None:
            self._send("tool-output-denied", toolCallId=part.tool_call_id)
        else:
            self._send("tool-output-error", **call, errorText=text)
        part.state = "output"

    def wait(self, waiting: Waiting) -> None:
        ids = {call.id for call, _ in waiting}
        for call_id, part in self._calls.items():
            if _is_answered(part) and call_id not in ids:  # its result comes when the run goes on
                output = "" if part.output is None else part.output
                call = {"toolCallId": part.tool_call_id, "providerExecuted": True}
                self._send("tool-output-available", **call, output=output)
        if ids & self._in_step:
            self._is_step_due = False
        if any(self._calls[other].state == "input-available" for other in self._in_step - ids):
            self._is_step_due = True  # a sub-agent's call is open around those that wait
            self._start_step()
        for waiter, asked in waiting:
            if asked is None or not self._is_asked(waiter.id, asked):
                self._ask(waiter, asked)

    def pause(self, run: _wire.Run) -> None:
        self._finish(run, "tool-calls")

    def end(self, run: _wire.Run, failure: str | None) -> None:
        if failure is None and run.reason is not StopReason.CANCELLED:
            return self._finish(run, "stop")
        self._end_step()
        self._send("message-metadata", messageMetadata=metadata(run))
        if failure is not None:
            return self.refuse(Refusal(str(run.reason), failure))
        return self._last("abort", reason=run.outcome and run.outcome.detail)

    def _is_asked(self, call_id: str, asked: PendingCall) -> bool:
        """Asking again would wipe out a response that the user has given during this stream."""
        if call_id not in self._in_step:
            return False
        if (part := self._calls[call_id]).state == "approval-requested":
            return part.approval is not None and _plain(part.approval.id) == asked.id
        return part.state == "input-available" and _mark(part.call_provider_metadata).id == asked.id

    def _ask(self, call: ToolCall, asked: PendingCall | None) -> None:
        if asked is None:
            self._input(call)
        elif asked.kind == "approval":
            self._input(call)
            approval = {"approvalId": asked.id + self._suffix, "approvalDescriptor": about(asked)}
            self._send(
                "tool-approval-request", toolCallId=self._calls[call.id].tool_call_id, **approval
            )
        else:
            self._input(call, question=asked.id)
            self.complete(f"{asked.id}-question", asked.reason)

    def _input(self, call: ToolCall, question: str | None = None) -> None:
        self._close()
        self._start_step()
        part = self._calls.setdefault(
            call.id, AiSdkPart("tool", tool_call_id=call.id + self._suffix)
        )
        self._send(
            "tool-input-available",
            toolCallId=part.tool_call_id,
            toolName=call.tool,
            input=call.arguments,
            providerExecuted=question is None,
            providerMetadata=question and _marked(question),
        )
        part.state = "input-available"
        self._in_step.add(call.id)

    def _start_step(self) -> None:
        if self._is_step_due:
            self._end_step()
            self._send("start-step")
            self._is_step_due, self._has_stepped = False, True
            self._in_step.clear()

    def _end_step(self) -> None:
        self._close()
        if self._has_stepped:
            self._send("finish-step")

    def _finish(self, run: _wire.Run, reason: str) -> None:
        self._end_step()
        facts, output = metadata(run), run.outcome and run.outcome.output
        if not isinstance(output, str | None):
            facts["output"] = output
        self._last("finish", finishReason=reason, messageMetadata=facts)

    def _start_text(self, channel: Channel, text_id: str) -> None:
        self._start_step()
        self._send(f"{channel}-start", id=text_id, providerMetadata=_marked(text_id))

    def _add_text(self, channel: Channel, text_id: str, more: str) -> None:
        self._send(f"{channel}-delta", id=text_id, delta=more)

    def _end_text(self, channel: Channel, text_id: str) -> None:
        self._send(f"{channel}-end", id=text_id)

    def _retract(self, text_id: str) -> None:
        """No chunk takes text back, so it is marked: for the app, and for the reader."""
        self.say("text", text_id, _DISCARDED)
        self._send("text-end", id=text_id, providerMetadata=_marked(text_id, discarded=True))
        self._open = None

    def _error(self, code: str, text: str) -> None:
        self._last("error", errorText=text)

    def _last(self, kind: str, **fields: object) -> None:
        self._send(kind, **fields)
        self._frames.append(b"data: [DONE]\n\n")


def _marked(part_id: str, **more: bool) -> Json:
    return {"checkrein": {"id": part_id, **more}}
