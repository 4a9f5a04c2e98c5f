"""`RunQueue`: both ends of a Temporal task queue of runs."""

import math
from contextlib import suppress
from datetime import timedelta
from typing import Any, Unpack, cast

import anyio
import msgspec
from msgspec.structs import replace
from temporalio.client import Client, WorkflowHandle, WorkflowUpdateFailedError
from temporalio.service import RPCError, RPCStatusCode
from temporalio.worker import Worker

from checkrein import (
    Agent,
    Answer,
    Approve,
    Decline,
    Halted,
    NotResumable,
    Outcome,
    Runtime,
    StartOptions,
    events,
)
from checkrein.stores import RunRecord, StoreError, StoreUnavailable
from checkrein_adapters.temporal import _messages as m
from checkrein_adapters.temporal._activities import Activities, missing
from checkrein_adapters.temporal._workflow import RunWorkflow

_DECISION_BYTES = 200_000
_SIGNAL_SECONDS = 5
"""A workflow that gets no signal finds the answers at its next look."""


class RunQueue:
    """Queues runs of durable agents for whichever worker has room. It needs asyncio.

    Args:
        client: A connection to Temporal.
        runtime: An open runtime, on the store that the workers use.
        task_queue: Temporal's name for the queue. Each of its workers must have all its agents.
        heartbeat_timeout: Seconds of silence after which the worker of a run queued here is lost.
    """

    def __init__(
        self,
        client: Client,
        runtime: Runtime,
        *,
        task_queue: str = "checkrein",
        heartbeat_timeout: float = 30,
    ) -> None:
        if not 1 <= heartbeat_timeout < math.inf:
            raise ValueError(
                f"heartbeat_timeout must be finite and at least 1, not {heartbeat_timeout!r}"
            )
        if not task_queue.strip():
            raise ValueError("task_queue must not be blank")
        self._client, self._runtime = client, runtime
        self._task_queue, self._heartbeat = task_queue, float(heartbeat_timeout)

    async def start(self, agent: Agent[Any], prompt: str, **options: Unpack[StartOptions]) -> str:
        """Store a run and queue it. Returns its id, which is also its workflow's.

        If Temporal does not take it, the run is cancelled and Temporal's error is raised.
        """
        run_id = await self._runtime.enqueue(agent, prompt, **options)
        ticket = m.Ticket(run_id, self._heartbeat)
        try:
            await self._client.start_workflow(
                RunWorkflow.run, ticket, id=run_id, task_queue=self._task_queue
            )
        except BaseException:
            with anyio.CancelScope(shield=True), suppress(StoreError):
                await self._runtime.cancel(run_id, reason="it could not be queued")
            raise
        return run_id

    async def wait(self, run_id: str) -> Outcome[Any]:
        """The run's next stop, or the one that it is at, as `Runtime.outcome` gives it.

        It goes on waiting through an outage of the store.
        """
        with self._runtime.store.news(run_id) as wait:
            while True:
                with suppress(StoreUnavailable, ConnectionError, TimeoutError):
                    if (outcome := await self._runtime.outcome(run_id)) is not None:
                        return outcome
                await wait()

    async def resume(
        self, run_id: str, *decisions: Approve | Decline | Answer, owner: str | None = None
    ) -> None:
        """As `Runtime.resume`, on a worker. Returns once the store has what it was given.

        Decisions go first, through Temporal. Answers go straight to the store.
        """
        answers = [each for each in decisions if isinstance(each, Answer)]
        if (
            verdicts := [each for each in decisions if not isinstance(each, Answer)]
        ) or not answers:
            await self._decide(run_id, verdicts, owner)
        if answers:
            try:
                await self._runtime.enqueue_answers(run_id, *answers, owner=owner)
            except NotResumable:
                raise
            except BaseException:  # it may have landed all the same
                await self._signal(run_id)
                raise
            await self._signal(run_id)

    async def _signal(self, run_id: str) -> None:
        with anyio.move_on_after(_SIGNAL_SECONDS, shield=True), suppress(RPCError):
            await self._handle(run_id).signal(RunWorkflow.answered)

    async def _decide(
        self, run_id: str, decisions: list[Approve | Decline], owner: str | None
    ) -> None:
        record = await self._paused(run_id, owner, decisions)
        if (agent := await self._runtime.agent_of(run_id)) is None:
            raise NotResumable("incompatible", f"Run {run_id} needs {missing(record)}")
        if not decisions:
            raise NotResumable("wrong_call", f"No decision was given for run {run_id}")
        sent = await anyio.to_thread.run_sync(
            lambda: [_fit_to_send(agent, d) for d in decisions],
            limiter=anyio.CapacityLimiter(1),  # Tools can fill the shared one.
        )
        if (size := len(msgspec.json.encode(sent))) > _DECISION_BYTES:
            raise ValueError(f"The decisions take {size} bytes; the limit is {_DECISION_BYTES}")
        try:
            verdict = await self._handle(run_id).execute_update(RunWorkflow.decide, sent)
        except (RPCError, WorkflowUpdateFailedError) as error:
            await self._paused(run_id, owner, decisions)
            if _is_not_found(error):
                raise NotResumable("unknown", f"Run {run_id} has no open workflow") from None
            raise
        if verdict.refused == "invalid":
            raise ValueError(verdict.message)
        if verdict.refused == "halted":
            await self._require_no_halt(record)
            raise NotResumable("claimed", f"Run {run_id} was halted just then. Decide again")
        if verdict.refused is not None:
            raise NotResumable(cast(Any, verdict.refused), verdict.message)

    async def cancel(self, run_id: str, *, by: str = "", reason: str = "") -> None:
        """As `Runtime.cancel`, which needs no worker, and then cancel the workflow."""
        await self._runtime.cancel(run_id, by=by, reason=reason)
        try:
            await self._handle(run_id).cancel()
        except RPCError as error:
            if not _is_not_found(error):
                raise

    def worker(self, *, max_running: int = 1_000, deps: object = None, **options: Any) -> Worker:
        """A worker that hosts up to `max_running` runs in the runtime. `options` go to the SDK.

        Stop it before leaving the runtime. Its runs are then handed over to other workers.
        """
        activities = Activities(self._runtime, deps)
        defaults: dict[str, Any] = {
            "max_cached_workflows": max(1_000, max_running),
            "sticky_queue_schedule_to_start_timeout": timedelta(seconds=5),
        }
        return Worker(
            self._client,
            task_queue=self._task_queue,
            workflows=[RunWorkflow],
            activities=[activities.host, activities.cancel],
            max_concurrent_activities=max_running,
            **defaults | options,
        )

    def _handle(self, run_id: str) -> WorkflowHandle[RunWorkflow, m.Result]:
        return self._client.get_workflow_handle_for(RunWorkflow.run, run_id)

    async def _require_no_halt(self, record: RunRecord) -> None:
        for halt in await self._runtime.halts():
            if halt.stops(record.agent, record.owner):
                raise Halted(halt)

    async def _are_open(self, run_id: str, decisions: list[Approve | Decline]) -> bool:
        """Whether the run has asked about these calls, and has no decision on any of them."""
        lines = await self._runtime.store.events(run_id)
        trace = [msgspec.json.decode(line, type=events.Event) for line in lines]
        asked = {event.call_id for event in trace if type(event) is events.ApprovalRequested}
        asked -= {event.call_id for event in trace if type(event) is events.ApprovalDecided}
        return bool(decisions) and all(decision.call_id in asked for decision in decisions)

    async def _paused(
        self, run_id: str, owner: str | None, decisions: list[Approve | Decline]
    ) -> RunRecord:
        """A run that is only taking a colleague's decision on another call counts as paused."""
        if (stored := await self._runtime.store.load(run_id)) is None:
            raise NotResumable("unknown", f"There is no run {run_id!r}")
        record = stored.record
        if record.owner != owner:
            forgot = "an owner; pass the owner= that it was started with"
            has = forgot if owner is None else "another owner"
            raise NotResumable("wrong_owner", f"Run {run_id} has {has}")
        if record.status == "running" and not await self._are_open(run_id, decisions):
            raise NotResumable("claimed", f"Run {run_id} is not waiting for a decision")
        if record.status in ("ended", "expired"):
            raise NotResumable(record.status, f"Run {run_id} has {record.status}")
        await self._require_no_halt(record)
        return record


def _fit_to_send(agent: Agent[Any], decision: Approve | Decline) -> dict[str, Any]:
    """An update stays in the workflow's history, so it may hold nothing that is redacted (G7)."""
    if not isinstance(decision, Approve | Decline):
        raise TypeError(f"A decision is an Approve or a Decline, not {type(decision).__name__}")
    if isinstance(decision, Decline):
        decision = replace(decision, reason=agent.redact(decision.reason))
    sent: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(decision))
    if _is_redacted(agent, [sent["call_id"], sent.get("arguments")]):
        raise ValueError(
            "The decision holds text that the agent redacts, and Temporal would keep it. Give it "
            "to Runtime.resume, the command line or the console instead."
        )
    return sent


def _is_redacted(agent: Agent[Any], value: object, key: str = "") -> bool:
    """As in a run, a value is seen both alone and beside its key."""
    if isinstance(value, dict):
        return any(_is_redacted(agent, k) or _is_redacted(agent, v, k) for k, v in value.items())
    if isinstance(value, list):
        return any(_is_redacted(agent, item, key) for item in value)
    views = (str(value), f'"{key}":"{value}"', f'"{key}": "{value}"')
    return value is not None and any(agent.redact(view) != view for view in views)


def _is_not_found(error: Exception) -> bool:
    return isinstance(error, RPCError) and error.status is RPCStatusCode.NOT_FOUND
