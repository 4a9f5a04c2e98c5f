"""What all the actors of one runtime share: a clock, timers, threads and tasks."""

import contextvars
from collections.abc import Awaitable, Callable

from checkrein._kernel.backend import Backend
from checkrein._kernel.threads import Threads
from checkrein._kernel.timers import Timers


class Kernel:
    def __init__(self, cleanup: float) -> None:
        self.backend = Backend()
        self.clock = self.backend.clock
        self.timers = Timers(self.backend)
        self.threads = Threads(self.backend.call_soon)
        self.cleanup = cleanup
        """The seconds that cancelled code has to unwind."""
        self.tasks: dict[object, None] = {}
        self.closing = self.closed = False

    def spawn(self, chore: Callable[[], Awaitable[None]]) -> None:
        """Run a chore, which must not raise, in a task that no caller's cancellation reaches."""

        async def tracked() -> None:
            try:
                await chore()
            finally:
                self.forget(task)

        task = self.backend.spawn(tracked, contextvars.Context())
        self.adopt(task)

    def adopt(self, task: object) -> None:
        """Keep a task alive, and wait for it at shutdown."""
        self.tasks[task] = None

    def forget(self, task: object) -> None:
        del self.tasks[task]
        if self.closing and not self.tasks:
            self.timers.wake()

    def begin_closing(self) -> None:
        self.closing = True
        self.timers.wake()

    def close(self) -> None:
        self.closed = True
        self.threads.close()
