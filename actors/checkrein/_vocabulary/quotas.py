"""A cap on a business quantity, such as the cents refunded in a day. See docs/controls.md."""

from collections.abc import Callable
from decimal import Decimal
from hashlib import blake2b
from typing import Any, Literal

from msgspec import Struct

from checkrein._vocabulary.budget import period_of, require_amount


class Quota(Struct, frozen=True):
    """What all of one owner's calls to a tool may add up to, on every host of the store."""

    limit: float
    amount: Callable[[dict[str, Any]], float | Decimal] | None = None
    """A quick function from a call's arguments to what it counts for. By default, 1."""
    seconds: float | None = None
    """It starts afresh at each multiple of this in Unix time: 86,400 is a day in UTC."""
    per: Callable[[dict[str, Any]], str | int] | None = None
    """A quick function from the arguments to a key, such as a customer. Each key has the limit."""
    name: str | None = None
    """Quotas with the same name and `seconds` draw on one account. By default, the tool's name."""
    over: Literal["ask", "refuse"] = "ask"
    """Whether a call that does not fit is put to a person, or refused."""

    def __post_init__(self) -> None:
        require_amount("Quota.limit", self.limit)
        if self.seconds is not None:
            require_amount("Quota.seconds", self.seconds, least=1)
        for label, function in ("amount", self.amount), ("per", self.per):
            if function is not None and not callable(function):
                raise TypeError(f"Quota.{label} must be a function of a call's arguments")
        name = self.name
        if not (name is None or (isinstance(name, str) and len(name) <= 64 and name.isprintable())):
            raise ValueError("Quota.name must be at most 64 printable characters")
        if self.over not in ("ask", "refuse"):
            raise ValueError(f"Quota.over must be 'ask' or 'refuse', not {self.over!r}")

    def _amount(self, arguments: dict[str, Any]) -> float:
        amount = 1 if self.amount is None else self.amount(arguments)
        amount = float(amount) if isinstance(amount, Decimal) else amount
        require_amount("its amount", amount)
        return float(amount)

    def _account(self, tool: str, owner: str | None, arguments: dict[str, Any], now: float) -> str:
        """The format's version comes first."""
        shared = f"quota 1\t{self.name or tool}\t{owner or ''}\t{period_of(self.seconds, now)}\t"
        if self.per is None:
            return shared
        if not isinstance(key := self.per(arguments), str | int):
            raise TypeError(f"per must give text or a whole number, not {type(key).__name__}")
        return shared + blake2b(f"{shared}{key}".encode(), digest_size=16).hexdigest()
