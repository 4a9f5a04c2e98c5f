"""The worker for the last look at a call: is its preview the same, and is there quota for it?"""

import sys
from functools import partial
from hashlib import blake2b
from typing import Any

from checkrein._loop import protocol as p
from checkrein._loop.redaction import restore
from checkrein._loop.state import Preview
from checkrein._tools.tool import Tool
from checkrein._vocabulary import limits
from checkrein._vocabulary.conversation import ToolCall
from checkrein._vocabulary.errors import describe
from checkrein._vocabulary.halts import Halt
from checkrein._vocabulary.quotas import Quota
from checkrein._workers.holds import Hold
from checkrein._workers.spending import Unpaid
from checkrein._workers.worker import Action, Worker

STALE = "What the call would do is no longer what was approved"
OVER_QUOTA = "Over the quota"
"""Stored events hold these words, and a replay knows its questions by them."""


class PreviewFailed(Exception):
    pass


class Clearer(Worker[p.Clear]):
    __slots__ = ()

    async def perform(self, job: p.Clear, action: Action) -> p.Report:
        tool, action.name = action.run.plan.implementations[job.tool], job.tool
        real = restore(job.tool, job.arguments, job.vault)
        look = partial(preview, action, job, tool, job.call_id, real)
        try:
            now = None if job.approved is None else await look()
            if now is not None and now.digest != job.approved:
                return p.Cleared(job.id, STALE, now)
            if (quota := tool._quota) is None:
                return p.Cleared(job.id)
            report = await _draw(quota, job, action, tool._signature.with_defaults(real))
            if isinstance(report, p.Cleared) and report.ask is not None:
                return p.Cleared(job.id, report.ask, await look())
            return report
        except PreviewFailed as error:
            return p.Cleared(job.id, problem=str(error))


def because_of(halt: Halt, tool: str) -> str:
    """The halt's own reason is for operators, and not for the model."""
    return f"{tool} is halted (halt {halt.id}). Do not try it again"


async def preview(
    action: Action, job: p.Vet | p.Clear, tool: Tool[..., Any], call_id: str, real: str
) -> Preview | None:
    if tool._preview is None:
        return None
    try:
        call = ToolCall(call_id, tool.name, tool._signature.with_defaults(real), tool.effect)
        context = action.context(job.remaining)
        text = await action.ask(f"{tool.name}.preview", tool._preview, call, context)
        if not isinstance(text, str):
            raise TypeError(f"a preview must be text, not {type(text).__name__}")
        if len(text) > limits.ARGUMENT_CHARS:
            raise ValueError(f"it is over {limits.ARGUMENT_CHARS} characters long")
    except Exception as error:
        if action.cancelled:
            raise
        raise PreviewFailed(f"the preview of {tool.name} failed: {describe(error)}") from None
    action.in_hook = False
    digest = blake2b(f"{call_id} {text}".encode(errors="surrogatepass"), digest_size=16)
    return Preview(str.__str__(text), digest.hexdigest())


async def _draw(quota: Quota, job: p.Clear, action: Action, arguments: dict[str, Any]) -> p.Report:
    """Leave the call's hold with its run, for the executor to charge."""
    run, name = action.run, quota.name or job.tool
    try:
        hold = Hold(run, quota._amount(arguments))
        account = quota._account(job.tool, run.owner, arguments, run.kernel.backend.unix_time())
    except Exception as error:
        return p.Cleared(job.id, problem=f"the quota {name} cannot count it: {describe(error)}")
    if not hold.amount:
        return p.Cleared(job.id)
    is_waived = job.approved is not None and quota.over == "ask"
    try:
        balance = await hold.reserve(account, sys.float_info.max if is_waived else quota.limit)
    except BaseException as error:
        hold.charge(0)
        if not isinstance(error, Exception):
            raise
        raise Unpaid(f"The quota could not be checked: {describe(error)}", fault=True) from None
    if not balance.granted:
        used = balance.spent + balance.held
        why = f"{OVER_QUOTA} {name}: {used:.15g} of {quota.limit:.15g} is used"
        why += f", and this call would add {hold.amount:.15g}"
        return p.Cleared(job.id, why) if quota.over == "ask" else p.Refused(job.id, why)
    if action.is_given_up:
        hold.charge(0)
    else:
        run.holds = {**(run.holds or {}), job.call_id: hold}
    return p.Cleared(job.id)
