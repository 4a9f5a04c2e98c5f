"""Taking over from a lost host: the journal says what was done, the checkpoint what comes next."""

from itertools import pairwise

from checkrein import events
from checkrein._loop import arguments, batches, budgets, ending, transcript
from checkrein._loop.protocol import Recover
from checkrein._loop.state import Applied, Call, Machine, State
from checkrein._vocabulary.outcome import Effect
from checkrein._vocabulary.reasons import StopReason
from checkrein.hooks._points import StateChange
from checkrein.stores import EffectRecord


def recover(m: Machine, message: Recover) -> None:
    state = m.state
    was_asking = bool(state.trace) and isinstance(state.trace[-1], events.ModelCalled)
    state.trace += message.events
    if not message.from_checkpoint:
        _recount(m)
    state.trace.append(events.RunRecovered(m.now))
    if was_asking:
        spent = budgets.charge(m, None, 0)
        lost = events.ModelFailed(m.now, state.turns, state.attempt, "the host was lost", *spent)
        state.trace.append(lost)

    earlier, state.ending = state.ending, None
    running = [call for call in state.batch if call.running]
    in_flight = _reconcile(state, message.effects, {call.id for call in running})
    for call in running:
        _pick_up(m, call, [entry for entry in message.effects if entry.call_id == call.id])

    if earlier is not None and earlier.reason is not StopReason.AWAITING_APPROVAL:
        ending.stop(m, earlier.reason, earlier.detail, limit=earlier.limit, output=earlier.output)
    elif message.cancel is not None:
        ending.cancel(m, message.cancel)
    elif in_flight and not (message.from_checkpoint and all(_checkable(m, e) for e in in_flight)):
        detail = f"The host was lost while {in_flight[-1].tool} was in flight"
        ending.stop(m, StopReason.EFFECT_UNKNOWN, detail)
    elif not message.from_checkpoint:
        ending.stop(m, StopReason.CRASHED, "The host was lost, and the run had no checkpoint")
    elif earlier is not None:
        batches.pause(m)
    elif state.turns:
        m.change = StateChange("resume", decisions=tuple(state.decisions))
    else:
        prompt = next(e.prompt for e in state.trace if isinstance(e, events.RunStarted))
        m.change = StateChange("start", prompt=prompt)
    m.changed = m.checkpointing = state.ending is None


def _reconcile(state: State, journal: list[EffectRecord], running: set[str]) -> list[EffectRecord]:
    """Bring the list of effects up to date. Returns those that were in flight."""
    listed = {(effect.key, effect.call_id): index for index, effect in enumerate(state.effects)}
    in_flight = []
    for entry in journal:
        index = listed.get((entry.key, entry.call_id))
        shown = arguments.as_dict(entry.arguments)
        effect = Effect(entry.tool, entry.status, entry.call_id, shown, entry.key)
        if index is None:
            state.effects.append(effect)
        else:
            state.effects[index] = effect
        if entry.status == "unknown" and (index is None or entry.call_id in running):
            in_flight.append(entry)
    return in_flight


def _pick_up(m: Machine, call: Call, entries: list[EffectRecord]) -> None:
    """Settle a call that the checkpoint shows as running. One of unknown fate stays so."""
    traits = m.rules.tools.get(call.tool)
    if not entries and call.effect:  # its intent never landed, so it never began
        call.running = False
        return
    call.reserved = None
    if not entries and call.approval is not None:
        transcript.answer(m, call, "unknown", "The host was lost; the outcome is unknown.")
    elif not entries:
        call.running = False
    elif entries[-1].status == "applied":
        if traits is None or traits.repeat == "never":
            m.state.applied[entries[-1].key] = Applied(entries[-1].result)
        transcript.answer(m, call, "ok", entries[-1].result)
    elif entries[-1].status == "failed":
        transcript.answer(m, call, "failed", "It was not applied, and the host was lost.")
    else:
        call.still_running = True  # the host may only be frozen


def _checkable(m: Machine, entry: EffectRecord) -> bool:
    traits = m.rules.tools.get(entry.tool)
    waiting = any(call.id == entry.call_id and call.running for call in m.state.batch)
    return waiting and traits is not None and traits.verifiable


def _recount(m: Machine) -> None:
    """With no checkpoint, the ledger is all there is to say what the run spent."""
    state = m.state
    for event in state.trace:
        if isinstance(event, events.ModelCalled):
            state.turns = event.turn
        elif isinstance(event, events.ModelReplied | events.ModelFailed):
            state.tokens += event.tokens
            state.cost += event.cost
        elif isinstance(event, events.ToolStarted):
            state.tool_calls += 1
            state.cost += traits.cost if (traits := m.rules.tools.get(event.tool)) else 0
    state.estimated = True
    state.seconds = sum(
        max(later.at - event.at, 0)
        for event, later in pairwise(state.trace)
        if not isinstance(event, events.RunStopped) and not isinstance(later, events.RunRecovered)
    )
