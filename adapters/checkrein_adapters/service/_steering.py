"""The routes that change a run that exists: cancel, decide, answer and tell."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import anyio
from msgspec import UNSET

from checkrein import Answer, Approve, Decline, NotResumable, Run, UnknownRun
from checkrein.events import RunStarted
from checkrein.stores import CancelRequest, RunRecord, RunStatus, StoreError
from checkrein_adapters.service import _limits, _wire
from checkrein_adapters.service._identity import Identity
from checkrein_adapters.service._problems import Refusal
from checkrein_adapters.service._tasks import each
from checkrein_adapters.service._visit import Visit

_ENDING_SECONDS = 1
_OPEN: tuple[RunStatus, ...] = ("running", "paused")


async def cancel_run(visit: Visit, body: _wire.Cancellation) -> _wire.Run:
    """Cancel a running or paused run. One that has ended stays as it is."""
    run = visit.site.runtime.live(visit.request.path_params["run_id"])
    if run is not None and await _sees_live(visit, run):  # even if the store is down
        run.cancel(by=visit.identity.name, reason=body.reason, finish=body.finish)
    else:
        run = await _cancel(visit, (await visit.run()).run_id, body)
    await _let_it_end(run)
    return await visit.site.views.whole(await visit.run())


async def cancel_agent(visit: Visit, body: _wire.Cancellation) -> _wire.Cancelled:
    """Cancel every running and paused run of an agent that the caller can see."""
    runtime, owner = visit.site.runtime, visit.owner()
    name, here, reached = visit.request.path_params["name"], set[str](), set[str]()
    agent = None if visit.site.agent_for else await visit.agent(name)  # else each owner has its own
    reason = agent.redact(body.reason) if agent else ""
    for run in runtime.live_runs():  # first, and even if the store is down
        if run.agent.name == name and visit.sees(run.owner):
            run.cancel(by=visit.identity.name, reason=body.reason, finish=body.finish)
            here.add(run.id)
            if len(here) % _limits.CALLS_AT_ONCE == 0:
                await anyio.lowlevel.checkpoint()  # other runs have deadlines

    async def leave_for_its_host(run_id: str) -> bool:
        """Unlike `Runtime.cancel`, it does not wait. The second time, it looks if there is one."""
        if run_id in reached:
            return (stored := await runtime.store.load(run_id)) is None or not stored.orphaned
        request = CancelRequest(run_id, visit.identity.name, reason, body.finish)
        return await runtime.store.request_cancel(request)

    async def cancel(record: RunRecord) -> None:
        with suppress(UnknownRun, NotResumable):  # pruned, or in another release's format
            needs_its_agent = record.status == "paused" or (body.reason and agent is None)
            if needs_its_agent or not await leave_for_its_host(record.run_id):
                await _cancel(visit, record.run_id, body)
            reached.add(record.run_id)

    read = partial(runtime.store.runs, agent=name, owner=owner, data=False)
    for status in _OPEN * 2:  # twice, since a run can pause or resume while the other list is read
        before = None
        while page := await read(status=status, before=before, limit=_limits.RUNS_PER_READ):
            await each([record for record in page if record.run_id not in here], cancel)
            before = page[-1].started_at, page[-1].run_id
    return _wire.Cancelled(len(here | reached))


async def decide_calls(visit: Visit, body: _wire.Decisions) -> _wire.Run:
    """Approve or decline pending calls, as the caller. All of the decisions count, or none."""
    record = await visit.run()
    decisions = [_signed(decision, visit.identity) for decision in body.decisions]
    run = await _resume(visit, record, decisions, "The edited arguments")
    if any(isinstance(decision, Decline) and decision.stop for decision in decisions):
        await _let_it_end(run)
    return await visit.site.views.whole(await visit.run())


async def answer_calls(visit: Visit, body: _wire.Answers) -> _wire.Run:
    """Give calls that wait for input their results. All of the answers count, or none."""
    answers = [Answer(each.call_id, each.result, by=visit.identity.name) for each in body.answers]
    await _resume(visit, await visit.run(), answers, "The result")
    return await visit.site.views.whole(await visit.run())


async def tell_run(visit: Visit, body: _wire.NewMessage) -> _wire.Accepted:
    """Add a user message before a running run's next model call."""
    record = await visit.run()
    try:
        await visit.site.runtime.tell(record.run_id, body.text)
    except ValueError as error:
        raise Refusal("invalid", str(error)) from None
    return _wire.Accepted(record.run_id)


async def _resume(
    visit: Visit, record: RunRecord, given: Sequence[Approve | Decline | Answer], what: str
) -> Run[Any]:
    """It succeeds only if the store has what was given."""
    runtime, deps = visit.site.runtime, await visit.site.deps_for(record.owner, visit)
    try:
        run = await runtime.resume(record.run_id, *given, deps=deps, owner=record.owner)
    except ValueError as error:
        raise Refusal("invalid", f"{what} cannot be used: {error}") from None
    if runtime.live(run.id) is None and not (await run.wait()).persisted:
        raise StoreError(f"Run {run.id} was resumed, and then could not be stored")
    return run


async def _sees_live(visit: Visit, run: Run[Any]) -> bool:
    if visit.is_staff or not visit.sees(run.owner):
        return visit.sees(run.owner)
    async with run.events(first=0) as reader:
        first = await anext(reader, None)
    return isinstance(first, RunStarted) and visit.sees_at_once(run.owner, first)


async def _cancel(visit: Visit, run_id: str, body: _wire.Cancellation) -> Run[Any] | None:
    by = visit.identity.name
    return await visit.site.runtime.cancel(run_id, by=by, reason=body.reason, finish=body.finish)


async def _let_it_end(run: Run[Any] | None) -> None:
    if run is not None:
        with anyio.move_on_after(_ENDING_SECONDS):
            await run.wait()


def _signed(decision: _wire.Decision, identity: Identity) -> Approve | Decline:
    call_id, by, roles = decision.call_id, identity.name, tuple(identity.roles)
    if decision.approve:
        if decision.reason or decision.stop is not UNSET:
            raise Refusal("invalid", "`reason` and `stop` belong to a decline, not an approval")
        return Approve(call_id, by=by, roles=roles, arguments=decision.arguments)
    if decision.arguments is not None:
        raise Refusal("invalid", "`arguments` belongs to an approval, not a decline")
    stop = decision.stop is not False
    return Decline(call_id, by=by, roles=roles, reason=decision.reason, stop=stop)
