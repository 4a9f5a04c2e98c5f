"""The tasks on which a run's workers ride: one as a rule, and more only for parallel jobs."""

import contextvars
import logging
import types
from collections.abc import Generator
from time import perf_counter
from typing import TYPE_CHECKING, Any

from checkrein._actors.leash import Leash
from checkrein._loop.protocol import Admitted, Report, Stalled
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

    __slots__ = ("_crew", "_streak", "_task", "action", "admits")

    def __init__(self, crew: Crew, action: "Action | None") -> None:
        self._crew = crew
        self._streak = 0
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
                    while (action := self.action) is not None and not leash.pulled:
                        result: Report | BaseException
                        try:
                            if self._streak > _JOBS_WITHOUT_YIELDING:
                                self._streak = 0
                                await supervisor.backend.checkpoint()
                            result = await self._drive(action, leash)
                        except BaseException as error:
                            result = error
                        self.action = None
                        crew.free = self if not leash.broken else None
                        action.finish(result)
                        crew.free = None
                        del result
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

    @types.coroutine
    def _drive(self, action: "Action", leash: Leash) -> Generator[Any, Any, Report]:
        """Await the job, with a look at everything that passes between it and the loop."""
        action.leash, stop = leash, action.run.stop
        coroutine = action.worker.perform(action.job, action)
        value: Any = None
        error: BaseException | None = None
        lower = False
        self._streak += 1
        while True:
            if leash.pulled:
                error, lower = leash.intercept(coroutine, value, error)
            stop.busy, began = True, perf_counter()
            try:
                waiting_for = coroutine.send(value) if error is None else coroutine.throw(error)
            except StopIteration as done:
                report: Report = done.value
                return report
            finally:
                stop.busy, error = False, None
                if (held := perf_counter() - began) > DEADLINE_SECONDS:
                    action.run.post(Stalled(action.name, held))
            if lower:
                leash.inner.shield = False
            self._streak = 0
            try:
                value = yield waiting_for
            except BaseException as thrown:
                value, error = None, thrown
