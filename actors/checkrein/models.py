"""The interface between the runtime and a language model."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Literal

from msgspec import Struct

from checkrein._vocabulary.budget import require_amount
from checkrein._vocabulary.conversation import Message
from checkrein._vocabulary.listener import Listener

__all__ = [
    "Fallback",
    "Model",
    "ModelError",
    "ModelRequest",
    "Price",
    "Rate",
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
    cached: float | None = None
    """For input read from the provider's cache. By default, as `input`."""
    cache_written: float | None = None
    """For input written to it. By default, as `input`."""
    above: "tuple[int, Price] | None" = None
    """The price of a whole call whose input has more than so many tokens."""

    def __post_init__(self) -> None:
        require_amount("Price.input", self.input)
        require_amount("Price.output", self.output)
        for name in "cached", "cache_written":
            if (rate := getattr(self, name)) is not None:
                require_amount(f"Price.{name}", rate)
        match self.above:
            case None | (int(), Price()):
                pass
            case other:
                raise TypeError(f"Price.above must be (tokens, Price), not {other!r}")

    def of(self, tokens: "Tokens") -> float:
        """What a call with these counts costs."""
        if self.above is not None and tokens.input > self.above[0]:
            return self.above[1].of(tokens)
        cost = (tokens.input - tokens.cached - tokens.cache_written) * self.input
        for count, rate in (tokens.cached, self.cached), (tokens.cache_written, self.cache_written):
            cost += count * (self.input if rate is None else rate)
        return (cost + tokens.output * self.output) / 1e6


class Rate(Struct, frozen=True, gc=False):
    """A provider's quota: at most so many requests, and so many tokens, in any `seconds`."""

    requests: int | None = None
    tokens: int | None = None
    """Input and output together."""
    seconds: float = 60

    def __post_init__(self) -> None:
        if self.requests is None and self.tokens is None:
            raise ValueError("A Rate needs requests, tokens or both")
        for name in "requests", "tokens":
            if (most := getattr(self, name)) is not None:
                require_amount(f"Rate.{name}", most, whole=True, least=1)
        require_amount("Rate.seconds", self.seconds, least=0.001)


class Tokens(Struct, frozen=True, gc=False):
    """A provider's count for one call: `input` includes cached tokens, `output` reasoning."""

    input: int
    output: int
    cached: int = 0
    """The part of `input` that was read from the provider's cache."""
    cache_written: int = 0
    """The part of `input` that was written to it."""

    def __post_init__(self) -> None:
        for name in self.__struct_fields__:
            require_amount(f"Tokens.{name}", getattr(self, name), whole=True)
        if self.cached + self.cache_written > self.input:
            raise ValueError(f"Tokens.input must include the cached tokens: {self}")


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
    output_schema: dict[str, Any] | None = None
    """The JSON Schema that an answer must match. The model has been told it in a message."""
    summarising: bool = False
    """The runtime asks for a summary of the conversation, to make room in the context."""
    scratch: dict[Any, Any] | None = None
    """For the model's own use, such as encoded messages. It lasts until the run next stops."""
    on_reasoning: Callable[[str], None] = Listener()
    """Pass it the model's reasoning as that arrives, for those who watch the run."""


class RawCall(Struct, frozen=True, gc=False):
    """A tool call as the model wrote it. The runtime parses and validates `arguments`."""

    tool: str
    arguments: str


class Reply(Struct, frozen=True, gc=False):
    """A model's whole answer to one request."""

    text: str = ""
    calls: Sequence[RawCall] = ()
    tokens: Tokens | None = None
    """Leave it out if the provider did; the runtime then estimates."""
    truncated: bool = False
    """The reply hit its length limit. None of its calls will run."""
    opaque: dict[str, Any] | None = None
    """JSON values to get back as `Message.opaque`, such as reasoning, under a key of your own."""
    retry_after: float | None = None
    """The provider says that its quota is now used up. No call starts for so many seconds."""


class ModelError(Exception):
    """A call failed. `kind` tells the runtime what to do next.

    - `transient`: call again after a back-off, or after `retry_after` seconds.
    - `malformed`: the provider rejected the model's own tool call; ask the model to correct it.
    - `permanent`, `refused`, `overflow`: end the run.

    Set `rate_limited` on a transient error that means "too many requests". All the calls to this
    model then slow down, and this one waits for its turn without using a retry.

    A failed call is charged `tokens` if given. Otherwise it is charged an estimate if it was
    `billed` or streamed any text.
    """

    kind: _ErrorKind = "permanent"
    retry_after: float | None = None
    tokens: Tokens | None = None
    billed: bool = False
    rate_limited: bool = False

    def __init__(
        self,
        message: str,
        *,
        kind: _ErrorKind = "permanent",
        retry_after: float | None = None,
        tokens: Tokens | None = None,
        billed: bool = False,
        rate_limited: bool = False,
    ) -> None:
        super().__init__(message)
        self.kind = kind
        self.retry_after = retry_after
        self.tokens = tokens
        self.billed = billed
        self.rate_limited = rate_limited


class Model(ABC):
    """A language model, shared by many runs. Subclass it and write `reply`."""

    name: str = "model"
    provider: str = ""
    """Who serves it, as OpenTelemetry's `gen_ai.provider.name`."""
    price: Price | None = None
    context_window: int | None = None
    """The tokens that it can take. If known, a conversation is shortened before it overflows."""
    retries: int = 2
    """How often the runtime repeats a call that failed with a transient error."""
    rate: Rate | None = None
    """A known quota, read at the first call. The calls to this object queue to stay within it."""

    @abstractmethod
    async def reply(self, request: ModelRequest, on_text: Callable[[str], None]) -> Reply:
        """Make one attempt, passing text to `on_text` as it arrives, or raise `ModelError`."""

    async def aclose(self) -> None:  # noqa: B027
        """Let go of idle connections. Called as each `Runtime` closes; later calls still work."""


class Fallback(Model):
    """Each turn goes to the first model, and to the next when one has failed for good.

    A model's own `retries` come first, and each attempt is traced and charged at its model's price.
    A refusal is not passed on.
    """

    def __init__(self, *models: Model) -> None:
        if len(models) < 2 or not all(isinstance(model, Model) for model in models):
            raise TypeError("Fallback takes two or more models, one per argument")
        self.models: tuple[Model, ...] = tuple(
            inner
            for model in models
            for inner in (model.models if isinstance(model, Fallback) else [model])
        )
        self.name = self.models[0].name

    async def reply(self, request: ModelRequest, on_text: Callable[[str], None]) -> Reply:
        raise ModelError("A Fallback must be the agent's own model. Wrap the models inside it")
