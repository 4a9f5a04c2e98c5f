"""The state in a checkpoint or its head, and its conversion to and from the live state.

These structs are the stored format. Never rename or remove a field, and give a new one a default.
Fields of one name are copied as they are, so one that only the live struct has raises at once.
"""

from collections.abc import Callable
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import asdict

from checkrein._loop import state as live
from checkrein._loop import waits
from checkrein._outcome import Effect, PendingCall
from checkrein._vocabulary.budget import Budget, Limit, Usage
from checkrein._vocabulary.conversation import Message
from checkrein._vocabulary.decisions import Decision
from checkrein._vocabulary.reasons import StopReason
from checkrein._vocabulary.waiting import Received
from checkrein.events import Event
from checkrein.stores import EffectRecord


class Preview(Struct, gc=False):
    text: str
    digest: str


class Approval(Struct, gc=False):
    id: str
    reason: str
    approved_by: str | None = None
    edit: str | None = None
    defaults: dict[str, str] | None = None
    preview: Preview | None = None


class Input(Struct, gc=False):
    id: str
    reason: str
    due_at: float | None = None


class Child(Struct, gc=False):
    nonce: str
    budget: Budget
    usage: Usage = Usage()
    checkpoint: str | None = None
    pending: list[PendingCall] = []
    decisions: tuple[Decision, ...] = ()
    journal: list[EffectRecord] = []
    answers: tuple[Received, ...] = ()


class Call(Struct, gc=False):
    id: str
    tool: str
    arguments: str
    problem: str | None = None
    fingerprint: str = ""
    effect: bool = False
    alone: bool = False
    business_key: str | None = None
    known_as: str | None = None
    approval: Approval | None = None
    questions: int = 0
    edited: bool = False
    counted: str = ""
    reserved: float | None = None
    attempt: int = 1
    running: bool = False
    status: Literal["ok", "failed", "unknown", "not_run"] = "not_run"
    error: str = ""
    still_running: bool = False
    child: Child | None = None
    result: Message | None = None
    inputs: int = 0
    input: Input | None = None
    received: Received | None = None


class Applied(Struct, gc=False):
    result: str
    told_in_turn: int = 0


class Ending(Struct, gc=False):
    reason: StopReason
    detail: str
    limit: Limit | None = None
    output: str | None = None


class State(Struct, gc=False):
    run_id: str
    agent: str
    owner: str | None
    budget: Budget
    nonce: str
    started_at: float
    requester: str | None = None
    agent_id: str = ""
    messages: list[Message] = []
    task: tuple[int, int] = (0, 0)
    stale: tuple[int, ...] = ()
    structured: bool = False
    trace: list[Event] = []
    ending: Ending | None = None
    abandoned: tuple[str, ...] = ()
    notes: dict[str, str] = {}
    turns: int = 0
    tool_calls: int = 0
    tokens: int = 0
    cost: float = 0.0
    seconds: float = 0.0
    estimated: bool = False
    context_tokens: int = 0
    calls_to: dict[str, int] = {}
    warned: tuple[Limit, ...] = ()
    exceeded: tuple[str, ...] = ()
    exhausted: Limit | None = None
    turn: int = 0
    attempt: int = 0
    slips: int = 0
    told: tuple[str, ...] = ()
    calls_made: int = 0
    batch: list[Call] = []
    decisions: tuple[Decision, ...] = ()
    nudges: tuple[str, ...] = ()
    failures: dict[str, int] = {}
    failed_in_batch: tuple[tuple[str, int], ...] = ()
    declined: tuple[str, ...] = ()
    effects: list[Effect] = []
    applied: dict[str, Applied] = {}
    recent: list[str] = []
    nudged: tuple[str, ...] = ()
    barred: tuple[str, ...] = ()
    redacts: bool = False
    instructions: str = ""
    placeholders: int = 0
    vault: dict[str, dict[str, str]] = {}
    patterns: str = ""
    instructed: bool = False
    tailored_tokens: int = 0
    expires_at: float | None = None
    answered_by: str = ""


def from_live(state: live.State, nest: Callable[[live.State], str]) -> State:
    """`nest` encodes the checkpoint of a sub-agent."""
    stored = State(**asdict(state))
    stored.batch = [_stored_call(call, nest) for call in state.batch]
    stored.applied = {key: Applied(**asdict(each)) for key, each in state.applied.items()}
    stored.ending = Ending(**asdict(state.ending)) if state.ending else None
    return stored


def to_live(stored: State, unnest: Callable[[str], live.State]) -> live.State:
    state = live.State(**asdict(stored))
    state.batch = [_live_call(call, unnest) for call in stored.batch]
    state.applied = {key: live.Applied(**asdict(each)) for key, each in stored.applied.items()}
    state.ending = live.Ending(**asdict(stored.ending)) if stored.ending else None
    return state


def _stored_call(call: live.Call, nest: Callable[[live.State], str]) -> Call:
    stored = Call(**_fields(call, but="waits_for"))
    if (question := waits.question_of(call)) is not None:
        by, edit = (call.approval.by, call.approval.edit) if call.approval else (None, None)
        shown = Preview(**asdict(question.preview)) if question.preview else None
        stored.approval = Approval(question.id, question.reason, by, edit, question.defaults, shown)
    if (awaited := waits.input_of(call)) is not None:
        stored.input = Input(**asdict(awaited))
    if call.child is not None:
        stored.child = Child(**asdict(call.child), pending=waits.relayed(call))
        stored.child.checkpoint = nest(call.child.checkpoint) if call.child.checkpoint else None
    return stored


def _live_call(stored: Call, unnest: Callable[[str], live.State]) -> live.Call:
    call = live.Call(**_fields(stored, but="input"))
    if stored.input is not None:
        call.waits_for = (live.Input(**asdict(stored.input)),)
    if stored.child is not None:
        call.child = live.Child(**_fields(stored.child, but="pending"))
        call.child.checkpoint = unnest(stored.child.checkpoint) if stored.child.checkpoint else None
        call.waits_for = tuple(stored.child.pending)
    if (asked := stored.approval) is not None:
        shown = live.Preview(**asdict(asked.preview)) if asked.preview else None
        question = live.Question(asked.id, asked.reason, asked.defaults, shown)
        if asked.approved_by is None:
            waits.ask(call, question)
        else:
            call.approval = live.Approval(question, asked.approved_by, asked.edit)
    return call


def _fields(struct: Struct, *, but: str) -> dict[str, Any]:
    fields = asdict(struct)
    del fields[but]
    return fields
