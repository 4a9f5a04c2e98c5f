"""Edits to the cells of a real SQLite store. An input is lines of {"table column row": value}."""

import json
import sqlite3
import tempfile
from contextlib import aclosing, closing, suppress
from functools import cache
from pathlib import Path

import anyio

from checkrein import NotResumable, Runtime, UnknownRun
from checkrein.stores import StoreError
from checkrein_adapters.sqlite import SQLiteStore
from fuzz.checkpoints import AGENT, RUN, go_on
from support import approve_all

_KEY = "the key of the fuzzed ledger"
_TABLES = ("meta", "ledger", "runs", "effects")

Cells = dict[str, object]


@cache
def _original() -> tuple[bytes, Cells]:
    """A store with a run that has had one effect and waits for another."""

    async def main(path: Path) -> None:
        async with aclosing(SQLiteStore(path, key=_KEY)) as store, Runtime(store=store) as runtime:
            await approve_all(runtime, await runtime.run(AGENT, "Pay", run_id=RUN))

    with tempfile.TemporaryDirectory() as folder:
        anyio.run(main, path := Path(folder, "runs.db"))
        with closing(sqlite3.connect(path)) as database:
            cells = _cells(database)
        return path.read_bytes(), cells


def _cells(database: sqlite3.Connection) -> Cells:
    cells = {}
    for table in _TABLES:
        rows = database.execute(f"SELECT rowid, * FROM checkrein_{table}")
        for number, *row in rows:
            for (column, *_), value in zip(rows.description[1:], row, strict=True):
                cells[f"{table} {column} {number}"] = value
    return cells


def _chained(cells: Cells) -> Cells:
    return {at: v for at, v in cells.items() if not at.startswith(("effects", "runs cancel"))}


def seeds() -> list[bytes]:
    cells = {at: v.decode() if isinstance(v, bytes) else v for at, v in _original()[1].items()}
    cells["runs cancel 1"] = '{"by": "sam", "reason": "", "finish": "effects"}'
    one_of_each = {at.rpartition(" ")[0]: {at: value} for at, value in cells.items()}
    edits = [*one_of_each.values()]
    lost = [{"runs status 1": "running"} | edit for edit in edits]
    return [json.dumps(edit).encode() for edit in edits + lost]


def _edit(database: sqlite3.Connection, line: bytes, cells: Cells) -> None:
    """A list becomes a blob and an object text, since SQLite lets any column hold either."""
    with suppress(ValueError, AttributeError, OverflowError, RecursionError, sqlite3.Error):
        for at, value in json.loads(line).items():
            if isinstance(value, dict | list):
                value = json.dumps(value).encode() if isinstance(value, list) else json.dumps(value)
            elif isinstance(value, str) and isinstance(cells.get(at), bytes):
                value = value.encode()
            if at in cells:
                sql = "UPDATE checkrein_{} SET {} = ? WHERE rowid = {}".format(*at.split())
                database.execute(sql, (value,))


def check(data: bytes) -> str:
    """`verify` passes exactly if nothing chained has changed, and every call refuses cleanly."""
    image, cells = _original()
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "runs.db")).write_bytes(image)
        with closing(sqlite3.connect(path)) as database, database:
            database.execute("PRAGMA synchronous = OFF")
            for line in data.split(b"\n"):
                _edit(database, line, cells)
            if (edited := _cells(database)) == cells:
                return "unchanged"
        intact = _chained(edited) == _chained(cells)
        anyio.run(_use, SQLiteStore(path, key=_KEY), intact)
    return "intact" if intact else "altered"


async def _use(store: SQLiteStore, intact: bool) -> None:
    async with aclosing(store):
        with anyio.fail_after(60):
            try:
                assert (await store.verify()).ok == intact
            except StoreError:
                assert not intact
            for read in store.runs, store.count, store.head, lambda: store.events(RUN):
                with suppress(StoreError):
                    await read()
            with suppress(StoreError):
                async with Runtime([AGENT], store=store, shutdown_timeout=0.1) as runtime:
                    with suppress(NotResumable, UnknownRun):
                        await go_on(runtime)
            with suppress(StoreError):
                await store.prune(before=1e11)
