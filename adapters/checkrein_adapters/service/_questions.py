"""What a run has asked of people, what they decided and what came of it, read from its ledger."""

import re
from contextlib import suppress
from typing import Literal

import msgspec
from msgspec import Struct

from checkrein import Outcome, PendingCall, StopReason, events
from checkrein_adapters.service import _limits
from checkrein_adapters.service._visit import Visit

Fate = Literal[
    "waiting",
    "held",
    "starting",
    "running",
    "ok",
    "failed",
    "unknown",
    "not_run",
    "expired",
    "asked_again",
    "edit_refused",
]
_DETAIL_CHARS = 2_000
_UNFINISHED = "waiting", "held", "starting", "running"
_LATER_QUESTION = re.compile(r"_[vw]\d+$")
"""What a pending id has after the id of its call."""
_decode = msgspec.json.Decoder(events.Event).decode


class Question(Struct):
    """`detail` is the call's result, or why it was asked about again, which `follows` links to."""

    call: PendingCall
    turn: int
    follows: str | None = None
    decision: events.ApprovalDecided | events.InputReceived | None = None
    fate: Fate = "waiting"
    detail: str = ""


class Questions(Struct):
    questions: list[Question]
    ending: StopReason | None


async def list_questions(visit: Visit) -> Questions:
    """Each call that a run has paused for, with the stored decision and what became of the call."""
    record, store, reader = await visit.run(), visit.site.runtime.store, _Reader()
    row, outcome = await visit.site.views.read(record, last_events=0)
    read = 0
    while lines := await store.events(record.run_id, read, _limits.EVENTS_PER_READ):
        read += len(lines)
        for line in lines:
            with suppress(msgspec.DecodeError):  # in another release's format
                reader.read(_decode(line))
    if outcome is not None:
        reader.conclude(outcome, expired=row.status == "expired")
    ending = None if row.status == "paused" else row.reason
    return Questions(list(reader.questions.values()), ending)


class _Reader:
    def __init__(self) -> None:
        self.questions: dict[str, Question] = {}
        """By pending id and kind: a call that was approved may then wait for input."""
        self._asked: list[Question] = []
        """They take no decision until the run has paused."""
        self._latest: dict[str, Question] = {}
        self._paths: dict[str, tuple[str, ...]] = {}
        """By call: the sub-agent tools that lead to it, and then its own tool."""
        self._turn = 0

    def read(self, event: events.Event, path: tuple[str, ...] = ()) -> None:
        match event:
            case events.SubAgentEvent():
                self.read(event.event, self._paths.get(event.call_id, (event.agent,)))
            case events.ModelReplied():
                self._turn = self._turn if path else event.turn
                self._paths.update({call.id: (*path, call.tool) for call in event.calls})
            case events.ApprovalRequested() | events.InputRequested():
                self._asked.append(self._question(event))
            case events.ApprovalDecided() | events.InputReceived():
                if (question := self._latest.get(_call_id(event.call_id))) is not None:
                    declined = isinstance(event, events.ApprovalDecided) and not event.approved
                    question.decision = event
                    question.fate = "not_run" if declined else "starting"
            case events.ToolStarted():
                self._finish(event.call_id, "running")
            case events.ToolFinished():
                self._finish(event.call_id, event.status, event.result)
            case events.RunResumed() if not path:
                self._move("held", "starting")
            case events.RunStopped() if not path and event.reason.is_pause:
                self._pause()

    def conclude(self, outcome: Outcome[object], *, expired: bool) -> None:
        """The outcome knows best what waits and what was applied, as after `settle` or a crash."""
        for call in outcome.pending:
            self.questions.setdefault(_key(call), Question(call, self._turn)).call = call
        if outcome.reason.is_pause:
            return
        effects = {effect.call_id: effect.status for effect in outcome.effects}
        for call_id, question in self._latest.items():
            effect = effects.get(call_id)
            if question.decision is None:
                question.fate, question.detail = "expired" if expired else "not_run", ""
            elif question.call.kind == "input" and question.fate != "ok":
                question.fate = "not_run"
            elif effect == "applied" and question.fate != "ok":
                question.fate, question.detail = "ok", ""
            elif effect == "failed" and question.fate == "unknown":
                question.fate, question.detail = "failed", "It was found not to be applied."
            elif effect == "unknown" or question.fate == "running":
                question.fate = "unknown"
            elif question.fate in _UNFINISHED:
                question.fate = "not_run"

    def _question(self, event: events.ApprovalRequested | events.InputRequested) -> Question:
        path = self._paths.get(_call_id(event.call_id), ())[:-1]
        asked = event.call_id, event.tool, event.arguments, event.reason, path
        if isinstance(event, events.InputRequested):
            return Question(PendingCall(*asked, kind="input", due_at=event.due_at), self._turn)
        return Question(PendingCall(*asked, preview=event.preview), self._turn)

    def _finish(self, call_id: str, fate: Fate, detail: str = "") -> None:
        if (question := self._latest.get(call_id)) is not None and question.fate in _UNFINISHED:
            question.fate, question.detail = fate, _shortened(detail)

    def _pause(self) -> None:
        for question in self._asked:
            call = question.call
            if (earlier := self._latest.get(_call_id(call.id))) is None:
                pass
            elif call.kind == "input":  # its tool has run, and returned `Wait`
                earlier.fate = "ok"
            else:
                edit = getattr(earlier.decision, "edited", None)
                refused = edit not in (None, call.arguments) and (
                    call.arguments == earlier.call.arguments
                )
                earlier.fate = "edit_refused" if refused else "asked_again"
                earlier.detail, question.follows = call.reason, earlier.call.id
            self.questions[_key(call)] = self._latest[_call_id(call.id)] = question
        self._asked.clear()
        self._move("starting", "held")

    def _move(self, before: Fate, after: Fate) -> None:
        for question in self._latest.values():
            if question.fate == before:
                question.fate = after


def _shortened(text: str) -> str:
    return text if len(text) <= _DETAIL_CHARS else f"{text[:_DETAIL_CHARS]}…"


def _call_id(pending_id: str) -> str:
    return _LATER_QUESTION.sub("", pending_id)


def _key(call: PendingCall) -> str:
    return f"{call.kind} {call.id}"
