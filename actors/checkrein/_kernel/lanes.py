"""The tasks on which an actor's errands ride: one as a rule, and more only for parallel ones."""

import contextvars
import logging
import types
from collections.abc import Callable, Generator
from time import perf_counter
from typing import Any, Protocol

from checkrein._kernel.kernel import Kernel
from checkrein._kernel.leash import Interrupted, Leash
from checkrein._vocabulary.limits import DEADLINE_SECONDS

_log = logging.getLogger("checkrein")
_ERRANDS_WITHOUT_YIELDING = 16


class Errand(Protocol):
    """A piece of work that may hang or raise. Whatever it does, it is finished with one report."""

    worker: Any
    """`await worker.perform(job, errand)` does it, and gives the report."""
    job: Any
    name: str
    leash: Leash | None

    def cut_short(self) -> Any: ...
    def explain(self, error: BaseException) -> Any: ...
    def finish(self, report: Any) -> None: ...
    def stalled(self, seconds: float) -> None: ...
    def force(self) -> None: ...


class Busy(Protocol):
    busy: bool
    """An errand is running just now."""


class LanePool:
    """Finds a lane for each errand of one actor."""

    __slots__ = ("flag", "free", "kernel", "name", "starting", "variables")

    def __init__(
        self, kernel: Kernel, name: str, flag: Busy, variables: contextvars.Context
    ) -> None:
        self.kernel, self.name, self.flag, self.variables = kernel, name, flag, variables
        self.free: Lane | None = None
        """The lane that is handing in a report just now, and so can take the next errand."""
        self.starting: Lane | None = None

    def carry(self, errand: Errand) -> None:
        if (lane := self.free) is not None:
            self.free, lane.errand = None, errand
        else:
            self.starting = Lane(self, errand)

    def begin_with(self, function: Callable[[], None]) -> None:
        """Have a lane begin by calling this, and so be there for the first errand."""
        self.starting = self.starting or Lane(self, None)
        self.starting.first = function


class Lane:
    """Carries out errands for as long as each report brings another. It never waits for work."""

    __slots__ = ("_pool", "_since", "_streak", "_task", "errand", "first")

    def __init__(self, pool: LanePool, errand: Errand | None) -> None:
        self._pool = pool
        self._streak, self._since = 0, 0.0
        """The errands since it last yielded, and when the present one took the loop."""
        self.errand = errand
        self.first: Callable[[], None] | None = None
        self._task = pool.kernel.backend.spawn(self._ride, pool.variables.copy())
        pool.kernel.adopt(self)

    async def _ride(self) -> None:
        pool = self._pool
        if pool.starting is self:
            pool.starting = None
        try:
            if self.first is not None:
                pool.free = self if self.errand is None else None
                self.first()
                pool.free = self.first = None
            while self.errand is not None:
                leash = Leash(pool.kernel.backend)
                with leash.outer, leash.inner:
                    await self._watch(leash)
                if leash.pulled:
                    leash.drop()
        except RuntimeError:
            if not leash.broken:
                _log.warning("A tool, hook or model of run %r left a cancel scope open", pool.name)
            if self.errand is not None:
                Lane(pool, self.errand)
        finally:
            self._task = None
            pool.kernel.forget(self)

    async def _work(self, leash: Leash) -> None:
        pool = self._pool
        while (errand := self.errand) is not None and not leash.pulled:
            try:
                if (streak := self._streak) >= _ERRANDS_WITHOUT_YIELDING:
                    await pool.kernel.backend.checkpoint()
                else:
                    self._streak = streak + 1
                errand.leash = leash
                report = await errand.worker.perform(errand.job, errand)
                if leash.felt:
                    report = errand.cut_short()
            except BaseException as error:
                report = errand.explain(error)
            if (blocked := perf_counter() - self._since) > DEADLINE_SECONDS:
                errand.stalled(blocked)
            self.errand, pool.free = None, self
            errand.finish(report)
            pool.free, report, self._since = None, None, perf_counter()

    @types.coroutine
    def _watch(self, leash: Leash) -> Generator[Any, Any, None]:
        """Await the work, with a look at everything that passes between it and the loop."""
        work, flag, lower = self._work(leash), self._pool.flag, False
        value: Any = None
        error: BaseException | None = None
        while True:
            if leash.pulled:
                try:
                    error, lower = leash.intercept(work, value, error)
                except Interrupted as left_behind:
                    errand, self.errand = self.errand, None
                    assert errand is not None
                    return errand.finish(errand.explain(left_behind))
            flag.busy, self._streak, self._since = True, 0, perf_counter()
            try:
                waiting_for = work.send(value) if error is None else work.throw(error)
            except StopIteration:
                return None
            finally:
                flag.busy = False
                value = error = None  # or a traceback would make a cycle
            if (blocked := perf_counter() - self._since) > DEADLINE_SECONDS and self.errand:
                self.errand.stalled(blocked)
            if lower:
                leash.inner.shield = False
            try:
                value = yield waiting_for
            except BaseException as thrown:
                error = thrown
