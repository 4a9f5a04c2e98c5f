"""Percentiles of any number of durations, in bounded memory."""

import math
from collections import Counter

from msgspec import Struct

_LEAST, _GROWTH = 1e-6, math.log(1.002)


class Spread(Struct, frozen=True):
    count: int
    p50_ms: float
    p99_ms: float
    max_ms: float


class Histogram:
    """Holds seconds to within 0.2%. Anything from a microsecond to a week takes 14,000 counters."""

    def __init__(self) -> None:
        self._counts: Counter[int] = Counter()
        self._most = 0.0

    def add(self, seconds: float) -> None:
        self._counts[_bucket(seconds)] += 1
        self._most = max(self._most, seconds)

    def between(self, low: float, high: float) -> int:
        buckets = range(_bucket(low), _bucket(high))
        return sum(count for bucket, count in self._counts.items() if bucket in buckets)

    def spread(self) -> Spread | None:
        if not self._counts:
            return None
        seconds = self._percentile(50), self._percentile(99), self._most
        return Spread(self._counts.total(), *(round(each * 1e3, 3) for each in seconds))

    def _percentile(self, percent: int) -> float:
        left = self._counts.total() * percent / 100
        for bucket in sorted(self._counts):
            if (left := left - self._counts[bucket]) <= 0:
                break
        return min(_LEAST * math.exp(bucket * _GROWTH), self._most)


def _bucket(seconds: float) -> int:
    return math.ceil(math.log(max(seconds, _LEAST) / _LEAST) / _GROWTH)
