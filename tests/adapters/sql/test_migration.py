"""From format 1 to 2: all at once or not at all, and never under a host of release 1."""

# ruff: noqa: F811
import subprocess
import sys
import time
from contextlib import aclosing

import anyio
import pytest

from checkrein import Runtime
from checkrein._workers import waiting
from checkrein.stores import Labels, StoreError
from checkrein_adapters._sql import limits, migration
from support import history, release_1
from support.databases import open_store, postgres_url, sql, store_address  # noqa: F401

pytestmark = pytest.mark.anyio


def version(address):
    return sql(address, "SELECT version FROM checkrein_meta")[0][0]


async def test_a_live_host_of_release_1_must_be_drained_first(store_address):
    head = release_1.restore(store_address)
    sql(store_address, "INSERT INTO checkrein_leases VALUES ('old', ?)", time.time() + 600)
    async with aclosing(open_store(store_address, key=history.KEY)) as store:
        with pytest.raises(StoreError, match=r"1 with a live lease\): drain and stop those hosts"):
            await store.load("paused")
        assert version(store_address) == 1
        sql(store_address, "UPDATE checkrein_leases SET expires_at = 1")
        assert (await store.verify(head)).problems == []
        assert (version(store_address), await store.head()) == (2, head)


async def test_stores_that_open_together_migrate_once(store_address, caplog):
    head = release_1.restore(store_address)

    async def verify():
        async with aclosing(open_store(store_address, key=history.KEY)) as store:
            assert (await store.verify(head)).problems == []

    with caplog.at_level("INFO", "checkrein"):
        async with anyio.create_task_group() as group:
            for _ in range(4):
                group.start_soon(verify)
    assert sum(message.endswith("format 2: done") for message in caplog.messages) == 1


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
@pytest.mark.long
async def test_a_migration_that_is_killed_half_way_changes_nothing(store_address):
    release_1.restore(store_address)
    release_1.crowd(store_address, 19_993)
    before = sql(store_address, "SELECT * FROM checkrein_runs ORDER BY run_id")
    command = [sys.executable, "-m", "support.release_1", store_address]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as child:
        said = [child.stderr.readline().decode().rpartition(": ")[2].strip() for _ in range(6)]
        child.kill()
    assert said == ["begun", "10%", "20%", "30%", "40%", "50%"]
    assert version(store_address) == 1
    assert sql(store_address, "SELECT * FROM checkrein_runs ORDER BY run_id") == before

    async with aclosing(open_store(store_address)) as store:
        assert (await store.load("many-7")).labels == Labels(reference="T-7")
    labelled = "SELECT COUNT(*) FROM checkrein_runs WHERE reference = 'T-' || substr(run_id, 6)"
    assert (version(store_address), sql(store_address, labelled)) == (2, [(19_993,)])


@pytest.mark.parametrize("by", ["a runtime", "a read"])
@pytest.mark.long
async def test_a_migration_outlasts_every_limit_on_a_call(store_address, monkeypatch, by):
    release_1.restore(store_address)
    monkeypatch.setattr(waiting.timely, "__defaults__", (2,))
    for name in "ANSWER_SECONDS", "HUNG_SECONDS", "HUNG_READ_SECONDS":
        monkeypatch.setattr(limits, name, 2)
    monkeypatch.setattr(limits, "WATCH_SECONDS", 0.1)
    begun = []
    monkeypatch.setattr(migration, "_label_runs", lambda *_: begun.append(time.sleep(3)))
    async with aclosing(open_store(store_address, key=history.KEY)) as store:
        if by == "a read":
            await store.load("paused")
        else:
            async with Runtime(store=store):
                pass
    assert (version(store_address), len(begun)) == (2, 1)


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_a_store_can_be_read_without_being_migrated(store_address):
    release_1.restore(store_address)
    async with aclosing(open_store(store_address, key=history.KEY, migrate=False)) as store:
        assert len(await store.runs()) == sum(each.runs for each in await store.count()) == 7
        assert b"run_started" in (await store.events("unknown"))[0]
        assert [entry.status for entry in await store.effects("unknown")] == ["unknown"]
        with pytest.raises(StoreError, match="format version 1, and was opened with migrate=False"):
            await store.renew("host", 30)
    assert version(store_address) == 1
