"""The database stores under many users, outages and bad input."""
# ruff: noqa: F811

import os
import socket
import sqlite3
import stat
import subprocess
import sys
import threading
import traceback
from contextlib import aclosing, contextmanager
from functools import partial

import anyio
import pytest
from hypothesis import given
from hypothesis import strategies as st

from checkrein.stores import EffectRecord, RunRecord, Search, StoreError, StoreUnavailable, Write
from checkrein_adapters import postgres, sqlite
from checkrein_adapters._sql import holding, limits, reads, searching, text
from checkrein_adapters._sql.chain import Chain
from checkrein_adapters._sql.link import Link
from checkrein_adapters._sql.reads import Filters
from checkrein_adapters._sql.transaction import writing
from checkrein_adapters.postgres import PostgresStore
from checkrein_adapters.sqlite import SQLiteStore
from support.databases import (  # noqa: F401
    connect,
    is_postgres,
    open_store,
    postgres_url,
    sql,
    store_address,
)

pytestmark = pytest.mark.anyio


def new(run_id, status="running", data=b"", revision=1, events=(b"{}",), at=1.0):
    record = RunRecord(run_id, revision, status, "agent", None, at, at, None, at, data)
    return Write(run_id, "host", 1, record, 0, events)


async def run_ids(store):
    return sorted(record.run_id for record in await store.runs(limit=9999))


@pytest.fixture
async def store(store_address):
    async with aclosing(open_store(store_address)) as store:
        yield store


@contextmanager
def locked(address):
    with connect(address) as connection:
        connection.execute("BEGIN")
        connection.execute("UPDATE checkrein_meta SET seq = seq")
        yield


async def until_the_writer_is_stuck(store):
    while not store._writer._serving:
        await anyio.sleep(0.001)


AWKWARD = st.text(st.sampled_from("\x00\x01\x0201\u0100\ud7fe\ud7ff\ud800\udfff\ue000😀"))


@given(AWKWARD, AWKWARD)
def test_escaping_keeps_text_and_its_order(first, second):
    one, two = text.escape(first).encode(), text.escape(second).encode()
    assert text.unescape(one.decode()) == first
    assert b"\0" not in one
    assert (one < two) == (first < second)


def test_one_store_serves_several_loops_in_turn_and_at_once(store_address):
    store = open_store(store_address)

    async def use(name):
        for number in range(20):
            await store.write([new(f"{name}{number}")])
            if number % 7 == 0:
                await store.aclose()

    backends = ["asyncio", "trio"] * 2
    threads = [
        threading.Thread(target=partial(anyio.run, use, f"{n}-", backend=backend))
        for n, backend in enumerate(backends)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(anyio.run(run_ids, store, backend="trio")) == 80
    assert anyio.run(store.verify).ok
    anyio.run(store.aclose)


async def test_waiting_calls_share_a_commit_and_a_bad_one_fails_alone(store, store_address, caplog):
    results = {}

    async def write(name, *writes):
        try:
            results[name] = [receipt.accepted for receipt in await store.write(writes)]
        except StoreError as error:
            results[name] = str(error)

    await store.head()
    async with anyio.create_task_group() as group:
        with locked(store_address):
            group.start_soon(write, "first", new("first"))
            await until_the_writer_is_stuck(store)
            group.start_soon(write, "lines", new("lines", events=[b"{\n}"]))
            group.start_soon(write, "time", new("time", at=float("nan")))
            group.start_soon(write, "mixed", new("good"), new("huge", revision=2**70))
            for number in range(50):
                group.start_soon(write, number, new(f"run{number}"))
            await anyio.wait_all_tasks_blocked()
    assert "more than one line" in results.pop("lines")
    assert "not a number" in results.pop("time")
    assert results.pop("mixed") == [True, False]
    assert "'huge' was refused" in caplog.text
    assert list(results.values()) == [[True]] * 51
    found = await store.verify()
    assert (found.problems, found.runs) == ([], 52)


@pytest.mark.parametrize(("spending", "most"), [(False, 16), (True, 30)])
async def test_a_crowd_needs_few_statements(store, store_address, monkeypatch, spending, most):
    await store.write([new("first")])
    kind = postgres._Connection if is_postgres(store_address) else sqlite._Connection
    statements, query = [], kind.query
    monkeypatch.setattr(kind, "query", lambda *given: statements.append(1) or query(*given))
    async with anyio.create_task_group() as group:
        with locked(store_address):
            for number in range(500):
                group.start_soon(store.write, [new(f"run{number}")])
                if spending:
                    group.start_soon(store.reserve, f"owner{number}", "key", 1, 1, 60)
                    group.start_soon(store.charge, f"owner{number}", "key", 1)
            await anyio.wait_all_tasks_blocked()
    assert len(statements) <= most


async def test_a_cancelled_caller_leaves_and_closing_flushes_its_write(store, store_address):
    await store.write([new("paused", "paused")])
    with locked(store_address):
        async with anyio.create_task_group() as group:
            group.start_soon(store.write, [new("first")])
            await until_the_writer_is_stuck(store)
            group.start_soon(store.write, [new("second")])
            group.start_soon(store.claim, "paused", 1, "gone")
            await anyio.wait_all_tasks_blocked()
            assert await run_ids(store) == ["paused"]
            group.cancel_scope.cancel()
    await store.aclose()
    found = sql(store_address, "SELECT run_id, token FROM checkrein_runs ORDER BY run_id")
    assert found == [("first", 1), ("paused", 1), ("second", 1)]


async def test_a_lock_that_is_kept_gives_a_clear_error(store, store_address, monkeypatch):
    await store.head()
    monkeypatch.setattr(limits, "LOCK_SECONDS", 0.1)
    with locked(store_address), pytest.raises(StoreError, match="kept it locked"):
        await store.write([new("lost")])
    await store.write([new("kept")])
    assert await run_ids(store) == ["kept"]


async def test_the_queue_and_the_wait_are_bounded(store, store_address, monkeypatch):
    monkeypatch.setattr(limits, "WATCH_SECONDS", 0.01)
    await store.write([new("first")])
    with monkeypatch.context() as patch, locked(store_address):
        patch.setattr(limits, "ANSWER_SECONDS", 0.02)
        patch.setattr(limits, "QUEUED_CALLS", 1)
        for run_id in "served", "queued":
            with pytest.raises(StoreError, match="no answer in"):
                await store.write([new(run_id)])
            await until_the_writer_is_stuck(store)
        with pytest.raises(StoreError, match="calls are waiting"):
            await store.write([new("refused")])
    await store.aclose()
    assert await run_ids(store) == ["first", "queued", "served"]


async def test_a_newer_version_is_refused(store, store_address):
    await store.write([new("first")])
    sql(store_address, "UPDATE checkrein_meta SET version = 3")
    with pytest.raises(StoreError, match=r"format version 3.*upgrade checkrein"):
        await store.write([new("second")])
    await store.aclose()
    with pytest.raises(StoreError, match="format version 3"):
        await store.runs()


async def test_lapsed_leases_do_not_pile_up(store, store_address):
    for number in range(5):
        await store.renew(f"dead{number}", 0.001)
    await anyio.sleep(0.02)
    await store.renew("alive", 60)
    assert sql(store_address, "SELECT host FROM checkrein_leases") == [("alive",)]


def work_done(connection, query):
    """SQLite's instructions, or the rows that PostgreSQL fetched."""
    if isinstance(connection, sqlite._Connection):
        steps = []
        connection._driver.set_progress_handler(lambda: steps.append(1), 1)
        query(connection)
        return len(steps)
    fetched = """SELECT SUM(seq_tup_read + idx_tup_fetch) FROM pg_stat_xact_user_tables
        WHERE schemaname = current_schema() AND relname IN ('checkrein_runs', 'checkrein_ledger')"""
    with connection.transaction("BEGIN"):
        ((before,),) = connection.query(fetched)
        query(connection)
        return connection.query(fetched)[0][0] - before


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_no_query_reads_the_paused_runs_it_does_not_return(store, store_address):
    def claim(connection):
        with writing(connection, Chain(None)) as transaction:
            holding.claim("run7", 1, "next", transaction)

    count = 6000
    await store.write([new(f"run{n}", "paused", at=n // 3) for n in range(count)])
    queries = [
        partial(reads.runs, Filters(status, reason, agent, None, since, until, before), 5, True)
        for status in (None, "paused", "ended")
        for reason in (None, "rare")
        for agent in (None, "agent", "rare")
        for since, until, before in [(None, None, None), (9, 69, None), (None, 1e9, (50, "x"))]
    ]
    queries += [partial(reads.expiring, 5), partial(reads.orphans, "", 5)]
    queries += [partial(reads.cancels, "host"), partial(reads.load, "run7")]
    queries += [partial(reads.runs, Filters(owner="rare"), 5, False)]
    queries += [partial(reads.count, Filters("running"), None)]
    queries += [partial(reads.count, Filters(owner="rare", since=0, until=1e9), 60)]
    queries += [
        partial(searching.records, Search("run123"), ["run7"], filters, 5)
        for filters in (Filters(), Filters("paused", agent="agent", since=0, before=(1e9, "")))
    ]
    on_postgres = is_postgres(store_address)
    link = Link((postgres._Server if on_postgres else sqlite._File)(store_address), Chain(None))
    try:
        for query in queries if on_postgres else [*queries, claim]:
            assert link.use(partial(work_done, query=query)) < count / 4, query
    finally:
        link.close()


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_unknown_effects_are_listed_without_reading_other_runs(store, store_address):
    count, entry = 6000, EffectRecord("key", "run", "call", "tool", "{}", "unknown")
    await store.write([new("run"), Write("run", "host", 1, intent=entry)])
    await store.write(
        [new("run", "ended", revision=2), *(new(str(n), "ended") for n in range(count))]
    )
    for agent in None, "agent":
        assert [found for _, found in await store.unsettled(agent=agent)] == [entry]
        query = partial(reads.unsettled, agent, None, None, 5)
        assert await store._read(partial(work_done, query=query)) < count / 4


HOST = """
import sys, anyio
from checkrein import Agent, Runtime, tool
from checkrein.testing import ScriptedModel, call
from support.databases import open_store

@tool(effect=True)
async def send() -> str:
    "Send it."
    return "sent"

async def main(address, name, count):
    agent = Agent("agent", model=ScriptedModel([call("send"), "done"]), tools=[send])
    print(flush=True)
    sys.stdin.readline()
    async with Runtime(store=open_store(address, key="k" * 16)) as runtime:
        runs = [await runtime.start(agent, "go", run_id=f"{name}-{n}") for n in range(int(count))]
        outcomes = [await run.wait() for run in runs]
    assert all(o.reason == "completed" and o.persisted for o in outcomes), outcomes
    print(sum(len(outcome.trace) for outcome in outcomes))

anyio.run(main, *sys.argv[1:], backend=["asyncio", "trio"][int(sys.argv[2]) % 2])
"""


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
@pytest.mark.parametrize(("processes", "each"), [(8, 1), (2, 50)])
@pytest.mark.long
async def test_processes_open_a_new_database_together(store_address, processes, each):
    hosts = [
        subprocess.Popen(
            [sys.executable, "-W", "error", "-c", HOST, store_address, str(number), str(each)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        for number in range(processes)
    ]
    for host in hosts:
        host.stdout.readline()
    for host in hosts:
        print(file=host.stdin, flush=True)
    outputs = [host.communicate() for host in hosts]
    assert [errors for _, errors in outputs] == [""] * processes
    async with aclosing(open_store(store_address, key="k" * 16)) as store:
        ended = [record.run_id for record in await store.runs(status="ended")]
        assert sorted(ended) == sorted(f"{p}-{n}" for p in range(processes) for n in range(each))
        events = [len(await store.events(run_id)) for run_id in ended]
        assert sum(events) == sum(int(count) for count, _ in outputs)
        for run_id in ended:
            assert [entry.status for entry in await store.effects(run_id)] == ["applied"]
        assert (await store.verify()).problems == []


def test_a_store_that_is_never_closed_lets_the_process_exit(store_address):
    code = "import sys, anyio, support.databases as d; anyio.run(d.open_store(sys.argv[1]).head)"
    done = subprocess.run(
        [sys.executable, "-W", "error", "-c", code, store_address],
        capture_output=True,
    )
    assert (done.returncode, done.stderr) == (0, b"")


def test_bad_arguments_are_refused_at_once(tmp_path):
    with pytest.raises(ValueError, match="at least 16 bytes"):
        SQLiteStore(tmp_path / "runs.db", key="")
    with pytest.raises(ValueError, match="path of a file"):
        SQLiteStore(":memory:")
    SQLiteStore(tmp_path / "runs.db")
    assert list(tmp_path.iterdir()) == []


async def test_sqlite_leaves_foreign_files_alone(tmp_path):
    sql(tmp_path / "other.db", "CREATE TABLE customers (name)")
    (tmp_path / "notes.txt").write_text("not a database\n" * 99)
    before = {path: (path.read_bytes(), path.stat().st_mode) for path in tmp_path.iterdir()}
    for name, cause in {
        "other.db": "another program's database",
        "notes.txt": "not a checkrein store",
        "absent/runs.db": "absent does not exist",
        ".": "not a file",
    }.items():
        async with aclosing(SQLiteStore(tmp_path / name)) as store:
            with pytest.raises(StoreError, match=cause):
                await store.write([new("run")])
    assert {path: (path.read_bytes(), path.stat().st_mode) for path in tmp_path.iterdir()} == before


async def test_sqlite_names_corruption(tmp_path):
    path = tmp_path / "runs.db"
    async with aclosing(SQLiteStore(path)) as store:
        await store.write([new("run")])
        await store.aclose()
        path.write_bytes(path.read_bytes()[:4096].ljust(path.stat().st_size, b"\xff"))
        with pytest.raises(StoreError, match="the file is corrupt"):
            await store.verify()


async def test_sqlite_loses_nothing_when_full(tmp_path):
    async with aclosing(SQLiteStore(tmp_path / "runs.db")) as store:
        await store.write([new("before")])
        await store._change(lambda turn: turn.connection.query("PRAGMA max_page_count = 50"))
        with pytest.raises(StoreUnavailable, match="disk is full"):
            await store.write([new("large", data=bytes(1_000_000))])
        await store.write([new("after")])
        assert await run_ids(store) == ["after", "before"]
        assert (await store.verify()).ok


@pytest.mark.parametrize("exists", [False, True])
async def test_sqlite_files_are_private_durable_and_forget(tmp_path, exists):
    def settings(turn):
        return [turn.connection.query(f"PRAGMA {n}")[0][0] for n in ("journal_mode", "synchronous")]

    path = tmp_path / "runs.db"
    if exists:
        path.touch()
        path.chmod(0o666)
    async with aclosing(SQLiteStore(path)) as store, aclosing(SQLiteStore(path)) as bystander:
        await store.write(
            [new("small", "paused", b"secret"), new("big", "paused", b"secret" * 9999)]
        )
        await bystander.runs()
        assert [stat.S_IMODE(file.stat().st_mode) for file in tmp_path.iterdir()] == [0o600] * 3
        assert await store._change(settings) == ["wal", 2]
        await store.write([new(run_id, "ended", revision=2) for run_id in ("small", "big")])
        await store.aclose()
        assert not any(b"secret" in file.read_bytes() for file in tmp_path.iterdir())


async def test_sqlite_that_is_too_old_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 31, 0))
    async with aclosing(SQLiteStore(tmp_path / "runs.db")) as store:
        with pytest.raises(StoreError, match="needs SQLite"):
            await store.runs()


def disconnect_others(url):
    sql(
        url,
        """SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity
        WHERE application_name = current_setting('application_name') AND pid != pg_backend_pid()""",
    )


async def test_postgres_reconnects(postgres_url):
    async with aclosing(PostgresStore(postgres_url)) as store:
        for count in 1, 2, 3:
            await store.write([new(f"run{count}")])
            assert len(await store.runs()) == count
            disconnect_others(postgres_url)


async def test_postgres_does_not_repeat_a_commit_in_doubt(postgres_url):
    async with aclosing(PostgresStore(postgres_url)) as store:
        await store.write([new("first")])
        with pytest.raises(StoreError, match="may or may not have been saved"):
            await store._change(lambda _: disconnect_others(postgres_url))
        await store.write([new("second")])


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_postgres_takes_the_lock_from_a_frozen_host(postgres_url, monkeypatch):
    frozen, thaw = threading.Event(), threading.Event()

    async def freeze():
        with pytest.raises(StoreError):
            await first._change(lambda _: frozen.set() or thaw.wait())

    async with (
        aclosing(PostgresStore(postgres_url)) as first,
        aclosing(PostgresStore(postgres_url)) as second,
        anyio.create_task_group() as group,
    ):
        await second.write([new("before")])
        monkeypatch.setattr(postgres, "_FROZEN_SECONDS", 1)
        group.start_soon(freeze)
        await anyio.to_thread.run_sync(frozen.wait)
        try:
            await second.write([new("meanwhile")])
        finally:
            thaw.set()


async def test_postgres_refuses_only_the_id_it_cannot_index(postgres_url):
    async with aclosing(PostgresStore(postgres_url)) as store:
        receipts = await store.write([new(os.urandom(5000).hex()), new("short")])
        assert [receipt.accepted for receipt in receipts] == [False, True]


async def test_postgres_never_shows_the_password():
    password = "hunter" + "2"
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        place = f"127.0.0.1:{deaf.getsockname()[1]}"
        async with aclosing(PostgresStore(f"postgresql://me:{password}@{place}/runs")) as store:
            with pytest.raises(StoreError, match=f"{place}/runs.*refused") as caught:
                await store.runs()
    shown = [repr(store), *traceback.format_exception(caught.value)]
    for broken in f"{password}%zz", f"x@{password}", f"{password}/x", f"1/{password}":
        with pytest.raises(ValueError, match="malformed") as caught:
            PostgresStore(f"postgresql://me:{broken}@{place}/runs")
        shown += traceback.format_exception(caught.value)
    assert password not in "".join(shown)


def test_postgres_without_its_driver_names_the_extra():
    code = "import sys; sys.modules['psycopg'] = None; import checkrein_adapters.postgres"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "pip install 'checkrein[postgres]'" in done.stderr
