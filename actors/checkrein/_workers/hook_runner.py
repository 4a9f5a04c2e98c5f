"""The worker that consults users' hooks."""

from functools import partial
from typing import Any

from msgspec.structs import replace

from checkrein._loop import protocol as p
from checkrein._vocabulary import limits
from checkrein._vocabulary.context import Context
from checkrein._workers.worker import Action, Worker
from checkrein.hooks._points import ALLOWED, FunctionHook, StateChange, ToolResult
from checkrein.hooks._verdicts import Redact, Retry, Verdict


class HookRunner(Worker[p.Consult]):
    __slots__ = ()

    async def perform(self, job: p.Consult, action: Action) -> p.Report:
        subject: Any = job.subject
        action.closing = job.closing
        unstoppable = job.closing and isinstance(subject, StateChange)
        if job.closing and action.run.stop.is_set:
            action.limit(limits.CLOSING_SECONDS)
        call_id = subject.call.id if isinstance(subject, ToolResult) else None
        context, text, retry = action.context(job.remaining), None, None
        for hook in action.run.plan.hooks[job.point]:
            verdict = await consult(action, hook, subject, context, call_id)
            if isinstance(verdict, Redact):
                text = verdict.text
                subject = replace(subject, content=text, images=(), documents=())
            elif isinstance(verdict, Retry):  # it may be refused, so the other hooks still judge
                retry = verdict
            elif verdict is not None and not unstoppable:
                return p.Judged(job.id, text, verdict)
        return p.Judged(job.id, text, retry)


async def consult(
    action: Action, hook: FunctionHook, subject: object, context: Context[Any], call_id: str | None
) -> Verdict | None:
    """Run one hook, and have its verdict traced."""
    verdict: Any
    if hook.is_async:
        action.begin(hook.name, in_hook=True)
        verdict = hook.function(subject, context)
        verdict = await verdict
    else:
        function = partial(hook.function, subject, context)
        verdict = await action.in_thread(hook.name, hook.origin, function, in_hook=True)
    if verdict is None:
        return None
    allowed = ALLOWED[hook.point]
    if not isinstance(verdict, allowed):
        names = ", ".join(kind.__name__ for kind in allowed)
        raise TypeError(f"{hook.point} hooks return None or {names}, not {type(verdict).__name__}")
    if not action.cancelled:
        action.run.post(p.VerdictGiven(hook.point, hook.name, verdict, call_id))
    return verdict
