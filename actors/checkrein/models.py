"""The interface between the runtime and a language model."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Literal

from msgspec import Struct

from checkrein._vocabulary.budget import require_amount
from checkrein._vocabulary.conversation import Message

__all__ = [
    "Model",
    "ModelError",
    "ModelRequest",
    "Price",
    "RawCall",
    "Reply",
    "Tokens",
    "ToolSpec",
]

_ErrorKind = Literal["transient", "permanent", "refused", "overflow", "malformed"]


class Price(Struct, frozen=True, gc=False):
    """Cost per million tokens, in the unit of `Budget.cost`."""

    input: float
    output: float

    def __post_init__(self) -> None:
        require_amount("Price.input", self.input)
        require_amount("Price.output", self.output)


class Tokens(Struct, frozen=True, gc=False):
    """A provider's count for one call: `input` includes cached tokens, `output` reasoning."""

    input: int
    output: int

    def __post_init__(self) -> None:
        require_amount("Tokens.input", self.input, whole=True)
        require_amount("Tokens.output", self.output, whole=True)


class ToolSpec(Struct, frozen=True):
    """A tool as the model sees it. `parameters` is a JSON Schema."""

    name: str
    description: str
    parameters: dict[str, Any]


class ModelRequest(Struct, frozen=True):
    """Everything for one call to a model."""

    messages: Sequence[Message]
    instructions: str = ""
    tools: tuple[ToolSpec, ...] = ()
    """The tools that may be called now: none in the report turn."""
    declared: tuple[ToolSpec, ...] = ()
    """All the agent's tools. Send these, and forbid calls when `tools` is empty."""
    max_tokens: int | None = None
    """The longest reply that the budget can pay for."""
    turn: int = 1
    attempt: int = 1


class RawCall(Struct, frozen=True, gc=False):
    """A tool call as the model wrote it. The runtime parses and validates `arguments`."""

    tool: str
    arguments: str


class Reply(Struct, frozen=True):
    """A model's whole answer to one request."""

    text: str = ""
    calls: Sequence[RawCall] = ()
    tokens: Tokens | None = None
    """Leave it out if the provider did; the runtime then estimates."""
    truncated: bool = False
    """The reply hit its length limit. None of its calls will run."""
    opaque: dict[str, Any] | None = None
    """JSON values to get back as `Message.opaque`, such as reasoning, under a key of your own."""


class ModelError(Exception):
    """A call failed. `kind` tells the runtime what to do next.

    - `transient`: call again after a back-off, or after `retry_after` seconds.
    - `malformed`: the provider rejected the model's own tool call; ask the model to correct it.
    - `permanent`, `refused`, `overflow`: end the run.

    A failed call is charged `tokens` if given. Otherwise it is charged an estimate if it was
    `billed` or streamed any text.
    """

    kind: _ErrorKind = "permanent"
    retry_after: float | None = None
    tokens: Tokens | None = None
    billed: bool = False

    def __init__(
        self,
        message: str,
        *,
        kind: _ErrorKind = "permanent",
        retry_after: float | None = None,
        tokens: Tokens | None = None,
        billed: bool = False,
    ) -> None:
        super().__init__(message)
        self.kind = kind
        self.retry_after = retry_after
        self.tokens = tokens
        self.billed = billed


class Model(ABC):
    """A language model, shared by many runs. Subclass it and write `reply`."""

    name: str = "model"
    price: Price | None = None
    retries: int = 2
    """How often the runtime repeats a call that failed with a transient error."""

    @abstractmethod
    async def reply(self, request: ModelRequest, on_text: Callable[[str], None]) -> Reply:
        """Make one attempt, passing text to `on_text` as it arrives, or raise `ModelError`."""

    async def aclose(self) -> None:  # noqa: B027
        """Let go of idle connections. Called as each `Runtime` closes; later calls still work."""
