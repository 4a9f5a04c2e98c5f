"""Long text is redacted in slices, with a pass of the event loop between them (G3)."""

from collections import deque

from anyio.lowlevel import checkpoint

from checkrein._kernel.kernel import Kernel
from checkrein._kernel.mailbox import Actor
from checkrein._loop.protocol import NextSlice
from checkrein._run.actor import RunActor
from checkrein._vocabulary import limits

_NEXT = NextSlice()


class SliceScheduler(Actor[RunActor]):
    """Runs take turns: about one slice in each pass of the event loop."""

    def __init__(self, kernel: Kernel) -> None:
        super().__init__()
        self._kernel = kernel
        self._waiting: deque[RunActor] = deque()

    def receive(self, run: RunActor) -> None:
        if not self._waiting:
            self._kernel.spawn(self._serve)
        self._waiting.append(run)

    async def _serve(self) -> None:
        spent = 0
        while self._waiting:
            if spent >= limits.SLICE_CHARS:
                spent = 0
                await checkpoint()
            run = self._waiting[0]
            assert run.machine.queue is not None
            run.post(_NEXT)
            spent += run.machine.queue.spent
            self._waiting.popleft()
