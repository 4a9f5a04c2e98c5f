"""What a simulated model says, and how long it takes over it."""

import math
import random
from statistics import NormalDist
from typing import Any

from msgspec import Struct

_Z99 = NormalDist().inv_cdf(0.99)


class Call(Struct, frozen=True, forbid_unknown_fields=True):
    tool: str
    arguments: dict[str, Any] = {}


class Step(Struct, frozen=True):
    """One reply."""

    text: str = ""
    calls: tuple[Call, ...] = ()
    expect: str = ""
    """The loopback server refuses the request unless its last message holds this."""


class Latency(Struct, frozen=True):
    """A log-normal distribution of seconds, which is constant if the two are equal."""

    median: float
    p99: float

    def draw(self, chance: random.Random) -> float:
        if not 0 < self.median < self.p99:
            return self.median
        return self.median * chance.lognormvariate(0, math.log(self.p99 / self.median) / _Z99)


class Script(Struct, frozen=True):
    """A step for each turn. The last is the answer, given also whenever calls are forbidden."""

    steps: tuple[Step, ...]
    latency: Latency
    must_stream: bool = False
    """The loopback server refuses a request for a whole reply."""
    per_second: int | None = None
    """It admits so many requests in any second, and asks the others to wait a second."""
    at_once: int | None = None
    """It serves so many at a time, and refuses the others without saying for how long."""

    def place(self, turn: int, *, may_call: bool) -> int:
        """The index of the step to play. Turns count from 1."""
        return min(turn, len(self.steps)) - 1 if may_call else len(self.steps) - 1
