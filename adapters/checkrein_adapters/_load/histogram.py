"""The durations of a load test."""

import math

from msgspec import Struct

from checkrein_adapters._percentiles import Percentiles

_LEAST, _GROWTH = 1e-6, math.log(1.002)


class Spread(Struct, frozen=True):
    count: int
    p50_ms: float
    p99_ms: float
    max_ms: float


class Histogram(Percentiles):
    """Holds seconds to within 0.2%. Anything from a microsecond to a week takes 14,000 counters."""

    def __init__(self) -> None:
        super().__init__(_round_up)

    def between(self, low: float, high: float) -> int:
        low, high = _round_up(low), _round_up(high)
        return sum(count for seconds, count in self._counts.items() if low <= seconds < high)

    def spread(self) -> Spread | None:
        if not self._counts:
            return None
        seconds = self.percentile(50), self.percentile(99), self.highest
        return Spread(self._counts.total(), *(round(each * 1e3, 3) for each in seconds))


def _round_up(seconds: float) -> float:
    steps = math.ceil(math.log(max(seconds, _LEAST) / _LEAST) / _GROWTH)
    return _LEAST * math.exp(steps * _GROWTH)
