"""A store in one SQLite file, for the processes of one machine. See docs/ledger.md."""

import functools
import logging
import os
import sqlite3
import stat
import threading
import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from typing import ClassVar

from checkrein.stores import StoreError, StoreUnavailable
from checkrein_adapters._sql import file_locks, forks, limits
from checkrein_adapters._sql.connection import Connection, Database, Row
from checkrein_adapters._sql.sqlite_guard import STALE_INDEX, Guard
from checkrein_adapters._sql.store import SQLStore

__all__ = ["SQLiteStore"]

_log = logging.getLogger("checkrein")

_APPLICATION_ID = int.from_bytes(b"ckrn")
_OLDEST = (3, 35)
_RETRY_SECONDS = 0.02
"""SQLite's own waiting backs off to 100 ms, which lets a busy process starve the others."""
_TRUNCATE_SECONDS = 1.0
_PAGE_BYTES = 1024
"""A commit changes about ten pages, and writes each whole. Only a new database takes this."""
_LOG_BYTES = 2 << 20
"""How far the log grows before it is copied into the database."""
_REWRITTEN_BYTES = 16 << 20
"""`prune` rewrites a database up to this size whole. A larger one would hold up the writers."""
_SETTINGS = (
    "synchronous = FULL",
    "fullfsync = ON",
    "secure_delete = ON",
    "temp_store = MEMORY",
    "journal_size_limit = 16777216",
)


class SQLiteStore(SQLStore):
    """Keeps runs, their ledger and the effect journal in the file at `path`, made on first use.

    With a `key` of 16 bytes or more, the ledger cannot be rewritten unnoticed without that key.
    With `migrate=False`, a store that 0.1 wrote is left as it is, and can be read only by `runs`,
    `count`, `events` and `effects`.
    """

    def __init__(
        self, path: str | os.PathLike[str], *, key: str | bytes | None = None, migrate: bool = True
    ) -> None:
        if os.fspath(path) in ("", ":memory:"):
            raise ValueError("SQLiteStore needs the path of a file; MemoryStore needs none")
        super().__init__(_File(os.path.abspath(path), migrates=migrate), key)
        if _log.hasHandlers():  # most systems have such a version, so no script's stderr gets it
            _warn_of_faults(sqlite3.sqlite_version_info)


@functools.cache
def _warn_of_faults(version: tuple[int, int, int]) -> None:
    is_fixed = version >= (3, 51, 3) or any(
        version[:2] == fix[:2] and version >= fix for fix in ((3, 44, 6), (3, 50, 7))
    )
    if not is_fixed:
        _log.warning(
            "SQLite %s has the WAL-reset bug, which can lose writes if another program writes to "
            "or checkpoints a store that is in use. It is fixed in 3.51.3, 3.50.7 and 3.44.6.",
            ".".join(map(str, version)),
        )


class _File(Database):
    def __init__(self, path: str, *, migrates: bool = True) -> None:
        super().__init__(migrates=migrates)
        self.name = f"SQLite store {path}"
        self._path = path

    def connect(self) -> Connection:
        if sqlite3.sqlite_version_info < _OLDEST:
            raise StoreError(f"it needs SQLite 3.35 or later, and this is {sqlite3.sqlite_version}")
        if not os.path.isdir(directory := os.path.dirname(self._path)):
            raise StoreError(f"the directory {directory} does not exist")
        path = os.path.realpath(self._path)
        file_locks.create(path)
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
                return f"{error}: the disk may be full or failing, or a file was cut short"
        return str(error)

    def is_outage(self, error: Exception) -> bool:
        return _code(error) not in (None, sqlite3.SQLITE_TOOBIG, sqlite3.SQLITE_CONSTRAINT)

    def is_transient(self, error: Exception) -> bool:
        if _code(error) == sqlite3.SQLITE_CANTOPEN:  # if we may, it is for want of descriptors
            folder = os.path.dirname(os.path.realpath(self._path))
            return all(os.access(path, os.R_OK | os.W_OK) for path in (folder, self._path))
        return _code(error) in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_PROTOCOL, sqlite3.SQLITE_FULL)


class _Connection(Connection):
    TYPES: ClassVar = {"int": "INTEGER", "real": "REAL", "text": "TEXT", "bytes": "BLOB"}
    NOW = "((julianday('now') - 2440587.5) * 86400.0)"
    ROWS_AS_JSON = "json_group_array(json_array({}))"
    JOINED = "CAST(group_concat({}, '') AS BLOB)"
    FLOOR = "CAST({} AS INTEGER)"
    BEGIN_WRITE = "BEGIN IMMEDIATE"
    BEGIN_SNAPSHOT = "BEGIN"
    LOCK_ROW = ""

    def __init__(self, path: str) -> None:
        self._path = path
        self.file = file_locks.identity(path)
        self.busy = threading.Lock()
        self._driver: sqlite3.Connection | None = None
        self._in_turn = self._has_written = False
        self._log_frames = self._frames_tried = 0
        self._guard = Guard(path)

    @property
    def is_connected(self) -> bool:
        return self._driver is not None

    def query(self, sql: str, parameters: Row = ()) -> Sequence[Row]:
        if not self._in_turn:
            with self._turn(), self._guard.reading():
                return self.query(sql, parameters)
        deadline = time.monotonic() + limits.LOCK_SECONDS
        while True:
            try:
                return self._connected().execute(sql, parameters).fetchall()
            except sqlite3.OperationalError as error:
                if _code(error) != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
            time.sleep(0.001)

    def stream(self, sql: str, parameters: Row = ()) -> Generator[Row, None, None]:
        with closing(self._connected().execute(sql, parameters)) as cursor:
            yield from cursor

    @contextmanager
    def transaction(self, begin: str) -> Iterator[None]:
        guarded = self._writing() if begin == self.BEGIN_WRITE else self._guard.reading()
        with self._turn(), guarded, super().transaction(begin):
            yield

    def set_up(self, schema: Sequence[tuple[str, Row]]) -> None:
        forks.add(self)
        with self._turn(), self._guard.opening():
            if not self._guard.is_in_use():
                self._begin_log()
            self._guard.keep_log()
            is_new = self._is_new()
            self._make_private()
        if is_new:
            with self.transaction(self.BEGIN_WRITE):
                if self._is_new():
                    self.query(f"PRAGMA application_id = {_APPLICATION_ID}")
                    for statement in schema:
                        self.query(*statement)

    def reclaim(self) -> None:
        free, deadline = self._pragma("freelist_count"), time.monotonic() + limits.LOCK_SECONDS
        while free > 0 and time.monotonic() < deadline:
            try:
                with self._turn(), self._writing():  # `execute` would stop after the first page
                    self._connected().executescript("PRAGMA incremental_vacuum(1000)")
                free, deadline = free - 1000, time.monotonic() + limits.LOCK_SECONDS
            except sqlite3.OperationalError as error:
                if _code(error) != sqlite3.SQLITE_BUSY:
                    raise
            time.sleep(_RETRY_SECONDS)  # lets hosts write
        if self._pragma("page_count") * self._pragma("page_size") <= _REWRITTEN_BYTES:
            self._rewrite_if_possible()
        if not self._truncate_log(limits.LOCK_SECONDS):
            _log.warning("%s-wal is being read, so it holds pruned data for now", self._path)

    def scrub(self) -> None:
        """Even with `secure_delete`, a row that has moved between pages can leave a copy."""
        self.query("PRAGMA temp_store = FILE")
        with self._turn(), self._writing():
            self.query("VACUUM")
        if not self._truncate_log(limits.LOCK_SECONDS):
            raise StoreUnavailable(
                "the data is gone from its tables, but a long read keeps it in the -wal file; "
                "erase again once that has ended"
            )

    def disconnect(self) -> None:
        if self._driver is not None:
            self._driver.close()
            self._driver = None

    def close(self) -> None:
        try:
            if self._has_written:
                self._truncate_log(_TRUNCATE_SECONDS)
        finally:
            with self.busy:
                self._guard.close(self.disconnect)
            forks.remove(self)

    @contextmanager
    def _turn(self) -> Iterator[None]:
        """A use of SQLite, which a fork waits for."""
        with self.busy:
            self._in_turn = True
            try:
                yield
            finally:
                self._in_turn = False

    @contextmanager
    def _writing(self) -> Iterator[None]:
        with self._guard.writing():
            self._require_files()
            if not self._has_written:
                self._require_shared_index()
                self._has_written = True
            self._copy_long_log()
            yield
            self._require_files()

    def _copy_long_log(self) -> None:
        """Reads that follow each other closely leave SQLite no moment to do it.

        One long read prevents this too, so it is tried again only once the log has doubled.
        """
        frames = self._guard.frames_to_copy()
        if frames > 2 * max(self._log_frames, self._frames_tried):
            self._guard.between_reads(lambda: self.query("PRAGMA wal_checkpoint(PASSIVE)"))
            self._frames_tried = frames
        elif frames < self._frames_tried:
            self._frames_tried = 0

    def _connected(self) -> sqlite3.Connection:
        if self._driver is None:
            if self._guard.files and (moved := self._guard.files.moved()):
                raise _gone(moved)
            self._driver = sqlite3.connect(
                self._path,
                timeout=_RETRY_SECONDS,
                isolation_level=None,
                check_same_thread=False,  # a fork disconnects it
                cached_statements=32,
            )
            self._driver.text_factory = lambda text: text.decode("utf-8", "replace")
            for setting in _SETTINGS:
                self.query(f"PRAGMA {setting}")
            ((page_bytes,),) = self.query("PRAGMA page_size")
            self._log_frames = _LOG_BYTES // page_bytes
            self.query(f"PRAGMA wal_autocheckpoint = {self._log_frames}")
        return self._driver

    def _begin_log(self) -> None:
        """The change of mode needs the database to itself, so it comes before `keep_log`."""
        if self._is_new():
            self.query(f"PRAGMA page_size = {_PAGE_BYTES}")
            self.query("PRAGMA auto_vacuum = INCREMENTAL")
        if self.query("PRAGMA journal_mode = WAL")[0][0] != "wal":
            raise StoreError("its file system does not support SQLite's write-ahead log")
        self.disconnect()

    def _require_files(self) -> None:
        if self._guard.files and (damaged := self._guard.files.damaged()):
            self._empty_log()  # our descriptor may be the last way to what was acknowledged
            raise _gone(damaged)

    def _require_shared_index(self) -> None:
        """SQLite maps one -shm file for a whole process, and never looks if it is still there."""
        for _ in range(100):  # a thread that reads the file can drop the lock before it is seen
            with super().transaction(self.BEGIN_WRITE):
                if self._guard.sees_sqlite_writing():
                    return
        raise StoreError(STALE_INDEX)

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

    def _pragma(self, name: str) -> int:
        return int(self.query(f"PRAGMA {name}")[0][0])

    def _rewrite_if_possible(self) -> None:
        """See `scrub`. A full disk must not make `prune` fail, since that is what frees it."""
        try:
            with self._turn(), self._writing():
                self.query("VACUUM")
        except sqlite3.OperationalError as error:
            if _code(error) != sqlite3.SQLITE_FULL:
                raise

    def _truncate_log(self, seconds: float) -> bool:
        """The log holds old versions of pages. It cannot be emptied while somebody reads it."""
        deadline = time.monotonic() + seconds
        while True:
            with suppress(StoreUnavailable), self._turn(), self._guard.writing(_RETRY_SECONDS):
                if self._empty_log():
                    return True
            if time.monotonic() > deadline:
                return False
            time.sleep(_RETRY_SECONDS)

    def _empty_log(self) -> bool:
        if self._guard.files and not self._guard.files.may_checkpoint():
            return False
        return not self.query("PRAGMA wal_checkpoint(TRUNCATE)")[0][0]


def _gone(path: str) -> StoreError:
    return StoreError(
        f"{os.path.basename(path)} was deleted, moved or replaced while the store was open, so "
        "nothing more can be saved; close the store, check its files and open it again"
    )


def _code(error: Exception) -> int | None:
    code: int | None = getattr(error, "sqlite_errorcode", None)
    return None if code is None else code & 0xFF
