"""Notices when a SQLite database's files are no longer what a connection takes them for."""

import os
import struct
from operator import attrgetter
from typing import NamedTuple

from checkrein_adapters._sql.file_locks import FileLocks

_INDEX = struct.Struct("=14xHI12x8s56xI28xI")
_IDENTITY = attrgetter("st_dev", "st_ino")
_LOG_HEADER, _FRAME_HEADER = 32, 24
_FIRST_PAGES = 3 * 4096
"""They hold the ledger's head, so they differ between any two states of a store."""


class _Index(NamedTuple):
    """From the start of the -shm file, whose layout SQLite documents and keeps."""

    page_size: int
    frames: int
    salt: bytes
    frames_copied: int
    frames_tried: int

    @property
    def checkpoint(self) -> tuple[bytes, int] | None:
        """Changes whenever SQLite writes to the database. `None` while it may be doing so."""
        return (self.salt, self.frames_copied) if self.frames_copied == self.frames_tried else None


class OpenFiles:
    """A database, its log and the log's index, as they were last seen."""

    def __init__(self, path: str, database: FileLocks, index: FileLocks) -> None:
        self._paths = path, f"{path}-wal", f"{path}-shm"
        self._database, self._index = database, index
        self._opened = [_IDENTITY(os.stat(each)) for each in self._paths]
        self._checkpoint: tuple[bytes, int] | None = None
        self._pages, self._pages_time = b"", 0
        self._overwritten: str | None = None

    def moved(self) -> str | None:
        """The first path that no longer leads to the file that was opened."""
        return self._first_moved(self._stats())

    def damaged(self) -> str | None:
        """The first file that was moved or overwritten. Call it while keeping other writers out."""
        index, stats = self._read_index(), self._stats()
        database, log, _ = stats
        if (moved := self._first_moved(stats)) or not (index and database and log):
            return moved or self._overwritten
        pages = self._pages
        if database.st_mtime_ns != self._pages_time or index.checkpoint != self._checkpoint:
            pages = self._database.read(_FIRST_PAGES)
        needed = index.frames and _LOG_HEADER + index.frames * (_FRAME_HEADER + index.page_size)
        is_cut = log.st_size < needed
        if pages != self._pages or is_cut:
            if index != self._read_index():  # another program's SQLite is at work
                self._checkpoint = None
                return self._overwritten
            if is_cut or (index.checkpoint and index.checkpoint == self._checkpoint):
                self._overwritten = self._paths[is_cut]
        self._checkpoint, self._pages = index.checkpoint, pages
        self._pages_time = database.st_mtime_ns
        return self._overwritten

    def may_checkpoint(self) -> bool:
        """Not into a file that was overwritten, nor one on which another log has begun."""
        log = self._stats()[1]
        has_rival = self.moved() == self._paths[1] and log and log.st_size
        return not (has_rival or self._overwritten)

    def _stats(self) -> list[os.stat_result | None]:
        return [*map(_stat, self._paths)]

    def _first_moved(self, stats: list[os.stat_result | None]) -> str | None:
        for path, opened, found in zip(self._paths, self._opened, stats, strict=True):
            if found is None or _IDENTITY(found) != opened:
                return path
        return None

    def _read_index(self) -> _Index | None:
        start = self._index.read(_INDEX.size)
        if self._index.are_real and len(start) < _INDEX.size:
            self._overwritten = self._paths[2]
        return _Index(*_INDEX.unpack(start)) if len(start) == _INDEX.size else None


def _stat(path: str) -> os.stat_result | None:
    try:
        return os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
