"""Erasure: what the store still held, and what the runs still did, once it had returned."""

import re

from simulator.erasure import is_theirs
from simulator.facts import NEVER

_TICK = 1e-6
"""Closer times can be the same Unix time, as a float."""


def _is_covered(world, job):
    """It was in the store, or its start was on its way there."""
    request = world.erasure
    if request is None or request.returned == NEVER:
        return False
    is_early = job.began.time + _TICK < request.asked.time and not world.counts["clock_jump"]
    is_early = is_early and "begun anew" not in job.excuses
    return job.erased < request.returned or (is_early and is_theirs(request, job))


def _words(world, job):
    """Its prompt, and the notes of its calls, unless a business key has shown them to another."""
    is_shared = any(
        other.plan.owner == job.plan.owner and not _is_covered(world, other) and other.model_calls
        for other in world.jobs.values()
    )
    calls = [call for call in job.calls_made if not is_shared or call[0] != "order"]
    notes = [arguments["note"].split()[0] for tool, arguments in calls if tool != "helper"]
    return [f"Go, {job.plan.name}", *(rf'note[\\": ]+{note}\b' for note in notes)]


def nothing_is_left(world, job):
    if _is_covered(world, job):
        words = re.compile("|".join(_words(world, job)).encode())
        for when, stored in (
            ("erase returned", world.erasure.stored),
            ("all was over", world.stored),
        ):
            if found := words.search(stored):
                yield f"the store had {found[0]!r} when {when}"
        since = min(job.erased, world.erasure.returned)
        if late := [at for at, _, _ in job.writes if at > since]:
            yield f"it was written at {late[0].time:g}, after it was erased"
        elif job.final:
            yield "it was erased, and its outcome can be read"


def runs_are_stopped(world, job):
    """On the host that erases: theirs at once, and others in their conversations by its return."""
    if _is_covered(world, job) and not world.erasure.host.was_troubled(
        0, world.erasure.returned.time
    ):
        request = world.erasure
        since = request.asked if is_theirs(request, job) else request.returned
        for act in job.model_calls + job.tool_runs:
            was_here = act.stretch.host is request.host and act.stretch.opened < request.asked
            if was_here and act.began.time > since.time + _TICK:
                yield f"it acted at {act.began.time:g}, though its own host was erasing it"


def others_are_spared(world, job):
    if world.erasure and job.endings and job.erased == NEVER and not job.final:
        yield "it was not to be erased, and is gone"
