"""The approval gate: a stored run comes back to life only through here, and only once (G5)."""

import logging
import math
from functools import partial
from typing import TYPE_CHECKING

from msgspec.structs import replace

from checkrein._actors import claims
from checkrein._actors.mailbox import Actor, Answer
from checkrein._actors.run import RunActor
from checkrein._actors.timers import Timer
from checkrein._actors.waiting import for_the_log, timely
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

    def __init__(self, host: "Host") -> None:
        super().__init__()
        self._host, self._supervisor = host, host.supervisor
        self._claims: dict[str, list[p.Claim]] = {}
        self._timer: Timer | None = None
        self._sweep_at = math.inf
        self._back_off = _SHORTEST_GAP
        self._unreadable: set[str] = set()
        """Overdue runs that are left for a release that can read them."""

    def receive(self, message: p.Claim | p.Paused | p.Sweep) -> None:
        if isinstance(message, p.Paused):
            self._host.agents.keep(message.run_id, message.agent)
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

    async def _serve(self, run_id: str) -> None:
        for claim in self._claims[run_id]:  # more may be added meanwhile
            try:
                result: RunActor | Exception = await claims.settle(self._host, claim)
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
            soonest = await self._expire_all()
        except BaseException as error:
            _log.error("Could not sweep expired approvals: %s", for_the_log(error))
            self._back_off = min(self._back_off * 2, 5 * _LONGEST_GAP)
            self._sweep_in(self._back_off)
            return
        self._back_off = _SHORTEST_GAP
        self._sweep_by(max(soonest, self._host.now() + _SHORTEST_GAP))
        if self._host.is_shared:  # other hosts pause runs too, and may not be there to end them
            self._sweep_in(_LONGEST_GAP)

    async def _expire_all(self) -> float:
        """Returns when the next run expires. One that cannot be ended holds up no other."""
        passed, failure = set(self._unreadable), None
        while not self._supervisor.closing:
            listed = await timely(self._host.store.expiring(len(passed) + _SWEEP_BATCH))
            now, ahead = self._host.now(), [run for run in listed if run[1] not in passed]
            answers = {key: Answer[RunActor]() for at, key in ahead[:_SWEEP_BATCH] if now >= at}
            for run_id, answer in answers.items():
                self.post(p.Claim(run_id, p.Expire(), answer))
            for run_id, answer in answers.items():
                try:
                    await answer.take()
                except Exception as error:
                    passed.add(run_id)
                    if not isinstance(error, NotResumable):
                        failure = error
                    elif error.why == "incompatible":
                        self._unreadable.add(run_id)
            if len(answers) < _SWEEP_BATCH:
                if failure is not None:
                    raise failure
                self._unreadable &= {run_id for _, run_id in listed}
                return ahead[len(answers)][0] if len(answers) < len(ahead) else math.inf
        return math.inf

    def _sweep_by(self, unix_time: float) -> None:
        """The system clock may jump meanwhile, so no wait is long."""
        if unix_time < math.inf:
            self._sweep_in(min(unix_time - self._host.now() + 1e-3, _LONGEST_GAP))  # never early

    def _sweep_in(self, seconds: float) -> None:
        if (when := self._supervisor.clock() + seconds) < self._sweep_at:
            timers = self._supervisor.timers
            if self._timer is not None:
                timers.cancel(self._timer)
            self._sweep_at, self._timer = when, timers.send_at(when, self, p.Sweep())
