"""A stretch of a replay: the real `step`, with the record in place of workers and a clock.

Each job is answered at the place where the record answers it, so all happens in the recorded order.
"""

import heapq
import itertools
import math
from bisect import bisect_right
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any

from msgspec.structs import replace

from checkrein import events
from checkrein._kernel.mailbox import Promise
from checkrein._loop import budgets, ending, handoffs, waits
from checkrein._loop import protocol as p
from checkrein._loop.machine import Machine, Writes, new_machine
from checkrein._loop.plan import Plan
from checkrein._loop.state import State
from checkrein._loop.step import step
from checkrein._outcome import Outcome
from checkrein._vocabulary.budget import Limit
from checkrein._vocabulary.reasons import StopReason
from checkrein.testing._replay_record import Record, Track

NAME = "replay"
"""Who cancels a run that leaves its record."""
Act = Callable[[], Awaitable[None] | None]
Answerers = Mapping[type, Callable[["Stretch", Any], None]]
_NOTHING = p.Waited(0, 0, False)
_AT_ONCE, _ENDING, _IN_TURN = range(3)
_GRACE_SECONDS = 0.1
"""What came this soon after a stop may have come in spite of it."""
_SHARE_SECONDS = 1.0
"""A sub-agent gets what time its parent has left, which a replay knows only so closely."""
_ROUNDING = 1e-3


class Playback:
    """The place that a replay has reached, and what is due at later ones."""

    def __init__(self, record: Record, deps: object, answerers: Answerers) -> None:
        self.record, self.deps, self.answerers = record, deps, answerers
        self.place, self.clock = 0, 0.0
        self.unplayed: int | None = None
        """A place that was reached only for the work that came just before its event."""
        self.stretches: list[Stretch] = []
        """Those under way, each after its parent."""
        self._due: list[tuple[int, int, int, Act]] = []
        self._order = itertools.count()

    @property
    def epoch(self) -> float:
        return self.record.trace[self.place].at - self.record.seconds[self.place]

    def at(self, place: int, act: Act, rank: int = _IN_TURN) -> None:
        heapq.heappush(self._due, (max(place, self.place), rank, next(self._order), act))

    def soon(self, act: Act) -> None:
        self.at(self.place, act, _AT_ONCE)

    def move_to(self, place: int) -> None:
        self.place = max(place, self.place)
        self.clock = max(self.record.seconds[self.place], self.clock)

    async def play(self, root: "Stretch") -> Outcome[Any]:
        while root.outcome is None:
            place, rank = self._due[0][:2]
            then = self.record.seconds[place]
            late = min(self.stretches, key=lambda stretch: stretch.deadline)
            if rank != _AT_ONCE and late.deadline <= then:
                self.clock, late.deadline = max(late.deadline, self.clock), math.inf
                late.hear(p.Deadline())
                continue
            act = heapq.heappop(self._due)[-1]
            if rank != _AT_ONCE:
                self.move_to(place)
            if (work := act()) is not None:
                await work
        return root.outcome


class Stretch:
    def __init__(
        self,
        playback: Playback,
        track: Track,
        state: State,
        plan: Plan,
        parent: "tuple[Stretch, p.Delegate] | None" = None,
    ) -> None:
        self.playback, self.record, self.track = playback, playback.record, track
        self._parent = parent
        self.root: Stretch = parent[0].root if parent else self
        if track.has_retries:  # so that the core asks whether to retry
            plan = replace(plan, hooks={**plan.hooks, "after_tool": []})
        self.m: Machine = new_machine(
            state,
            plan.bind(state.budget, durable=False),
            playback.clock,
            playback.epoch,
            patience=0,
            store_is_shared=False,
            writes=Writes(),
            root=self.root.m if parent else None,
        )
        self.outcome: Outcome[Any] | None = None
        self.children: dict[int, Stretch] = {}
        self._awaited: dict[int, tuple[int, bool, Callable[[], None]]] = {}
        self._is_as_recorded = False
        self._told = len(state.trace)
        self.deadline = self._deadline()
        playback.stretches.append(self)

    def open(self, opening: p.RunMessage) -> None:
        self.hear(opening)
        if (cause := self.inherited_cause()) is not None:
            self.playback.at(cause, self.end_as_recorded, _ENDING)
        if cause is None or cause > self.next_step():
            self.playback.soon(partial(self.hear, p.Admitted()))

    def next_step(self) -> int:
        steps = self.track.steps
        place = self.playback.place
        found = bisect_right(steps, place - (place == self.playback.unplayed))
        return steps[found] if found < len(steps) else self.record.end

    def hear(self, message: p.RunMessage) -> None:
        if self.outcome is None:
            self._obey(step(self.m, message, self.playback.clock, self.playback.epoch))

    def amend(self, change: Callable[[Machine], object]) -> None:
        """Make a move whose cause the ledger does not hold, but only its result."""
        if self.outcome is None:
            m, clock = self.m, self.playback.clock
            m.state.seconds += clock - m.clock
            m.clock, m.now, m.commands = clock, clock + self.playback.epoch, []
            change(m)
            self._obey(m.commands)
            self.hear(_NOTHING)

    def expect(
        self, job: p.Job, place: int, act: Act, cut: Callable[[], None], *, began: bool = False
    ) -> None:
        """`act` answers the job at that place, unless a stop has `cut` it short by then."""

        def answer() -> Awaitable[None] | None:
            return act() if self._awaited.pop(job.id, None) else None

        self._awaited[job.id] = place, began, cut
        self.playback.at(place, answer)

    def never_began(self, job: p.Job) -> None:
        self.hear(p.CutShort(job.id, "", began=False))

    def leave(self, why: str) -> None:
        """The record has nothing for what comes next, unless that is the end of the run."""
        if not self.is_stopping:
            self.root.hear(p.Cancel(NAME, why, "nothing"))
            self.hear(p.Cancel(NAME, why, "nothing"))

    @property
    def is_stopping(self) -> bool:
        is_own = self.m.state.ending is not None
        return is_own or (self._parent is not None and self._parent[0].is_stopping)

    def slack(self, limit: Limit) -> float:
        """How much more of this limit the run has than it had."""
        now, then = (getattr(x.budget, limit) for x in (self.m.state, self.track.started.event))
        now, then = (math.inf if amount is None else amount for amount in (now, then))
        if limit == "seconds" and self._parent is not None and abs(now - then) < _SHARE_SECONDS:
            parent, job = self._parent
            if now != parent.m.plan.children[job.tool].budget.seconds:
                return parent.slack(limit)
        return 0 if now == then else now - then

    def inherited_cause(self) -> int | None:
        """Where the recorded ending comes in, if today's agent would have met it too."""
        if self.track.ending is None:
            return None
        stop = self.track.ending.event
        if stop.limit and stop.detail.startswith(budgets.USED_UP) and self.slack(stop.limit) > 0:
            return None
        hooks = (
            f"The hook {hook.name} raised" for hook in self.m.plan.hooks.get("before_tool", ())
        )
        if stop.reason is StopReason.CRASHED and stop.detail.startswith(tuple(hooks)):
            return None  # it may have been mended
        return self.record.outside_cause(self.track)

    def end_as_recorded(self) -> None:
        def end(m: Machine) -> None:
            assert self.track.ending is not None
            if ending.is_open(m):
                self._is_as_recorded, stop = True, self.track.ending.event
                traced = events.CancelRequested, events.HookFailed
                m.state.trace += [x.event for x in self.track.entries if type(x.event) in traced]
                ending.stop(m, stop.reason, stop.detail, limit=stop.limit)

        self.amend(end)

    def _deadline(self) -> float:
        state, stop = self.m.state, self.track.ending
        was_late = stop is not None and stop.event.limit == "seconds"
        if state.budget.seconds is None or (self.slack("seconds") >= 0 and not was_late):
            return math.inf
        left = state.budget.seconds - state.seconds - _ROUNDING * was_late
        return self.playback.clock + left

    def _obey(self, commands: list[p.Command]) -> None:
        for command in commands:
            if isinstance(command, p.Deliver):
                self.outcome = command.outcome
                self.playback.stretches.remove(self)
            elif isinstance(command, p.Relay | p.Interrupt):
                self.playback.soon(partial(self._interrupt, command))
            elif isinstance(command, p.StoreJob) and not isinstance(command, p.Intend):
                self.playback.soon(partial(self._write, command))
            elif isinstance(command, p.Job):
                self.playback.answerers[type(command)](self, command)
        if self._parent is not None:
            self._report(*self._parent)

    def _write(self, job: p.StoreJob) -> None:
        """Nothing is stored, but a sub-agent that pauses leaves its state with its parent."""
        if self._parent is not None and job.beside is not None and job.beside.state is not None:
            parent, delegate = self._parent
            parent.hear(p.ChildWrite(delegate.id, job.beside.state, None, (), Promise()))
        self.hear(p.Written(job.id, accepted=True))

    def _interrupt(self, order: p.Relay | p.Interrupt) -> None:
        if (child := self.children.get(order.job.id)) is not None:
            child._is_as_recorded |= self._is_as_recorded
            child.hear(order.cancel if isinstance(order, p.Relay) else p.Deadline())
        elif order.job.id in self._awaited and not self._is_as_recorded:
            place, began, cut = self._awaited[order.job.id]
            is_spared = began and getattr(order, "unless_begun", False)
            if not is_spared and self.record.seconds[place] > self.playback.clock + _GRACE_SECONDS:
                del self._awaited[order.job.id]
                cut()

    def _report(self, parent: "Stretch", job: p.Delegate) -> None:
        state = self.m.state
        news, self._told = state.trace[self._told :], len(state.trace)
        parent.hear(p.ChildNews(job.id, news, budgets.usage(state), state.effects[:]))
        if self.outcome is not None:
            is_completed = self.outcome.reason is StopReason.COMPLETED
            hands_back = is_completed and parent.m.plan.tools[job.tool].handoff
            back = handoffs.handback(self.m, job.call_id) if hands_back else None
            report = p.ChildStopped(job.id, state.ending, waits.pending(state), (), back)
            heard = self.record.call(job.call_id).attempts[parent.m.call(job.call_id).attempt]
            recorded = self.track.ending.event.reason if self.track.ending else None
            if heard.finished is not None and self.outcome.reason is recorded:
                self.playback.at(heard.finished.place, partial(parent.hear, report))
            else:
                parent.hear(report)
