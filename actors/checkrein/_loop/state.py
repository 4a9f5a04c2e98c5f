"""What a run knows. `State` is what a checkpoint holds; `Machine` adds what lasts one stretch."""

import math
from collections.abc import Callable
from typing import Any, Literal

from msgspec import Struct

from checkrein._loop.protocol import (
    CallModel,
    ChildWrite,
    Command,
    Delegate,
    Execute,
    Finish,
    Intend,
    Job,
    Past,
    Vault,
)
from checkrein._tools.tool import Traits
from checkrein._vocabulary.budget import Budget, Limit, LoopGuard, Usage
from checkrein._vocabulary.conversation import Message
from checkrein._vocabulary.decisions import Decision
from checkrein._vocabulary.outcome import Effect, PendingCall
from checkrein._vocabulary.reasons import StopReason
from checkrein.events import Event
from checkrein.hooks._points import Point, StateChange
from checkrein.hooks._redaction import Redaction
from checkrein.hooks._verdicts import Ask, Deny
from checkrein.models import Price, ToolSpec
from checkrein.stores import EffectRecord

_ACTIONS = (CallModel, Execute, Intend, Delegate)
Status = Literal["ok", "failed", "unknown", "not_run"]


class Candidate(Struct, frozen=True):
    """A model, as data."""

    name: str
    provider: str
    price: Price | None
    retries: int
    context_window: int | None
    place: int = 0


class Rules(Struct, frozen=True):
    """An agent, as data."""

    name: str
    budget: Budget
    instructions: str
    tools: dict[str, Traits]
    routine: dict[str, Callable[[str], str]]
    """The `fingerprint` of each tool that no policy bears on, and that runs no code to validate."""
    specs: tuple[ToolSpec, ...]
    fixed_tokens: int
    """The estimate for the instructions and tool definitions, which go with every request."""
    points: frozenset[Point]
    """The points that have hooks."""
    modes: dict[str, tuple[str, Deny | Ask]]
    """By tool name, the verdict of the ready policies and which of them gave it."""
    redactions: tuple[Redaction, ...]
    hides: bool
    """It or a sub-agent redacts, so that there are placeholders about."""
    patterns: str
    """A digest of those redactions."""
    loop_guard: LoopGuard | None
    models: tuple[Candidate, ...]
    """More than one for a `Fallback`."""
    durable: bool
    observe: Budget | None
    output_schema: dict[str, Any] | None
    compact: bool
    notices: bool
    children: "dict[str, Rules]"
    """By tool name, the sub-agents, with the policy that they inherit."""


class Approval(Struct):
    """A question to a person. A changed call gets a new question, under a new `id`."""

    id: str
    reason: str
    approved_by: str | None = None
    edit: str | None = None
    """The approver's own arguments, until they have been vetted."""
    defaults: dict[str, str] | None = None
    """A digest of each of the tool's defaults, as they were at the question. 0.1 kept none."""


class Child(Struct):
    """The sub-agent that is answering a call."""

    nonce: str
    budget: Budget
    """Its share."""
    usage: Usage = Usage()
    checkpoint: str | None = None
    pending: list[PendingCall] = []
    decisions: tuple[Decision, ...] = ()
    """Those that its checkpoint does not know of."""
    journal: list[EffectRecord] = []
    """Its entries, if its host was lost since that checkpoint."""

    def made(self, call_id: str) -> bool:
        return call_id.startswith((f"call_{self.nonce}_", f"call_{self.nonce}-"))


class Call(Struct, gc=False):
    """One call of the current batch. Its arguments are JSON text, so nobody can alter them."""

    id: str
    tool: str
    arguments: str
    problem: str | None = None
    """Why the model's arguments could not be read."""
    fingerprint: str = ""
    effect: bool = False
    alone: bool = False
    business_key: str | None = None
    known_as: str | None = None
    """See `Ruling.known_as`."""
    approval: Approval | None = None
    questions: int = 0
    edited: bool = False
    counted: str = ""
    """The tool against whose `max_calls` it has been counted."""
    reserved: float | None = None
    """The cost held for this call, from its admission until it starts."""
    attempt: int = 1
    running: bool = False
    status: Status = "not_run"
    error: str = ""
    """What went wrong, while an unknown effect is being verified."""
    still_running: bool = False
    child: Child | None = None
    result: Message | None = None

    @property
    def is_gated(self) -> bool:
        """Whether it waits for a person."""
        if self.approval is not None and self.approval.approved_by is None:
            return True
        return self.child is not None and bool(self.child.pending)


class Bill(Struct, frozen=True, gc=False):
    """What one attempt at a model call was charged."""

    tokens: int = 0
    cost: float = 0.0
    input_tokens: int = 0
    cached_tokens: int = 0
    cache_written_tokens: int = 0
    estimated: bool = False


class Draft(Struct, gc=False):
    """A reply that is cleaned and paid for, but not yet part of the conversation."""

    message: Message
    batch: list[Call]
    argument_chars: int
    flaw: str | None
    bill: Bill


class Applied(Struct):
    """A `"never"` effect that is in the world."""

    result: str
    told_in_turn: int = 0


class Ending(Struct, frozen=True, gc=False):
    reason: StopReason
    detail: str
    limit: Limit | None = None
    output: str | None = None


class State(Struct):
    """What is rarely filled is a tuple: an empty one is shared, and so costs a run nothing."""

    run_id: str
    agent: str
    owner: str | None
    budget: Budget
    nonce: str
    """Keeps this run's call ids apart from those of other runs."""
    started_at: float
    requester: str | None = None
    agent_id: str = ""
    """Tells the `Agent` object that started it from others of the same name."""
    messages: list[Message] = []
    task: tuple[int, int] = (0, 0)
    """The slice of `messages` that holds the prompt and its notices. No summary replaces it."""
    stale: tuple[int, ...] = ()
    """The places of the notices in its history that no longer hold, and are not sent."""
    structured: bool = False
    """The answer is JSON."""
    trace: list[Event] = []
    ending: Ending | None = None
    abandoned: tuple[str, ...] = ()
    notes: dict[str, str] = {}
    """What observers keep from one stretch to the next."""

    # Spending, with that of sub-agents
    turns: int = 0
    tool_calls: int = 0
    tokens: int = 0
    cost: float = 0.0
    seconds: float = 0.0
    estimated: bool = False
    context_tokens: int = 0
    """The estimated input of the next model call."""
    calls_to: dict[str, int] = {}
    """By name, for the tools that have `max_calls`."""
    warned: tuple[Limit, ...] = ()
    exceeded: tuple[str, ...] = ()
    """The limits of the observe-only budget that it has passed."""
    exhausted: Limit | None = None
    """Once set, the next model call is the report."""

    # The turn under way
    turn: int = 0
    attempt: int = 0
    slips: int = 0
    told: tuple[str, ...] = ()
    calls_made: int = 0
    batch: list[Call] = []
    decisions: tuple[Decision, ...] = ()
    """Those made in the present pause."""
    nudges: tuple[str, ...] = ()
    failures: dict[str, int] = {}
    failed_in_batch: tuple[tuple[str, int], ...] = ()

    # What must not be repeated
    declined: tuple[str, ...] = ()
    effects: list[Effect] = []
    applied: dict[str, Applied] = {}
    recent: list[str] = []
    nudged: tuple[str, ...] = ()
    barred: tuple[str, ...] = ()
    """Nudged calls with no new call since: one more of these ends the run."""

    # Redaction
    redacts: bool = False
    instructions: str = ""
    """As last redacted, so that their placeholders stay the same after a pause."""
    placeholders: int = 0
    vault: Vault = {}
    patterns: str = ""
    """The digest of the redactions that all of its text has been through."""

    @property
    def is_blank(self) -> bool:
        """It stands in for the state of a lost run that had no checkpoint."""
        return not self.nonce


class Scans(Struct):
    """The cleaning that was done ahead of one step."""

    done: dict[object, str] = {}
    allowance: float = math.inf
    """The characters that there is still time to search. A longer text is withheld."""


class Stage:
    """How far a stretch has come. Each stage from `DRAINING` on lasts until its jobs report."""

    QUEUED, ACTIVE, DRAINING, HOOKS_BEFORE, SAVING, HOOKS_AFTER, DONE = range(7)


class Machine(Struct):
    state: State
    rules: Rules
    now: float
    """Unix time, as told with the latest message."""
    patience: float
    """How long a pause waits for its decisions."""
    recorded: bool
    """Whether the store outlives this host, and so must hear of the run before it acts."""
    clock: float = 0.0
    """The steady clock at that message."""
    revision: int = 0
    expires_at: float | None = None
    stage: int = Stage.QUEUED
    change: StateChange | None = None
    """The start or resume that this stretch makes, if it makes one."""
    instructions: str = ""
    commands: list[Command] = []
    jobs: dict[int, Job] = {}
    last_job: int = 0
    finish: Finish = "batch"
    overdue: bool = False
    put_off: list[Job] | None = None
    """After a crowded deadline, the jobs that have yet to be cancelled."""
    delivered: bool = False
    expired: bool = False
    persisted: bool = False
    marks: tuple[float, ...] = (0, 0, 0, 0)
    """See `budgets.marks`."""
    model: Candidate = Candidate("", "", None, 0, None)
    """The one that the turn is put to."""
    retried: int = 0
    """How often that one has been asked again."""
    scratch: dict[Any, Any] = {}
    excerpt: Message | None = None
    """While a summary is being asked for, what is to be summarised."""
    summarised: bool = False
    """This turn has asked for one."""
    answer: object = None
    """As an instance of the output type."""
    root: "Machine | None" = None
    """For a sub-agent: the run that keeps the tree's placeholders and counts of calls."""
    past: Past = Past()
    relayed: tuple[ChildWrite, ...] = ()
    draft: Draft | None = None
    vetted: bool = False
    """Whether the calls of the batch may start."""
    unsaved: tuple[EffectRecord, ...] = ()
    seen: dict[str, str] = {}
    """Redacted values and their placeholders. Never stored."""
    held: list[str] = []
    """Streamed text that may yet turn out to hold a match."""
    released: str = ""
    scans: Scans | None = None

    # See saving.py
    checkpointing: bool = False
    has_checkpoint: bool = False
    changed: bool = False
    saving: bool = False
    held_jobs: tuple[Job, ...] = ()
    covered: int = 0
    detached: bool = False
    """The run is no longer this host's to end: it was lost, or has been left for another."""
    leaving: bool = False
    """The ending is only this stretch's: the run is to be left in the store for `recover`."""
    last_event: int | None = None
    """Once detached, where the events that belong in the ledger stop."""

    def __post_init__(self) -> None:
        self.model = self.rules.models[0]

    def job_id(self) -> int:
        self.last_job += 1
        return self.last_job

    def send(self, job: Job) -> None:
        self.jobs[job.id] = job
        if (
            self.recorded
            and (self.checkpointing or self.has_checkpoint or self.saving or self.changed)
            and isinstance(job, _ACTIONS)
        ):
            self.held_jobs += (job,)
        else:
            self.commands.append(job)

    def send_now(self, job: Job) -> None:
        """For an action that the store covers already."""
        self.jobs[job.id] = job
        self.commands.append(job)

    def call(self, call_id: str) -> Call:
        for call in self.state.batch:
            if call.id == call_id:
                return call
        raise KeyError(call_id)
