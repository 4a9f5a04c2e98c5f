"""A PostgreSQL cluster of this test's own crashes and restarts under load."""
# ruff: noqa: F811

import itertools
from collections import Counter
from contextlib import suppress

import anyio
import pytest

from checkrein import Agent, Approve, Context, Runtime, tool
from checkrein.stores import StoreError
from checkrein.testing import ScriptedModel, call
from checkrein_adapters.postgres import PostgresStore
from checkrein_adapters.temporal import RunQueue
from support.databases import postgres_url  # noqa: F401
from support.outages import cluster, proxied  # noqa: F401
from support.queued import client, result, task_queue  # noqa: F401

pytestmark = pytest.mark.anyio


async def until(condition):
    with anyio.fail_after(60):
        while not condition():
            await anyio.sleep(0.01)


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_nothing_acknowledged_is_lost(cluster):
    url, numbers = cluster.url, itertools.count()
    paid, outcomes, charged = Counter(), [], Counter()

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
            except StoreError:
                await anyio.sleep(0.05)

    async def crash():
        await anyio.to_thread.run_sync(cluster.stop, "immediate")
        with pytest.raises(StoreError):
            await store.head()
        await anyio.to_thread.run_sync(cluster.start)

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
            await crash() if action is crash else action()

    assert heads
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


class Shop:
    """Each run takes four turns and pays once. Some hold still for a restart, at every stage."""

    def __init__(self, *, approval=False):
        self.paid, self.go = Counter(), anyio.Event()

        async def look(ctx: Context, shelf: int) -> str:
            if ctx.owner == f"look {shelf}":
                await self.go.wait()
            return "seen"

        @tool(effect=True, approval=approval)
        async def pay(ctx: Context) -> str:
            self.paid[ctx.run_id] += 1
            if ctx.owner == "pay":
                await self.go.wait()
            return "paid"

        model = ScriptedModel([call("look", shelf=1), call("pay"), call("look", shelf=2), "done"])
        self.agent = Agent("shop", model=model, tools=[look, pay], durable=True)

    async def restart(self, cluster, mode):
        await until(lambda: len(self.paid) >= 50)
        await anyio.to_thread.run_sync(cluster.stop, mode)
        self.go.set()
        await anyio.sleep(1)
        await anyio.to_thread.run_sync(cluster.start)

    async def check(self, runtime, run_ids):
        for run_id in run_ids:
            assert (await runtime.store.load(run_id)).record.reason == "completed"
            assert [effect.status for effect in await runtime.store.effects(run_id)] == ["applied"]
        assert self.paid == dict.fromkeys(run_ids, 1)
        assert (await runtime.store.verify()).problems == []


STAGES = ["look 1", "pay", "look 2", None] * 50


@pytest.mark.parametrize(("anyio_backend", "mode"), [("asyncio", "fast"), ("trio", "immediate")])
async def test_200_durable_runs_wait_out_a_restart(cluster, mode):
    async def run(stage):
        outcomes.append(await runtime.run(shop.agent, "go", owner=stage))

    shop, outcomes = Shop(), []
    async with Runtime(store=PostgresStore(cluster.url)) as runtime:
        async with anyio.create_task_group() as group:
            for stage in STAGES:
                group.start_soon(run, stage)
            await shop.restart(cluster, mode)
        assert Counter((o.reason, o.persisted) for o in outcomes) == {("completed", True): 200}
        await shop.check(runtime, [outcome.run_id for outcome in outcomes])


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_200_queued_runs_wait_out_a_restart(cluster, client, task_queue):
    async def wait(run_id):
        reasons.append((await queue.wait(run_id)).reason)

    shop, reasons = Shop(), []
    async with (
        Runtime(store=PostgresStore(cluster.url)) as caller,
        Runtime([shop.agent], store=PostgresStore(cluster.url)) as host,
    ):
        queue = RunQueue(client, caller, task_queue=task_queue)
        run_ids = [await queue.start(shop.agent, "go", owner=stage) for stage in STAGES]
        async with RunQueue(client, host, task_queue=task_queue).worker(build_id="test"):
            async with anyio.create_task_group() as group:
                for run_id in run_ids:
                    group.start_soon(wait, run_id)
                await shop.restart(cluster, "fast")
            reasons += [(await result(client, run_id))["reason"] for run_id in run_ids]
        assert Counter(reasons) == {"completed": 400}
        await shop.check(caller, run_ids)


@pytest.mark.parametrize(("anyio_backend", "late"), [("asyncio", 0), ("trio", 0.2)])
async def test_the_answer_to_any_commit_of_a_run_may_be_lost(postgres_url, late):
    shop = Shop(approval=True)
    with proxied(postgres_url) as proxy:
        async with Runtime(store=PostgresStore(proxy.url)) as runtime:
            for _ in range(100):
                proxy.lose_answer(b"INSERT INTO checkrein_runs", late=late)
            paused = await runtime.run(shop.agent, "go")
            yes = Approve(paused.pending[0].id, by="sam")
            outcome = await (await runtime.resume(paused.run_id, yes)).wait()
            assert outcome.persisted and proxy.lost >= 10
            assert len(await runtime.store.events(outcome.run_id)) == len(outcome.trace)
            await shop.check(runtime, [outcome.run_id])
