"""Before any call of a batch starts, each is validated, judged, paid for and, if need be, gated."""

from collections.abc import Callable

from msgspec.structs import replace

from checkrein import events
from checkrein._loop import (
    approvals,
    arguments,
    budgets,
    delegation,
    effects,
    ending,
    results,
    turns,
    waits,
)
from checkrein._loop.machine import Machine
from checkrein._loop.moves import TURN
from checkrein._loop.protocol import Assessment, Past, Vet, Vetted
from checkrein._loop.redaction import clean, clean_json, restore, vault_for
from checkrein._loop.state import Call
from checkrein._tools.tool import Traits
from checkrein._vocabulary import limits
from checkrein._vocabulary.conversation import ToolCall

_NONE: dict[str, Callable[[str], str]] = {}


def begin(m: Machine, calls: list[Call]) -> None:
    """Have the calls that wait vetted, as they now stand and by today's hooks.

    A new call to a routine tool needs only valid arguments and room in the budget, and no worker.
    """
    routine = _NONE if m.root or m.state.declined else m.plan.routine
    room = limits.INLINE_ARGUMENT_CHARS
    for call in calls:
        room -= len(call.arguments)
        if call.tool not in routine or call.problem or call.fingerprint or room < 0:
            return ask_worker(m, calls)
        try:
            call.fingerprint = routine[call.tool](call.arguments)
        except ValueError:
            return ask_worker(m, calls)
        if budgets.reserve(m, call, 0):
            return ask_worker(m, calls)
    m.phase, m.state.slips = TURN[m.phase]["execute"], 0
    return None


def ask_worker(m: Machine, calls: list[Call]) -> None:
    wanted = [(c.id, c.tool, c.wanted_arguments) for c in calls]
    asked = {c.id: c.fingerprint for c in calls if waits.question_of(c)}
    problems = {call.id: call.problem for call in calls if call.problem is not None}
    remaining, past = budgets.remaining(m.state), (m.root or m).past
    m.phase = TURN[m.phase]["vet"]
    m.send(Vet(m.job_id(), wanted, problems, vault_for(m), remaining, past, asked))


def finished(m: Machine, job: Vet, report: Vetted) -> None:
    if m.state.ending is not None:
        return None
    if report.assessments and ending.ends_run(veto := report.assessments[-1].veto):
        return ending.veto(m, veto)
    calls = [m.call(call_id) for call_id, _, _ in job.calls]
    state, mistakes, latest = m.state, 0, ""
    m.phase = TURN[m.phase]["execute"]
    for call in calls:
        if call.reserved is not None and call.child is None:  # it may have changed since a pause
            budgets.release(state, call)
    for call, assessment in zip(calls, report.assessments, strict=True):
        if problem := _admit(m, call, assessment):
            mistakes, latest = mistakes + 1, problem
    if not mistakes or mistakes < len(calls):
        state.slips = 0
    elif state.exhausted is None:
        turns.slip(m, latest)
    return None


def waiting(m: Machine) -> list[Call]:
    idle = (call for call in m.state.batch if call.result is None and not call.running)
    return [call for call in idle if not waits.is_made(call)]


def _admit(m: Machine, call: Call, assessment: Assessment) -> str | None:
    """Refuse, adopt or ask about one call. Returns the model's mistake, if it made one."""
    if m.plan.redactions and assessment.fingerprint:
        assessment = _redacted(m, assessment)
    traits = m.plan.tools[assessment.tool] if assessment.fingerprint else None
    if call.child is None and (limit := budgets.reserve(m, call, traits.cost if traits else 0)):
        m.state.exhausted = m.state.exhausted or limit
        budgets.refuse(m, call, f"{budgets.used_up(m.state, limit).lower()}.")
    elif traits is None:
        return _reject(m, call, assessment)
    elif traits.max_calls and not budgets.take_call(m, call, assessment.tool):
        budgets.refuse(
            m, call, f"{assessment.tool} has been called as often as this run may call it."
        )
    else:
        _adopt(m, call, assessment, traits)
    return None


def _redacted(m: Machine, assessment: Assessment) -> Assessment:
    """A hook may have written something in."""
    text = clean_json(m, assessment.arguments)
    try:
        restore(assessment.tool, text, None if assessment.tool in m.plan.children else vault_for(m))
    except ValueError as error:
        return Assessment(assessment.tool, text, problem=str(error))
    return replace(assessment, arguments=text)


def _reject(m: Machine, call: Call, assessment: Assessment) -> str | None:
    problem = clean(m, assessment.problem or "")
    if assessment.veto is not None:
        problem = f"denied by policy: {clean(m, assessment.veto.reason)}"
    if call.child is not None:
        budgets.refuse(m, call, delegation.account_for(m, call.child, problem))
    elif assessment.veto is not None:
        budgets.refuse(m, call, problem)
    elif call.approval and call.approval.edit and call.tool not in m.plan.disabled:
        approvals.ask(m, call, f"The edited arguments were not accepted: {problem}")
    else:
        budgets.refuse(m, call, problem)
        call.problem = problem
        return problem
    return None


def _adopt(m: Machine, call: Call, assessment: Assessment, traits: Traits) -> None:
    """Make a valid call what the hooks made of it. An approval covers only what was approved."""
    question, change, text = waits.question_of(call), None, assessment.arguments
    if question is not None:
        change = approvals.what_changed(m, call, question, assessment)
    if call.approval is not None and call.approval.edit:
        call.edited = call.edited or not arguments.same(call.approval.edit, call.arguments)
        call.approval = replace(call.approval, edit=None)
    if call.child and not (assessment.tool == call.tool and arguments.same(text, call.arguments)):
        call.child = None  # what it has begun is no longer what is asked of it
        waits.relay(call, [])
    call.tool, call.arguments, call.fingerprint = assessment.tool, text, assessment.fingerprint
    if traits.alone or traits.handoff or call.alone:
        call.effect, call.alone = traits.repeat is not None, traits.alone or traits.handoff
        call.business_key, call.known_as = assessment.business_key, assessment.known_as
    if question is not None and change is None:
        return
    if assessment.declined or call.fingerprint in (m.root or m).state.declined:
        why = "a person has declined this very call."
        budgets.refuse(m, call, why)
        results.count_failure(m, call, why)
    elif change is not None:
        approvals.ask(m, call, change, assessment.preview)
    elif (traits.approval or assessment.ask is not None) and not (
        call.effect and effects.is_applied(m, call)
    ):
        reason = clean(m, assessment.ask or f"{call.tool} needs approval")
        approvals.ask(m, call, reason, assessment.preview)


def recall(m: Machine) -> None:
    """Note what earlier stretches did. A deploy may have changed their calls' fingerprints."""
    declined = (
        ToolCall(event.call_id, event.tool, event.arguments)
        for event in m.state.trace
        if type(event) is events.ApprovalDecided and not event.approved
    )
    m.past = Past(tuple(m.state.effects), tuple(declined))
