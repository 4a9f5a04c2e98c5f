"""How a run stopped, and what it left behind."""

from typing import TYPE_CHECKING, Any, Generic, Literal

from msgspec import Struct

from checkrein._vocabulary.budget import Limit, Usage
from checkrein._vocabulary.conversation import Message
from checkrein._vocabulary.reasons import StopReason
from checkrein.events import Event

if TYPE_CHECKING:
    from typing_extensions import TypeVar

    Output = TypeVar("Output", default=str, covariant=True)
else:
    from typing import TypeVar

    Output = TypeVar("Output", covariant=True)

EffectStatus = Literal["applied", "failed", "unknown"]


class Effect(Struct, frozen=True):
    """One attempt to change the world."""

    tool: str
    status: EffectStatus
    call_id: str
    arguments: dict[str, Any]
    key: str
    """The attempt's key in the store's effect journal."""


class UnsettledEffect(Struct, frozen=True):
    """An effect that an ended run left unknown. `Runtime.settle` records what became of it."""

    run_id: str
    call_id: str
    tool: str
    arguments: dict[str, Any]
    agent: str
    owner: str | None
    started_at: float
    """That of its run."""


class PendingCall(Struct, frozen=True):
    """A call that waits. A decision or an answer names it by `id`."""

    id: str
    tool: str
    arguments: dict[str, Any]
    reason: str
    path: tuple[str, ...] = ()
    """The sub-agent tools that lead to the call, from the outermost in."""
    kind: Literal["approval", "input"] = "approval"
    """An approval takes `Approve` or `Decline`, and an input takes `Answer`."""
    due_at: float | None = None
    """When an input's timer runs out, in Unix time."""
    preview: str | None = None
    """For an approval: what the call would do, if its tool has a `preview` function."""


class Outcome(Struct, Generic[Output], frozen=True):
    """The one result of a stretch of a run."""

    run_id: str
    reason: StopReason
    limit: Limit | None
    """The budget that ran out, if one did."""
    detail: str
    output: Output | None
    """The model's answer. If that is plain text, also its report when a budget ran out."""
    messages: list[Message]
    usage: Usage
    effects: list[Effect]
    pending: list[PendingCall]
    abandoned: list[str]
    """Names of the tools, hooks and models that were still running when the run gave up on them."""
    trace: list[Event]
    persisted: bool
    """Whether the store had saved this stop when the outcome went out."""
    agent: str = ""
    """Who gave `output`: the run's agent, or the one that it handed the conversation to."""
