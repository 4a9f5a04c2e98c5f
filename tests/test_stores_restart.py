"""A PostgreSQL cluster of this test's own crashes and restarts under load."""

import itertools
import os
import shutil
import subprocess
import tempfile
from collections import Counter
from contextlib import suppress
from pathlib import Path

import anyio
import pytest

from checkrein import Agent, Context, Runtime, tool
from checkrein.stores import StoreError
from checkrein.testing import ScriptedModel, call
from checkrein_adapters.postgres import PostgresStore
from databases import BINARIES

pytestmark = pytest.mark.anyio


@pytest.fixture
def cluster():
    """Its URL, and a way to crash it. Left to its own settings, it would lose the last commits."""
    if not os.environ.get(BINARIES):
        pytest.skip(f"needs PostgreSQL's programs: set {BINARIES}")
    user = "postgres" if os.getuid() == 0 else None
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)

        def run(program, *arguments):
            command = [Path(os.environ[BINARIES], program), "-D", f"{folder}/data", *arguments]
            subprocess.run(command, check=True, user=user, cwd=folder, stdout=subprocess.DEVNULL)

        settings = f"-k {folder} -c listen_addresses= -c fsync=off -c synchronous_commit=off"
        options = "-l", f"{folder}/log", "-o", settings, "-m", "immediate"
        run("initdb", "-U", "test", "-A", "trust", "-E", "UTF8", "--no-sync")
        run("pg_ctl", *options, "start")
        try:
            yield (
                f"host={folder} user=test dbname=postgres",
                lambda: run("pg_ctl", *options, "restart"),
            )
        finally:
            run("pg_ctl", *options, "stop")


async def until(condition):
    with anyio.fail_after(60):
        while not condition():
            await anyio.sleep(0.01)


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_nothing_acknowledged_is_lost(cluster):
    (url, crash), numbers = cluster, itertools.count()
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
