"""The stores tell an outage from an error that cannot pass, and recover from the first."""
# ruff: noqa: F811

import multiprocessing
import os
import resource
import warnings
from contextlib import aclosing

import anyio
import psycopg
import pytest
from anyio.to_thread import run_sync

from checkrein.stores import RunRecord, StoreError, StoreUnavailable, Write
from checkrein_adapters._sql import limits
from checkrein_adapters.postgres import PostgresStore
from support.databases import connect, open_store, postgres_url, store_address  # noqa: F401
from support.outages import cluster, proxied  # noqa: F401

pytestmark = pytest.mark.anyio
once = pytest.mark.parametrize("anyio_backend", ["asyncio"])


async def write(store, run_id):
    record = RunRecord(run_id, 1, "running", "agent", None, 1.0, 1.0)
    (receipt,) = await store.write([Write(run_id, "host", 1, record, 0, [b"{}"])])
    assert receipt.accepted


async def fails_for_good(call, cause):
    with pytest.raises(StoreError, match=cause) as caught:
        await call
    assert not isinstance(caught.value, StoreUnavailable)


def ask(url, statement):
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else []


async def hears(store, writer, run_id):
    """With the waits made long, only a notification or a new connection ends one."""
    with store.news(run_id) as wait, anyio.fail_after(30):
        while not store._listener._hears:
            await wait()
        with anyio.move_on_after(0.1):
            await wait()
        await write(writer, run_id)
        await wait()


@pytest.mark.long(keep=1)
async def test_a_lock_is_an_outage_and_a_wrong_key_or_value_is_not(store_address, monkeypatch):
    monkeypatch.setattr(limits, "LOCK_SECONDS", 0.3)
    async with (
        aclosing(open_store(store_address, key="k" * 16)) as store,
        aclosing(open_store(store_address, key="w" * 16)) as wrong,
    ):
        await write(store, "first")
        await fails_for_good(write(wrong, "second"), "the key is wrong")
        await fails_for_good(store.claim("first", 2**70, "host"), "can be stored")
        with connect(store_address) as other:
            other.execute("BEGIN")
            other.execute("UPDATE checkrein_meta SET version = 3")
            with pytest.raises(StoreUnavailable, match="kept it locked"):
                await write(store, "second")
            other.execute("COMMIT")
        await fails_for_good(write(store, "second"), "upgrade checkrein")


@once
async def test_a_want_of_file_descriptors_is_an_outage(store_address):
    before, refusals = resource.getrlimit(resource.RLIMIT_NOFILE), 0
    async with aclosing(open_store(store_address)) as store:
        await write(store, "first")
        for spare in range(8):
            await store.aclose()
            os.close(lowest := os.open(os.devnull, os.O_RDONLY))
            resource.setrlimit(resource.RLIMIT_NOFILE, (lowest + spare, before[1]))
            try:
                await write(store, str(spare))
            except StoreUnavailable:
                refusals += 1
            finally:
                resource.setrlimit(resource.RLIMIT_NOFILE, before)
        await write(store, "last")
        assert refusals and len(await store.runs()) == 10 - refusals


@once
async def test_a_server_that_turns_us_away_is_an_outage_only_if_it_is_full(cluster):
    ask(cluster.url, "CREATE ROLE locked LOGIN PASSWORD 'right'; CREATE ROLE barred LOGIN")
    ask(cluster.url, "CREATE ROLE crowded LOGIN CONNECTION LIMIT 0; CREATE ROLE weak LOGIN")
    rules = "local all locked scram-sha-256\nlocal all barred reject\nlocal all all trust\n"
    (cluster.data / "pg_hba.conf").write_text(rules)
    cluster.restart(seconds=0)
    for settings, cause in {
        "user=locked password=wrong": "authentication failed",
        "user=locked passfile=/dev/null": "no password supplied",
        "user=barred": "pg_hba.conf rejects",
        "user=nobody": "does not exist",
        "user=weak": "permission denied",
        "dbname=absent": "does not exist",
        "sslmode=sometimes": "invalid sslmode",
    }.items():
        async with aclosing(PostgresStore(f"{cluster.url} {settings}")) as store:
            await fails_for_good(store.runs(), cause)
    async with aclosing(PostgresStore(f"{cluster.url} user=crowded")) as store:
        with pytest.raises(StoreUnavailable, match="too many connections"):
            await store.runs()


async def test_every_connection_comes_back_after_a_restart(cluster, monkeypatch):
    monkeypatch.setattr(limits, "NEWS_SECONDS", 600)
    async with aclosing(PostgresStore(cluster.url)) as store:
        for mode in "fast", "immediate":
            await hears(store, store, f"before {mode}")
            await store.runs()
            await run_sync(cluster.stop, mode)
            for call in write(store, "meanwhile"), store.runs(), store.verify():
                with pytest.raises(StoreUnavailable):
                    await call
            await run_sync(cluster.start)
        await hears(store, store, "after")
        assert len(await store.runs()) == (await store.verify()).runs == 3


@once
@pytest.mark.parametrize("by", ["proxy", "host list"])
async def test_a_failover_is_waited_for_and_a_standby_is_not_read(cluster, by, monkeypatch):
    monkeypatch.setattr(limits, "NEWS_SECONDS", 600)
    with cluster.standby() as standby, proxied(cluster.url) as proxy:
        both = f"{cluster.url} host={standby.folder},{cluster.folder}"
        async with aclosing(PostgresStore(proxy.url if by == "proxy" else both)) as store:
            await store.renew("host", 60)
            await hears(store, store, "before")
            await run_sync(cluster.stop)
            proxy.lead_to(standby.url)
            for call in write(store, "meanwhile"), store.load("before"):
                with pytest.raises(StoreUnavailable, match="read-only"):
                    await call
            async with aclosing(PostgresStore(standby.url)) as onlooker:
                assert len(await onlooker.runs()) == 1
            await run_sync(standby.run, "pg_ctl", "promote")
            await hears(store, store, "after")
            assert len(await store.runs()) == 2


@once
@pytest.mark.parametrize("others", [0, 3])
async def test_a_host_refuses_a_promoted_standby_that_was_behind(cluster, others):
    with cluster.standby() as standby, proxied(cluster.url) as proxy:
        async with aclosing(PostgresStore(proxy.url)) as store:
            await store.renew("host", 60)
            await write(store, "copied")
            await run_sync(cluster.restart, "fast", 0)  # which waits for the standby
            await run_sync(standby.run, "pg_ctl", "promote")
            await write(store, "lost")
            await run_sync(cluster.stop, "immediate")
            proxy.lead_to(standby.url)
            async with aclosing(PostgresStore(standby.url)) as other:
                for number in range(others):
                    await write(other, f"other {number}")
            await fails_for_good(write(store, "next"), "lost writes that it acknowledged")
            await store.aclose()
            await write(store, "next")


async def test_a_commit_whose_answer_is_lost_is_an_outage(postgres_url):
    with proxied(postgres_url) as proxy:
        async with aclosing(PostgresStore(proxy.url)) as store:
            proxy.lose_answer(b"in doubt")
            with pytest.raises(StoreUnavailable, match="may or may not have been saved"):
                await write(store, "in doubt")
            await write(store, "next")
            assert await store.events("in doubt") == [b"{}"]


async def test_a_connection_that_hangs_is_given_up(postgres_url, monkeypatch):
    for name in "HUNG_SECONDS", "HUNG_READ_SECONDS", "WATCH_SECONDS":
        monkeypatch.setattr(limits, name, 0.1)
    with proxied(postgres_url) as proxy:
        async with aclosing(PostgresStore(proxy.url)) as store:
            await write(store, "before")
            await store.runs()
            proxy.stall()
            for call in write(store, "meanwhile"), store.runs():
                with pytest.raises(TimeoutError), anyio.fail_after(0.2):
                    await call
            with anyio.fail_after(20):
                await write(store, "after")
                assert await store.load("after")
                await store.aclose()


@once
async def test_calls_that_wait_behind_a_failed_connection_fail_with_it(postgres_url):
    async def fail(call):
        with pytest.raises(StoreUnavailable, match="timeout"):
            await call

    with proxied(postgres_url) as proxy:
        async with aclosing(PostgresStore(f"{proxy.url} connect_timeout=2")) as store:
            proxy.is_silent = True
            async with anyio.create_task_group() as group:
                for number in range(50):
                    group.start_soon(fail, store.runs())
                    group.start_soon(fail, write(store, str(number)))
            assert proxy.connections <= 3
            proxy.is_silent = False
            await write(store, "after")


@once
async def test_a_forked_child_makes_its_own_connections(postgres_url, monkeypatch):
    monkeypatch.setattr(limits, "NEWS_SECONDS", 600)

    def work():
        anyio.run(hears, store, store, "child", backend="trio")

    async with aclosing(PostgresStore(postgres_url)) as store:
        await hears(store, store, "before")
        child = multiprocessing.get_context("fork").Process(target=work)
        with warnings.catch_warnings(action="ignore"):  # newer Pythons warn of our threads
            await run_sync(child.start)
        await run_sync(child.join)
        assert child.exitcode == 0
        await hears(store, store, "after")
        assert len(await store.runs()) == 3
