"""G4: what the provider billed and the tools counted, against what the budgets allow."""

import re
from collections import Counter
from itertools import combinations, groupby, permutations

from simulator.facts import NEVER
from simulator.scenario import OWNERS

_BROKEN = re.compile(r"it broke in (\w+)")


def budgets_hold(world, job):
    """The root's budget covers its sub-agents too."""
    calls = [call for call in job.model_calls if call.error != "rate_limited"]
    second_tries = sum(call.request.attempt > 1 and not _is_first_sent(job, call) for call in calls)
    if second_tries > sum(bool(c.error or c.request.summarising) for c in job.model_calls):
        yield "a turn was taken in the guise of a retry"
    tasks = {call.task for call in calls if call.agent.parent and call.task}
    spent = {
        "turns": len(calls) - second_tries,
        "tool_calls": len(job.tool_runs) + len(tasks),
        "tokens": sum(read + written for _, read, written in _bills(job)),
        "cost": _cost(job),
    }
    for name, amount in spent.items():
        if (most := getattr(job.plan.budget, name)) is not None and amount > most:
            yield f"it spent {amount:g} of {most} {name}"
    for name, count in Counter(run.tool.name for run in job.tool_runs).items():
        if count > ((most := job.plan.tools[name].max_calls) or count):
            yield f"{name} ran {count} times, with max_calls={most}"


def _is_first_sent(job, call):
    """The turn's earlier attempts never left a model's queue, so this one counts as the turn."""
    earlier = [other for other in job.model_calls if other.began < call.began]
    may_queue = call.model.rate or any(other.error == "rate_limited" for other in earlier)
    return may_queue and not any(
        (other.agent, other.request.turn) == (call.agent, call.request.turn)
        and (other.error or other.request.summarising)
        and not _are_siblings(other, call)
        for other in earlier
    )


def _are_siblings(one, other):
    """Two runs of one sub-agent, which number their turns alike."""
    conversations = {one.conversation, other.conversation} - {None}
    return one.stretch is other.stretch and len(conversations) == 2


def spend_limit_holds(world):
    for owner in OWNERS if (most := world.plan.spend_limit) else ():
        cost = sum(_cost(job) for job in world.jobs.values() if job.plan.owner == owner)
        if cost > most:
            yield f"{owner}'s runs spent {cost:g} of a shared limit of {most}"


def _cost(job):
    models = sum(price * (read + 2 * written) for price, read, written in _bills(job))
    return models + sum(run.tool.cost for run in job.tool_runs)


def _bills(job):
    """A reply that was cut off, or lost with its host, may be charged as its input alone.

    Only with a shortened conversation or a tool taken away can the input be above its estimate.
    A sub-agent's lost call is not charged if a hook drops the sub-agent after the takeover.
    """
    shortened = any(c.error == "overflow" or c.request.summarising for c in job.model_calls) or any(
        "cleared" in message.content for c in job.model_calls for message in c.request.messages
    )
    shortened |= any(
        {tool.name for tool in call.request.declared} - {t.name for t in later.request.declared}
        for call, later in combinations(job.model_calls, 2)
        if later.agent is call.agent and call.agent.switched
    )
    last = {call.conversation or call: call for call in job.model_calls}.values()
    for call in job.model_calls:
        outcome = call.stretch.outcome
        taken_over = not (outcome and outcome.persisted) and any(
            other.stretch.asked > call.stretch.asked for other in job.model_calls + job.tool_runs
        )
        lost = call.interrupted < NEVER or (taken_over and call in last)
        may_be_dropped = taken_over and call.agent.parent and job.plan.has_hook("before_tool")
        read = 0 if (shortened or may_be_dropped) and call in last else call.read
        yield call.rank, read, 0 if lost else call.written


def concurrency_holds(world):
    runs = [run for job in world.jobs.values() for run in job.tool_runs if run.tool.concurrency]
    for run, other in permutations(runs, 2):
        until = other.ended if other.ended < NEVER else other.stirred
        together = run.stretch.host is other.stretch.host and other.began < run.began < until
        if together and run.tool == other.tool:
            yield f"{run.tool.name} ran twice at once, with concurrency=1"


def retries_hold(world, job):
    failures = Counter()
    for call in job.model_calls:
        turn = call.conversation, call.request.turn, call.rank
        if call.conversation and failures[turn] > call.agent.model_retries:
            yield f"a model was asked again after {failures[turn]} failures in one turn"
        failures[turn] += call.error == "transient"
        if call.request.summarising:  # what is asked next is another request
            for earlier in job.model_calls:
                if earlier.agent is call.agent:
                    del failures[earlier.conversation, call.request.turn, call.rank]
        for tool, count in _failures_shown(call.request.messages).items():
            if count > _allowed(call.agent, tool):
                yield f"it went on after {tool} had failed {count} times in a row"
    tries = Counter()
    for run in job.tool_runs:
        serial = run.note.split()[0]
        tries[key := (run.stretch, run.agent.name, run.tool.name, serial)] += 1
        if tries[key] > job.requests[serial] * (_allowed(run.agent, run.tool.name) + 1):
            yield f"{run.tool.name} {serial} was tried {tries[key]} times"


def _allowed(agent, tool):
    own = agent.tools[tool].retries
    return agent.budget.tool_retries if own is None else own


def _failures_shown(messages):
    """For each tool, the batches since the last success in which the model was shown its error."""
    streaks = Counter()
    for is_batch, group in groupby(messages, lambda message: message.role == "tool"):
        group = list(group)
        if is_batch and all(message.failed for message in group):
            own = [message.content for message in group if "sub-agent" not in message.content]
            streaks.update({name for text in own for name in _BROKEN.findall(text)})
        elif is_batch or any(m.content.startswith("Go") or "All done" in m.content for m in group):
            streaks.clear()  # after a hand-off, what came before the answer was another agent's
    return streaks
