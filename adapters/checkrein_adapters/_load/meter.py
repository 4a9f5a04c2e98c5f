"""Keeps the figures of one stage, in memory that does not grow with its length."""

import time
from collections import Counter
from collections.abc import Callable
from typing import Any

import anyio

from checkrein import Outcome, StopReason, events
from checkrein_adapters._load.histogram import Histogram, Spread
from checkrein_adapters._load.results import Sample, Stage
from checkrein_adapters._load.vitals import memory_mib

_TICK, _INTERVAL, _MOST_SAMPLES, _DETAIL_CHARS = 0.01, 0.5, 600, 300


class Meter:
    def __init__(self, usual: StopReason) -> None:
        self.began = anyio.current_time()
        self.started = self.refused = self.live = 0
        self.cancel_latency, self.deadline_overshoot = Histogram(), Histogram()
        self._usual = usual
        self._latency, self._lag, self._endings = Histogram(), Histogram(), Histogram()
        self._recent_latency, self._recent_lag = Histogram(), Histogram()
        self._reasons: Counter[str] = Counter()
        self._details: dict[str, str] = {}
        self._left_alone = self._unprovoked = self._failed_calls = self._tokens = self._peak = 0
        self._cost = 0.0
        self._waits, self._refusals = Histogram(), 0
        self._cpu = time.process_time()
        self._load: tuple[float, float, Spread | None] | None = None
        self._memory_before = self._memory_peak = memory_mib()
        self._samples: list[Sample] = []

    def enter(self) -> None:
        self.started += 1
        self.live += 1
        self._peak = max(self._peak, self.live)

    def refuse(self) -> None:
        """The runtime turned away a run that had entered."""
        self.started -= 1
        self.live -= 1
        self.refused += 1

    def end(self, outcome: Outcome[Any], due: float, *, provoked: bool) -> None:
        now, reason = anyio.current_time(), outcome.reason
        self.live -= 1
        self._endings.add(now - self.began)
        label = f"{reason} ({outcome.limit})" if outcome.limit else reason.value
        self._reasons[label] += 1
        self._details.setdefault(label, outcome.detail[:_DETAIL_CHARS])
        self._failed_calls += sum(message.failed for message in outcome.messages) * (not provoked)
        self._tokens += outcome.usage.tokens
        self._cost += outcome.usage.cost
        if waits := [event for event in outcome.trace if isinstance(event, events.ModelWaited)]:
            self._waits.add(sum(wait.seconds for wait in waits))
            self._refusals += sum(wait.rate_limited for wait in waits)
        if not provoked:
            self._left_alone += 1
            self._unprovoked += reason is not self._usual
            self._latency.add(now - due)
            self._recent_latency.add(now - due)

    def close_arrivals(self) -> None:
        """No more runs start. The quiet wait for the last ones must not dilute the figures."""
        self._load = self._so_far()

    def _so_far(self) -> tuple[float, float, Spread | None]:
        seconds, cpu = anyio.current_time() - self.began, time.process_time() - self._cpu
        return seconds, cpu, self._lag.spread()

    async def watch(self, show: Callable[[Sample], None]) -> None:
        """Time a tick every 10 ms. A tick that a stall swallowed counts too, as late as it is."""
        tick, kept_every = self.began + _TICK, 1
        last, last_ended, number = self.began, 0, 0
        while True:
            await anyio.sleep_until(tick)
            now = anyio.current_time()
            while tick <= now:
                self._lag.add(now - tick)
                self._recent_lag.add(now - tick)
                tick += _TICK
            if now - last < _INTERVAL:
                continue
            ended, memory = self._reasons.total(), memory_mib()
            self._memory_peak = max(self._memory_peak, memory)
            sample = Sample(
                round(now - self.began, 3),
                self.live,
                ended,
                round((ended - last_ended) / (now - last), 3),
                self._recent_latency.spread(),
                self._recent_lag.spread(),
                round(memory, 1),
            )
            self._recent_latency, self._recent_lag = Histogram(), Histogram()
            last, last_ended, number = now, ended, number + 1
            show(sample)
            if number % kept_every == 0:
                self._samples.append(sample)
            if len(self._samples) == _MOST_SAMPLES:
                self._samples, kept_every = self._samples[1::2], kept_every * 2

    def stage(self, rate: float | None, concurrency: int | None) -> Stage:
        loaded, cpu, lag = self._load or self._so_far()
        seconds, latency = anyio.current_time() - self.began, self._latency.spread()
        # By half time the first runs must have ended, or the second half is still the ramp.
        steady = latency is not None and 0 < latency.p50_ms / 1e3 < loaded / 2
        if steady:
            throughput = self._endings.between(loaded / 2, loaded) / (loaded / 2)
        else:
            throughput = self._reasons.total() / (seconds or 1)
            loaded, cpu, lag = self._so_far()
        return Stage(
            rate=rate,
            concurrency=concurrency,
            seconds=round(seconds, 3),
            started=self.started,
            refused=self.refused,
            unfinished=self.live,
            runs_per_second=round(throughput, 3),
            steady=steady,
            stop_reasons=dict(self._reasons.most_common()),
            details={reason: detail for reason, detail in self._details.items() if detail},
            unprovoked_percent=round(100 * self._unprovoked / (self._left_alone or 1), 3),
            failed_tool_calls=self._failed_calls,
            tokens=self._tokens,
            cost=round(self._cost, 6),
            latency=latency,
            cancel_latency=self.cancel_latency.spread(),
            deadline_overshoot=self.deadline_overshoot.spread(),
            loop_lag=lag,
            cpu_percent=round(100 * cpu / (loaded or 1), 1),
            peak_live=self._peak,
            memory_before_mib=round(self._memory_before, 1),
            memory_peak_mib=round(max(self._memory_peak, memory_mib()), 1),
            samples=self._samples,
            model_wait=self._waits.spread(),
            model_refusals=self._refusals,
        )
