"""What checkrein aims at, on stock asyncio. A ratio is taken within each round."""

import operator
from statistics import median
from typing import NamedTuple

from bench.field import CONTENDERS, DISTANT, DURABLE_PEERS, PEERS
from bench.results import Results

_HOLDS = {">=": operator.ge, "<=": operator.le, "<": operator.lt}


class Target(NamedTuple):
    workload: str
    title: str
    figure: str
    over: tuple[str, str] | None
    """The contender and figure that ours is divided by."""
    sign: str
    bound: float

    def values(self, results: Results) -> list[float]:
        ours = results.values(self.workload, "checkrein", self.figure)
        if self.over is None:
            return list(ours.values())
        theirs = results.values(self.workload, *self.over)
        return [value / theirs[turn] for turn, value in ours.items() if theirs.get(turn)]

    def is_met(self, values: list[float]) -> bool:
        return _HOLDS[self.sign](median(values), self.bound)


def _against(workload: str, what: str, figure: str, peer: str, sign: str, bound: float) -> Target:
    title = f"{what}, to {CONTENDERS[peer].title}"
    return Target(workload, title, figure, (peer, figure), sign, bound)


def _own(workload: str, title: str, figure: str, base: str, bound: float) -> Target:
    return Target(workload, title, figure, ("checkrein", base), "<=", bound)


TARGETS = [
    _against("W1", "throughput", "runs_per_cpu_s", "agno", ">=", 3),
    *(_against("W1", "throughput", "runs_per_cpu_s", peer, ">=", 10) for peer in DISTANT),
    _against("W2", "memory", "kib_per_run", "agno", "<=", 0.8),
    *(_against("W3", "time to cancel", "ms", peer, "<", 1) for peer in PEERS),
    *(_against("W4", f"a turn of {n}", f"us_per_turn_{n}", "agno", "<=", 0.2) for n in (20, 200)),
    _own("W4", "a turn of 2,000, to one of 20", "us_per_turn_2000", "us_per_turn_20", 1.25),
    Target("W5", "overshoot, p99 ms", "p99_ms", None, "<", 50),
    *(
        _against(workload, "throughput", "runs_per_cpu_s", peer, ">=", 3)
        for workload in ("http", "http-whole")
        for peer in PEERS
    ),
    Target("per-second", "% failed", "failed_percent", None, "<=", 0),
    Target("per-second", "refusals a run", "refusals_per_run", None, "<=", 1.2),
    Target("per-second", "time, to the ideal", "times_ideal", None, "<=", 1.5),
    Target("per-second", "another owner's run, s", "other_owner_s", None, "<=", 3),
    Target("at-once", "% failed", "failed_percent", None, "<=", 0),
    Target("at-once", "time, to the ideal", "times_ideal", None, "<=", 2),
    *(
        _against("durable", f"{what} of 200 turns", figure, peer, "<=", bound)
        for what, figure, bound in (("CPU", "ms_200", 0.25), ("bytes", "mb_200", 1))
        for peer in DURABLE_PEERS
    ),
    *(
        _own("durable", f"{what} a turn in 1,000, to 100", f"{key}_1000", f"{key}_100", 1.5)
        for what, key in (("CPU", "ms_a_turn"), ("bytes", "mb_a_turn"))
    ),
    Target("durable", "MB written with a 4 MB image", "mb_image", None, "<=", 25),
    _own("scale", "a run among 50,000, to 5,000", "us_per_run_50000", "us_per_run_5000", 1.5),
    Target("cancel", "time to take effect, p99 ms", "p99_ms", None, "<=", 10),
    *(
        _own("soak", f"peak {name}, last quarter to second", name, f"{name}_early", bound)
        for name, bound in {
            "memory_mib": 1.05,
            "tasks": 1.25,
            "threads": 1.25,
            "sockets": 1.25,
        }.items()
    ),
]
