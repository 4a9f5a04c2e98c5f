"""Writes what no run waits for: events between a run's own writes, and endings that failed."""

import logging

from checkrein._actors.mailbox import Actor
from checkrein._actors.run import RunActor
from checkrein._actors.supervisor import Supervisor
from checkrein._actors.waiting import for_the_log, timely
from checkrein._loop import protocol as p
from checkrein._vocabulary import limits
from checkrein.stores import Store, Write

_log = logging.getLogger("checkrein")
_BATCH = 1_000
_LONGEST_BACK_OFF = 5.0


class LedgerWriter(Actor[p.Unwritten | p.WriteAgain | p.Flush]):
    """Events wait in their run's trace, so this keeps only a note of which runs have some."""

    def __init__(self, supervisor: Supervisor, store: Store, unstored: set[str]) -> None:
        super().__init__()
        self._supervisor, self._store = supervisor, store
        self._unstored = unstored
        self._runs: dict[RunActor, None] = {}
        self._failed: list[Write] = []
        self._scheduled = False
        self._wait = limits.FLUSH_SECONDS

    def receive(self, message: p.Unwritten | p.WriteAgain | p.Flush) -> None:
        if isinstance(message, p.Flush):
            return self._supervisor.spawn(self._flush_and_go_on)
        if isinstance(message, p.Unwritten):
            self._runs[message.run] = None
        elif len(self._failed) < limits.WRITES_TO_RETRY:
            self._failed.append(message.write)
        else:
            _log.error("Too many failed writes; dropped one of run %r", message.write.run_id)
        return self._schedule()

    async def flush(self) -> None:
        runs, self._runs = list(self._runs), {}
        owners = [(run, write) for run in runs if (write := run.hold.unwritten(run)) is not None]
        try:
            while self._failed:
                await timely(self._store.write(batch := self._failed[:_BATCH]))
                del self._failed[: len(batch)]
                self._unstored.difference_update(write.run_id for write in batch)
            while owners:
                receipts = await timely(self._store.write([w for _, w in owners[:_BATCH]]))
                for (run, write), receipt in zip(owners, receipts, strict=False):
                    run.hold.written(run, write, receipt)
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
            self._supervisor.timers.send_at(self._supervisor.clock() + self._wait, self, p.Flush())
