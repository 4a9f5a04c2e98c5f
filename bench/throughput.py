"""Runs per CPU-second: 4 model turns and 3 tool calls a run, 100 in flight, every control on.

Usage: python bench/throughput.py
"""

import statistics
import time

import anyio
from anyio.lowlevel import checkpoint

from checkrein import Agent, Runtime, Store, hooks
from checkrein.models import ModelRequest, RawCall
from checkrein.testing import ScriptedModel, call

IN_FLIGHT, ROUNDS, SECONDS = 100, 5, 2.0


async def script(request: ModelRequest) -> RawCall | str:
    await checkpoint()
    return call("lookup", key=f"k{request.turn}") if request.turn < 4 else "done"


async def lookup(key: str) -> dict[str, str]:
    """Look up a key."""
    await checkpoint()
    return {"key": key, "value": f"value-{key}"}


AGENT = Agent("bench", model=ScriptedModel(script), tools=[lookup], hooks=[hooks.deny("forbidden")])


async def measure(store: Store | None = None) -> tuple[float, float]:
    """Runs per CPU-second, and per second on the clock."""
    count = 0

    async def worker() -> None:
        nonlocal count
        while time.monotonic() < began + SECONDS:
            outcome = await runtime.run(AGENT, "go")
            assert (outcome.output, outcome.usage.tool_calls, outcome.persisted) == (
                "done",
                3,
                True,
            )
            count += 1

    async with Runtime(store=store) as runtime, anyio.create_task_group() as group:
        began, cpu = time.monotonic(), time.process_time()
        for _ in range(IN_FLIGHT):
            group.start_soon(worker)
    return count / (time.process_time() - cpu), count / (time.monotonic() - began)


if __name__ == "__main__":
    for backend in "asyncio", "trio":
        rate = statistics.median(anyio.run(measure, backend=backend)[0] for _ in range(ROUNDS))
        print(f"{backend}: {rate:,.0f} runs per CPU-second (median of {ROUNDS})")
