"""Long work that is no step of a run, with a pass of the event loop between its slices (G3)."""

from typing import TypeVar

from anyio.lowlevel import checkpoint

from checkrein._loop.scanning import Work
from checkrein._vocabulary import limits

T = TypeVar("T")


async def in_slices(work: Work[T]) -> T:
    spent = 0
    try:
        while True:
            if (spent := spent + next(work)) >= limits.SLICE_CHARS:
                spent = 0
                await checkpoint()
    except StopIteration as done:
        return done.value  # type: ignore[no-any-return]
