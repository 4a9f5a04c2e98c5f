"""The worker that makes the writes for which a run waits."""

from typing import TYPE_CHECKING

from msgspec.structs import replace

from checkrein._actors.delivery import Delivery, fit_for
from checkrein._actors.waiting import for_a_while, patiently, timely
from checkrein._actors.worker import Action, Worker
from checkrein._loop import protocol as p
from checkrein._vocabulary import limits
from checkrein.stores import Receipt, Write

if TYPE_CHECKING:
    from checkrein._actors.run import RunActor

_ACCEPTED, _REFUSED = Receipt(True), Receipt(False)


class Recorder(Worker[p.StoreJob]):
    __slots__ = ()

    def receive(self, message: p.StoreJob | p.Interrupt | p.Alarm) -> None:
        """The runtime's own store in memory can neither fail nor wait, so it needs no lane."""
        run, job = self.crew.run, message
        store = run.host.own_store if run.is_root else None
        if store is None or not isinstance(job, p.StoreJob) or (job.intent and job.intent.shared):
            return super().receive(message)
        receipt = _ACCEPTED
        if job.record is not None or job.intent is not None or job.results:
            write = run.hold.write(run, job.record, job.intent, job.results)
            self._note(write, receipt := store._apply(write))
        if type(job) is p.WriteFor:
            job.answer.give(receipt)
        return run.post(_report(job, receipt))

    async def perform(self, job: p.StoreJob, action: Action) -> p.Report:
        action.closing = True
        action.begin("The store")
        if not _waits_out_outages(action.run):
            action.limit(limits.CLOSING_SECONDS)
        if type(job) is not p.WriteFor:
            receipt = await self.write(job, action)
        else:
            receipt = _REFUSED
            try:
                receipt = await self.write(job, action)
            finally:
                job.answer.give(receipt)
        return _report(job, receipt)

    async def write(self, job: p.StoreJob, action: Action) -> Receipt:
        run, record = self.crew.run, job.record
        if record is None and job.intent is None and not job.results:
            return _ACCEPTED
        host, write = run.host, run.hold.write(run, record, job.intent, job.results)
        is_ending = record is not None and record.is_over
        if is_ending:
            host.unstored.add(run.id)
        try:
            receipt = await _deliver(write, action)
        except BaseException:
            if is_ending:  # it stays true however late it lands
                host.ledger.post(p.WriteAgain(write))
            raise
        if is_ending:
            host.unstored.discard(run.id)
        self._note(write, receipt)
        if (earlier := receipt.earlier) is not None and earlier.run_id != run.id:
            return replace(receipt, earlier=await fit_for(run.owner, earlier, host.store))
        return receipt

    def _note(self, write: Write, receipt: Receipt) -> None:
        run, record = self.crew.run, write.record
        run.hold.written(run, write, receipt)
        if receipt.accepted and record is not None and record.expires_at is not None:
            run.host.gate.post(p.Paused(run.id, record.expires_at, run.agent))


def _waits_out_outages(run: "RunActor") -> bool:
    """A durable run does, up to its deadline, unless `start` still waits for its first write."""
    return run.is_durable and (run.hold.is_stored or not run.is_root)


async def _deliver(write: Write, action: Action) -> Receipt:
    run, delivery = action.run, Delivery(action.run.host.store, write)
    is_durable, is_brief = _waits_out_outages(run), for_a_while()

    def may_wait(pause: float) -> bool:
        return not (action.is_given_up or run.is_cut_short) and (is_durable or is_brief(pause))

    if is_durable:
        return await patiently(lambda: timely(delivery.attempt()), may_wait)
    return await patiently(delivery.attempt, may_wait)


def _report(job: p.StoreJob, receipt: Receipt) -> p.Report:
    if type(job) is p.Intend:
        return p.Intended(job.id, receipt.earlier)
    return p.Stored(job.id, receipt.accepted)
