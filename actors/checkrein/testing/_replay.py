"""`replay`: a stored run, played again under today's policy."""

from functools import partial
from typing import Any

import msgspec
from msgspec.structs import asdict, replace

from checkrein import events
from checkrein._agent import Agent, require_type
from checkrein._host import entitlement
from checkrein._loop import protocol as p
from checkrein._loop.opening import asker_of
from checkrein._loop.scanning import PLACEHOLDER
from checkrein._loop.state import State
from checkrein._outcome import Outcome, Output, PendingCall
from checkrein._vocabulary.budget import Budget
from checkrein._vocabulary.decisions import Approve, Decision, Decline
from checkrein._vocabulary.errors import NotResumable, UnknownRun
from checkrein._vocabulary.reasons import StopReason
from checkrein._vocabulary.waiting import Received
from checkrein._workers.waiting import timely
from checkrein.stores import Store
from checkrein.testing import _replay_calls as calls
from checkrein.testing._replay_model import as_raw, call_model
from checkrein.testing._replay_policy import policy_of
from checkrein.testing._replay_record import Record
from checkrein.testing._replay_stretch import Answerers, Playback, Stretch

_ANSWERERS: Answerers = {
    p.CallModel: call_model,
    p.Vet: calls.judge,
    p.Parse: calls.judge,
    p.Tailor: calls.judge,
    p.Consult: calls.review,
    p.Clear: calls.clear,
    p.Intend: calls.intend,
    p.Execute: calls.execute,
    p.Delegate: calls.delegate,
}
_decode = msgspec.json.Decoder(events.Event).decode


async def replay(
    agent: Agent[Output], store: Store, run_id: str, *, deps: object = None
) -> Outcome[Output]:
    """Play a stored run under this agent's modes, `before_tool` hooks, approval rules and budget.

    Replies, results, decisions and times come from the ledger. No model or tool is called, and
    nothing is written. A run that leaves its record ends `cancelled`, by "replay".

    Raises `UnknownRun`, or `ValueError` if the run's events cannot be read.
    """
    require_type("agent", agent, Agent)
    require_type("store", store, Store)
    require_type("run_id", run_id, str)
    if not (lines := await timely(store.events(run_id))):
        raise UnknownRun(f"The ledger has no events of a run {run_id!r}")
    try:
        record = Record([*map(_decode, lines)])
    except (ValueError, RecursionError) as error:
        raise ValueError(f"Run {run_id} cannot be replayed: {error}") from None
    state = _first_state(agent, record, run_id)
    if agent._plan.hides:  # what is redacted now takes no number that the record has
        numbers = (int(number) for line in lines for number in PLACEHOLDER.findall(line.decode()))
        state.placeholders = max(numbers, default=0)
    return await _play(agent, state, Playback(record, deps, _ANSWERERS))


def _first_state(agent: Agent[Any], record: Record, run_id: str) -> State:
    began, limits = record.root.started.event, asdict(agent.budget)
    if (usual := began.agent_budget) is not None:  # the run keeps the limits that were its own
        limits |= {k: own for k, own in asdict(began.budget).items() if own != getattr(usual, k)}
    nonce = record.root.nonce or "0"
    return State(
        run_id, agent.name, began.owner, Budget(**limits), nonce, began.at, began.requester
    )


async def _play(agent: Agent[Any], state: State, playback: Playback) -> Outcome[Any]:
    record, began = playback.record, playback.record.root.started.event
    new_stretch = partial(Stretch, playback, record.root, state, policy_of(agent._plan))
    for entry in record.root.entries:
        if isinstance(entry.event, events.Told):
            playback.at(entry.place, partial(_tell, playback, entry.event.text))
    stretch = new_stretch()
    start = p.Start(began.prompt, reference=began.reference, conversation=began.conversation)
    stretch.open(replace(start, call=as_raw(began.call)) if began.call else start)
    while True:
        outcome = replace(await playback.play(stretch), persisted=False)
        if not (outcome.pending and all(_was_asked(stretch, call) for call in outcome.pending)):
            return outcome
        if places := _next_responses(record, outcome.pending):
            playback.move_to(places[-1])
            resume = _resume(record, places)
            try:
                await entitlement.check(state, resume, agent)
            except NotResumable as refusal:
                return replace(outcome, detail=agent.redact(f"{outcome.detail}. {refusal}"))
            (stretch := new_stretch()).open(resume)
        elif (cause := stretch.inherited_cause()) is not None:
            playback.move_to(cause)
            (stretch := new_stretch()).end_as_recorded()
        else:
            return outcome


def _tell(playback: Playback, text: str) -> None:
    playback.stretches[0].hear(p.Tell(text))


def _was_asked(stretch: Stretch, call: PendingCall) -> bool:
    asked = (q.event for q in stretch.record.call(call.id).questions if q.event.call_id == call.id)
    same = partial(calls.is_same, asker_of(stretch.m, call), call.tool, call.arguments)
    return call.kind == "input" or any(map(same, asked))


def _next_responses(record: Record, pending: list[PendingCall]) -> list[int]:
    """The places of the decisions and answers that came next, together."""
    places = sorted(filter(None, (record.responses.get((c.kind, c.id)) for c in pending)))
    stops = (x.place for x in record.root.entries if isinstance(x.event, events.RunStopped))
    until = next((stop for stop in stops if places and stop > places[0]), record.end)
    return [place for place in places if place <= until]


def _resume(record: Record, places: list[int]) -> p.Resume:
    decisions, answers = [], []
    for event in (record.trace[place] for place in places):
        if isinstance(event, events.ApprovalDecided):
            decisions.append(_decision(record, event))
        elif isinstance(event, events.InputReceived):
            attempts = record.call(event.call_id).attempts.values()
            waited = (a for a in attempts if a.wait and a.wait.event.call_id == event.call_id)
            answers.append(Received(event.call_id, next(waited).result, event.by))
    return p.Resume(tuple(decisions), tuple(answers))


def _decision(record: Record, event: events.ApprovalDecided) -> Decision:
    if event.approved:
        return Approve(event.call_id, by=event.by, roles=event.roles, arguments=event.edited)
    end, later = record.root.ending, record.trace[record.responses["approval", event.call_id] :]
    stop = (
        end is not None
        and end.event.reason is StopReason.ESCALATED_TO_PERSON
        and f" declined {event.tool}" in end.event.detail
        and sum(isinstance(each, events.RunStopped | events.RunResumed) for each in later) == 1
    )
    return Decline(event.call_id, by=event.by, roles=event.roles, reason=event.reason, stop=stop)
