"""Locks on byte ranges of a file that belong to one descriptor, and not to the process.

SQLite uses POSIX locks, all of which a process loses when it closes any descriptor of the file.
Linux's open file description locks conflict with those, and are not lost in that way. Where they
are missing, every lock here is granted and none is seen.
"""

import errno
import os
import struct
import sys
import threading

if sys.platform == "linux":
    import fcntl

Span = tuple[int, int]
"""A first byte and a length."""
Identity = tuple[int, int]

_WHOLE = (0, 0)
_FLOCK = struct.Struct("hhqqi4x")

_supported = sys.platform == "linux"
_changing = threading.Lock()
_in_use: set["FileLocks"] = set()
_spare: dict[int, Identity] = {}
"""Descriptors kept open, because closing them could drop the locks of a `sqlite3` connection."""


def identity(path: str | int) -> Identity | None:
    try:
        found = os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return found.st_dev, found.st_ino


def create(path: str) -> None:
    """Make an empty, private file, unless there is one."""
    with _changing:
        if not os.path.lexists(path):
            os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600))


class FileLocks:
    def __init__(self, path: str) -> None:
        with _changing:
            self._descriptor = _open(path)
            _in_use.add(self)

    @property
    def are_real(self) -> bool:
        return self._descriptor is not None

    def take(self, span: Span, *, shared: bool = False) -> bool:
        """Say whether it was granted. It does not wait."""
        if self._descriptor is not None:
            try:
                _set(self._descriptor, fcntl.F_RDLCK if shared else fcntl.F_WRLCK, span)
            except (BlockingIOError, PermissionError):
                return False
        return True

    def drop(self, span: Span) -> None:
        if self._descriptor is not None:
            _set(self._descriptor, fcntl.F_UNLCK, span)

    def is_taken(self, span: Span) -> bool:
        """By anybody else, which includes SQLite in this process."""
        return self._descriptor is not None and _is_taken(self._descriptor, span)

    def read(self, size: int) -> bytes:
        """The start of the file, without the `close` that would drop SQLite's locks."""
        return b"" if self._descriptor is None else os.pread(self._descriptor, size, 0)

    def close(self) -> None:
        with _changing:
            self.drop(_WHOLE)
            _in_use.discard(self)
            if self._descriptor is not None and (file := identity(self._descriptor)):
                _spare[self._descriptor], self._descriptor = file, None
            for descriptor in [each for each in _spare if not _is_taken(each, _WHOLE)]:
                del _spare[descriptor]
                os.close(descriptor)


def _open(path: str) -> int | None:
    global _supported
    if not _supported:
        return None
    wanted = identity(path)
    for descriptor, file in _spare.items():
        if file == wanted:
            del _spare[descriptor]
            return descriptor
    try:
        descriptor = os.open(path, os.O_RDWR)
    except OSError as error:
        if error.errno in (errno.EACCES, errno.EROFS):  # then SQLite cannot write to it either
            return None
        raise
    try:
        _is_taken(descriptor, _WHOLE)
    except OSError:  # the kernel lacks them
        _supported = False
        os.close(descriptor)
        return None
    return descriptor


def _set(descriptor: int, kind: int, span: Span) -> None:
    fcntl.fcntl(descriptor, fcntl.F_OFD_SETLK, _FLOCK.pack(kind, os.SEEK_SET, *span, 0))


def _is_taken(descriptor: int, span: Span) -> bool:
    asked = _FLOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, *span, 0)
    kind: int = _FLOCK.unpack(fcntl.fcntl(descriptor, fcntl.F_OFD_GETLK, asked))[0]
    return kind != fcntl.F_UNLCK


def _disown() -> None:
    """A child's copies of the descriptors would keep the locks alive after the parent's death."""
    global _changing
    for descriptor in [*_spare, *(locks._descriptor for locks in _in_use)]:
        if descriptor is not None:
            os.close(descriptor)
    for locks in _in_use:
        locks._descriptor = None
    _spare.clear()
    _in_use.clear()
    _changing = threading.Lock()


if sys.platform == "linux":
    os.register_at_fork(
        before=lambda: _changing.acquire(),
        after_in_parent=lambda: _changing.release(),
        after_in_child=_disown,
    )
