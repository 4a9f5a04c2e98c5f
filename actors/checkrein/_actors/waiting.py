"""Waiting for the store outside a run."""

import math
import types
from collections.abc import Coroutine, Generator
from contextlib import suppress
from typing import Any, TypeVar

import anyio
from anyio.lowlevel import checkpoint

from checkrein._actors.leash import Interrupted
from checkrein._vocabulary import limits
from checkrein.stores import StoreError

T = TypeVar("T")
_IGNORED_CANCELLATIONS = 100


async def timely(operation: Coroutine[Any, Any, T], seconds: float = limits.CLOSING_SECONDS) -> T:
    with anyio.move_on_after(seconds):
        with suppress(Interrupted):
            return await _insisting(operation)
        await checkpoint()
    raise StoreError(f"The store did not answer within {seconds:g} seconds")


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
