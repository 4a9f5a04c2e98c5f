"""An amount that one call holds in an account of the store: reserved first, and charged after."""

import logging
import os
from functools import partial

import anyio

from checkrein._kernel.mailbox import Promise
from checkrein._vocabulary import limits
from checkrein._workers.client import Client
from checkrein._workers.waiting import OUTAGES, for_a_while, for_the_log, patiently, timely
from checkrein.stores import Balance

_log = logging.getLogger("checkrein")
_CHARGE_TRIES = 5


class Hold:
    """The store is asked from tasks of the kernel, so that no cancel leaves anything held."""

    def __init__(self, run: Client, amount: float = 0.0) -> None:
        self._run, self.amount = run, amount
        self._key, self._account = os.urandom(16).hex(), ""
        self._asked: Promise[Balance] | None = None

    async def reserve(self, account: str, allowed: float) -> Balance:
        """It waits through an outage, for as long as its run would."""
        self._account = account
        may_wait = (lambda _: True) if self._run.is_durable else for_a_while()
        balance = await patiently(partial(self._reserve, allowed), may_wait)
        if not balance.granted:
            self._asked = None
        return balance

    def on_charged(self) -> None:
        pass

    def charge(self, cost: float) -> anyio.Event:
        """Whatever came of `reserve`. Only the first counts. The event is set after one try."""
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
                return self.on_charged()
            except Exception as error:
                failures += 1
                may_pass = isinstance(error, OUTAGES) and kernel.clock() < lapses_at
                if kernel.closing or (failures >= _CHARGE_TRIES and not may_pass):
                    return _log.error("A reservation was not settled: %s", for_the_log(error))
            finally:
                tried.set()
            await anyio.sleep(2 ** min(failures, _CHARGE_TRIES - 1) / 4)
