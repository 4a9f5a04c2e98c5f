"""Who may decide on a pending call. Give the rules to `Agent(approvers=[...])`; all must agree."""

from collections.abc import Awaitable, Callable, Iterable

from msgspec import Struct

from checkrein._outcome import PendingCall
from checkrein._vocabulary.decisions import Approve, Decline

__all__ = ["Request", "Rule", "not_requester", "owner", "role"]


class Request(Struct, frozen=True):
    """What a rule is shown. Your application vouches for `decision.by` and `decision.roles`."""

    decision: Approve | Decline
    call: PendingCall
    run_id: str
    owner: str | None
    requester: str | None


Rule = Callable[[Request], bool | Awaitable[bool]]
"""Only `True` allows the decision. A rule runs on the event loop, so make a slow one async."""


def role(*roles: str, tools: Iterable[str] | None = None) -> Rule:
    """The person must have one of these roles: for any call, or only for calls to `tools`."""
    if not roles or not all(isinstance(name, str) for name in roles):
        raise TypeError("approvers.role takes one or more role names")
    covered = None if tools is None else frozenset([tools] if isinstance(tools, str) else tools)

    def rule(request: Request) -> bool:
        exempt = covered is not None and request.call.tool not in covered
        return exempt or not set(roles).isdisjoint(request.decision.roles)

    rule.__name__ = f"role({', '.join(roles)})"
    return rule


def owner() -> Rule:
    """Only the run's owner may decide."""

    def owner(request: Request) -> bool:
        return request.decision.by == request.owner

    return owner


def not_requester() -> Rule:
    """Whoever asked for the run may decline but not approve.

    That is its `requester`, or else its owner. If it has neither, nobody may approve.
    """

    def not_requester(request: Request) -> bool:
        asker = request.requester or request.owner
        if isinstance(request.decision, Decline):
            return True
        return asker is not None and _plain(request.decision.by) != _plain(asker)

    return not_requester


def _plain(name: str) -> str:
    return name.strip().casefold()
