"""Sub-agents, as their parent sees them.

A child is a run of its own, with a share of its parent's budget. The parent is its store: the
child's checkpoint lies inside the parent's, and its writes go out as the parent's. So a tree of
runs has one record, one journal and one ledger, and is claimed, fenced and expired as one.
"""

import math

import msgspec

from checkrein import events
from checkrein._loop import (
    arguments,
    budgets,
    effects,
    ending,
    handoffs,
    repeats,
    results,
    waits,
    writes,
)
from checkrein._loop import protocol as p
from checkrein._loop.machine import Machine
from checkrein._loop.redaction import clean
from checkrein._loop.state import Call, Child, State, Status, snapshot
from checkrein._vocabulary.budget import Budget
from checkrein._vocabulary.reasons import StopReason

_KEPT_TOKENS = 2_000
"""What a parent keeps back beyond its context, to read its children's results and answer."""
_WORKABLE_TURNS = 4
"""A child waits for its siblings rather than start with fewer."""
_TRACED_BY_THE_ROOT = events.ApprovalDecided, events.InputReceived
_ENDS_THE_TREE = (
    StopReason.POLICY_DENIED,
    StopReason.ESCALATED_TO_PERSON,
    StopReason.EFFECT_UNKNOWN,
    StopReason.CRASHED,
)


def must_wait(m: Machine, call: Call) -> bool:
    return call.child is None and bool(m.jobs) and _places(m, call) < 1


def begin(m: Machine, call: Call) -> None:
    """Start the child, or have it go on from its checkpoint."""
    state, plan = m.state, m.plan.children[call.tool]
    if call.child is None:
        results.note_start(m, call)
        state.calls_made += 1
        call.child = Child(f"{state.nonce}-{state.calls_made}", _share(m, call, plan.budget))
    child = call.child
    opening: p.Start | p.Resume | p.Recover
    if child.checkpoint is None:
        if m.plan.tools[call.tool].handoff:
            opening = handoffs.opening(m, call)
        else:
            opening = p.Start(arguments.as_dict(call.arguments)["task"])
        own = State(
            state.run_id, plan.name, state.owner, child.budget, child.nonce, m.now, state.requester
        )
    else:
        own = snapshot(child.checkpoint)
        if child.decisions or child.answers:
            opening = p.Resume(child.decisions, child.answers)
        else:
            opening = p.Recover([], child.journal, None)
    durable = writes.is_checkpointed(m)
    writes.dispatch(m, p.Delegate(m.job_id(), call.id, call.tool, own, opening, durable))


def heard(m: Machine, news: p.ChildNews) -> None:
    """What a child spends and changes is its parent's at once, however the two then end."""
    if not isinstance(job := m.jobs.get(news.job), p.Delegate):
        return
    state, child, now = m.state, _child(m, job), news.usage
    state.turns += now.turns - child.usage.turns
    state.tool_calls += now.tool_calls - child.usage.tool_calls
    state.tokens += now.tokens - child.usage.tokens
    state.cost += now.cost - child.usage.cost
    state.estimated |= now.estimated
    child.usage = now
    if m.plan.tools[job.tool].alone:
        state.effects = [e for e in state.effects if not child.made(e.call_id)] + news.effects
    agent, handoff = m.plan.children[job.tool].name, m.plan.tools[job.tool].handoff
    for event in news.events:
        wrapped = events.SubAgentEvent(m.now, job.call_id, agent, event, handoff)
        if isinstance(event, events.ApprovalRequested | events.InputRequested):
            state.trace.append(event)
        elif events.is_live_only(event):
            m.commands.append(p.Publish(wrapped))
        elif not isinstance(event, _TRACED_BY_THE_ROOT):
            state.trace.append(wrapped)


def stopped(m: Machine, job: p.Delegate, report: p.ChildStopped) -> None:
    call, end = m.call(job.call_id), report.ending
    m.state.abandoned += report.abandoned
    if end is None or end.is_pause:  # it goes on later
        waits.relay(call, report.pending)
        return repeats.take_back(m, call)
    writes.note_change(m)
    if report.handback is not None:
        return handoffs.completed(m, call, end, report.handback)
    if end.reason is StopReason.COMPLETED:
        return results.conclude(m, call, "ok", end.output or "")
    detail = clean(m, f"The sub-agent {call.tool} stopped ({end.reason}): {end.detail}")
    if end.reason in _ENDS_THE_TREE:
        ending.stop(m, end.reason, detail)
    detail = account_for(m, _child(m, job), detail)
    status: Status = "unknown" if end.reason is StopReason.CANCELLED else "failed"
    return results.conclude(m, call, status, f"{detail}\n{end.output or ''}".strip())


def account_for(m: Machine, child: Child, detail: str) -> str:
    """Add the effects of a child that will not finish. One that is in doubt ends the run."""
    made = [effect for effect in m.state.effects if child.made(effect.call_id)]
    if doubtful := next(filter(effects.is_in_doubt, made), None):
        doubt = f"{doubtful.tool} may or may not have been applied"
        ending.stop(m, StopReason.EFFECT_UNKNOWN, f"{doubt}. {detail}")
    for effect in made:
        detail += f"\nIts call {effect.tool} {arguments.as_text(effect.arguments)}: {effect.status}"
    return detail


def _child(m: Machine, job: p.Delegate) -> Child:
    child = m.call(job.call_id).child
    assert child is not None
    return child


def _places(m: Machine, call: Call) -> float:
    """How many children like this one the free turns are enough for."""
    state, own = m.state, m.plan.children[call.tool].budget.turns
    if state.budget.turns is None:
        return math.inf
    free = state.budget.turns - state.turns - budgets.lent(state, "turns") - 1
    return free / min(own or _WORKABLE_TURNS, _WORKABLE_TURNS)


def _share(m: Machine, call: Call, own: Budget) -> Budget:
    """Children that start together split what is free, and none gets more than its own budget."""
    state, left, price = m.state, budgets.remaining(m.state), m.model.price
    ways = 1
    for other in state.batch[state.batch.index(call) + 1 :] if not call.alone else ():
        if other.result is None and (other.alone or other.waits_for):
            break
        ways += other.result is None and other.child is None and other.tool in m.plan.children
    ways = max(int(min(ways, _places(m, call))), 1)
    tokens = state.context_tokens + _KEPT_TOKENS
    kept = {"tokens": tokens, "cost": budgets.bill(price, None, tokens, 0).cost}
    share = {}
    for name, most in msgspec.structs.asdict(own).items():
        free = getattr(left, name)
        if free is not None and name not in ("seconds", "tool_retries"):
            free -= budgets.lent(state, name)
            free -= 1 if name == "turns" else min(kept.get(name, 0), free / 2)
            free = max(free, 0) / ways if name == "cost" else int(max(free, 0) / ways)
        share[name] = free if most is None else most if free is None else min(most, free)
    return Budget(**share)
