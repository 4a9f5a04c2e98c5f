"""Ctrl-C and SIGTERM, each stricter than the one before. They work while the loop is blocked."""

import os
import queue
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Literal

import anyio

from checkrein import Run, Runtime, StopReason
from checkrein_adapters.cli._errors import EXIT_CODES

_BLOCKED_SECONDS = 0.2


class Interrupted(BaseException):
    """Raised into code that holds the event loop through two signals."""


class Interrupts:
    """Cancels runs when a signal comes. It takes the signals over until the process ends."""

    def __init__(self, by: str) -> None:
        self._by = by
        self._runs: tuple[Run, ...] = ()
        self._scope: anyio.CancelScope | None = None
        self._names: list[str] = []
        self._unheard_since: float | None = None
        self._exit_code: int | None = None
        self._inbox: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._token = anyio.lowlevel.current_token()
        threading.Thread(target=self._relay, name="checkrein signals", daemon=True).start()
        signal.signal(signal.SIGINT, self._handle)
        signal.signal(signal.SIGTERM, self._handle)
        if sys.platform != "win32" and signal.getsignal(signal.SIGHUP) is signal.SIG_DFL:
            signal.signal(signal.SIGHUP, self._handle)

    @property
    def came(self) -> bool:
        return bool(self._names)

    def dismiss(self) -> bool:
        """Forget the signals that came, if all were Ctrl-C, and say whether none is left."""
        self._runs = ()
        if set(self._names) <= {"SIGINT"}:
            self._names, self._unheard_since = [], None
        return not self.came

    def guard(self, *runs: Run) -> None:
        """Make `runs` the ones to cancel: at once, if a signal has come already."""
        self._runs = runs
        self._cancel()

    async def cancel(self, runtime: Runtime, run_id: str) -> Run | None:
        """Act on the signal for a run that has no stretch to guard, as it is paused."""
        return await runtime.cancel(run_id, by=self._by, reason=self._names[0])

    @contextmanager
    def until_signalled(self) -> Iterator[None]:
        try:
            with anyio.CancelScope() as self._scope:
                if self.came:
                    self._scope.cancel()
                yield
        finally:
            self._scope = None

    def leave(self, code: int) -> None:
        """The outcome is out. Exit with `code` soon, whatever threads or tasks the tools left."""
        self._exit_code = code
        for stream in sys.stdout, sys.stderr:
            with suppress(AttributeError, OSError, ValueError):
                stream.flush()
        timer = threading.Timer(3 if self.came else 10, os._exit, [code])
        timer.daemon = True
        timer.start()

    def _handle(self, number: int, _: object) -> None:
        """Runs between any two bytecodes of the loop, so it must not touch the run itself."""
        if self._exit_code is not None:
            os._exit(self._exit_code)
        self._names.append(signal.Signals(number).name)
        now, since = time.monotonic(), self._unheard_since
        self._unheard_since = since or now
        if len(self._names) > 2:
            os._exit(EXIT_CODES[StopReason.CANCELLED])
        self._inbox.put(None)
        if self._scope is None and since is not None and now - since > _BLOCKED_SECONDS:
            raise Interrupted

    def _relay(self) -> None:
        with suppress(RuntimeError):  # the loop has finished
            while True:
                self._inbox.get()
                self._cancel()
                anyio.from_thread.run_sync(self._hear, token=self._token)

    def _hear(self) -> None:
        self._unheard_since = None
        if self._scope is not None and self.came:
            self._scope.cancel()

    def _cancel(self) -> None:
        runs, names = self._runs, self._names  # in this order, as the loop may `dismiss` meanwhile
        if names:
            finish: Literal["effects", "nothing"] = "nothing" if names[1:] else "effects"
            for run in runs:
                run.cancel(by=self._by, reason=names[0], finish=finish)
