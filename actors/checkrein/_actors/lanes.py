"""The tasks on which a run's workers ride: one as a rule, and more only for parallel jobs."""

import contextvars
import logging
import types
from collections.abc import Generator
from time import perf_counter
from typing import TYPE_CHECKING, Any

from checkrein._actors.leash import Leash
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

    __slots__ = ("_crew", "_task", "action", "admits")

    def __init__(self, crew: Crew, action: "Action | None") -> None:
        self._crew = crew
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
                    await self._work(leash)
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
    def _work(self, leash: Leash) -> Generator[Any, Any, None]:
        """Await job after job, with a look at everything that passes between one and the loop."""
        crew, streak = self._crew, 0
        stop = crew.run.stop
        while (action := self.action) is not None and not leash.pulled:
            value: Any = None
            error: BaseException | None = None
            try:
                if (streak := streak + 1) > _JOBS_WITHOUT_YIELDING:
                    streak = 0
                    yield from crew.run.supervisor.backend.checkpoint().__await__()
                action.leash, lower = leash, False
                job = action.worker.perform(action.job, action)
                while True:
                    if leash.pulled:
                        error, lower = leash.intercept(job, value, error)
                    stop.busy, limit = True, perf_counter() + DEADLINE_SECONDS
                    try:
                        waiting_for = job.send(value) if error is None else job.throw(error)
                    finally:
                        stop.busy, error = False, None  # or its traceback would make a cycle
                        if perf_counter() > limit:
                            held = perf_counter() - limit + DEADLINE_SECONDS
                            crew.run.post(Stalled(action.name, held))
                    if lower:
                        leash.inner.shield = False
                    streak = 0
                    try:
                        value = yield waiting_for
                    except BaseException as thrown:
                        value, error = None, thrown
            except StopIteration as done:
                report = action.halted() if leash.felt else done.value
            except BaseException as raised:
                report = action.explain(raised)
            self.action, crew.free = None, None if leash.broken else self
            value = None
            action.finish(report)
            crew.free = None
