"""The record, in place of the model."""

from functools import partial

from checkrein import events
from checkrein._loop import arguments, budgets, ending, transcript, turns
from checkrein._loop import protocol as p
from checkrein._loop.machine import Machine
from checkrein._vocabulary.conversation import ToolCall
from checkrein.models import RawCall, Reply, Tokens
from checkrein.testing._replay_record import ModelAttempt
from checkrein.testing._replay_stretch import Stretch

_NO_REPLY = "the record has no further reply of the model"


def call_model(s: Stretch, job: p.CallModel) -> None:
    track, unsent = s.track, partial(s.never_began, job)
    if s.m.state.exhausted is None and (difference := _difference(s)):
        return s.playback.soon(partial(_give_up, s, job, difference))
    if track.played == len(track.attempts):
        return s.expect(job, _end(s), partial(_give_up, s, job, _NO_REPLY), unsent)
    attempt, track.played = track.attempts[track.played], track.played + 1
    s.playback.at(attempt.called.place, partial(_hear_tells, s))
    place = (attempt.answer or attempt.called).place
    answer = partial(_reply if attempt.is_used else _discard, s, job, attempt)
    return s.expect(job, place, answer, partial(s.hear, p.CutShort(job.id, "", True)), began=True)


def as_raw(call: ToolCall) -> RawCall:
    return RawCall(call.tool, arguments.as_text(call.arguments))


def _difference(s: Stretch) -> str | None:
    """The next reply is no answer to results that the model never saw."""
    seen = set()
    for event in reversed(s.m.state.trace):
        if isinstance(event, events.ModelReplied):
            break
        if isinstance(event, events.ToolFinished) and event.call_id not in seen:
            seen.add(event.call_id)
            last = s.record.call(event.call_id).last
            if last.finished and last.is_answered and last.finished.event.status != event.status:
                return f"the record has no reply to this result of {event.tool}: {event.result}"
    return None


def _end(s: Stretch) -> int:
    return s.record.end if s.track.ending is None else s.track.ending.place


def _give_up(s: Stretch, job: p.CallModel | None, why: str) -> None:
    if (limit := s.m.state.exhausted) is not None:  # whatever the report would have said
        s.amend(partial(ending.exhaust, limit=limit))
    s.leave(why)
    if job is not None:
        s.never_began(job)


def _hear_tells(s: Stretch) -> None:
    """The replay has asked already, since the time that came before the call is not its own."""
    if s.outcome is None:
        transcript.deliver_told(s.m.state)


def _reply(s: Stretch, job: p.CallModel, attempt: ModelAttempt) -> None:
    assert attempt.answer is not None and isinstance(attempt.answer.event, events.ModelReplied)
    event, state, most = attempt.answer.event, s.m.state, job.request.max_tokens
    text, calls, tokens = event.text, event.calls, _counts(attempt)
    if s.record.is_report(s.track, attempt):
        assert s.track.ending is not None
        if s.inherited_cause() is not None:
            state.exhausted = s.track.ending.event.limit
        elif state.exhausted is None:
            return _give_up(s, job, "the record has only a report for this turn")
    elif state.exhausted is not None:
        text, calls = "", ()
    _choose_model(s.m, attempt)
    limit = budgets.room(s.m, job.input_tokens)[1]
    if tokens and most is not None and tokens.output > most and s.slack(limit) < 0:
        tokens = Tokens(tokens.input, most, tokens.cached, tokens.cache_written)
        text, calls, state.exhausted = "", (), state.exhausted or limit
    if calls:  # they keep their ids
        state.calls_made = int(calls[0].id.rpartition("_")[2]) - 1
    state.estimated |= event.estimated
    raw = [*map(as_raw, calls)]
    return s.hear(p.ModelReplied(job.id, Reply(text, raw, tokens, truncated=event.truncated)))


def _discard(s: Stretch, job: p.CallModel, attempt: ModelAttempt) -> None:
    """Pay for an attempt that led to no action. The record says what came of it, and not why."""

    def pay(m: Machine) -> None:
        del m.jobs[job.id]
        if (tokens := _counts(attempt)) is not None:
            _choose_model(m, attempt)
            budgets.charge(m, tokens, 0)
        m.state.trace += [attempt.answer.event] if attempt.answer else []

    if getattr(attempt.answer and attempt.answer.event, "error", "") == "not sent":
        if s.is_stopping:
            return s.never_began(job)
        s.m.state.turns -= attempt.called.event.attempt == 1
    s.amend(pay)
    if s.track.played == len(s.track.attempts):
        return s.playback.at(_end(s), partial(_give_up, s, None, _NO_REPLY))
    following = s.track.attempts[s.track.played]
    return s.playback.at(following.called.place, partial(s.amend, partial(_ask_again, following)))


def _ask_again(attempt: ModelAttempt, m: Machine) -> None:
    if m.state.ending is not None:
        return
    for event in attempt.lead_in:
        if isinstance(event, events.Compacted):
            m.state.trace.append(event)
        elif event.kind == "correction":
            transcript.notify(m, event.kind, event.text)
    if attempt.called.event.attempt == 1:
        turns.begin(m)
    else:
        m.state.attempt = attempt.called.event.attempt
        _choose_model(m, attempt)
        turns.ask(m)


def _choose_model(m: Machine, attempt: ModelAttempt) -> None:
    """A fallback may have the same name as the first choice, and another price."""
    named = [model for model in m.plan.models if model.name == attempt.called.event.model]
    if attempt.answer is not None and (tokens := _counts(attempt)) is not None:
        cost = attempt.answer.event.cost
        named.sort(key=lambda model: abs((model.price.of(tokens) if model.price else 0) - cost))
    m.model = [*named, *m.plan.models][0]


def _counts(attempt: ModelAttempt) -> Tokens | None:
    if attempt.answer is None or not (event := attempt.answer.event).tokens:
        return None
    output = event.tokens - event.input_tokens
    return Tokens(event.input_tokens, output, event.cached_tokens, event.cache_written_tokens)
