"""The kinds of run, and the callers who play them."""

import random
import threading
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import anyio

from checkrein import (
    Agent,
    Approve,
    Budget,
    Decline,
    NotResumable,
    Outcome,
    Run,
    Runtime,
    hooks,
)
from checkrein.stores import Store, StoreError
from checkrein_adapters.anthropic import AnthropicMessages
from checkrein_adapters.openai import OpenAIChat, OpenAIResponses
from soak import tools
from soak.tools import SECRET, append
from support import checked


@dataclass(frozen=True)
class Kind:
    name: str
    weight: int
    plan: str
    reasons: str
    """How it may end, unless the model or the store fails."""
    seconds: float = 90


_DECIDED = "completed escalated_to_person"
KINDS = (
    Kind("plain", 60, "read+block,pay,read", "completed"),
    Kind("insistent", 10, "pay,pay,pay,pay,pay,pay", "effect_already_applied"),
    Kind("failing", 10, "fail,fail,fail", "tool_failed"),
    Kind("cancelled", 40, "read+block,pay,hang", "cancelled", seconds=4),
    Kind("deadline", 20, "pay,hang+read", "budget_exhausted", seconds=0.7),
    Kind("late effect", 10, "pay_late,pay_late", "effect_unknown"),
    Kind("approval", 20, "read+pay_if_approved,pay_if_approved", _DECIDED),
    Kind("sub-agent", 20, "read+helper,block", _DECIDED),
    Kind("killed process", 1, "pay_and_be_killed,pay_and_be_killed", "effect_unknown"),
    Kind("hung process", 1, "hang_in_process", "tool_failed"),
)
DURABLE = Kind("durable", 0, "read,pay,block+read,pay,read", "completed effect_unknown")


def agents(url: str, *, durable: bool) -> list[Agent]:
    """One for each wire format."""
    made = []
    for kind in OpenAIChat, OpenAIResponses, AnthropicMessages:
        model = kind("mock", base_url=url, api_key=SECRET + "key" * 8, idle_timeout=1, retries=3)
        helper = Agent("helper", model=model, tools=tools.ALL)
        options = {"tools": [*tools.ALL, helper.as_tool()], "durable": durable}
        policy = [hooks.redact(SECRET + r"\d{4}")]
        made.append(Agent(f"{kind.__name__}-{durable}", model=model, hooks=policy, **options))
    return made


class Callers:
    """What grows with the number of runs goes to files, so that memory can level off."""

    def __init__(self, folder: Path) -> None:
        self.counts: Counter[str] = Counter()
        self._folder = folder

    async def play(self, runtime: Runtime, kind: Kind) -> None:
        release = threading.Event() if "process" not in kind.name else None
        run = await self._start(runtime, kind, release)
        if kind.name == "cancelled":
            finish = random.choice(["batch", "effects", "nothing"])
            threading.Timer(random.random() / 3, run.cancel, kwargs={"finish": finish}).start()
        with anyio.move_on_after(kind.seconds + 60) as patience:
            while (outcome := await self._watch(run)).pending:
                if not (run := await self._decide(runtime, outcome)):
                    await _give_up(runtime, outcome.run_id)
                    break
            else:
                self._ended(kind, outcome)
        if patience.cancelled_caught:
            self.problem(f"a run of the kind {kind.name!r} did not end")
        if release:
            await anyio.sleep(random.random() / 2)
            release.set()

    async def restart(self, durable: list[Agent], store: Store, *, last: bool = False) -> None:
        """One life of a host: it takes what the one before left, and leaves in mid-run."""
        async with Runtime(durable, store=store) as runtime:
            runs = await runtime.recover()
            self.counts["recovered"] += len(runs)
            for _ in range(0 if last else 3):
                runs.append(await self._start(runtime, DURABLE, None))
            with anyio.move_on_after(120 if last else random.random() / 3):
                for run in runs:
                    await run.wait()
        for run in runs:
            if "kept" not in (outcome := await run.wait()).detail:
                self._ended(DURABLE, outcome)
        self.counts["restarts"] += 1

    def problem(self, text: str) -> None:
        append(self._folder / "notes", f"problem: {text}")

    async def _start(self, runtime: Runtime, kind: Kind, deps: object) -> Run:
        agent = random.choice(list(runtime.agents.values()))
        prompt, budget = f"plan={kind.plan}; my key is {SECRET}0000", Budget(seconds=kind.seconds)
        run = await runtime.start(agent, prompt, deps=deps, budget=budget)
        append(self._folder / "started", run.id)
        return run

    async def _watch(self, run: Run) -> Outcome:
        async with run.events() as live:
            seen = [getattr(event, "text", "") async for event in live]
        outcome = checked(await run.wait())
        if SECRET in "".join(seen) + repr(outcome):
            self.problem(f"a secret is in the events or outcome of {run.id}")
        return outcome

    async def _decide(self, runtime: Runtime, paused: Outcome) -> Run | None:
        """Two people click at once."""
        verdict, resumed = Approve if random.random() < 0.8 else Decline, []
        if verdict is Approve:
            append(self._folder / "approved", paused.run_id)

        async def click(name: str) -> None:
            try:
                decisions = [verdict(call.id, by=name) for call in paused.pending]
                resumed.append(await runtime.resume(paused.run_id, *decisions))
            except (NotResumable, StoreError) as refusal:
                self.counts[f"refused decision: {getattr(refusal, 'why', 'store')}"] += 1

        async with anyio.create_task_group() as people:
            people.start_soon(click, "sam")
            people.start_soon(click, "kim")
        if len(resumed) > 1:
            self.problem(f"{paused.run_id} was resumed twice")
        return resumed[0] if resumed else None

    def _ended(self, kind: Kind, outcome: Outcome) -> None:
        self.counts[f"{kind.name}: {outcome.reason}"] += 1
        blamed = {"model_failed": "", "crashed": "store"}.get(outcome.reason)
        excused = blamed is not None and blamed in outcome.detail.lower()
        if outcome.reason not in kind.reasons.split() and not excused:
            self.problem(f"{kind.name} {outcome.run_id} ended {outcome.reason}: {outcome.detail}")


async def _give_up(runtime: Runtime, run_id: str) -> None:
    while True:
        with suppress(StoreError):
            await runtime.cancel(run_id)
            return
