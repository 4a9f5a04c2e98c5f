"""Peak memory of `Runtime.map`: `python -m bench.mapping 10000`, and `--all-at-once` to compare."""

import argparse
import resource

import anyio

from checkrein import Agent, Runtime
from checkrein.testing import ScriptedModel


async def _complete(count: int, all_at_once: bool) -> int:
    agent = Agent("echo", model=ScriptedModel(["ok"]))
    prompts = (f"{number} {'x' * 10_000}" for number in range(count))
    async with Runtime(max_running=count) as runtime:
        if all_at_once:
            runs = [await runtime.start(agent, prompt) for prompt in prompts]
            return sum([(await run.wait()).reason == "completed" for run in runs])
        async with runtime.map(agent, prompts) as results:
            return sum([outcome.reason == "completed" async for _, outcome in results])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompts", type=int)
    parser.add_argument("--all-at-once", action="store_true")
    options = parser.parse_args()
    completed = anyio.run(_complete, options.prompts, options.all_at_once)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024  # Linux counts KiB
    print(f"{completed} runs completed, peak {peak:.0f} MiB")
