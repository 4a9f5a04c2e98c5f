"""A run of one call and no model, for `Runtime.call`. It begins and ends with its batch."""

from checkrein._loop import arguments, effects, ending, transcript
from checkrein._loop.machine import Machine
from checkrein._vocabulary.conversation import ToolCall
from checkrein._vocabulary.reasons import StopReason


def as_prompt(call: ToolCall) -> str:
    """So that lists and searches show what the run is about."""
    return transcript.capped(f"{call.tool} {arguments.as_text(call.arguments)}")


def finish(m: Machine) -> None:
    """The call has its result, which becomes the output as the run is sealed."""
    state, (call,) = m.state, m.state.batch
    assert call.result is not None
    if call.status == "ok":
        return ending.stop(m, StopReason.COMPLETED, "")
    if state.exhausted is not None:
        return ending.exhaust(m, state.exhausted)
    if call.status == "unknown" and call.effect:
        reason = StopReason.EFFECT_UNKNOWN
    elif call.status != "not_run" or call.problem is not None:
        reason = StopReason.TOOL_FAILED
    elif call.fingerprint in state.declined:
        reason = StopReason.ESCALATED_TO_PERSON
    elif call.effect and call.tool in m.plan.tools and effects.is_applied(m, call):
        reason = StopReason.EFFECT_ALREADY_APPLIED
    else:
        reason = StopReason.POLICY_DENIED
    return ending.stop(m, reason, call.result.content[:500])
