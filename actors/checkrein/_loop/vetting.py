"""Before any call of a batch starts, each is validated, judged, paid for and, if need be, gated."""

from collections.abc import Callable

from msgspec.structs import replace

from checkrein import events
from checkrein._loop import approvals, arguments, budgets, effects, ending, results, turns
from checkrein._loop.protocol import Past, Ruling, Vet, Vetted
from checkrein._loop.redaction import clean, clean_json, restore, vault_for
from checkrein._loop.state import Call, Machine
from checkrein._tools.tool import Traits
from checkrein._vocabulary import limits
from checkrein._vocabulary.conversation import ToolCall

_NONE: dict[str, Callable[[str], str]] = {}


def begin(m: Machine, calls: list[Call]) -> None:
    """Have the calls that wait vetted, as they now stand and by today's hooks.

    A new call to a routine tool needs only valid arguments and room in the budget, and no worker.
    """
    routine = _NONE if m.root or m.state.declined else m.rules.routine
    room = limits.INLINE_ARGUMENT_CHARS
    for call in calls:
        room -= len(call.arguments)
        if call.tool not in routine or call.problem or call.fingerprint or room < 0:
            return _ask_worker(m, calls)
        try:
            call.fingerprint = routine[call.tool](call.arguments)
        except ValueError:
            return _ask_worker(m, calls)
        if budgets.reserve(m, call, 0):
            return _ask_worker(m, calls)
    m.vetted, m.state.slips = True, 0
    return None


def _ask_worker(m: Machine, calls: list[Call]) -> None:
    asked = [(c.id, c.tool, (c.approval and c.approval.edit) or c.arguments) for c in calls]
    problems = {call.id: call.problem for call in calls if call.problem is not None}
    remaining = budgets.remaining(m.state) if "before_tool" in m.rules.points else None
    m.vetted = False
    m.send(Vet(m.job_id(), asked, problems, vault_for(m), remaining, (m.root or m).past))


def finished(m: Machine, job: Vet, report: Vetted) -> None:
    if m.state.ending is not None:
        return None
    if report.rulings and ending.ends_run(veto := report.rulings[-1].veto):
        return ending.veto(m, veto)
    calls = [m.call(call_id) for call_id, _, _ in job.calls]
    state, mistakes, latest = m.state, 0, ""
    m.vetted = True
    for call in calls:
        if call.reserved is not None and call.child is None:  # it may have changed since a pause
            budgets.release(state, call)
    for call, ruling in zip(calls, report.rulings, strict=True):
        if problem := _admit(m, call, ruling):
            mistakes, latest = mistakes + 1, problem
    if not mistakes or mistakes < len(calls):
        state.slips = 0
    elif state.exhausted is None:
        turns.slip(m, latest)
    return None


def waiting(m: Machine) -> list[Call]:
    return [call for call in m.state.batch if call.result is None and not call.running]


def _admit(m: Machine, call: Call, ruling: Ruling) -> str | None:
    """Settle what can be settled about one call. Returns the model's mistake, if it made one."""
    if m.rules.redactions and ruling.fingerprint:
        ruling = _redacted(m, ruling)
    traits = m.rules.tools[ruling.tool] if ruling.fingerprint else None
    if call.child is None and (limit := budgets.reserve(m, call, traits.cost if traits else 0)):
        m.state.exhausted = m.state.exhausted or limit
        budgets.refuse(m, call, f"{budgets.used_up(m.state, limit).lower()}.")
    elif traits is None:
        return _reject(m, call, ruling)
    elif traits.max_calls and not budgets.take_call(m, call, ruling.tool):
        budgets.refuse(m, call, f"{ruling.tool} has been called as often as this run may call it.")
    else:
        _adopt(m, call, ruling, traits)
    return None


def _redacted(m: Machine, ruling: Ruling) -> Ruling:
    """A hook may have written something in."""
    text = clean_json(m, ruling.arguments)
    try:
        restore(ruling.tool, text, None if ruling.tool in m.rules.children else vault_for(m))
    except ValueError as error:
        return Ruling(ruling.tool, text, problem=str(error))
    return replace(ruling, arguments=text)


def _reject(m: Machine, call: Call, ruling: Ruling) -> str | None:
    problem = clean(m, ruling.problem or "")
    if ruling.veto is not None:
        budgets.refuse(m, call, f"denied by policy: {clean(m, ruling.veto.reason)}")
    elif call.approval and call.approval.edit:
        approvals.ask(m, call, f"The edited arguments were not accepted: {problem}")
    else:
        budgets.refuse(m, call, problem)
        return problem
    return None


def _adopt(m: Machine, call: Call, ruling: Ruling, traits: Traits) -> None:
    """Make a valid call what the hooks made of it. An approval covers only what was approved."""
    approval, change, text = call.approval, None, ruling.arguments
    if approval is not None:
        change = approvals.what_changed(m, call, approval, ruling)
        call.edited = call.edited or not arguments.same(
            approval.edit or call.arguments, call.arguments
        )
        approval.edit = None
    if call.child and not (ruling.tool == call.tool and arguments.same(text, call.arguments)):
        call.child = None  # what it has begun is no longer what is asked of it
    call.tool, call.arguments, call.fingerprint = ruling.tool, text, ruling.fingerprint
    if traits.alone or call.alone:
        call.effect, call.alone = traits.repeat is not None, traits.alone
        call.business_key, call.known_as = ruling.business_key, ruling.known_as
    if approval is not None and change is None:
        return
    if ruling.declined or call.fingerprint in (m.root or m).state.declined:
        why = "a person has declined this very call."
        budgets.refuse(m, call, why)
        results.count_failure(m, call, why)
    elif change is not None:
        approvals.ask(m, call, change)
    elif (traits.approval or ruling.ask is not None) and not (
        call.effect and effects.is_applied(m, call)
    ):
        approvals.ask(m, call, clean(m, ruling.ask or f"{call.tool} needs approval"))


def recall(m: Machine) -> None:
    """Note what earlier stretches did. A deploy may have changed their calls' fingerprints."""
    declined = (
        ToolCall(event.call_id, event.tool, event.arguments)
        for event in m.state.trace
        if type(event) is events.ApprovalDecided and not event.approved
    )
    m.past = Past(tuple(m.state.effects), tuple(declined))
