"""Durable runs whose caller was cancelled while it waited in `Runtime.run`.

A timeout means that the run must end. Ctrl-C, or a cancellation that takes the whole `Runtime`
block with it, means that the run must be kept for recovery. The two look alike to the caller, so
the run stands still for a moment, until it is clear whether the block is being left too.
"""

from functools import partial

import anyio

from checkrein._kernel.kernel import Kernel
from checkrein._loop.protocol import Cancel
from checkrein._run.actor import RunActor

CALLER_LEFT = Cancel("", "its caller was cancelled")
_UNWINDING_SECONDS = 0.05
_UNWINDING_PASSES = 10
"""On a busy loop the seconds may be over before any task has had its turn."""


class ForsakenRuns:
    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel
        self._runs: dict[RunActor, None] = {}

    def add(self, run: RunActor) -> None:
        """Any other run is cancelled at once."""
        if not (run.agent.durable and run.host.is_shared):
            run.cancel(CALLER_LEFT)
        elif not self._kernel.closing:
            run.suspend()
            self._runs[run] = None
            self._kernel.spawn(partial(self._cancel_soon, run))

    def close(self, *, interrupted: bool) -> None:
        """The block is being left, and the runs have been sent the shutdown."""
        for run in list(self._runs):
            self._release(run, cancel=not interrupted)

    async def _cancel_soon(self, run: RunActor) -> None:
        await anyio.sleep(_UNWINDING_SECONDS)
        for _ in range(_UNWINDING_PASSES):
            await self._kernel.backend.checkpoint()
        if run in self._runs:
            self._release(run, cancel=True)

    def _release(self, run: RunActor, *, cancel: bool) -> None:
        del self._runs[run]
        if cancel:
            run.cancel(CALLER_LEFT)
        run.drain()
