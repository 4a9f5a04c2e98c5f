"""Before any call of a batch starts, each is validated, judged, paid for and, if need be, gated."""

from checkrein import events
from checkrein._loop import arguments, budgets, effects, ending, results, turns
from checkrein._loop.protocol import Ruling, Vet, Vetted
from checkrein._loop.redaction import clean, clean_json, restore, vault_for
from checkrein._loop.state import Approval, Call, Machine


def begin(m: Machine) -> None:
    """Have every call without a result vetted, as it now stands and by today's hooks."""
    calls, problems = [], {}
    for call in _waiting(m):
        calls.append((call.id, call.tool, (call.approval and call.approval.edit) or call.arguments))
        if call.problem is not None:
            problems[call.id] = call.problem
    remaining = budgets.remaining(m.state) if "before_tool" in m.rules.points else None
    m.vetted = False
    m.send(Vet(m.job_id(), calls, problems, vault_for(m), remaining))


def finished(m: Machine, report: Vetted) -> None:
    state = m.state
    if state.ending is not None:
        return
    if report.rulings and ending.ends_run(veto := report.rulings[-1].veto):
        return ending.veto(m, veto)
    calls = _waiting(m)
    m.vetted = True
    for call in calls:
        budgets.release(state, call)  # held over a pause; the call may have changed since
    problems = [_admit(m, call, ruling) for call, ruling in zip(calls, report.rulings, strict=True)]
    if not problems or not all(problems):
        state.slips = 0
    elif state.exhausted is None:
        turns.slip(m, problems[-1] or "")


def _waiting(m: Machine) -> list[Call]:
    return [call for call in m.state.batch if call.result is None and not call.running]


def _admit(m: Machine, call: Call, ruling: Ruling) -> str | None:
    """Settle what can be settled about one call. Returns the model's mistake, if it made one."""
    state, approval = m.state, call.approval
    text, problem = ruling.arguments, ruling.problem
    if problem is None and ruling.veto is None and m.rules.redactions:
        text = clean_json(m, text)  # a hook may have written something in
        try:
            restore(ruling.tool, text, None if ruling.tool in m.rules.children else vault_for(m))
        except ValueError as error:
            problem = str(error)
    problem = problem and clean(m, problem)
    runnable = problem is None and ruling.veto is None
    traits = m.rules.tools.get(ruling.tool if runnable else call.tool)

    if limit := budgets.reserve(m, call, traits.cost if traits and runnable else 0):
        state.exhausted = state.exhausted or limit
        budgets.refuse(m, call, f"{budgets.used_up(state, limit).lower()}.")
    elif ruling.veto is not None:
        budgets.refuse(m, call, f"denied by policy: {clean(m, ruling.veto.reason)}")
    elif problem is not None and approval and approval.edit:
        _ask(m, call, f"The edited arguments were not accepted: {problem}")
    elif problem is not None:
        budgets.refuse(m, call, problem)
        return problem
    elif not budgets.take_call(m, call, ruling.tool):
        budgets.refuse(m, call, f"{ruling.tool} has been called as often as this run may call it.")
    else:
        assert traits is not None
        call.effect, call.alone = traits.repeat is not None, traits.alone
        _adopt(m, call, ruling, text, traits.approval)
    return None


def _adopt(m: Machine, call: Call, ruling: Ruling, text: str, always_ask: bool) -> None:
    """Make a valid call what the hooks made of it. An approval covers only what was approved."""
    approval = call.approval
    covered = False
    if approval is not None:
        approved = approval.edit or call.arguments
        call.edited = call.edited or not arguments.same(approved, call.arguments)
        covered = ruling.tool == call.tool and arguments.same(approved, text)
        approval.edit = None
    if call.child and not (ruling.tool == call.tool and arguments.same(text, call.arguments)):
        call.child = None  # what it has begun is no longer what is asked of it
    call.tool, call.arguments = ruling.tool, text
    call.fingerprint, call.business_key = ruling.fingerprint, ruling.business_key
    if covered:
        return
    if call.fingerprint in m.state.declined:
        why = "a person has declined this very call."
        budgets.refuse(m, call, why)
        results.count_failure(m, call, why)
    elif approval is not None:
        _ask(m, call, "The call was changed by a hook after it was approved")
    elif (always_ask or ruling.ask is not None) and not (
        call.effect and effects.is_applied(m, call)
    ):
        _ask(m, call, clean(m, ruling.ask or f"{call.tool} needs approval"))


def _ask(m: Machine, call: Call, reason: str) -> None:
    call.questions += 1
    question = call.id if call.questions == 1 else f"{call.id}_v{call.questions}"
    call.approval = Approval(question, reason)
    shown = arguments.as_dict(call.arguments)
    m.state.trace.append(events.ApprovalRequested(m.now, question, call.tool, shown, reason))
