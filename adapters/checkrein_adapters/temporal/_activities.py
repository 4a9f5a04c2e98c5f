"""What a worker does for a workflow. Any attempt may be a repeat, so each goes by the store."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Any

import anyio
import msgspec
from temporalio import activity
from temporalio.exceptions import ApplicationError
from temporalio.service import RPCError

from checkrein import (
    Agent,
    Approve,
    Decline,
    Halted,
    NotResumable,
    Overloaded,
    Run,
    Runtime,
    StopReason,
    UnknownRun,
    events,
)
from checkrein.stores import RunRecord, StoredRun, StoreError
from checkrein_adapters.temporal import _messages as m

_LEASE_LOOK = 1.0
"""Seconds between looks at a run that another host holds. A lease lapses without news."""
_HALT_LOOK = 30.0
"""The most seconds between looks at a paused run whose time has come while it is halted."""


class Activities:
    def __init__(self, runtime: Runtime, deps: object) -> None:
        self._runtime, self._store, self._deps = runtime, runtime.store, deps

    @activity.defn(name=m.HOST)
    async def host(self, job: m.Job) -> m.Report:
        """If this is cancelled, the run is not: the next attempt follows it, or takes it over."""
        with _discreetly():
            async with _heartbeats():
                verdict = await self._decide(job) if job.decisions else m.Verdict()
                if verdict.refused is None:
                    await self._see_through(job.run_id)
                return await self._report(job.run_id, verdict)

    @activity.defn(name=m.CANCEL)
    async def cancel(self, run_id: str) -> m.Report:
        """A cancel that is under way keeps its author, its reason and its terms."""
        with _discreetly():
            if (await self._load(run_id)).cancel is None:
                reason = "its workflow was cancelled"
                await self._runtime.cancel(run_id, by="temporal", reason=reason)
            return await self._report(run_id, m.Verdict())

    async def _decide(self, job: m.Job) -> m.Verdict:
        decisions, is_repeat = m.parse(job.decisions), activity.info().attempt > 1
        while not (is_repeat and await self._has_taken(job.run_id, decisions)):
            record = (await self._load(job.run_id)).record
            agent = await self._agent_of(record)
            try:
                await self._runtime.resume(
                    job.run_id, *decisions, deps=self._deps, owner=record.owner
                )
            except ValueError as error:
                return m.Verdict("invalid", agent.redact(str(error)))
            except Halted as refusal:
                return m.Verdict("halted", refusal.halt.id)
            except NotResumable as refusal:
                if not is_repeat or refusal.why != "claimed":
                    return m.Verdict(refusal.why, str(refusal))
                await anyio.sleep(_LEASE_LOOK)  # perhaps by the worker that was lost
            else:
                if not await self._has_taken(job.run_id, decisions):
                    raise StoreError("The store did not take the decisions")
                break
        handle = activity.client().get_workflow_handle(activity.info().workflow_id or "")
        with suppress(RPCError):  # the report says it too, only later
            await handle.signal("accepted", [decision.call_id for decision in decisions])
        return m.Verdict()

    async def _has_taken(self, run_id: str, decisions: list[Approve | Decline]) -> bool:
        lines = await self._store.events(run_id)
        trace = (msgspec.json.decode(line, type=events.Event) for line in lines)
        made = [(e.call_id, e.by, e.approved) for e in trace if type(e) is events.ApprovalDecided]
        return all((d.call_id, d.by, isinstance(d, Approve)) in made for d in decisions)

    async def _see_through(self, run_id: str) -> None:
        """Until the store says that it has stopped, whoever hosts it meanwhile."""
        runtime = self._runtime
        with self._store.news(run_id) as wait:
            while True:
                stored, run = await self._load(run_id), runtime.live(run_id)
                if stored.record.status != "running":
                    if (run := await self._wake(stored.record)) is None:
                        return
                elif run is None and stored.orphaned:
                    await self._agent_of(stored.record)
                    if not (taken := await runtime.recover(run_id, deps=self._deps)):
                        raise ApplicationError("This worker could not take the run")
                    (run,) = taken
                if run is None or not (await run.wait()).persisted:
                    with anyio.move_on_after(_LEASE_LOOK):
                        await wait()

    async def _wake(self, record: RunRecord) -> Run[Any] | None:
        """A pause whose time has come goes on if that was a timer's, and else expires."""
        if record.status != "paused" or time.time() < (record.expires_at or 0):
            return None
        return next(iter(await self._runtime.recover(record.run_id, deps=self._deps)), None)

    async def _report(self, run_id: str, verdict: m.Verdict) -> m.Report:
        record = (await self._load(run_id)).record
        if record.status == "running":
            return m.Report(None, None, verdict)
        if record.status == "paused":
            waiting = m.Result(StopReason(record.reason or StopReason.AWAITING_APPROVAL))
            left = (record.expires_at or 0) - time.time()
            halts = await self._runtime.halts() if left <= 0 else []
            is_halted = any(halt.stops(record.agent, record.owner) for halt in halts)
            return m.Report(waiting, _HALT_LOOK if is_halted else left, verdict)
        outcome = await self._runtime.outcome(run_id)
        return m.Report(m.Result(outcome.reason, outcome.limit) if outcome else None, None, verdict)

    async def _load(self, run_id: str) -> StoredRun:
        if (stored := await self._store.load(run_id)) is None:
            raise UnknownRun(run_id)
        return stored

    async def _agent_of(self, record: RunRecord) -> Agent[Any]:
        if (agent := await self._runtime.agent_of(record.run_id)) is None:
            raise ApplicationError(f"The run needs {missing(record)}")
        return agent


def missing(record: RunRecord) -> str:
    return (
        f"the agent {record.agent!r}, which this Runtime was not given for its owner; "
        "list it in Runtime([...]), or give agent_for="
    )


@contextmanager
def _discreetly() -> Iterator[None]:
    """Temporal keeps errors, and only some are known to hold no text from a run."""
    try:
        yield
    except UnknownRun:
        message = "This worker cannot find the run: it was pruned or erased, or is in another store"
        raise ApplicationError(message, type="UnknownRun", non_retryable=True) from None
    except ApplicationError:
        raise
    except Exception as error:
        is_safe = isinstance(error, StoreError | Overloaded | NotResumable)
        raise ApplicationError(str(error) if is_safe else "", type=type(error).__name__) from None


@asynccontextmanager
async def _heartbeats() -> AsyncIterator[None]:
    async def beat(seconds: float) -> None:
        while True:
            activity.heartbeat()
            await asyncio.sleep(seconds)

    timeout = activity.info().heartbeat_timeout
    assert timeout is not None
    beating = asyncio.create_task(beat(timeout.total_seconds() / 8))
    try:
        yield
    finally:
        beating.cancel()
