"""Percentiles of any number of amounts, in bounded memory."""

import math
from collections import Counter
from collections.abc import Callable


class Percentiles:
    """Counts amounts as `round_up` leaves them, so that sets the precision and the memory."""

    def __init__(self, round_up: Callable[[float], float]) -> None:
        self._round_up = round_up
        self._counts: Counter[float] = Counter()
        self.highest = 0.0

    def add(self, amount: float) -> None:
        self._counts[self._round_up(amount)] += 1
        self.highest = max(self.highest, amount)

    def percentile(self, percent: int) -> float:
        """By nearest rank. There must be an amount."""
        left = math.ceil(self._counts.total() * percent / 100)
        for amount in sorted(self._counts):
            if (left := left - self._counts[amount]) <= 0:
                break
        return min(amount, self.highest)
