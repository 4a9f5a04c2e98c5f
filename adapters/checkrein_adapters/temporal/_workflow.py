"""The workflow: it holds a run's place in the queue, and knows nothing of the run but its id."""

import asyncio
from contextlib import suppress
from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy

from checkrein_adapters.temporal import _messages as m

_RETRIES = RetryPolicy(maximum_interval=timedelta(seconds=15))
_FIRST_LOOK, _RAREST_LOOK = 2.0, 900.0
"""Seconds between looks at a paused run, which may be decided or cancelled outside Temporal."""
_AFTER_EXPIRY = 0.5
_LONGEST_JOB = timedelta(days=365)
"""Temporal requires one. The run's budget is the real limit."""
_LONGEST_CANCEL = timedelta(seconds=30)


class _Request:
    def __init__(self, decisions: m.Decisions) -> None:
        self.decisions = decisions
        self.calls = {decision["call_id"] for decision in decisions}
        self.verdict: m.Verdict | None = None


@workflow.defn(name=m.WORKFLOW, sandboxed=False)
class RunWorkflow:
    @workflow.init
    def __init__(self, ticket: m.Ticket) -> None:
        self._ticket = ticket
        self._waiting: list[_Request] = []
        self._current: _Request | None = None
        self._decided: set[str] = set()
        self._cancelled = self._look_now = self._over = False

    @workflow.run
    async def run(self, ticket: m.Ticket) -> m.Result:
        carrying = asyncio.create_task(self._carry())
        try:
            result = await asyncio.shield(carrying)
        except asyncio.CancelledError:
            result = await self._cancel(carrying)
        if result is None:
            workflow.continue_as_new(ticket)
        self._over = True
        await workflow.wait_condition(workflow.all_handlers_finished)
        return result

    @workflow.update
    async def decide(self, decisions: m.Decisions) -> m.Verdict:
        """One that comes while the run is running waits for its next stop."""
        request = _Request(decisions)
        self._waiting.append(request)
        await workflow.wait_condition(lambda: self._verdict_on(request) is not None)
        if request in self._waiting:
            self._waiting.remove(request)
        return self._verdict_on(request) or m.Verdict()

    @decide.validator
    def _check(self, decisions: m.Decisions) -> None:
        m.parse(decisions)

    @workflow.signal
    def accepted(self, call_ids: list[str]) -> None:
        """From the job, as soon as the store has its decisions."""
        self._decided.update(call_ids)
        if self._current is not None and self._current.calls == set(call_ids):
            self._current.verdict = m.Verdict()

    @workflow.signal
    def answered(self) -> None:
        """The store has answers for the run. They never come here."""
        self._look_now = True

    def _verdict_on(self, request: _Request) -> m.Verdict | None:
        run_id = self._ticket.run_id
        if request.verdict is not None or request is self._current:
            return request.verdict
        if request.calls & self._decided:
            return m.Verdict("claimed", f"That call in run {run_id} was already decided")
        return m.Verdict("ended", f"Run {run_id} has ended") if self._over else None

    async def _carry(self) -> m.Result | None:
        """The run's ending, or `None` if the history has grown long and can be left behind."""
        gap = _FIRST_LOOK
        while True:
            report = await self._host()
            if report.result is None:
                continue
            if not report.result.reason.is_pause:
                return report.result
            is_idle = workflow.all_handlers_finished() and not self._cancelled
            if is_idle and workflow.info().is_continue_as_new_suggested():
                return None
            seconds = min(gap, max(report.expires_in or 0, 0) + _AFTER_EXPIRY)
            with suppress(TimeoutError):
                await workflow.wait_condition(
                    lambda: bool(self._waiting) or self._look_now, timeout=seconds
                )
            gap = _FIRST_LOOK if self._waiting else min(2 * gap, _RAREST_LOOK)
            self._current = self._waiting.pop(0) if self._waiting else None
            self._look_now = False

    async def _host(self) -> m.Report:
        request = self._current
        report: m.Report = await workflow.execute_activity(
            m.HOST,
            m.Job(self._ticket.run_id, request.decisions if request else []),
            result_type=m.Report,
            start_to_close_timeout=_LONGEST_JOB,
            heartbeat_timeout=timedelta(seconds=self._ticket.heartbeat),
            retry_policy=_RETRIES,
        )
        if request is not None:
            request.verdict, self._current = request.verdict or report.verdict, None
        return report

    async def _cancel(self, carrying: asyncio.Task[m.Result | None]) -> m.Result | None:
        """A local activity, so that it does not wait in the queue behind other runs."""
        self._cancelled = True
        report: m.Report = await workflow.execute_local_activity(
            m.CANCEL,
            self._ticket.run_id,
            result_type=m.Report,
            start_to_close_timeout=_LONGEST_CANCEL,
            retry_policy=_RETRIES,
        )
        result, self._look_now = report.result, True
        if result and not result.reason.is_pause and self._current is None:
            return result
        return await carrying
