"""Whose data is to be erased, and which runs that takes, by docs/erasure.md."""

import msgspec

from checkrein import events
from simulator.conversations import turns_beside
from simulator.facts import NEVER, Cancel, Erasure

_decode_event = msgspec.json.Decoder(events.Event).decode


def ask(world, host):
    if (request := world.erasure) is None:
        plan = world.rng.choice(world.plan.agents)
        requester = world.rng.choice((None, plan.requester))
        request = world.erasure = Erasure(plan.owner, requester)
    request.latest = world.now()
    for job in world.jobs.values():
        if job.status not in (None, "erased") and is_theirs(request, job):
            world.counts[f"erasure of a run that is {job.status}"] += 1
        if job.plan.owner == request.owner and (is_theirs(request, job) or job.plan.conversation):
            job.cancels.append(Cancel(host, None, request.latest))
    return request


def is_theirs(request, job):
    return job.plan.owner == request.owner and request.requester in (None, job.plan.requester)


def may_refuse(world, job):
    """It began before the call, or by a clock that has been set back since."""
    request = world.erasure
    is_early = request and (job.began < request.latest or world.counts["clock_jump"])
    is_shared = any(other.erased < NEVER for other in turns_beside(world, job))
    return job.erased < NEVER or is_shared or (is_early and is_theirs(request, job))


async def note_landing(world, owner, requester):
    """The store is about to erase. The checks of other guarantees still need the ledger."""
    stored = [job for job in world.jobs.values() if job.writes and job.status != "erased"]
    theirs = [job for job in stored if is_theirs(world.erasure, job)]
    for job in stored:
        if job in theirs or any(job in turns_beside(world, own) for own in theirs):
            lines = await world.ask_store(None, "events", job.run_id)
            job.ledger, job.erased = list(map(_decode_event, lines)), world.now()
            job.status, job.closed = "erased", min(job.closed, job.erased)
    for job in world.jobs.values():
        if job.erased < NEVER or (is_theirs(world.erasure, job) and may_refuse(world, job)):
            job.excuses.add("crashed")
