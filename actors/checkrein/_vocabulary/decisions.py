"""What a person can say about a pending call."""

from typing import Any

from msgspec import Struct


def require_name(by: object) -> None:
    if not isinstance(by, str) or not by.strip():
        raise ValueError(f"`by` must name the person who decided, not {by!r}")


class _Decision(Struct, frozen=True, tag=str.lower):
    call_id: str


class Approve(_Decision, frozen=True, kw_only=True):
    """Let a pending call run: as it is, or with `arguments` in place of its own."""

    by: str
    arguments: dict[str, Any] | None = None

    def __post_init__(self) -> None:
        require_name(self.by)
        if self.arguments is not None and not isinstance(self.arguments, dict):
            raise TypeError(f"`arguments` must be a dict, not {type(self.arguments).__name__}")


class Decline(_Decision, frozen=True, kw_only=True):
    """Refuse a pending call. That ends the run; with `stop=False` the model is told instead."""

    by: str
    reason: str = ""
    stop: bool = True

    def __post_init__(self) -> None:
        require_name(self.by)
        if not isinstance(self.reason, str):
            raise TypeError(f"`reason` must be text, not {type(self.reason).__name__}")


Decision = Approve | Decline
