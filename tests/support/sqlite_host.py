"""Hosts on a SQLite store in the working directory, each a process that a test can kill."""

import multiprocessing
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing
from pathlib import Path

import anyio

from checkrein import Agent, Approve, NotResumable, Runtime, tool
from checkrein.stores import RunRecord, StoreError, Write
from checkrein.testing import ScriptedModel, call
from checkrein_adapters._sql import limits
from checkrein_adapters.sqlite import SQLiteStore

BACKEND = os.environ.get("BACKEND", "asyncio")


def read_files():
    for path in Path().glob("runs.db*"):
        with path.open("rb") as file:
            file.read(100)


def copy_files():
    for path in Path().glob("runs.db*"):
        shutil.copy(path, f"copy-of-{path}")


def query():
    with closing(sqlite3.connect("runs.db")) as connection:
        connection.execute("SELECT * FROM checkrein_runs").fetchall()


def read_and_query():
    read_files()
    query()


@tool(effect=True, approval=True)
def pay() -> str:
    with open("payments", "a") as file:
        file.write("paid\n")
    return "paid"


payer = Agent("payer", model=ScriptedModel([call("pay"), "done"]), tools=[pay], durable=True)
greeter = Agent("greeter", model=ScriptedModel(["hello"]))


def command(*arguments):
    return [sys.executable, __file__, *arguments]


def die():
    sys.stdout.flush()
    os.kill(os.getpid(), signal.SIGKILL)


async def visit():
    async with Runtime(store=SQLiteStore("runs.db")):
        pass


async def die_after_visiting():
    async with Runtime(store=SQLiteStore("runs.db")):
        die()


async def visit_plainly():
    query()


async def meddle_and_pay(meddling, visitor):
    async with Runtime(store=SQLiteStore("runs.db")) as runtime:
        paused = await runtime.run(payer, "Pay", run_id="bill")
        Path("call").write_text(paused.pending[0].id)
        globals()[meddling]()
        subprocess.run(command(visitor), check=True)
        await approve_in(runtime)
        die()


async def approve():
    async with Runtime([payer], store=SQLiteStore("runs.db")) as runtime:
        await approve_in(runtime)


async def approve_in(runtime):
    try:
        run = await runtime.resume("bill", Approve(Path("call").read_text(), by="sam"))
    except NotResumable as refusal:
        return print(refusal.why)
    outcome = await run.wait()
    print(outcome.reason, outcome.persisted)


def write_of(run_id):
    record = RunRecord(run_id, 1, "ended", "agent", None, 1.0, 1.0, data=run_id.encode() * 2000)
    return Write(run_id, "host", 1, record, 0, [b"{}"])


async def write_while_reading(name, count):
    """A thread keeps dropping SQLite's locks, in the middle of writes, reads and checkpoints."""

    def meddle():
        while True:
            try:
                read_files()
            except FileNotFoundError:
                continue

    async def check():
        while True:
            assert (await store.verify()).problems == []
            await anyio.sleep(0.05)

    store = SQLiteStore("runs.db")
    await store.head()
    print(flush=True)
    sys.stdin.readline()
    threading.Thread(target=meddle, daemon=True).start()
    async with anyio.create_task_group() as group:
        group.start_soon(check)
        for number in range(int(count)):
            assert (await store.write([write_of(f"{name}-{number}")]))[0].accepted
        die()


async def greet(store, count, *, then=None):
    async with Runtime(store=store) as runtime:
        for number in range(count):
            if (outcome := await runtime.run(greeter, "Hi")).persisted:
                print(outcome.run_id, flush=True)
            if then is not None:
                then(number)


def fork(before, how, childs_store):
    """The parent does one run and leaves. The child does one before that and 19 after, and dies."""
    store, context = SQLiteStore("runs.db"), multiprocessing.get_context("fork")
    child_began, parent_left = context.Event(), context.Event()

    def pace(number):
        child_began.set()
        parent_left.wait()
        if number == 19:
            die()

    def work():
        own = store if childs_store == "same" else SQLiteStore("runs.db")
        anyio.run(lambda: greet(own, 20, then=pace), backend=BACKEND)

    async def keep_writing():
        for number in range(10**9):
            await store.write([write_of(f"busy-{number}")])
            writing.set()
            if child_began.is_set():
                return

    writing, busy = threading.Event(), threading.Thread(target=anyio.run, args=(keep_writing,))
    if before in ("open", "closed"):
        anyio.run(store.runs, backend=BACKEND)
    if before == "closed":
        anyio.run(store.aclose, backend=BACKEND)
    if before == "writing":
        limits.FORK_SECONDS = 60  # however slow the machine
        busy.start()
        writing.wait()
    if how == "multiprocessing":
        (child := context.Process(target=work)).start()
    elif os.fork() == 0:
        work()
    child_began.wait(60)
    if before == "writing":
        busy.join()
    anyio.run(greet, store, 1, backend=BACKEND)
    parent_left.set()
    child.join() if how == "multiprocessing" else os.wait()


def fork_during_a_long_call():
    store, inside, leave = SQLiteStore("runs.db"), threading.Event(), threading.Event()
    limits.FORK_SECONDS = 0.05
    busy = threading.Thread(
        target=anyio.run, args=(store._change, lambda _: inside.set() or leave.wait())
    )
    busy.start()
    inside.wait()
    if os.fork() == 0:
        try:
            anyio.run(greet, store, 1)
        except StoreError as error:
            print(error)
        anyio.run(greet, SQLiteStore("other.db"), 1)
        die()
    os.wait()
    leave.set()
    busy.join()
    anyio.run(greet, store, 1)


def die_writing_and_leave_a_child():
    store = SQLiteStore("runs.db")
    anyio.run(store.renew, "host", 1)
    if os.fork() == 0:
        sys.stdin.readline()
        die()
    anyio.run(store._change, lambda _: die())


if __name__ == "__main__":
    scenario = globals()[sys.argv[1]]
    if scenario in (fork, fork_during_a_long_call, die_writing_and_leave_a_child):
        scenario(*sys.argv[2:])
    else:
        anyio.run(scenario, *sys.argv[2:], backend=BACKEND)
