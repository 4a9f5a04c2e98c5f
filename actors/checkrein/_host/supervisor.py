"""The supervisor: admission, every deadline, and a shutdown that takes a bounded time."""

import logging
import math
from collections import OrderedDict
from collections.abc import Callable
from functools import partial
from typing import TypeVar

import anyio
from msgspec import Struct

from checkrein._host.gc_pacer import GCPacer, Pace
from checkrein._kernel.kernel import Kernel
from checkrein._kernel.lanes import Lane
from checkrein._kernel.mailbox import Actor
from checkrein._kernel.timers import Timer
from checkrein._loop import protocol as p
from checkrein._run.actor import RunActor
from checkrein._run.upward import Admit, Escalate, Release
from checkrein._vocabulary import limits
from checkrein._vocabulary.errors import Overloaded
from checkrein.models import Model

M = TypeVar("M")
_log = logging.getLogger("checkrein")
_OPEN_MODELS = 100
_LAST_WAIT = 0.5
_SHUTDOWN = p.Cancel("", "the runtime is shutting down", shutdown=True)
_DEADLINE = p.Deadline()


class Shutdown(Struct, frozen=True):
    pass


_Message = Admit | Release | Escalate | Shutdown


class Supervisor(Actor[_Message]):
    def __init__(
        self, kernel: Kernel, *, max_running: int, max_queued: int, shutdown_timeout: float
    ) -> None:
        super().__init__()
        self._kernel = kernel
        self.block_scope: anyio.CancelScope | None = None
        self.escalated: BaseException | None = None
        self.draining = False
        self._max_running, self._max_queued = max_running, max_queued
        self._shutdown_timeout = shutdown_timeout
        self._deadlines: dict[RunActor, Timer | None] = {}
        self._pacer = GCPacer(self._deadlines, self._kernel.timers, self._kernel.clock)
        self._latest: dict[str, RunActor] = {}
        self._running: set[RunActor] = set()
        self._queued: OrderedDict[RunActor, None] = OrderedDict()
        self._on_next_run: list[Callable[[], None]] = []
        self._models: OrderedDict[int, Model] = OrderedDict()
        """Those used most recently, which may hold connections."""

    def live(self, run_id: str) -> RunActor | None:
        return self._latest.get(run_id)

    def runs(self) -> list[RunActor]:
        """Not the sub-agents, which their parents see to."""
        return [run for run in self._deadlines if run.is_root]

    def has_runs(self) -> bool:
        return bool(self._deadlines)

    def on_next_run(self, actor: Actor[M], message: M) -> None:
        self._on_next_run.append(partial(actor.post, message))

    def has_room(self) -> bool:
        """Whether an `Admit` posted now would find a place."""
        full = len(self._running) >= self._max_running and len(self._queued) >= self._max_queued
        return not (full or self.draining or self._kernel.closing)

    def check_room(self) -> None:
        if self.draining or self._kernel.closing:
            raise Overloaded("The runtime is shutting down and admits no more runs")
        if not self.has_room():
            raise Overloaded(
                f"The runtime is full: {len(self._running)} runs are running (max_running) "
                f"and {len(self._queued)} are queued (max_queued)"
            )

    def receive(self, message: _Message) -> None:
        if isinstance(message, Admit):
            self._admit(message.run, message.needs_place)
        elif isinstance(message, Release):
            self._release(message.run, message.closed)
        elif isinstance(message, Escalate):
            self.escalated = self.escalated or message.error
            if self.block_scope is not None:
                self.block_scope.cancel()
        elif not self._kernel.closing:
            self._kernel.begin_closing()
            for run in self.runs():
                run.post(_SHUTDOWN)

    def _admit(self, run: RunActor, needs_place: bool) -> None:
        timed = run.deadline < math.inf
        self._deadlines[run] = (
            self._kernel.timers.send_at(run.deadline, run, _DEADLINE) if timed else None
        )
        self._latest[run.id] = run
        if len(self._deadlines) >= self._pacer.next_at:
            self._pacer.post(Pace())
        while self._on_next_run:
            self._on_next_run.pop()()
        if self._kernel.closing:
            run.post(_SHUTDOWN)
        elif needs_place:
            self._queued[run] = None
            self._fill_places()

    def _keep(self, model: Model) -> None:
        self._models[id(model)] = model
        self._models.move_to_end(id(model))
        if len(self._models) > _OPEN_MODELS:
            self._kernel.spawn(partial(_close, self._models.popitem(last=False)[1]))

    def _release(self, run: RunActor, closed: bool) -> None:
        if not closed:
            self._kernel.timers.send_after_crowd(run, p.CatchUp())
        elif (timer := self._deadlines.pop(run, None)) is not None:
            self._kernel.timers.cancel(timer)
        if closed and self._latest.get(run.id) is run:
            del self._latest[run.id]
        if run in self._running or not run.is_root:
            self._running.discard(run)
            for candidate in run.plan.models:
                self._keep(candidate.model)
        if self._queued:
            self._queued.pop(run, None)
            self._fill_places()
        if self._kernel.closing and not self._deadlines:
            self._kernel.timers.wake()

    def _fill_places(self) -> None:
        while self._queued and len(self._running) < self._max_running:
            run, _ = self._queued.popitem(last=False)
            self._running.add(run)
            run.admit()

    async def serve(self) -> None:
        """The supervisor's own task. It outlasts a cancelled block, so that every run ends."""
        with anyio.CancelScope(shield=True):
            try:
                await self._kernel.timers.run_until(lambda: self._kernel.closing)
            finally:
                self.post(Shutdown())
                await self._shut_down()

    async def _shut_down(self) -> None:
        """The runs have been asked to stop. Wait, give up, record."""
        await self._kernel.timers.run_until(self._is_idle, self._shutdown_timeout)
        for run in self.runs():
            run.post(_DEADLINE)
        await self._kernel.timers.run_until(lambda: not self._deadlines, limits.CLOSING_SECONDS)
        for lane in self._lanes():
            if lane.errand is not None:
                lane.errand.force()
        while self._models:
            self._kernel.spawn(partial(_close, self._models.popitem()[1]))
        await self._kernel.timers.run_until(self._is_idle, _LAST_WAIT)
        self._pacer.post(Pace(closing=True))
        self._kernel.close()
        left = {
            lane.errand.name for lane in self._lanes() if lane.errand
        } | self._kernel.threads.stuck
        if left:
            _log.warning("Still running as the runtime closes: %s", ", ".join(sorted(left)))

    def _is_idle(self) -> bool:
        return not self._deadlines and not self._kernel.tasks

    def _lanes(self) -> list[Lane]:
        return [task for task in self._kernel.tasks if isinstance(task, Lane)]


async def _close(model: Model) -> None:
    try:
        with anyio.move_on_after(_LAST_WAIT):
            await model.aclose()
    except Exception as error:
        _log.warning("Could not close model %r: %s", model.name, type(error).__name__)
