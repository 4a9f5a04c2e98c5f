"""What a stored conversation held as each of its runs began and ended."""

import json

import msgspec

from checkrein import Message


async def note_record(world, record):
    job = world.job_of(record.owner, record.agent)
    if not job.plan.conversation:
        return
    if len(job.writes) == 1:
        earlier = [other for other in turns_beside(world, job) if other.status != "erased"]
        ended = [other for other in earlier if other.after is not None]
        job.before = max(ended, key=lambda other: other.closed).after if ended else []
        world.counts["later turn"] += bool(ended)
    if record.is_over and job.after is None:
        found = await world.ask_store(None, "conversation", job.plan.conversation, record.owner)
        job.after = _messages(found.parts) if found and found.parts else []


def turns_beside(world, job):
    """The other runs of its conversation that were ever stored."""
    own = job.plan.owner, job.plan.conversation
    others = [other for other in world.jobs.values() if other is not job and other.writes]
    return [
        other for other in others if own[1] and (other.plan.owner, other.plan.conversation) == own
    ]


def _messages(parts):
    """Without their files."""
    count = json.loads(parts["head"])["messages"]
    found = [json.loads(parts[f"messages/{place}"])["message"] for place in range(count)]
    return msgspec.convert(found, list[Message])
