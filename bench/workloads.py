"""What can be measured, and by whom."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import NamedTuple

from bench import compared, crowds, durable, limited
from bench.compared import Figures
from bench.field import DURABLE_PEERS, OURS, PEERS, Contender


class Workload(NamedTuple):
    title: str
    measure: Callable[[Contender, float], Awaitable[Figures]]
    columns: dict[str, str]
    """Figures and their headings. The first is the one that is charted."""
    contenders: tuple[str, ...] = (*OURS, *PEERS, "bare")
    rounds: int = 3
    distant_rounds: int = 1


async def _soak(contender: Contender, size: float) -> Figures:
    from bench.soak import soak  # it imports checkrein, which a peer's process must not carry

    return await soak(contender, size)


_RATE = {"runs_per_cpu_s": "runs per CPU-second"}
_DELAYS = {"p99_ms": "p99 ms", "p50_ms": "p50 ms", "worst_ms": "worst ms"}
_LIMITED = {
    "failed_percent": "% of runs that failed",
    "refusals_per_run": "refusals a run",
    "times_ideal": "times the ideal time, if none failed",
    "other_owner_s": "seconds for another owner's run",
}
WORKLOADS = {
    "W1": Workload("Throughput", compared.throughput, _RATE, rounds=5, distant_rounds=5),
    "W2": Workload("Memory", compared.memory, {"kib_per_run": "KiB per live run"}, rounds=1),
    "W3": Workload(
        "Cancelling 1,000 runs",
        compared.cancel,
        {
            "ms": "ms",
            "returned_after_native": "ended by its own cancel",
            "tools_left": "tools left running",
        },
    ),
    "W4": Workload(
        "Cost of a turn",
        compared.long_run,
        {f"us_per_turn_{n}": f"CPU µs, in a run of {n:,} turns" for n in (200, 20, 2_000)},
    ),
    "W5": Workload(
        "Overshoot of 1,000 deadlines",
        compared.deadline,
        _DELAYS | {"reached_tool": "reached the tool", "tools_left": "tools not yet unwound"},
    ),
    "http": Workload("Streaming over HTTP", compared.over_http, _RATE, OURS + PEERS, rounds=1),
    "http-whole": Workload(
        "Over HTTP, where only checkrein streams",
        partial(compared.over_http, stream=False),
        _RATE,
        OURS + PEERS,
        rounds=1,
    ),
    "per-second": Workload(
        "1,500 runs, 100 requests a second", limited.per_second, _LIMITED, OURS + PEERS, rounds=1
    ),
    "at-once": Workload(
        "1,000 runs, 20 requests at a time", limited.at_once, _LIMITED, OURS + PEERS, rounds=1
    ),
    "durable": Workload(
        "A durable run on SQLite",
        durable.measure,
        {
            f"{figure}_{case}": f"{unit}, {title}"
            for case, title in [*((n, f"{n} turns") for n in (200, 20, 4)), ("image", "an image")]
            for figure, unit in (("ms", "CPU ms"), ("mb", "MB"))
        },
        ("checkrein", *DURABLE_PEERS, "bare"),
    ),
    "scale": Workload(
        "Cost of a run in a crowd",
        crowds.scale,
        {f"us_per_run_{n}": f"CPU µs, among {n:,}" for n in (50_000, 5_000)}
        | {"mib_50000": "MiB with 50,000"},
        OURS,
        rounds=1,
    ),
    "cancel": Workload(
        "A cancel among 10,000 runs",
        crowds.cancel_in_crowd,
        _DELAYS | {"live": "live", "cycling": "taking turns", "cpu_percent": "CPU %"},
        OURS,
        rounds=1,
    ),
    "soak": Workload(
        "A million mixed runs",
        _soak,
        {"memory_mib": "MiB", "tasks": "tasks", "threads": "threads", "sockets": "sockets"},
        ("checkrein", "trio"),
        rounds=1,
    ),
}
DEFAULT = ("W1", "W2", "W3", "W4", "W5", "http", "durable", "per-second", "at-once")
