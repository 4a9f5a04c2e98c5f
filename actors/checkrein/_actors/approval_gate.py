"""The approval gate: a stored run comes back to life only through here, and only once (G5)."""

import logging
import math
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from checkrein._actors import claims
from checkrein._actors.mailbox import Actor, Answer
from checkrein._actors.run import RunActor
from checkrein._actors.timers import Timer
from checkrein._actors.waiting import for_the_log, timely
from checkrein._agent import Agent
from checkrein._loop import protocol as p
from checkrein._vocabulary.errors import NotResumable

if TYPE_CHECKING:
    from checkrein._actors.host import Host

_log = logging.getLogger("checkrein")
_SWEEP_BATCH = 100
_SHORTEST_GAP = 1.0
_RETRY_GAP = 5.0
_LONGEST_GAP = 60.0


class ApprovalGate(Actor[p.Claim | p.Paused | p.Sweep]):
    """Claims on one run are served in order, in a task that no caller's cancellation can reach."""

    def __init__(self, host: "Host", agents: dict[str, Agent[Any]]) -> None:
        super().__init__()
        self._host, self._supervisor = host, host.supervisor
        self._agents = agents
        self._namesakes: dict[str, Agent[Any]] = {}
        """By run: its agent, where that is not the one known by the same name."""
        self._claims: dict[str, list[p.Claim]] = {}
        self._timer: Timer | None = None
        self._sweep_at = math.inf
        self._back_off = _SHORTEST_GAP

    def receive(self, message: p.Claim | p.Paused | p.Sweep) -> None:
        if isinstance(message, p.Paused):
            if self._agents.setdefault(message.agent.name, message.agent) is not message.agent:
                self._namesakes[message.run_id] = message.agent
            self._sweep_by(message.expires_at)
        elif isinstance(message, p.Sweep):
            self._sweep_at = math.inf
            if not self._supervisor.closing:
                self._supervisor.spawn(self._sweep)
        elif message.run_id in self._claims:
            self._claims[message.run_id].append(message)
        else:
            self._claims[message.run_id] = [message]
            self._supervisor.spawn(partial(self._serve, message.run_id))

    def find_agent(self, run_id: str, name: str) -> Agent[Any] | None:
        return self._namesakes.get(run_id) or self._agents.get(name)

    async def _serve(self, run_id: str) -> None:
        find_agent = partial(self.find_agent, run_id)
        for claim in self._claims[run_id]:  # more may be added meanwhile
            try:
                result: RunActor | Exception = await claims.settle(self._host, claim, find_agent)
                self._namesakes.pop(run_id, None)
            except BaseException as error:
                result = error if isinstance(error, Exception) else RuntimeError(repr(error))
            if claim.answer is not None:
                claim.answer.give(result)
            if isinstance(result, Exception):
                self._follow_up(claim, result)
        del self._claims[run_id]

    def _follow_up(self, claim: p.Claim, error: Exception) -> None:
        """Try again what nobody else would: a cancel that has returned, or a half-made claim."""
        host, run_id = self._host, claim.run_id
        if isinstance(error, NotResumable):
            if claim.answer is None:
                host.cancelled.pop(run_id, None)
                host.unopened.discard(run_id)
        elif claim.answer is None or run_id in host.unopened:
            _log.error("Could not claim stored run %r: %s", run_id, for_the_log(error))
            wanted = None if isinstance(claim.wanted, p.Resume) else claim.wanted
            again = replace(claim, wanted=wanted, answer=None)
            self._supervisor.timers.send_at(self._supervisor.clock() + _RETRY_GAP, self, again)

    async def _sweep(self) -> None:
        """End what has expired, and come back when the next run does. A failure backs off."""
        try:
            soonest = await timely(self._host.store.expiring(_SWEEP_BATCH))
            now = self._host.now()
            due = [run_id for expires_at, run_id in soonest if now >= expires_at]
            ended = await self._expire(due)
        except BaseException as error:
            _log.error("Could not sweep expired approvals: %s", for_the_log(error))
            self._back_off = min(self._back_off * 2, 5 * _LONGEST_GAP)
            self._sweep_by(self._host.now() + self._back_off)
            return
        self._back_off = _SHORTEST_GAP
        if len(due) < len(soonest):
            self._sweep_by(max(soonest[len(due)][0], now + _SHORTEST_GAP))
        elif len(due) == _SWEEP_BATCH and ended:
            self._sweep_by(now)
        if self._host.is_shared:  # other hosts pause runs too, and may not be there to end them
            self._sweep_by(now + _LONGEST_GAP)

    async def _expire(self, run_ids: list[str]) -> int:
        answers: list[Answer[RunActor]] = [Answer() for _ in run_ids]
        for run_id, answer in zip(run_ids, answers, strict=True):
            self.post(p.Claim(run_id, p.Expire(), answer))
        ended = 0
        for answer in answers:
            with suppress(NotResumable):
                await answer.take()
                ended += 1
        return ended

    def _sweep_by(self, unix_time: float) -> None:
        if unix_time < self._sweep_at:
            timers = self._supervisor.timers
            if self._timer is not None:
                timers.cancel(self._timer)
            self._sweep_at = unix_time
            when = unix_time - self._supervisor.backend.epoch + 1e-3  # not before, after rounding
            self._timer = timers.send_at(when, self, p.Sweep())
