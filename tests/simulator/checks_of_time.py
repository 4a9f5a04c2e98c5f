"""What may not begin after a cancel or a deadline (G2, G3), and what the clocks must show."""

from itertools import pairwise

from checkrein import events
from simulator.crowd import STALL
from simulator.facts import NEVER

_LATE = 0.1
_ROUNDING = 1e-5
_TO_NOTICE = 1.25
"""The "second or so" within which a runtime follows the wall clock."""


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
        if stretch.handle and came > due and not stretch.host.was_frozen(start, came, 2 * STALL):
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


def crowds_are_wound_down(world, job):
    """Where outcomes go first, cancelling follows when the crowd has passed, or after a second."""
    for call in job.model_calls:
        since, over = call.stretch.crowded_at, min(call.ended, call.interrupted).time
        if since and over > since + _LATE and not call.stretch.host.was_frozen(0, over, 2 * STALL):
            yield f"its model call outlasted a crowded deadline at {since:g}"


def seconds_are_true(world, job):
    """A budget of seconds counts time that passed, whatever the wall clock did."""
    for stretch in job.stretches.values():
        if (outcome := stretch.outcome) is None:
            continue
        most = stretch.stopped.time - job.began.time + 1e-3
        acts = [act.began.time for act in _acts(job) if act.stretch is stretch]
        least = max(acts, default=0) - min(acts, default=0) - 1e-3
        is_blank = not outcome.messages and _was_recovered(outcome)
        if not least <= outcome.usage.seconds <= most + (_jumped(world) if is_blank else 0):
            yield f"it counts {outcome.usage.seconds:g} seconds, not {least:g} to {most:g}"
        if outcome.limit == "seconds" and job.plan.budget.seconds > most:
            yield f"its seconds ran out after {most:g} at most"


def _was_recovered(outcome):
    return any(isinstance(event, events.RunRecovered) for event in outcome.trace)


def _jumped(world):
    """How far the wall clock was set forward, in all."""
    return sum(max(b - a, 0) for (_, a), (_, b) in pairwise(world.loop.offsets))


def wall_clock_is_followed(world, job):
    for stretch in job.stretches.values():
        for event in _own_events(job, stretch) if stretch.outcome else ():
            if not _was_shown(world, event.at, stretch.asked.time, stretch.stopped.time):
                yield f"{type(event).__name__} is at {event.at:.3f}, which is not when it happened"
    if any(run.wait and run.wait.seconds is not None for run in job.tool_runs):
        return  # its records have the times of timers; see checks_of_waits.py
    for expires_at, (sent, host) in job.expiries.items():
        since = max(
            (s.asked.time for s in job.stretches.values() if s.asked.time < sent), default=0
        )
        paused_at = expires_at - host.approval_timeout
        if not (_was_shown(world, paused_at, since - 1, sent) or host.was_troubled(0, sent)):
            yield f"its pause at {sent:g} expires at {expires_at:.3f}"


def _own_events(job, stretch):
    """The stop, and what led to it if the trace shows where the stretch began."""
    trace = stretch.outcome.trace
    if not (stretch.outcome.persisted or any(act.stretch is stretch for act in _acts(job))):
        return trace[-1:]  # it may have been taken over before it could mark its beginning
    for back, event in enumerate(reversed(trace[:-1]), 2):
        if isinstance(event, events.RunResumed | events.RunRecovered):
            return trace[-back:]
        if isinstance(event, events.RunStopped):
            break
    return trace[-1:]


def _was_shown(world, unix_time, start, end):
    """Whether the wall clock showed that time between these two, as far as a runtime must know."""
    offsets = world.loop.offsets
    untils = [since for since, _ in offsets[1:]] + [end]
    return any(
        max(start, since) - 1e-3 <= unix_time - offset <= min(end, until + _TO_NOTICE) + 1e-3
        for (since, offset), until in zip(offsets, untils, strict=True)
    )
