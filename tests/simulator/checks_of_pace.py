"""What docs/rate-limits.md promises a provider, and a run that waits for its turn."""

from itertools import combinations

from checkrein import events

_ROUNDING = 1e-5


def _went_at_its_turn(world, call):
    """A spend limit puts the store between a call's turn and its start, and a freeze anything."""
    return not (world.plan.spend_limit or call.stretch.host.was_frozen(0, call.began.time))


def pace_is_kept(world, job):
    for earlier, call in combinations(job.model_calls, 2):
        if call.model is not earlier.model or not _went_at_its_turn(world, call):
            continue
        refused, now = earlier.ended.time, call.began.time
        is_next = call.request is earlier.request
        if (refused < now or is_next) and now < refused + earlier.retry_after - _ROUNDING:
            yield f"told at {refused:g} to wait {earlier.retry_after:g}, it called at {now:g}"
    for place, call in enumerate(job.model_calls):
        if (rate := call.model.rate) and _went_at_its_turn(world, call):
            since = call.began.time - rate.seconds + _ROUNDING
            recent = [c for c in job.model_calls[:place] if c.began.time > since]
            if sum(c.model is call.model for c in recent) >= rate.requests:
                yield f"its call at {call.began.time:g} was over the stated rate"


def refusals_are_free(world, job):
    """Only a provider that has never served a call, or none for seconds, makes one a failure."""
    calls = [call for call in job.model_calls if call.agent is job.plan]
    if not calls or calls[0].error or not calls[0].written or world.has("fallback"):
        return
    outcome, first = calls[0].stretch.outcome, calls[0]
    if outcome and first.interrupted > first.ended and outcome.usage.seconds < 5:
        for event in outcome.trace:
            if isinstance(event, events.ModelFailed) and event.error.startswith("too many"):
                yield f"a refusal in turn {event.turn} counted as a failure"
