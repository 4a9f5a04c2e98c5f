"""The worker that makes the writes for which a run waits."""

from checkrein._actors.worker import Action, Worker
from checkrein._loop import protocol as p
from checkrein._vocabulary import limits


class Recorder(Worker[p.StoreJob]):
    __slots__ = ()

    async def perform(self, job: p.StoreJob, action: Action) -> p.Report:
        run = action.run
        host = run.host
        action.closing = True
        action.begin("The store")
        action.limit(limits.CLOSING_SECONDS)
        if isinstance(job, p.Save):
            write = run.hold.write(run, job.record)
        elif isinstance(job, p.Intend):
            write = run.hold.write(run, job.record, job.effect)
        else:
            assert isinstance(job, p.Record)
            write = run.hold.write(run, None, None, job.effects)
        record = write.record
        try:
            (receipt,) = await host.store.write((write,))
        except BaseException:
            if write.results or (record is not None and record.status in ("ended", "expired")):
                host.ledger.post(p.WriteAgain(write))  # these stay true however late they land
            raise
        run.hold.written(run, write, receipt)
        if receipt.accepted and record is not None and record.expires_at is not None:
            host.gate.post(p.Paused(run.id, record.expires_at, run.agent))
        if isinstance(job, p.Intend):
            return p.Intended(job.id, receipt.earlier)
        return p.Stored(job.id, receipt.accepted)
