"""The run actor: it feeds messages to the decision core and posts the core's commands.

It never awaits, so it always hears `Cancel` and `Deadline`.
"""

import contextvars
import logging
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from msgspec.structs import replace

from checkrein._agent import Agent
from checkrein._kernel.lanes import LanePool
from checkrein._kernel.mailbox import Actor
from checkrein._loop import budgets, ending
from checkrein._loop import protocol as p
from checkrein._loop.machine import Machine, Parts, Writes, new_machine
from checkrein._loop.redaction_queue import unread_tells
from checkrein._loop.state import State
from checkrein._loop.step import step
from checkrein._outcome import Outcome
from checkrein._run import upward
from checkrein._run.cursor import StoreCursor
from checkrein._run.feed import Feed, Reader
from checkrein._run.observer_set import ObserverSet
from checkrein._vocabulary import limits
from checkrein._vocabulary.budget import Usage
from checkrein._vocabulary.errors import NotRunning, Overloaded
from checkrein._vocabulary.halts import Halt
from checkrein._vocabulary.reasons import StopReason
from checkrein._workers.clearer import Clearer
from checkrein._workers.client import Child, Client, Deliver, StopFlag
from checkrein._workers.delegator import Delegator
from checkrein._workers.holds import Hold
from checkrein._workers.hook_runner import HookRunner
from checkrein._workers.model_caller import ModelCaller
from checkrein._workers.recorder import Recorder
from checkrein._workers.tailor import Tailor
from checkrein._workers.tool_executor import ToolExecutor
from checkrein.events import Event
from checkrein.observers import Stretch
from checkrein.stores import Receipt, Store, StoredRun

_log = logging.getLogger("checkrein")
_ADMITTED = p.Admitted()
_Hire = Callable[[Client, LanePool], Actor[Any]]
_WORKERS: dict[type, _Hire] = {
    p.CallModel: ModelCaller,
    p.BackOff: ModelCaller,
    p.Vet: ToolExecutor,
    p.Execute: ToolExecutor,
    p.Verify: ToolExecutor,
    p.Parse: ToolExecutor,
    p.Clear: Clearer,
    p.Delegate: Delegator,
    p.Consult: HookRunner,
    p.Tailor: Tailor,
    p.Intend: Recorder,
    p.Record: Recorder,
    p.Save: Recorder,
    p.WriteFor: Recorder,
}


class RunActor(Actor[p.RunMessage]):
    """One stretch of a run."""

    __slots__ = (
        "_awaited",
        "_feed",
        "_first_event",
        "_heard",
        "_lanes",
        "_waiters",
        "_workers",
        "agent",
        "cursor",
        "deadline",
        "deps",
        "holds",
        "host",
        "id",
        "kernel",
        "machine",
        "observers",
        "outcome",
        "owner",
        "plan",
        "stop",
    )
    is_root = True

    def __init__(
        self,
        host: upward.Host,
        agent: Agent[Any],
        machine: Machine,
        cursor: StoreCursor,
        stop: StopFlag,
        deps: object,
        variables: contextvars.Context,
    ) -> None:
        super().__init__()
        self.host, self.kernel, self.agent, self.deps = host, host.kernel, agent, deps
        self.machine, self.plan, self.cursor, self.stop = machine, machine.plan, cursor, stop
        state, seconds = machine.state, machine.state.budget.seconds
        self.id, self.owner = state.run_id, state.owner
        self.deadline = math.inf if seconds is None else machine.clock + seconds - state.seconds
        self.outcome: Outcome[Any] | None = None
        self._awaited = 1
        self._lanes: LanePool | None = LanePool(self.kernel, self.id, stop, variables)
        self._workers: dict[object, Actor[Any]] = {}
        self._heard: p.Cancel | None = None
        self._waiters: tuple[Any, ...] = ()
        self._feed: Feed | None = None
        self._first_event = len(state.trace)
        self.observers: ObserverSet | None = None
        self.holds: dict[str, Hold] | None = None
        """By call, what it holds of a quota, from its clearance until its execution."""

    def open(self, opening: p.RunMessage, *, when_stored: bool = False) -> None:
        """Take the first message and ask for a place. `when_stored` also waits for `let_go`."""
        if when_stored:
            self._awaited, self.cursor.heard = 2, self.kernel.backend.new_event()
        if self.host.observers and self._lanes is not None:
            stretch = Stretch(self.state.run_id, self.agent, self.owner, self.state.notes)
            self.observers = self._gather(stretch, self._lanes.variables)
            self.show_observers()
        self.suspend()  # not through `receive`, since nothing may come before it
        self._step(opening, self.kernel.clock())
        self.drain()
        if self.outcome is None:
            stops = self.stop.is_set or type(opening) in (p.Cancel, p.Expire)
            self.host.supervisor.post(upward.Admit(self, self.is_root and not stops))

    def _gather(
        self, stretch: Stretch, variables: contextvars.Context, parent: ObserverSet | None = None
    ) -> ObserverSet:
        return ObserverSet(self.host.observers, stretch, variables, self._first_event, parent)

    def admit(self) -> None:
        """`Admitted` is posted from the run's own task, so nothing happens inside `start`."""
        self._awaited -= 1
        if self._lanes is not None and not self._awaited:
            self._lanes.begin_with(partial(self.post, _ADMITTED))

    async def let_go(self) -> None:
        """Wait until the store has heard of this stretch, and only then let it act."""
        try:
            is_heard = not self.host.is_shared and self.machine.writes.revision  # as it was sent
            if self.cursor.heard is not None and not is_heard:
                await self.cursor.heard.wait()
        finally:
            self.admit()

    def receive(self, message: p.RunMessage) -> None:
        """The stop flag and the clock are read first, so what they say outranks the message."""
        now = self.kernel.clock()
        if (cancel := self.stop.cancel) is not self._heard and cancel is not None:
            self._heard = cancel
            self._step(cancel, now)
            if message is cancel:
                return
        if now >= self.deadline and self.machine.deadline == "on_time":
            late = now - self.deadline > limits.GRACE_SECONDS / 2
            self._step(p.Deadline(crowded=late and self.kernel.timers.crowded), now)
            if type(message) is p.Deadline:
                return
        self._step(message, now)

    def _step(self, message: p.RunMessage, now: float) -> None:
        machine, backend = self.machine, self.kernel.backend
        if now > backend.epoch_is_good_until:
            backend.unix_time()
        commands = step(machine, message, now, backend.epoch)
        if machine.queue is not None and not machine.queue.has_opened:
            return self._obey(*commands) if commands else None  # the state is the last stretch's
        if machine.state.ending is not None:
            self.stop.is_set = True
        for command in commands:
            if (kind := _WORKERS.get(type(command))) is not None:
                (self._workers.get(kind) or self._hire(kind)).post(command)
            else:
                self._obey(command)
        if machine.store_is_shared and not self.cursor.noted:
            self.cursor.note_news(self)
        if self.observers is not None:
            self.show_observers()
        if self._feed is not None:
            self._feed.catch_up(machine.state.trace, closed=self.outcome is not None)

    def show_observers(self) -> None:
        machine = self.machine
        if self.observers and (notes := self.observers.catch_up(machine.state.trace, self.outcome)):
            step(machine, p.Noted(notes), machine.clock, self.kernel.backend.epoch)

    def _obey(self, command: p.Command) -> None:
        if type(command) is p.Deliver:
            self._deliver(command.outcome)
        elif type(command) is p.Keep:
            self.cursor.keep(self, command)
        elif type(command) is p.Close:
            self._lanes = None
            self._workers.clear()
            if (cancel := self.host.gate.cancelled.get(self.id)) is not None:
                if self.machine.is_detached:
                    self.host.gate.post(upward.CancelStored(self.id, cancel))
                elif not self.is_parked:
                    self.host.gate.post(upward.CancelDone(self.id))
            self.host.supervisor.post(upward.Release(self, True))
        elif type(command) is p.Interrupt or type(command) is p.Relay:
            if worker := self._workers.get(_WORKERS[type(command.job)]):
                worker.post(command)
        elif type(command) is p.Publish:
            self._publish(command.event)
        elif type(command) is p.Replanned:
            self.plan = self.machine.plan
        elif type(command) is p.GiveBack:
            if self.holds and (hold := self.holds.pop(command.call_id, None)):
                hold.charge(0)
        elif type(command) is p.WantSlice:
            self.host.slices.post(self)
        elif type(command) is p.LogFault:
            _log.error("Internal error in run %r: %s", self.id, command.place)
        elif type(command) is p.CancelPaused and self.is_root:
            self.host.gate.post(upward.CancelStored(self.id, command.cancel))

    def _publish(self, event: Event) -> None:
        if self._feed is not None:
            self._feed.events.append(event)

    def _hire(self, kind: _Hire) -> Actor[Any]:
        assert self._lanes is not None
        worker = self._workers[kind] = kind(self, self._lanes)
        return worker

    def _deliver(self, outcome: Outcome[Any]) -> None:
        self.outcome = outcome
        if self.machine.stage != "done":
            self.host.supervisor.post(upward.Release(self, closed=False))
        for waiter in self._waiters:
            self.kernel.backend.wake(waiter)
        if self.cursor.heard is not None:
            self.cursor.heard.set()

    # --- For workers; see _workers/client.py ---

    @property
    def run_id(self) -> str:
        """For a sub-agent, that of its root."""
        return self.machine.state.run_id

    @property
    def store(self) -> Store:
        return self.host.store

    @property
    def waits_out_outages(self) -> bool:
        """A durable run does, up to its deadline, unless `start` waits for its first write."""
        return self.is_durable and (self.cursor.is_stored or not self.is_root)

    def has_lease(self) -> bool:
        return self.host.lease.is_held()

    def halt_on(self, tool: str) -> Halt | None:
        """One that refuses a call to this tool, as far as the host has heard."""
        if not (halts := self.host.halts.in_force):
            return None
        child = self.plan.children.get(tool)
        agents = (*self.lineage, child.name) if child else self.lineage
        return next((halt for halt in halts if halt.refuses(agents, self.owner, tool)), None)

    @property
    def lineage(self) -> tuple[str, ...]:
        """The names of the agents from the root of its tree down to its own."""
        return (self.state.agent,)

    def escalate(self, error: BaseException) -> None:
        self.host.supervisor.post(upward.Escalate(error))

    def write_at_once(self, job: p.StoreJob) -> Receipt | None:
        return self.cursor.write_at_once(self, job)

    async def write(self, job: p.StoreJob, deliver: Deliver) -> Receipt:
        return await self.cursor.write(self, job, deliver)

    def new_child(
        self, job: p.Delegate, variables: contextvars.Context, on_close: Callable[[], object]
    ) -> Child:
        from checkrein._run.child import ChildActor  # which is a kind of this class

        return ChildActor(self, job, variables, on_close)

    # --- For callers ---

    @property
    def state(self) -> State:
        return self.machine.state

    @property
    def usage(self) -> Usage:
        if self.outcome is not None:
            return self.outcome.usage
        usage, since = budgets.usage(self.state), self.kernel.clock() - self.machine.clock
        return replace(usage, seconds=usage.seconds + since)

    @property
    def is_over(self) -> bool:
        return self._lanes is None

    @property
    def is_durable(self) -> bool:
        return (self.machine.root or self.machine).plan.durable

    @property
    def is_aborted(self) -> bool:
        """It was cancelled or has crashed, and not because the runtime is shutting down."""
        end = self.state.ending
        is_abrupt = end is not None and end.reason in (StopReason.CANCELLED, StopReason.CRASHED)
        return self.stop.cancel is not None or (is_abrupt and not self.kernel.closing)

    @property
    def is_watched(self) -> bool:
        return self._feed is not None

    @property
    def is_tree_watched(self) -> bool:
        """A sub-agent's reasoning and progress go to the readers of its root. Its text does not."""
        return self._feed is not None

    @property
    def is_parked(self) -> bool:
        """The run is the store's now, or another host's, even if this stretch is not quite over."""
        machine = self.machine
        return machine.is_detached or (machine.persisted and ending.is_pausing(machine))

    def cancel(self, cancel: p.Cancel) -> None:
        """From any thread. When it returns, nothing more is dispatched (G2)."""
        stop, backend = self.stop, self.kernel.backend
        stop.cancel = stop.cancel or cancel
        stop.is_set = True
        if self.kernel.closed or (self.outcome is not None and not self.is_parked):
            return
        self.host.gate.note_cancel(self.id, cancel)
        if (later := self.host.supervisor.live(self.id)) and later.cursor.token > self.cursor.token:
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
        backend = self.kernel.backend
        if self.stop.is_set:
            what = "paused" if ending.is_pausing(self.machine) else "ended"
            raise NotRunning(f"Run {self.id} has {what}, so it cannot be told anything")
        if unread_tells(self.machine) >= limits.UNREAD_TELLS:
            raise Overloaded(f"Run {self.id} has {limits.UNREAD_TELLS} unread messages already")
        if backend.in_loop_thread():
            self.post(p.Tell(text))
        else:
            backend.call_soon(self.post, p.Tell(text))

    async def wait(self) -> Outcome[Any]:
        backend = self.kernel.backend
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
        if self.machine.queue is None or self.machine.queue.has_opened:  # else it may be unclean
            feed.catch_up(self.machine.state.trace, closed=self.outcome is not None)
        feed.readers += 1
        try:
            yield Reader(feed, self._first_event if first is None else first)
        finally:
            feed.readers -= 1
            if not feed.readers:
                feed.closed, self._feed = True, None


def new_stretch(
    host: upward.Host,
    agent: Agent[Any],
    state: State,
    deps: object,
    variables: contextvars.Context,
    stored: StoredRun | None = None,
    parts: Parts | None = None,
    durable: bool = False,
) -> RunActor:
    """A stretch of a new run or, with `stored`, of one that this host has claimed."""
    durable = durable or agent.durable or state.is_direct
    plan, now = agent._plan.bind(state.budget, durable), host.kernel.clock()
    if stored is None:
        writes = Writes(parts=parts or (Parts() if host.keeps_parts else None))
        cursor = StoreCursor()
    else:
        has_checkpoint, record = host.is_shared and not state.is_blank, stored.record
        writes = Writes("dropping" if has_checkpoint else "off", record.revision, record.expires_at)
        writes.parts = parts
        cursor = StoreCursor(stored.token, min(stored.events, len(state.trace)))
    epoch = host.kernel.backend.epoch
    machine = new_machine(state, plan, now, epoch, host.patience, host.is_shared, writes)
    return RunActor(host, agent, machine, cursor, StopFlag(), deps, variables)
