"""Keeps a SQLite database safe from what else its process does with the files.

SQLite's own locks can vanish at any moment (see `file_locks`). So each connection also holds locks
that cannot: on SQLite's bytes where a shared lock will do, and otherwise on bytes of our own.
"""

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager

from checkrein.stores import StoreError, StoreUnavailable
from checkrein_adapters._sql import limits
from checkrein_adapters._sql.file_locks import FileLocks, Span
from checkrein_adapters._sql.sqlite_files import OpenFiles

# SQLite's bytes. The first are in the database, and the others in its -shm file.
_KEEP_LOG = (0x4000_0002, 510)
"""Whoever closes and can lock these deletes the -wal and -shm files."""
_KEEP_INDEX = (128, 1)
"""Whoever opens and can lock this empties the -shm file."""
_KEEP_PAGES = (123, 1)
"""A checkpoint locks this to copy the log into the database."""
_KEEP_FRAMES = (127, 1)
"""A writer locks this to start the log afresh. A reader of the log needs it too, since it may
have begun in the middle of a checkpoint that had lost its lock."""
_FRAMES, _COPIED_FRAMES = slice(16, 20), slice(96, 100)
"""Where the -shm file counts those. While the two are equal, a new reader ignores the log."""
_SQLITE_WRITING = (120, 1)

# Ours. A lock does not keep anybody from reading or writing the byte.
_OPENING, _WRITING, _IN_USE, _COPYING = ((0x4000_1000 + 2 * n, 1) for n in range(4))

_CLOSING_SECONDS = 2.0
"""How long a connection that is closing may take to let go of all three files."""
_COPYING_SECONDS = 0.05
"""How long new readers and a writer may wait for the reads that keep the log from being copied."""

STALE_INDEX = (
    "a sqlite3 connection of this process, or one inherited through fork, still uses a -shm file "
    "that has been deleted; close that connection first"
)


class Guard:
    """One connection's locks, and the files that it opened."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._database = FileLocks(path)
        self._index: FileLocks | None = None
        self.files: OpenFiles | None = None

    @contextmanager
    def opening(self) -> Iterator[None]:
        """In the block, call `keep_log` and then have SQLite read the database."""
        with _holding(self._database, _OPENING):
            if not _soon(self._shares_its_log, _CLOSING_SECONDS):
                raise StoreError(
                    "it is in use, but not with the -wal and -shm files beside it: one of the "
                    "three was deleted or replaced, or it is open under another name"
                )
            yield
            try:
                self._index = FileLocks(f"{self._path}-shm")
                self.files = OpenFiles(self._path, self._database, self._index)
            except FileNotFoundError:
                raise StoreError(STALE_INDEX) from None
            _take(self._index, _KEEP_INDEX, shared=True)
            for locks in self._database, self._index:
                _take(locks, _IN_USE, shared=True)

    def is_in_use(self) -> bool:
        return self._database.is_taken(_IN_USE)

    def keep_log(self) -> None:
        _take(self._database, _KEEP_LOG, shared=True)

    @contextmanager
    def reading(self) -> Iterator[None]:
        assert self._index is not None
        _soon(lambda: not self._database.is_taken(_COPYING), _COPYING_SECONDS)
        with _holding(self._index, _KEEP_PAGES, shared=True), ExitStack() as locks:
            if self.frames_to_copy():
                locks.enter_context(_holding(self._index, _KEEP_FRAMES, shared=True))
            yield

    def writing(self, seconds: float | None = None) -> AbstractContextManager[None]:
        return _holding(self._database, _WRITING, seconds=seconds)

    def frames_to_copy(self) -> int:
        """How long the log is, or 0 if all of it is in the database too."""
        header = self._index.read(_COPIED_FRAMES.stop) if self._index else b""
        is_copied = header[_FRAMES] == header[_COPIED_FRAMES]
        return 0 if is_copied else int.from_bytes(header[_FRAMES], sys.byteorder)

    def between_reads(self, copy: Callable[[], object]) -> None:
        """Hold new readers back and have the log copied, which any reader prevents."""

        def is_copied() -> bool:
            copy()
            return not self.frames_to_copy()

        with _holding(self._database, _COPYING):
            _soon(is_copied, _COPYING_SECONDS)

    def sees_sqlite_writing(self) -> bool:
        assert self._index is not None
        return not self._index.are_real or self._index.is_taken(_SQLITE_WRITING)

    def close(self, close_sqlite: Callable[[], None]) -> None:
        """SQLite may delete the log only if it is still ours, and nobody can add to it."""
        try:
            if self._database.take(_WRITING) and not (self.files and self.files.damaged()):
                self._database.drop(_KEEP_LOG)
            close_sqlite()
        finally:
            if self._index is not None:
                self._index.close()
            self._database.close()

    def _shares_its_log(self) -> bool:
        """Whether those who use the database are those who use the log at its path."""
        in_use = self.is_in_use()
        try:
            index = FileLocks(f"{self._path}-shm")
        except FileNotFoundError:
            return not in_use
        try:
            has_log = os.path.exists(f"{self._path}-wal")
            return in_use == index.is_taken(_IN_USE) and (has_log or not in_use)
        finally:
            index.close()


@contextmanager
def _holding(
    locks: FileLocks, span: Span, *, shared: bool = False, seconds: float | None = None
) -> Iterator[None]:
    _take(locks, span, shared=shared, seconds=seconds)
    try:
        yield
    finally:
        locks.drop(span)


def _take(locks: FileLocks, span: Span, *, shared: bool, seconds: float | None = None) -> None:
    if locks.take(span, shared=shared):
        return
    seconds = limits.LOCK_SECONDS if seconds is None else seconds
    if not _soon(lambda: locks.take(span, shared=shared), seconds):
        raise StoreUnavailable(f"another process has kept it locked for {seconds:g} s")


def _soon(condition: Callable[[], bool], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.002)
    return True
