"""Where a run that redacts keeps its messages while their text is cleaned, a slice at a time.

A short text is cleaned on the spot. A stop never waits: what is not clean by then is withheld.
"""

from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

from anyio.lowlevel import checkpoint
from msgspec import Struct

from checkrein._loop import ahead, ending
from checkrein._loop import protocol as p
from checkrein._loop.scanning import Work, at_once
from checkrein._loop.state import Machine, Scans
from checkrein._vocabulary import limits

if TYPE_CHECKING:
    from checkrein._actors.run import RunActor

T = TypeVar("T")
_SIFT = p.Sift()


async def in_slices(work: Work[T]) -> T:
    """For text that no run is there to take."""
    spent = 0
    try:
        while True:
            if (spent := spent + next(work)) >= limits.SLICE_CHARS:
                spent = 0
                await checkpoint()
    except StopIteration as done:
        return done.value  # type: ignore[no-any-return]


class Shaker:
    """Gives a runtime's sieves their turns: about one slice in each pass of the event loop."""

    def __init__(self, spawn: Callable[..., None]) -> None:
        self._spawn = spawn
        self._waiting: deque[RunActor] = deque()

    def add(self, run: "RunActor") -> None:
        if not self._waiting:
            self._spawn(self._shake)
        self._waiting.append(run)

    async def _shake(self) -> None:
        spent = 0
        while self._waiting:
            if spent >= limits.SLICE_CHARS:
                spent = 0
                await checkpoint()
            run = self._waiting[0]
            assert run.sieve is not None
            run.post(_SIFT)
            spent += run.sieve.spent
            self._waiting.popleft()


class _Held(Struct):
    message: p.RunMessage
    scans: Scans
    work: Work[None] | None = None


class Sieve:
    __slots__ = ("_given", "_is_due", "_machine", "_rest", "is_open", "spent")

    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._given: list[_Held] = []
        """The opening and the tells. They go first, so that no reply ends the run before a tell."""
        self._rest: deque[_Held] | None = None
        self._is_due = self.is_open = False
        self.spent = 0
        """The characters read since the run last waited for its turn."""

    @property
    def tells(self) -> int:
        return sum(type(held.message) is p.Tell for held in self._given)

    def hear(self, run: "RunActor", message: p.RunMessage | p.Sift, now: float) -> None:
        if isinstance(message, p.Sift):
            self._is_due, self.spent = False, 0
        elif (self.is_open or self._given) and self._is_urgent(message):
            self._cut_in(run, message, now)
        elif not (self.is_open or self._given) or type(message) in (p.Tell, p.Cancel):
            self._given.append(_Held(message, Scans()))
        else:
            self._rest = self._rest or deque()
            self._rest.append(_Held(message, Scans()))
        allowance: float = limits.HURRIED_CHARS
        while queue := self._given or self._rest:
            held = queue[0]
            if queue is self._rest and self._is_unwanted(held.message):
                allowance = self._hurry(run, held, allowance, now)
            elif self._is_due or not self._advance(held):
                if not self._is_due:
                    self._is_due = True
                    run.host.shaker.add(run)
                return
            else:
                self._pass(run, held, now)
            del queue[0]
        self._rest = None

    def _is_urgent(self, message: p.RunMessage) -> bool:
        """A run that a shutdown leaves in the store must have all of its text."""
        if isinstance(message, p.Cancel):
            return not (message.shutdown and self._machine.recorded)
        return isinstance(message, p.Deadline | p.Lost)

    def _is_unwanted(self, message: p.RunMessage) -> bool:
        """Whether the run is ending, and need not wait for this message's text."""
        m = self._machine
        if m.overdue or m.state.ending is None or m.leaving or ending.is_pausing(m):
            return m.overdue
        job = m.jobs.get(getattr(message, "job", 0))
        return job is None or not ending.job_may_finish(m, job)

    def _cut_in(self, run: "RunActor", stop: p.RunMessage, now: float) -> None:
        m, given, self._given = self._machine, self._given, []
        is_shut_down = any(getattr(held.message, "shutdown", False) for held in given)
        if is_shut_down and (m.rules.durable or m.has_checkpoint):
            given.insert(0, _Held(p.Lost(), Scans()))  # the store keeps the run as it was
        allowance: float = limits.HURRIED_CHARS
        was_open = self.is_open
        for held in given:
            allowance = self._hurry(run, held, allowance, now)
        self._hurry(run, _Held(stop, Scans()), limits.HURRIED_CHARS, now)
        if not was_open and ending.is_pausing(m):  # it cannot go on without what was withheld
            run._step(p.Cancel("", "its time ran out while its text was being redacted"), now)

    def _advance(self, held: _Held) -> bool:
        """Work until the slice is used up, and say whether the message is ready."""
        self._machine.scans = held.scans
        held.work = held.work or self._work(held)
        for cost in held.work:
            self.spent += cost
            if self.spent >= limits.SLICE_CHARS:
                return False
        return True

    def _hurry(self, run: "RunActor", held: _Held, allowance: float, now: float) -> float:
        self._machine.scans, held.scans.allowance = held.scans, allowance
        at_once(self._work(held))
        self._pass(run, held, now)
        return held.scans.allowance

    def _work(self, held: _Held) -> Work[None]:
        try:
            yield from (ahead.of if self.is_open else ahead.opening_of)(self._machine, held.message)
        except Exception as error:
            held.message = p.Fault(error)

    def _pass(self, run: "RunActor", held: _Held, now: float) -> None:
        self.is_open = True
        run._step(held.message, now)
        self._machine.scans = None
