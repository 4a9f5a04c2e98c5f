"""What the world saw. The checker judges these, and never looks inside a runtime."""

import math
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from simulator.scenario import AgentPlan, ToolPlan


class Moment(NamedTuple):
    time: float
    order: int


NEVER = Moment(math.inf, 0)
fact = dataclass(eq=False, slots=True)


@fact
class Stretch:
    """What one call of `start`, `resume`, `recover` or `cancel` set going in one run."""

    host: Any
    asked: Moment
    opened: Moment = NEVER
    """When the caller got its handle."""
    handle: Any = None
    outcome: Any = None
    stopped: Moment = NEVER
    vetoed: Moment = NEVER
    """When a hook first said that the run must end."""
    denied: list[str] = field(default_factory=list)
    """What its user had said, and no model had seen, when a hook denied it."""
    crowded_at: float | None = None
    """When its host got round to its deadline, among a crowd of others."""
    enabled: dict[tuple[str, str], bool] = field(default_factory=dict)
    """By agent and tool, what the `enabled` function said."""


@fact
class ModelCall:
    agent: AgentPlan
    stretch: Stretch
    request: Any
    rank: int
    conversation: int | None
    """The same for the calls of one stretch of one agent or sub-agent, summaries aside."""
    task: str
    began: Moment
    ended: Moment = NEVER
    interrupted: Moment = NEVER
    error: str | None = None
    read: int = 0
    written: int = 0
    answer: str | None = None
    model: Any = None
    retry_after: float = 0
    """The wait that its refusal asked for, if it met the rate limit."""


@fact
class ToolRun:
    agent: AgentPlan
    stretch: Stretch
    tool: ToolPlan
    n: int
    note: str
    size: int | None
    key: str
    holder: Any
    """The host that held the run in the store just then."""
    began: Moment
    ended: Moment = NEVER
    stirred: Moment = NEVER
    """When it last met a cancellation. If it never ended, it was never resumed after that."""
    applied: Moment = NEVER
    cleared: Moment = NEVER
    """When the runtime was told that it had changed nothing."""
    not_applied: Moment = NEVER
    """When it raised `NotApplied`."""
    returned: bool = False
    """It gave its result before anybody had asked it to stop."""
    call_id: str = ""
    wait: Any = None
    """The `Wait` that it returned."""
    is_ignored: bool = False
    """Nobody will answer it, so its timer must."""


@fact
class Cancel:
    host: Any
    stretch: Stretch | None
    """The stretch whose handle was used, unless it went by the run's id."""
    asked: Moment
    returned: Moment = NEVER
    remote: bool = False
    """The run was not under way on this host."""


@fact
class Answer:
    """One person's decision on one pending call, or their answer to it."""

    pending: Any
    decision: Any
    entitled: bool
    given: Moment
    refused: bool = False
    host: Any = None


@fact
class Erasure:
    """Somebody's request, which is made again until a call returns."""

    owner: str
    requester: str | None
    latest: Moment = NEVER
    """When the latest call was made."""

    # Of the first call that returned
    host: Any = None
    asked: Moment = NEVER
    returned: Moment = NEVER
    stored: bytes = b""
    """All that the store held just then."""


@fact
class Halting:
    """An operator's halt, which is known by their name until it has an id."""

    by: str
    host: Any
    asked: Moment
    agent: str | None
    owner: str | None
    tool: str | None
    id: str | None = None
    landed: Moment = NEVER
    returned: Moment = NEVER
    heard: dict[Any, Moment] = field(default_factory=dict)
    lifting: Moment = NEVER
    """When `lift` was first called, and `lifted` when a call first returned."""
    lifted: Moment = NEVER
    is_over: bool = False

    @property
    def is_in_force(self):
        return self.id is not None and not self.is_over


class Admission(NamedTuple):
    """A call that began or resumed a run, or that raised `Halted` for the halt in `refusal`."""

    host: Any
    asked: Moment
    over: Moment
    is_new: bool
    refusal: Any = None


@fact
class Look:
    """One call of a tool's preview."""

    call_id: str
    stretch: Stretch
    asked: Moment
    text: str | None = None


@fact
class Job:
    """One run, over all its stretches."""

    plan: AgentPlan
    agents: dict[Any, Any] = field(default_factory=dict)
    began: Moment = NEVER
    run_id: str | None = None
    stretches: dict[Any, Stretch] = field(default_factory=dict)
    model_calls: list[ModelCall] = field(default_factory=list)
    replies: Counter[tuple] = field(default_factory=Counter)
    calls_made: list[tuple[str, dict]] = field(default_factory=list)
    requests: Counter[str] = field(default_factory=Counter)
    """How often the model asked for the call with each note."""
    tool_runs: list[ToolRun] = field(default_factory=list)
    cancels: list[Cancel] = field(default_factory=list)
    answers: list[Answer] = field(default_factory=list)
    admissions: list[Admission] = field(default_factory=list)
    looks: list[Look] = field(default_factory=list)
    repeats: list[Any] = field(default_factory=list)
    """The outcomes that `Runtime.call` gave."""
    not_found: list[Any] = field(default_factory=list)
    """The hosts that had its agent, and said that they had not."""
    excuses: set[str] = field(default_factory=set)
    """The stop reasons for which the world gave a cause, and whether anyone "claimed" it."""

    # As the store saw it
    holder: Any = None
    claims: list = field(default_factory=list)
    """When it was claimed, and by which host."""
    wakings: list = field(default_factory=list)
    """Those of the claims that found it paused."""
    losers: list[Any] = field(default_factory=list)
    """The hosts from which it was taken while it ran."""
    writes: list[tuple[Moment, Any, Any]] = field(default_factory=list)
    """Each that was accepted, with when and from which host."""
    expiries: dict[float, tuple[float, Any]] = field(default_factory=dict)
    """For each `expires_at`, when it was first sent and by which host."""
    status: str | None = None
    pauses: list[Moment] = field(default_factory=list)
    """When each was sent to it."""
    endings: list[str] = field(default_factory=list)
    intents: list[tuple[Moment, Any]] = field(default_factory=list)
    intended: list[tuple[Moment, Any]] = field(default_factory=list)
    """The same, with each intent in place of its host."""
    cancel_left: Moment = NEVER
    cancel_heard: dict[Any, Moment] = field(default_factory=dict)
    closed: Moment = NEVER
    """When its ending landed, or it was erased."""
    before: list[Any] = field(default_factory=list)
    """Its conversation's messages when it was created, and `after` once it had ended."""
    after: list[Any] | None = None
    erased: Moment = NEVER

    # Read back when all is over
    final: Any = None
    ledger: list[Any] = field(default_factory=list)
    journal: list[Any] = field(default_factory=list)
    messages: list[Any] = field(default_factory=list)
    """Those of its conversation."""
