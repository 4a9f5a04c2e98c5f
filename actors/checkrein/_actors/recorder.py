"""The worker that makes the writes for which a run waits."""

from checkrein._actors.worker import Action, Worker
from checkrein._loop import protocol as p
from checkrein._vocabulary import limits
from checkrein.stores import Receipt

_ACCEPTED, _REFUSED = Receipt(True), Receipt(False)


class Recorder(Worker[p.StoreJob]):
    __slots__ = ()

    async def perform(self, job: p.StoreJob, action: Action) -> p.Report:
        action.closing = True
        action.begin("The store")
        action.limit(limits.CLOSING_SECONDS)
        if type(job) is not p.WriteFor:
            receipt = await self.write(job)
        else:
            receipt = _REFUSED
            try:
                receipt = await self.write(job)
            finally:
                job.answer.give(receipt)
        if type(job) is p.Intend:
            return p.Intended(job.id, receipt.earlier)
        return p.Stored(job.id, receipt.accepted)

    async def write(self, job: p.StoreJob) -> Receipt:
        run, record = self.crew.run, job.record
        if record is None and job.intent is None and not job.results:
            return _ACCEPTED
        host, write = run.host, run.hold.write(run, record, job.intent, job.results)
        is_ending = record is not None and record.status in ("ended", "expired")
        if is_ending:
            host.unstored.add(run.id)
        try:
            (receipt,) = await host.store.write((write,))
        except BaseException:
            if is_ending:  # it stays true however late it lands
                host.ledger.post(p.WriteAgain(write))
            raise
        if is_ending:
            host.unstored.discard(run.id)
        run.hold.written(run, write, receipt)
        if receipt.accepted and record is not None and record.expires_at is not None:
            host.gate.post(p.Paused(run.id, record.expires_at, run.agent))
        return receipt
