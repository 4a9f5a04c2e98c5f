"""Starts runs at a fixed rate or concurrency, and steps the rate up until the host saturates."""

import math
from collections.abc import Callable
from functools import partial

import anyio
from anyio.abc import TaskGroup

from checkrein_adapters._load.meter import Meter
from checkrein_adapters._load.player import Player, Trial
from checkrein_adapters._load.results import Results, Sample, Stage

_DOUBLINGS, _HALVINGS = 15, 2
_LAG_MS, _SLOWDOWN, _SLACK_MS, _MORE_FAILURES, _SHORTFALL = 100, 1.5, 50, 10, 0.8


class Driver:
    """Adds each stage to `results` as it ends, also if it is cancelled."""

    def __init__(
        self,
        player: Player,
        trial: Trial,
        results: Results,
        show: Callable[[float | None, Sample], None],
    ) -> None:
        self._player, self._trial, self._results, self._show = player, trial, results, show
        self._settings = results.settings
        self._left = self._settings.runs or math.inf

    async def drive(self) -> None:
        rate = self._settings.rate
        if rate is None or not self._settings.step_up:
            await self._stage(rate)
            return
        for _ in range(_DOUBLINGS):
            if not await self._holds(rate):
                break
            rate *= 2
        for _ in range(_HALVINGS):
            low, high = self._results.sustained_rate, self._results.saturated_rate
            if low and high and self._left:
                await self._holds((low + high) / 2)

    async def _holds(self, rate: float) -> bool:
        stage = await self._stage(rate)
        stage.saturated = _sign_of_saturation(stage, self._results.stages[0])
        if stage.saturated:
            self._results.saturated_rate = rate
        elif self._left:  # a stage that `runs` cut short proves nothing
            self._results.sustained_rate = rate
        return bool(self._left) and not stage.saturated

    async def _stage(self, rate: float | None) -> Stage:
        meter = Meter(self._trial.outcome.reason)
        try:
            async with anyio.create_task_group() as watching:
                watching.start_soon(meter.watch, partial(self._show, rate))
                async with anyio.create_task_group() as runs:
                    if rate is None:
                        await self._keep_live(meter, runs)
                    else:
                        await self._arrive(meter, runs, rate)
                    meter.close_arrivals()
                watching.cancel_scope.cancel()
        finally:
            self._results.stages.append(meter.stage(rate, self._settings.concurrency))
        return self._results.stages[-1]

    async def _arrive(self, meter: Meter, runs: TaskGroup, rate: float) -> None:
        """On a schedule that does not wait for the host. What it has no room for is refused."""
        number, total = 0, math.ceil(rate * self._settings.seconds)
        while number < total and self._left:
            await anyio.sleep_until(meter.began + number / rate)
            due = min(total, max(number + 1, int((anyio.current_time() - meter.began) * rate) + 1))
            wanted = int(min(due - number, self._left))
            taken = min(wanted, self._settings.max_running - meter.live)
            for each in range(number, number + taken):
                meter.enter()
                runs.start_soon(self._player.play, meter, self._trial, meter.began + each / rate)
            meter.refused += wanted - taken
            self._left -= taken
            number = due

    async def _keep_live(self, meter: Meter, runs: TaskGroup) -> None:
        """The first runs start over the length of one, so that they do not all move in step."""
        count, seconds = self._settings.concurrency or 1, self._settings.seconds
        ramp, all_started = min(self._trial.seconds, seconds / 4), anyio.Event()

        async def one_after_another(delay: float) -> None:
            await anyio.sleep(delay)
            while self._left and (now := anyio.current_time()) < meter.began + seconds:
                self._left -= 1
                if not self._left:
                    all_started.set()
                meter.enter()
                await self._player.play(meter, self._trial, now)
                await anyio.lowlevel.checkpoint()

        for number in range(int(min(count, self._left))):
            runs.start_soon(one_after_another, ramp * number / count)
        with anyio.CancelScope(deadline=meter.began + seconds):
            await all_started.wait()


def _sign_of_saturation(stage: Stage, first: Stage) -> str | None:
    if stage.refused:
        return "runs were refused"
    if stage.loop_lag and stage.loop_lag.p99_ms > _LAG_MS:
        return "the event loop lagged"
    if stage.unprovoked_percent > first.unprovoked_percent + _MORE_FAILURES:
        return "more runs failed"
    if (now := stage.latency) and (then := first.latency):  # noqa: SIM102
        if now.p50_ms > then.p50_ms * _SLOWDOWN + _SLACK_MS:
            return "latency rose"
    # Below a few hundred runs, chance alone can cause a shortfall.
    if (
        stage.steady
        and stage.started >= 200
        and stage.runs_per_second < _SHORTFALL * (stage.rate or 0)
    ):
        return "throughput fell short"
    return None
