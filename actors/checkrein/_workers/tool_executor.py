"""The worker that vets and runs tool calls, and decodes typed answers."""

import dataclasses
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any

import anyio
import msgspec

from checkrein._loop import arguments
from checkrein._loop import protocol as p
from checkrein._loop.ending import ends_run
from checkrein._loop.redaction import restore
from checkrein._tools.processes import ChildFailed, ProcessCall
from checkrein._tools.rendering import Rendering, call_and_render, render
from checkrein._tools.signature import is_async
from checkrein._tools.tool import Tool
from checkrein._vocabulary import limits
from checkrein._vocabulary.conversation import ToolCall
from checkrein._vocabulary.errors import NotApplied, describe
from checkrein._workers import clearer, precedents, validation
from checkrein._workers.holds import Hold
from checkrein._workers.hook_runner import consult
from checkrein._workers.spending import Reservation
from checkrein._workers.worker import Action, Worker
from checkrein.hooks._verdicts import Ask, Deny, HandOver, Replace, Rewrite

_Job = p.Vet | p.ToolJob | p.Parse


class ToolExecutor(Worker[_Job]):
    __slots__ = ()

    def perform(self, job: _Job, action: Action) -> Coroutine[Any, Any, p.Report]:
        if type(job) is not p.Execute:
            return _CHECKS[type(job)](job, action)
        run, action.name = action.run, job.tool
        tool = run.plan.implementations[job.tool]
        is_limited = run.plan.spend_limit and tool._traits.cost
        executing = (_execute_within_limit if is_limited else _execute)(job, action, tool)
        if run.holds and (hold := run.holds.pop(job.call_id, None)):
            executing = _within_quota(executing, hold, action)
        return run.observers.around(job.call_id, executing) if run.observers else executing

    def report_error(self, job: _Job, action: Action, error: BaseException) -> p.Report:
        if not isinstance(job, p.Execute):
            return super().report_error(job, action, error)
        if isinstance(error, NotApplied) or not action.began:
            return p.ToolReturned(job.id, "not_applied", describe(error))
        text = str(error) if isinstance(error, ChildFailed) else describe(error)
        return p.ToolReturned(job.id, "raised", text)


async def _execute(job: p.ToolJob, action: Action, tool: Tool[..., Any]) -> p.Report:
    run, traits, context = action.run, tool._traits, None
    action.timeout = traits.timeout
    if traits.repeat is not None:
        action.needs_lease = True
        while not (run.has_lease() or run.stop.is_set):
            await anyio.sleep(limits.GRACE_SECONDS)  # until it is renewed, or the run is found lost
    if traits.wants_context:
        context = action.context(job.remaining, job.key, job.input_id)
        if tool._isolated:
            context = dataclasses.replace(context, _cancelled=bool, _stopping=bool, _progress=bool)
    real = job.arguments if job.vault is None else restore(job.tool, job.arguments, job.vault)
    args, kwargs = tool._signature.bind(real, context)
    if most := tool._concurrency:  # an abandoned thread gives it up, but keeps its share of threads
        places = run.kernel.threads.places((f"{job.tool} call", tool._origin), most)
        await places.acquire()
        action.place = places
    if (halt := run.halt_on(job.tool)) is not None:
        return p.Refused(job.id, clearer.because_of(halt, job.tool))
    if tool._is_async and not tool._isolated:
        action.begin(job.tool)
        value = await tool._function(*args, **kwargs)
        result = render(value) or await Rendering(value, _stopped(action))
    else:
        result = await _call_elsewhere(action, tool, args, kwargs)
    if not isinstance(result, tuple):
        return p.ToolWaits(job.id, result.reason, result.seconds, result.is_question)
    text, is_json, files = result
    return p.ToolReturned(job.id, "returned", text, is_json, files)


async def _call_elsewhere(action: Action, tool: Tool[..., Any], args: Any, kwargs: Any) -> Any:
    most = tool._concurrency
    in_thread = partial(action.in_thread, tool.name, tool._origin, patient=most is not None)
    if tool._isolated:
        process = ProcessCall(tool._function, args, kwargs)
        share = most or limits.PROCESSES_PER_TOOL
        return await in_thread(process.run, share=share, kill=process.kill)
    whole = partial(call_and_render, partial(tool._function, *args, **kwargs), _stopped(action))
    return await in_thread(whole, share=most or limits.THREADS_PER_FUNCTION)


def _stopped(action: Action) -> Callable[[], bool]:
    return lambda: action.cancelled


async def _execute_within_limit(job: p.ToolJob, action: Action, tool: Tool[..., Any]) -> p.Report:
    limit, cost = action.run.plan.spend_limit, tool._traits.cost
    assert limit is not None
    reservation = Reservation(action.run, limit)
    action.on_give_up = partial(reservation.charge, cost)
    try:
        await reservation.make(cost, cost)
        return await _execute(job, action, tool)
    finally:
        reservation.charge(cost if action.began else 0)


async def _within_quota(
    executing: Coroutine[Any, Any, p.Report], hold: Hold, action: Action
) -> p.Report:
    try:
        return await executing
    except NotApplied:
        hold.charge(0)
        raise
    finally:
        hold.charge(hold.amount if action.began else 0)


async def _parse(job: p.Parse, action: Action) -> p.Report:
    output = action.run.plan.output
    assert output is not None
    action.name = "The output type"
    try:
        return p.Parsed(job.id, output.decode(job.json))
    except Exception as error:
        return p.Parsed(job.id, None, validation.why(error))


async def _verify(job: p.ToolJob, action: Action) -> p.Report:
    tool = action.run.plan.implementations[job.tool]
    assert tool._verify is not None
    action.name, action.timeout = job.tool, tool._traits.timeout
    name, real = f"{job.tool}.verify", restore(job.tool, job.arguments, job.vault)
    call = ToolCall(job.call_id, job.tool, arguments.as_dict(real), effect=True)
    check: Any = partial(tool._verify, call, action.context(job.remaining, job.key, job.input_id))
    if is_async(check):
        action.begin(name, in_hook=True)
        found = await check()
    else:
        found = await action.in_thread(name, tool._origin, check, in_hook=True)
    return p.Verified(job.id, found if isinstance(found, bool) else None)


async def _vet(job: p.Vet, action: Action) -> p.Report:
    assessments = []
    is_long = sum(len(text) for _, _, text in job.calls) > limits.INLINE_ARGUMENT_CHARS
    for call_id, name, text in job.calls:
        check = _validation(job, action, call_id, name, text)
        assessment = await action.in_thread(action.name, _vet, check) if is_long else check()
        if "before_tool" in action.run.plan.hooks and assessment.fingerprint:
            assessment = await _judge(job, action, call_id, assessment)
        if assessment.fingerprint:
            check = partial(_last_look, job, action, assessment)
            assessment = await action.in_thread(name, _vet, check) if is_long else check()
        if assessment.fingerprint:
            assessment = await _for_approver(job, action, call_id, assessment)
        assessments.append(assessment)
        if ends_run(assessment.veto):
            break
    return p.Vetted(job.id, assessments)


async def _for_approver(
    job: p.Vet, action: Action, call_id: str, assessment: p.Assessment
) -> p.Assessment:
    """Nobody is asked about a halted call. Any other gets its preview, if it is new or changed."""
    name, text = assessment.tool, assessment.arguments
    if (halt := action.run.halt_on(name)) is not None:
        return p.Assessment(name, text, veto=Deny(clearer.because_of(halt, name), stop=False))
    tool = action.run.plan.implementations[name]
    is_gated = tool._traits.approval or assessment.ask is not None or call_id in job.asked
    if tool._preview is None or not is_gated or job.asked.get(call_id) == assessment.fingerprint:
        return assessment
    try:
        shown = await clearer.preview(action, job, tool, call_id, restore(name, text, job.vault))
    except clearer.PreviewFailed as error:
        return p.Assessment(name, text, problem=str(error))
    return msgspec.structs.replace(assessment, preview=shown)


def _last_look(job: p.Vet, action: Action, assessment: p.Assessment) -> p.Assessment:
    """For what depends on the call as the hooks have left it."""
    plan = action.run.plan
    traits = plan.tools[assessment.tool]
    vault = None if assessment.tool in plan.children else job.vault
    if traits.needs_approval is not None and assessment.ask is None:
        action.name, action.in_hook = f"{assessment.tool}.approval", False
        assessment = validation.gate(assessment, traits.needs_approval, vault)
    if job.past.effects or job.past.declined:
        assessment = precedents.recognise(assessment, traits, job.past, vault)
    return assessment


def _validation(
    job: p.Vet, action: Action, call_id: str, name: str, text: str
) -> Callable[[], p.Assessment]:
    plan = action.run.plan
    if name in plan.modes:
        action.run.post(p.VerdictGiven("before_tool", *plan.modes[name], call_id))
    if (traits := plan.tools.get(name)) is not None:
        action.name, action.in_hook = f"{name}.key" if traits.key else name, False
    problem = job.problems.get(call_id)
    return partial(validation.assess, plan, action.run.owner, name, text, problem, job.vault)


async def _judge(
    job: p.Vet, action: Action, call_id: str, assessment: p.Assessment
) -> p.Assessment:
    """Put a valid call to the hooks. Each change to it starts the judging afresh."""
    context = action.context(job.remaining)
    for _ in range(limits.REWRITES + 1):
        ask, effect = assessment.ask, action.run.plan.tools[assessment.tool].repeat is not None
        for hook in action.run.plan.hooks["before_tool"]:
            call = ToolCall(
                call_id, assessment.tool, arguments.as_dict(assessment.arguments), effect
            )
            verdict = await consult(action, hook, call, context, call_id)
            if isinstance(verdict, Deny | HandOver):
                return p.Assessment(assessment.tool, assessment.arguments, veto=verdict)
            if isinstance(verdict, Ask):
                ask = ask or verdict.reason
            elif isinstance(verdict, Rewrite | Replace):
                name, given = getattr(verdict, "tool", assessment.tool), verdict.arguments
                text = assessment.arguments if given is None else arguments.as_text(given)
                if name != assessment.tool or not arguments.same(text, assessment.arguments):
                    break
        else:
            return msgspec.structs.replace(assessment, ask=ask)
        check = _validation(job, action, call_id, name, text)
        is_long = len(text) > limits.INLINE_ARGUMENT_CHARS
        assessment = await action.in_thread(action.name, _vet, check) if is_long else check()
        if not assessment.fingerprint:
            return assessment
    action.name, action.in_hook = hook.name, True
    raise RuntimeError("the call keeps changing; a hook must accept the call that it asked for")


_CHECKS: dict[type, Callable[[Any, Action], Coroutine[Any, Any, p.Report]]] = {
    p.Vet: _vet,
    p.Verify: _verify,
    p.Parse: _parse,
}
