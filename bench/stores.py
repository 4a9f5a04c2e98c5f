"""What the SQLite store costs: writes, throughput, and a host with many paused runs.

Usage: python -m bench.stores [--help]
"""

import argparse
import multiprocessing
import statistics
import tempfile
import time
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import anyio

from bench import loops
from bench.compared import Figures, scaled, throughput
from bench.field import CONTENDERS
from checkrein import Agent, Approve, Runtime, StopReason, tool
from checkrein.stores import Receipt, Write
from checkrein.testing import ScriptedModel, call
from checkrein_adapters._load.vitals import memory_mib
from checkrein_adapters.sqlite import SQLiteStore

SIZES, SAMPLES, IN_FLIGHT, ROUNDS = (1_000, 100_000), 100, 500, 5


@tool(approval=True)
async def submit(order: str) -> str:
    """Submit an order."""
    return order


AGENT = Agent("bench", model=ScriptedModel([call("submit", order="one"), "done"]), tools=[submit])


class CountingStore(SQLiteStore):
    parts = SQLiteStore.parts
    writes = batches = 0

    async def write(self, writes: Sequence[Write]) -> list[Receipt]:
        self.writes += len(writes)
        self.batches += 1
        return await super().write(writes)


async def count_writes(path: Path, at_once: int) -> None:
    """Each run has 4 turns and 3 tool calls."""

    async def act(key: int) -> None:
        await anyio.sleep(0)

    async def see_through(agent: Agent) -> None:
        outcome = await runtime.run(agent, "go")
        while outcome.pending:
            approval = Approve(outcome.pending[0].id, by="bench")
            outcome = await (await runtime.resume(outcome.run_id, approval)).wait()
        assert (outcome.output, outcome.usage.tool_calls, outcome.persisted) == ("done", 3, True)

    model = ScriptedModel([*(call("act", key=key) for key in range(3)), "done"])
    for agent in (
        Agent("plain", model=model, tools=[act]),
        Agent("durable", model=model, tools=[act], durable=True),
        Agent("3 effects", model=model, tools=[tool(act, effect=True)]),
        Agent("3 approved effects", model=model, tools=[tool(act, effect=True, approval=True)]),
    ):
        store = CountingStore(path)
        async with Runtime(store=store) as runtime, anyio.create_task_group() as group:
            for _ in range(at_once):
                group.start_soon(see_through, agent)
        print(
            f"{agent.name}, {at_once} at once: {store.writes / at_once:.1f} writes a run, "
            f"in {store.batches / at_once:.2f} batches",
            flush=True,
        )


def one_round(name: str, path: Path | None, size: float) -> Figures:
    contender, store = CONTENDERS[name], path and SQLiteStore(path)
    return loops.run(contender.loop, partial(throughput, contender, size, store=store))


def compare_throughput(directory: Path, name: str, size: float, count: int) -> None:
    rounds = [
        [
            in_new_process(one_round, name, path, size)
            for path in (None, directory / f"{name}{n}.db")
        ]
        for n in range(count)
    ]
    for key, unit in ("runs_per_cpu_s", "CPU-second"), ("runs_per_s", "second"):
        plain, stored = (statistics.median(r[side][key] for r in rounds) for side in (0, 1))
        ratios = sorted(second[key] / first[key] for first, second in rounds)
        print(
            f"{CONTENDERS[name].loop}: {plain:,.0f} runs per {unit} without a store, "
            f"{stored:,.0f} with SQLite; "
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
        memory = memory_mib()
    return (
        f"{count:,} paused runs: host {memory:.0f} MiB, list 100 in {listing:.2f} ms, "
        f"resume one to its end in {resuming:.2f} ms, file {path.stat().st_size / 2**20:.0f} MiB"
    )


def in_new_process(function: Callable[..., Any], *arguments: object) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.stores", description=__doc__.split("\n")[0])
    parser.add_argument("--directory", help="on the disk to measure; default: a temporary one")
    parser.add_argument("--rounds", type=int, default=ROUNDS)
    parser.add_argument("--size", type=float, default=1, help="scales counts and times")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=options.directory) as name:
        directory = Path(name)
        for at_once in 1, scaled(100, options.size):
            anyio.run(count_writes, directory / "writes.db", at_once)
        for contender in "checkrein", "trio":
            compare_throughput(directory, contender, options.size, options.rounds)
        counts = sorted({max(SAMPLES, scaled(count, options.size)) for count in SIZES})
        for count in counts:
            in_new_process(anyio.run, pause, directory / f"{count}.db", count)
        for count in counts:
            print(in_new_process(anyio.run, host, directory / f"{count}.db", count))


if __name__ == "__main__":
    main()
