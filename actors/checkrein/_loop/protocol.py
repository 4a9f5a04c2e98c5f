"""The messages that the core takes and the commands that it gives.

    caller, supervisor --> run --> job --> worker
                            ^                 |
                            +---- report -----+

A run hands out jobs, each with an id. Its worker answers each job with exactly one report: the
job's own kind, `CutShort` or `WorkerCrashed`.
"""

from collections.abc import Sequence
from typing import Any, Literal, final

from msgspec import Struct

from checkrein._kernel.mailbox import Promise
from checkrein._loop.state import Ending, Preview, State, Vault
from checkrein._outcome import Effect, Outcome, PendingCall
from checkrein._vocabulary.budget import Budget, Usage
from checkrein._vocabulary.conversation import Document, Files, Image, Message, ToolCall
from checkrein._vocabulary.decisions import Decision
from checkrein._vocabulary.waiting import Received
from checkrein.events import Event
from checkrein.hooks._points import Point, StateChange, ToolResult
from checkrein.hooks._verdicts import Deny, HandOver, Verdict
from checkrein.models import ModelRequest, RawCall, Reply, Tokens
from checkrein.stores import EffectRecord, Receipt, RunRecord

Finish = Literal["batch", "effects", "nothing"]
"""Which tools in flight may finish when a run stops."""


class _Message(Struct, frozen=True, tag=True):
    pass


# --- To a run, from its caller and the supervisor ----------------------------------------------


class Start(_Message, frozen=True):
    prompt: str
    history: tuple[Message, ...] = ()
    images: tuple[Image, ...] = ()
    reference: str | None = None
    documents: tuple[Document, ...] = ()
    sequel: tuple[Message, ...] = ()
    """In a hand-off, what has followed the prompt so far."""
    conversation: str | None = None
    is_clean: bool = False
    """The history has been through this run's redactions already."""
    sizes: Sequence[int] = ()
    """The tokens of each message in `history`, if they have been estimated ahead."""
    fingerprint: str | None = None
    agent_budget: Budget | None = None
    call: RawCall | None = None
    """In place of a prompt; see direct.py."""


class Resume(_Message, frozen=True):
    decisions: tuple[Decision, ...]
    answers: tuple[Received, ...] = ()


class Expire(_Message, frozen=True):
    """Nobody decided or answered in time."""


class Recover(_Message, frozen=True):
    """The run's host was lost. Here is what it wrote after its checkpoint, if it had one."""

    events: list[Event]
    effects: list[EffectRecord]
    cancel: "Cancel | None"
    queued: bool = False
    """It has had no host yet."""


class Lost(_Message, frozen=True):
    """Another host holds the run now."""


class Admitted(_Message, frozen=True):
    """The run has a place and may act."""


class Tell(_Message, frozen=True):
    text: str


class Cancel(_Message, frozen=True):
    by: str
    reason: str
    finish: Finish = "effects"
    shutdown: bool = False
    """It spares a run that is pausing or durable."""


class Deadline(_Message, frozen=True):
    """The run's time is up, or the runtime's time for shutting down.

    When it is `crowded`, so many are due that winding each run down first would make the rest
    late. The outcome then goes out at once, and the winding down waits for `CatchUp`.
    """

    crowded: bool = False


class CatchUp(_Message, frozen=True):
    pass


class Noted(_Message, frozen=True):
    """What the observers want kept in the checkpoint."""

    notes: dict[str, str]


class NextSlice(_Message, frozen=True):
    """It is the run's turn to clean another slice of the text that waits in its queue."""


class Fault(_Message, frozen=True):
    """In place of a message whose cleaning raised."""

    error: Exception


# --- Jobs: from a run to its workers -----------------------------------------------------------


class Job(_Message, frozen=True, gc=False):
    id: int


class CallModel(Job, frozen=True):
    request: ModelRequest
    choice: int = 0
    """Which of the agent's models."""
    input_tokens: int = 0
    """The estimate."""


class BackOff(Job, frozen=True):
    seconds: float
    jitter: bool


class Past(Struct, frozen=True):
    """What was done and declined in earlier stretches, perhaps under other signatures."""

    effects: tuple[Effect, ...] = ()
    declined: tuple[ToolCall, ...] = ()


class Vet(Job, frozen=True):
    """Validate calls, each `(id, tool, arguments)`, and put them to the `before_tool` hooks."""

    calls: list[tuple[str, str, str]]
    problems: dict[str, str]
    """Why the arguments of some could not be read."""
    vault: Vault | None
    remaining: Budget
    past: Past
    asked: dict[str, str]
    """The fingerprint of each call that a person has been asked about."""


class Clear(Job, frozen=True):
    """The last look at a call that is about to start. See clearance.py."""

    call_id: str
    tool: str
    arguments: str
    vault: Vault | None
    remaining: Budget
    approved: str | None
    """If a person has approved it, the digest of the preview that they saw, or else empty."""


class ToolJob(Job, frozen=True):
    call_id: str
    tool: str
    arguments: str
    key: str = ""
    vault: Vault | None = None
    remaining: Budget | None = None
    input_id: str = ""


class Execute(ToolJob, frozen=True):
    pass


class Verify(ToolJob, frozen=True):
    """Ask the world whether an unknown effect was applied."""


class Parse(Job, frozen=True):
    """Make the answer an instance of the agent's output type."""

    json: str


class Delegate(Job, frozen=True):
    """Open a stretch of a sub-agent. The `state` is the child's from here on."""

    call_id: str
    tool: str
    state: State
    opening: Start | Resume | Recover
    durable: bool


class Consult(Job, frozen=True):
    """Run the hooks at one point. A `closing` job runs even though the run is stopping."""

    point: Point
    subject: ModelRequest | Message | ToolResult | StateChange
    remaining: Budget
    closing: bool


class Tailor(Job, frozen=True):
    """Ask which tools are enabled and, with `instructions`, what the instructions are."""

    instructions: bool
    remaining: Budget


class Beside(Struct, frozen=True, gc=False):
    """What goes with a record."""

    parts: dict[str, object] | None = None
    """As in `Parts.unsent`. Whoever makes the write encodes them, a slice at a time."""
    events: int = 0
    """If the record is a head: how many events of the ledger it counts on."""
    state: State | None = None
    """A sub-agent's checkpoint, which its parent encodes."""


class StoreJob(Job, frozen=True):
    """One write. Its `record` is a checkpoint that knows of its `results`, if the run keeps one."""

    record: RunRecord | None
    intent: EffectRecord | None = None
    results: Sequence[EffectRecord] = ()
    beside: Beside | None = None
    sub_agents: tuple[str, ...] = ()
    """Those through which the intent is made."""

    @property
    def is_empty(self) -> bool:
        return self.record is None and self.intent is None and not self.results


class Intend(StoreJob, frozen=True):
    """Journal an effect before it starts."""


class Record(StoreJob, frozen=True):
    """Journal what became of effects."""


class Save(StoreJob, frozen=True):
    record: RunRecord


class WriteFor(StoreJob, frozen=True, kw_only=True):
    """Make a sub-agent's write, and answer it."""

    answer: Promise[Receipt]


@final
class Interrupt(_Message, frozen=True):
    """With `cancel`, cancel the job. With `patience`, give up on its report after that long."""

    job: Job
    cancel: bool
    patience: float | None = None
    unless_begun: bool = False


class Relay(_Message, frozen=True):
    """Pass a stop on to a sub-agent."""

    job: Delegate
    cancel: Cancel


@final
class Alarm(_Message, frozen=True):
    """From the supervisor's timers: a job's timeout, grace or clean-up allowance is over."""

    job: int


# --- Reports: from a worker to its run ---------------------------------------------------------


class Report(_Message, frozen=True, gc=False):
    job: int


class ModelReplied(Report, frozen=True):
    reply: Reply


class BackedOff(Report, frozen=True):
    pass


class ModelFailed(Report, frozen=True):
    error: str
    kind: str
    retry_after: float | None
    tokens: Tokens | None
    billed: bool
    streamed_chars: int


class Assessment(Struct, frozen=True, gc=False):
    """One call as the hooks left it. It may run only if it has a `fingerprint`."""

    tool: str
    arguments: str
    fingerprint: str = ""
    business_key: str | None = None
    ask: str | None = None
    problem: str | None = None
    veto: Deny | HandOver | None = None
    known_as: str | None = None
    """The journal's key for the same effect, from an earlier stretch."""
    declined: bool = False
    """A person declined the same call in an earlier stretch."""
    preview: Preview | None = None


class Vetted(Report, frozen=True):
    assessments: list[Assessment]
    """In the order of the calls, up to the first that ends the run."""


class Cleared(Report, frozen=True):
    """The call may start, unless there is something to `ask` a person or a `problem` with it."""

    ask: str | None = None
    preview: Preview | None = None
    problem: str | None = None


class Refused(Report, frozen=True):
    """A halt or a quota keeps the call from starting."""

    why: str


class ToolReturned(Report, frozen=True):
    how: Literal["returned", "raised", "not_applied"]
    content: str
    is_json: bool = False
    files: Files = ()


class ToolWaits(Report, frozen=True):
    """The tool returned `Wait`."""

    reason: str
    seconds: float | None
    is_question: bool = True


class Verified(Report, frozen=True):
    applied: bool | None


class Parsed(Report, frozen=True, gc=True):
    value: object
    problem: str | None = None


class Handback(Struct, frozen=True):
    """How a sub-agent that was handed the conversation has completed it."""

    agent: str
    messages: list[Message]
    """Those that it added."""
    answer: object
    """As an instance of the output type."""


class ChildStopped(Report, frozen=True, gc=True):
    ending: Ending | None
    """`None` if it was left for another host to go on with."""
    pending: list[PendingCall]
    abandoned: tuple[str, ...]
    handback: Handback | None = None


class Unpaid(Report, frozen=True):
    """The call was not made: the spend limit is reached or, if it is a `fault`, unknown."""

    detail: str
    fault: bool


class Judged(Report, frozen=True):
    text: str | None
    """What `Redact` verdicts made of the subject's text."""
    verdict: Verdict | None
    """The verdict that ended the consultation."""


class Tailored(Report, frozen=True):
    instructions: str | None
    disabled: frozenset[str]


class Intended(Report, frozen=True):
    earlier: EffectRecord | None


class Written(Report, frozen=True):
    accepted: bool


class CutShort(Report, frozen=True):
    """The job was interrupted, timed out or never began. `name` is who was running."""

    name: str
    began: bool
    timed_out: bool = False
    abandoned: bool = False
    in_hook: bool = False
    streamed_chars: int = 0


class WorkerCrashed(Report, frozen=True):
    name: str
    error: str
    in_hook: bool = False


# --- News: from a worker to its run, while a job is under way ----------------------------------


Channel = Literal["reasoning", "text"]


class Streamed(_Message, frozen=True):
    job: int
    text: str
    channel: Channel = "text"


class Progressed(_Message, frozen=True):
    job: int
    text: str


class Waited(_Message, frozen=True):
    job: int
    seconds: float
    rate_limited: bool


class VerdictGiven(_Message, frozen=True):
    point: Point
    hook: str
    verdict: Verdict
    call_id: str | None


class ChildNews(_Message, frozen=True):
    """A sub-agent's new events, and all that it has spent and changed so far."""

    job: int
    events: list[Event]
    usage: Usage
    effects: list[Effect]


class ChildWrite(_Message, frozen=True):
    """What a sub-agent wants stored."""

    job: int
    checkpoint: State | None
    intent: EffectRecord | None
    results: Sequence[EffectRecord]
    answer: Promise[Receipt]
    sub_agents: tuple[str, ...] = ()


class Stalled(_Message, frozen=True):
    name: str
    seconds: float


# --- From the core to the run actor around it --------------------------------------------------


class Publish(_Message, frozen=True):
    """For live readers only."""

    event: Event


class Keep(_Message, frozen=True):
    """Store an ended run's record, with nobody waiting: the runtime's own store does so at once."""

    record: RunRecord
    beside: Beside | None


class Deliver(_Message, frozen=True):
    outcome: Outcome[Any]


class Close(_Message, frozen=True):
    """The stretch has nothing left to do."""


class Replanned(_Message, frozen=True):
    """The machine has another plan, which the workers must read from now on."""


class GiveBack(_Message, frozen=True):
    """The call will not start, so what it holds of a quota is free again."""

    call_id: str


class WantSlice(_Message, frozen=True):
    """Send `NextSlice` once others have had a turn."""


class LogFault(_Message, frozen=True):
    """The core raised. The exception's text may be anybody's, so this is only its place."""

    place: str


class CancelPaused(_Message, frozen=True):
    """A cancel came after the run was left to the store, so it is the gate's to carry out."""

    cancel: Cancel


RunMessage = (
    Start
    | Resume
    | Expire
    | Recover
    | Lost
    | Admitted
    | Tell
    | Cancel
    | Deadline
    | CatchUp
    | Noted
    | NextSlice
    | Fault
    | Report
    | Streamed
    | Waited
    | Progressed
    | VerdictGiven
    | ChildNews
    | ChildWrite
    | Stalled
)
Command = (
    Job
    | Interrupt
    | Relay
    | Publish
    | Keep
    | Deliver
    | Close
    | Replanned
    | GiveBack
    | WantSlice
    | LogFault
    | CancelPaused
)
