"""Whether these decisions, by these people, may go to a stored run. A refusal changes nothing."""

import inspect
from typing import Any

import anyio

from checkrein import events
from checkrein._agent import Agent
from checkrein._loop import waits
from checkrein._loop.protocol import Resume
from checkrein._loop.state import State
from checkrein._outcome import PendingCall
from checkrein._vocabulary import limits
from checkrein._vocabulary.decisions import Approve
from checkrein._vocabulary.errors import NotResumable
from checkrein.approvers import Request, Rule

_TAKES = {"approval": "a decision on", "input": "an answer to"}
_AS = {
    "approval": " approval, and takes an Answer",
    "input": " input, and takes Approve or Decline",
}


async def check(state: State, resume: Resume, agent: Agent[Any] | NotResumable) -> None:
    pending = {call.id: call for call in waits.pending(state)}
    wanted = (
        f"{_TAKES[kind]} {', '.join(ids)}"
        for kind in _TAKES
        if (ids := [call.id for call in pending.values() if call.kind == kind])
    )
    listed = f"Run {state.run_id} waits for {' and '.join(wanted)}"
    if not (resume.decisions or resume.answers):
        raise NotResumable("wrong_call", f"{listed}, and none was given")

    def match(call_id: str, kind: str) -> PendingCall:
        if (call := pending.pop(call_id, None)) is None or call.kind != kind:
            raise NotResumable(
                "wrong_call", f"{listed}; {call_id!r} is not pending{_AS[kind] if call else ''}"
            )
        return call

    for answer in resume.answers:
        match(answer.call_id, "input")
    requests = [
        Request(each, match(each.call_id, "approval"), state.run_id, state.owner, state.requester)
        for each in resume.decisions
    ]
    root = usable(state, agent)
    for request in requests:
        asker, rules = root._plan, [*root.approvers]
        for tool in request.call.path:
            asker = asker.children.get(tool, asker)
            rules += asker.approvers
        for rule in rules:
            await _obey(rule, request)


def check_repeat(state: State, resume: Resume | None, agent: Agent[Any] | NotResumable) -> None:
    """A lost host's run takes no new decisions, but those it has may be given again."""
    if resume is not None and resume.answers:  # see answering.py
        raise NotResumable("claimed", f"Run {state.run_id} is not waiting for an answer")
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
    usable(state, agent)


def usable(state: State, agent: Agent[Any] | NotResumable) -> Agent[Any]:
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
