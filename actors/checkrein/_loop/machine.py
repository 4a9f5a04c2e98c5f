"""`Machine`: a run's state, with what lasts only one stretch. Only `step` changes it."""

import math
from typing import Any

from msgspec import Struct

from checkrein._loop import moves
from checkrein._loop.plan import Candidate, Plan
from checkrein._loop.protocol import Channel, ChildWrite, Command, Finish, Job, Past, RunMessage
from checkrein._loop.scanning import Work
from checkrein._loop.state import Call, State
from checkrein._vocabulary.conversation import Message
from checkrein.events import Event
from checkrein.hooks._points import StateChange
from checkrein.stores import EffectRecord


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


class Parts(Struct, gc=False):
    """What the store has of a run, and what the next record must take along. See parts.py."""

    is_wanted: bool = True
    """Otherwise checkpoints are whole."""
    unsent: dict[str, object] = {}
    """The changes since the last record that is known to have landed. `None` removes a part."""
    lists: dict[str, list[Any]] = {}
    files: dict[str, list[str]] = {}
    """For each part that shows files, their names."""
    contents: dict[str, bytes] = {}
    """Those files, by name."""
    ledger: list[Event] = []
    """The events of earlier stretches, until they have been compared with the trace."""
    amended: list[tuple[int, Event]] = []
    conversation: "Conversation | None" = None


class Conversation(Struct, gc=False):
    """What the store has of the run's conversation. Only the run's ending changes that."""

    revision: int
    parts: Parts
    patterns: str = ""
    """The digest of the redactions that all of its messages have been through."""

    @property
    def messages(self) -> list[Message]:
        return self.parts.lists.get("messages", [])


class Writes(Struct, gc=False):
    """What the store has of the run, and what it has yet to be sent. Only writes.py changes it."""

    checkpoint: moves.Checkpoint = "off"
    revision: int = 0
    expires_at: float | None = None
    write: moves.Write = "idle"
    changed: bool = False
    """The stored record is out of date, in a way that matters after a crash."""
    awaiting_save: tuple[Job, ...] = ()
    covered: int = 0
    """How many of those the record on its way knows of."""
    results: tuple[EffectRecord, ...] = ()
    relayed: tuple[ChildWrite, ...] = ()
    last_event: int | None = None
    """Once the run is left or lost, where the events that belong in the ledger stop."""
    parts: Parts | None = None


class Unreleased(Struct, frozen=True):
    """The end of a stream, which may yet turn out to hold a match."""

    pieces: list[str] = []
    lead: str = ""
    """The last character that was released, for anchors to see."""


class Scans(Struct):
    """The cleaning that was done ahead of one step."""

    done: dict[object, str] = {}
    allowance: float = math.inf
    """The characters that there is still time to search. A longer text is withheld."""
    history: list[Message] = []
    sizes: list[int] = []
    """For a start: the messages of its history that are clean by now, and their tokens."""


class Queued(Struct):
    message: RunMessage
    scans: Scans
    work: Work[None] | None = None


class RedactionQueue(Struct):
    """The messages whose text is being cleaned. See redaction_queue.py."""

    given: list[Queued] = []
    """The opening and the tells. They go first, so that no reply ends the run before a tell."""
    rest: list[Queued] = []
    has_opened: bool = False
    awaits_slice: bool = False
    spent: int = 0
    """The characters read since the run last waited for its turn."""


class Machine(Struct):
    state: State
    plan: Plan
    model: Candidate
    """The one that the turn is put to."""
    clock: float
    """The steady clock, as told with the latest message."""
    now: float
    """Unix time at that message."""
    patience: float
    """How long a pause waits for its decisions."""
    store_is_shared: bool
    """Whether the store outlives this host, and so must hear of the run before it acts."""
    writes: Writes
    root: "Machine | None" = None
    """For a sub-agent: the run that keeps the tree's placeholders and counts of calls."""

    # See moves.py
    stage: moves.Stage = "queued"
    phase: moves.Phase = "asking"
    custody: moves.Custody = "ours"
    deadline: moves.Deadline = "on_time"

    commands: list[Command] = []
    jobs: dict[int, Job] = {}
    last_job: int = 0

    # The opening
    change: StateChange | None = None
    """For hooks: the start or resume that this stretch makes, if it makes one."""
    instructions: str = ""
    past: Past = Past()

    # The turn
    retried: int = 0
    """How often the model has been asked again."""
    summaries: int = 0
    """How many it has asked for."""
    excerpt: Message = Message("user", "")
    """What is being summarised."""
    draft: Draft | None = None
    """What is being judged."""
    scratch: dict[Any, Any] = {}
    answer: object = None
    """As an instance of the output type."""

    # The stop
    finish: Finish = "batch"
    deferred: tuple[Job, ...] = ()
    """The jobs that have yet to be cancelled."""
    expired: bool = False
    persisted: bool = False
    delivered: bool = False

    # Redaction
    seen: dict[str, str] | None = None
    """Redacted values and their placeholders. Never stored."""
    unreleased: dict[Channel, Unreleased] = {}
    queue: RedactionQueue | None = None
    scans: Scans | None = None

    @property
    def is_leaving(self) -> bool:
        """The ending is only this stretch's: the run stays in the store for `recover`."""
        return self.custody in ("leaving", "left")

    @property
    def is_detached(self) -> bool:
        """The run is no longer this host's to end."""
        return self.custody in ("left", "lost")

    def job_id(self) -> int:
        self.last_job += 1
        return self.last_job

    def send(self, job: Job) -> None:
        """An action that could cost or change anything goes through `writes.dispatch` instead."""
        self.jobs[job.id] = job
        self.commands.append(job)

    def call(self, call_id: str) -> Call:
        for call in self.state.batch:
            if call.id == call_id:
                return call
        raise KeyError(call_id)


def new_machine(
    state: State,
    plan: Plan,
    clock: float,
    epoch: float,
    patience: float,
    store_is_shared: bool,
    writes: Writes,
    root: Machine | None = None,
) -> Machine:
    m = Machine(
        state, plan, plan.models[0], clock, clock + epoch, patience, store_is_shared, writes, root
    )
    if plan.hides:
        m.queue = RedactionQueue()
    else:
        state.patterns = ""  # what it hears from now on goes through none
    return m
