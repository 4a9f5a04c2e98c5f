"""A PostgreSQL cluster of this test's own crashes and restarts under load."""
# ruff: noqa: F811

import itertools
from collections import Counter
from contextlib import suppress

import anyio
import pytest

from checkrein import Agent, Context, Runtime, tool
from checkrein.stores import StoreError
from checkrein.testing import ScriptedModel, call
from checkrein_adapters.postgres import PostgresStore
from outages import cluster  # noqa: F401

pytestmark = pytest.mark.anyio


async def until(condition):
    with anyio.fail_after(60):
        while not condition():
            await anyio.sleep(0.01)


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_nothing_acknowledged_is_lost(cluster):
    url, crash, numbers = cluster.url, cluster.crash, itertools.count()
    paid, outcomes, refusals, charged = Counter(), [], [], Counter()

    @tool(effect=True)
    async def pay(ctx: Context) -> str:
        paid[ctx.run_id] += 1
        return "paid"

    agent = Agent("payer", model=ScriptedModel([call("pay"), "done"]), tools=[pay], durable=True)

    async def load():
        while not enough.is_set():
            try:
                outcomes.append(await runtime.run(agent, "go"))
                charged["tried"] += 1
                await store.reserve("account", key := str(next(numbers)), 1, 1e9, 3600)
                await store.charge("account", key, 1)
                charged["acknowledged"] += 1
            except StoreError as error:
                refusals.append(error)
                await anyio.sleep(0.05)

    store, enough = PostgresStore(url, key="k" * 16), anyio.Event()
    async with Runtime([agent], store=store) as runtime, anyio.create_task_group() as group:
        for _ in range(30):
            group.start_soon(load)
        heads = []
        for action in crash, crash, enough.set:
            goal = charged["acknowledged"] + 100
            await until(lambda goal=goal: charged["acknowledged"] > goal)
            with suppress(StoreError):
                heads.append(await store.head())
            await anyio.to_thread.run_sync(action) if action is crash else action()

    assert refusals and heads
    async with Runtime([agent], store=store) as runtime:
        for run in await runtime.recover():
            await run.wait()
        assert await store.runs(status="running") == []
        for outcome in outcomes:
            stored = await runtime.outcome(outcome.run_id)
            if outcome.persisted:
                assert (stored.reason, stored.effects) == (outcome.reason, outcome.effects)
                assert len(await store.events(outcome.run_id)) == len(outcome.trace)
        for run_id, times in paid.items():
            assert (times, len(await store.effects(run_id))) == (1, 1)
        spent = (await store.reserve("account", "", 0, 0, 0)).spent
        assert charged["acknowledged"] <= spent <= charged["tried"]
        for head in heads:
            assert (await store.verify(head)).problems == []
