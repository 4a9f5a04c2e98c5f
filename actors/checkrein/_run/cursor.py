"""Where a stretch stands in the store: its fencing token, and what the ledger has of it."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import anyio
import msgspec
from msgspec.structs import replace

from checkrein._loop import parts
from checkrein._loop import protocol as p
from checkrein._loop.machine import Machine
from checkrein._loop.moves import SEALED
from checkrein._loop.scanning import at_once
from checkrein._loop.writes import is_trace_closed
from checkrein._run import upward
from checkrein._workers import business_keys
from checkrein._workers.client import Deliver
from checkrein._workers.delivery import fit_for
from checkrein._workers.slices import in_slices
from checkrein.events import RunStarted
from checkrein.stores import EffectRecord, Labels, Receipt, RunRecord, Write

if TYPE_CHECKING:
    from checkrein._run.actor import RunActor

_encode = msgspec.json.Encoder().encode
_ACCEPTED = Receipt(True)


def as_first(write: Write, machine: Machine) -> Write:
    """With what counts only in the write that creates the run."""
    trace, kept = machine.state.trace, machine.writes.parts
    if not (trace and type(start := trace[0]) is RunStarted):
        return write
    if start.requester is start.reference is start.conversation is None:
        return write
    follows = kept.conversation.revision if kept and kept.conversation else 0
    labels = Labels(start.requester, start.reference, start.conversation)
    return replace(write, labels=labels, follows=follows)


class StoreCursor:
    """It is handed its run with each call, so that the two make no reference cycle."""

    __slots__ = ("_pausing", "_results", "_written", "began", "collided", "heard", "noted", "token")

    def __init__(self, token: int = 1, written: int = 0) -> None:
        self.token, self._written = token, written
        self.noted = self.collided = self._pausing = False
        self.began = False
        """The store has confirmed the run's first record, and not only a later one."""
        self._results: Sequence[EffectRecord] = ()
        self.heard: anyio.Event | None = None
        """For a caller that waits until the store has heard of this stretch."""

    @property
    def is_stored(self) -> bool:
        return self._written > 0

    def note_news(self, run: "RunActor") -> None:
        if not self.noted and len(run.machine.state.trace) > self._written:
            self.noted = True
            run.host.ledger.post(upward.Unwritten(run))

    def write_at_once(self, run: "RunActor", job: p.StoreJob) -> Receipt | None:
        """The runtime's own store in memory can neither fail nor wait, so it needs no lane."""
        if (store := run.host.own_store) is None or (job.intent and job.intent.shared):
            return None
        if job.is_empty:
            return _ACCEPTED
        write = self._compose(run, job.record, job.intent, job.results, job.beside, job.sub_agents)
        self.written(run, write, receipt := store._apply(write))
        return receipt

    async def write(self, run: "RunActor", job: p.StoreJob, deliver: Deliver) -> Receipt:
        if job.is_empty:
            return _ACCEPTED
        ledger = run.host.ledger
        write = self._compose(run, job.record, job.intent, job.results, job.beside, job.sub_agents)
        if job.beside is not None and job.beside.parts:
            write = replace(write, parts=await in_slices(parts.encoding(job.beside.parts)))
        if is_ending := job.record is not None and job.record.is_over:
            ledger.post(upward.Ended(run.id, is_stored=False))
        try:
            receipt = await deliver(write)
        except BaseException:
            if is_ending:
                ledger.post(upward.WriteLater(write))
            raise
        if is_ending:
            ledger.post(upward.Ended(run.id, is_stored=True))
        self.written(run, write, receipt)
        business_keys.require_twin_checked(write, receipt)
        if (earlier := receipt.earlier) is not None and earlier.run_id != run.id:
            return replace(receipt, earlier=await fit_for(run.owner, earlier, run.store))
        return receipt

    def keep(self, run: "RunActor", ending: p.Keep) -> None:
        write = self._compose(run, ending.record)
        if ending.beside is not None and ending.beside.parts:
            write = replace(write, parts=at_once(parts.encoding(ending.beside.parts)))
        if run.host.own_store is not None:
            run.host.own_store._apply(write)
        else:
            run.host.ledger.post(upward.WriteLater(write))

    def _compose(
        self,
        run: "RunActor",
        record: RunRecord | None = None,
        intent: EffectRecord | None = None,
        results: Sequence[EffectRecord] = (),
        beside: p.Beside | None = None,
        sub_agents: Sequence[str] = (),
    ) -> Write:
        """Each write takes along the events, and each record the results, that may not be in."""
        machine, first = run.machine, self._written
        state, last = machine.state, machine.writes.last_event
        status = record.status if record else "running"
        self._pausing |= status == "paused"
        if beside is not None and beside.events and (status == "paused" or last is not None):
            last = beside.events  # a head needs these, and the next stretch numbers on from them
        elif last is None and status == "running" and is_trace_closed(machine):
            last = -1
        events = list(map(_encode, state.trace[first:last])) if machine.store_is_shared else []
        if results or (record is not None and self._results):
            results = self._results = [*self._results, *results]
        twin = business_keys.twin_of(intent.key, run.owner) if intent and intent.shared else None
        holder = run.host.lease.holder
        write = Write(run.id, holder, self.token, record, first, events, intent, results, twin)
        if sub_agents and intent:
            write = replace(write, sub_agents=sub_agents)
        return write if first else as_first(write, machine)

    def unwritten(self, run: "RunActor") -> Write | None:
        """The events alone, unless the run is not stored yet or its last write will take them."""
        self.noted = False
        if not self.is_stored or run.machine.stage in SEALED:
            return None
        if self.heard is not None and not self.heard.is_set():  # decisions go with their checkpoint
            return None
        if self._pausing:  # whoever resumes it numbers their events from the checkpoint's last
            return None
        return write if (write := self._compose(run)).events else None

    def written(self, run: "RunActor", write: Write, receipt: Receipt) -> None:
        record = write.record
        if not receipt.accepted:
            if record is not None:
                is_overtaken = record.revision < run.machine.writes.revision
            else:  # an ended run takes no intent
                is_overtaken = write.intent is not None and run.machine.stage in SEALED
            if not is_overtaken:
                self.collided |= record is not None and record.revision == 1
                run.post(p.Lost())
            return
        if write.results is self._results:
            self._results = ()
        self._written = max(self._written, write.first_event + len(write.events))
        if self.heard is not None and record is not None:
            self.began |= record.revision == 1
            self.heard.set()
        if (request := receipt.cancel) is not None and run.stop.cancel is None:
            run.cancel(p.Cancel(request.by, request.reason, request.finish))
        if (halt := receipt.halt) is not None and halt.stops(run.state.agent, run.owner):
            run.cancel(upward.cancel_for(halt))
        if run.machine.store_is_shared:
            self.note_news(run)
        if record is not None and record.expires_at is not None:
            run.host.gate.post(upward.Paused(run.id, record.expires_at, run.agent))
