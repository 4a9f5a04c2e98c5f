"""What a call waits for. All of it is in `Call.waits_for`, which only this file changes.

A call that waits holds up those after it, and once nothing else is under way the run pauses.
One that has its result, as after a decline, waits no longer, whatever is listed.
"""

from msgspec.structs import replace

from checkrein._loop import arguments
from checkrein._loop.state import Approval, Awaited, Call, Ending, Input, Question, State
from checkrein._outcome import PendingCall
from checkrein._vocabulary.reasons import StopReason
from checkrein._vocabulary.waiting import Received


def ask(call: Call, question: Question) -> None:
    """It takes the place of any earlier question, approved or not."""
    call.approval, call.waits_for = None, (question, *relayed(call))


def expect(call: Call, reason: str, due_at: float | None) -> Input:
    awaited = Input(next_input_id(call), reason, due_at)
    call.waits_for, call.inputs = (awaited,), call.inputs + 1
    return awaited


def next_input_id(call: Call) -> str:
    """Each wait has its own, so that a late copy of one answer cannot end the next."""
    return f"{call.id}_w{call.inputs + 1}" if call.inputs else call.id


def relay(call: Call, pending: list[PendingCall]) -> None:
    """From now on, this is what the call's sub-agent waits for."""
    own = [awaited for awaited in call.waits_for if not isinstance(awaited, PendingCall)]
    call.waits_for = (*own, *(replace(each, path=(call.tool, *each.path)) for each in pending))


def approve(call: Call, by: str, edit: str | None) -> None:
    question = question_of(call)
    assert question is not None
    end(call, question.id)
    call.approval = Approval(question, by, edit)


def end(call: Call, pending_id: str) -> None:
    call.waits_for = tuple(awaited for awaited in call.waits_for if awaited.id != pending_id)


def question_of(call: Call) -> Question | None:
    """The latest one about the call itself, whether open or approved."""
    if call.approval is not None:
        return call.approval.question
    return next((awaited for awaited in call.waits_for if isinstance(awaited, Question)), None)


def input_of(call: Call) -> Input | None:
    return next((awaited for awaited in call.waits_for if isinstance(awaited, Input)), None)


def is_made(call: Call) -> bool:
    """Its tool has run and returned `Wait`, so it must be neither vetted nor run again."""
    return call.inputs > 0 and (call.received is not None or input_of(call) is not None)


def relayed(call: Call) -> list[PendingCall]:
    return [awaited for awaited in call.waits_for if isinstance(awaited, PendingCall)]


def open_ones(state: State) -> list[tuple[Call, PendingCall]]:
    """Each wait as its caller is shown it, with the call that it holds up."""
    waiting = (call for call in state.batch if call.result is None)
    return [(call, _shown(call, awaited)) for call in waiting for awaited in call.waits_for]


def pending(state: State) -> list[PendingCall]:
    return [shown for _, shown in open_ones(state)]


def pause_for(state: State) -> Ending:
    calls = pending(state)
    if tools := ", ".join(call.tool for call in calls if call.kind == "approval"):
        return Ending(StopReason.AWAITING_APPROVAL, f"Waiting for a decision on {tools}")
    tools = ", ".join(call.tool for call in calls)
    return Ending(StopReason.AWAITING_INPUT, f"Waiting for an answer to {tools}")


def timers(state: State) -> list[float]:
    return [call.due_at for call in pending(state) if call.due_at is not None]


def run_out(state: State, now: float) -> tuple[Received, ...]:
    """What the timers that are due give in place of an answer."""
    due = (call for call in pending(state) if call.due_at is not None and now >= call.due_at)
    return tuple(Received(call.id, "The time is up, and no answer came.") for call in due)


def _shown(call: Call, awaited: Awaited) -> PendingCall:
    if isinstance(awaited, PendingCall):
        return awaited
    shown = PendingCall(awaited.id, call.tool, arguments.as_dict(call.arguments), awaited.reason)
    if isinstance(awaited, Input):
        return replace(shown, kind="input", due_at=awaited.due_at)
    return replace(shown, preview=awaited.preview.text) if awaited.preview else shown
