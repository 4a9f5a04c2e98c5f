"""What a load test found. These structs are its JSON, so all but an addition needs a new format."""

from typing import Literal

from msgspec import Struct

from checkrein_adapters._load.histogram import Spread
from checkrein_adapters._load.settings import Settings


class Sample(Struct, frozen=True):
    """A moment of a stage. Rates and spreads cover the time since the sample before."""

    seconds: float
    live: int
    ended: int
    runs_per_second: float
    latency: Spread | None
    loop_lag: Spread | None
    memory_mib: float


class Stage(Struct, kw_only=True):
    """A stretch of the test at one rate or concurrency, until its last run has ended."""

    rate: float | None
    concurrency: int | None
    seconds: float
    started: int
    refused: int
    unfinished: int
    """Runs that were live when the test was interrupted."""
    runs_per_second: float
    steady: bool
    """Whether the throughput is that of the second half. If not, it covers the whole stage."""
    stop_reasons: dict[str, int]
    details: dict[str, str]
    """What the first run to stop for each reason said."""
    unprovoked_percent: float
    """Of the runs with no injected fault, those that did not end as the trial run did."""
    failed_tool_calls: int
    tokens: int
    cost: float
    latency: Spread | None
    cancel_latency: Spread | None
    deadline_overshoot: Spread | None
    loop_lag: Spread | None
    cpu_percent: float
    peak_live: int
    memory_before_mib: float
    memory_peak_mib: float
    samples: list[Sample]
    saturated: str | None = None
    """When stepping up, the sign that the host could not keep up."""
    model_wait: Spread | None = None
    """Of each run that waited under the model's rate limit, all its waits together."""
    model_refusals: int = 0
    """The refusals that runs waited out."""


class Results(Struct, kw_only=True):
    format: Literal[1] = 1
    agent: str
    model: str
    settings: Settings
    stages: list[Stage]
    interrupted: bool = False
    sustained_rate: float | None = None
    """When stepping up, the highest rate that held."""
    saturated_rate: float | None = None
    """And the lowest that did not."""
