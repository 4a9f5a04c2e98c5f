"""A spend limit, as a worker meets it: reserve the most that a call can cost, then charge it."""

import logging
import os
import random
from collections.abc import Callable
from functools import partial

import anyio

from checkrein._kernel.mailbox import Promise
from checkrein._vocabulary import limits
from checkrein._vocabulary.budget import SpendLimit
from checkrein._vocabulary.errors import describe
from checkrein._workers.client import Client
from checkrein._workers.waiting import OUTAGES, for_a_while, for_the_log, patiently, timely
from checkrein.stores import Balance

_log = logging.getLogger("checkrein")
_ROUNDING = 1e-9
_CHARGE_TRIES = 5
_FIRST_POLL, _LONGEST_POLL = 0.25, 1.0


class Unpaid(BaseException):
    """The call must not be made. Unless it is a `fault`, that is because the money is spent."""

    def __init__(self, detail: str, *, fault: bool = False) -> None:
        super().__init__(detail)
        self.detail, self.fault = detail, fault


class _Line:
    """One host's calls that wait for money on one account. Only the first asks the store.

    This host's charges wake it. It polls for those of other hosts, and for holds that lapse.
    """

    def __init__(self) -> None:
        self.head, self.charged = anyio.Lock(fast_acquire=True), anyio.Event()
        self.length, self.wanted = 0, 0.0


_LINES: dict[object, _Line] = {}
"""Only those in which a call waits."""


def _nothing() -> None:
    pass


class Reservation:
    """The store is asked from tasks of the kernel, so that no cancel leaves money held."""

    def __init__(self, run: Client, limit: SpendLimit) -> None:
        self._run, self._limit = run, limit
        self._key, self._account = os.urandom(16).hex(), ""
        self._asked: Promise[Balance] | None = None
        self._line = run.kernel, limit.name, limit.seconds, run.owner
        self.amount = 0.0

    async def make(self, least: float, most: float, on_wait: Callable[[], None] = _nothing) -> None:
        """Hold `most`. While others hold the room for it, wait; else take what is left."""
        self.amount, line = most, _LINES.get(self._line)
        if (line is None or most < line.wanted) and await self._try(least, most):
            return
        on_wait()
        line = _LINES.setdefault(self._line, _Line())
        line.length += 1
        try:
            async with line.head:
                line.wanted, pause = most, _FIRST_POLL
                while True:
                    charged = line.charged = anyio.Event()
                    if await self._try(least, most):
                        return
                    with anyio.move_on_after(pause * random.uniform(0.5, 1)):
                        await charged.wait()
                    pause = min(pause * 2, _LONGEST_POLL)
        finally:
            line.length -= 1
            if not line.length:
                del _LINES[self._line]

    async def _try(self, least: float, most: float) -> bool:
        """False if it must wait for money that others hold."""
        run = self._run
        while True:
            try:
                allowed = self._limit._allowed(run.owner)
                self._account = self._limit._account(run.owner, run.kernel.backend.unix_time())
                may_wait = (lambda _: True) if run.is_durable else for_a_while()
                balance = await patiently(partial(self._reserve, allowed), may_wait)
            except Exception as error:
                detail = f"The spend limit could not be checked: {describe(error)}"
                raise Unpaid(detail, fault=True) from None
            if balance.granted:
                return True
            self._asked = None
            if (free := allowed - balance.spent) + _ROUNDING < least:
                raise Unpaid(f"The shared spend limit of {allowed:g} ran out")
            self.amount = min(most, max(free, least))
            if balance.held > _ROUNDING:
                return False

    def charge(self, cost: float) -> anyio.Event:
        """Whatever came of `make`; only the first call counts. The event is set after one try."""
        tried, asked, self._asked = anyio.Event(), self._asked, None
        if asked is None:
            tried.set()
        else:
            self._run.kernel.spawn(partial(self._charge, cost, asked, tried))
        return tried

    async def _reserve(self, allowed: float) -> Balance:
        """The key makes it safe to repeat."""
        self._asked = Promise()
        self._run.kernel.spawn(partial(self._ask, allowed, self._asked))
        return await self._asked.take()

    async def _ask(self, allowed: float, answer: Promise[Balance]) -> None:
        run = self._run
        seconds = min(run.deadline - run.kernel.clock(), limits.HOLD_SECONDS) + 60
        try:
            reserving = run.store.reserve(self._account, self._key, self.amount, allowed, seconds)
            answer.give(await timely(reserving))
        except BaseException as error:
            answer.give(error if isinstance(error, Exception) else RuntimeError(repr(error)))

    async def _charge(self, cost: float, asked: Promise[Balance], tried: anyio.Event) -> None:
        await asked.given()
        kernel, failures = self._run.kernel, 0
        lapses_at = kernel.clock() + limits.HOLD_SECONDS
        while True:
            try:
                await timely(self._run.store.charge(self._account, self._key, cost))
                if (line := _LINES.get(self._line)) is not None:
                    line.charged.set()
                return None
            except Exception as error:
                failures += 1
                may_pass = isinstance(error, OUTAGES) and kernel.clock() < lapses_at
                if kernel.closing or (failures >= _CHARGE_TRIES and not may_pass):
                    return _log.error("A reservation was not settled: %s", for_the_log(error))
            finally:
                tried.set()
            await anyio.sleep(2 ** min(failures, _CHARGE_TRIES - 1) / 4)
