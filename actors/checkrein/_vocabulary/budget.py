"""What a run may spend, and what it has spent."""

import math
from collections.abc import Callable
from typing import Literal

from msgspec import Struct

Limit = Literal["turns", "tool_calls", "tokens", "cost", "seconds"]


def require_amount(name: str, value: object, *, whole: bool = False, least: float = 0) -> None:
    """Refuse a setting that is not a finite number of at least `least`."""
    if isinstance(value, bool) or not isinstance(value, int if whole else (int, float)):
        raise TypeError(f"{name} must be a {'whole ' if whole else ''}number, not {value!r}")
    if not least <= value < math.inf:
        raise ValueError(f"{name} must be finite and at least {least}, not {value!r}")


def period_of(seconds: float | None, now: float) -> str:
    """Names the period of this length that a Unix time falls in."""
    return f"{float(seconds)}*{int(now // seconds)}" if seconds else ""


class Budget(Struct, frozen=True, gc=False):
    """The limits of one run. `None` lifts a limit."""

    turns: int | None = 25
    tool_calls: int | None = 100
    tokens: int | None = 1_000_000
    cost: float | None = None
    tool_retries: int | None = 2
    seconds: float | None = 600

    def __post_init__(self) -> None:
        for name in self.__struct_fields__:
            if (value := getattr(self, name)) is not None:
                require_amount(f"Budget.{name}", value, whole=name not in ("cost", "seconds"))


class SpendLimit(Struct, frozen=True):
    """What all the runs of one owner may spend together, on every host that shares the store."""

    cost: float | Callable[[str | None], float]
    """The amount, or a quick function from the owner to it."""
    seconds: float | None = None
    """It starts afresh at each multiple of this in Unix time: 86,400 is a day in UTC."""
    name: str = "default"
    """Agents whose limits have the same name and `seconds` draw on one account."""
    reply_tokens: int = 8_192
    """The longest reply. Each call reserves what that would cost."""

    def __post_init__(self) -> None:
        if not callable(self.cost):
            require_amount("SpendLimit.cost", self.cost)
        if self.seconds is not None:
            require_amount("SpendLimit.seconds", self.seconds, least=1)
        require_amount("SpendLimit.reply_tokens", self.reply_tokens, whole=True, least=16)
        if not isinstance(self.name, str) or len(self.name) > 200 or not self.name.isprintable():
            raise ValueError("SpendLimit.name must be at most 200 printable characters")

    def _allowed(self, owner: str | None) -> float:
        cost = self.cost(owner) if callable(self.cost) else self.cost
        require_amount("SpendLimit.cost", cost)
        return cost

    def _account(self, owner: str | None, now: float) -> str:
        period = period_of(self.seconds, now)
        return f"1\t{self.name}\t{owner or ''}\t{period}"  # the format's version comes first


class Usage(Struct, frozen=True, gc=False):
    """What a run spent. `estimated` is true if any token count is ours, not the provider's."""

    turns: int = 0
    tool_calls: int = 0
    tokens: int = 0
    cost: float = 0.0
    seconds: float = 0.0
    estimated: bool = False


class LoopGuard(Struct, frozen=True, gc=False):
    """Acts on a call that comes `repeats` times within `window` calls.

    With `nudge`, that call still runs and the model is warned; without, the run stops at once.
    """

    repeats: int = 3
    window: int = 12
    nudge: bool = True

    def __post_init__(self) -> None:
        require_amount("LoopGuard.repeats", self.repeats, whole=True, least=2)
        require_amount("LoopGuard.window", self.window, whole=True, least=self.repeats)
