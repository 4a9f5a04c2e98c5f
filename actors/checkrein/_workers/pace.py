"""When a model may next be called: by the quota that was stated, and by what refusals taught.

This is only arithmetic. model_queue.py supplies the time, and does the waiting.
"""

import math
from collections import deque

from msgspec import Struct

from checkrein._vocabulary import limits
from checkrein.models import Rate

_CATCH_UP_SECONDS = 0.05
"""Calls that a busy event loop started late do not delay the next, up to this much."""
_FIRST_SHARE = 0.96
"""After a pause, calls start at this share of the rate that was admitted before it."""
_SEARCHING_SECONDS, _SETTLED_SECONDS = 2, 12
"""How soon they pass that rate: later if it was much like the one before, and so is the limit."""
_FORGET_SECONDS = 60
_GUESSED_REPLY_TOKENS = 500
_SPACING_MARGIN = 1.02


class Tally(Struct, gc=False, eq=False):
    """What was sent at a moment, or in the second that began then."""

    at: float
    count: int


class StatedPace:
    """Keeps every period within a `Rate`.

    Calls that had to queue are also spread evenly, so that a newcomer's turn comes round soon.
    """

    def __init__(self, rate: Rate) -> None:
        self._requests, self._tokens = rate.requests or math.inf, rate.tokens or math.inf
        self._seconds = rate.seconds
        self._calls: deque[Tally] = deque()
        """Those of the last period, each with its tokens."""
        self._used = 0
        self._extra: float | None = None
        """What a call tends to use beyond the estimate of its input."""
        self._spaced_from = -math.inf

    def due(self, now: float, input_tokens: int, *, has_queued: bool) -> float:
        """Nothing starts before this. A call larger than the whole quota goes alone."""
        calls = self._calls
        while calls and calls[0].at + self._seconds <= now:
            self._used -= calls[0].count
            calls.popleft().at = -math.inf
        if not calls:
            return now
        if len(calls) >= self._requests or self._used + self._expect(input_tokens) > self._tokens:
            return calls[0].at + self._seconds
        return self._spaced_from + self._gap() if has_queued else now

    def start(self, now: float, input_tokens: int) -> Tally:
        due = self._spaced_from + self._gap() if self._calls else now
        self._spaced_from = min(now, max(due, now - _CATCH_UP_SECONDS))
        self._calls.append(call := Tally(now, self._expect(input_tokens)))
        self._used += call.count
        return call

    def served(self, call: Tally, input_tokens: int, tokens: int) -> None:
        self.correct(call, tokens)
        extra = tokens - input_tokens
        self._extra = extra if self._extra is None else 0.8 * self._extra + 0.2 * extra

    def correct(self, call: Tally, tokens: int) -> None:
        if call.at > -math.inf:
            self._used += tokens - call.count
            call.count = tokens

    def take_back(self, call: Tally) -> None:
        """It was never sent."""
        if call.at > -math.inf:
            self.correct(call, 0)
            self._calls.remove(call)

    def _expect(self, input_tokens: int) -> int:
        extra = _GUESSED_REPLY_TOKENS if self._extra is None else round(self._extra)
        return max(1, input_tokens + extra)

    def _gap(self) -> float:
        share = max(1 / self._requests, self._calls[-1].count / self._tokens)
        return share * self._seconds * _SPACING_MARGIN


class LearntPace:
    """No limit until a refusal. Each limit then loosens, slowly at first, until it is forgotten.

    - A refusal that names no wait, while other calls are being served, may be about concurrency.
      It narrows the window of calls in flight to those.
    - Any other pauses all calls. They then go on at about the rate that was admitted before it.
    """

    def __init__(self) -> None:
        self.second = Tally(-math.inf, 0)
        self._seconds: deque[Tally] = deque(maxlen=int(limits.PAUSE_SECONDS) + 2)
        """The calls that were started and not refused, since the last pause."""
        self.paused_until = self._refused_at = self._started_at = -math.inf
        self._pause: float | None = None
        """The length of a pause after which no call has started yet."""
        self._rate = self._window = math.inf
        self._resumed_at = self._narrowed_at = 0.0
        self._regain: float = _SEARCHING_SECONDS
        self._started = self._served = 0
        """Since it resumed, and since the window narrowed."""
        self._setbacks = 0
        """The pauses and narrowings since a call was last served."""

    def next_second(self, now: float) -> Tally:
        self._seconds.append(second := Tally(now, 0))
        self.second = second
        return second

    def is_forgotten(self, now: float) -> bool:
        return now > max(self._refused_at, self.paused_until) + _FORGET_SECONDS

    def forget(self) -> None:
        """All but a pause."""
        self._rate = self._window = math.inf
        self._pause, self._setbacks = None, 0

    def due(self, now: float, in_flight: int, *, has_queued: bool) -> float:
        """Nothing starts before this, as things stand."""
        if now < self.paused_until:
            return self.paused_until
        if in_flight + 1 > self._window_at(now):
            return math.inf
        if self._pause is not None or not (has_queued or in_flight):
            return now
        return self._started_at + 1 / self._rate_at(now)

    def start(self, now: float) -> Tally:
        if self._pause is not None:
            self._resume(now, self._pause)
        else:
            due = self._started_at + 1 / self._rate_at(now)
            self._started_at = min(now, max(due, now - _CATCH_UP_SECONDS))
        second = self.second if 0 <= now - self.second.at < 1 else self.next_second(now)
        second.count += 1
        self._started += 1
        return second

    def served(self, now: float) -> None:
        self._served += 1
        # Setbacks held the window back. To make up for all of that now would let a burst through.
        self._narrowed_at = max(self._narrowed_at, now - self._widening(now) - _SEARCHING_SECONDS)
        self._setbacks = 0

    def refused(self, now: float, wait: float | None, in_flight: int) -> None:
        self._refused_at = now
        if wait is None and in_flight:
            self._setbacks += now - self._narrowed_at >= 1
            self._window, self._narrowed_at, self._served = in_flight, now, 0
            return
        self._setbacks += now >= self.paused_until
        least = (0.25 if wait is None else 0.01) * 2 ** min(self._setbacks, 5)
        self._window, self._pause = math.inf, min(max(wait or 0, least), limits.PAUSE_SECONDS)
        self.pause(now, self._pause)

    def pause(self, now: float, seconds: float) -> None:
        self.paused_until = max(self.paused_until, now + min(seconds, limits.PAUSE_SECONDS))

    def _resume(self, now: float, pause: float) -> None:
        """Measure the rate only now, when the refusals of the calls before the pause are all in."""
        if admitted := [second for second in self._seconds if second.count > 0]:
            last = admitted[-1].at  # on a busy event loop, the refusals can come long after
            recent = [second for second in admitted if last - second.at <= max(pause, 1) + 0.5]
            seconds = min(self._refused_at, last + 1) - recent[0].at
            rate = sum(second.count for second in recent) / max(seconds, pause)
            is_settled = 0.8 < rate / self._rate < 1.25
            self._rate = rate
            self._regain = max(pause, _SETTLED_SECONDS if is_settled else _SEARCHING_SECONDS)
        self._seconds.clear()
        self.next_second(now)
        self._pause, self._started = None, 0
        self._resumed_at = self._started_at = now

    def _rate_at(self, now: float) -> float:
        seconds = max(now - self._resumed_at, self._started / self._rate)
        return self._rate * (_FIRST_SHARE + _growth(seconds / self._regain))

    def _window_at(self, now: float) -> float:
        """It widens with time too, or calls that hang would keep it shut."""
        if (window := self._window) == math.inf:
            return window
        seconds, rounds = self._widening(now), self._served / window
        return window * (1 + _growth(seconds / _SEARCHING_SECONDS)) + seconds + rounds + rounds**2

    def _widening(self, now: float) -> float:
        """The seconds since the window narrowed, which count for less after each setback."""
        return (now - self._narrowed_at) / 2.0 ** min(self._setbacks, 4)


def _growth(progress: float) -> float:
    """It makes up the first share when `progress` is 1, and then rises steeply."""
    return (1 - _FIRST_SHARE) * progress**4
