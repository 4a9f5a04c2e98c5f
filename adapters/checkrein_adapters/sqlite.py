"""A store in one SQLite file, for the processes of one machine. See docs/ledger.md."""

import logging
import os
import sqlite3
import stat
import threading
import time
from collections.abc import Generator, Sequence
from contextlib import closing, suppress
from typing import ClassVar

from checkrein.stores import StoreError
from checkrein_adapters._sql import limits
from checkrein_adapters._sql.connection import Connection, Database, Row
from checkrein_adapters._sql.store import SQLStore

__all__ = ["SQLiteStore"]

_log = logging.getLogger("checkrein")

_APPLICATION_ID = int.from_bytes(b"ckrn")
_OLDEST = (3, 35)
_RETRY_SECONDS = 0.02
"""SQLite's own waiting backs off to 100 ms, which lets a busy process starve the others."""
_TRUNCATE_SECONDS = 1.0
_creating = threading.Lock()
"""Closing any descriptor of a file drops the locks that SQLite holds on it in this process."""


class SQLiteStore(SQLStore):
    """Keeps runs, their ledger and the effect journal in the file at `path`, made on first use.

    With a `key` of 16 bytes or more, the ledger cannot be rewritten unnoticed without that key.
    """

    def __init__(self, path: str | os.PathLike[str], *, key: str | bytes | None = None) -> None:
        if os.fspath(path) in ("", ":memory:"):
            raise ValueError("SQLiteStore needs the path of a file; MemoryStore needs none")
        super().__init__(_File(os.path.abspath(path)), key)


class _File(Database):
    def __init__(self, path: str) -> None:
        self.name = f"SQLite store {path}"
        self._path = path

    def connect(self) -> Connection:
        if sqlite3.sqlite_version_info < _OLDEST:
            raise StoreError(f"it needs SQLite 3.35 or later, and this is {sqlite3.sqlite_version}")
        if not os.path.isdir(directory := os.path.dirname(self._path)):
            raise StoreError(f"the directory {directory} does not exist")
        path = os.path.realpath(self._path)
        with _creating, suppress(FileExistsError):
            os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
        if not os.path.isfile(path):
            raise StoreError("it is not a file")
        return _Connection(path)

    def explain(self, error: Exception) -> str:
        match _code(error):
            case sqlite3.SQLITE_BUSY:
                return f"another process has kept it locked for {limits.LOCK_SECONDS:g} s"
            case sqlite3.SQLITE_NOTADB:
                return "the file is not a checkrein store, nor any SQLite database"
            case sqlite3.SQLITE_CORRUPT:
                return f"the file is corrupt ({error})"
            case sqlite3.SQLITE_IOERR:
                return f"{error}: the disk may be full or failing"
        return str(error)

    def is_outage(self, error: Exception) -> bool:
        return _code(error) not in (None, sqlite3.SQLITE_TOOBIG, sqlite3.SQLITE_CONSTRAINT)


class _Connection(Connection):
    TYPES: ClassVar = {"int": "INTEGER", "real": "REAL", "text": "TEXT", "bytes": "BLOB"}
    NOW = "((julianday('now') - 2440587.5) * 86400.0)"
    ROWS_AS_JSON = "json_group_array(json_array({}))"
    FLOOR = "CAST({} AS INTEGER)"
    BEGIN_WRITE = "BEGIN IMMEDIATE"
    BEGIN_SNAPSHOT = "BEGIN"
    LOCK_ROW = ""

    def __init__(self, path: str) -> None:
        self._path = path
        self._driver = sqlite3.connect(
            path, timeout=_RETRY_SECONDS, isolation_level=None, cached_statements=32
        )
        self._driver.text_factory = lambda text: text.decode("utf-8", "replace")

    def query(self, sql: str, parameters: Row = ()) -> Sequence[Row]:
        deadline = time.monotonic() + limits.LOCK_SECONDS
        while True:
            try:
                return self._driver.execute(sql, parameters).fetchall()
            except sqlite3.OperationalError as error:
                if _code(error) != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
            time.sleep(0.001)

    def stream(self, sql: str, parameters: Row = ()) -> Generator[Row, None, None]:
        with closing(self._driver.execute(sql, parameters)) as cursor:
            yield from cursor

    def set_up(self, schema: Sequence[tuple[str, Row]]) -> None:
        is_new = self._is_new()
        self._make_private()
        for setting in (
            "synchronous = FULL",
            "fullfsync = ON",
            "secure_delete = ON",
            "temp_store = MEMORY",
            "journal_size_limit = 16777216",
        ):
            self.query(f"PRAGMA {setting}")
        if is_new:
            self.query("PRAGMA auto_vacuum = INCREMENTAL")
        if self.query("PRAGMA journal_mode = WAL")[0][0] != "wal":
            raise StoreError("its file system does not support SQLite's write-ahead log")
        if is_new:
            with self.transaction(self.BEGIN_WRITE):
                if self._is_new():
                    self.query(f"PRAGMA application_id = {_APPLICATION_ID}")
                    for statement in schema:
                        self.query(*statement)

    def reclaim(self) -> None:
        free, deadline = self._free_pages(), time.monotonic() + limits.LOCK_SECONDS
        while free > 0 and time.monotonic() < deadline:
            try:  # `execute` would stop after the first page
                self._driver.executescript("PRAGMA incremental_vacuum(1000)")
                free, deadline = free - 1000, time.monotonic() + limits.LOCK_SECONDS
            except sqlite3.OperationalError as error:
                if _code(error) != sqlite3.SQLITE_BUSY:
                    raise
            time.sleep(_RETRY_SECONDS)  # lets hosts write
        if not self._truncate_log(limits.LOCK_SECONDS):
            _log.warning("%s-wal is being read, so it holds pruned data for now", self._path)

    def close(self) -> None:
        with closing(self._driver):
            if self._driver.total_changes:
                self._truncate_log(_TRUNCATE_SECONDS)

    def _is_new(self) -> bool:
        ((application, tables),) = self.query(
            "SELECT application_id, (SELECT COUNT(*) FROM sqlite_master) FROM pragma_application_id"
        )
        if application != _APPLICATION_ID and (application or tables):
            raise StoreError("the file is another program's database, not a checkrein store")
        return not tables

    def _make_private(self) -> None:
        for path in (self._path, f"{self._path}-wal", f"{self._path}-shm"):
            with suppress(OSError):  # absent, or another user's
                if (mode := stat.S_IMODE(os.stat(path).st_mode)) & 0o077:
                    os.chmod(path, mode & 0o600)

    def _free_pages(self) -> int:
        return int(self.query("PRAGMA freelist_count")[0][0])

    def _truncate_log(self, seconds: float) -> bool:
        """The log holds old versions of pages. It cannot be emptied while somebody reads it."""
        deadline = time.monotonic() + seconds
        while self.query("PRAGMA wal_checkpoint(TRUNCATE)")[0][0]:
            if time.monotonic() > deadline:
                return False
            time.sleep(_RETRY_SECONDS)
        return True


def _code(error: Exception) -> int | None:
    code: int | None = getattr(error, "sqlite_errorcode", None)
    return None if code is None else code & 0xFF
