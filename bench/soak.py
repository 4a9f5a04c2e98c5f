"""A million mixed runs, to see whether memory, tasks, threads and sockets level off."""

import time
from collections import Counter
from typing import Any

import anyio
import msgspec

from bench import loops
from bench.compared import SERVED, Figures, scaled
from bench.contenders import Wire
from bench.contenders.checkrein import model_for
from bench.field import Contender
from bench.script import ANSWER, PROMPT, STREAMED_ANSWER, check
from checkrein import Agent, Approve, Budget, Context, Outcome, Runtime, hooks, tool
from checkrein.models import ModelError
from checkrein.testing import ScriptedModel, call
from checkrein_adapters._load.server import serving
from checkrein_adapters._load.vitals import Vitals

_IN_FLIGHT, _SAMPLES = 200, 100
_MIX = {
    # kind: (runs in every 50, stop reason)
    "success": (25, "completed"),
    "tool fails": (3, "tool_failed"),
    "model fails": (3, "model_failed"),
    "cancel": (4, "cancelled"),
    "pause": (4, "completed"),
    "deadline": (3, "budget_exhausted"),
    "thread": (4, "completed"),
    "http": (3, "completed"),
    "http cancel": (1, "cancelled"),
}


async def lookup(key: str) -> str:
    return f"value-{key}"


async def broken() -> None:
    raise ConnectionError("down")


async def hang(ctx: Context[Any]) -> None:
    ctx.deps.set()
    await anyio.sleep_forever()


def block() -> None:
    time.sleep(0.001)


@tool(effect=True, approval=True)
async def submit() -> str:
    return "submitted"


def _agents(url: str) -> dict[str, Agent]:
    scripts: dict[str, list[Any]] = {
        "success": [*(call("lookup", key=f"k{n}") for n in (1, 2, 3)), ANSWER],
        "tool fails": [call("broken")],
        "model fails": [call("lookup", key="k1"), ModelError("refused")],
        "cancel": [call("hang")],
        "pause": [call("submit"), ANSWER],
        "deadline": [call("hang")],
        "thread": [call("block"), ANSWER],
    }
    remote = model_for(Wire(url, stream=True))
    return {
        kind: Agent(
            kind,
            model=ScriptedModel(scripts[kind]) if kind in scripts else remote,
            tools=[lookup, broken, hang, block, submit],
            hooks=[hooks.deny("forbidden")],
            budget=Budget(seconds=0.2 if kind == "deadline" else 600),
        )
        for kind in _MIX
    }


async def _play(runtime: Runtime, agent: Agent) -> Outcome:
    hanging = anyio.Event()
    run = await runtime.start(agent, PROMPT, deps=hanging)
    if agent.name == "cancel":
        await hanging.wait()
        run.cancel()
    elif agent.name == "http cancel":
        await anyio.sleep(SERVED.latency.median / 2)
        run.cancel()
    elif agent.name == "pause":
        (pending,) = (await run.wait()).pending
        run = await runtime.resume(run.id, Approve(pending.id, by="bench"))
    return await run.wait()


async def soak(contender: Contender, size: float) -> Figures:
    """200 runs in flight. A figure is the last quarter's peak, and `_early` the second's."""
    total = scaled(1_000_000, size)
    numbers, every = iter(range(total)), max(1, total // _SAMPLES)
    kinds = [kind for kind, (share, _) in _MIX.items() for _ in range(share)]
    samples: list[dict[str, float]] = []
    played: Counter[str] = Counter()

    async def worker() -> None:
        for number in numbers:
            kind = kinds[number * 7 % len(kinds)]
            outcome = await _play(runtime, agents[kind])
            check(outcome.reason == _MIX[kind][1], f"{kind}: {outcome.reason}: {outcome.detail}")
            if outcome.reason == "completed":
                check(outcome.output in (ANSWER, STREAMED_ANSWER), f"{kind}: wrong answer")
            played[kind] += 1
            if (done := played.total()) % every == 0:
                samples.append({"runs": done} | msgspec.structs.asdict(Vitals.now()))

    with serving(SERVED) as url:
        agents = _agents(url)
        async with Runtime(agents.values()) as runtime:
            await loops.finish([loops.spawn(worker()) for _ in range(_IN_FLIGHT)])
    figures: Figures = {"played": played, "samples": samples}
    quarter = max(1, len(samples) // 4)
    for name in Vitals.__struct_fields__:
        values = [sample[name] for sample in samples]
        figures[name] = max(values[-quarter:])
        figures[f"{name}_early"] = max(values[quarter : 2 * quarter])
    return figures
