"""Halts in a database: between processes, in the ledger, and under pruning and erasure."""
# ruff: noqa: F811

import json
import math
import sys
from contextlib import aclosing

import anyio
import pytest
from anyio.streams.buffered import BufferedByteReceiveStream

from checkrein import Halt
from checkrein.stores import EffectRecord, RunRecord, StoreError, Write
from checkrein_adapters import postgres, sqlite
from support import history, release_1
from support.databases import (  # noqa: F401
    everything,
    is_postgres,
    open_store,
    postgres_url,
    sql,
    store_address,
)

pytestmark = [pytest.mark.anyio, pytest.mark.parametrize("anyio_backend", ["asyncio"])]


@pytest.fixture
async def store(store_address):
    async with aclosing(open_store(store_address, key=history.KEY)) as store:
        yield store


def halt(halt_id="h", owner=None, reason="It refunds twice", at=10.0):
    return Halt(halt_id, None, owner, "refund", "sam", reason, at)


def intent(key, run_id="run"):
    entry = EffectRecord(key, run_id, key, "refund", "{}", "unknown")
    return Write(run_id, "host", 1, intent=entry)


def begin(run_id="run"):
    return Write(run_id, "host", 1, RunRecord(run_id, 1, "running", "agent", None, 1, 1))


def kept(address):
    found = sql(address, "SELECT halt FROM checkrein_halts")
    return sorted(json.loads(text)["id"] for (text,) in found)


INTENDING = """
import itertools, sys, anyio
from checkrein.stores import EffectRecord, Write
from support.databases import open_store
from support.history import KEY

async def intend(store, name):
    for number in itertools.count():
        entry = EffectRecord(f"{name}/{number}", "run", "call", "refund", "{}", "unknown")
        (receipt,) = await store.write([Write("run", "host", 1, intent=entry)])
        print("refused" if receipt.halt else "written", flush=True)

async def main():
    store = open_store(sys.argv[1], key=KEY)
    async with anyio.create_task_group() as group:
        for name in range(4):
            group.start_soon(intend, store, name)

anyio.run(main)
"""


async def test_no_other_process_writes_an_intent_between_a_halt_and_its_lift(store, store_address):
    async def until(word):
        while await lines.receive_until(b"\n", 100) != word:
            pass

    await store.write([begin()])
    command = [sys.executable, "-c", INTENDING, store_address]
    async with await anyio.open_process(command, stderr=None) as process:
        try:
            lines = BufferedByteReceiveStream(process.stdout)
            for number in "12345":
                await until(b"written")
                await store.halt(halt(number))
                written = await store.effects("run")
                await until(b"refused")
                assert await store.effects("run") == written
                assert await store.lift(number, by="kim", at=20)
        finally:
            process.kill()
    kinds = [
        kind for (kind,) in sql(store_address, "SELECT kind FROM checkrein_ledger ORDER BY seq")
    ]
    assert [kinds[at + 1] for at, kind in enumerate(kinds) if kind == "halt"] == ["lift"] * 5
    assert (await store.verify()).problems == []


async def test_a_halt_outlasts_a_restart_and_is_in_the_ledger(store, store_address):
    await store.halt(halt())
    await store.aclose()
    async with aclosing(open_store(store_address, key=history.KEY)) as later:
        assert await later.halts() == [halt()]
        assert (await later.write([begin(), intent("a")]))[1].halt == halt()
        await later.lift("h", by="kim", at=20)
    found = sql(store_address, "SELECT body FROM checkrein_ledger WHERE events > 0 ORDER BY seq")
    made, lifted = (json.loads(body) for (body,) in found)
    assert (made["by"], made["reason"], made["tool"]) == ("sam", "It refunds twice", "refund")
    assert lifted == {"type": "lifted", "id": "h", "by": "kim", "at": 20}


@pytest.mark.parametrize(
    "edit",
    [
        "UPDATE checkrein_halts SET halt = replace(halt, 'refund', 'other')",
        "UPDATE checkrein_halts SET status = 'lifted'",
        "UPDATE checkrein_halts SET owner = 'other'",
        "DELETE FROM checkrein_halts",
        """INSERT INTO checkrein_halts
        SELECT holder || 'x', owner, halt, 'lifted', updated_at FROM checkrein_halts""",
    ],
    ids=["narrowed", "lifted", "moved", "removed", "added"],
)
async def test_tampering_is_found_and_nothing_hides_it(store, store_address, edit):
    await store.halt(halt(owner="ann"))
    sql(store_address, edit)
    (problem,) = (await store.verify()).problems
    assert problem.startswith("halt '")
    assert "the halts table" in problem
    await store.lift("h", by="kim", at=20)
    await store.prune(99)
    for owner in "ann", "other":
        await store.erase(owner, None, by="kim", at=30)
    assert (await store.verify()).problems == [problem]


async def test_pruning_removes_only_halts_that_were_lifted_long_ago(store, store_address):
    for name in "early", "late", "standing":
        await store.halt(halt(name, reason=f"{name} reason"))
    await store.lift("early", by="kim", at=20)
    await store.lift("late", by="kim", at=40)
    head = await store.head()
    await store.prune(30)
    assert kept(store_address) == ["late", "standing"]
    assert b"early reason" not in everything(store_address)
    await store.prune(math.inf)
    assert kept(store_address) == [each.id for each in await store.halts()] == ["standing"]
    assert (await store.verify(head)).problems == []


async def test_erasing_an_owner_takes_lifted_halts_and_names_of_accounts(store, store_address):
    for name, owner in ("gone", "ann-co"), ("standing", "ann-co"), ("other", "bob"):
        await store.halt(halt(name, owner))
        assert name == "standing" or await store.lift(name, by="kim", at=20)
    await store.reserve(account := "quota 1\trefund\tann-co\t7\tf00d", "key", 5, 5, 60)
    await store.erase("ann-co", "somebody", by="kim", at=30)
    assert kept(store_address) == ["gone", "other", "standing"]
    await store.erase("ann-co", None, by="kim", at=30)
    assert kept(store_address) == ["other", "standing"]
    await store.lift("standing", by="kim", at=40)
    await store.erase("ann-co", None, by="kim", at=50)
    assert b"ann-co" not in everything(store_address)
    assert not (await store.reserve(account, "next", 1, 5, 60)).granted
    assert (await store.verify()).problems == []


async def test_halts_are_read_only_for_an_intent_and_together_with_the_lock(
    store, store_address, monkeypatch
):
    kind, asked = (postgres if is_postgres(store_address) else sqlite)._Connection, []
    await store.write([begin()])
    query_all = kind.query_all
    monkeypatch.setattr(kind, "query_all", lambda c, each: asked.append(each) or query_all(c, each))
    await store.write([begin("plain")])
    await store.write([intent("a")])
    assert ["checkrein_halts" in str(statements) for statements in asked] == [False, True]


@pytest.mark.parametrize("at", [math.nan, math.inf])
async def test_a_time_that_could_not_be_read_back_is_refused(store, at):
    with pytest.raises(StoreError, match="must be a finite number"):
        await store.halt(halt(at=at))
    assert await store.halts() == []


async def test_a_store_of_release_1_gains_halts_and_lists_its_unknown_effects(store, store_address):
    head = release_1.restore(store_address)
    ((record, entry),) = await store.unsettled()
    assert (record.run_id, [entry]) == ("unknown", await store.effects("unknown"))
    await store.halt(Halt("h", None, None, None, "sam", "", 10))
    assert (await store.load("durable")).cancel.reason == "halt h"
    assert (await store.verify(head)).problems == []
