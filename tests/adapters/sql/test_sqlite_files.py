"""An acknowledged write stays, whatever else a process does with SQLite's files."""

import logging
import os
import shutil
import signal
import sqlite3
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing, closing
from pathlib import Path

import anyio
import pytest

from checkrein import Approve, Runtime
from checkrein.stores import StoreError, StoreUnavailable
from checkrein_adapters import sqlite
from checkrein_adapters._sql import sqlite_guard
from checkrein_adapters.sqlite import SQLiteStore
from support.databases import sql
from support.sqlite_host import command, greeter, payer, read_files, write_of

pytestmark = pytest.mark.anyio


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (tmp_path / "data").mkdir()
    monkeypatch.chdir(tmp_path / "data")


def host(*arguments, backend="asyncio"):
    done = subprocess.run(
        command(*arguments),
        env=os.environ | {"BACKEND": backend},
        capture_output=True,
        text=True,
        timeout=100,
    )
    assert "Traceback" not in done.stderr, done.stderr
    return done.stdout.splitlines()


def stored(path="runs.db"):
    assert sql(path, "PRAGMA integrity_check") == [("ok",)]
    return {run_id for (run_id,) in sql(path, "SELECT run_id FROM checkrein_runs")}


@pytest.mark.parametrize(
    ("meddling", "visitor", "backend"),
    [
        ("read_files", "visit", "asyncio"),
        ("copy_files", "visit_plainly", "trio"),
        ("read_and_query", "visit", "trio"),
    ],
)
@pytest.mark.long
def test_a_payment_is_made_once_although_the_host_read_the_files(meddling, visitor, backend):
    assert host("meddle_and_pay", meddling, visitor, backend=backend) == ["completed True"]
    assert host("approve") == ["ended"]
    assert Path("payments").read_text() == "paid\n"


@pytest.mark.long
def test_writers_and_readers_stay_apart_while_their_locks_keep_being_dropped():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    hosts = [subprocess.Popen(command("write_while_reading", n, "100"), **pipes) for n in "abc"]
    for each in hosts:
        each.stdout.readline()
    for each in hosts:
        each.stdin.write(b"\n")
        each.stdin.flush()
    assert [each.communicate(timeout=200)[1] for each in hosts] == [b""] * 3
    assert [each.returncode for each in hosts] == [-signal.SIGKILL] * 3
    assert stored() == {f"{name}-{number}" for name in "abc" for number in range(100)}


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_the_log_does_not_start_afresh_under_a_reader():
    """One that began during a checkpoint still reads the log, though all of that is copied."""
    reading, done = threading.Event(), threading.Event()

    def read(connection):
        with connection.transaction(connection.BEGIN_SNAPSHOT):
            connection._guard._index.drop(sqlite_guard._KEEP_PAGES)  # lets that checkpoint finish
            reading.set()
            done.wait(60)

    async with aclosing(SQLiteStore("runs.db")) as store, anyio.create_task_group() as group:
        await store.write([write_of("first")])
        group.start_soon(store._read, read)
        await anyio.to_thread.run_sync(reading.wait, 60)
        ((_, frames, copied),) = sql("runs.db", "PRAGMA wal_checkpoint(PASSIVE)")
        header = Path("runs.db-wal").read_bytes()[:32]
        await store.write([write_of("second")])
        is_kept = Path("runs.db-wal").read_bytes().startswith(header)
        done.set()
    assert (frames, is_kept) == (copied, True)


@pytest.mark.parametrize(
    ("before", "how", "childs_store", "backend"),
    [
        ("open", "os", "same", "asyncio"),
        ("open", "multiprocessing", "new", "trio"),
        ("closed", "os", "same", "trio"),
        ("unused", "multiprocessing", "same", "asyncio"),
        ("writing", "os", "same", "asyncio"),
    ],
)
@pytest.mark.long(keep=1)
def test_both_sides_of_a_fork_keep_their_runs(before, how, childs_store, backend):
    persisted = host("fork", before, how, childs_store, backend=backend)
    assert len(persisted) == 21
    assert set(persisted) <= stored()


def test_a_child_forked_inside_a_long_call_refuses_that_store_only():
    refusal, childs, parents = host("fork_during_a_long_call")
    assert "forked in the middle of a long call" in refusal
    assert (stored("other.db"), stored()) == ({childs}, {parents})


async def test_a_child_does_not_keep_the_lock_of_its_dead_parent():
    arguments = command("die_writing_and_leave_a_child")
    with subprocess.Popen(arguments, stdin=subprocess.PIPE) as parent:
        assert parent.wait() == -signal.SIGKILL
        async with aclosing(SQLiteStore("runs.db")) as store:
            assert (await store.write([write_of("after")]))[0].accepted


def replace_by_copy(name):
    shutil.copy(name, "copy")
    os.replace("copy", name)


@pytest.mark.parametrize(
    ("harm", "survivor"),
    [
        (lambda: os.remove("runs.db-wal"), "runs.db"),
        (lambda: os.remove("runs.db-shm"), "runs.db"),
        (lambda: [os.remove(f"runs.db-{end}") for end in ("wal", "shm")], "runs.db"),
        (lambda: os.rename("runs.db", "moved.db"), "moved.db"),
        (lambda: os.rename("../data", "../moved"), "runs.db"),
        (lambda: replace_by_copy("runs.db-wal"), "runs.db"),
        (lambda: replace_by_copy("runs.db"), None),
        (lambda: os.remove("runs.db"), None),
        (lambda: os.truncate("runs.db-wal", 0), None),
        (lambda: shutil.copy("backup", "runs.db"), None),
    ],
    ids=[
        "wal",
        "shm",
        "both",
        "renamed",
        "folder",
        "new-wal",
        "new-db",
        "deleted",
        "emptied",
        "overwritten",
    ],
)
@pytest.mark.long(keep=4)
async def test_a_host_whose_files_are_changed_refuses_before_it_pays(harm, survivor):
    async with Runtime(store=SQLiteStore("runs.db")) as runtime:
        shutil.copy("runs.db", "backup")
        await runtime.run(greeter, "Hi")
        await runtime.store.prune(0)  # a checkpoint, which outdates the backup
        paused = await runtime.run(payer, "Pay")
        harm()
        with pytest.raises(StoreError, match=r"runs\.db.* was deleted, moved or replaced"):
            await runtime.store.write([write_of("refused")])
        with pytest.raises(StoreError) as error:
            await runtime.resume(paused.run_id, Approve(paused.pending[0].id, by="sam"))
        assert not isinstance(error.value, StoreUnavailable)
    assert not Path("payments").exists()
    assert survivor is None or paused.run_id in stored(survivor)


async def test_harmless_attention_to_the_files_is_not_refused():
    async with Runtime(store=SQLiteStore("runs.db")) as runtime:
        for attend in (
            Path("runs.db").touch,
            lambda: os.link("runs.db", "snapshot"),
            lambda: sql("runs.db", "PRAGMA wal_checkpoint(PASSIVE)"),
            lambda: sql("runs.db", "PRAGMA wal_checkpoint(TRUNCATE)"),
            lambda: sql("runs.db", "VACUUM INTO 'backup'"),
            lambda: sql("runs.db", "VACUUM"),
        ):
            attend()
            assert (await runtime.run(greeter, "Hi")).persisted
    assert len(stored()) == 6


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
@pytest.mark.parametrize(
    ("harm", "name"),
    [
        (lambda: os.link("runs.db", "alias.db"), "alias.db"),
        (lambda: os.remove("runs.db-wal"), "runs.db"),
        (lambda: replace_by_copy("runs.db"), "runs.db"),
    ],
)
@pytest.mark.long(keep=1)
async def test_nobody_joins_a_store_with_another_log(harm, name):
    async with aclosing(SQLiteStore("runs.db")) as first, aclosing(SQLiteStore(name)) as second:
        await first.write([write_of("first")])
        harm()
        with pytest.raises(StoreError, match="in use, but not with the -wal and -shm files"):
            await second.write([write_of("second")])


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
@pytest.mark.parametrize("has_new_index", [False, True])
@pytest.mark.long(keep=1)
async def test_an_index_that_a_plain_connection_has_let_go_stale_is_refused(has_new_index):
    host("visit")
    with closing(sqlite3.connect("runs.db")) as plain:
        plain.execute("SELECT * FROM checkrein_runs").fetchall()
        read_files()
        host("visit")
        if has_new_index:
            host("die_after_visiting")
        async with aclosing(SQLiteStore("runs.db")) as store:
            with pytest.raises(StoreError, match="close that connection first"):
                await store.write([write_of("lost")])


async def test_closing_a_store_leaves_the_locks_of_its_neighbours():
    async with aclosing(SQLiteStore("runs.db")) as store:
        await store.write([write_of("first")])
        with closing(sqlite3.connect("runs.db")) as plain:
            plain.execute("SELECT * FROM checkrein_runs").fetchall()
            await store.aclose()
            host("visit_plainly")
            assert Path("runs.db-wal").exists()
        await store.write([write_of("second")])
    # A newer SQLite takes our lock on the index for another process, and leaves an empty log.
    is_left = sqlite3.sqlite_version_info >= (3, 51) and Path("runs.db-wal").exists()
    assert os.path.getsize("runs.db-wal") == 0 if is_left else os.listdir() == ["runs.db"]


@pytest.mark.long
async def test_the_log_stays_small_under_constant_reading():
    async def read():
        while True:
            await store.runs(limit=20)

    async with aclosing(SQLiteStore("runs.db")) as store, anyio.create_task_group() as group:
        for _ in range(8):
            group.start_soon(read)
        for batch in range(150):
            await store.write([write_of(f"{batch:05}-{n:04}") for n in range(20)])
        size = os.path.getsize("runs.db-wal")
        group.cancel_scope.cancel()
    assert size < 32_000_000 < os.path.getsize("runs.db") / 1.5


@pytest.mark.long
async def test_the_log_stays_small_though_some_read_is_always_under_way():
    def read(stop):
        with closing(sqlite._File(os.path.abspath("runs.db")).connect()) as connection:
            connection.set_up([])
            while not stop.is_set():
                with connection.transaction(connection.BEGIN_SNAPSHOT):
                    connection.query("SELECT COUNT(*) FROM checkrein_meta")
                    stop.wait(0.01)

    async with aclosing(SQLiteStore("runs.db")) as store:
        await store.write([write_of("first")])
        with ThreadPoolExecutor() as threads:
            stop = threading.Event()
            readers = [threads.submit(read, stop) for _ in range(3)]
            try:
                for batch in range(150):
                    await store.write([write_of(f"{batch:05}-{n:04}") for n in range(20)])
            finally:
                stop.set()
        assert [reader.result() for reader in readers] == [None] * 3
        assert os.path.getsize("runs.db-wal") < 32_000_000 < os.path.getsize("runs.db") / 1.5


@pytest.mark.parametrize(
    ("version", "warnings"),
    [
        *[(v, 1) for v in [(3, 40, 1), (3, 44, 5), (3, 45, 7), (3, 50, 6), (3, 51, 2)]],
        *[(v, 0) for v in [(3, 44, 6), (3, 50, 7), (3, 51, 3), (3, 53, 0)]],
    ],
)
def test_a_version_with_the_wal_reset_bug_is_logged_once(version, warnings, monkeypatch, caplog):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", version)
    sqlite._warn_of_faults.cache_clear()
    SQLiteStore("one.db"), SQLiteStore("two.db")
    found = [record for record in caplog.records if "WAL-reset" in record.getMessage()]
    assert [(r.name, r.levelno) for r in found] == [("checkrein", logging.WARNING)] * warnings
