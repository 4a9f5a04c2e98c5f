"""A run's ledger, sorted into what each agent of the run asked and was answered.

A place is the number of an event in the ledger. The ledger tells some causes apart only by their
wording, which is stored and so does not change.
"""

import re
from bisect import bisect_right
from collections import defaultdict
from typing import Generic, TypeVar

from msgspec import Struct, field

from checkrein import events as e
from checkrein._loop import budgets
from checkrein._vocabulary.reasons import StopReason

E = TypeVar("E", covariant=True)
_CALL_ID = re.compile(r"call_([^_]+)_\d{1,9}")
_SUFFIX = re.compile(r"_[vw]\d+$")
_BY_THE_STOP = ("Interrupted", "The run stopped", "Not run: the run stopped", "The call was made,")
_ASIDES = (e.Told, e.RunResumed, e.RunRecovered, e.HookVerdict, e.LoopStalled, e.BudgetExceeded)
_VETOES = StopReason.POLICY_DENIED, StopReason.ESCALATED_TO_PERSON
_OUTSIDE = (
    StopReason.CANCELLED,
    StopReason.CRASHED,
    StopReason.MODEL_FAILED,
    StopReason.EFFECT_UNKNOWN,
    StopReason.BUDGET_EXHAUSTED,
)


class Entry(Struct, Generic[E], frozen=True):
    place: int
    event: E


class ModelAttempt(Struct):
    called: Entry[e.ModelCalled]
    lead_in: list[e.Notice | e.Compacted]
    """What the runtime added since the attempt before."""
    answer: Entry[e.ModelReplied | e.ModelFailed] | None = None
    is_used: bool = False
    """It gave a reply that the run acted on: not a summary, nor one that was lost with its host."""


class ToolAttempt(Struct):
    started: Entry[e.ToolStarted] | None = None
    wait: Entry[e.InputRequested] | None = None
    finished: Entry[e.ToolFinished] | None = None
    is_retried: bool = False
    """An `after_tool` hook said `Retry`."""
    child: "Track | None" = None
    is_outlived: bool = False
    """The run went on elsewhere with this result, even if a shutdown is what gave it."""

    @property
    def result(self) -> str:
        return self.finished.event.result if self.finished else ""

    @property
    def is_answered(self) -> bool:
        """It has a result that says more than that the run stopped."""
        return self.finished is not None and (
            self.is_outlived or not is_by_the_stop(self.finished.event)
        )


class RecordedCall(Struct):
    track: "Track"
    questions: list[Entry[e.ApprovalRequested]] = []
    attempts: defaultdict[int, ToolAttempt] = field(
        default_factory=lambda: defaultdict(ToolAttempt)
    )
    latest: int = 1

    @property
    def last(self) -> ToolAttempt:
        return self.attempts[self.latest]


class Track(Struct, eq=False):
    """The events of the run's own agent, or of one call to a sub-agent."""

    started: Entry[e.RunStarted]
    parent: "Track | None"
    entries: list[Entry[e.Event]] = []
    steps: list[int] = []
    """The places at which it or a sub-agent moved on."""
    attempts: list[ModelAttempt] = []
    lead_in: list[e.Notice | e.Compacted] = []
    instructions: str = ""
    nonce: str | None = None
    """What the ids of its calls have in common."""
    has_retries: bool = False
    ending: Entry[e.RunStopped] | None = None
    played: int = 0
    """How many of the attempts the replay has used."""


class Record:
    def __init__(self, trace: list[e.Event]) -> None:
        if not isinstance(began := trace[0], e.RunStarted):
            raise ValueError("its ledger lacks its start")
        last = next((place for place, event in enumerate(trace) if _is_ending(event)), len(trace))
        self.trace = trace = trace[: last + 1]  # an effect may be settled afterwards
        self.end = len(trace) - 1
        self.seconds = _seconds(trace)
        """For each place, the seconds that the run had used."""
        self.root = Track(Entry(0, began), None)
        self.is_recovered = any(isinstance(event, e.RunRecovered) for event in trace)
        self.calls: dict[str, RecordedCall] = {}
        self.responses: dict[tuple[str, str], int] = {}
        """The places of decisions and answers, by the kind and the id of the pending call."""
        for place, event in enumerate(trace):
            track = self.root
            while isinstance(event, e.SubAgentEvent):
                attempt = self.call(event.call_id).last
                if isinstance(event := event.event, e.RunStarted):
                    attempt.child = Track(Entry(place, event), track)
                if (child := attempt.child) is None:
                    raise ValueError("its ledger lacks the start of a sub-agent")
                track = child
            self._file(track, place, event)

    def call(self, pending_id: str) -> RecordedCall:
        if (found := self.calls.get(_SUFFIX.sub("", pending_id))) is None:
            raise ValueError(f"its ledger lacks the reply that made the call {pending_id!r}")
        return found

    def outside_cause(self, track: Track) -> int | None:
        """Where the track's ending first shows, unless it follows from the calls and the policy.

        A budget counts as outside, since the ledger lacks some of what went into its estimates.
        """
        if track.ending is None:
            return None
        stop, causes = track.ending.event, [track.ending.place]
        if stop.reason in _VETOES and not stop.detail.startswith("The request for"):
            vetoes = [
                (entry.place, event.point)
                for entry in track.entries
                if isinstance(event := entry.event, e.HookVerdict)
                and (event.verdict in ("Deny", "HandOver") and event.detail == stop.detail)
            ]
            if not vetoes or vetoes[-1][1] == "before_tool":
                return None
            causes.append(vetoes[-1][0])
        elif stop.reason not in (*_OUTSIDE, *_VETOES):
            return None
        elif stop.detail.startswith("The hooks could not judge"):
            causes += [x.place for x in track.entries if _is_unjudged(x.event)][-1:]
        for entry in reversed(track.entries):
            if isinstance(
                entry.event, e.RunRecovered | e.RunResumed | e.ToolStarted | e.ModelCalled
            ):
                break
            causes += [entry.place] * _is_symptom(entry.event)
        for call in self.calls.values():
            if call.track is track and (child := call.last.child) is not None:
                causes += [x.place for x in child.entries if type(x.event) is e.CancelRequested]
        return min(causes)

    def is_report(self, track: Track, attempt: ModelAttempt) -> bool:
        """Whether its reply was the last word of a run whose budget had run out."""
        if track.ending is None or attempt is not track.attempts[-1] or attempt.answer is None:
            return False
        stop, calls = track.ending.event, getattr(attempt.answer.event, "calls", ())
        if stop.limit in (None, "seconds") or not stop.detail.startswith(budgets.USED_UP):
            return False
        made = (self.calls[call.id] for call in calls)
        return not any(
            each.questions or each.last.started or each.last.is_answered for each in made
        )

    def _file(self, track: Track, place: int, event: e.Event) -> None:
        match event:
            case e.RunStarted() if event.call is not None:
                self.calls[event.call.id], track.nonce = RecordedCall(track), _nonce(event.call.id)
            case e.ModelCalled():
                self._judge_last_reply(track)
                if event.attempt == 1:  # a sub-agent that is recovered takes its lost turns again
                    while track.attempts and track.attempts[-1].called.event.turn >= event.turn:
                        track.attempts.pop()
                track.attempts.append(ModelAttempt(Entry(place, event), track.lead_in))
                track.lead_in = []
                if event.attempt > 1 and len(track.attempts) > 1:
                    track.attempts[-2].is_used = False
            case e.ModelReplied() | e.ModelFailed() if track.attempts:
                track.attempts[-1].answer = Entry(place, event)
                track.attempts[-1].is_used = isinstance(event, e.ModelReplied)
                if isinstance(event, e.ModelReplied):
                    for made in event.calls:
                        self.calls[made.id], track.nonce = RecordedCall(track), _nonce(made.id)
            case e.Compacted():
                track.lead_in.append(event)
                if event.summarised:
                    track.attempts[-1].is_used = False
            case e.RunRecovered():
                track.ending = None  # a sub-agent that a shutdown left has traced one
                for attempt in (call.last for call in self.calls.values()):
                    if attempt.result.startswith("Interrupted"):
                        attempt.is_outlived = True
                    elif not attempt.is_answered:
                        attempt.finished = None
            case e.Notice():
                track.lead_in.append(event)
            case e.Instructed():
                track.instructions = event.text
            case e.ApprovalRequested():
                call = self.call(event.call_id)
                call.questions[:] = [q for q in call.questions if q.event.call_id != event.call_id]
                call.questions.append(Entry(place, event))
                track = call.track
            case e.InputRequested():
                call = self.call(event.call_id)
                call.last.wait, track = Entry(place, event), call.track
            case e.ApprovalDecided() | e.InputReceived():
                kind = "input" if isinstance(event, e.InputReceived) else "approval"
                self.responses[kind, event.call_id] = place
                return
            case e.ToolStarted():
                call = self.call(event.call_id)
                call.latest = event.attempt
                call.attempts[event.attempt] = ToolAttempt(Entry(place, event))
            case e.ToolFinished():
                call = self.call(event.call_id)
                call.latest += call.last.is_retried and call.last.finished is not None
                call.last.finished = Entry(place, event)
            case e.HookVerdict(point="after_tool", verdict="Retry", call_id=str(call_id)):
                self.call(call_id).last.is_retried = track.has_retries = True
            case e.RunStopped() if _is_ending(event):
                track.ending = Entry(place, event)
        track.entries.append(Entry(place, event))
        above: Track | None = track
        while above is not None and not isinstance(event, _ASIDES):
            above.steps.append(place)
            above = above.parent

    def _judge_last_reply(self, track: Track) -> None:
        """A reply can reach the ledger and miss the checkpoint. The next host then asks again."""
        if not track.attempts or (answer := track.attempts[-1].answer) is None:
            return
        if calls := getattr(answer.event, "calls", ()):
            is_lost = not all(self.calls[call.id].last.finished for call in calls)
        else:
            since = track.entries[bisect_right(track.entries, answer.place, key=_place) :]
            is_lost = any(isinstance(entry.event, e.RunRecovered) for entry in since)
        track.attempts[-1].is_used &= not is_lost


def is_by_the_stop(event: e.ToolFinished) -> bool:
    return event.status in ("unknown", "not_run") and event.result.startswith(_BY_THE_STOP)


def _is_symptom(event: e.Event) -> bool:
    if isinstance(event, e.ToolFinished):
        return is_by_the_stop(event)
    if isinstance(event, e.ModelFailed):
        return event.error in ("interrupted", "not sent")
    return isinstance(event, e.CancelRequested | e.HookFailed)


def _is_unjudged(event: e.Event) -> bool:
    endings = "is withheld.", "The outcome of the call is unknown."
    return isinstance(event, e.ToolFinished) and event.result.endswith(endings)


def _is_ending(event: e.Event) -> bool:
    return isinstance(event, e.RunStopped) and not event.reason.is_pause


def _nonce(call_id: str) -> str:
    if not (parts := _CALL_ID.fullmatch(call_id)):
        raise ValueError(f"its ledger has a call with the malformed id {call_id[:100]!r}")
    return parts[1]


def _place(entry: Entry[e.Event]) -> int:
    return entry.place


def _seconds(trace: list[e.Event]) -> list[float]:
    """Each stop says what the run had used. The wall clock only spaces the events before it."""
    seconds, first = [0.0] * len(trace), 0
    for place in range(1, len(trace)):
        before, event = trace[place - 1], trace[place]
        is_idle = isinstance(before, e.RunStopped) or isinstance(event, e.RunRecovered)
        seconds[place] = seconds[place - 1] + (0 if is_idle else max(event.at - before.at, 0))
        if isinstance(event, e.RunStopped):
            shift = event.usage.seconds - seconds[place]
            for earlier in range(first + 1 if shift < 0 else place, place + 1):
                seconds[earlier] = max(seconds[earlier] + shift, seconds[first])
            first = place
    return seconds
