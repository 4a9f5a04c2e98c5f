"""The worker that makes the writes for which a run waits."""

from functools import partial

from checkrein._loop import protocol as p
from checkrein._vocabulary import limits
from checkrein._workers.clearer import because_of
from checkrein._workers.delivery import Delivery
from checkrein._workers.waiting import for_a_while, patiently, timely
from checkrein._workers.worker import Action, Worker
from checkrein.stores import Receipt, Write

_REFUSED = Receipt(False)


class Recorder(Worker[p.StoreJob]):
    __slots__ = ()

    def receive(self, message: p.StoreJob | p.Interrupt | p.Alarm) -> None:
        job = message
        if not isinstance(job, p.StoreJob) or (receipt := self.run.write_at_once(job)) is None:
            return super().receive(message)
        if type(job) is p.WriteFor:
            job.answer.give(receipt)
        return self.run.post(_report(job, receipt))

    async def perform(self, job: p.StoreJob, action: Action) -> p.Report:
        action.closing = True
        action.begin("The store")
        if not self.run.waits_out_outages:
            action.limit(limits.CLOSING_SECONDS)
        receipt = _REFUSED
        try:
            receipt = await self.run.write(job, partial(_deliver, action))
        finally:
            if type(job) is p.WriteFor:
                job.answer.give(receipt)
        return _report(job, receipt)


async def _deliver(action: Action, write: Write) -> Receipt:
    run, delivery = action.run, Delivery(action.run.store, write)
    is_durable, is_brief = run.waits_out_outages, for_a_while()

    def may_wait(pause: float) -> bool:
        return not (action.is_given_up or run.is_aborted) and (is_durable or is_brief(pause))

    if is_durable:
        return await patiently(lambda: timely(delivery.attempt()), may_wait)
    return await patiently(delivery.attempt, may_wait)


def _report(job: p.StoreJob, receipt: Receipt) -> p.Report:
    if type(job) is p.Intend and job.intent and receipt.halt:
        return p.Refused(job.id, because_of(receipt.halt, job.intent.tool))
    if type(job) is p.Intend:
        return p.Intended(job.id, receipt.earlier)
    return p.Written(job.id, receipt.accepted)
