"""checkrein alone, with very many live runs."""

import gc
import random
import time
from dataclasses import dataclass, field
from typing import Any

from bench import loops
from bench.compared import Figures, park, percentile, release, scaled
from bench.field import Contender
from bench.script import MAX_TURNS, Play, Run, WrongAnswer, check, complete
from checkrein_adapters._load.vitals import memory_mib

_LATENCY = 1.0
_CANCELS_PER_SECOND = 100


async def scale(contender: Contender, size: float) -> Figures:
    """The CPU of a whole run, with 5,000 and with 50,000 all parked at once on the way."""
    figures: Figures = {}
    async with contender.ready(max_running=100_000) as play:
        for live, waves in (5_000, 4), (50_000, 1):
            count = scaled(live, size)
            gc.collect()
            cpu = time.process_time()
            for _ in range(waves):
                runs = [Run(park_in="model") for _ in range(count)]
                tasks = await park(play, runs)
                figures[f"mib_{live}"] = memory_mib()
                await release(runs, tasks)
            figures[f"us_per_run_{live}"] = (time.process_time() - cpu) / count / waves * 1e6
    return figures


@dataclass(slots=True)
class _Seat(Run):
    """A long run whose model takes 1 s, or never answers once the crowd has no place for it."""

    crowd: Any = None
    number: int = 0
    phase: float = field(default_factory=random.random)
    cancel_due: float | None = None

    async def pause(self, park: bool) -> None:
        if self.model_calls == self.tool_calls:  # in the tool
            await loops.sleep(0)
        elif self.number < self.crowd.cycling:
            # Each keeps a phase of its own. Else those that were once delayed together would stay
            # together, and saturate the host for a part of every second.
            late = (time.perf_counter() - self.phase + 0.01) % _LATENCY - 0.01  # or a little early
            await loops.sleep(_LATENCY - late)
            self.crowd.turns += 1
        else:
            await loops.future()


class _Crowd:
    """Keeps a number of runs live, by replacing each one that is cancelled."""

    def __init__(self, play: Play, live: int, cycling: int) -> None:
        self.cycling, self.turns = cycling, 0
        self.delays: list[float] = []
        self.seats: dict[int, _Seat] = {}
        self._play, self._open = play, True
        self._tasks = [loops.spawn(self._occupy(number)) for number in range(live)]

    async def _occupy(self, number: int) -> None:
        while self._open:
            seat = self.seats[number] = _Seat(MAX_TURNS, crowd=self, number=number)
            try:
                await complete(self._play, seat)
            except WrongAnswer as ending:
                check(str(ending) == "cancelled", f"a run ended as {ending}")
            if seat.cancel_due is not None:
                self.delays.append((time.perf_counter() - seat.cancel_due) * 1e3)

    async def settle(self, seconds: float) -> None:
        while len(self.seats) < len(self._tasks) or not all(s.cancel for s in self.seats.values()):
            await loops.sleep(0.1)
        await loops.sleep(seconds)

    async def close(self) -> None:
        self._open = False
        while running := await loops.wait(self._tasks, 0.01):
            for seat in self.seats.values():
                if seat.cancel:
                    seat.cancel()
            await loops.wait(running, 1)
        await loops.finish(self._tasks)


async def cancel_in_crowd(contender: Contender, size: float) -> Figures:
    """Cancels among 10,000 live runs whose model takes 1 s, with the host at half its capacity.

    Capacity is the turns per CPU-second measured with all 10,000 taking turns. Then as many runs
    take turns as need half of that, and the rest stay live in a model call that does not end. If
    10,000 are too few for it, there are more. Cancels go to random runs on a fixed schedule, and
    each is timed from when it was due until its run's outcome has reached the caller.
    """
    live = scaled(10_000, size)
    async with contender.ready(max_running=1_000_000) as play:
        crowd = _Crowd(play, live, live)
        await crowd.settle(2 * size)
        turns, cpu = crowd.turns, time.process_time()
        await loops.sleep(max(5 * size, _LATENCY))
        capacity = (crowd.turns - turns) / (time.process_time() - cpu)
        await crowd.close()

        cycling = round(capacity / 2 * _LATENCY * size)
        live = max(live, cycling)
        crowd = _Crowd(play, live, cycling)
        await crowd.settle(3 * size)
        turns, cpu, start = crowd.turns, time.process_time(), time.perf_counter()
        for number in range(count := scaled(2_000, size)):
            due = start + number / _CANCELS_PER_SECOND
            if (early := due - time.perf_counter()) > 0:
                await loops.sleep(early)
            while (seat := crowd.seats[random.randrange(live)]).cancel_due or not seat.cancel:
                await loops.sleep(0)
            seat.cancel_due = min(due, time.perf_counter())  # a timer can fire early
            seat.cancel()
        seconds = time.perf_counter() - start
        busy, rate = (time.process_time() - cpu) / seconds, (crowd.turns - turns) / seconds
        while len(crowd.delays) < count:
            check(time.perf_counter() < start + seconds + 30, "a cancel had no effect")
            await loops.sleep(0.01)
        await crowd.close()
    return {
        "p50_ms": percentile(crowd.delays, 50),
        "p99_ms": percentile(crowd.delays, 99),
        "worst_ms": max(crowd.delays),
        "live": live,
        "cycling": cycling,
        "capacity_turns_per_s": capacity,
        "turns_per_s": rate,
        "cpu_percent": 100 * busy,
    }
