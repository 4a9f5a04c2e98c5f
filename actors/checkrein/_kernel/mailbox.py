"""An actor is a mailbox, private state and a handler. It need not own a task."""

from abc import ABC, abstractmethod
from typing import Generic, TypeVar

import anyio

M = TypeVar("M", contravariant=True)
T = TypeVar("T")


class Actor(ABC, Generic[M]):
    """Handles one message at a time, in order, without awaiting.

    Whoever posts to an idle actor drains its mailbox before going on. So a mailbox only ever
    holds what the handling of one message caused: it cannot fill, and refuses nothing.
    """

    __slots__ = ("_draining", "_mailbox")

    def __init__(self) -> None:
        self._mailbox: tuple[M, ...] = ()
        self._draining = False

    def post(self, message: M) -> None:
        """Only from the event loop's thread."""
        if self._draining:
            self._mailbox += (message,)
            return
        self._draining = True
        try:
            self.receive(message)
        finally:
            if self._mailbox:
                self.drain()
            else:
                self._draining = False

    def suspend(self) -> None:
        """Keep messages in the mailbox until `drain` is called."""
        self._draining = True

    def drain(self) -> None:
        """Handle every waiting message. The first exception is raised only after the last."""
        failure = None
        while self._mailbox:
            waiting, self._mailbox = self._mailbox, ()
            for message in waiting:
                try:
                    self.receive(message)
                except BaseException as error:
                    failure = failure or error
        self._draining = False
        if failure is not None:
            raise failure

    @abstractmethod
    def receive(self, message: M) -> None: ...


class Promise(Generic[T]):
    """Where an actor puts its reply to a caller that is not an actor."""

    def __init__(self) -> None:
        self._ready = anyio.Event()
        self._value: T | Exception

    def give(self, value: T | Exception) -> None:
        self._value = value
        self._ready.set()

    async def given(self) -> None:
        await self._ready.wait()

    async def take(self) -> T:
        await self._ready.wait()
        if isinstance(self._value, Exception):
            raise self._value
        return self._value
