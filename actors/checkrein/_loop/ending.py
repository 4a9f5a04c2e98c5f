"""Stopping: the first cause wins (G1), work in flight is wound down, and the outcome goes out."""

from contextlib import suppress
from typing import TypeGuard

from msgspec.structs import replace

from checkrein import events
from checkrein._loop import budgets, checkpoint, transcript, waits, writes
from checkrein._loop import protocol as p
from checkrein._loop.machine import Machine
from checkrein._loop.moves import CUSTODY, DEADLINE, STAGE
from checkrein._loop.redaction import clean
from checkrein._loop.state import Call, Ending
from checkrein._vocabulary import limits
from checkrein._vocabulary.budget import Limit
from checkrein._vocabulary.reasons import StopReason
from checkrein.hooks._points import Point, StateChange, ToolResult
from checkrein.hooks._verdicts import Deny, HandOver, Verdict

_CLOSE = p.Close()
_LENIENCY: dict[p.Finish, int] = {"nothing": 0, "effects": 1, "batch": 2}


def is_pausing(m: Machine) -> bool:
    return m.state.ending is not None and m.state.ending.is_pause


def is_open(m: Machine) -> bool:
    """Whether a cause can still win. A pause, or leaving, gives way to an ending until saved."""
    if m.custody == "leaving":
        return True
    return m.state.ending is None or (is_pausing(m) and not m.persisted)


def stop(
    m: Machine,
    reason: StopReason,
    detail: str,
    *,
    limit: Limit | None = None,
    output: str | None = None,
    finish: p.Finish = "effects",
    leaving: bool = False,
) -> None:
    """End the run, unless it has an ending already. `detail` and `output` must be clean."""
    if is_open(m):
        writes.stopping(m)
        m.state.ending = Ending(reason, transcript.capped(detail), limit, output)
        m.stage = STAGE[m.stage]["stop"]
        m.custody = CUSTODY[m.custody]["leave" if leaving else "end"]
        wind_down(m, finish)


def cancel(m: Machine, message: p.Cancel) -> None:
    if m.is_detached or (is_pausing(m) and (message.shutdown or m.persisted)):
        if not message.shutdown:
            m.commands.append(p.CancelPaused(message))
        if m.is_detached:
            wind_down(m, message.finish)
    elif not is_open(m):
        is_stricter = m.stage == "draining" and _LENIENCY[message.finish] < _LENIENCY[m.finish]
        if is_stricter and message.by and not message.shutdown:
            m.state.trace.append(
                events.CancelRequested(m.now, message.by, clean(m, message.reason))
            )
        wind_down(m, message.finish)
    elif message.shutdown and m.plan.durable and writes.is_checkpointed(m):
        detail = "The runtime shut down. The run is kept for Runtime.recover"
        stop(m, StopReason.CRASHED, detail, leaving=True)
    else:
        reason = clean(m, message.reason)
        m.state.trace.append(events.CancelRequested(m.now, message.by, reason))
        detail = clean(m, f"Cancelled by {message.by}") if message.by else "Cancelled"
        detail += f": {reason}" if reason else ""
        stop(m, StopReason.CANCELLED, detail, finish=message.finish)


def lose(m: Machine) -> None:
    """Another host has the run. That came before any ending that this one could not save."""
    if not (m.persisted or m.delivered or m.is_detached):
        m.custody, m.state.ending = CUSTODY[m.custody]["lose"], None
        writes.lose(m)
        detail = "Another host has taken the run over, or it was erased; see Runtime.outcome"
        stop(m, StopReason.CRASHED, detail, finish="nothing")


def exhaust(m: Machine, limit: Limit, output: str | None = None, more: str = "") -> None:
    detail = budgets.used_up(m.state, limit) + more
    stop(m, StopReason.BUDGET_EXHAUSTED, detail, limit=limit, output=output)


def ends_run(verdict: Verdict | None) -> TypeGuard[Deny | HandOver]:
    return isinstance(verdict, HandOver) or (isinstance(verdict, Deny) and verdict.stop)


def veto(m: Machine, verdict: Deny | HandOver) -> None:
    denied = isinstance(verdict, Deny)
    reason = StopReason.POLICY_DENIED if denied else StopReason.ESCALATED_TO_PERSON
    stop(m, reason, clean(m, verdict.reason))


def wind_down(m: Machine, finish: p.Finish) -> None:
    """Interrupt the jobs that may not finish. A later call can only be stricter."""
    if _LENIENCY[finish] < _LENIENCY[m.finish]:
        m.finish = finish
    if m.deadline == "on_time":  # else `hurry` sees to every job
        for job in m.jobs.values():
            if isinstance(job, p.Delegate):
                cancel = p.Cancel("", "the run that called it stopped", m.finish, m.is_leaving)
                m.commands.append(p.Relay(job, cancel))
            elif not job_may_finish(m, job):
                m.commands.append(p.Interrupt(job, cancel=True))
            elif isinstance(job, p.Consult):
                m.commands.append(p.Interrupt(job, False, limits.CLOSING_SECONDS))
            elif isinstance(job, p.ToolJob):  # it may be waiting for a place, or for money
                m.commands.append(p.Interrupt(job, cancel=True, unless_begun=True))


def hurry(m: Machine) -> None:
    """Time is up: no job may hold back the outcome (G3). Some go on unwatched."""
    m.deadline, m.finish = DEADLINE[m.deadline]["hurry"], "nothing"
    writes.release(m)
    for job in m.jobs.values():
        m.commands.append(p.Interrupt(job, not goes_on_unwatched(job), limits.GRACE_SECONDS))


def defer(m: Machine) -> None:
    """Time is up for a crowd: give up on every job now, and leave all else until `catch_up`."""
    m.deadline, m.finish = DEADLINE[m.deadline]["defer"], "nothing"
    m.deferred = tuple(m.jobs.values())
    writes.release(m)
    m.commands += [p.Interrupt(job, cancel=False, patience=0) for job in m.deferred]


def catch_up(m: Machine) -> None:
    m.deadline = DEADLINE[m.deadline]["catch_up"]
    jobs, m.deferred = m.deferred, ()
    m.commands += [p.Interrupt(job, cancel=True) for job in jobs if not goes_on_unwatched(job)]


def goes_on_unwatched(job: p.Job) -> bool:
    """Writes, and the hooks that hear of a stop, are not cut short for the outcome's sake."""
    if isinstance(job, p.Consult):
        return job.closing and isinstance(job.subject, StateChange)
    return isinstance(job, p.StoreJob)


def may_finish(m: Machine, call: Call) -> bool:
    if m.finish == "effects":
        return call.effect
    return m.finish == "batch"


def may_review(m: Machine, call: Call) -> bool:
    """A run that will go on elsewhere needs the verdict on every result that it keeps."""
    return may_finish(m, call) or (m.is_leaving and m.finish != "nothing")


def job_may_finish(m: Machine, job: p.Job) -> bool:
    if isinstance(job, p.ToolJob):
        return may_finish(m, m.call(job.call_id))
    if isinstance(job, p.Consult):
        if isinstance(job.subject, ToolResult):
            return may_review(m, m.call(job.subject.call.id))
        return isinstance(job.subject, StateChange) and job.subject.kind == "end"
    return isinstance(job, p.StoreJob)


def proceed(m: Machine) -> None:
    """With no job out, go through the closing stages until one of them needs a job."""
    if m.jobs or m.stage == "done":
        return None
    if m.deadline == "deferred":
        _seal(m)
        return _deliver(m)
    if m.custody == "leaving":
        m.custody = CUSTODY[m.custody]["hand_over"]
        return writes.hand_over(m)
    if m.custody != "ours":
        _seal(m)
        return _close(m)
    if m.stage == "draining":
        m.stage = STAGE[m.stage]["advance"]
        if _announce(m, "before_state_change"):
            return None
    if m.stage == "hooks_before":
        m.stage = STAGE[m.stage]["advance"]
        _seal(m)
        if writes.save_stop(m, paused=is_pausing(m)):
            return None
        m.persisted = True
    if m.stage == "saving":
        m.stage = STAGE[m.stage]["advance"]
        if _announce(m, "after_state_change"):
            return None
    return _close(m)


def saved(m: Machine, problem: str | None) -> None:
    """A pause that could not be saved cannot be resumed, so it becomes an ending."""
    if m.stage != "saving":  # it was a pause, and an ending has overtaken it
        return
    m.persisted = problem is None
    if problem is not None:
        fail(m, f"The pause could not be saved: {problem}")


def fail(m: Machine, detail: str) -> None:
    """End because of a hook or the store, unless the deadline is what cut them short."""
    if (
        m.deadline != "on_time"
        and m.state.budget.seconds is not None
        and m.state.seconds >= _last_moment(m)
    ):
        exhaust(m, "seconds", more=f". {detail}")
    else:
        stop(m, StopReason.CRASHED, detail)


def abort(m: Machine, detail: str) -> None:
    """Deliver an outcome at once, after a fault in the core itself."""
    m.commands.clear()
    hurry(m)
    m.jobs.clear()
    stop(m, StopReason.CRASHED, detail)
    if m.stage not in ("saving", "hooks_after"):
        _seal(m)
        if m.root is None and not m.is_detached:
            with suppress(Exception):  # the fault may lie in the record itself
                writes.save_fault(m)
    _close(m)


def _last_moment(m: Machine) -> float:
    return (m.state.budget.seconds or 0) - 1e-3  # Unix times are not exact to the microsecond


def _announce(m: Machine, point: Point) -> bool:
    if point not in m.plan.hooks or (is_pausing(m) and m.change is None):
        return False
    assert m.state.ending is not None
    change = StateChange("end", m.state.ending.reason)
    if is_pausing(m):
        change = replace(change, kind="pause", pending=tuple(waits.pending(m.state)))
    m.send(p.Consult(m.job_id(), point, change, budgets.remaining(m.state), closing=True))
    return True


def _seal(m: Machine) -> None:
    """Write the last of the conversation and the trace. Every open call gets its result (G8)."""
    state, ending = m.state, m.state.ending
    assert ending is not None
    if m.delivered:
        return
    if not ending.is_pause:
        for call in state.batch:
            if call.running or (call.child is not None and call.result is None):
                transcript.answer(m, call, "unknown", "The run stopped; the outcome is unknown.")
            elif call.result is None and waits.is_made(call):
                why = f"The call was made, but the run stopped ({ending.reason}) while it waited."
                transcript.answer(m, call, "unknown", why)
            elif call.result is None and call.error and not call.effect:
                budgets.release(state, call)  # it was cut short, and was to be made again
                transcript.answer(m, call, "unknown", f"{call.error}; the outcome is unknown.")
            elif call.result is None:
                budgets.release(state, call)
                why = f"Not run: the run stopped ({ending.reason}) before this call started."
                why += f" {ending.detail}" if state.is_direct else ""
                transcript.answer(m, call, "not_run", why)
        if state.batch and state.is_direct and (result := state.batch[0].result):
            state.ending = replace(ending, output=result.content)
            if not state.messages:  # the call was denied at the start; see denial.py
                state.batch = []
        transcript.close_batch(state)
        transcript.deliver_told(state)
    state.trace.append(
        events.RunStopped(m.now, ending.reason, ending.limit, ending.detail, budgets.usage(state))
    )


def _deliver(m: Machine) -> None:
    if not m.delivered:
        m.delivered = True
        outcome = checkpoint.outcome_of(m.state, persisted=m.persisted)
        if m.answer is not None and outcome.reason is StopReason.COMPLETED:
            outcome = replace(outcome, output=m.answer)
        m.commands.append(p.Deliver(outcome))


def _close(m: Machine) -> None:
    m.stage = STAGE[m.stage]["close"]
    m.seen = None
    m.scratch.clear()
    _deliver(m)
    m.commands.append(_CLOSE)
