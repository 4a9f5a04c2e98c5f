"""Hearing the model: a reply is cleaned, judged, and then ends the run or opens a batch."""

import re
from typing import Any

from msgspec.json import Encoder
from msgspec.structs import replace

from checkrein import events
from checkrein._loop import (
    answers,
    arguments,
    budgets,
    ending,
    live,
    transcript,
    turns,
    vetting,
)
from checkrein._loop.machine import Bill, Draft, Machine
from checkrein._loop.moves import TURN
from checkrein._loop.protocol import CallModel, Consult, Judged, ModelReplied
from checkrein._loop.redaction import clean, clean_value
from checkrein._loop.state import Call
from checkrein._tools import slips
from checkrein._vocabulary import limits
from checkrein._vocabulary.conversation import Message, ToolCall
from checkrein._vocabulary.weight import weight
from checkrein.hooks._verdicts import Deny, HandOver, Retry
from checkrein.models import RawCall, Reply

_CALL_SHAPED = re.compile(r'<tool_call>|\{\s*"name"\s*:\s*"[\w-]+"\s*,\s*"(arguments|parameters)"')
_CUT_OFF = "was cut off at the length limit, so nothing in it was run. Be briefer"
_NAME_CHARS = 200
_encode = Encoder().encode


def received(m: Machine, job: CallModel, report: ModelReplied) -> None:
    state, reply = m.state, report.reply
    if m.unreleased:
        live.flush(m)
    draft = draft_of(m, reply, budgets.charge(m, reply.tokens, budgets.length(reply)))
    if state.ending is not None:
        _withhold(m, draft)
    elif "after_model" in m.plan.hooks:
        m.phase, m.draft = TURN[m.phase]["judge"], draft
        remaining = budgets.remaining(state)
        m.send(Consult(m.job_id(), "after_model", draft.message, remaining, closing=False))
    else:
        _accept(m, draft)


def judged(m: Machine, report: Judged | None) -> None:
    """The `after_model` hooks have spoken; with no report, they never will."""
    draft, m.draft, state = m.draft, None, m.state
    assert draft is not None
    m.phase = TURN[m.phase]["judged"]
    if report is None or state.ending is not None:
        return _withhold(m, draft)
    verdict = report.verdict
    if not isinstance(verdict, Deny | HandOver | Retry):
        if report.text is not None:
            draft.message = replace(draft.message, content=clean(m, report.text), opaque=None)
        live.show(m, draft.message.content)
        return _accept(m, draft)
    _withhold(m, draft)
    if ending.ends_run(verdict):
        return ending.veto(m, verdict)
    if m.phase == "summarising":
        return turns.summarised(m, "")
    reason = clean(m, verdict.reason)
    if state.exhausted is not None:
        return ending.exhaust(m, state.exhausted, more=", and a hook rejected the report")
    return turns.correct(m, f"a hook rejected it: {reason}", f"Your reply was rejected. {reason}")


def arguments_of(m: Machine, call: RawCall) -> dict[str, Any]:
    """With their harmless slips mended. Raises `ValueError` if they cannot be read."""
    given = arguments.parse(call.arguments)
    if slips.suspected(call.arguments) and call.tool in m.plan.tools:
        return m.plan.tools[call.tool].mend(given)
    return given


def draft_of(m: Machine, reply: Reply, paid: Bill) -> Draft:
    state, plan = m.state, m.plan
    text, flaw = reply.text and clean(m, reply.text), None
    if reply.truncated:
        flaw = _CUT_OFF
    elif len(reply.calls) > limits.CALLS_PER_REPLY:
        flaw = f"had more than {limits.CALLS_PER_REPLY} tool calls, so none was run"
    elif not reply.calls and not text.strip():
        flaw = "was empty"
    if flaw is not None or m.phase == "summarising":
        return Draft(Message("assistant", text), [], 0, flaw, paid)
    calls, batch, chars, opaque = [], [], 0, reply.opaque
    for raw in reply.calls:
        state.calls_made += 1
        call_id, tool, problem = f"call_{state.nonce}_{state.calls_made}", raw.tool, None
        if tool not in plan.tools:
            tool = clean(m, tool)[:_NAME_CHARS]
        try:
            given = arguments_of(m, raw)
        except ValueError as error:
            given, problem = {}, str(error)
        if plan.redactions and (kept := clean_value(m, given)) != given:
            given, opaque = kept, None
        calls.append(ToolCall(call_id, tool, given))
        batch.append(Call(call_id, tool, json := _encode(given).decode(), problem))
        chars += weight(json)
    if opaque is not None and (text != reply.text or clean_value(m, opaque) != opaque):
        opaque = None  # signed reasoning cannot be edited, so it goes if anything beside it was
    message = Message("assistant", text, tuple(calls), None, False, False, opaque)
    return Draft(message, batch, chars, None, paid)


def _accept(m: Machine, draft: Draft) -> None:
    state, message, paid = m.state, draft.message, draft.bill
    text, calls = message.content, message.calls
    shaped = not calls and bool(m.plan.specs and _CALL_SHAPED.search(transcript.capped(text)))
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
            paid.cache_written_tokens,
            draft.flaw is _CUT_OFF,
        )
    )
    if m.phase == "summarising":
        return turns.summarised(m, text)
    if calls or text.strip():
        transcript.append(state, message, draft.argument_chars)
    state.batch = draft.batch
    if state.exhausted is not None:
        return ending.exhaust(m, state.exhausted, text or None)
    if calls:
        return vetting.begin(m, draft.batch)
    if draft.flaw is not None:
        length, limit = budgets.room(m, state.context_tokens)
        if length < budgets.SHORTEST_REPLY:
            return ending.exhaust(m, limit, text or None)
        return turns.correct(m, f"it {draft.flaw}", f"Your last reply {draft.flaw}.")
    detail = "The answer looks like a tool call, which was not run" if shaped else ""
    return answers.given(m, text, detail)


def _withhold(m: Machine, draft: Draft) -> None:
    transcript.note_failure(m, "the reply was discarded", draft.bill)
