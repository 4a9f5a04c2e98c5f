"""Task groups whose failures come out as they are."""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from typing import TypeVar

import anyio
from anyio.abc import TaskGroup

from checkrein_adapters.service import _limits

T = TypeVar("T")
R = TypeVar("R")


@asynccontextmanager
async def task_group() -> AsyncIterator[TaskGroup]:
    """Raises the first failure, and not a group of them."""
    try:
        async with anyio.create_task_group() as group:
            yield group
    except ExceptionGroup as failures:
        first = failures.exceptions[0]
        raise first from first.__cause__


async def each(items: Sequence[T], work: Callable[[T], Awaitable[R]]) -> list[R]:
    """Do the same for many items at once. The results are in order."""
    results: dict[int, R] = {}
    waiting = enumerate(items)

    async def worker() -> None:
        for index, item in waiting:
            results[index] = await work(item)

    async with task_group() as group:
        for _ in range(min(len(items), _limits.CALLS_AT_ONCE)):
            group.start_soon(worker)
    return [results[index] for index in range(len(items))]
