"""Futures and tasks on either event loop.

The workloads use asyncio's own, which cost less than anyio's and cancel as the peers expect. For
trio, the few methods that they need are written here.
"""

import asyncio
import contextvars
from collections.abc import Callable, Coroutine, Iterable
from importlib import import_module
from typing import Any

Work = Coroutine[Any, Any, Any]
trio: Any = None


class _TrioFuture:
    def __init__(self) -> None:
        self.event = trio.Event()
        self.error: BaseException | None = None

    def __await__(self) -> Any:
        try:
            yield from self.event.wait().__await__()
        finally:
            self.event.set()  # as on asyncio, a cancelled waiter leaves it done

    def set_result(self, _: None) -> None:
        self.event.set()

    def done(self) -> bool:
        return self.event.is_set()


class _TrioTask(_TrioFuture):
    def __init__(self, work: Work) -> None:
        super().__init__()
        self._scope = trio.CancelScope()
        self.cancel = self._scope.cancel
        trio.lowlevel.spawn_system_task(self._run, work, context=contextvars.copy_context())

    async def _run(self, work: Work) -> None:
        with self._scope:
            try:
                await work
            except Exception as error:
                self.error = error
        self.event.set()

    def cancelled(self) -> bool:
        return self._scope.cancelled_caught

    def exception(self) -> BaseException | None:
        return self.error


def run(loop: str, main: Callable[[], Work]) -> Any:
    global trio, sleep, future, spawn
    if loop == "trio":
        trio = import_module("trio")
        sleep, future, spawn = trio.sleep, _TrioFuture, _TrioTask
        return trio.run(main)
    factory = import_module("uvloop").new_event_loop if loop == "uvloop" else None
    with asyncio.Runner(loop_factory=factory) as runner:
        return runner.run(main())


sleep: Callable[[float], Work] = asyncio.sleep
spawn: Callable[[Work], Any] = asyncio.create_task
future: Callable[[], Any] = asyncio.Future


async def wait(tasks: Iterable[Any], seconds: float | None = None) -> list[Any]:
    """Wait for the tasks, and return those that are not done in time."""
    tasks = list(tasks)
    if trio is None:
        return list((await asyncio.wait(tasks, timeout=seconds))[1])
    with trio.move_on_after(float("inf") if seconds is None else seconds):
        for task in tasks:
            if not task.done():
                await task.event.wait()
    return [task for task in tasks if not task.done()]


async def finish(tasks: list[Any]) -> None:
    """Wait for the tasks, and raise the first one's failure."""
    await wait(tasks)
    for task in tasks:
        if error := task.exception():
            raise error
