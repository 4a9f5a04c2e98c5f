"""Wakes those who wait for a run or a host, when a database says that there is news of it."""

import logging
import socket
import threading
import time
import zlib
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial

import anyio

from checkrein.stores import StoreError
from checkrein_adapters._sql import forks, limits
from checkrein_adapters._sql.connection import Connection
from checkrein_adapters._sql.lane import Sleeper, wake
from checkrein_adapters._sql.link import Link
from checkrein_adapters._sql.text import escape

_log = logging.getLogger("checkrein")

Listen = Callable[[Connection, socket.socket], Iterator[list[str]]]
"""Yields once it listens, then each second or sooner the topics heard. Ends with the socket."""


def topic(subject: str) -> str:
    """What is sent in place of an escaped name. Two may share one: they only wake each other."""
    return f"{zlib.crc32(subject.encode()):08x}"


class Listener:
    """One thread and one connection for all waiters, kept until there has been none for a while."""

    def __init__(self, new_link: Callable[[], Link], listen: Listen) -> None:
        self._new_link, self._listen = new_link, listen
        self._serving: tuple[threading.Thread, socket.socket] | None = None
        self.reset()
        forks.reset_in_child(self)

    def reset(self) -> None:
        if self._serving is not None:  # a child's copy would keep the parent's thread going
            self._serving[1].close()
        self._lock, self._serving, self._hears = threading.Lock(), None, False
        self._waiters: dict[str, set[Sleeper]] = {}

    @contextmanager
    def news(self, subject: str) -> Iterator[Callable[[], Awaitable[None]]]:
        key, waiter, waiters = topic(escape(subject)), Sleeper(), self._waiters
        with self._lock:
            waiters.setdefault(key, set()).add(waiter)
        try:
            yield partial(self._wait, waiter)
        finally:
            with self._lock:
                waiters[key].remove(waiter)
                if not waiters[key]:
                    del waiters[key]

    async def close(self) -> None:
        with self._lock:
            serving, self._serving = self._serving, None
        if serving is not None:
            thread, switch = serving
            switch.close()
            with anyio.move_on_after(limits.WATCH_SECONDS):  # it may be trying to connect
                while thread.is_alive():
                    await anyio.sleep(0.002)

    async def _wait(self, waiter: Sleeper) -> None:
        with self._lock, suppress(RuntimeError, OSError):  # without a thread, there is polling
            if self._serving is None:
                self._start()
        with anyio.move_on_after(limits.NEWS_SECONDS if self._hears else limits.DEAF_SECONDS):
            await waiter.done.wait()
            waiter.done = anyio.Event()

    def _start(self) -> None:
        switch, stop = socket.socketpair()
        thread = threading.Thread(target=self._work, args=(stop,), name="checkrein-store")
        thread.daemon = True
        thread.start()
        self._serving = thread, switch

    def _work(self, stop: socket.socket) -> None:
        with stop, closing(self._new_link()) as link:
            stop.settimeout(limits.DEAF_SECONDS)
            while True:
                try:
                    return link.use(partial(self._relay, stop))
                except StoreError as error:
                    _log.debug("Not listening for news: %s", error)
                with suppress(TimeoutError):
                    stop.recv(1)
                    return
                self._stop_if_unwanted()

    def _relay(self, stop: socket.socket, connection: Connection) -> None:
        """Everybody looks again when listening begins or ends, for what they may have missed."""
        heard = self._listen(connection, stop)
        next(heard)
        self._hears, wanted_at = True, time.monotonic()
        try:
            self._wake(None)
            for topics in heard:
                self._wake(topics)
                if self._waiters:
                    wanted_at = time.monotonic()
                elif time.monotonic() > wanted_at + limits.IDLE_SECONDS:
                    self._stop_if_unwanted()
        finally:
            self._hears = False
            self._wake(None)

    def _stop_if_unwanted(self) -> None:
        with self._lock:
            serving = self._serving
            if not self._waiters and serving and serving[0] is threading.current_thread():
                self._serving = None
                serving[1].close()

    def _wake(self, topics: Iterable[str] | None) -> None:
        with self._lock:
            keys = self._waiters if topics is None else self._waiters.keys() & topics
            waiters = [waiter for key in keys for waiter in self._waiters[key]]
        wake(waiters)
