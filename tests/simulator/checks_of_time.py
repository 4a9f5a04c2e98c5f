"""G2 and G3: what may not begin after a cancel or a deadline."""

from simulator.facts import NEVER

_LATE = 0.1
_ROUNDING = 1e-5


def _acts(job):
    return job.model_calls + job.tool_runs


def stop_means_stop(world, job):
    for act in _acts(job):
        if act.began > job.cancel_heard.get(act.stretch.host, NEVER):
            yield f"it acted at {act.began.time:g}, after its host had read a cancel"
    for cancel in job.cancels:
        for act in _acts(job):
            if act.began > cancel.returned and not _may_follow(job, cancel, act):
                yield f"cancelled at {cancel.returned.time:g}, it acted at {act.began.time:g}"
        if cancel.remote and not cancel.host.was_troubled(0, cancel.returned.time):
            for run in job.tool_runs:
                host = run.stretch.host
                intents = [at for at, by in job.intents if by is host and at < run.began]
                if run.tool.repeat and intents and intents[-1] > cancel.returned:
                    yield f"{run.tool.name} got its intent after Runtime.cancel had returned"


def _may_follow(job, cancel, act):
    """A cancel takes a second to reach another host, and longer if the store or a host fails."""
    host, since, until = act.stretch.host, cancel.returned.time, act.began.time
    elsewhere = [s for s in job.stretches.values() if s.host is not host and s.asked < act.began]
    was_taken_over = any(stretch.stopped > cancel.asked for stretch in elsewhere)
    was_taken_over |= any(by is not host and cancel.asked < at < act.began for at, by in job.claims)
    if host is cancel.host and not cancel.remote and not was_taken_over:
        return False
    if cancel.host.was_troubled(0, until) and job.cancel_left > act.began:
        return True
    since = min(since, max(job.cancel_left, cancel.asked).time)
    return until <= since + 1 or host.was_troubled(since, until)


def deadlines_hold(world, job):
    if job.plan.budget.seconds is None:
        return
    for stretch in job.stretches.values():
        acts = [act.began for act in _acts(job) if act.stretch is stretch]
        start = min([stretch.opened, *acts]).time
        deadline = start + max(job.plan.budget.seconds - _used_before(job, stretch), 0)
        if acts and max(acts).time > deadline + _ROUNDING:
            yield f"it acted at {max(acts).time:g}, after its deadline at {deadline:g}"
        due, came = max(deadline, stretch.opened.time) + _LATE, stretch.stopped.time
        if stretch.handle and came > due and not stretch.host.was_frozen(start, came):
            yield f"its outcome came at {came:g}, and its deadline was at {deadline:g}"


def _used_before(job, stretch):
    """No less than this was spent in the stretches that led to a stored pause."""
    used = 0
    for earlier in job.stretches.values():
        outcome = earlier.outcome
        if outcome and outcome.pending and earlier.stopped < stretch.asked:
            busy = [act.began.time for act in _acts(job) if act.stretch is earlier]
            if not earlier.host.was_frozen(earlier.asked.time, earlier.stopped.time):
                busy += [pause.time for pause in job.pauses if pause > earlier.asked][:1]
            used += max(max(busy, default=0) - earlier.opened.time, 0)
    return used
