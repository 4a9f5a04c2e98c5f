"""The worker that runs sub-agents, and the run actor of one. See _loop/delegation.py."""

from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from checkrein._actors.audience import Audience
from checkrein._actors.lanes import Crew
from checkrein._actors.mailbox import Actor, Answer
from checkrein._actors.recorder import Recorder
from checkrein._actors.run import WORKERS, RunActor, StopFlag
from checkrein._actors.worker import Action
from checkrein._loop import budgets, checkpoint
from checkrein._loop import protocol as p
from checkrein.observers import Stretch
from checkrein.stores import Receipt, StoreError

if TYPE_CHECKING:
    from contextvars import Context as Variables


class Delegator(Actor[p.Delegate | p.Relay | p.Interrupt | p.Alarm]):
    """It needs no lane: a child is an actor, and reports to its parent by itself."""

    def __init__(self, crew: Crew) -> None:
        super().__init__()
        self._crew = crew
        self.children: dict[int, ChildActor] = {}

    def receive(self, message: p.Delegate | p.Relay | p.Interrupt | p.Alarm) -> None:
        run = self._crew.run
        if isinstance(message, p.Delegate):
            if run.stop.halted:
                return run.post(p.Halted(message.id, message.tool, began=False))
            new = self.children[message.id] = ChildActor(self, run, message, self._crew.variables)
            return new.open(message.opening)
        job = message.job if isinstance(message, p.Alarm) else message.job.id
        if (child := self.children.get(job)) is None:
            return None
        if isinstance(message, p.Relay):
            return child.post(message.cancel)
        if isinstance(message, p.Alarm) or message.patience == 0:
            return run.post(p.Halted(job, child.job.tool, began=True, abandoned=True))
        if message.patience is not None:
            when = run.supervisor.clock() + message.patience
            run.supervisor.timers.send_at(when, self, p.Alarm(job))
        return child.post(p.Deadline())  # only a parent that is out of time interrupts this job


class _ChildFlag(StopFlag):
    """It is up whenever its parent's is, so a cancel from any thread reaches the whole tree."""

    __slots__ = ("_above", "_halted")

    def __init__(self, above: StopFlag) -> None:
        self._above, self._halted = above, False

    @property
    def halted(self) -> bool:
        return self._halted or self._above.halted

    @halted.setter
    def halted(self, value: bool) -> None:
        self._halted = value

    @property
    def cancel(self) -> p.Cancel | None:  # type: ignore[override]
        return self._above.cancel

    @property
    def busy(self) -> bool:
        return self._above.busy

    @busy.setter
    def busy(self, value: bool) -> None:
        self._above.busy = value


class _Forwarder(Recorder):
    """A child's recorder: it hands each write to the parent."""

    __slots__ = ()

    async def write(self, job: p.StoreJob, action: Action) -> Receipt:
        run, record = self.crew.run, job.record
        assert isinstance(run, ChildActor)
        kept = ("paused", "running") if run.job.durable else ("paused",)
        data = record.data.decode() if record is not None and record.status in kept else None
        answer: Answer[Receipt] = Answer()
        if not run.parent.is_over:
            run.parent.post(p.ChildWrite(run.job.id, data, job.intent, job.results, answer))
            if (receipt := await answer.take()).accepted:
                return receipt
        raise StoreError("the run that called this one could not make the write")


class ChildActor(RunActor):
    """One stretch of a sub-agent. It takes no place, and only its parent can reach it."""

    __slots__ = ("_delegator", "_told", "job", "parent")
    is_root = False
    _kinds = WORKERS | dict.fromkeys((p.Intend, p.Record, p.Save, p.WriteFor), _Forwarder)

    def __init__(
        self, delegator: Delegator, parent: RunActor, job: p.Delegate, variables: "Variables"
    ) -> None:
        agent = parent.agent._children[job.tool]
        super().__init__(parent.host, agent, job.state, deps=parent.deps, variables=variables)
        self._delegator, self.parent, self.job = delegator, parent, job
        self._told = len(job.state.trace)
        self.id = f"{parent.id}\n{job.call_id}"  # no caller can name it
        self.stop, self.deadline = _ChildFlag(parent.stop), min(self.deadline, parent.deadline)
        self.hold.noted = True  # its events reach the ledger in its parent's trace
        machine = self._machine
        machine.root = parent._machine.root or parent._machine
        machine.rules, machine.recorded = replace(machine.rules, durable=job.durable), job.durable
        machine.has_checkpoint = job.durable and not isinstance(job.opening, p.Start)

    def open(self, opening: p.RunMessage, *, held: bool = False) -> None:
        super().open(opening)
        if not self.stop.halted:
            self.admit()

    def _gather(self, stretch: Stretch, variables: "Variables", parent: Any = None) -> Audience:
        assert self.parent.audience is not None
        self.parent.audience.catch_up(self.parent.state.trace, None)
        own = replace(stretch, call_id=self.job.call_id, tool=self.job.tool)
        return super()._gather(own, variables, self.parent.audience)

    def _step(self, message: p.RunMessage, now: float) -> None:
        had_stopped = self.outcome is not None
        super()._step(message, now)
        if self.is_over:
            self._delegator.children.pop(self.job.id, None)
        if had_stopped:
            return
        state, job = self.state, self.job.id
        news, self._told = state.trace[self._told :], len(state.trace)
        self.parent.post(p.ChildNews(job, news, budgets.usage(state), state.effects[:]))
        if self.outcome is not None:
            end = None if self._machine.leaving else state.ending
            pending = checkpoint.pending_calls(state)
            self.parent.post(p.ChildStopped(job, end, pending, state.abandoned))
