"""The cleaning that a message's step will ask for, done ahead of it so that it can be sliced.

A text that is missing here is still cleaned, by the step itself and all at once.
"""

from collections.abc import Iterator
from contextlib import suppress

from checkrein._loop import answers, live, opening, redaction, replies, rescan, transcript, waits
from checkrein._loop import protocol as p
from checkrein._loop.machine import Machine
from checkrein._loop.redaction import cleaning, cleaning_json, cleaning_value
from checkrein._loop.scanning import Work
from checkrein._vocabulary import limits
from checkrein._vocabulary.decisions import Approve
from checkrein.hooks._verdicts import Verdict
from checkrein.models import Reply


def opening_of(m: Machine, message: p.RunMessage) -> Work[None]:
    """For the first message of a stretch, which may find a state that other patterns cleaned."""
    if isinstance(message, p.Start):
        rescan.mark(m)
        yield from rescan.skipping_placeholders(m, message.history + message.sequel)
        asked = message.call.arguments if message.call else message.prompt
        yield from redaction.skipping_placeholders(m, asked)
    elif rescan.is_due(m):
        yield from rescan.rescanning(m)
        if isinstance(message, p.Recover):
            message.events[:] = yield from rescan.cleaning(m, message.events)
        rescan.mark(m)
    if isinstance(message, p.Recover):  # the journal is never rewritten, so it may be older still
        message.effects[:] = yield from rescan.cleaning(m, message.effects)
    yield from of(m, message)


def of(m: Machine, message: p.RunMessage) -> Work[None]:
    if isinstance(message, p.Resume):
        yield from _decisions(m, message)
    elif m.plan.redactions:
        yield from _parts(m, message)
        for text in _texts(m, message):
            if text:
                yield from cleaning(m, text)


def _texts(m: Machine, message: p.RunMessage) -> Iterator[str | None]:
    match message:
        case p.Start(text) | p.Tell(text) | p.Parsed(problem=text):
            yield text
        case p.ModelFailed(error=text) | p.WorkerCrashed(error=text):
            yield text
        case p.ToolWaits(reason=text) | p.Refused(why=text):
            yield text
        case p.Cleared(ask=ask, problem=problem):
            yield from (ask, problem)
        case p.Cancel(reason=text) | p.Recover(cancel=p.Cancel(reason=text)):
            yield text
        case p.Tailored(instructions=text) if m.state.ending is None:
            yield text
        case p.Admitted():
            yield m.plan.instructions
        case p.Intended(earlier=earlier) if earlier is not None:
            yield redaction.unnumbered(earlier.result)
        case p.VerdictGiven(verdict=verdict) | p.Judged(verdict=verdict):
            yield _reason(verdict)
        case p.Vetted(assessments=assessments):
            for assessment in assessments:
                yield from (assessment.problem, assessment.ask, _reason(assessment.veto))


def _parts(m: Machine, message: p.RunMessage) -> Work[None]:
    match message:
        case p.Start(history=history, documents=documents, sequel=sequel, is_clean=is_clean):
            scans = m.scans
            assert scans is not None
            undone = () if is_clean else history[len(scans.history) :]  # a stop begins it again
            for earlier in undone:
                scans.history.append((yield from opening.cleaning_message(m, earlier)))
                scans.sizes.append(transcript.added_by(scans.history[-1]))
            for later in sequel:
                yield from opening.cleaning_message(m, later)
            yield from redaction.cleaning_names(m, documents)
            if message.call is not None:
                yield from _reply(m, Reply(calls=(message.call,)))
        case p.Streamed(text=piece, channel=channel) if live.is_streaming(m):
            if channel == "text" and "reasoning" in m.unreleased:
                yield from redaction.cleaning_unreleased(m, "reasoning")
            yield from redaction.cleaning_piece(m, piece, channel)
        case p.Progressed(job=job, text=text) if job in m.jobs:
            yield from redaction.cleaning_live(m, text)
        case p.ModelReplied(reply=reply) if m.state.ending is None:
            yield from _reply(m, reply)
        case p.ToolReturned(content=content, is_json=is_json, files=files):
            yield from redaction.cleaning_result(m, content, is_json)
            yield from redaction.cleaning_names(m, files)
        case p.VerdictGiven(verdict=verdict) if given := getattr(verdict, "arguments", None):
            yield from cleaning_value(m, given)
        case p.Vetted(assessments=assessments):
            for assessment in assessments:
                if assessment.fingerprint:
                    yield from cleaning_json(m, assessment.arguments)
                if assessment.preview is not None:
                    yield from redaction.cleaning_result(m, assessment.preview.text, False)
        case p.Cleared(preview=preview) if preview is not None:
            yield from redaction.cleaning_result(m, preview.text, False)
        case p.Judged(text=text):
            text = text and (yield from cleaning(m, text))
            if m.draft is not None and not m.draft.batch:
                yield from _answer(m, m.draft.message.content if text is None else text)


def _reply(m: Machine, reply: Reply) -> Work[None]:
    for work in [redaction.cleaning_unreleased(m, channel) for channel in m.unreleased]:
        yield from work
    text = yield from cleaning(m, reply.text)
    if not reply.calls:
        yield from _answer(m, text)
    for call in reply.calls[: limits.CALLS_PER_REPLY]:
        if call.tool not in m.plan.tools:
            yield from cleaning(m, call.tool)
        with suppress(ValueError):
            yield from cleaning_value(m, replies.arguments_of(m, call))
    if reply.opaque is not None:
        yield from cleaning_value(m, reply.opaque)


def _answer(m: Machine, text: str) -> Work[None]:
    if json := answers.json_of(m, text):
        yield from cleaning_json(m, json)


def _decisions(m: Machine, message: p.Resume) -> Work[None]:
    pending = {call.id: call for call in waits.pending(m.state)}
    for answer in message.answers:
        if (asker := opening.asker_of(m, pending[answer.call_id])).plan.redactions:
            yield from redaction.cleaning_result(asker, answer.content, answer.is_json)
            yield from redaction.cleaning_names(asker, answer.documents)
    for decision in message.decisions:
        if (asker := opening.asker_of(m, pending[decision.call_id])).plan.redactions:
            if isinstance(decision, Approve):
                yield from cleaning_value(asker, decision.arguments)
            else:
                yield from cleaning(asker, decision.reason)


def _reason(verdict: Verdict | None) -> str | None:
    return getattr(verdict, "reason", None)
