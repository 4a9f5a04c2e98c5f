"""What goes over the wire. The OpenAPI document is made from these."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import UNSET, Meta, Struct, UnsetType

from checkrein import (
    Budget,
    Effect,
    Halt,
    PendingCall,
    StopReason,
    ToolCall,
    UnsettledEffect,
    Usage,
)
from checkrein.stores import RunStatus

HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
}

Name = Annotated[str, Meta(min_length=1, max_length=200)]
Text = Annotated[str, Meta(min_length=1)]
Reason = Annotated[str, Meta(max_length=2_000)]
Count = Annotated[int, Meta(ge=0, le=10**15)]
Amount = Annotated[float, Meta(ge=0, le=1e15)]
Time = Annotated[float, Meta(ge=0, le=1e11, description="Unix time")]
Host = Literal["this", "other", "lost", "queued"]


class _Input(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    pass  # with defaults left out, a field added later changes no request's fingerprint


# --- Bodies ---


class NarrowerBudget(_Input, frozen=True):
    """Each may be at most the agent's. One that is left out, or null, stays the agent's."""

    turns: Count | None = None
    tool_calls: Count | None = None
    tokens: Count | None = None
    cost: Amount | None = None
    tool_retries: Count | None = None
    seconds: Amount | None = None


class Message(_Input, frozen=True):
    """An earlier message of the conversation."""

    role: Literal["user", "assistant"]
    content: Text


class Document(_Input, frozen=True):
    """A PDF. The model is told its `name`."""

    data: bytes
    name: Annotated[str, Meta(min_length=1, max_length=200)] = "document.pdf"


class NewRun(_Input, frozen=True):
    agent: Name
    prompt: Text
    budget: NarrowerBudget | None = None
    history: Annotated[tuple[Message, ...], Meta(max_length=10_000)] = ()
    images: Annotated[tuple[bytes, ...], Meta(max_length=100)] = ()
    documents: Annotated[tuple[Document, ...], Meta(max_length=20)] = ()
    conversation: Name | None = None
    reference: Name | None = None

    def __post_init__(self) -> None:
        if self.reference and self.reference != self.reference.strip():  # a search would miss it
            raise ValueError("`reference` must have no space at either end")


class Cancellation(_Input, frozen=True):
    reason: Reason = ""
    finish: Literal["batch", "effects", "nothing"] = "effects"


class Decision(_Input, frozen=True):
    """`arguments` edits an approved call. `reason` and `stop` belong to a decline."""

    call_id: Name
    approve: bool
    arguments: dict[str, Any] | None = None
    reason: Reason = ""
    stop: bool | UnsetType = UNSET


class Decisions(_Input, frozen=True):
    decisions: Annotated[list[Decision], Meta(min_length=1, max_length=1_000)]


class Answer(_Input, frozen=True):
    """`result` is text, or any JSON value, for a pending call of the kind `input`."""

    call_id: Name
    result: Any


class Answers(_Input, frozen=True):
    answers: Annotated[list[Answer], Meta(min_length=1, max_length=1_000)]


class NewMessage(_Input, frozen=True):
    text: Text


class NewErasure(_Input, frozen=True):
    """Either `requester` names one person of that owner, or `everybody` is true."""

    owner: Name
    requester: Name | UnsetType = UNSET
    everybody: bool = False


class NewHalt(_Input, frozen=True):
    """It applies to what matches all that is given. With none of the three, say `everything`."""

    agent: Name | UnsetType = UNSET
    owner: Name | UnsetType = UNSET
    tool: Name | UnsetType = UNSET
    everything: bool = False
    reason: Reason = ""


class Settlement(_Input, frozen=True):
    call_id: Name
    applied: bool


# --- Queries and headers ---


class Filter(_Input, frozen=True):
    agent: Name | UnsetType = UNSET
    owner: Name | UnsetType = UNSET


class PageQuery(Filter, frozen=True):
    limit: Annotated[int, Meta(ge=1, le=200)] = 50
    cursor: Annotated[str, Meta(max_length=2_000)] = ""


class RunsQuery(PageQuery, frozen=True):
    status: RunStatus | UnsetType = UNSET
    reason: StopReason | UnsetType = UNSET
    since: Time | UnsetType = UNSET
    until: Time | UnsetType = UNSET
    search: Name | UnsetType = UNSET
    reference: Name | UnsetType = UNSET
    sort: Literal["start", "step"] = "start"


class StopsQuery(Filter, frozen=True):
    since: Time | UnsetType = UNSET
    until: Time | UnsetType = UNSET
    buckets: Annotated[int, Meta(ge=1, le=500)] = 30


class ConversationQuery(_Input, frozen=True):
    owner: Name | UnsetType = UNSET
    limit: Annotated[int, Meta(ge=1, le=200)] = 50
    cursor: Annotated[str, Meta(max_length=2_000)] = ""
    files: bool = False


class EventsQuery(_Input, frozen=True):
    until: Literal["end", "stop", "now"] = "end"
    after: Count | UnsetType = UNSET


class EventsHeaders(Struct, frozen=True):
    after: Count | UnsetType = msgspec.field(default=UNSET, name="Last-Event-ID")
    on_disconnect: Literal["continue", "cancel"] = msgspec.field(
        default="continue", name="On-Disconnect"
    )


class StartHeaders(Struct, frozen=True):
    key: Name | UnsetType = msgspec.field(default=UNSET, name="Idempotency-Key")


# --- Answers ---


class Step(Struct, frozen=True):
    """What a running run is doing. `agents` are the sub-agents that lead to it."""

    kind: Literal["model", "tool", "effect", "other"]
    name: str
    agents: tuple[str, ...]
    since: float


class RunRow(Struct):
    run_id: str
    agent: str
    owner: str | None
    requester: str | None
    status: RunStatus
    reason: StopReason | None
    limit: str | None
    started_at: float
    updated_at: float
    expires_at: float | None
    prompt: str
    budget: Budget | None
    usage: Usage | None
    host: Host | None
    conversation: str | None
    reference: str | None
    agent_digest: str | None
    tool: str | None
    step: Step | None
    stopping: bool
    unknown_effects: int
    settled_effects: int


class Outcome(Struct):
    detail: str
    output: Any
    effects: list[Effect]
    pending: list[PendingCall]
    abandoned: list[str]
    agent: str


class Run(RunRow):
    outcome: Outcome | None
    effects_so_far: list[Effect] | None


class RunPage(Struct):
    runs: list[RunRow]
    next: str | None


class Approval(Struct):
    run: RunRow
    pending: list[PendingCall]
    prompt: str
    steps: list[dict[str, Any]]
    since: float


class ApprovalPage(Struct):
    approvals: list[Approval]
    next: str | None


class File(Struct):
    """An image, or a PDF with its `name`. `data` is null unless it was asked for."""

    media_type: str
    name: str | None
    size: int
    data: bytes | None


class StoredMessage(Struct):
    index: int
    role: Literal["user", "assistant", "tool"]
    content: str
    calls: tuple[ToolCall, ...]
    call_id: str | None
    failed: bool
    notice: bool
    files: list[File]


class Conversation(Struct):
    """`run_id` is its latest run. While that is open it is `busy`, and lacks its messages."""

    conversation: str
    owner: str | None
    requester: str | None
    run_id: str
    busy: bool
    messages: list[StoredMessage]
    next: str | None


class UnknownEffect(Struct):
    """`arguments` is JSON text."""

    run_id: str
    call_id: str
    tool: str
    arguments: str


class Erasure(Struct):
    runs: int
    conversations: int
    unknown: list[UnknownEffect]


class UnsettledPage(Struct):
    effects: list[UnsettledEffect]
    next: str | None


class Halts(Struct):
    halts: list[Halt]


class Agent(Struct):
    name: str
    model: str
    budget: Budget
    running: int
    paused: int
    starts_per_minute: int
    digest: str
    tools: list[str]


class Agents(Struct):
    agents: list[Agent]


class Stops(Struct):
    since: float
    bucket_seconds: float
    buckets: list[dict[str, int]]


class Identity(Struct):
    name: str
    roles: list[str]
    owner: str | None
    every_owner: bool


class Accepted(Struct):
    run_id: str


class Cancelled(Struct):
    cancelled: int


class Health(Struct):
    status: Literal["ok"]


class Problem(Struct, omit_defaults=True):
    type: str
    title: str
    status: int
    detail: str
    code: str
    run_id: str | None = None


encode = msgspec.json.Encoder().encode
