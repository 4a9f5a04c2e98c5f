"""The workloads that the peers play too. `size` scales counts and times; 1 is the real thing."""

import gc
import time
from collections import Counter
from typing import Any

from msgspec.structs import replace

from bench import loops
from bench.contenders import Wire
from bench.field import Contender
from bench.script import (
    STREAMED_ANSWER,
    Play,
    Run,
    WrongAnswer,
    check,
    complete,
    complete_over_http,
)
from checkrein_adapters._load.script import Call, Latency, Script, Step
from checkrein_adapters._load.server import serving
from checkrein_adapters._load.vitals import count_tasks, memory_mib

Figures = dict[str, Any]
SERVED = Script(
    (
        Step(calls=(Call("lookup", {"key": "k1"}),)),
        Step(calls=(Call("lookup", {"key": "k2"}),), expect="value-k1"),
        Step(calls=(Call("lookup", {"key": "k3"}),), expect="value-k2"),
        Step(STREAMED_ANSWER, expect="value-k3"),
    ),
    Latency(0.02, 0.02),
)


def scaled(count: int, size: float) -> int:
    return max(2, round(count * size))


def percentile(values: list[float], percent: int) -> float:
    return sorted(values)[len(values) * percent // 100]


async def throughput(contender: Contender, size: float, **options: Any) -> Figures:
    """4 model turns and 3 tool calls a run, 100 runs in flight, for 3 s."""

    async def load(seconds: float) -> int:
        until, count = time.monotonic() + seconds, 0

        async def worker() -> None:
            nonlocal count
            while time.monotonic() < until or not count:
                await complete(play, Run())
                count += 1

        await loops.finish([loops.spawn(worker()) for _ in range(scaled(100, size))])
        return count

    async with contender.ready(**options) as play:
        await load(0.5 * size)
        wall, cpu = time.perf_counter(), time.process_time()
        count = await load(3 * size)
        return {
            "runs_per_cpu_s": count / (time.process_time() - cpu),
            "runs_per_s": count / (time.perf_counter() - wall),
            "runs": count,
        }


async def memory(contender: Contender, size: float) -> Figures:
    """2,000 runs parked in their second model call."""
    async with contender.ready() as play:
        runs = [Run(park_in="model") for _ in range(scaled(2_000, size))]
        gc.collect()
        before = memory_mib()
        tasks = await park(play, runs)
        gc.collect()
        grown = memory_mib() - before
        await release(runs, tasks)
    return {"kib_per_run": 1024 * grown / len(runs), "base_mib": before}


async def cancel(contender: Contender, size: float) -> Figures:
    """1,000 runs parked in a tool.

    The contender's own cancel gets 5 s, and then `task.cancel()` takes what is left. Only the last
    method used is timed.
    """
    async with contender.ready() as play:
        runs = [Run(park_in="tool") for _ in range(scaled(1_000, size))]
        pending = tasks = await park(play, runs)
        gc.collect()
        figures: Figures = {}
        native = [run.cancel for run in runs if run.cancel]
        for how, grace in ("native", 5), ("task.cancel", 30):
            if stops := native if how == "native" else [task.cancel for task in pending]:
                wall, cpu = time.perf_counter(), time.process_time()
                for stop in stops:
                    stop()
                pending = await loops.wait(pending, grace)
                figures["ms"] = (time.perf_counter() - wall) * 1e3
                figures["cpu_ms"] = (time.process_time() - cpu) * 1e3
                figures[f"returned_after_{how}"] = len(tasks) - len(pending)
        return figures | _aftermath(runs, tasks, "cancelled" if contender.is_ours else None)


async def long_run(contender: Contender, size: float) -> Figures:
    """One run at a time, of 20 and of 200 turns, for 1 s each. checkrein also plays 2,000."""
    figures: Figures = {}
    async with contender.ready() as play:
        for turns in (20, 200, 2_000) if contender.is_ours else (20, 200):
            gc.collect()
            start, count = time.process_time(), 0
            while (spent := time.process_time() - start) < size or not count:
                await complete(play, Run(turns))
                count += 1
            figures[f"us_per_turn_{turns}"] = spent / count / turns * 1e6
    return figures


async def deadline(contender: Contender, size: float) -> Figures:
    """1,000 runs at once, each with a hung tool and a 1 s deadline."""
    late: list[float] = []

    async def timed(run: Run) -> None:
        start = time.perf_counter()  # the run's own start, not when the batch was queued
        try:
            await complete(play, run)
        finally:
            late.append((time.perf_counter() - start - 1) * 1e3)

    async with contender.ready() as play:
        runs = [Run(park_in="tool", deadline=1) for _ in range(scaled(1_000, size))]
        gc.collect()
        tasks = [loops.spawn(timed(run)) for run in runs]
        await loops.wait(tasks, 30)
        aftermath = _aftermath(runs, tasks, "seconds" if contender.is_ours else None)
    check(min(late) > -5, "a run ended before its deadline")
    return {
        "p50_ms": percentile(late, 50),
        "p99_ms": percentile(late, 99),
        "worst_ms": max(late),
        "reached_tool": sum(run.tool_calls for run in runs),
    } | aftermath


async def over_http(contender: Contender, size: float, *, stream: bool = True) -> Figures:
    """1,000 runs at once, against a server in another process. Opening connections counts."""
    with serving(replace(SERVED, must_stream=stream)) as url:
        async with contender.ready(Wire(url, stream)) as play:
            runs = [Run() for _ in range(scaled(1_000, size))]
            gc.collect()
            wall, cpu = time.perf_counter(), time.process_time()
            await loops.finish([loops.spawn(complete_over_http(play, run)) for run in runs])
            return {
                "runs_per_cpu_s": len(runs) / (time.process_time() - cpu),
                "runs_per_s": len(runs) / (time.perf_counter() - wall),
            }


async def park(play: Play, runs: list[Run]) -> list[Any]:
    """Start the runs at once, and return their tasks when every one is parked."""
    tasks = [loops.spawn(complete(play, run)) for run in runs]
    while not all(run.gate for run in runs):
        check(not any(task.done() for task in tasks), "a run ended before it parked")
        await loops.sleep(0.05)
    return tasks


async def release(runs: list[Run], tasks: list[Any]) -> None:
    for run in runs:
        run.gate.set_result(None)
    await loops.finish(tasks)


def _aftermath(runs: list[Run], tasks: list[Any], expected: str | None) -> Figures:
    """Verify that interrupted runs ended, and say how, and what they left running."""

    def ending(task: Any) -> str:
        check(task.done(), "a run did not stop")
        if task.cancelled():
            return "CancelledError"
        error = task.exception()
        check(error is not None, "a run completed although its tool hangs")
        check(not isinstance(error, AssertionError), str(error))
        return str(error)[:40] if isinstance(error, WrongAnswer) else type(error).__name__

    endings = Counter(map(ending, tasks))
    check(expected is None or endings.keys() == {expected}, f"wrong stop reasons: {endings}")
    return {
        "endings": endings,
        "tools_left": sum(run.gate is not None and not run.gate.done() for run in runs),
        "tasks_left": count_tasks() - 1,
    }
