"""A stretch's hold on its run in the store: its fencing token, and what the ledger has of it."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import anyio
import msgspec

from checkrein._loop import protocol as p
from checkrein._loop.state import Machine, Stage
from checkrein.stores import EffectRecord, Receipt, RunRecord, StoredRun, Write

if TYPE_CHECKING:
    from checkrein._actors.run import RunActor

_encode = msgspec.json.Encoder().encode


class Hold:
    __slots__ = (
        "_machine",
        "_pausing",
        "_results",
        "_written",
        "collided",
        "heard",
        "noted",
        "token",
    )

    def __init__(self, machine: Machine, stored: StoredRun | None) -> None:
        self._machine = machine
        self.noted = self.collided = self._pausing = False
        self._results: Sequence[EffectRecord] = ()
        self.token, self._written = 1, 0
        self.heard: anyio.Event | None = None
        """For a caller that waits until the store has heard of this stretch."""
        if stored is not None:
            self.token, self._written = stored.token, min(stored.events, len(machine.state.trace))
            machine.has_checkpoint = machine.recorded and not machine.state.is_blank
            machine.revision, machine.expires_at = stored.record.revision, stored.record.expires_at

    @property
    def is_stored(self) -> bool:
        return self._written > 0

    def note_news(self, run: "RunActor") -> None:
        if not self.noted and len(self._machine.state.trace) > self._written:
            self.noted = True
            run.host.ledger.post(p.Unwritten(run))

    def write(
        self,
        run: "RunActor",
        record: RunRecord | None = None,
        intent: EffectRecord | None = None,
        results: Sequence[EffectRecord] = (),
    ) -> Write:
        """Each write takes along the events, and each record the results, that may not be in."""
        machine, first = self._machine, self._written
        unsent = machine.state.trace[first : machine.last_event] if machine.recorded else ()
        events = list(map(_encode, unsent))
        if record is not None and record.status == "paused":
            self._pausing = True
        if results or (record is not None and self._results):
            results = self._results = [*self._results, *results]
        return Write(
            run.id, run.host.lease.host, self.token, record, first, events, intent, results
        )

    def unwritten(self, run: "RunActor") -> Write | None:
        """The events alone, unless the run is not stored yet or its last write will take them."""
        self.noted = False
        if not self.is_stored or self._machine.stage >= Stage.SAVING:
            return None
        if self.heard is not None and not self.heard.is_set():  # decisions go with their checkpoint
            return None
        if self._pausing:  # whoever resumes it numbers their events from the checkpoint's last
            return None
        return write if (write := self.write(run)).events else None

    def written(self, run: "RunActor", write: Write, receipt: Receipt) -> None:
        record = write.record
        if not receipt.accepted:
            if record is not None:
                is_overtaken = record.revision < self._machine.revision
            else:  # an ended run takes no intent
                is_overtaken = write.intent is not None and self._machine.stage >= Stage.SAVING
            if not is_overtaken:
                self.collided |= record is not None and record.revision == 1
                run.post(p.Lost())
            return
        if write.results is self._results:
            self._results = ()
        self._written = max(self._written, write.first_event + len(write.events))
        if self.heard is not None and record is not None:
            self.heard.set()
        if (request := receipt.cancel) is not None and run.stop.cancel is None:
            run.cancel(p.Cancel(request.by, request.reason, request.finish))
        if self._machine.recorded:
            self.note_news(run)
