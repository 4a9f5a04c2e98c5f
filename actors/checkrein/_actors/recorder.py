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
            write = run.hold.write(run, job.record, None, job.effects)
        record = write.record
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
        if isinstance(job, p.Intend):
            return p.Intended(job.id, receipt.earlier)
        return p.Stored(job.id, receipt.accepted)
