"""What can still hold a vetted call back as it is about to start: a preview, a quota or a halt.

A call to a tool with a preview or a quota takes a `Clear` job first, ahead of any intent. The
workers and the store look for halts, and answer a job with `Refused`.
"""

from checkrein._loop import approvals, budgets, delegation, effects, repeats, results, writes
from checkrein._loop.machine import Machine
from checkrein._loop.protocol import Clear, Cleared, GiveBack
from checkrein._loop.redaction import clean, vault_for
from checkrein._loop.state import Call


def begin(m: Machine, call: Call) -> None:
    approved = None
    if call.approval is not None:
        seen = call.approval.question.preview
        approved = seen.digest if seen else ""
    remaining = budgets.remaining(m.state)
    m.send(Clear(m.job_id(), call.id, call.tool, call.arguments, vault_for(m), remaining, approved))


def finished(m: Machine, job: Clear, report: Cleared) -> None:
    call = m.call(job.call_id)
    if m.state.ending is not None:
        repeats.take_back(m, call)
        m.commands.append(GiveBack(call.id))
    elif report.problem is not None:
        call.problem = clean(m, report.problem)
        refused(m, call, call.problem, is_dispatched=False)
        results.count_failure(m, call, call.problem)
    elif report.ask is not None:
        repeats.take_back(m, call)
        approvals.ask(m, call, clean(m, report.ask), report.preview)
    elif call.effect:
        effects.intend(m, call)
    else:
        results.execute(m, call)


def refused(m: Machine, call: Call, why: str, *, is_dispatched: bool) -> None:
    """Tell the model. `why` must be clean."""
    results.never_began(m, call) if is_dispatched else repeats.take_back(m, call)
    if m.state.ending is None:
        budgets.refuse(m, call, delegation.account_for(m, call.child, why) if call.child else why)
        writes.note_change(m)
