"""What a person can say about a pending call."""

from typing import Any

from msgspec import Struct
from msgspec.structs import force_setattr


def require_name(by: object) -> None:
    if not isinstance(by, str) or not by.strip() or not by.isprintable():
        raise ValueError(f"`by` must name the person who decided, not {by!r}")


class _Decision(Struct, frozen=True, tag=str.lower):
    call_id: str


class Approve(_Decision, frozen=True, kw_only=True):
    """Let a pending call run: as it is, or with `arguments` in place of its own."""

    by: str
    roles: tuple[str, ...] = ()
    arguments: dict[str, Any] | None = None

    def __post_init__(self) -> None:
        _check_person(self)
        if self.arguments is not None and not isinstance(self.arguments, dict):
            raise TypeError(f"`arguments` must be a dict, not {type(self.arguments).__name__}")


class Decline(_Decision, frozen=True, kw_only=True):
    """Refuse a pending call. That ends the run; with `stop=False` the model is told instead."""

    by: str
    roles: tuple[str, ...] = ()
    reason: str = ""
    stop: bool = True

    def __post_init__(self) -> None:
        _check_person(self)
        force_setattr(self, "stop", bool(self.stop))
        if not isinstance(self.reason, str):
            raise TypeError(f"`reason` must be text, not {type(self.reason).__name__}")


Decision = Approve | Decline


def _check_person(decision: Decision) -> None:
    require_name(decision.by)
    roles: Any = decision.roles
    roles = (roles,) if isinstance(roles, str) else tuple(roles)
    if not all(isinstance(role, str) and role.isprintable() for role in roles):
        raise TypeError(f"`roles` must be printable names, not {roles!r}")
    force_setattr(decision, "roles", roles)
