"""Who may see what: redactions (G7), what a hook denied, and what is another owner's."""

import re

import msgspec

from checkrein.stores import Write
from simulator.world import CHILD_SECRET, NEW_SECRET, ROOT_SECRET, SECRET, marker

_flatten = msgspec.msgpack.Encoder(enc_hook=repr).encode


def redacted_is_gone(world):
    if not world.has("redaction"):
        return
    for where, what, _ in world.shown:
        if found := _find(_without_vault(world, what), ROOT_SECRET, CHILD_SECRET):
            yield f"a secret reached {where}: {found}"
    for job in world.jobs.values():
        for run in job.tool_runs:
            if re.search(SECRET, run.note) and run.tool.name not in run.agent.restore_for:
                yield f"a secret reached {run.tool.name}, which restore_for does not name"


def new_redactions_apply(world):
    """A host that has a redaction sends and stores no match, whichever host began the run."""
    if "redaction" not in world.plan.changes:
        return
    for where, what, host in world.shown:
        has_it = host and host.release.redacts_more and host.finds in ("listed", "agent_for")
        if has_it and (found := _find(_news(world, where, what), NEW_SECRET)):
            yield f"what {host} redacts reached {where}: {found}"


def _news(world, where, what):
    """All but what is read back from the store, and a record that the store had before."""
    if where in ("a stored outcome", "an approver rule"):
        return None
    if where == "the store, which had it":
        return msgspec.structs.replace(what, record=None)
    return _without_vault(world, what)


def _without_vault(world, what):
    record = what.record if isinstance(what, Write) else None
    if record and not record.is_over and world.job_of(record.owner, record.agent).plan.restore_for:
        return msgspec.structs.replace(what, record=None)
    return what


def _find(what, *patterns):
    whole = _flatten(what)
    for pattern in patterns:  # one by one, which is many times quicker than `a|b`
        if found := re.search(pattern.encode(), whole):
            return f"...{whole[max(found.start() - 60, 0) : found.end()]!r}"
    return None


def denied_is_gone(world, job):
    for stretch in job.stretches.values():
        if stretch.outcome and stretch.outcome.reason == "policy_denied":
            for text in stretch.denied:
                if any(text == message.content for message in stretch.outcome.messages):
                    yield f"{text!r} was denied, and is in the messages of its outcome"


def own_code_only(world):
    for what, owner, served in world.meetings:
        if owner != served:
            yield f"{what} of {owner} was used for a run of {served}"


def own_text_only(world, job):
    for other in world.jobs.values():
        if other.plan.owner == job.plan.owner:
            continue
        for where, what in {
            "its model": [call.request for call in job.model_calls],
            "its outcome": [job.final, *(stretch.outcome for stretch in job.stretches.values())],
            "its conversation": job.messages,
            "what is stored of it": [write for _, _, write in job.writes],
        }.items():
            if found := _find(what, marker(other.plan.owner)):
                yield f"{other.plan.owner}'s text reached {where}: {found}"


def own_agent_is_found(world, job):
    for host in job.not_found:
        yield f"{host} has its agent ({host.finds}), and refused to resume it"
