"""The approval gate: a paused run leaves the store only through here, and only once (G5)."""

import contextvars
import logging
import math
from collections.abc import Awaitable
from contextlib import suppress
from functools import partial
from typing import TypeVar

import anyio
from msgspec.structs import replace

from checkrein._actors.mailbox import Actor, Answer
from checkrein._actors.run import RunActor
from checkrein._actors.supervisor import Supervisor
from checkrein._actors.timers import Timer
from checkrein._agent import Agent, stand_in
from checkrein._loop import checkpoint
from checkrein._loop import protocol as p
from checkrein._loop.state import State
from checkrein._vocabulary import limits
from checkrein._vocabulary.errors import NotResumable, Overloaded
from checkrein.stores import RunRecord, Store

T = TypeVar("T")
_log = logging.getLogger("checkrein")
_SWEEP_BATCH = 100
_SWEEP_GAP = 1.0
_LONGEST_BACK_OFF = 300.0


async def timely(operation: Awaitable[T]) -> T:
    """Wait for the store, but not for ever."""
    with anyio.move_on_after(limits.CLOSING_SECONDS):
        return await operation
    raise TimeoutError(f"The store did not answer within {limits.CLOSING_SECONDS:g} seconds")


class ApprovalGate(Actor[p.Claim | p.Paused | p.Sweep]):
    """Claims on one run are served in order, in a task that no caller's cancellation can reach."""

    def __init__(
        self, supervisor: Supervisor, store: Store, agents: dict[str, Agent], patience: float
    ) -> None:
        super().__init__()
        self.supervisor, self.store, self.patience = supervisor, store, patience
        self._agents = agents
        self._namesakes: dict[str, Agent] = {}
        """By run: its agent, where that is not the one known by the same name."""
        self._claims: dict[str, list[p.Claim]] = {}
        self._timer: Timer | None = None
        self._sweep_at = math.inf
        self._back_off = _SWEEP_GAP

    def receive(self, message: p.Claim | p.Paused | p.Sweep) -> None:
        if isinstance(message, p.Paused):
            if self._agents.setdefault(message.agent.name, message.agent) is not message.agent:
                self._namesakes[message.run_id] = message.agent
            self._sweep_by(message.expires_at)
        elif isinstance(message, p.Sweep):
            self._sweep_at = math.inf
            if not self.supervisor.closing:
                self.supervisor.spawn(self._sweep)
        elif message.run_id in self._claims:
            self._claims[message.run_id].append(message)
        else:
            self._claims[message.run_id] = [message]
            self.supervisor.spawn(partial(self._serve, message.run_id))

    async def _serve(self, run_id: str) -> None:
        for claim in self._claims[run_id]:  # more may be added meanwhile
            try:
                result: RunActor | Exception = await self._claim(claim)
            except BaseException as error:
                result = error if isinstance(error, Exception) else RuntimeError(repr(error))
            if claim.answer is not None:
                claim.answer.give(result)
            elif isinstance(result, Exception) and not isinstance(result, NotResumable):
                _log.error("Could not cancel paused run %r: %s", run_id, type(result).__name__)
        del self._claims[run_id]

    async def _claim(self, claim: p.Claim) -> RunActor:
        opening, live = claim.opening, self.supervisor.live(claim.run_id)
        if isinstance(opening, p.Cancel) and live is not None and not live.is_paused:
            live.cancel(opening)
            return live
        record = await timely(self.store.load(claim.run_id))
        if record is None and live is not None:
            raise NotResumable("claimed", f"Run {claim.run_id} is running, not paused")
        if record is None:
            raise NotResumable("unknown", f"There is no run {claim.run_id!r}")
        if isinstance(opening, p.Resume) and record.owner != claim.owner:
            raise NotResumable("wrong_owner", f"Run {claim.run_id} has another owner")
        state = _paused_state(record)
        agent = self._namesakes.get(claim.run_id) or self._agents.get(record.agent)
        late = self._now() >= (record.expires_at or math.inf)
        if isinstance(opening, p.Resume) and not late:
            _check_decisions(state, opening, agent)
            self.supervisor.check_room()
        run = await self._take(record, state, agent, claim, p.Expire() if late else opening)
        if late and isinstance(opening, p.Resume):
            await run.wait()
            raise _expired(record)
        return run

    async def _take(
        self,
        record: RunRecord,
        state: State,
        agent: Agent | None,
        claim: p.Claim,
        opening: p.Resume | p.Cancel | p.Expire,
    ) -> RunActor:
        earlier = self.supervisor.live(record.run_id)
        claimed = replace(record, revision=record.revision + 1, status="claimed")
        if not await timely(self.store.save(claimed)):
            raise _claimed(record)
        try:
            if isinstance(opening, p.Resume):
                self.supervisor.check_room()
        except Overloaded:  # the place went while the store was writing
            await timely(self.store.save(replace(record, revision=claimed.revision + 1)))
            raise
        self._namesakes.pop(record.run_id, None)
        run = RunActor(
            self,
            agent or stand_in(record.agent),
            state,
            deps=claim.deps,
            variables=claim.variables or contextvars.Context(),
            revision=claimed.revision,
            expires_at=record.expires_at,
        )
        run.open(opening)
        if earlier is not None and earlier.stop.cancel is not None:
            run.cancel(earlier.stop.cancel)
        return run

    async def _sweep(self) -> None:
        """End what has expired, and come back when the next run does. A failure backs off."""
        try:
            records = await timely(self.store.paused(_SWEEP_BATCH))
            now = self._now()
            due = [record for record in records if now >= (record.expires_at or math.inf)]
            answers: list[Answer[RunActor]] = [Answer() for _ in due]
            for record, answer in zip(due, answers, strict=True):
                self.post(p.Claim(record.run_id, p.Expire(), answer))
            ended = 0
            for answer in answers:
                with suppress(NotResumable):
                    await answer.take()
                    ended += 1
        except BaseException as error:
            _log.error("Could not sweep expired approvals: %s", type(error).__name__)
            self._back_off = min(self._back_off * 2, _LONGEST_BACK_OFF)
            self._sweep_by(self._now() + self._back_off)
            return
        self._back_off = _SWEEP_GAP
        if len(due) < len(records):
            self._sweep_by(max(records[len(due)].expires_at or math.inf, now + _SWEEP_GAP))
        elif len(due) == _SWEEP_BATCH:
            self._sweep_by(now if ended else now + _LONGEST_BACK_OFF)

    def _sweep_by(self, unix_time: float) -> None:
        if unix_time < self._sweep_at:
            timers = self.supervisor.timers
            if self._timer is not None:
                timers.cancel(self._timer)
            self._sweep_at = unix_time
            when = unix_time - self.supervisor.backend.epoch + 1e-3  # not before, after rounding
            self._timer = timers.send_at(when, self, p.Sweep())

    def _now(self) -> float:
        return self.supervisor.clock() + self.supervisor.backend.epoch


def _paused_state(record: RunRecord) -> State:
    if record.status == "claimed":
        raise _claimed(record)
    if record.status == "expired":
        raise _expired(record)
    if record.status == "ended":
        raise NotResumable("ended", f"Run {record.run_id} has ended")
    try:
        state = checkpoint.decode(record.data).state
    except ValueError as error:
        raise NotResumable("incompatible", f"Run {record.run_id} cannot go on: {error}") from None
    assert state is not None
    return state


def _check_decisions(state: State, resume: p.Resume, agent: Agent | None) -> None:
    pending = [approval.id for _, approval in checkpoint.undecided(state)]
    listed = f"Run {state.run_id} waits for a decision on {', '.join(pending)}"
    if not resume.decisions:
        raise NotResumable("wrong_call", f"{listed}, and none was given")
    for decision in resume.decisions:
        if decision.call_id not in pending:
            raise NotResumable("wrong_call", f"{listed}; {decision.call_id!r} is not pending")
        pending.remove(decision.call_id)
    if agent is None:
        missing = f"the agent {state.agent!r}, which this Runtime was not given"
        raise NotResumable("incompatible", f"Run {state.run_id} needs {missing}")
    if state.budget.cost is not None and agent.model.price is None:
        why = "has a cost budget, and its model no longer has a price"
        raise NotResumable("incompatible", f"Run {state.run_id} {why}")


def _claimed(record: RunRecord) -> NotResumable:
    return NotResumable("claimed", f"Run {record.run_id} was already claimed")


def _expired(record: RunRecord) -> NotResumable:
    return NotResumable("expired", f"The request for approval in run {record.run_id} has expired")
