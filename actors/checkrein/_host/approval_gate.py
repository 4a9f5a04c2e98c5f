"""The approval gate: a stored run comes back to life only through here, and only once (G5)."""

import logging
import math
from functools import partial
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from checkrein._host import claims
from checkrein._host.claims import Claim, Wake
from checkrein._kernel.mailbox import Actor, Promise
from checkrein._kernel.timers import Timer
from checkrein._loop import protocol as p
from checkrein._run.actor import RunActor
from checkrein._run.upward import CancelDone, CancelStored, Paused
from checkrein._vocabulary.errors import NotResumable
from checkrein._vocabulary.halts import Halted
from checkrein._workers.waiting import for_the_log, timely

if TYPE_CHECKING:
    from checkrein._host.host import Host

_log = logging.getLogger("checkrein")
_SWEEP_BATCH = 100
_SHORTEST_GAP = 1.0
_RETRY_GAP = 5.0
_LONGEST_GAP = 60.0


class Sweep(Struct, frozen=True):
    """End the paused runs that have expired."""


_Message = Claim | Paused | CancelStored | CancelDone | Sweep


class ApprovalGate(Actor[_Message]):
    """Claims on one run are served in order, in a task that no caller's cancellation can reach."""

    def __init__(self, host: "Host") -> None:
        super().__init__()
        self._host, self._kernel = host, host.kernel
        self.cancelled: dict[str, p.Cancel] = {}
        """Runs whose `cancel` has returned and whose ending is not stored yet. None may go on."""
        self.unopened: set[str] = set()
        """Runs that this host may have claimed, and failed to open a stretch for."""
        self._claims: dict[str, list[Claim]] = {}
        self._timer: Timer | None = None
        self._sweep_at = math.inf
        self._back_off = _SHORTEST_GAP
        self._unreadable: set[str] = set()
        """Overdue runs that are left for a release that can read them."""

    def note_cancel(self, run_id: str, cancel: p.Cancel) -> None:
        """Not a message, since it comes from any thread and must hold at once (G2)."""
        self.cancelled.setdefault(run_id, cancel)

    def receive(self, message: _Message) -> None:
        if isinstance(message, CancelStored):
            self.receive(Claim(message.run_id, message.cancel))
        elif isinstance(message, CancelDone):
            self.cancelled.pop(message.run_id, None)
        elif isinstance(message, Paused):
            self._host.agents.keep(message.run_id, message.agent)
            self._sweep_by(message.expires_at)
        elif isinstance(message, Sweep):
            self._sweep_at = math.inf
            if not self._kernel.closing:
                self._kernel.spawn(self._sweep)
        elif message.run_id in self._claims:
            self._claims[message.run_id].append(message)
        else:
            self._claims[message.run_id] = [message]
            self._kernel.spawn(partial(self._serve, message.run_id))

    async def _serve(self, run_id: str) -> None:
        for claim in self._claims[run_id]:  # more may be added meanwhile
            try:
                result: RunActor | Exception = await claims.serve(self._host, claim)
            except BaseException as error:
                result = error if isinstance(error, Exception) else RuntimeError(repr(error))
            if claim.answer is not None:
                claim.answer.give(result)
            if isinstance(result, Exception):
                self._follow_up(claim, result)
        del self._claims[run_id]

    def _follow_up(self, claim: Claim, error: Exception) -> None:
        """Try again what nobody else would: a cancel that has returned, or a half-made claim."""
        run_id = claim.run_id
        if isinstance(error, NotResumable | Halted):
            if claim.answer is None:
                self.cancelled.pop(run_id, None)
                self.unopened.discard(run_id)
        elif claim.answer is None or run_id in self.unopened:
            _log.error("Could not claim stored run %r: %s", run_id, for_the_log(error))
            wanted = None if isinstance(claim.wanted, p.Resume | Wake) else claim.wanted
            again = replace(claim, wanted=wanted, answer=None)
            self._kernel.timers.send_at(self._kernel.clock() + _RETRY_GAP, self, again)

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
        passed, failure, again = set(self._unreadable), None, math.inf
        while not self._kernel.closing:
            listed = await timely(self._host.store.expiring(len(passed) + _SWEEP_BATCH))
            now, ahead = self._host.now(), [run for run in listed if run[1] not in passed]
            answers = {key: Promise[RunActor]() for at, key in ahead[:_SWEEP_BATCH] if now >= at}
            for run_id, answer in answers.items():
                self.post(Claim(run_id, p.Expire(), answer))
            for run_id, answer in answers.items():
                try:
                    await answer.take()
                except Exception as error:
                    passed.add(run_id)
                    if isinstance(error, Halted):  # any host may lift it
                        again = now + _LONGEST_GAP
                    elif not isinstance(error, NotResumable):
                        failure = error
                    elif error.why == "incompatible":
                        self._unreadable.add(run_id)
                    elif error.why == "claimed":  # its time may be a timer's, with expiry to come
                        again = now + _LONGEST_GAP
            if len(answers) < _SWEEP_BATCH:
                if failure is not None:
                    raise failure
                self._unreadable &= {run_id for _, run_id in listed}
                return min(again, ahead[len(answers)][0]) if len(answers) < len(ahead) else again
        return math.inf

    def _sweep_by(self, unix_time: float) -> None:
        """The system clock may jump meanwhile, so no wait is long."""
        if unix_time < math.inf:
            self._sweep_in(min(unix_time - self._host.now() + 1e-3, _LONGEST_GAP))  # never early

    def _sweep_in(self, seconds: float) -> None:
        if (when := self._kernel.clock() + seconds) < self._sweep_at:
            timers = self._kernel.timers
            if self._timer is not None:
                timers.cancel(self._timer)
            self._sweep_at, self._timer = when, timers.send_at(when, self, Sweep())
