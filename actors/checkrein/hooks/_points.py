"""The six points at which a hook can run, what it is shown and what it may answer."""

from collections.abc import Awaitable, Callable
from typing import Any, Final, Literal, TypeVar

from msgspec import Struct

from checkrein._outcome import PendingCall
from checkrein._tools.signature import is_async, origin, underlying
from checkrein._vocabulary.context import Context
from checkrein._vocabulary.conversation import Document, Image, Message, ToolCall
from checkrein._vocabulary.decisions import Decision
from checkrein._vocabulary.reasons import StopReason
from checkrein.hooks._verdicts import (
    Ask,
    Deny,
    HandOver,
    Redact,
    Replace,
    Retry,
    Rewrite,
    Verdict,
)
from checkrein.models import ModelRequest

Point = Literal[
    "before_model",
    "after_model",
    "before_tool",
    "after_tool",
    "before_state_change",
    "after_state_change",
]
ALLOWED: Final[dict[Point, tuple[type[Verdict], ...]]] = {
    "before_model": (Deny, HandOver),
    "after_model": (Deny, HandOver, Redact, Retry),
    "before_tool": (Deny, HandOver, Ask, Rewrite, Replace),
    "after_tool": (Deny, HandOver, Redact, Retry),
    "before_state_change": (Deny, HandOver),
    "after_state_change": (Deny, HandOver),
}

_Subject = TypeVar("_Subject")
_Function = Callable[[_Subject, Context[Any]], Verdict | Awaitable[Verdict | None] | None]


class ToolResult(Struct, frozen=True):
    """What an `after_tool` hook is shown."""

    call: ToolCall
    content: str
    failed: bool
    images: tuple[Image, ...] = ()
    """They are dropped along with the content if a verdict replaces or withholds it."""
    documents: tuple[Document, ...] = ()
    """So are these."""


class StateChange(Struct, frozen=True):
    """What a state-change hook is shown."""

    kind: Literal["start", "pause", "resume", "end"]
    reason: StopReason | None = None
    """Why the run pauses or ends."""
    prompt: str = ""
    """What the run starts with."""
    decisions: tuple[Decision, ...] = ()
    """Every decision made during the pause that the run resumes from."""
    pending: tuple[PendingCall, ...] = ()
    """What a run that pauses waits for."""


class Hook:
    """What the decorators and ready-made hooks return; give it to `Agent(hooks=[...])`."""

    __slots__ = ()


class FunctionHook(Hook):
    __slots__ = ("function", "is_async", "name", "origin", "point")

    def __init__(self, point: Point, function: _Function[Any]) -> None:
        if not callable(function) or isinstance(function, Hook):
            raise TypeError(f"hooks.{point} takes a plain function, not {function!r}")
        target = underlying(function)
        self.point: Point = point
        self.function = function
        self.origin = origin(function)
        self.is_async = is_async(function)
        self.name: str = getattr(target, "__name__", type(target).__name__)

    def __get__(self, instance: object, owner: type | None = None) -> "FunctionHook":
        bind = getattr(self.function, "__get__", None)
        return self if instance is None or bind is None else type(self)(self.point, bind(instance))

    def __repr__(self) -> str:
        return f"<{self.point} hook {self.name}>"


def before_model(function: _Function[ModelRequest], /) -> Hook:
    """`function(request, ctx)` may return `Deny` or `HandOver`."""
    return FunctionHook("before_model", function)


def after_model(function: _Function[Message], /) -> Hook:
    """`function(reply, ctx)` may return `Deny`, `HandOver`, `Redact` or `Retry`."""
    return FunctionHook("after_model", function)


def before_tool(function: _Function[ToolCall], /) -> Hook:
    """`function(call, ctx)` may return `Deny`, `HandOver`, `Ask`, `Rewrite` or `Replace`."""
    return FunctionHook("before_tool", function)


def after_tool(function: _Function[ToolResult], /) -> Hook:
    """`function(result, ctx)` may return `Deny`, `HandOver`, `Redact` or `Retry`."""
    return FunctionHook("after_tool", function)


def before_state_change(function: _Function[StateChange], /) -> Hook:
    """`function(change, ctx)` may stop a start or a resume with `Deny` or `HandOver`."""
    return FunctionHook("before_state_change", function)


def after_state_change(function: _Function[StateChange], /) -> Hook:
    """`function(change, ctx)` runs once the change is made: after a pause or an end is saved."""
    return FunctionHook("after_state_change", function)
