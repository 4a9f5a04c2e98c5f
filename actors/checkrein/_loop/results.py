"""One call, from its dispatch to its result: executed, verified, reviewed and perhaps retried."""

from checkrein import events
from checkrein._loop import arguments, budgets, effects, ending, repeats, transcript, waits, writes
from checkrein._loop.machine import Machine
from checkrein._loop.protocol import (
    Consult,
    CutShort,
    Execute,
    GiveBack,
    Judged,
    ToolJob,
    ToolReturned,
    Verify,
)
from checkrein._loop.redaction import clean, clean_names, clean_result, vault_for
from checkrein._loop.state import Call, Status
from checkrein._vocabulary.conversation import Files, ToolCall, sorted_files
from checkrein._vocabulary.reasons import StopReason
from checkrein.hooks._points import ToolResult
from checkrein.hooks._verdicts import Deny, HandOver, Retry
from checkrein.stores import EffectRecord

HOST_LOST = "The host was lost"
_WITHHELD = {
    "ok": "The call succeeded, but its result is withheld.",
    "failed": "The call failed, and its error is withheld.",
    "unknown": "The outcome of the call is unknown.",
}


def note_start(m: Machine, call: Call) -> None:
    approver = call.approval.by if call.approval else None
    shown = arguments.as_dict(call.arguments)
    m.state.trace.append(
        events.ToolStarted(m.now, call.id, call.tool, shown, call.effect, call.attempt, approver)
    )


def execute(m: Machine, call: Call) -> None:
    note_start(m, call)
    if m.plan.redactions or m.plan.tools[call.tool].wants_context:
        job = _job(m, Execute, call)
    else:
        job = Execute(m.job_id(), call.id, call.tool, call.arguments)
    m.send(job) if call.effect else writes.dispatch(m, job)  # an effect has its intent by now


def intended(m: Machine, call: Call, earlier: EffectRecord | None) -> None:
    if earlier is not None:
        m.commands.append(GiveBack(call.id))
        effects.found(m, call, earlier)
    elif m.state.ending is not None:
        never_began(m, call)
    else:
        effects.begun(m, call)
        execute(m, call)


def never_began(m: Machine, call: Call) -> None:
    """The call goes back to waiting, for the run's ending to answer or its next host to run."""
    repeats.take_back(m, call)
    if m.plan.tools[call.tool].needs_clearance:
        m.commands.append(GiveBack(call.id))
    if call.child is not None and call.child.checkpoint is None and not call.child.usage.turns:
        call.child = None
    if call.effect:
        effects.withdraw(m, call)


def returned(m: Machine, job: Execute, report: ToolReturned) -> None:
    call, content = m.call(job.call_id), report.content
    if m.plan.redactions or not content.isascii():
        content = clean_result(m, content, report.is_json)
    files = report.files and clean_names(m, report.files)
    if report.how == "returned" and not (call.effect or m.plan.hooks or m.state.failures):
        call.reserved = None  # there is nothing to journal, judge or count
        transcript.answer(m, call, "ok", content, files)
    elif report.how == "returned":
        conclude(m, call, "ok", content, files)
    elif report.how == "raised" and call.effect:
        doubt(m, call, content)
    else:
        conclude(m, call, "failed", content)
    if m.writes.checkpoint != "off":
        writes.note_change(m)


def cut_short(m: Machine, call: Call, report: CutShort) -> None:
    if not report.began and not report.timed_out:
        return never_began(m, call)
    what = "Interrupted"
    if report.timed_out:
        what = f"Timed out after {m.plan.tools[call.tool].timeout:g} s"
    if report.began and call.effect:
        call.still_running = report.abandoned
        return doubt(m, call, what)
    if report.timed_out:
        return conclude(m, call, "failed", what)
    if m.is_leaving and call.child:  # it goes on from its own checkpoint
        return never_began(m, call)
    call.reserved, call.counted = None, ""
    if m.is_leaving and call.approval is None:  # it will be run again
        call.error = what
        return never_began(m, call)
    return transcript.answer(m, call, "unknown", "Interrupted; the outcome is unknown.")


def verified(m: Machine, call: Call, applied: bool | None) -> None:
    """A tool that is still running may yet apply its effect, whatever the world says now."""
    if applied is None or (call.still_running and not applied):
        return _unknown(m, call)
    m.state.trace.append(events.EffectSettled(m.now, call.id, call.tool, applied, "verify"))
    if applied:
        return conclude(m, call, "ok", "The reply was lost, but a check shows it was applied.")
    return conclude(m, call, "failed", f"{call.error}. A check shows it was not applied.")


def reviewed(m: Machine, result: ToolResult, report: Judged | None) -> None:
    """The `after_tool` hooks have spoken; with no report, they never will."""
    call = m.call(result.call.id)
    content, verdict = _WITHHELD[call.status], report and report.verdict
    files: Files = ()
    if isinstance(verdict, Deny | HandOver):
        content = f"{content} {clean(m, verdict.reason)}"
        if ending.ends_run(verdict):
            ending.veto(m, verdict)
    elif report is not None and not (isinstance(verdict, Retry) and call.status == "ok"):
        content = result.content if report.text is None else clean(m, report.text)
        files = (*result.images, *result.documents) if report.text is None else ()
    if call.status == "ok" and call.effect:
        effects.mark(m, call, "applied", content)
    _finish(m, call, content, files, retry=isinstance(verdict, Retry))


def count_failure(m: Machine, call: Call, error: str) -> None:
    """One failure too many in a row stops the run. Those of one batch count once."""
    state, tool = m.state, call.tool
    if (tool, call.attempt) not in state.failed_in_batch:
        state.failed_in_batch += ((tool, call.attempt),)
        state.failures[tool] = state.failures.get(tool, 0) + 1
    allowed = m.plan.tools[tool].retries
    allowed = state.budget.tool_retries if allowed is None else allowed
    times = max(state.failures.get(tool, 0), call.attempt)
    if allowed is not None and times > allowed:
        how_often = "once" if times == 1 else f"{times} times in a row"
        ending.stop(m, StopReason.TOOL_FAILED, f"{tool} failed {how_often}: {error[:500]}")


def doubt(m: Machine, call: Call, error: str) -> None:
    """An effect began and did not return. Ask the world, if the tool knows how."""
    call.error = error.rstrip(".")
    if m.plan.tools[call.tool].verifiable and m.state.ending is None:
        m.send(_job(m, Verify, call))
    else:
        _unknown(m, call)


def _unknown(m: Machine, call: Call) -> None:
    if m.plan.tools[call.tool].repeat == "never":
        detail = f"{call.tool} may or may not have been applied"
        if "after_tool" not in m.plan.hooks:  # else the hooks have yet to see the error
            detail += f": {call.error[:500]}"
        ending.stop(m, StopReason.EFFECT_UNKNOWN, detail)
    conclude(m, call, "unknown", f"{call.error}. It is unknown whether this was applied.")


def conclude(m: Machine, call: Call, status: Status, content: str, files: Files = ()) -> None:
    """The attempt is over. Journal it at once; its text must still pass the hooks."""
    call.status, call.reserved = status, None
    has_hooks = "after_tool" in m.plan.hooks
    if call.effect and status != "unknown":
        if status == "ok":
            effects.mark(m, call, "applied", _WITHHELD["ok"] if has_hooks else content)
        else:
            effects.mark(m, call, "failed")
    if not has_hooks:
        _finish(m, call, content, files)
    elif m.state.ending is not None and not ending.may_review(m, call):
        if m.is_leaving:
            ending.stop(m, StopReason.CRASHED, f"The hooks could not judge {call.tool}'s result")
        _finish(m, call, _WITHHELD[status])
    else:
        asked = ToolCall(call.id, call.tool, arguments.as_dict(call.arguments), call.effect)
        result = ToolResult(asked, content, status != "ok", *sorted_files(files))
        m.send(Consult(m.job_id(), "after_tool", result, budgets.remaining(m.state), closing=True))


def _finish(
    m: Machine, call: Call, content: str, files: Files = (), *, retry: bool = False
) -> None:
    state, status = m.state, call.status
    retry = retry and _may_retry(m, call)
    is_old = retry and (call.received is not None or (call.effect and call.error == HOST_LOST))
    if status == "ok" and not retry:
        if state.failures:
            state.failures.pop(call.tool, None)
    else:
        repeats.forget(m, call)
        count_failure(m, call, content if status != "ok" else "a hook rejected its result")
    if retry and status == "ok":
        status, content = "failed", "A hook rejected the result."
    transcript.answer(m, call, status, content, files)
    if retry and state.ending is None:
        call.counted, cost = "", m.plan.tools[call.tool].cost
        if is_old or (  # today's rules have yet to see it, and vetting will pay for it
            budgets.take_call(m, call, call.tool) and budgets.reserve(m, call, cost) is None
        ):
            call.result = call.child = None
            call.attempt += 1


def _may_retry(m: Machine, call: Call) -> bool:
    """An approval is good for one execution (G5), and an effect repeats only if safe (G6)."""
    traits = m.plan.tools.get(call.tool)
    if traits is None or call.tool in m.plan.disabled:  # since it waited, or a lost host began it
        return False
    if call.approval is not None or (call.child is not None and call.alone):
        return False
    return traits.repeat in (None, "safe") or call.status == "failed"


def _job(m: Machine, kind: type[ToolJob], call: Call) -> ToolJob:
    key, remaining, vault = "", None, vault_for(m)
    if kind is Verify or m.plan.tools[call.tool].wants_context:
        key, remaining = effects.idempotency_key(m, call), budgets.remaining(m.state)
    input_id = waits.next_input_id(call)
    return kind(m.job_id(), call.id, call.tool, call.arguments, key, vault, remaining, input_id)
