"""The worker that makes the writes for which a run waits."""

from checkrein._actors.worker import Action, Worker
from checkrein._loop import protocol as p
from checkrein._vocabulary import limits
from checkrein.stores import Receipt, Write

_ACCEPTED, _REFUSED = Receipt(True), Receipt(False)


class Recorder(Worker[p.StoreJob]):
    __slots__ = ()

    def receive(self, message: p.StoreJob | p.Interrupt | p.Alarm) -> None:
        """The runtime's own store in memory can neither fail nor wait, so it needs no lane."""
        run = self.crew.run
        if (store := run.host.own_store) is None or not run.is_root:
            return super().receive(message)
        if isinstance(job := message, p.StoreJob):
            receipt = _ACCEPTED
            if job.record is not None or job.intent is not None or job.results:
                write = run.hold.write(run, job.record, job.intent, job.results)
                self._note(write, receipt := store._apply(write))
            if type(job) is p.WriteFor:
                job.answer.give(receipt)
            run.post(_report(job, receipt))
        return None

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
        return _report(job, receipt)

    async def write(self, job: p.StoreJob) -> Receipt:
        run, record = self.crew.run, job.record
        if record is None and job.intent is None and not job.results:
            return _ACCEPTED
        host, write = run.host, run.hold.write(run, record, job.intent, job.results)
        is_ending = record is not None and record.is_over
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
        self._note(write, receipt)
        return receipt

    def _note(self, write: Write, receipt: Receipt) -> None:
        run, record = self.crew.run, write.record
        run.hold.written(run, write, receipt)
        if receipt.accepted and record is not None and record.expires_at is not None:
            run.host.gate.post(p.Paused(run.id, record.expires_at, run.agent))


def _report(job: p.StoreJob, receipt: Receipt) -> p.Report:
    if type(job) is p.Intend:
        return p.Intended(job.id, receipt.earlier)
    return p.Stored(job.id, receipt.accepted)
