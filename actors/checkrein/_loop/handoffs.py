"""A sub-agent that is handed the conversation. All else about it is in delegation.py.

The parent keeps its place. The child works on a copy of the conversation, and if it completes,
what it added becomes the parent's and its answer ends the run. If not, the parent is told why.
"""

from collections.abc import Iterable
from functools import partial

from msgspec.structs import replace

from checkrein._loop import answers, arguments, budgets, notices, transcript
from checkrein._loop.machine import Machine
from checkrein._loop.moves import TURN
from checkrein._loop.protocol import Handback, Start
from checkrein._loop.state import Call, Ending
from checkrein._vocabulary.conversation import Message
from checkrein._vocabulary.reasons import StopReason
from checkrein._vocabulary.weight import weight


def opening(m: Machine, call: Call) -> Start:
    """The calls before it in the batch have their results. Those after it now get none."""
    state, results = m.state, []
    for other in state.batch:
        if other.result is None and other is not call:
            budgets.refuse(m, other, f"the conversation was handed over with {call.tool}.")
        results.append(other.result or Message("tool", _handed_over(m, call), call_id=call.id))
    first, last = state.task
    prompt, history = state.messages[first], _portable(state.messages[:first])
    sequel = _portable([_as_vetted(each, call) for each in state.messages[last:]] + results)
    return Start(
        prompt.content, tuple(history), prompt.images, None, prompt.documents, sequel=tuple(sequel)
    )


def handback(child: Machine, call_id: str) -> Handback:
    """If a summary has replaced the hand-off, the summary goes back too."""
    state = child.state
    added = state.messages[state.task[1] :]
    if (place := next((i for i, m in enumerate(added) if m.call_id == call_id), None)) is not None:
        while added[place].role == "tool":
            place += 1
        added = added[place:]
    return Handback(state.answered_by or state.agent, _portable(added), child.answer)


def completed(m: Machine, call: Call, end: Ending, back: Handback) -> None:
    state, call.reserved = m.state, None
    transcript.answer(m, call, "ok", _handed_over(m, call))
    for other in state.batch:
        if other.result is None:  # a deploy made this a hand-off while it was under way
            budgets.refuse(m, other, f"the conversation was handed over with {call.tool}.")
    transcript.close_batch(state)
    for message in back.messages:
        transcript.append(state, message, weight(str(message.calls or "")))
    answer = None if state.is_direct else back.answer  # a single call's output is always text
    m.phase, m.answer, state.nudges = TURN[m.phase]["ask"], answer, ()
    if state.ending is None or (m.is_leaving and not state.told):
        answers.finish(m, end.output or "", end.detail)
    if state.ending is not None and state.ending.reason is StopReason.COMPLETED:
        state.answered_by = back.agent


def _as_vetted(message: Message, call: Call) -> Message:
    """The child reads its note from the call, so that must be as hooks and approvers left it."""
    if all(made.id != call.id for made in message.calls):
        return message
    vetted = partial(replace, tool=call.tool, arguments=arguments.as_dict(call.arguments))
    calls = tuple(vetted(made) if made.id == call.id else made for made in message.calls)
    return replace(message, calls=calls)


def _handed_over(m: Machine, call: Call) -> str:
    return f"The {m.plan.children[call.tool].name} agent has the conversation now, and answers."


def _portable(messages: Iterable[Message]) -> list[Message]:
    """One agent's limits and reasoning mean nothing to another."""
    kept = (message for message in messages if not notices.is_of_one_exchange(message))
    return [replace(message, opaque=None) if message.opaque else message for message in kept]
