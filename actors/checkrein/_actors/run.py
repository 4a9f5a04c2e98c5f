"""The run actor: it feeds messages to the decision core and posts the core's commands.

It never awaits, so it always hears `Cancel` and `Deadline`.
"""

import contextvars
import logging
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from checkrein._actors.audience import Audience
from checkrein._actors.feed import Feed, Reader
from checkrein._actors.hold import Hold
from checkrein._actors.hook_runner import HookRunner
from checkrein._actors.lanes import Crew
from checkrein._actors.mailbox import Actor
from checkrein._actors.model_caller import ModelCaller
from checkrein._actors.recorder import Recorder
from checkrein._actors.sieve import Sieve
from checkrein._actors.tool_executor import ToolExecutor
from checkrein._loop import budgets, ending
from checkrein._loop import protocol as p
from checkrein._loop.state import Machine, Stage, State
from checkrein._loop.step import step
from checkrein._vocabulary import limits
from checkrein._vocabulary.budget import Usage
from checkrein._vocabulary.errors import NotRunning, Overloaded
from checkrein._vocabulary.outcome import Outcome
from checkrein._vocabulary.reasons import StopReason
from checkrein.observers import Stretch
from checkrein.stores import StoredRun

if TYPE_CHECKING:
    from checkrein._actors.host import Host
    from checkrein._agent import Agent

_log = logging.getLogger("checkrein")


def _delegator(crew: Crew) -> Actor[Any]:
    from checkrein._actors.delegator import Delegator  # its children are run actors

    return Delegator(crew)


WORKERS: dict[type, Callable[[Crew], Actor[Any]]] = {
    p.CallModel: ModelCaller,
    p.BackOff: ModelCaller,
    p.Vet: ToolExecutor,
    p.Execute: ToolExecutor,
    p.Verify: ToolExecutor,
    p.Parse: ToolExecutor,
    p.Delegate: _delegator,
    p.Consult: HookRunner,
    p.Intend: Recorder,
    p.Record: Recorder,
    p.Save: Recorder,
    p.WriteFor: Recorder,
}


class StopFlag:
    """The one thing that a run's actors share, and that other threads may touch."""

    __slots__ = ("busy", "cancel", "halted")

    def __init__(self) -> None:
        self.halted = False
        self.cancel: p.Cancel | None = None
        self.busy = False
        """A worker is running just now, perhaps between its check and its call."""


class RunActor(Actor[p.RunMessage]):
    """One stretch of a run."""

    __slots__ = (
        "_awaited",
        "_crew",
        "_feed",
        "_first_event",
        "_heard",
        "_machine",
        "_waiters",
        "_workers",
        "agent",
        "audience",
        "deadline",
        "deps",
        "hold",
        "host",
        "id",
        "outcome",
        "owner",
        "sieve",
        "stop",
        "supervisor",
    )
    is_root = True
    _kinds = WORKERS

    def __init__(
        self,
        host: "Host",
        agent: "Agent[Any]",
        state: State,
        *,
        deps: object,
        variables: contextvars.Context,
        stored: StoredRun | None = None,
    ) -> None:
        super().__init__()
        self.host, self.supervisor = host, host.supervisor
        self.id, self.owner, self.agent, self.deps = state.run_id, state.owner, agent, deps
        self.stop = StopFlag()
        self.outcome: Outcome[Any] | None = None
        now, seconds = self.supervisor.clock(), state.budget.seconds
        self.deadline = math.inf if seconds is None else now + seconds - state.seconds
        unix_time = now + self.supervisor.backend.epoch
        self._machine = Machine(state, agent._rules, unix_time, host.patience, host.is_shared, now)
        self.hold = Hold(self._machine, stored)
        self.sieve = Sieve(self._machine) if agent._rules.hides else None
        if self.sieve is None:
            state.patterns = ""  # what it hears from now on goes through none
        self._awaited = 1
        self._crew: Crew | None = Crew(self, variables)
        self._workers: dict[object, Actor[Any]] = {}
        self._heard: p.Cancel | None = None
        self._waiters: tuple[Any, ...] = ()
        self._feed: Feed | None = None
        self._first_event = len(state.trace)
        self.audience: Audience | None = None

    def open(self, opening: p.RunMessage, *, held: bool = False) -> None:
        """Take the first message and ask for a place. If `held`, wait for `let_go` as well."""
        if held:
            self._awaited, self.hold.heard = 2, self.supervisor.backend.new_event()
        if self.host.observers and self._crew is not None:
            stretch = Stretch(self.state.run_id, self.agent, self.owner, self.state.notes)
            self.audience = self._gather(stretch, self._crew.variables)
        self.suspend()  # not through `receive`, since nothing may come before it
        self._hear(opening, self.supervisor.clock())
        self.drain()
        if self.outcome is None:
            stops = self.stop.halted or type(opening) in (p.Cancel, p.Expire)
            self.supervisor.post(p.Admit(self, needs_place=self.is_root and not stops))

    def _gather(
        self, stretch: Stretch, variables: contextvars.Context, parent: Audience | None = None
    ) -> Audience:
        return Audience(self.host.observers, stretch, variables, self._first_event, parent)

    def admit(self) -> None:
        """`Admitted` is posted from the run's own task, so nothing happens inside `start`."""
        self._awaited -= 1
        if self._crew is not None and not self._awaited:
            self._crew.admit()

    async def let_go(self) -> None:
        """Wait until the store has heard of this stretch, and only then let it act."""
        try:
            if self.hold.heard is not None and self.host.is_shared:
                await self.hold.heard.wait()
        finally:
            self.admit()

    def receive(self, message: p.RunMessage) -> None:
        """The stop flag and the clock are read first, so what they say outranks the message."""
        now = self.supervisor.clock()
        if (cancel := self.stop.cancel) is not self._heard and cancel is not None:
            self._heard = cancel
            self._hear(cancel, now)
            if message is cancel:
                return
        if now >= self.deadline and not self._machine.overdue:
            late = now - self.deadline > limits.GRACE_SECONDS / 2
            self._hear(p.Deadline(crowded=late and self.supervisor.timers.crowded), now)
            if type(message) is p.Deadline:
                return
        self._step(message, now) if self.sieve is None else self.sieve.hear(self, message, now)

    def _hear(self, message: p.RunMessage, now: float) -> None:
        self._step(message, now) if self.sieve is None else self.sieve.hear(self, message, now)

    def _step(self, message: p.RunMessage, now: float) -> None:
        machine, backend = self._machine, self.supervisor.backend
        if now > backend.epoch_is_good_until:
            backend.unix_time()
        try:
            commands = step(machine, message, now, backend.epoch)
        except Exception as error:  # its text may be anybody's, so only its place is logged
            place = _place(error)
            _log.error("Internal error in run %r: %s", self.id, place)
            commands = ending.abort(machine, f"Internal error: {place}")
        if machine.state.ending is not None:
            self.stop.halted = True
        for command in commands:
            if (kind := self._kinds.get(type(command))) is not None:
                (self._workers.get(kind) or self._hire(kind)).post(command)
            else:
                self._obey(command)
        if machine.recorded and not self.hold.noted:
            self.hold.note_news(self)
        if self.audience is not None:
            self.audience.catch_up(machine.state.trace, self.outcome)
        if self._feed is not None:
            self._feed.catch_up(machine.state.trace, closed=self.outcome is not None)

    def _obey(self, command: p.Command) -> None:
        if type(command) is p.Deliver:
            self._deliver(command.outcome)
        elif type(command) is p.Keep:
            self.host.keep(self.hold.write(self, command.record))
        elif type(command) is p.Close:
            self._crew = None
            self._workers.clear()
            if (cancel := self.host.cancelled.get(self.id)) is not None:
                if self._machine.detached:  # it must follow the run to its new host
                    self.host.gate.post(p.Claim(self.id, cancel))
                elif not self.is_parked:
                    del self.host.cancelled[self.id]
            self.supervisor.post(p.Release(self, True))
        elif type(command) is p.Interrupt or type(command) is p.Relay:
            if worker := self._workers.get(self._kinds[type(command.job)]):
                worker.post(command)
        elif type(command) is p.Publish and self._feed is not None:
            self._feed.events.append(command.delta)
        elif type(command) is p.CancelPaused and self.is_root:
            self.host.gate.post(p.Claim(self.id, command.cancel))

    def _hire(self, kind: Callable[[Crew], Actor[Any]]) -> Actor[Any]:
        assert self._crew is not None
        worker = self._workers[kind] = kind(self._crew)
        return worker

    def _deliver(self, outcome: Outcome[Any]) -> None:
        self.outcome = outcome
        if self._machine.stage != Stage.DONE:
            self.supervisor.post(p.Release(self, closed=False))
        for waiter in self._waiters:
            self.supervisor.backend.wake(waiter)
        if self.hold.heard is not None:
            self.hold.heard.set()

    # --- For callers ---

    @property
    def state(self) -> State:
        return self._machine.state

    @property
    def usage(self) -> Usage:
        if self.outcome is not None:
            return self.outcome.usage
        usage, since = budgets.usage(self.state), self.supervisor.clock() - self._machine.clock
        return replace(usage, seconds=usage.seconds + since)

    @property
    def is_over(self) -> bool:
        return self._crew is None

    @property
    def is_durable(self) -> bool:
        return (self._machine.root or self._machine).rules.durable

    @property
    def is_cut_short(self) -> bool:
        """It was cancelled or has crashed, and not because the runtime is shutting down."""
        end = self.state.ending
        is_abrupt = end is not None and end.reason in (StopReason.CANCELLED, StopReason.CRASHED)
        return self.stop.cancel is not None or (is_abrupt and not self.supervisor.closing)

    @property
    def is_watched(self) -> bool:
        return self._feed is not None

    @property
    def is_parked(self) -> bool:
        """The run is the store's now, or another host's, even if this stretch is not quite over."""
        machine = self._machine
        return machine.detached or (machine.persisted and ending.is_pausing(machine))

    def cancel(self, cancel: p.Cancel) -> None:
        """From any thread. When it returns, nothing more is dispatched (G2)."""
        stop, backend = self.stop, self.supervisor.backend
        stop.cancel = stop.cancel or cancel
        stop.halted = True
        if self.supervisor.closed or (self.outcome is not None and not self.is_parked):
            return
        self.host.cancelled.setdefault(self.id, cancel)
        if (later := self.supervisor.live(self.id)) and later.hold.token > self.hold.token:
            later.cancel(cancel)
        if backend.in_task():
            self.post(cancel)
            return
        with suppress(RuntimeError):  # the loop has finished, and the run with it
            backend.call_soon(self.post, cancel)
        limit = time.monotonic() + limits.DEADLINE_SECONDS
        while stop.busy and not backend.in_loop_thread() and time.monotonic() < limit:
            time.sleep(0.0001)

    def tell(self, text: str) -> None:
        state, backend = self._machine.state, self.supervisor.backend
        if self.stop.halted:
            what = "paused" if ending.is_pausing(self._machine) else "ended"
            raise NotRunning(f"Run {self.id} has {what}, so it cannot be told anything")
        if len(state.told) + (self.sieve.tells if self.sieve else 0) >= limits.UNREAD_TELLS:
            raise Overloaded(f"Run {self.id} has {limits.UNREAD_TELLS} unread messages already")
        if backend.in_loop_thread():
            self.post(p.Tell(text))
        else:
            backend.call_soon(self.post, p.Tell(text))

    async def wait(self) -> Outcome[Any]:
        backend = self.supervisor.backend
        if self.outcome is not None:
            await backend.checkpoint()
            return self.outcome
        self._waiters += (waiter := backend.new_waiter(),)
        try:
            await (waiter if backend.is_asyncio else waiter.wait())
        finally:
            place = self._waiters.index(waiter)
            self._waiters = self._waiters[:place] + self._waiters[place + 1 :]
        assert self.outcome is not None
        return self.outcome

    @contextmanager
    def reading(self, first: int | None) -> Iterator[Reader]:
        feed = self._feed = self._feed or Feed()
        if self.sieve is None or self.sieve.is_open:  # else older events may be unclean still
            feed.catch_up(self._machine.state.trace, closed=self.outcome is not None)
        feed.readers += 1
        try:
            yield Reader(feed, self._first_event if first is None else first)
        finally:
            feed.readers -= 1
            if not feed.readers:
                feed.closed, self._feed = True, None


def _place(error: BaseException) -> str:
    trace = error.__traceback__
    while trace is not None and trace.tb_next is not None:
        trace = trace.tb_next
    where = f" in {trace.tb_frame.f_code.co_qualname}, line {trace.tb_lineno}" if trace else ""
    return type(error).__name__ + where
