"""Halts: what operators stop, and which runs and calls that covers, by docs/controls.md."""

from contextlib import suppress
from contextvars import ContextVar

from checkrein.stores import StoreError
from simulator.facts import NEVER, Halting

KINDS = ("an agent", "an owner", "everything", "a tool", "a sub-agent")
_MAKING = ContextVar("making", default=None)
"""In the task of a caller of `halt`, whose host only counts the other halts that it reads."""


def is_welcome(world):
    """Whether to make one more, at a moment when it matters."""
    has_room = world.has("halts") and len(world.halts) < 3 and not world.calm.is_set()
    return has_room and world.chance(0.45)


async def make(world, host, tool):
    plan = world.rng.choice(world.plan.agents)
    kind = world.rng.choice((*KINDS[:-1], "a tool", *KINDS[-1:] * 3 * bool(plan.child)))
    kind, names = ("a tool", (None, None, tool)) if tool else (kind, _filters(world, plan, kind))
    fact = Halting(f"op{world.serial()}", host, world.now(), *names)
    world.halts.append(fact)
    _MAKING.set(fact)
    filters = {"agent": fact.agent, "owner": fact.owner, "tool": fact.tool}
    reason = world.text("it misbehaves") if host.finds == "listed" else "it misbehaves"
    world.counts[f"halt of {kind}"] += 1
    world.say("halt", fact.by, filters)
    with suppress(StoreError, OSError):
        everything = kind == "everything"
        halt = await host.runtime.halt(**filters, everything=everything, by=fact.by, reason=reason)
        fact.id, fact.returned = halt.id, world.now()
        fact.heard.setdefault(host, fact.returned)
        world.say("halt returns")
    return fact


def _filters(world, plan, kind):
    owner = plan.owner if kind == "an owner" or world.chance(0.3) else None
    if kind == "a tool":
        tool = world.rng.choice([*plan.tools, *["helper"] * bool(plan.child)])
        return world.rng.choice([None, *(each.title for each in plan.tree())]), owner, tool
    if kind == "a sub-agent":
        return world.rng.choice(plan.child.tree()).title, owner, None
    return plan.title if kind == "an agent" else None, None if kind == "everything" else owner, None


async def lift(world, host, fact):
    if fact.is_in_force:
        fact.lifting = min(fact.lifting, world.now())
        world.say("lift", fact.by)
        with suppress(StoreError, OSError):
            await host.runtime.lift(fact.id, by="kim")
            fact.lifted = min(fact.lifted, world.now())
            fact.is_over = True
            world.say("lift returns")


def note_landing(world, halt):
    fact = next(each for each in world.halts if each.by == halt.by)
    fact.id, fact.landed = halt.id, min(fact.landed, world.now())
    for job in world.jobs.values():
        if job.status == "running" and stops(fact, job) and not fact.is_over:
            job.cancel_left = min(job.cancel_left, world.now())


def note_heard(world, host, halts):
    for fact in world.halts:
        if _MAKING.get() in (None, fact) and any(halt.by == fact.by for halt in halts):
            fact.heard.setdefault(host, world.now())


def stops(fact, job):
    plan = job.plan
    return fact.tool is None and fact.agent in (None, plan.title) and _is_theirs(fact, plan)


def refuses(fact, agent, tool):
    """Whether it covers a call that this agent or sub-agent makes."""
    titles = [None, *([agent.child.title] if tool == "helper" else [])]
    above = agent
    while above:
        titles.append(above.title)
        above = above.parent
    return fact.agent in titles and fact.tool in (None, tool) and _is_theirs(fact, agent)


def _is_theirs(fact, agent):
    return fact.owner in (None, agent.owner)


def first_against(world, job):
    """When somebody first asked for a halt that stops this run."""
    return min((fact.asked for fact in world.halts if stops(fact, job)), default=NEVER)
