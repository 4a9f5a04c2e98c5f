"""A business key outlives its run, and the effect's text does not."""
# ruff: noqa: F811

import time
from contextlib import aclosing
from pathlib import Path

import pytest

from checkrein import Agent, Runtime, tool
from checkrein.stores import EffectRecord, MemoryStore, RunRecord, Write
from checkrein.testing import ScriptedModel, call
from support.databases import is_postgres, open_store, postgres_url, sql, store_address  # noqa: F401

pytestmark = pytest.mark.anyio


@pytest.fixture
def payer():
    @tool(effect=True, key=lambda arguments: arguments["order"])
    async def pay(order: str) -> str:
        paid.append(order)
        return f"confidential receipt {'x' * (len(paid) % 7) ** 5} confidential"

    def script(request):
        is_paid = any(message.role == "tool" for message in request.messages)
        return "done" if is_paid else call("pay", order=request.messages[0].content)

    paid = []
    return Agent("payer", model=ScriptedModel(script), tools=[pay]), paid


def kept(address):
    """The journal's rows, and on SQLite every byte of the files."""
    rows = repr(sql(address, "SELECT * FROM checkrein_effects")).encode()
    files = [] if is_postgres(address) else Path(address).parent.iterdir()
    return rows + b"".join(file.read_bytes() for file in files)


@pytest.mark.long(keep=2)
async def test_pruning_removes_a_keyed_effects_text(store_address, payer):
    (agent, paid), store = payer, open_store(store_address)
    orders = [f"confidential order {number}" for number in range(300)]
    async with Runtime(store=store) as runtime:
        for run in [await runtime.start(agent, order) for order in orders]:
            await run.wait()
        assert b"confidential" in kept(store_address)
        assert await store.prune(time.time() + 60) == 300
        assert kept(store_address).count(b"confidential") == 0
        assert (await runtime.run(agent, orders[0])).reason == "completed"
        assert (await store.verify()).ok
    assert sorted(paid) == sorted(orders)


async def test_pruning_removes_the_text_that_an_earlier_release_left(store_address, payer):
    (agent, paid), store = payer, open_store(store_address)
    async with Runtime(store=store) as runtime:
        await runtime.run(agent, "old")
        await store.prune(time.time() + 60)
        left = "UPDATE checkrein_effects SET arguments = 'confidential', result = 'confidential'"
        sql(store_address, left)
        assert await store.prune(0) == 0
        assert b"confidential" not in kept(store_address)
        recent = await runtime.run(agent, "recent")
        await store.prune(0)
        assert "receipt" in (await store.effects(recent.run_id))[0].result
        await runtime.run(agent, "old")
    assert paid == ["old", "recent"]


async def test_memory_forgets_the_text_with_the_run_and_not_with_an_earlier_attempt():
    async def attempt(run_id, status, end="ended"):
        entry = EffectRecord("key", run_id, "call", "pay", "order", status, "receipt", True)
        first, last = (
            RunRecord(run_id, n, s, "a", None, 1, 1) for n, s in ((1, "running"), (2, end))
        )
        writes = Write(run_id, "host", 1, first, intent=entry), Write(run_id, "host", 1, last)
        return (await store.write(writes))[0].earlier

    async with aclosing(MemoryStore(keep=1)) as store:
        await attempt("first", "failed")
        await attempt("second", "applied")
        assert (await attempt("third", "unknown")).result == "receipt"
        earlier = await attempt("fourth", "unknown")
        assert (earlier.status, earlier.arguments, earlier.result) == ("applied", "", "")
