"""Cancelling code that may not cooperate: ask once, allow clean-up, then force it out.

Under anyio a cancelled scope cancels every await, so `finally: await rollback()` never gets to
run, and a loop that swallows cancellation spins for ever. A leash is two scopes instead. The
outer one is cancelled; once the code has seen that, the inner one shields it from seeing it again.
"""

import math
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

import anyio

from checkrein._kernel import subprocesses
from checkrein._kernel.backend import Backend

_REASON = "checkrein interrupted this call"
_OWN_TIMEOUTS = 100
_THROWS = 200


class Interrupted(BaseException):
    """Thrown in place of a cancellation that would be swallowed."""


class Leash:
    """Held by one task, inside `with leash.outer, leash.inner`. Good for one interruption."""

    __slots__ = (
        "_backend",
        "_forced",
        "_owes",
        "_processes",
        "_task",
        "_throws",
        "broken",
        "felt",
        "inner",
        "outer",
        "pulled",
    )

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._task = backend.current_task()
        self._forced = self._owes = False
        self._throws = 0
        self._processes: tuple[subprocesses.Subprocess, ...] = ()
        self.outer = backend.new_scope()
        self.inner = backend.new_scope()
        self.pulled = False
        self.broken = False
        """The code was left behind, with any scopes it had open. The task must now end."""
        self.felt = False
        """The cancellation has reached the code. Whatever it returns now is not its result."""

    def pull(self, *, force: bool = False) -> None:
        """Cancel the task's current await. Code behind a shield of its own gets it afterwards."""
        is_first, self.pulled, self._forced = not self.pulled, True, force
        if self._backend.is_asyncio:
            self._note_processes(self._task.get_coro())
        elif self._task.child_nurseries:
            self._note_processes(self._task.coro)
        if is_first and not force and self._backend.is_asyncio and self._is_plainly_waiting():
            self.felt = self._owes = self._task.cancel(_REASON)
            return
        before = self._task.cancelling() if self._backend.is_asyncio else 0
        self.inner.shield = False
        self.outer.cancel(_REASON)
        if self._backend.is_asyncio:
            if self._task.cancelling() > before:
                self.felt = self.inner.shield = True
        elif self._task.child_nurseries:
            with suppress(RuntimeError):  # it is closing
                self._task.child_nurseries[0].start_soon(self._interrupt_nursery)

    def _is_plainly_waiting(self) -> bool:
        """With no scope of the code's own in the way, `outer.cancel` would come to `task.cancel`,
        at five times the cost. If these attributes ever go, so does only this short cut."""
        future = getattr(self._task, "_fut_waiter", None)
        return bool(future and not future.done() and not getattr(self.inner, "_child_scopes", True))

    def drop(self) -> None:
        """After leaving its scopes."""
        if self._owes:
            self._task.uncancel()
        self._release_processes()

    def _note_processes(self, coroutine: object) -> None:
        """Before the code unwinds, while its frames still hold them."""
        self._processes += tuple(subprocesses.held_by(self._task, coroutine))

    def _release_processes(self) -> None:
        processes, self._processes = self._processes, ()
        for process in processes:
            process.release()

    async def _interrupt_nursery(self) -> None:
        """Behind the shield, a trio nursery would absorb a cancellation and carry on."""
        try:
            await self._backend.checkpoint()
        except self._backend.cancelled:
            self.felt, self.inner.shield = True, not self._forced
            raise Interrupted from None

    def intercept(
        self, coroutine: Coroutine[Any, Any, Any], value: Any, error: BaseException | None
    ) -> tuple[BaseException | None, bool]:
        """The loop resumes a pulled task with `value` or `error`.

        Returns what to throw into the coroutine, if anything, and whether to lower the shield when
        it next awaits. Raises `Interrupted` if the coroutine has to be left behind.
        """
        thrown = error or getattr(value, "error", None)  # trio sends its errors as values
        if not isinstance(thrown, self._backend.cancelled) or (self.felt and not self._forced):
            return error, False
        self.inner.shield = True
        self._throws += self._forced
        if self._throws < _OWN_TIMEOUTS and self._is_own_timeout(thrown):
            return error, True
        if not self.felt:
            self._note_processes(coroutine)
        self.felt = True
        has_tasks = bool(getattr(self._task, "child_nurseries", None))
        if self._throws > _THROWS and not has_tasks:
            self.broken = True
            self._release_processes()
            _keep_for_ever(coroutine)
            raise Interrupted
        return Interrupted() if self._forced or has_tasks else error, self._forced

    def _is_own_timeout(self, thrown: BaseException) -> bool:
        """Whether a scope of the code's own will absorb this, so that it does not count."""
        if self._backend.is_asyncio:
            return _REASON not in str(thrown)
        return anyio.current_effective_deadline() == -math.inf


def _keep_for_ever(coroutine: object) -> None:
    """It swallows everything, so collecting it would run its loop again, even at exit."""
    import ctypes

    ctypes.pythonapi.Py_IncRef(ctypes.py_object(coroutine))
