"""The worker that runs sub-agents. See _loop/delegation.py."""

from functools import partial

from checkrein._kernel.lanes import LanePool
from checkrein._kernel.mailbox import Actor
from checkrein._loop import protocol as p
from checkrein._workers.clearer import because_of
from checkrein._workers.client import Child, Client

_Message = p.Delegate | p.Relay | p.Interrupt | p.Alarm


class Delegator(Actor[_Message]):
    """It needs no lane: a child is an actor, and reports to its parent by itself."""

    def __init__(self, run: Client, lanes: LanePool) -> None:
        super().__init__()
        self._run, self._lanes = run, lanes
        self._children: dict[int, Child] = {}

    def receive(self, message: _Message) -> None:
        run = self._run
        if isinstance(message, p.Delegate):
            if run.stop.is_set:
                return run.post(p.CutShort(message.id, message.tool, began=False))
            if (halt := run.halt_on(message.tool)) is not None:
                return run.post(p.Refused(message.id, because_of(halt, message.tool)))
            forget = partial(self._children.pop, message.id, None)
            new = self._children[message.id] = run.new_child(message, self._lanes.variables, forget)
            return new.open(message.opening)
        job = message.job if isinstance(message, p.Alarm) else message.job.id
        if (child := self._children.get(job)) is None:
            return None
        if isinstance(message, p.Relay):
            return child.post(message.cancel)
        if isinstance(message, p.Alarm) or message.patience == 0:
            return run.post(p.CutShort(job, child.job.tool, began=True, abandoned=True))
        if message.patience is not None:
            run.kernel.timers.send_at(run.kernel.clock() + message.patience, self, p.Alarm(job))
        return child.post(p.Deadline())  # only a parent that is out of time interrupts this job
