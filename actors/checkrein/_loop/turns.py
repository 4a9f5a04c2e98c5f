"""Asking the model: what goes into a turn, and what happens when an attempt fails."""

import math

from checkrein import events
from checkrein._loop import budgets, compaction, denial, ending, notices, transcript, writes
from checkrein._loop.machine import Bill, Machine
from checkrein._loop.protocol import (
    BackOff,
    CallModel,
    Consult,
    CutShort,
    Judged,
    ModelFailed,
    Waited,
)
from checkrein._loop.redaction import clean
from checkrein._vocabulary import limits
from checkrein._vocabulary.listener import Listener
from checkrein._vocabulary.reasons import StopReason
from checkrein.hooks._verdicts import Deny, HandOver
from checkrein.models import ModelRequest, Tokens

_ADVICE = {
    "transient": "Retrying later may help",
    "refused": "The model refused; retrying will not help",
    "overflow": "The conversation overflows the model's context; retrying will not help",
}


def begin(m: Machine) -> None:
    """Take the next turn."""
    state, (turns, calls, tokens, seconds) = m.state, m.plan.marks
    if state.attempt != 1:
        state.attempt, m.model, m.retried, m.summaries = 1, m.plan.models[0], 0, 0
    if state.told:
        transcript.deliver_told(state)
    if (
        state.turns >= turns
        or state.tool_calls >= calls
        or state.tokens + 2 * state.context_tokens >= tokens
        or state.seconds >= seconds
        or state.exhausted
    ):
        _take_stock(m)
    ask(m)


def _take_stock(m: Machine) -> None:
    """Warn the model, or make this turn the report if a budget leaves room for no other."""
    state = m.state
    if state.budget.turns is not None and state.turns >= state.budget.turns:
        return ending.exhaust(m, "turns")
    if m.plan.specs and state.exhausted is None:
        state.exhausted = budgets.last_turn(m)
    if state.exhausted is None:
        return budgets.warn(m)
    return transcript.notify(
        m,
        "report",
        f"{budgets.used_up(state, state.exhausted)}. This is your last turn and you cannot "
        "call tools. Report what was done and what was not.",
    )


def ask(m: Machine) -> None:
    """Make an attempt at the turn, with whatever the run has been told by now."""
    state, plan = m.state, m.plan
    if state.ending is not None:
        return None
    if state.told:
        transcript.deliver_told(state)
    if m.model.context_window is not None and plan.compact:
        compaction.ahead(m, m.model.context_window)
    read = state.context_tokens if m.phase != "summarising" else budgets.next_input(m)
    length, limit = budgets.room(m, read)
    if length < budgets.SHORTEST_REPLY:
        return ending.exhaust(m, state.exhausted or limit)
    request = ModelRequest(
        notices.without_stale(state) if state.stale else state.messages[:],
        m.instructions,
        () if state.exhausted else plan.specs,
        plan.specs,
        None if length == math.inf else int(length),
        state.turn + (state.attempt == 1),
        state.attempt,
        None if state.exhausted else plan.output_schema,
        False,
        m.scratch,
        Listener(),
    )
    if m.phase == "summarising":
        request = compaction.request(m, request)
    if "before_model" not in plan.hooks:
        return _call(m, request, read)
    remaining = budgets.remaining(state)
    return m.send(Consult(m.job_id(), "before_model", request, remaining, closing=False))


def judged(m: Machine, request: ModelRequest, report: Judged) -> None:
    if isinstance(report.verdict, Deny):
        denial.drop_unseen(m.state)
    if isinstance(report.verdict, Deny | HandOver):
        ending.veto(m, report.verdict)
    elif m.state.told:
        ask(m)
    elif m.state.ending is None:
        _call(m, request, budgets.next_input(m))


def waited(m: Machine, news: Waited) -> None:
    if news.job in m.jobs:
        state = m.state
        state.trace.append(
            events.ModelWaited(
                m.now, state.turn, state.attempt, m.model.name, news.seconds, news.rate_limited
            )
        )


def failed(m: Machine, report: ModelFailed) -> None:
    state, error = m.state, transcript.capped(clean(m, report.error))
    billed = report.billed or report.streamed_chars > 0
    _discard(m, error, billed, report.tokens, report.streamed_chars, report.kind == "refused")
    if state.ending is not None:
        return
    asked, seconds = report.retry_after, state.budget.seconds
    in_time = asked is None or seconds is None or state.seconds + asked < seconds
    if report.kind == "transient" and m.retried < m.model.retries and in_time:
        wait = 0.5 * 2 ** min(m.retried, 4) if asked is None else asked
        state.attempt, m.retried = state.attempt + 1, m.retried + 1
        m.send(BackOff(m.job_id(), wait, jitter=asked is None))
    elif report.kind == "overflow" and compaction.after_overflow(m):
        state.attempt += 1
        ask(m)
    elif m.phase == "summarising":
        summarised(m, "")
    elif report.kind not in ("refused", "malformed") and m.model is not m.plan.models[-1]:
        state.attempt, m.model, m.retried = state.attempt + 1, m.plan.models[m.model.place + 1], 0
        ask(m)
    elif state.exhausted is not None:
        ending.exhaust(m, state.exhausted, more=f", and the report failed: {error}")
    elif report.kind == "malformed":
        correct(m, error, "Your last tool call was malformed. Try again.")
    else:
        kind = report.kind if report.retry_after is None else "transient"
        advice = _ADVICE.get(kind, "Retrying will not help")
        ending.stop(m, StopReason.MODEL_FAILED, f"{error.rstrip('.')}. {advice}")


def cut_short(m: Machine, report: CutShort) -> None:
    """An interrupted call is still paid for. One that never began is not even a turn."""
    _discard(
        m, "interrupted" if report.began else "not sent", report.began, None, report.streamed_chars
    )
    if not report.began and m.state.attempt == 1:
        m.state.turns -= 1
        m.state.turn -= 1


def summarised(m: Machine, summary: str) -> None:
    """Asking for a summary was an attempt at the turn. Now the turn goes on, with it or without."""
    compaction.summarised(m, summary)
    m.state.attempt, m.retried = m.state.attempt + 1, 0
    ask(m)


def slip(m: Machine, problem: str) -> bool:
    """Count an unusable reply. Says whether the model may try again."""
    m.state.slips += 1
    if m.state.slips > limits.CORRECTIONS:
        detail = f"{m.state.slips} unusable replies in a row; the last: {problem.rstrip('.')}"
        ending.stop(m, StopReason.MODEL_FAILED, f"{detail}. Retrying is unlikely to help")
    return m.state.ending is None


def correct(m: Machine, problem: str, feedback: str) -> None:
    if slip(m, problem):
        transcript.notify(m, "correction", feedback)
        begin(m)


def _call(m: Machine, request: ModelRequest, read: int) -> None:
    state, model, turn = m.state, m.model, request.turn
    state.turns += turn - state.turn
    state.turn = turn
    state.trace.append(events.ModelCalled(m.now, turn, state.attempt, model.name, model.provider))
    writes.dispatch(m, CallModel(m.job_id(), request, model.place, read))


def _discard(
    m: Machine, error: str, billed: bool, tokens: Tokens | None, chars: int, refused: bool = False
) -> None:
    m.unreleased.clear()
    paid = budgets.charge(m, tokens, chars) if billed or tokens else Bill()
    transcript.note_failure(m, error, paid, refused)
