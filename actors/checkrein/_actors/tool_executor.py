"""The worker that vets and runs tool calls, and decodes typed answers."""

import dataclasses
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any

import anyio
import msgspec

from checkrein._actors import precedents, validation
from checkrein._actors.hook_runner import consult
from checkrein._actors.spending import Reservation
from checkrein._actors.worker import Action, Worker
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
from checkrein.hooks._verdicts import Ask, Deny, HandOver, Replace, Rewrite

_Job = p.Vet | p.ToolJob | p.Parse


class ToolExecutor(Worker[_Job]):
    __slots__ = ()

    def perform(self, job: _Job, action: Action) -> Coroutine[Any, Any, p.Report]:
        if type(job) is not p.Execute:
            return _CHECKS[type(job)](job, action)
        run, action.name = action.run, job.tool
        tool = run.agent._tools[job.tool]
        is_limited = run.agent.spend_limit and tool._traits.cost
        executing = (_execute_within_limit if is_limited else _execute)(job, action, tool)
        return run.audience.around(job.call_id, executing) if run.audience else executing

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
        while not (run.host.lease.is_held() or run.stop.halted):
            await anyio.sleep(limits.GRACE_SECONDS)  # until it is renewed, or the run is found lost
    if traits.wants_context:
        context = action.context(job.remaining, job.key)
        if tool._isolated:
            context = dataclasses.replace(context, _cancelled=bool, _stopping=bool)
    real = job.arguments if job.vault is None else restore(job.tool, job.arguments, job.vault)
    args, kwargs = tool._signature.bind(real, context)
    if tool._is_async and tool._concurrency is None and not tool._isolated:
        action.begin(job.tool)
        value = await tool._function(*args, **kwargs)
        text, is_json, images = render(value) or await Rendering(value, _stopped(action))
    else:
        text, is_json, images = await _call(action, tool, args, kwargs)
    return p.ToolReturned(job.id, "returned", text, is_json, images)


async def _call(action: Action, tool: Tool[..., Any], args: Any, kwargs: Any) -> Any:
    name, most = tool.name, tool._concurrency
    if most is not None:  # an abandoned thread gives this up, but keeps its share of the threads
        places = action.run.supervisor.threads.places((f"{name} call", tool._origin), most)
        await places.acquire()
        action.place = places
    in_thread = partial(action.in_thread, name, tool._origin, patient=most is not None)
    if tool._isolated:
        process = ProcessCall(tool._function, args, kwargs)
        share = most or limits.PROCESSES_PER_TOOL
        return await in_thread(process.run, share=share, kill=process.kill)
    function = partial(tool._function, *args, **kwargs)
    if not tool._is_async:
        whole = partial(call_and_render, function, _stopped(action))
        return await in_thread(whole, share=most or limits.THREADS_PER_FUNCTION)
    action.begin(name)
    value = await function()
    return render(value) or await Rendering(value, _stopped(action))


def _stopped(action: Action) -> Callable[[], bool]:
    return lambda: action.cancelled


async def _execute_within_limit(job: p.ToolJob, action: Action, tool: Tool[..., Any]) -> p.Report:
    limit, cost = action.run.agent.spend_limit, tool._traits.cost
    assert limit is not None
    held = Reservation(action.run, limit)
    action.on_give_up = partial(held.settle, cost)
    try:
        await held.make(cost, cost)
        return await _execute(job, action, tool)
    finally:
        held.settle(cost if action.began else 0)


async def _parse(job: p.Parse, action: Action) -> p.Report:
    output = action.run.agent._output
    assert output is not None
    action.name = "The output type"
    try:
        return p.Parsed(job.id, output.decode(job.json))
    except Exception as error:
        return p.Parsed(job.id, None, validation.why(error))


async def _verify(job: p.ToolJob, action: Action) -> p.Report:
    tool = action.run.agent._tools[job.tool]
    assert tool._verify is not None
    action.name, action.timeout = job.tool, tool._traits.timeout
    name, real = f"{job.tool}.verify", restore(job.tool, job.arguments, job.vault)
    call = ToolCall(job.call_id, job.tool, arguments.as_dict(real))
    check: Any = partial(tool._verify, call, action.context(job.remaining, job.key))
    if is_async(check):
        action.begin(name, in_hook=True)
        found = await check()
    else:
        found = await action.in_thread(name, tool._origin, check, in_hook=True)
    return p.Verified(job.id, found if isinstance(found, bool) else None)


async def _vet(job: p.Vet, action: Action) -> p.Report:
    rulings = []
    is_long = sum(len(text) for _, _, text in job.calls) > limits.INLINE_ARGUMENT_CHARS
    for call_id, name, text in job.calls:
        check = _validation(job, action, call_id, name, text)
        ruling = await action.in_thread(action.name, _vet, check) if is_long else check()
        if job.remaining is not None and ruling.fingerprint:
            ruling = await _judge(job, action, call_id, ruling)
        if ruling.fingerprint:
            check = partial(_last_look, job, action, ruling)
            ruling = await action.in_thread(name, _vet, check) if is_long else check()
        rulings.append(ruling)
        if ends_run(ruling.veto):
            break
    return p.Vetted(job.id, rulings)


def _last_look(job: p.Vet, action: Action, ruling: p.Ruling) -> p.Ruling:
    """For what depends on the call as the hooks have left it."""
    rules = action.run.agent._rules
    traits, vault = rules.tools[ruling.tool], None if ruling.tool in rules.children else job.vault
    if traits.needs_approval is not None and ruling.ask is None:
        action.name, action.in_hook = f"{ruling.tool}.approval", False
        ruling = validation.gate(ruling, traits.needs_approval, vault)
    if job.past.effects or job.past.declined:
        ruling = precedents.recognise(ruling, traits, job.past, vault)
    return ruling


def _validation(
    job: p.Vet, action: Action, call_id: str, name: str, text: str
) -> Callable[[], p.Ruling]:
    rules = action.run.agent._rules
    if name in rules.modes:
        action.run.post(p.VerdictGiven("before_tool", *rules.modes[name], call_id))
    if (traits := rules.tools.get(name)) is not None:
        action.name, action.in_hook = f"{name}.key" if traits.key else name, False
    return partial(validation.rule, rules, name, text, job.problems.get(call_id), job.vault)


async def _judge(job: p.Vet, action: Action, call_id: str, ruling: p.Ruling) -> p.Ruling:
    """Put a valid call to the hooks. Each change to it starts the judging afresh."""
    context = action.context(job.remaining)
    for _ in range(limits.REWRITES + 1):
        ask = ruling.ask
        for hook in action.run.agent._hooks["before_tool"]:
            call = ToolCall(call_id, ruling.tool, arguments.as_dict(ruling.arguments))
            verdict = await consult(action, hook, call, context, call_id)
            if isinstance(verdict, Deny | HandOver):
                return p.Ruling(ruling.tool, ruling.arguments, veto=verdict)
            if isinstance(verdict, Ask):
                ask = ask or verdict.reason
            elif isinstance(verdict, Rewrite | Replace):
                name, given = getattr(verdict, "tool", ruling.tool), verdict.arguments
                text = ruling.arguments if given is None else arguments.as_text(given)
                if name != ruling.tool or not arguments.same(text, ruling.arguments):
                    break
        else:
            return msgspec.structs.replace(ruling, ask=ask)
        check = _validation(job, action, call_id, name, text)
        is_long = len(text) > limits.INLINE_ARGUMENT_CHARS
        ruling = await action.in_thread(action.name, _vet, check) if is_long else check()
        if not ruling.fingerprint:
            return ruling
    action.name, action.in_hook = hook.name, True
    raise RuntimeError("the call keeps changing; a hook must accept the call that it asked for")


_CHECKS: dict[type, Callable[[Any, Action], Coroutine[Any, Any, p.Report]]] = {
    p.Vet: _vet,
    p.Verify: _verify,
    p.Parse: _parse,
}
