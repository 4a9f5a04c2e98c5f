"""Writes what no run waits for: events between a run's own writes, and endings that failed."""

import logging

from msgspec import Struct

from checkrein._kernel.kernel import Kernel
from checkrein._kernel.mailbox import Actor
from checkrein._run.actor import RunActor
from checkrein._run.upward import Ended, Unwritten, WriteLater
from checkrein._vocabulary import limits
from checkrein._workers.waiting import for_the_log, timely
from checkrein.stores import Store, Write

_log = logging.getLogger("checkrein")
_BATCH = 1_000
_LONGEST_BACK_OFF = 5.0


class Flush(Struct, frozen=True):
    pass


_Message = Unwritten | Ended | WriteLater | Flush


class LedgerWriter(Actor[_Message]):
    """Events wait in their run's trace, so this keeps only a note of which runs have some."""

    def __init__(self, kernel: Kernel, store: Store) -> None:
        super().__init__()
        self._kernel, self._store = kernel, store
        self.unstored: set[str] = set()
        """Runs that have ended here, which the store may not know yet."""
        self._runs: dict[RunActor, None] = {}
        self._failed: list[Write] = []
        self._scheduled = False
        self._wait = limits.FLUSH_SECONDS

    def receive(self, message: _Message) -> None:
        if isinstance(message, Flush):
            self._kernel.spawn(self._flush_and_go_on)
        elif isinstance(message, Ended):
            (self.unstored.discard if message.is_stored else self.unstored.add)(message.run_id)
        elif isinstance(message, Unwritten):
            self._runs[message.run] = None
            self._schedule()
        else:
            self.unstored.add(message.write.run_id)
            if len(self._failed) < limits.WRITES_TO_RETRY:
                self._failed.append(message.write)
            else:
                _log.error("Too many failed writes; dropped one of run %r", message.write.run_id)
            self._schedule()

    async def flush(self) -> None:
        runs, self._runs = list(self._runs), {}
        owners = [(run, write) for run in runs if (write := run.cursor.unwritten(run)) is not None]
        try:
            while self._failed:
                await timely(self._store.write(batch := self._failed[:_BATCH]))
                del self._failed[: len(batch)]
                self.unstored.difference_update(write.run_id for write in batch)
            while owners:
                receipts = await timely(self._store.write([w for _, w in owners[:_BATCH]]))
                for (run, write), receipt in zip(owners, receipts, strict=False):
                    run.cursor.written(run, write, receipt)
                del owners[:_BATCH]
        except Exception as error:
            if self._wait == limits.FLUSH_SECONDS:
                _log.error("Could not write to the ledger: %s", for_the_log(error))
            self._wait = min(self._wait * 2, _LONGEST_BACK_OFF)
            self._runs.update(dict.fromkeys(run for run, _ in owners))
        else:
            self._wait = limits.FLUSH_SECONDS

    async def _flush_and_go_on(self) -> None:
        await self.flush()
        self._scheduled = False
        if self._runs or self._failed:
            self._schedule()

    def _schedule(self) -> None:
        if not self._scheduled:
            self._scheduled = True
            self._kernel.timers.send_at(self._kernel.clock() + self._wait, self, Flush())
