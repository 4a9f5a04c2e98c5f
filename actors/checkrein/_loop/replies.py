"""Hearing the model: a reply is cleaned, judged, and then ends the run or opens a batch."""

import re
from typing import Any

from msgspec.structs import replace

from checkrein import events
from checkrein._loop import (
    answers,
    arguments,
    budgets,
    ending,
    redaction,
    transcript,
    turns,
    vetting,
)
from checkrein._loop.protocol import CallModel, Consult, Judged, ModelReplied, Publish
from checkrein._loop.redaction import clean, clean_value
from checkrein._loop.state import Bill, Call, Draft, Machine
from checkrein._vocabulary import limits
from checkrein._vocabulary.conversation import Message, ToolCall
from checkrein.hooks._verdicts import Deny, HandOver, Retry
from checkrein.models import Reply

_CALL_SHAPED = re.compile(r'<tool_call>|\{\s*"name"\s*:\s*"[\w-]+"\s*,\s*"(arguments|parameters)"')
_NAME_CHARS = 200


def streamed(m: Machine, piece: str) -> None:
    if "after_model" not in m.rules.points:  # else nothing is shown before the hooks have spoken
        _publish(m, redaction.clean_piece(m, piece))


def received(m: Machine, job: CallModel, report: ModelReplied) -> None:
    state, reply = m.state, report.reply
    if m.held:
        _publish(m, redaction.flush(m))
    draft = _draft(m, reply, budgets.charge(m, reply.tokens, budgets.length(reply)))
    if state.ending is not None:
        _withhold(m, draft)
    elif "after_model" in m.rules.points:
        m.draft = draft
        remaining = budgets.remaining(state)
        m.send(Consult(m.job_id(), "after_model", draft.message, remaining, closing=False))
    else:
        _accept(m, draft)


def judged(m: Machine, report: Judged | None) -> None:
    """The `after_model` hooks have spoken; with no report, they never will."""
    draft, m.draft, state = m.draft, None, m.state
    assert draft is not None
    if report is None or state.ending is not None:
        return _withhold(m, draft)
    verdict = report.verdict
    if not isinstance(verdict, Deny | HandOver | Retry):
        if report.text is not None:
            draft.message = replace(draft.message, content=clean(m, report.text), opaque=None)
        _publish(m, draft.message.content)
        return _accept(m, draft)
    _withhold(m, draft)
    if ending.ends_run(verdict):
        return ending.veto(m, verdict)
    if m.excerpt is not None:
        return turns.summarised(m, "")
    reason = clean(m, verdict.reason)
    if state.exhausted is not None:
        return ending.exhaust(m, state.exhausted, more=", and a hook rejected the report")
    return turns.correct(m, f"a hook rejected it: {reason}", f"Your reply was rejected. {reason}")


def _draft(m: Machine, reply: Reply, paid: Bill) -> Draft:
    state, text = m.state, clean(m, reply.text)
    flaw = None
    if reply.truncated:
        flaw = "was cut off at the length limit, so nothing in it was run. Be briefer"
    elif len(reply.calls) > limits.CALLS_PER_REPLY:
        flaw = f"had more than {limits.CALLS_PER_REPLY} tool calls, so none was run"
    elif not reply.calls and not text.strip():
        flaw = "was empty"
    calls, batch, chars = [], [], 0
    intact = flaw is None and text == reply.text
    for raw in reply.calls if flaw is None and m.excerpt is None else ():
        state.calls_made += 1
        call_id = f"call_{state.nonce}_{state.calls_made}"
        tool = raw.tool if raw.tool in m.rules.tools else clean(m, raw.tool)[:_NAME_CHARS]
        given: dict[str, Any] = {}
        problem = None
        try:
            given = arguments.parse(raw.arguments)
        except ValueError as error:
            problem = str(error)
        kept = clean_value(m, given) if m.rules.redactions else given
        intact = intact and (kept is given or kept == given)
        calls.append(ToolCall(call_id, tool, kept))
        batch.append(Call(call_id, tool, json := arguments.as_text(kept), problem))
        chars += len(json)
    # Signed reasoning cannot be edited, so it goes whenever anything beside it was.
    opaque = reply.opaque if intact else None
    if opaque is not None and clean_value(m, opaque) != opaque:
        opaque = None
    message = Message("assistant", text, tuple(calls), opaque=opaque)
    return Draft(message, batch, chars, flaw, paid)


def _accept(m: Machine, draft: Draft) -> None:
    state, message, text = m.state, draft.message, draft.message.content
    call_shaped = bool(m.rules.tools and not message.calls and _CALL_SHAPED.search(text))
    _trace(m, draft, text, message.calls, call_shaped)
    if m.excerpt is not None:
        return turns.summarised(m, text)
    if message.calls or text.strip():
        transcript.append(state, message, draft.argument_chars)
    state.batch = draft.batch
    if state.exhausted is not None:
        return ending.exhaust(m, state.exhausted, text or None)
    if draft.batch:
        return vetting.begin(m)
    if draft.flaw is not None:
        length, limit = budgets.room(m)
        if length < budgets.SHORTEST_REPLY:
            return ending.exhaust(m, limit, text or None)
        return turns.correct(m, f"it {draft.flaw}", f"Your last reply {draft.flaw}.")
    detail = "The answer looks like a tool call, which was not run" if call_shaped else ""
    return answers.given(m, text, detail)


def _withhold(m: Machine, draft: Draft) -> None:
    transcript.note_failure(m, "the reply was discarded", draft.bill)


def _trace(m: Machine, draft: Draft, text: str, calls: tuple[ToolCall, ...], shaped: bool) -> None:
    state, paid = m.state, draft.bill
    state.trace.append(
        events.ModelReplied(
            m.now,
            state.turn,
            state.attempt,
            text,
            calls,
            paid.tokens,
            paid.cost,
            paid.estimated,
            shaped,
            paid.input_tokens,
            paid.cached_tokens,
        )
    )


def _publish(m: Machine, text: str) -> None:
    if text and m.excerpt is None:
        m.commands.append(Publish(events.TextDelta(m.now, m.state.turn, m.state.attempt, text)))
