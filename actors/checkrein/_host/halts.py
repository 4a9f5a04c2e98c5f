"""The halts in force, as this host last read them from the store (G9).

A read is good for `HALT_SECONDS`, and whoever makes or lifts a halt waits that long before saying
so. After that no host admits a run by an older read, and yet most runs need no read of their own.
"""

import math
from collections.abc import Sequence
from contextlib import suppress

import anyio

from checkrein._host.supervisor import Supervisor
from checkrein._kernel.kernel import Kernel
from checkrein._run.upward import cancel_for
from checkrein._vocabulary import limits
from checkrein._vocabulary.halts import Halt, Halted
from checkrein._workers.waiting import timely
from checkrein.stores import Store


class HaltBoard:
    def __init__(self, kernel: Kernel, supervisor: Supervisor, store: Store) -> None:
        self._clock, self._supervisor, self._store = kernel.clock, supervisor, store
        self._reading = anyio.Lock(fast_acquire=True)
        self._good_until = -math.inf
        self.in_force: Sequence[Halt] = ()

    @property
    def is_stale(self) -> bool:
        return self._clock() >= self._good_until

    async def catch_up(self) -> None:
        """Those who ask together share one read."""
        asked_at = self._clock()
        if self.is_stale:
            async with self._reading:
                if asked_at >= self._good_until:
                    good_until = self._clock() + limits.HALT_SECONDS
                    self.adopt(await self._read())
                    self._good_until = good_until

    async def _read(self) -> list[Halt]:
        """What this host makes or lifts meanwhile is newer than the answer."""
        before = set(self.in_force)
        found = await timely(self._store.halts())
        lifted = before.difference(self.in_force)
        made = [halt for halt in self.in_force if halt not in before]
        return [halt for halt in dict.fromkeys(found + made) if halt not in lifted]

    async def try_to_catch_up(self) -> None:
        """An outage keeps no run from starting. The store still refuses its effects later."""
        with anyio.move_on_after(limits.HALT_READ_SECONDS), suppress(Exception):
            await self.catch_up()

    def adopt(self, halts: Sequence[Halt]) -> None:
        """The store has cancelled the runs that it knew of. Some here may be newer."""
        new, self.in_force = set(halts).difference(self.in_force), halts
        for run in self._supervisor.runs() if new else ():
            halt = next((h for h in new if h.stops(run.state.agent, run.owner)), None)
            if halt is not None and not run.is_parked:
                run.cancel(cancel_for(halt))

    def stopping(self, agent: str, owner: str | None) -> Halt | None:
        return next((halt for halt in self.in_force if halt.stops(agent, owner)), None)

    def require_none(self, agent: str, owner: str | None) -> None:
        if self.in_force and (halt := self.stopping(agent, owner)) is not None:
            raise Halted(halt)
