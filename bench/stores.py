"""What the SQLite store costs: throughput, and a host's memory and speed with many paused runs.

Usage: python bench/stores.py [DIRECTORY]    (on the disk to measure; by default a temporary one)
"""

import multiprocessing
import statistics
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import anyio
import psutil
from throughput import ROUNDS, measure

from checkrein import Agent, Approve, Runtime, StopReason, tool
from checkrein.testing import ScriptedModel, call
from checkrein_adapters.sqlite import SQLiteStore

SIZES, SAMPLES, IN_FLIGHT = (1_000, 100_000), 100, 500


@tool(approval=True)
async def submit(order: str) -> str:
    """Submit an order."""
    return order


AGENT = Agent("bench", model=ScriptedModel([call("submit", order="one"), "done"]), tools=[submit])


def compare_throughput(directory: Path, backend: str) -> None:
    rounds = []
    for number in range(ROUNDS):
        store = SQLiteStore(directory / f"{backend}-{number}.db")
        rounds.append([anyio.run(measure, each, backend=backend) for each in (None, store)])
    for place, unit in enumerate(["CPU-second", "second"]):
        plain, stored = (statistics.median(r[side][place] for r in rounds) for side in (0, 1))
        ratios = sorted(second[place] / first[place] for first, second in rounds)
        print(
            f"{backend}: {plain:,.0f} runs per {unit} without a store, {stored:,.0f} with SQLite; "
            f"ratio {statistics.median(ratios):.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f})"
        )


async def pause(path: Path, count: int) -> None:
    numbers = iter(range(count))

    async def worker() -> None:
        for number in numbers:
            outcome = await runtime.run(AGENT, "go", run_id=f"run-{number}")
            assert (outcome.reason, outcome.persisted) == (StopReason.AWAITING_APPROVAL, True)

    async with Runtime(store=SQLiteStore(path)) as runtime, anyio.create_task_group() as group:
        for _ in range(IN_FLIGHT):
            group.start_soon(worker)


async def milliseconds(action: Callable[[int], Awaitable[object]]) -> float:
    times = []
    for number in range(SAMPLES):
        began = time.perf_counter()
        await action(number)
        times.append(time.perf_counter() - began)
    return 1000 * statistics.median(times)


async def host(path: Path, count: int) -> str:
    store = SQLiteStore(path)
    async with Runtime([AGENT], store=store) as runtime:
        run_ids = [f"run-{number}" for number in range(0, count, count // SAMPLES)]
        paused = [await runtime.outcome(run_id) for run_id in run_ids]

        async def resume(number: int) -> None:
            approval = Approve(paused[number].pending[0].id, by="bench")
            outcome = await (await runtime.resume(run_ids[number], approval)).wait()
            assert outcome.reason is StopReason.COMPLETED

        listing = await milliseconds(lambda _: store.runs(status="paused"))
        resuming = await milliseconds(resume)
        memory = psutil.Process().memory_info().rss
    return (
        f"{count:,} paused runs: host {memory / 2**20:.0f} MiB, list 100 in {listing:.2f} ms, "
        f"resume one to its end in {resuming:.2f} ms, file {path.stat().st_size / 2**20:.0f} MiB"
    )


def in_new_process(function: Callable[..., Awaitable[object]], *arguments: object) -> object:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(anyio.run, function, *arguments).result()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(dir=sys.argv[1] if sys.argv[1:] else None) as name:
        for backend in "asyncio", "trio":
            compare_throughput(Path(name), backend)
        for size in SIZES:
            in_new_process(pause, Path(name, f"{size}.db"), size)
        for size in SIZES:
            print(in_new_process(host, Path(name, f"{size}.db"), size))
