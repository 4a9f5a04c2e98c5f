"""What a `fork` does to a store. The child gets none of its threads, calls or connections."""

import os
import threading
import time
from typing import Protocol
from weakref import WeakSet

from checkrein.stores import StoreError
from checkrein_adapters._sql import limits
from checkrein_adapters._sql.file_locks import Identity


class Threaded(Protocol):
    def reset(self) -> None:
        """Be as new, without waiting for a lock or a thread."""


class Uninheritable(Protocol):
    """A SQLite connection. A child that had it would believe in locks that it does not hold."""

    file: Identity | None
    busy: threading.Lock

    @property
    def is_connected(self) -> bool: ...

    def disconnect(self) -> None:
        """Until its next use."""


_threaded: WeakSet[Threaded] = WeakSet()
_connections: set[Uninheritable] = set()
_paused: list[Uninheritable] = []
_inherited: list[Uninheritable] = []
"""Those that were too busy to disconnect. They are kept, as even closing one is unsafe."""
_forking = threading.Lock()


def reset_in_child(part: Threaded) -> None:
    _threaded.add(part)


def add(connection: Uninheritable) -> None:
    if any(connection.file == each.file for each in _inherited):
        raise StoreError(
            "this process was forked in the middle of a long call on it, and SQLite cannot go on "
            "safely from there; fork while the store is idle, or use the spawn start method"
        )
    with _forking:
        _connections.add(connection)


def remove(connection: Uninheritable) -> None:
    _connections.discard(connection)


def _before() -> None:
    _forking.acquire()
    deadline = time.monotonic() + limits.FORK_SECONDS
    for connection in list(_connections):
        if connection.busy.acquire(timeout=max(0, deadline - time.monotonic())):
            _paused.append(connection)
            connection.disconnect()


def _in_parent() -> None:
    while _paused:
        _paused.pop().busy.release()
    _forking.release()


def _in_child() -> None:
    global _forking
    _forking = threading.Lock()
    _inherited.extend(each for each in _connections if each.is_connected)
    _connections.clear()
    _paused.clear()
    for part in _threaded:
        part.reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before, after_in_parent=_in_parent, after_in_child=_in_child)
