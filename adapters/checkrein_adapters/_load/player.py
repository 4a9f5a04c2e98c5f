"""Sees one run through, as its user and its approver would."""

import math
import random
from typing import Any, NamedTuple

import anyio

from checkrein import (
    Agent,
    Answer,
    Approve,
    Decline,
    NotResumable,
    Outcome,
    Overloaded,
    Run,
    Runtime,
    StopReason,
)
from checkrein_adapters._load.meter import Meter
from checkrein_adapters._load.models import FAULT, Fault
from checkrein_adapters._load.settings import Settings

_OWNER = "load test"
"""Not the person's own name, whose spend limit the runs would use up."""


class Trial(NamedTuple):
    """One run on the idle host. It shows what is usual, and when a fault can strike."""

    outcome: Outcome[Any]
    seconds: float


class Player:
    def __init__(self, runtime: Runtime, agent: Agent[Any], settings: Settings) -> None:
        self._runtime, self._agent, self._settings = runtime, agent, settings
        self._chance = random.Random(settings.seed)
        self._number = 0

    async def trial(self) -> Trial:
        began = anyio.current_time()
        outcome, _ = await self._see_through(self._settings.prompts[0], math.inf)
        return Trial(outcome, anyio.current_time() - began)

    async def play(self, meter: Meter, trial: Trial, due: float) -> None:
        """The run has entered `meter`. It was meant to start at `due`."""
        settings, cancel_at, fault = self._settings, math.inf, None
        prompt = settings.prompts[self._number % len(settings.prompts)]
        self._number += 1
        lot, when = 100 * self._chance.random(), self._chance.random()
        turn = 1 + int(when * trial.outcome.usage.turns)
        if lot < settings.hang_percent:
            fault = Fault("hang", turn)
        elif lot < settings.hang_percent + settings.fail_percent:
            fault = Fault("fail", turn)
        elif lot < settings.hang_percent + settings.fail_percent + settings.cancel_percent:
            cancel_at = anyio.current_time() + when * trial.seconds / 2
        FAULT.set(fault)
        try:
            outcome, deadline = await self._see_through(prompt, cancel_at)
        except Overloaded:
            return meter.refuse()
        now = anyio.current_time()
        if outcome.limit == "seconds":
            meter.deadline_overshoot.add(now - deadline)
        elif outcome.reason is StopReason.CANCELLED and cancel_at < math.inf:
            meter.cancel_latency.add(now - cancel_at)
        meter.end(outcome, due, provoked=fault is not None or cancel_at < math.inf)

    async def _see_through(self, prompt: str, cancel_at: float) -> tuple[Outcome[Any], float]:
        """The last outcome, and when the deadline was. Its clock stands still in a pause."""
        runtime, allowed = self._runtime, self._agent.budget.seconds or 0
        deadline = anyio.current_time() + allowed
        run = await runtime.start(self._agent, prompt, owner=_OWNER, requester=_OWNER)
        try:
            while (outcome := await self._wait(run, cancel_at)).pending:
                deadline = anyio.current_time() + allowed - outcome.usage.seconds
                try:
                    run = await runtime.resume(run.id, *self._decisions(outcome), owner=_OWNER)
                except (NotResumable, Overloaded) as refusal:
                    return await self._give_up(outcome, refusal), deadline
        except BaseException:
            run.cancel(reason="the load test was interrupted")
            raise
        return outcome, deadline

    async def _wait(self, run: Run[Any], cancel_at: float) -> Outcome[Any]:
        if cancel_at < math.inf:
            with anyio.CancelScope(deadline=cancel_at):
                return await run.wait()
            run.cancel(by=self._settings.by, reason="injected by the load test")
        return await run.wait()

    def _decisions(self, outcome: Outcome[Any]) -> list[Approve | Decline | Answer]:
        settings = self._settings
        decide = Approve if settings.approvals == "approve" else Decline
        return [
            Answer(call.id, "ok", by=settings.by)
            if call.kind == "input"
            else decide(call.id, by=settings.by, roles=settings.roles)
            for call in outcome.pending
        ]

    async def _give_up(self, paused: Outcome[Any], refusal: Exception) -> Outcome[Any]:
        """End a paused run, which would otherwise be kept, and say why in its outcome."""
        reason = f"the decision was refused: {refusal}"
        if run := await self._runtime.cancel(paused.run_id, by=self._settings.by, reason=reason):
            return await run.wait()
        return await self._runtime.outcome(paused.run_id) or paused
