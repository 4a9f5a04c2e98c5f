"""The worker that writes a run's checkpoint, outcome and effects to the store."""

from checkrein._actors.worker import Action, Worker
from checkrein._loop import protocol as p
from checkrein._vocabulary import limits


class Recorder(Worker[p.StoreJob]):
    __slots__ = ()

    async def perform(self, job: p.StoreJob, action: Action) -> p.Report:
        gate = action.run.gate
        action.closing = True
        action.begin("The store")
        action.limit(limits.CLOSING_SECONDS)
        if isinstance(job, p.Save):
            accepted = await gate.store.save(job.record)
            if accepted and job.record.expires_at is not None:
                gate.post(p.Paused(job.record.run_id, job.record.expires_at, action.run.agent))
            return p.Stored(job.id, accepted)
        if isinstance(job, p.Intend):
            return p.Intended(job.id, await gate.store.begin_effect(job.effect, shared=job.shared))
        assert isinstance(job, p.Record)
        for effect in job.effects:
            await gate.store.finish_effect(effect)
        return p.Stored(job.id, True)
