"""A spend limit, as a worker meets it: reserve the most that a call can cost, then charge it."""

import logging
import os
import random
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


class Unpaid(BaseException):
    """The call must not be made. Unless it is a `fault`, that is because the money is spent."""

    def __init__(self, detail: str, *, fault: bool = False) -> None:
        super().__init__(detail)
        self.detail, self.fault = detail, fault


class Reservation:
    """The store is asked from tasks of the kernel, so that no cancel leaves money held."""

    def __init__(self, run: Client, limit: SpendLimit) -> None:
        self._run, self._limit = run, limit
        self._key, self._account = os.urandom(16).hex(), ""
        self._asked: Promise[Balance] | None = None
        self.amount = 0.0

    async def make(self, least: float, most: float) -> None:
        """Hold `most`. While others hold the room for it, wait; else take what is left."""
        run, pause = self._run, 0.02
        self.amount = most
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
                return
            self._asked = None
            if (free := allowed - balance.spent) + _ROUNDING < least:
                raise Unpaid(f"The shared spend limit of {allowed:g} ran out")
            self.amount = min(most, max(free, least))
            if balance.held > _ROUNDING:
                await anyio.sleep(pause * random.uniform(0.5, 1))
                pause = min(pause * 2, 1)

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
                return await timely(self._run.store.charge(self._account, self._key, cost))
            except Exception as error:
                failures += 1
                may_pass = isinstance(error, OUTAGES) and kernel.clock() < lapses_at
                if kernel.closing or (failures >= _CHARGE_TRIES and not may_pass):
                    return _log.error("A reservation was not settled: %s", for_the_log(error))
            finally:
                tried.set()
            await anyio.sleep(2 ** min(failures, _CHARGE_TRIES - 1) / 4)
