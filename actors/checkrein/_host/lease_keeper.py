"""The lease under which this host holds its runs, and what is left for them in the store."""

import contextvars
import logging
import math
import os
import time
from collections.abc import Awaitable, Callable
from functools import partial

import anyio
from msgspec import Struct

from checkrein._host.halts import HaltBoard
from checkrein._host.supervisor import Supervisor
from checkrein._host.telling import Inbox
from checkrein._kernel.kernel import Kernel
from checkrein._kernel.mailbox import Actor
from checkrein._loop import protocol as p
from checkrein._run.actor import RunActor
from checkrein._vocabulary import limits
from checkrein._workers.waiting import for_the_log, patiently, timely
from checkrein.stores import Store

_log = logging.getLogger("checkrein")


class Renew(Struct, frozen=True):
    pass


class Poll(Struct, frozen=True):
    """Look in the store for cancels, messages and halts."""


class LeaseKeeper(Actor[Renew | Poll]):
    """Each chore is done again after its interval, whether or not it failed."""

    def __init__(
        self, kernel: Kernel, supervisor: Supervisor, store: Store, halts: HaltBoard, seconds: float
    ) -> None:
        super().__init__()
        self.holder = os.urandom(8).hex()
        """This host's name in the store."""
        self._kernel, self._halts = kernel, halts
        self._supervisor, self._store, self._seconds = supervisor, store, seconds
        self._until = self._wall_until = -math.inf
        self._failing = False
        self._inbox = Inbox(supervisor, store, self.holder)
        self._watch: tuple[object, anyio.CancelScope, anyio.Event] | None = None
        """The task that looks for cancels and messages, which shutdown does not wait for."""

    def is_held(self) -> bool:
        """By this host's clocks. The wall clock also runs while the machine is suspended."""
        return self._kernel.clock() < self._until and time.time() < self._wall_until

    async def acquire(self) -> None:
        await patiently(self._renew, lambda _: self._store.is_migrating)
        if self._seconds < math.inf:
            self._again(Renew(), self._seconds / 4)
            self.post(Poll())

    async def give_up(self) -> None:
        """Let others take over what this host leaves, without waiting for the lease to lapse."""
        if self._watch is not None:
            _, scope, ended = self._watch
            scope.cancel()
            with anyio.move_on_after(1):
                await ended.wait()
                await self._try(self._inbox.empty)
        if self.is_held():
            await self._try(lambda: timely(self._store.renew(self.holder, 0), 1))

    def receive(self, message: Renew | Poll) -> None:
        if isinstance(message, Renew):
            self._kernel.spawn(self._renew_and_go_on)
        elif not self._supervisor.has_runs():
            self._supervisor.on_next_run(self, message)
        elif not self._kernel.closed:
            backend = self._kernel.backend
            scope, ended = backend.new_scope(), backend.new_event()
            watch = partial(self._watch_until_idle, scope, ended)
            self._watch = backend.spawn(watch, contextvars.Context()), scope, ended

    async def _renew_and_go_on(self) -> None:
        await self._try(self._renew)
        self._again(Renew(), self._seconds / (10 if self._failing else 4))

    async def _watch_until_idle(self, scope: anyio.CancelScope, ended: anyio.Event) -> None:
        try:
            with scope:
                await self._try(self._look_out)
        finally:
            self._watch = None
            ended.set()
            self._again(Poll(), limits.POLL_SECONDS * self._failing)

    async def _look_out(self) -> None:
        """The last look comes after the last run, for a message that was left as it stopped."""
        with self._store.news(self.holder) as wait:
            while self._supervisor.has_runs():
                await self._try(self._poll)
                with anyio.move_on_after(limits.POLL_SECONDS):
                    await wait()
        await self._inbox.empty()

    def _again(self, message: Renew | Poll, seconds: float) -> None:
        self._kernel.timers.send_at(self._kernel.clock() + seconds, self, message)

    async def _try(self, chore: Callable[[], Awaitable[object]]) -> None:
        try:
            await chore()
        except Exception as error:
            if not self._failing:
                _log.error("The store is failing, and with it the lease: %s", for_the_log(error))
            self._failing = True
        else:
            self._failing = False

    async def _renew(self) -> None:
        """After a lapse, the lease counts again only once every lost run has been told."""
        began, wall = self._kernel.clock(), time.time()
        if not await timely(self._store.renew(self.holder, self._seconds)):
            self._until = -math.inf
        if not self.is_held():
            async with anyio.create_task_group() as group:
                for run in self._supervisor.runs():
                    group.start_soon(self._check, run)
        self._until, self._wall_until = began + self._seconds, wall + self._seconds

    async def _check(self, run: RunActor) -> None:
        stored = await timely(self._store.load(run.id))
        if stored is not None and (stored.host, stored.token) != (self.holder, run.cursor.token):
            run.post(p.Lost())

    async def _poll(self) -> None:
        for request in await timely(self._store.cancels(self.holder)):
            if (run := self._supervisor.live(request.run_id)) is not None and not run.is_parked:
                run.cancel(p.Cancel(request.by, request.reason, request.finish))
        await self._inbox.empty()
        await self._halts.catch_up()
