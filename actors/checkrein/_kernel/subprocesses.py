"""The subprocesses of interrupted code, which one cancellation alone would leave running.

anyio kills a child only when the wait for it is cancelled as well, and asyncio never does. Neither
records who started what, so they are looked for in the code's frames, and only once it is stopped.
"""

import asyncio
import gc
import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import anyio.abc

_MOST_OBJECTS = 5_000
_LONGEST = 1_000
_COLLECTIONS = frozenset({"deque", "dict", "list", "set", "tuple"})
_HOLDERS = _COLLECTIONS | {
    "AsyncExitStack",
    "_AsyncGeneratorContextManager",
    "_TaskStatus",
    "async_generator",
    "async_generator_asend",
    "cell",
    "generator",
    "method",
}
_GROUPS = {"TaskGroup": "_tasks", "_GatheringFuture": "_children"}
_KINDS = _HOLDERS | {*_GROUPS, "Popen", "Process", "Task", "coroutine"}
"""By name, since some of these types have no public one."""


class Subprocess:
    """A process that only interrupted code refers to, and the task in which that code runs."""

    def __init__(self, process: Any, task: Any) -> None:
        self._process, self._task = process, task
        self._descendants = _descendants(process.pid) if process.returncode is None else {}
        """Noted now, because nothing leads to them once their parent has gone."""
        if isinstance(process, anyio.abc.Process):
            vars(process)["aclose"] = partial(self._close, process.aclose)

    async def _close(self, close: Any) -> None:
        """Leaving `async with` would wait for the process to finish its work."""
        del self._process.aclose
        if not isinstance(sys.exception(), Exception | None):
            self._kill()
        await close()

    def release(self) -> None:
        """The code has had its chance to end the process gently."""
        task = self._task
        if not isinstance(task, asyncio.Task) or task.done() or task.cancelling():
            self._kill()

    def _kill(self) -> None:
        process, others = self._process, self._descendants
        if process.returncode is None:
            others |= _descendants(process.pid)
            with suppress(OSError):
                process.kill()
        for pid, started in others.items():
            with suppress(OSError):
                if _started(pid) == started:
                    os.kill(pid, signal.SIGKILL)


def held_by(task: Any, coroutine: object) -> list[Subprocess]:
    """The processes that this suspended coroutine and its tasks keep, and nothing else does.

    One that is also kept elsewhere, such as a server that calls share, is not theirs to lose.
    """
    if not _has_children():
        return []
    found: list[Subprocess] = []
    references: dict[int, int] = {}
    holders = [(coroutine, None), *_tasks(task)]
    seen = {id(task), *(id(holder) for holder, _ in holders)}
    for holder, owner in holders:
        values = [value for value in _contents(holder) if type(value).__name__ in _KINDS]
        while values and len(holders) < _MOST_OBJECTS:
            value = values[-1]
            kind, key = type(value).__name__, id(value)
            count = references[key] = references.get(key, 0) + 1
            # Less `value` and the argument. Python 3.14 would not count a variable as an argument.
            is_private = sys.getrefcount(values.pop()) - 2 <= count
            if key in seen:
                continue
            if kind == "coroutine" or kind in _GROUPS or (is_private and kind in _HOLDERS):
                holders.append((value, owner))
            elif isinstance(value, asyncio.Task):
                holders += [(value.get_coro(), value), *_tasks(value, value)]
            elif is_private and _is_process(value):
                found.append(Subprocess(value, owner))
            else:
                continue
            seen.add(key)
    return found


def _contents(holder: Any) -> list[Any]:
    kind = type(holder).__name__
    if kind in _GROUPS:
        return list(getattr(holder, _GROUPS[kind], ()))
    return [] if kind in _COLLECTIONS and len(holder) > _LONGEST else gc.get_referents(holder)


def _tasks(task: Any, owner: Any = None) -> Iterator[tuple[Any, Any]]:
    """What leads to the tasks that this one waits for, though none of its variables may."""
    if waiter := getattr(task, "_fut_waiter", None):
        yield [waiter], owner
    for nursery in getattr(task, "child_nurseries", ()):
        for child in nursery.child_tasks:
            yield child.coro, owner
            yield from _tasks(child)


def _is_process(value: object) -> bool:
    of_trio = getattr(sys.modules.get("trio"), "Process", subprocess.Popen)
    kinds = anyio.abc.Process, asyncio.subprocess.Process, subprocess.Popen, of_trio
    return isinstance(value, kinds)


def _has_children() -> bool:
    """One system call spares most hosts the search."""
    try:
        if hasattr(os, "waitid"):
            os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


def _descendants(pid: int) -> dict[int, bytes]:
    """With the time at which each started, since an id can be reused. Only Linux lists them."""
    found: dict[int, bytes] = {}
    with suppress(OSError):
        for thread in os.listdir(f"/proc/{pid}/task"):
            with suppress(OSError), open(f"/proc/{pid}/task/{thread}/children") as children:
                for child in map(int, children.read().split()):
                    with suppress(OSError):
                        found |= {child: _started(child), **_descendants(child)}
    return found


def _started(pid: int) -> bytes:
    with open(f"/proc/{pid}/stat", "rb") as stat:
        return stat.read().rpartition(b")")[2].split()[19]
