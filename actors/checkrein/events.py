"""The events of a run's trace. Each has `at`, in Unix time, and encodes with a `type` tag."""

import re
from typing import Any, Literal

from msgspec import Struct

from checkrein._vocabulary.budget import Budget, Limit, Usage
from checkrein._vocabulary.conversation import ToolCall
from checkrein._vocabulary.reasons import StopReason

__all__ = [
    "ApprovalDecided",
    "ApprovalRequested",
    "BudgetExceeded",
    "CancelRequested",
    "Compacted",
    "EffectSettled",
    "Event",
    "HookFailed",
    "HookVerdict",
    "InputReceived",
    "InputRequested",
    "Instructed",
    "LoopStalled",
    "ModelCalled",
    "ModelFailed",
    "ModelReplied",
    "ModelWaited",
    "Notice",
    "ReasoningDelta",
    "RunRecovered",
    "RunResumed",
    "RunStarted",
    "RunStopped",
    "SubAgentEvent",
    "TextDelta",
    "Told",
    "ToolFinished",
    "ToolProgress",
    "ToolStarted",
    "is_live_only",
]


class _Event(
    Struct, frozen=True, gc=False, tag=lambda name: re.sub(r"\B(?=[A-Z])", "_", name).lower()
):
    at: float


class RunStarted(_Event, frozen=True):
    agent: str
    prompt: str
    owner: str | None
    budget: Budget
    requester: str | None
    reference: str | None = None
    conversation: str | None = None
    agent_digest: str = ""
    """`Agent.digest`, which tells one deploy from another. Runs of 0.1 have none."""
    fingerprint: str | None = None
    """Tells a repeat of the request that began the run from another with the same `run_id`."""
    call: ToolCall | None = None
    """The one call of a run that `Runtime.call` began."""
    agent_budget: Budget | None = None
    """The agent's own, if the run was started with a `budget` in its place."""


class RunResumed(_Event, frozen=True):
    """Every pending call has a decision or an answer, and the run goes on."""

    agent_digest: str = ""


class RunRecovered(_Event, frozen=True):
    """The run's host was lost, and another has taken it over: to go on with it, or to end it."""

    agent_digest: str = ""


class BudgetExceeded(_Event, frozen=True):
    """A limit of the agent's observe-only budget would have stopped the run here."""

    limit: Limit | Literal["tool_retries"]
    allowed: float


class Instructed(_Event, frozen=True):
    """The agent's `instructions` function gave this text, which the run keeps."""

    text: str


class Told(_Event, frozen=True):
    """`Run.tell` was heard."""

    text: str


class Notice(_Event, frozen=True):
    """The runtime added a message of its own to the conversation."""

    kind: Literal["limits", "output", "warning", "report", "nudge", "correction"]
    text: str


class Compacted(_Event, frozen=True):
    """The conversation was shortened, to fit the model's context."""

    cleared: int
    """How many tool results were cleared or cut."""
    summarised: int
    """How many messages gave way to a summary, which is the reply just before this event."""


class ModelCalled(_Event, frozen=True):
    turn: int
    attempt: int
    model: str
    provider: str = ""


class ModelWaited(_Event, frozen=True):
    """An attempt has waited for its turn under the model's rate limit. The wait is over."""

    turn: int
    attempt: int
    model: str
    seconds: float
    rate_limited: bool
    """The provider had just refused it. Otherwise it was held back before it was sent."""


class TextDelta(_Event, frozen=True):
    """A piece of a reply, as it streams. Only live readers get these; the trace has it whole."""

    turn: int
    attempt: int
    text: str


class ReasoningDelta(_Event, frozen=True):
    """A piece of the model's reasoning, as it streams. Only live readers get these."""

    turn: int
    attempt: int
    text: str


class ModelReplied(_Event, frozen=True):
    turn: int
    attempt: int
    text: str
    calls: tuple[ToolCall, ...]
    tokens: int
    cost: float
    estimated: bool
    call_shaped: bool
    """The text looks like a tool call. It was not run."""
    input_tokens: int = 0
    """The part of `tokens` that was input."""
    cached_tokens: int = 0
    cache_written_tokens: int = 0
    truncated: bool = False
    """The reply hit its length limit."""


class ModelFailed(_Event, frozen=True):
    """An attempt gave no usable reply. Discard the text that it streamed."""

    turn: int
    attempt: int
    error: str
    tokens: int
    cost: float
    input_tokens: int = 0
    cached_tokens: int = 0
    cache_written_tokens: int = 0
    refused: bool = False
    """The model refused, or the provider's content filter withheld the reply."""


class HookVerdict(_Event, frozen=True):
    """A hook returned something other than `None`."""

    point: str
    hook: str
    verdict: str
    detail: str
    call_id: str | None


class HookFailed(_Event, frozen=True):
    """A hook raised, or was interrupted before it gave a verdict."""

    hook: str
    error: str


class ApprovalRequested(_Event, frozen=True):
    call_id: str
    tool: str
    arguments: dict[str, Any]
    reason: str
    preview: str | None = None


class ApprovalDecided(_Event, frozen=True):
    call_id: str
    tool: str
    arguments: dict[str, Any]
    """What the person was shown."""
    approved: bool
    by: str
    roles: tuple[str, ...]
    edited: dict[str, Any] | None
    """What the person put in place of `arguments`."""
    reason: str


class InputRequested(_Event, frozen=True):
    """A tool returned `Wait`."""

    call_id: str
    tool: str
    arguments: dict[str, Any]
    reason: str
    due_at: float | None
    is_question: bool = True


class InputReceived(_Event, frozen=True):
    """A wait is over. The answer is in `ToolFinished`, once the hooks have seen it."""

    call_id: str
    tool: str
    by: str | None
    """Who answered, or `None` if the timer ran out."""
    fingerprint: str | None = None
    """That of the `Answer`."""


class ToolStarted(_Event, frozen=True):
    """A call was sent to the executor. `ToolFinished` says whether it really began."""

    call_id: str
    tool: str
    arguments: dict[str, Any]
    effect: bool
    attempt: int
    approved_by: str | None


class ToolProgress(_Event, frozen=True):
    """What a running call says of how far it has got. Only live readers get these."""

    call_id: str
    tool: str
    text: str


class ToolFinished(_Event, frozen=True):
    """A call, or one attempt at it, has its result."""

    call_id: str
    tool: str
    status: Literal["ok", "failed", "unknown", "not_run"]
    result: str


class EffectSettled(_Event, frozen=True):
    """A person, or the tool's `verify` function, found out what became of an unknown effect."""

    call_id: str
    tool: str
    applied: bool
    by: str


class SubAgentEvent(_Event, frozen=True):
    """An event of the sub-agent that answers a call. Approvals and inputs come unwrapped."""

    call_id: str
    agent: str
    event: "Event"
    handoff: bool = False
    """The sub-agent has been handed the conversation, so its answer is the run's."""


class LoopStalled(_Event, frozen=True):
    """The named tool, hook or model held the event loop without yielding."""

    name: str
    seconds: float


class CancelRequested(_Event, frozen=True):
    by: str
    reason: str


class RunStopped(_Event, frozen=True):
    """The run paused or ended."""

    reason: StopReason
    limit: Limit | None
    detail: str
    usage: Usage


Event = (
    RunStarted
    | RunResumed
    | RunRecovered
    | BudgetExceeded
    | Instructed
    | Told
    | Notice
    | Compacted
    | ModelCalled
    | TextDelta
    | ReasoningDelta
    | ModelReplied
    | ModelFailed
    | ModelWaited
    | HookVerdict
    | HookFailed
    | ApprovalRequested
    | ApprovalDecided
    | InputRequested
    | InputReceived
    | ToolStarted
    | ToolProgress
    | ToolFinished
    | EffectSettled
    | SubAgentEvent
    | LoopStalled
    | CancelRequested
    | RunStopped
)


def is_live_only(event: Event) -> bool:
    """Whether it is left out of the trace, and so has no number there."""
    while type(event) is SubAgentEvent:
        event = event.event
    return type(event) in (TextDelta, ReasoningDelta, ToolProgress)
