"""A spend account in memory."""

import heapq

import anyio

from checkrein.stores._interface import Balance


class Account:
    __slots__ = ("_held", "_holds", "_lapsing", "_spent")

    def __init__(self) -> None:
        self._spent = self._held = 0.0
        self._holds: dict[str, tuple[float, float]] = {}
        """By key: the amount, and when it lapses."""
        self._lapsing: list[tuple[float, str]] = []

    @property
    def is_blank(self) -> bool:
        return not (self._spent or self._holds)

    def reserve(self, key: str, amount: float, limit: float, seconds: float) -> Balance:
        now = anyio.current_time()
        while self._lapsing and self._lapsing[0][0] <= now:
            _, old = heapq.heappop(self._lapsing)
            if old in self._holds and self._holds[old][1] <= now:
                self.charge(old, self._holds[old][0])
        if key in self._holds:
            return Balance(True, self._spent, max(0.0, self._held - self._holds[key][0]))
        balance = Balance(
            self._spent + self._held + amount <= limit + 1e-9, self._spent, self._held
        )
        if balance.granted and amount:
            self._holds[key] = amount, now + seconds
            self._held += amount
            heapq.heappush(self._lapsing, (now + seconds, key))
        return balance

    def charge(self, key: str, cost: float) -> None:
        if key not in self._holds:
            return
        self._spent += cost
        self._held = max(0.0, self._held - self._holds.pop(key)[0])
        if len(self._lapsing) > 2 * len(self._holds):  # which also rids the sum of rounding
            self._lapsing = sorted((until, key) for key, (_, until) in self._holds.items())
            self._held = sum((amount for amount, _ in self._holds.values()), 0.0)
