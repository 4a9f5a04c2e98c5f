"""G9: what runs did under a halt, up to the call of `lift`.

A halt binds the store once it has landed, a host once it has heard, and all once `halt` returns.
"""

import re

from checkrein import events
from simulator.facts import NEVER
from simulator.halts import refuses, stops

_STEPS_OF_A_CLAIM = 15
_REFUSAL = re.compile(r"(\w+) is halted \(halt (\w+)\)")


def _heard(fact, host):
    return fact.heard.get(host, NEVER)


def no_intent_is_written(world, job):
    for at, intent in job.intended:
        agent = job.plan.tree()[intent.call_id.count("-")]  # each sub-agent adds one to its ids
        for fact in world.halts:
            if refuses(fact, agent, intent.tool) and fact.landed < at < fact.lifting:
                yield f"{intent.tool} got its intent at {at.time:g}, under {fact.by}'s halt"


def nothing_starts(world, job):
    """An effect goes by its intent, where there is a store to show it."""
    for fact in world.halts:
        runs = [run for run in job.tool_runs if not (run.tool.repeat and world.store)]
        acts = [run for run in runs if refuses(fact, run.agent, run.tool.name)]
        for act in acts + (job.model_calls if stops(fact, job) else []):
            host, since, until = act.stretch.host, fact.returned.time, act.began.time
            is_late = until > since + 1 and not host.was_troubled(since, until)
            if act.began < fact.lifting and (is_late or act.began > _heard(fact, host)):
                yield f"it acted at {until:g}, under {fact.by}'s halt"


def no_sub_agent_starts(world, job):
    """The number in a task says when its parent's model thought of it."""
    for call in job.model_calls:
        if (parent := call.agent.parent) and (number := re.match(r"Go #(\d+)", call.task)):
            for fact in world.halts:
                heard = _heard(fact, call.stretch.host)
                is_later = heard < NEVER and heard.order < int(number[1])
                if is_later and call.began < fact.lifting and refuses(fact, parent, "helper"):
                    yield f"{call.agent.name} began under {fact.by}'s halt"


def nobody_is_admitted(world, job):
    """A host that cannot read the halts may let a new run begin."""
    for entry in job.admissions:
        is_excused = entry.is_new and entry.host.was_troubled(entry.asked.time, entry.over.time)
        for fact in world.halts if entry.refusal is None and not is_excused else ():
            if stops(fact, job) and fact.returned < entry.asked and entry.over < fact.lifting:
                yield f"it was let in at {entry.over.time:g}, under {fact.by}'s halt"


def pauses_are_kept(world, job):
    """A claim that was under way just as the halt was made may land."""
    under_way = _STEPS_OF_A_CLAIM * (world.plan.delays[-1] or 0)
    for at, host in job.wakings:
        is_cancelled = job.cancel_left < at or any(cancel.asked < at for cancel in job.cancels)
        for fact in world.halts if not (is_cancelled or host.was_troubled(0, at.time)) else ():
            since = min(fact.returned, _heard(fact, host)).time + under_way
            if stops(fact, job) and since < at.time and at < fact.lifting:
                yield f"it was taken from its pause at {at.time:g}, under {fact.by}'s halt"


def only_what_matches(world, job):
    by_id = {fact.id: fact for fact in world.halts}
    for entry in job.admissions:
        if entry.refusal is not None:
            fact = by_id[entry.refusal.id]
            is_stale = entry.host.was_troubled(fact.lifting.time, entry.over.time)
            if not stops(fact, job) or (fact.lifted < entry.asked and not is_stale):
                yield f"it was refused at {entry.over.time:g} for {fact.by}'s halt"
    for event in job.ledger:
        agent = job.plan
        while isinstance(event, events.SubAgentEvent):
            event, agent = event.event, agent.child
        if isinstance(event, events.ToolFinished) and event.status == "not_run":
            for tool, halt_id in _REFUSAL.findall(event.result):
                if not refuses(by_id[halt_id], agent, tool):
                    yield f"{agent.name} was refused {tool} for a halt of something else"
