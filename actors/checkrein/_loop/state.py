"""What a run knows, and keeps from one stretch to the next. stored.py has its stored form."""

from copy import copy
from typing import Literal

from msgspec import Struct
from msgspec.structs import asdict, replace

from checkrein._outcome import Effect, PendingCall
from checkrein._vocabulary.budget import Budget, Limit, Usage
from checkrein._vocabulary.conversation import Message
from checkrein._vocabulary.decisions import Decision
from checkrein._vocabulary.reasons import PAUSES, StopReason
from checkrein._vocabulary.waiting import Received
from checkrein.events import Event, RunStarted
from checkrein.stores import EffectRecord

Status = Literal["ok", "failed", "unknown", "not_run"]
Vault = dict[str, dict[str, str]]
"""For each tool that gets real values back, the value behind each placeholder."""


class Preview(Struct, frozen=True):
    """What a call would do."""

    text: str
    digest: str
    """Of the text as the tool gave it, before it was redacted or cut."""


class Question(Struct, frozen=True):
    """A request for approval. A changed call gets a new question, under a new `id`."""

    id: str
    reason: str
    defaults: dict[str, str] | None = None
    """A digest of each of the tool's defaults, as they were at the question. 0.1 kept none."""
    preview: Preview | None = None


class Input(Struct, frozen=True):
    """The result that a tool has left for somebody else to give."""

    id: str
    reason: str
    due_at: float | None = None


Awaited = Question | Input | PendingCall
"""What a call can wait for: approval, input, or what its sub-agent waits for. See waits.py."""


class Approval(Struct, frozen=True):
    """A question that a person has said yes to."""

    question: Question
    by: str
    edit: str | None = None
    """The approver's own arguments, until they have been vetted."""


class Child(Struct):
    """The sub-agent that is answering a call."""

    nonce: str
    budget: Budget
    """Its share."""
    usage: Usage = Usage()
    checkpoint: "State | None" = None
    """Never changed in place; see `snapshot`."""
    decisions: tuple[Decision, ...] = ()
    """Those that its checkpoint does not know of."""
    journal: list[EffectRecord] = []
    """Its entries, if its host was lost since that checkpoint."""
    answers: tuple[Received, ...] = ()
    """Like `decisions`."""

    def made(self, call_id: str) -> bool:
        return call_id.startswith((f"call_{self.nonce}_", f"call_{self.nonce}-"))


class Call(Struct, gc=False):
    """One call of the current batch. Its arguments are JSON text, so nobody can alter them."""

    id: str
    tool: str
    arguments: str
    problem: str | None = None
    """Why its arguments could not be read, or the call was not valid."""
    fingerprint: str = ""
    effect: bool = False
    alone: bool = False
    business_key: str | None = None
    known_as: str | None = None
    """See `Assessment.known_as`."""
    waits_for: tuple[Awaited, ...] = ()
    approval: Approval | None = None
    questions: int = 0
    edited: bool = False
    counted: str = ""
    """The tool against whose `max_calls` it has been counted."""
    reserved: float | None = None
    """The cost set aside for this call, from its admission until it starts."""
    attempt: int = 1
    running: bool = False
    status: Status = "not_run"
    error: str = ""
    """What went wrong: with an effect that is being verified, or a call that is to run again."""
    still_running: bool = False
    child: Child | None = None
    result: Message | None = None
    inputs: int = 0
    """How often it has returned `Wait`. A hook's `Retry` can make that more than once."""
    received: Received | None = None
    """What ended its wait, until the hooks have made that its result."""

    @property
    def wanted_arguments(self) -> str:
        """With the approver's edit, if one has yet to be vetted."""
        return (self.approval and self.approval.edit) or self.arguments


class Applied(Struct, frozen=True):
    """A `"never"` effect that is in the world."""

    result: str
    told_in_turn: int = 0


class Ending(Struct, frozen=True, gc=False):
    reason: StopReason
    detail: str
    limit: Limit | None = None
    output: str | None = None

    @property
    def is_pause(self) -> bool:
        return self.reason in PAUSES


class State(Struct, gc=False):
    """Plain data, with no cycles. What is rarely filled is a tuple, as an empty one is shared."""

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
    expires_at: float | None = None
    """When the present pause expires, if its record has the time of a timer instead."""
    answered_by: str = ""
    """The agent that completed the run after a hand-off."""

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

    # See tailoring.py
    instructed: bool = False
    """`instructions` holds what the agent's function gave, which lasts for the whole run."""
    tailored_tokens: int = 0
    """What that text and the disabled tools have added to `context_tokens`, or taken from it."""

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

    @property
    def is_direct(self) -> bool:
        """It is a run of one call and no model; see direct.py."""
        first = self.trace[0] if self.trace else None
        return type(first) is RunStarted and first.call is not None


def snapshot(state: State) -> State:
    """A copy that later steps leave alone. It shares the messages and events, which are frozen."""
    fields = asdict(state).items()
    own = replace(
        state, **{name: copy(each) for name, each in fields if type(each) in (list, dict)}
    )
    own.batch = [replace(call, child=copy(call.child)) for call in state.batch]
    own.vault = {tool: copy(values) for tool, values in state.vault.items()}
    return own
