"""G2, G3 and G4: what may not begin, and what may not be spent."""

import re
from collections import Counter
from itertools import groupby, permutations

from simulator.facts import NEVER

_BROKEN = re.compile(r"it broke in (\w+)")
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
    if host is cancel.host and not cancel.remote:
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
            acts = [act.began.time for act in _acts(job) if act.stretch is earlier]
            used += max(max(acts, default=0) - earlier.opened.time, 0)
    return used


def budgets_hold(world, job):
    budget, calls = job.plan.budget, job.model_calls
    lost = _lost_replies(job)
    bills = [(call.rank, call.read, 0 if call in lost else call.written) for call in calls]
    spent = {
        "turns": sum(not retry and call.rank == 1 for call, retry in _retries(calls)),
        "tool_calls": len(job.tool_runs),
        "tokens": sum(read + written for _, read, written in bills),
        "cost": sum(price * (read + 2 * written) for price, read, written in bills)
        + sum(run.tool.cost for run in job.tool_runs),
    }
    for name, amount in spent.items():
        if (most := getattr(budget, name)) is not None and amount > most:
            yield f"it spent {amount:g} of {most} {name}"
    for (_, tool), count in Counter((run.agent.name, run.tool) for run in job.tool_runs).items():
        if count > (tool.max_calls or count):
            yield f"{tool.name} ran {count} times, with max_calls={tool.max_calls}"


def concurrency_holds(world):
    runs = [run for job in world.jobs.values() for run in job.tool_runs if run.tool.concurrency]
    for run, other in permutations(runs, 2):
        together = run.stretch.host is other.stretch.host and other.began < run.began < other.ended
        if together and run.tool == other.tool:
            yield f"{run.tool.name} ran twice at once, with concurrency=1"


def _lost_replies(job):
    """The last reply of a stretch that another took over from may be charged as input alone."""
    last = {(call.stretch, call.agent.name): call for call in job.model_calls}
    return [
        call
        for call in last.values()
        if job.plan.durable
        and not (call.stretch.outcome and call.stretch.outcome.persisted)
        and any(other.stretch.asked > call.stretch.asked for other in job.model_calls)
    ]


def _retries(calls):
    """Each call, and how often its model had just failed in a way that allows another try."""
    streaks = Counter()
    for call in calls:
        key = call.agent.name, call.stretch
        retry = streaks.pop((key, call.rank), 0)
        streaks.pop((key, call.rank - 1), None)
        yield call, retry
        if call.transient:
            streaks[key, call.rank] = retry + 1


def retries_hold(world, job):
    for call, retry in _retries(job.model_calls):
        if retry > call.agent.model_retries:
            yield f"a model call was retried {retry} times"
        for tool, failures in _failures_shown(call.request.messages).items():
            if failures > _allowed(call.agent, tool):
                yield f"it went on after {tool} had failed {failures} times in a row"
    tries = Counter((run.stretch, run.tool.name, run.note.split()[0]) for run in job.tool_runs)
    for run in job.tool_runs:
        serial = run.note.split()[0]
        count = tries[run.stretch, run.tool.name, serial]
        if count > job.requests[serial] * (_allowed(run.agent, run.tool.name) + 1):
            yield f"{run.tool.name} {serial} was tried {count} times"


def _allowed(agent, tool):
    own = agent.tools[tool].retries
    return agent.budget.tool_retries if own is None else own


def _failures_shown(messages):
    """For each tool, the batches since the last success in which the model was shown its error."""
    streaks = Counter()
    for is_batch, group in groupby(messages, lambda message: message.role == "tool"):
        group = list(group)
        if is_batch and all(message.failed for message in group):
            streaks.update({name for m in group for name in _BROKEN.findall(m.content)})
        elif is_batch or any(message.content.startswith("Go") for message in group):
            streaks.clear()
    return streaks
