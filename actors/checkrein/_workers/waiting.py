"""Waiting for the store outside a run."""

import math
import random
import types
from collections.abc import Awaitable, Callable, Coroutine, Generator
from contextlib import suppress
from typing import Any, TypeVar

import anyio
from anyio.lowlevel import checkpoint

from checkrein._kernel.leash import Interrupted
from checkrein._vocabulary import limits
from checkrein.stores import StoreError, StoreUnavailable

T = TypeVar("T")
OUTAGES = (StoreUnavailable, ConnectionError, TimeoutError)
_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 1.0
_IGNORED_CANCELLATIONS = 100


async def timely(operation: Coroutine[Any, Any, T], seconds: float = limits.CLOSING_SECONDS) -> T:
    with anyio.move_on_after(seconds):
        with suppress(Interrupted):
            return await _insisting(operation)
        await checkpoint()
    raise StoreUnavailable(f"The store did not answer within {seconds:g} seconds")


async def patiently(attempt: Callable[[], Awaitable[T]], may_wait: Callable[[float], bool]) -> T:
    """Try again through an outage, for as long as `may_wait(seconds)` allows the next pause."""
    pause = _FIRST_PAUSE
    while True:
        try:
            return await attempt()
        except OUTAGES:
            if not may_wait(pause):
                raise
            await anyio.sleep(pause * random.uniform(0.5, 1))
            if not may_wait(0):
                raise
        pause = min(pause * 2, _LONGEST_PAUSE)


def for_a_while() -> Callable[[float], bool]:
    """The patience of a caller, and of a run that is not durable."""
    limit = anyio.current_time() + limits.CLOSING_SECONDS
    return lambda pause: anyio.current_time() + pause < limit


def for_the_log(error: BaseException) -> str:
    """Only a `StoreError` is known to hold no text from a run."""
    return str(error) if isinstance(error, StoreError) else type(error).__name__


@types.coroutine
def _insisting(operation: Coroutine[Any, Any, T]) -> Generator[Any, Any, T]:
    """`await operation`, except that it cannot go on swallowing cancellation."""
    value: Any = None
    error: BaseException | None = None
    ignored = 0
    while True:
        try:
            waiting_for = operation.send(value) if error is None else operation.throw(error)
        except StopIteration as done:
            result: T = done.value
            return result
        try:
            value, error = (yield waiting_for), None
        except BaseException as thrown:
            value, error = None, thrown
        if error or getattr(value, "error", None):
            ignored += anyio.current_effective_deadline() == -math.inf
            error = Interrupted() if ignored > _IGNORED_CANCELLATIONS else error
