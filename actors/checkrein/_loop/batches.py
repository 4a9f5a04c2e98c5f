"""Running a vetted batch: calls go side by side, effects go alone, and a call that waits pauses."""

from checkrein._loop import (
    budgets,
    clearance,
    delegation,
    direct,
    effects,
    ending,
    repeats,
    results,
    transcript,
    turns,
    vetting,
    waits,
)
from checkrein._loop.machine import Machine
from checkrein._loop.moves import TURN
from checkrein._loop.state import Call
from checkrein._vocabulary.reasons import StopReason


def proceed(m: Machine) -> None:
    """Start every call that may start now. With all of them answered, take the next turn."""
    state = m.state
    for call in state.batch:
        if call.result is not None:
            continue
        if call.running:
            if call.alone:
                return
            continue
        if call.attempt > 1 and call.reserved is None and not (call.waits_for or call.child):
            return vetting.ask_worker(m, [call])  # an earlier stretch made its last attempt
        if (delegates := call.tool in m.plan.children) and delegation.must_wait(m, call):
            return
        is_repeat = call.fingerprint in state.recent
        if (is_repeat or call.alone or call.waits_for) and not _may_start(m, call):
            if call.result is None or state.ending is not None:
                return
            continue
        repeats.note(m, call, is_repeat)
        call.running, call.status = True, "not_run"
        if m.plan.tools[call.tool].needs_clearance:
            clearance.begin(m, call)
        elif call.effect:
            effects.intend(m, call)
        elif delegates:
            delegation.begin(m, call)
        else:
            results.execute(m, call)
        if call.alone:
            return
    if m.jobs:
        return
    if state.is_direct:
        direct.finish(m)
    else:
        nudges = repeats.take_nudges(m) if state.nudges else ()
        transcript.close_batch(state)
        for nudge in nudges:
            transcript.notify(m, "nudge", nudge)
        m.phase = TURN[m.phase]["ask"]
        turns.begin(m)


def _may_start(m: Machine, call: Call) -> bool:
    """If not, the call has been answered, or it waits and so do those after it."""
    looping = call.attempt == 1 and not call.inputs and repeats.is_looping(m, call)
    if (call.alone or call.waits_for or looping) and m.jobs:
        pass
    elif looping and repeats.is_unwarned(m, call):
        budgets.refuse(m, call, "it repeats an earlier call in this reply.")
    elif looping:
        ending.stop(m, StopReason.LOOP_DETECTED, repeats.evidence(m, call))
    elif call.waits_for:
        pause(m)
    elif call.effect and effects.is_applied(m, call):
        effects.refuse_repeat(m, call)
    else:
        return True
    return False


def pause(m: Machine) -> None:
    stop = waits.pause_for(m.state)
    ending.stop(m, stop.reason, stop.detail)
