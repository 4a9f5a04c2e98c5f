"""Whether these decisions, by these people, may go to a stored run. A refusal changes nothing."""

import inspect
from typing import Any

import anyio

from checkrein import events
from checkrein._agent import Agent
from checkrein._loop import waits
from checkrein._loop.protocol import Resume
from checkrein._loop.state import State
from checkrein._vocabulary import limits
from checkrein._vocabulary.decisions import Approve
from checkrein._vocabulary.errors import NotResumable
from checkrein.approvers import Request, Rule


async def check(state: State, resume: Resume, agent: Agent[Any] | NotResumable) -> None:
    pending = {call.id: call for call in waits.pending(state)}
    listed = f"Run {state.run_id} waits for a decision on {', '.join(pending)}"
    if not resume.decisions:
        raise NotResumable("wrong_call", f"{listed}, and none was given")
    requests = []
    for decision in resume.decisions:
        if (call := pending.pop(decision.call_id, None)) is None:
            raise NotResumable("wrong_call", f"{listed}; {decision.call_id!r} is not pending")
        requests.append(Request(decision, call, state.run_id, state.owner, state.requester))
    root = _usable(state, agent)
    for request in requests:
        asker, rules = root._plan, [*root.approvers]
        for tool in request.call.path:
            asker = asker.children.get(tool, asker)
            rules += asker.approvers
        for rule in rules:
            await _obey(rule, request)


def check_repeat(state: State, resume: Resume | None, agent: Agent[Any] | NotResumable) -> None:
    """A lost host's run takes no new decisions, but those it has may be given again."""
    decided = (event for event in state.trace if isinstance(event, events.ApprovalDecided))
    made = [(event.call_id, event.approved, event.edited) for event in decided]
    for decision in resume.decisions if resume else ():
        if (
            decision.call_id,
            isinstance(decision, Approve),
            getattr(decision, "arguments", None),
        ) not in made:
            raise NotResumable(
                "wrong_call", f"{decision.call_id!r} is not pending in {state.run_id}"
            )
    _usable(state, agent)


def _usable(state: State, agent: Agent[Any] | NotResumable) -> Agent[Any]:
    if isinstance(agent, NotResumable):
        raise agent
    if state.budget.cost is not None and agent._unpriced():
        why = "has a cost budget, and its model no longer has a price"
        raise NotResumable("incompatible", f"Run {state.run_id} {why}")
    return agent


async def _obey(rule: Rule, request: Request) -> None:
    name = getattr(rule, "__name__", type(rule).__name__)
    refusal = f"{request.decision.by} may not decide on {request.call.tool}: the rule {name}"
    try:
        allowed = rule(request)
        if inspect.isawaitable(allowed):
            with anyio.fail_after(limits.CLOSING_SECONDS):
                allowed = await allowed
    except Exception as error:
        raise NotResumable("not_allowed", f"{refusal} raised {type(error).__name__}") from error
    if allowed is not True:
        raise NotResumable("not_allowed", f"{refusal} forbids it")
