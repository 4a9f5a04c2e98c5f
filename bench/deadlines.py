"""How late outcomes are when 1,000 runs with hung tools reach their deadline together.

Usage: python bench/deadlines.py
"""

import statistics
import time

import anyio

from checkrein import Agent, Budget, Runtime
from checkrein.testing import ScriptedModel, call

RUNS, ROUNDS, SECONDS = 1_000, 15, 1.0


async def hang() -> None:
    await anyio.sleep_forever()


AGENT = Agent(
    "bench", model=ScriptedModel([call("hang")]), tools=[hang], budget=Budget(seconds=SECONDS)
)


async def latest_outcome() -> float:
    late: list[float] = []

    async def one() -> None:
        began = time.perf_counter()
        outcome = await runtime.run(AGENT, "go")
        late.append(time.perf_counter() - began - SECONDS)
        assert outcome.limit == "seconds"

    async with Runtime() as runtime, anyio.create_task_group() as group:
        for _ in range(RUNS):
            group.start_soon(one)
    return max(late) * 1e3


if __name__ == "__main__":
    for backend in "asyncio", "trio":
        worst = [anyio.run(latest_outcome, backend=backend) for _ in range(ROUNDS)]
        print(
            f"{backend}: the latest of {RUNS} outcomes was {statistics.median(worst):.0f} ms late "
            f"(median of {ROUNDS} rounds; worst {max(worst):.0f} ms)"
        )
