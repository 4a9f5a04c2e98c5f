"""What a run may spend, and what it has spent."""

import math
from typing import Literal

from msgspec import Struct

Limit = Literal["turns", "tool_calls", "tokens", "cost", "seconds"]


def require_amount(name: str, value: object, *, whole: bool = False, least: float = 0) -> None:
    """Refuse a setting that is not a finite number of at least `least`."""
    if isinstance(value, bool) or not isinstance(value, int if whole else (int, float)):
        raise TypeError(f"{name} must be a {'whole ' if whole else ''}number, not {value!r}")
    if not least <= value < math.inf:
        raise ValueError(f"{name} must be finite and at least {least}, not {value!r}")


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
