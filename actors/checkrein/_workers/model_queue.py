"""The queue in front of one `Model` object, in which owners take turns.

Runtimes on several threads may share a model, so the queue has a lock and no task of its own. The
call at its head keeps the time.
"""

import math
import threading
import weakref
from collections import OrderedDict
from contextlib import suppress
from typing import Literal

import anyio
from msgspec import Struct

from checkrein._kernel.backend import Backend
from checkrein._loop import budgets
from checkrein._vocabulary import limits
from checkrein._workers.pace import LearntPace, StatedPace, Tally
from checkrein.models import Model, ModelError, Rate, Reply

QUEUES: dict[int, "ModelQueue"] = {}
"""By the `id` of each live model, which need not be hashable."""
_LONGEST_NAP = 0.5
_ROUNDING = 1e-6
_FAILURES_TO_STOP_PACING = 3
_CROWDED_OUT = 1 / 8
"""What a refusal counts for if the calls in flight beside it may explain it."""


def new_queue(model: Model) -> "ModelQueue":
    rate = model.rate  # a subclass may mean something else by that name
    queue = ModelQueue(rate if isinstance(rate, Rate) else None)
    weakref.finalize(model, QUEUES.pop, id(model), None)
    return QUEUES.setdefault(id(model), queue)


class Ticket(Struct, eq=False, gc=False):
    """One attempt's place in the queue, or among the calls in flight."""

    queue: "ModelQueue"
    backend: Backend
    owner: str | None
    input_tokens: int
    state: Literal["out", "waiting", "in_flight"] = "out"
    second: Tally | None = None
    stated: Tally | None = None
    wake: anyio.Event | None = None
    refusal: ModelError | None = None
    """The last, if the provider has refused this attempt."""
    refusals: int = 0
    passed_over: float = 0
    """Its refusals between which another call was served. Those in a crowd count for less."""
    served_before: int = -1

    def leave(self) -> None:
        if self.state != "out":
            self.queue.leave(self)


class ModelQueue:
    def __init__(self, rate: Rate | None) -> None:
        self._rate, self._lock = rate, threading.RLock()
        self._lines: OrderedDict[str | None, OrderedDict[Ticket, None]] = OrderedDict()
        """By owner, in the order in which they are served. None is empty."""
        self._in_flight: set[Ticket] = set()
        self._served = self._served_at_refusal = self._failures = 0
        self._room = 0
        """The most calls in flight as one was served, in the last series without a refusal."""
        self._is_open = rate is None
        """Nothing is limited, so calls are only counted, without the lock."""
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._stated = None if self._rate is None else StatedPace(self._rate)
        self._learnt = LearntPace()
        self._time = -math.inf
        self._refusing_since = -math.inf
        """The first refusal after the last call that was served."""

    def enter(self, ticket: Ticket) -> bool:
        """Whether the call may start now. If not, it is in the queue and must `wait`."""
        if self._is_open:
            now, second = ticket.backend.clock() + ticket.backend.skew, self._learnt.second
            if not 0 <= now - second.at < 1:
                second = self._learnt.next_second(now)
            second.count += 1
            ticket.second, ticket.state = second, "in_flight"
            self._in_flight.add(ticket)
            return True
        with self._lock:
            now = self._now(ticket)
            if not self._lines and self._due(ticket, now) <= now:
                self._start(ticket, now)
                return True
            self._join(ticket, first=ticket.second is not None)
            return False

    async def wait(self, ticket: Ticket, deadline: float, *, has_fallback: bool) -> None:
        """Return once the call may start, or raise the `ModelError` that ends the attempt."""
        while True:
            with self._lock:
                nap = self._admit(ticket)
                if ticket.state == "in_flight":
                    return
                pause = self._learnt.paused_until - self._time
                is_long = pause > limits.REFUSING_SECONDS
                is_late = pause > 0 and ticket.backend.clock() + pause >= deadline
                if (is_long or is_late) if has_fallback else (is_long and is_late):
                    problem = str(
                        ticket.refusal or "Not sent, because of the provider's rate limit"
                    )
                    raise ModelError(problem, kind="transient", retry_after=pause)
                if ticket.state == "out":
                    assert ticket.refusal is not None
                    raise ticket.refusal
                wake = ticket.wake = ticket.backend.new_event()
            if nap is None:
                await wake.wait()
            else:
                with anyio.move_on_after(nap):
                    await wake.wait()

    def served(self, ticket: Ticket, reply: Reply) -> None:
        self._served += 1
        if self._is_open and reply.retry_after is None:
            ticket.state = "out"
            self._in_flight.discard(ticket)
            return
        with self._lock:
            self._failures = 0
            is_first = self._served == self._served_at_refusal + 1
            self._room = max(0 if is_first else self._room, len(self._in_flight))
            self._learnt.served(now := self._now(ticket))
            if wait := seconds_in(reply.retry_after):
                self._is_open = False
                self._learnt.pause(now, wait)
            if self._stated and ticket.stated:
                tokens = _tokens(ticket, reply)
                self._stated.served(ticket.stated, ticket.input_tokens, tokens)
            self.leave(ticket)

    def failed(self, ticket: Ticket, error: ModelError, *, may_wait: bool) -> bool:
        """Learn from it. Returns whether the call is back in the queue, and must `wait`."""
        with self._lock:
            if ticket.state != "in_flight":  # its run has given up on it
                return False
            if error.kind == "transient" and error.rate_limited:
                return self._refused(ticket, error, may_wait)
            self._failures += error.kind == "permanent"
            if self._failures >= _FAILURES_TO_STOP_PACING:  # a spent quota, say: let all find out
                self._learnt.forget()
            return False

    def leave(self, ticket: Ticket) -> None:
        with self._lock:
            self._remove(ticket)
            self._admit(ticket)

    def give_way(self, ticket: Ticket) -> None:
        """The call cannot use its turn yet. When it enters again, it is its owner's first."""
        with self._lock:
            if self._stated and ticket.stated:
                self._stated.take_back(ticket.stated)
            if ticket.second and ticket.state == "in_flight":
                ticket.second.count -= 1
            ticket.stated = None
            self.leave(ticket)

    def _refused(self, ticket: Ticket, error: ModelError, may_wait: bool) -> bool:
        self._is_open = False
        now, learnt, wait = self._now(ticket), self._learnt, seconds_in(error.retry_after)
        self._remove(ticket)
        if ticket.second:
            ticket.second.count -= 1
        if self._stated and ticket.stated and may_wait:
            self._stated.correct(ticket.stated, 0)
        if self._served != self._served_at_refusal:
            self._served_at_refusal, self._refusing_since = self._served, now
        if ticket.served_before != self._served:
            is_crowded = len(self._in_flight) >= (1 if wait is None else self._room)
            ticket.passed_over += _CROWDED_OUT if is_crowded else 1
        ticket.refusal, ticket.served_before = error, self._served
        ticket.refusals += 1

        was_long = learnt.paused_until - now > limits.REFUSING_SECONDS
        if not self._in_flight and now - self._refusing_since >= limits.REFUSING_SECONDS:
            self._turn_away()
            learnt.forget()
            learnt.pause(now, wait or 0)
            may_wait = False
        else:
            learnt.refused(now, wait, len(self._in_flight))
        if learnt.paused_until - now > limits.REFUSING_SECONDS and not was_long:
            for waiting in self._waiting():  # some would rather fail than wait so long
                _wake(waiting)

        may_wait &= ticket.passed_over <= limits.FREE_REFUSALS
        if may_wait := may_wait and (wait or 0) <= limits.PAUSE_SECONDS:
            self._join(ticket, first=ticket.refusals == 1)  # it may be one that is always refused
        self._admit(ticket)
        return may_wait

    def _turn_away(self) -> None:
        """The provider refuses everything. Each refusal now counts as its own run's failure."""
        for ticket in self._waiting():
            if ticket.refusal is not None:
                self._remove(ticket)
                _wake(ticket)

    def _admit(self, caller: Ticket) -> float | None:
        """Start the calls that are due. If `caller` is the next, returns how long it may sleep."""
        now = self._now(caller)
        soon = now + _ROUNDING  # a limit that ends by then must not hide the next one
        while self._lines:
            ticket = next(iter(next(iter(self._lines.values()))))
            if (due := self._due(ticket, soon)) > soon:
                _wake(ticket)
                return min(due - now, _LONGEST_NAP) if ticket is caller else None
            self._lines.move_to_end(ticket.owner)
            self._remove(ticket)
            self._start(ticket, now)
            _wake(ticket)
        if not (self._is_open or self._stated) and self._learnt.is_forgotten(now):
            self._learnt.forget()
            self._is_open = True
        return None

    def _due(self, ticket: Ticket, now: float) -> float:
        has_queued = ticket.state == "waiting"
        due = self._learnt.due(now, len(self._in_flight), has_queued=has_queued)
        if self._stated is None:
            return due
        return max(due, self._stated.due(now, ticket.input_tokens, has_queued=has_queued))

    def _start(self, ticket: Ticket, now: float) -> None:
        ticket.state, ticket.second = "in_flight", self._learnt.start(now)
        self._in_flight.add(ticket)
        if self._stated is not None:
            ticket.stated = self._stated.start(now, ticket.input_tokens)

    def _join(self, ticket: Ticket, *, first: bool) -> None:
        ticket.state = "waiting"
        line = self._lines.setdefault(ticket.owner, OrderedDict())
        line[ticket] = None
        line.move_to_end(ticket, last=not first)

    def _remove(self, ticket: Ticket) -> None:
        if ticket.state == "waiting":
            del (line := self._lines[ticket.owner])[ticket]
            if not line:
                del self._lines[ticket.owner]
        ticket.state = "out"
        self._in_flight.discard(ticket)

    def _waiting(self) -> list[Ticket]:
        return [ticket for line in self._lines.values() for ticket in line]

    def _now(self, ticket: Ticket) -> float:
        now = ticket.backend.clock() + ticket.backend.skew
        if now < self._time - 1:  # the last event loop had a virtual clock
            self._start_afresh()
        self._time = now
        return now


def seconds_in(retry_after: object) -> float | None:
    """A user's model may have put anything there."""
    return retry_after if isinstance(retry_after, int | float) and retry_after >= 0 else None


def _tokens(ticket: Ticket, reply: Reply) -> int:
    if reply.tokens is not None:
        return reply.tokens.input + reply.tokens.output
    return ticket.input_tokens + budgets.length(reply) // limits.CHARS_PER_TOKEN


def _wake(ticket: Ticket) -> None:
    wake, ticket.wake = ticket.wake, None
    if wake is None:
        return
    if ticket.backend.in_loop_thread():
        wake.set()
    else:
        with suppress(RuntimeError):  # its loop has finished
            ticket.backend.call_soon(wake.set)
