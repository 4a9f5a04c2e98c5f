"""`step`: one message in, the commands that follow from it out."""

from collections.abc import Callable
from functools import partial
from typing import Any

from checkrein import events
from checkrein._loop import (
    answers,
    arguments,
    batches,
    clearance,
    delegation,
    ending,
    inputs,
    live,
    observing,
    opening,
    recovery,
    redaction_queue,
    repeats,
    replies,
    results,
    turns,
    vetting,
    writes,
)
from checkrein._loop import protocol as p
from checkrein._loop.machine import Machine
from checkrein._loop.redaction import clean, clean_value
from checkrein._loop.state import Call
from checkrein._vocabulary import limits
from checkrein._vocabulary.conversation import Message
from checkrein._vocabulary.reasons import StopReason
from checkrein.hooks._points import ToolResult
from checkrein.hooks._verdicts import Redact, Replace, Rewrite
from checkrein.models import ModelRequest


def step(
    m: Machine, message: p.RunMessage, clock: float, epoch: float, *, is_clean: bool = False
) -> list[p.Command]:
    """Update the machine in place. The same machine, message and time give the same result.

    `clock` never jumps, so it measures the run's seconds. `clock + epoch` is Unix time.
    """
    if m.queue is not None and not is_clean and type(message) is not p.Noted:
        apply = partial(step, m, clock=clock, epoch=epoch, is_clean=True)
        return redaction_queue.hear(m, m.queue, message, apply)
    commands = m.commands = []
    state, pending = m.state, m.writes
    if state.ending is None or not (m.persisted or m.delivered):
        state.seconds += clock - m.clock
    elif m.stage == "done" and type(message) is not p.Cancel:
        return commands
    m.clock, m.now = clock, clock + epoch

    try:
        if (hear := _REPORTS.get(type(message))) is None:
            _MESSAGES[type(message)](m, message)
            if type(message) is p.Noted:  # nothing follows from it
                return commands
        elif (job := m.jobs.pop(message.job, None)) is None:  # type: ignore[union-attr]
            return commands
        else:
            hear(m, job, message)

        if pending.results and m.deadline != "deferred":
            writes.send_results(m)
        if pending.relayed:
            writes.send_relayed(m)
        if m.phase == "executing" and state.batch and state.ending is None:
            batches.proceed(m)
        if m.plan.observe is not None and not m.delivered:
            observing.check(m, m.plan.observe)
        if (pending.changed or pending.awaiting_save) and (
            state.ending is None or _is_winding_down(m)
        ):
            writes.send_record(m)
        if state.ending is not None:
            ending.proceed(m)
            if m.deadline != "on_time" and not m.delivered:
                new = [job for job in commands if isinstance(job, p.Job)]
                commands += [p.Interrupt(job, False, limits.GRACE_SECONDS / 2) for job in new]
    except Exception as error:
        place = _place(error)
        ending.abort(m, f"Internal error: {place}")
        commands.insert(0, p.LogFault(place))
    return commands


def _is_winding_down(m: Machine) -> bool:
    """It has time to wait for its jobs, and will then end for good."""
    has_time = m.stage == "draining" and m.deadline == "on_time"
    return has_time and not (m.is_leaving or ending.is_pausing(m))


def _place(error: BaseException) -> str:
    trace = error.__traceback__
    while trace is not None and trace.tb_next is not None:
        trace = trace.tb_next
    where = f" in {trace.tb_frame.f_code.co_qualname}, line {trace.tb_lineno}" if trace else ""
    return type(error).__name__ + where


def _intender(m: Machine, job: p.Intend) -> Call:
    assert job.intent is not None
    return m.call(job.intent.call_id)


def _admitted(m: Machine, message: p.Admitted) -> None:
    if m.state.turns or m.state.batch:
        vetting.recall(m)
    opening.admitted(m)


def _deadline(m: Machine, message: p.Deadline) -> None:
    if m.deadline == "on_time":
        ending.defer(m) if message.crowded and m.state.ending is None else ending.hurry(m)
        if m.state.ending is None:
            ending.exhaust(m, "seconds")


def _fault(m: Machine, message: p.Fault) -> None:
    raise message.error


def _tell(m: Machine, message: p.Tell) -> None:
    if m.state.ending is None:
        text = clean(m, message.text)
        m.state.told += (text,)
        writes.note_change(m)
        m.state.trace.append(events.Told(m.now, text))


def _verdict(m: Machine, message: p.VerdictGiven) -> None:
    verdict = message.verdict
    if isinstance(verdict, Redact):
        detail = ""  # a later hook may redact more
    elif isinstance(verdict, Rewrite | Replace):
        given = arguments.as_text(clean_value(m, verdict.arguments)) if verdict.arguments else ""
        detail = f"{clean(m, getattr(verdict, 'tool', ''))} {given}".strip()
    else:
        detail = clean(m, verdict.reason)
    name = type(verdict).__name__
    m.state.trace.append(
        events.HookVerdict(m.now, message.point, message.hook, name, detail, message.call_id)
    )


def _judged(m: Machine, job: p.Consult, report: p.Judged | None) -> None:
    subject = job.subject
    if isinstance(subject, ToolResult):
        results.reviewed(m, subject, report)
    elif isinstance(subject, Message):
        replies.judged(m, report)
    elif report is None or job.closing:  # a pause or an end cannot be vetoed
        pass
    elif isinstance(subject, ModelRequest):
        turns.judged(m, subject, report)
    else:
        opening.judged(m, job, report)


def _written(m: Machine, job: p.StoreJob, report: p.Written) -> None:
    if report.accepted and job.record is not None:
        writes.confirm(m, job.record)
    if report.accepted and isinstance(job, p.Save):  # a refusal has come as `Lost` already
        writes.landed(m) if job.record.status == "running" else ending.saved(m, None)


def _cut_short(m: Machine, job: p.Job, report: p.CutShort) -> None:
    if report.abandoned and not isinstance(job, p.StoreJob):
        m.state.abandoned += (report.name,)
    if isinstance(job, p.CallModel):
        turns.cut_short(m, report)
    elif isinstance(job, p.Execute | p.Delegate):
        results.cut_short(m, m.call(job.call_id), report)
    else:
        error = "timed out" if report.timed_out else "was interrupted"
        _unanswered(m, job, report.name, error, report.in_hook and report.began)


def _unpaid(m: Machine, job: p.Job, report: p.Unpaid) -> None:
    if report.fault:
        ending.fail(m, clean(m, report.detail))
    elif not m.is_leaving:
        ending.stop(m, StopReason.BUDGET_EXHAUSTED, clean(m, report.detail), limit="cost")
    _cut_short(m, job, p.CutShort(job.id, "", began=False))


def _refused(m: Machine, job: p.Intend | p.Clear | p.Execute, report: p.Refused) -> None:
    call = _intender(m, job) if isinstance(job, p.Intend) else m.call(job.call_id)
    clearance.refused(m, call, clean(m, report.why), is_dispatched=type(job) is not p.Clear)


def _crashed(m: Machine, job: p.Job, report: p.WorkerCrashed) -> None:
    _unanswered(m, job, report.name, f"raised {clean(m, report.error)}", report.in_hook)


def _unanswered(m: Machine, job: p.Job, name: str, error: str, in_hook: bool) -> None:
    """A hook, a check or the store gave no answer. What depended on one does not happen."""
    if in_hook:
        m.state.trace.append(events.HookFailed(m.now, name, error))
    detail = f"The hook {name} {error}" if in_hook else f"{name} {error}"
    if isinstance(job, p.Verify):
        return results.verified(m, m.call(job.call_id), None)
    if isinstance(job, p.Save) and job.record.status != "running":
        return ending.saved(m, detail)
    if not m.is_leaving or (isinstance(job, p.Consult) and job.point == "after_tool"):
        ending.fail(m, detail)  # else the next host does it again
    if isinstance(job, p.Consult):
        _judged(m, job, None)
    elif isinstance(job, p.Intend):
        results.never_began(m, _intender(m, job))
    elif isinstance(job, p.Clear):
        repeats.take_back(m, m.call(job.call_id))
    return None


_MESSAGES: dict[type, Callable[[Machine, Any], None]] = {
    p.Start: opening.start,
    p.Resume: opening.resume,
    p.Expire: lambda m, _: opening.expire(m),
    p.Admitted: _admitted,
    p.Fault: _fault,
    p.Tell: _tell,
    p.Cancel: ending.cancel,
    p.Recover: recovery.recover,
    p.Lost: lambda m, _: ending.lose(m),
    p.Deadline: _deadline,
    p.CatchUp: lambda m, _: ending.catch_up(m),
    p.Noted: lambda m, noted: m.state.notes.update(noted.notes),
    p.Streamed: live.streamed,
    p.Progressed: live.progressed,
    p.Waited: turns.waited,
    p.VerdictGiven: _verdict,
    p.ChildNews: delegation.heard,
    p.ChildWrite: writes.relay,
    p.Stalled: lambda m, s: m.state.trace.append(events.LoopStalled(m.now, s.name, s.seconds)),
}
_REPORTS: dict[type, Callable[[Machine, Any, Any], None]] = {
    p.ModelReplied: replies.received,
    p.ModelFailed: lambda m, _, report: turns.failed(m, report),
    p.BackedOff: lambda m, _, __: turns.ask(m),
    p.Vetted: vetting.finished,
    p.Intended: lambda m, job, report: results.intended(m, _intender(m, job), report.earlier),
    p.Cleared: clearance.finished,
    p.Refused: _refused,
    p.ToolReturned: results.returned,
    p.ToolWaits: inputs.requested,
    p.Verified: lambda m, job, report: results.verified(m, m.call(job.call_id), report.applied),
    p.Parsed: answers.parsed,
    p.ChildStopped: delegation.stopped,
    p.Unpaid: _unpaid,
    p.Judged: _judged,
    p.Tailored: lambda m, _, report: opening.tailored(m, report),
    p.Written: _written,
    p.CutShort: _cut_short,
    p.WorkerCrashed: _crashed,
}
