"""The run actor of a sub-agent. Its parent is its store; see _loop/delegation.py."""

from collections.abc import Callable
from contextvars import Context as Variables
from typing import Any

from msgspec.structs import replace

from checkrein._kernel.mailbox import Promise
from checkrein._loop import budgets, handoffs, waits
from checkrein._loop import protocol as p
from checkrein._loop.machine import Writes, new_machine
from checkrein._run.actor import RunActor
from checkrein._run.cursor import StoreCursor
from checkrein._run.observer_set import ObserverSet
from checkrein._vocabulary.reasons import StopReason
from checkrein._workers.client import Deliver, StopFlag
from checkrein.events import Event, TextDelta
from checkrein.observers import Stretch
from checkrein.stores import Receipt, StoreError


class _ChildFlag(StopFlag):
    """It is set whenever its parent's is, so a cancel from any thread reaches the whole tree."""

    __slots__ = ("_above", "_is_set")

    def __init__(self, above: StopFlag) -> None:
        self._above, self._is_set = above, False

    @property
    def is_set(self) -> bool:
        return self._is_set or self._above.is_set

    @is_set.setter
    def is_set(self, value: bool) -> None:
        self._is_set = value

    @property
    def cancel(self) -> p.Cancel | None:  # type: ignore[override]
        return self._above.cancel

    @property
    def busy(self) -> bool:
        return self._above.busy

    @busy.setter
    def busy(self, value: bool) -> None:
        self._above.busy = value


class ChildActor(RunActor):
    """One stretch of a sub-agent. It takes no place, and only its parent can reach it."""

    __slots__ = ("_live", "_on_close", "_told", "job", "parent")
    is_root = False

    def __init__(
        self,
        parent: RunActor,
        job: p.Delegate,
        variables: Variables,
        on_close: Callable[[], object],
    ) -> None:
        host, state, now = parent.host, job.state, parent.kernel.clock()
        plan = parent.plan.children[job.tool].bind(state.budget, job.durable)
        has_checkpoint = job.durable and not isinstance(job.opening, p.Start)
        writes = Writes("dropping" if has_checkpoint else "off")
        epoch, root = host.kernel.backend.epoch, parent.machine.root or parent.machine
        machine = new_machine(state, plan, now, epoch, host.patience, job.durable, writes, root)
        agent, stop = parent.agent._children[job.tool], _ChildFlag(parent.stop)
        super().__init__(host, agent, machine, StoreCursor(), stop, parent.deps, variables)
        self._on_close, self.parent, self.job = on_close, parent, job
        self._told = len(state.trace)
        self._live: list[Event] = []
        self.id = f"{parent.id}\n{job.call_id}"  # no caller can name it
        self.deadline = min(self.deadline, parent.deadline)
        self.cursor.noted = True  # its events reach the ledger in its parent's trace

    def open(self, opening: p.RunMessage, *, when_stored: bool = False) -> None:
        super().open(opening)
        if not self.stop.is_set:
            self.admit()

    def write_at_once(self, job: p.StoreJob) -> None:
        return None

    async def write(self, job: p.StoreJob, deliver: Deliver) -> Receipt:
        record, kept = job.record, ("paused", "running") if self.job.durable else ("paused",)
        state = job.beside.state if job.beside and record and record.status in kept else None
        answer: Promise[Receipt] = Promise()
        if not self.parent.is_over:
            wanted = state, job.intent, job.results, answer, (self.state.agent, *job.sub_agents)
            self.parent.post(p.ChildWrite(self.job.id, *wanted))
            if (receipt := await answer.take()).accepted:
                return receipt
        raise StoreError("the run that called this one could not make the write")

    def _gather(self, stretch: Stretch, variables: Variables, parent: Any = None) -> ObserverSet:
        self.parent.show_observers()
        own = replace(stretch, call_id=self.job.call_id, tool=self.job.tool)
        return super()._gather(own, variables, self.parent.observers)

    @property
    def lineage(self) -> tuple[str, ...]:
        return (*self.parent.lineage, self.state.agent)

    @property
    def is_watched(self) -> bool:
        """After a hand-off its text is the run's. Any other child's is only a tool's result."""
        return self._has_conversation and self.parent.is_watched

    @property
    def is_tree_watched(self) -> bool:
        return self.parent.is_tree_watched

    def _publish(self, event: Event) -> None:
        if type(event) is not TextDelta or self.is_watched:
            self._live.append(event)

    def _step(self, message: p.RunMessage, now: float) -> None:
        had_stopped = self.outcome is not None
        super()._step(message, now)
        if self.is_over:
            self._on_close()
        if had_stopped:
            return
        state, job = self.state, self.job.id
        news = self._live + state.trace[self._told :]
        self._live, self._told = [], len(state.trace)
        self.parent.post(p.ChildNews(job, news, budgets.usage(state), state.effects[:]))
        if self.outcome is not None:
            end = None if self.machine.is_leaving else state.ending
            back = None
            if end and end.reason is StopReason.COMPLETED and self._has_conversation:
                back = handoffs.handback(self.machine, self.job.call_id)
            self.parent.post(p.ChildStopped(job, end, waits.pending(state), state.abandoned, back))

    @property
    def _has_conversation(self) -> bool:
        return self.parent.plan.tools[self.job.tool].handoff
