"""What a chat is shown of a run's events."""

import re
from collections.abc import Callable, Collection

from msgspec import Struct

from checkrein import PendingCall, StopReason, ToolCall, events
from checkrein_adapters.service import _wire
from checkrein_adapters.service._chat._thread import Turn, key_of
from checkrein_adapters.service._chat._writer import Json, Status, Writer

_NO_FAILURE = StopReason.COMPLETED, StopReason.CANCELLED, StopReason.ESCALATED_TO_PERSON


class _Draft(Struct):
    """One attempt's text. What follows the attempt says whether that is part of the reply."""

    id: str
    turn: int
    is_streamed: bool
    """All of its deltas reach this stream."""
    whole: str = ""


class Reply:
    """Is given all of a run's events, and shows those from its turn's message on.

    A call is shown once it starts or is asked about. A sub-agent is one call, whose own calls are
    shown only if they wait for somebody. An agent that is handed the conversation is shown whole.
    """

    def __init__(self, turn: Turn, writer: Writer, awaited: Collection[str] = ()) -> None:
        """It also begins to show them after a pause at which an `awaited` call was unfinished."""
        self._turn, self._writer, self._awaited = turn, writer, awaited
        self._is_showing = turn.key == turn.run_id
        self._draft: _Draft | None = None
        self._calls: dict[str, ToolCall] = {}
        self._unfinished: dict[str, bool] = {}
        """Whether each has started."""
        self._declined: set[str] = set()
        self._jobs: set[str] = set()
        """The waits that are not questions."""
        self._hosts, self._attempts = 1, 0
        """How many hosts the run has had, and how often the latest has called a model."""
        self.live_since = 0.0
        """When this stream began to get deltas. An attempt from before then has lost some."""

    def hear(self, event: events.Event) -> None:
        if isinstance(event, events.RunRecovered):
            self._take_back_unstored()
            self._hosts, self._attempts = self._hosts + 1, 0
        if isinstance(event, events.RunStopped):
            self._is_showing |= not self._unfinished.keys().isdisjoint(self._awaited)
            if self._is_showing and not event.reason.is_pause:
                self._conclude(event)
        inside = None
        while isinstance(event, events.SubAgentEvent):
            inside = inside or (None if event.handoff else event.call_id)
            event = event.event
        self._hear_of_calls(event, inside)
        if isinstance(event, events.InputReceived) and event.fingerprint:
            self._is_showing |= key_of(event.fingerprint) == self._turn.key
        self._attempts += isinstance(event, events.ModelCalled)
        if self._is_showing and inside is None:
            self._hear_of_text(event)

    def stop(self, run: _wire.Run, may_respond: Callable[[PendingCall], bool]) -> None:
        assert run.outcome is not None
        writer, detail = self._writer, run.outcome.detail
        if run.status == "paused":
            pending = run.outcome.pending
            own = {
                each.id: each for each in pending if each.id not in self._jobs and may_respond(each)
            }
            writer.wait(
                [(_call(each.id, each.tool, each.arguments), own.get(each.id)) for each in pending]
            )
            for each in pending:
                if each.id not in own:
                    writer.complete(f"{each.id}-notice", _notice(each))
            return writer.pause(run)
        failure = None if run.reason in _NO_FAILURE else f"The run stopped ({run.reason}): {detail}"
        return writer.end(run, failure)

    def _conclude(self, stop: events.RunStopped) -> None:
        self._settle(keep=True)
        for call_id, has_started in list(self._unfinished.items()):
            why = "The outcome is unknown" if has_started else "Not run"
            self._finish(call_id, "failed", f"{why}: the run stopped ({stop.reason}).")
        if stop.reason is StopReason.ESCALATED_TO_PERSON:
            self._writer.complete(f"{self._turn.run_id}-notice", stop.detail)

    def _take_back_unstored(self) -> None:
        """A lost host may have streamed attempts that the ledger never got."""
        stored = {f"{self._prefix}{number + 1}" for number in range(self._attempts)}
        for text_id in list(self._writer.texts):
            if text_id.startswith(self._prefix) and text_id not in stored:
                self._writer.complete(text_id, "")

    @property
    def _prefix(self) -> str:
        """Of the ids of the latest host's texts."""
        return f"{self._turn.run_id}-{self._hosts}-"

    def _hear_of_text(self, event: events.Event) -> None:
        draft, writer = self._draft, self._writer
        match event:
            case events.ModelCalled():  # in the same turn, it follows a summary or a lost reply
                self._settle(keep=draft is not None and draft.turn < event.turn)
                text_id = f"{self._prefix}{self._attempts}"
                is_streamed = event.at >= self.live_since and text_id not in writer.texts
                self._draft = _Draft(text_id, event.turn, is_streamed)
                writer.step(text_id)
            case events.TextDelta() if draft and draft.is_streamed:
                writer.say("text", draft.id, event.text)
            case events.ReasoningDelta() if draft and draft.is_streamed:
                writer.say("reasoning", f"{draft.id}-reasoning", event.text)
            case events.ModelReplied() if draft:
                draft.whole = event.text
                if event.calls:
                    self._settle(keep=True)
            case events.ModelFailed() | events.Notice(kind="correction"):
                self._settle(keep=False)
            case events.Compacted() if event.summarised:
                self._settle(keep=False)
            case events.RunStopped():
                self._settle(keep=True)

    def _settle(self, *, keep: bool) -> None:
        if (draft := self._draft) is not None:
            self._writer.complete(draft.id, draft.whole if keep else "")
            self._draft = None

    def _hear_of_calls(self, event: events.Event, inside: str | None) -> None:
        match event:
            case events.ModelReplied() if inside is None:
                self._calls |= {call.id: call for call in event.calls}
            case events.ApprovalRequested() | events.InputRequested():
                call = _call(event.call_id, event.tool, event.arguments)
                self._calls[call.id] = call
                self._unfinished[call.id] = isinstance(event, events.InputRequested)
                if isinstance(event, events.InputRequested) and not event.is_question:
                    self._jobs.add(event.call_id)
            case events.ApprovalDecided() if not event.approved:
                self._declined.add(_call_id(event.call_id))
            case events.ToolStarted() if event.call_id in self._calls:
                call = ToolCall(event.call_id, event.tool, event.arguments)
                self._calls[call.id], self._unfinished[call.id] = call, True
                if self._is_showing:
                    self._writer.call(call)
            case events.ToolProgress() if self._is_showing:
                self._writer.progress(inside or event.call_id, event.text)
            case events.ToolFinished() if event.call_id in self._calls:
                self._finish(
                    event.call_id, "ok" if event.status == "ok" else "failed", event.result
                )

    def _finish(self, call_id: str, status: Status, text: str) -> None:
        self._unfinished.pop(call_id, None)
        if self._is_showing:
            self._writer.call(self._calls[call_id])
            self._writer.result(call_id, "declined" if call_id in self._declined else status, text)


def _notice(call: PendingCall) -> str:
    if call.kind == "input":
        return call.reason or f"{call.tool} is waiting for its result."
    return f"Somebody else must approve {call.tool}. It waits for their decision."


def _call(pending_id: str, tool: str, arguments: Json) -> ToolCall:
    return ToolCall(_call_id(pending_id), tool, arguments)


def _call_id(pending_id: str) -> str:
    """A call that is asked about again, or waits again, gets a new pending id."""
    return re.sub(r"_[vw]\d+$", "", pending_id)
