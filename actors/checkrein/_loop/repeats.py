"""The loop guard: nudge a model that repeats itself, and stop one that goes on."""

from checkrein._loop.machine import Machine
from checkrein._loop.state import Call


def is_looping(m: Machine, call: Call) -> bool:
    """Whether this call must end the run instead of running."""
    guard, state = m.plan.loop_guard, m.state
    if guard is None or call.fingerprint not in state.recent or not _counts(m, call):
        return False
    if guard.nudge:
        return call.fingerprint in state.barred
    return state.recent[1 - guard.window :].count(call.fingerprint) + 1 >= guard.repeats


def is_unwarned(m: Machine, call: Call) -> bool:
    """Whether the nudge about this call is still to be sent, after the present batch."""
    return any(m.call(call_id).fingerprint == call.fingerprint for call_id in m.state.nudges)


def evidence(m: Machine, call: Call) -> str:
    times = m.state.recent.count(call.fingerprint) + 1
    return (
        f"{call.tool} was asked for {times} times with the arguments {call.arguments[:200]}. "
        "If it is meant to be repeated, declare it with polling=True"
    )


def note(m: Machine, call: Call, is_repeat: bool) -> None:
    """Record a call that is about to run."""
    guard, state, fingerprint = m.plan.loop_guard, m.state, call.fingerprint
    if guard is None or m.plan.tools[call.tool].polling:
        return
    recent = state.recent
    recent.append(fingerprint)
    del recent[: -guard.window]
    if not is_repeat:
        state.barred = ()
    elif recent.count(fingerprint) >= guard.repeats and _counts(m, call):
        state.barred += (fingerprint,)
        if fingerprint not in state.nudged:
            state.nudged += (fingerprint,)
            state.nudges += (call.id,)


def forget(m: Machine, call: Call) -> None:
    """A failed call counts against its retries, not here."""
    state, fingerprint = m.state, call.fingerprint
    if fingerprint in state.recent:
        del state.recent[-1 - state.recent[::-1].index(fingerprint)]
    state.barred = _without(state.barred, fingerprint)
    if call.id in state.nudges:
        state.nudges = _without(state.nudges, call.id)
        state.nudged = _without(state.nudged, fingerprint)


def take_back(m: Machine, call: Call) -> None:
    """The call is to be dispatched anew, which is no repeat by the model."""
    call.running = False
    forget(m, call)


def take_nudges(m: Machine) -> list[str]:
    """What to tell the model after the results of this batch."""
    nudges, m.state.nudges = m.state.nudges, ()
    return [
        f"You keep calling {m.call(call_id).tool} with the same arguments. Use the result you "
        "have or try something else: if you repeat that call, the run will be stopped."
        for call_id in nudges
    ]


def _without(items: tuple[str, ...], item: str) -> tuple[str, ...]:
    place = items.index(item) if item in items else len(items)
    return items[:place] + items[place + 1 :]


def _counts(m: Machine, call: Call) -> bool:
    traits = m.plan.tools.get(call.tool)  # a deploy may have removed it
    return traits is not None and traits.repeat != "never"
