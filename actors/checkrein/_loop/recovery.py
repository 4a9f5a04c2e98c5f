"""Taking over from a lost host: the journal says what was done, the checkpoint what comes next."""

from itertools import pairwise

from checkrein import events
from checkrein._loop import arguments, batches, budgets, ending, repeats, transcript, writes
from checkrein._loop.machine import Machine
from checkrein._loop.protocol import Recover
from checkrein._loop.state import Call, State
from checkrein._outcome import Effect
from checkrein._vocabulary.reasons import StopReason
from checkrein.hooks._points import StateChange
from checkrein.stores import EffectRecord

_MODEL_EVENTS = (events.ModelCalled, events.ModelReplied, events.ModelFailed)


def recover(m: Machine, message: Recover) -> None:
    state = m.state
    state.trace += message.events
    _recount(m, message.events)
    if not message.queued:
        state.trace.append(events.RunRecovered(m.now, m.plan.digest))
    latest = next((e for e in reversed(state.trace) if isinstance(e, _MODEL_EVENTS)), None)
    if isinstance(latest, events.ModelCalled):
        state.attempt = latest.attempt
        asked = [each for each in m.plan.models if each.name == latest.model]
        m.model = asked[-1] if asked and latest.attempt > 1 else m.model
        transcript.note_failure(m, "the host was lost", budgets.charge(m, None, 0))

    earlier, state.ending = state.ending, None
    for call in state.batch:
        if call.received is not None:  # the hooks can judge it again
            call.running = False
    running = [call for call in state.batch if call.running]
    unjudged = [call for call in running if _was_being_judged(call)]
    in_flight = _reconcile(state, message)
    for child in (call.child for call in state.batch if call.child is not None):
        child.journal = [entry for entry in message.effects if child.made(entry.call_id)]
    for call in running:
        _pick_up(m, call, in_flight=any(entry.call_id == call.id for entry in in_flight))
    cancels = [e for e in message.events if isinstance(e, events.CancelRequested)]

    if earlier is not None and not earlier.is_pause:
        ending.stop(m, earlier.reason, earlier.detail, limit=earlier.limit, output=earlier.output)
    elif cancels:
        ending.stop(m, StopReason.CANCELLED, "Cancelled just before its host was lost")
    elif message.cancel is not None:
        ending.cancel(m, message.cancel)
    elif in_flight and not all(_checkable(m, entry) for entry in in_flight):
        detail = f"The host was lost while {in_flight[-1].tool} was in flight"
        ending.stop(m, StopReason.EFFECT_UNKNOWN, detail)
    elif state.is_blank:
        ending.stop(m, StopReason.CRASHED, "The host was lost, and the run had no checkpoint")
    elif unjudged:
        detail = f"The host was lost before the hooks had judged the result of {unjudged[0].tool}"
        ending.stop(m, StopReason.CRASHED, detail)
    elif earlier is not None:
        batches.pause(m)
    elif state.turns or any(call.fingerprint for call in state.batch):
        m.change = StateChange("resume", decisions=state.decisions)
    else:
        prompt = next(e.prompt for e in state.trace if isinstance(e, events.RunStarted))
        m.change = StateChange("start", prompt=prompt)
    if state.ending is None:
        writes.begin(m, checkpointed=True)


def _reconcile(state: State, message: Recover) -> list[EffectRecord]:
    """List the effects that the state lacks, and return those that were in flight.

    A result is written together with the checkpoint that knows of it, so a checkpoint can lack
    only an intent.
    """
    listed = {(effect.key, effect.call_id, effect.status) for effect in state.effects}
    running = {call.id for call in state.batch if call.running}
    for entry in message.effects:
        is_news = (entry.key, entry.call_id, entry.status) not in listed
        if is_news and (entry.status == "unknown" or state.is_blank):
            shown = arguments.as_dict(entry.arguments)
            state.effects.append(Effect(entry.tool, entry.status, entry.call_id, shown, entry.key))
    latest = {entry.call_id: entry for entry in message.effects}
    return [
        entry
        for entry in latest.values()
        if entry.status == "unknown" and (entry.call_id in running or state.is_blank)
    ]


def _was_being_judged(call: Call) -> bool:
    """Its result is lost with the verdict on it, and it cannot be run again for another."""
    return call.status != "not_run" and (call.alone or call.approval is not None)


def _pick_up(m: Machine, call: Call, *, in_flight: bool) -> None:
    """Deal with a call that the checkpoint shows as running."""
    if in_flight:
        call.reserved, call.still_running = None, True  # the host may only be frozen
    elif _was_being_judged(call):
        transcript.answer(m, call, call.status, "The host was lost, and the result with it.")
    elif call.effect or call.child:  # its intent never landed, or it has a checkpoint of its own
        repeats.take_back(m, call)
    elif call.approval is not None:
        call.reserved = None
        transcript.answer(m, call, "unknown", "The host was lost; the outcome is unknown.")
    else:
        call.reserved, call.counted, call.error = None, "", "The host was lost"
        repeats.take_back(m, call)


def _checkable(m: Machine, entry: EffectRecord) -> bool:
    traits = m.plan.tools.get(entry.tool)
    waiting = any(call.id == entry.call_id and call.running for call in m.state.batch)
    return waiting and traits is not None and traits.verifiable


def _recount(m: Machine, since: list[events.Event]) -> None:
    """Add what the ledger shows was spent since the checkpoint, which paid for tools in advance."""
    state = m.state
    for event in since:
        while isinstance(event, events.SubAgentEvent) and state.is_blank:
            event = event.event
        if isinstance(event, events.ModelCalled):
            state.turns += event.attempt == 1
            state.turn = event.turn
        elif isinstance(event, events.ModelReplied | events.ModelFailed):
            state.tokens += event.tokens
            state.cost += event.cost
        elif isinstance(event, events.ToolStarted) and state.is_blank:
            state.tool_calls += 1
            state.cost += traits.cost if (traits := m.plan.tools.get(event.tool)) else 0
    if state.is_blank:  # the wall clock may have jumped, so no budget depends on this
        state.seconds += sum(
            max(later.at - event.at, 0)
            for event, later in pairwise(since)
            if type(event) is not events.RunStopped and type(later) is not events.RunRecovered
        )
