"""The tasks on which a run's workers ride: one as a rule, and more only for parallel jobs."""

import contextvars
import logging
import types
from collections.abc import Generator
from time import perf_counter
from typing import TYPE_CHECKING, Any

from checkrein._actors.leash import Interrupted, Leash
from checkrein._loop.protocol import Admitted, Stalled
from checkrein._vocabulary.limits import DEADLINE_SECONDS

if TYPE_CHECKING:
    from checkrein._actors.run import RunActor
    from checkrein._actors.worker import Action

_log = logging.getLogger("checkrein")
_JOBS_WITHOUT_YIELDING = 16


class Crew:
    """Finds a lane for each job of one run."""

    __slots__ = ("free", "run", "starting", "variables")

    def __init__(self, run: "RunActor", variables: contextvars.Context) -> None:
        self.run = run
        self.variables = variables
        self.free: Lane | None = None
        """The lane that is handing in a report just now, and so can take the next job."""
        self.starting: Lane | None = None

    def admit(self) -> None:
        """Have a lane begin by telling the run that it is admitted."""
        self.starting = self.starting or Lane(self, None)
        self.starting.admits = True


class Lane:
    """Carries out jobs for as long as each report brings another. It never waits for work."""

    __slots__ = ("_crew", "_since", "_streak", "_task", "action", "admits")

    def __init__(self, crew: Crew, action: "Action | None") -> None:
        self._crew = crew
        self._streak, self._since = 0, 0.0
        """The jobs since it last yielded, and when the present one took the loop."""
        self.action = action
        self.admits = False
        supervisor = crew.run.supervisor
        self._task = supervisor.backend.spawn(self._ride, crew.variables.copy())
        supervisor.adopt(self)

    async def _ride(self) -> None:
        crew = self._crew
        supervisor = crew.run.supervisor
        if crew.starting is self:
            crew.starting = None
        try:
            if self.admits:
                crew.free = self if self.action is None else None
                crew.run.post(Admitted())
                crew.free = None
            while self.action is not None:
                leash = Leash(supervisor.backend)
                with leash.outer, leash.inner:
                    await self._watch(leash)
                if leash.pulled:
                    leash.drop()
        except RuntimeError:
            if not leash.broken:
                _log.warning(
                    "A tool, hook or model of run %r left a cancel scope open", crew.run.id
                )
            if self.action is not None:
                Lane(crew, self.action)
        finally:
            self._task = None
            supervisor.forget(self)

    async def _work(self, leash: Leash) -> None:
        crew = self._crew
        while (action := self.action) is not None and not leash.pulled:
            try:
                if (streak := self._streak) >= _JOBS_WITHOUT_YIELDING:
                    await crew.run.supervisor.backend.checkpoint()
                else:
                    self._streak = streak + 1
                action.leash = leash
                report = await action.worker.perform(action.job, action)
                if leash.felt:
                    report = action.halted()
            except BaseException as error:
                report = action.explain(error)
            if (held := perf_counter() - self._since) > DEADLINE_SECONDS:
                crew.run.post(Stalled(action.name, held))
            self.action, crew.free = None, self
            action.finish(report)
            crew.free, self._since = None, perf_counter()

    @types.coroutine
    def _watch(self, leash: Leash) -> Generator[Any, Any, None]:
        """Await the work, with a look at everything that passes between it and the loop."""
        work, stop, lower = self._work(leash), self._crew.run.stop, False
        value: Any = None
        error: BaseException | None = None
        while True:
            if leash.pulled:
                try:
                    error, lower = leash.intercept(work, value, error)
                except Interrupted as left_behind:
                    action, self.action = self.action, None
                    assert action is not None
                    return action.finish(action.explain(left_behind))
            stop.busy, self._streak, self._since = True, 0, perf_counter()
            try:
                waiting_for = work.send(value) if error is None else work.throw(error)
            except StopIteration:
                return None
            finally:
                stop.busy = False
                value = error = None  # or a traceback would make a cycle
            if (held := perf_counter() - self._since) > DEADLINE_SECONDS and self.action:
                self._crew.run.post(Stalled(self.action.name, held))
            if lower:
                leash.inner.shield = False
            try:
                value = yield waiting_for
            except BaseException as thrown:
                error = thrown
