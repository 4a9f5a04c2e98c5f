"""A spend limit, as a worker meets it: reserve the most that a call can cost, then charge it."""

import random
from collections.abc import Callable

import anyio

from checkrein._vocabulary.budget import SpendLimit
from checkrein._vocabulary.errors import describe
from checkrein._workers.client import Client
from checkrein._workers.holds import Hold

_ROUNDING = 1e-9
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


class Reservation(Hold):
    def __init__(self, run: Client, limit: SpendLimit) -> None:
        super().__init__(run)
        self._limit = limit
        self._line = run.kernel, limit.name, limit.seconds, run.owner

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
                account = self._limit._account(run.owner, run.kernel.backend.unix_time())
                balance = await self.reserve(account, allowed)
            except Exception as error:
                detail = f"The spend limit could not be checked: {describe(error)}"
                raise Unpaid(detail, fault=True) from None
            if balance.granted:
                return True
            if (free := allowed - balance.spent) + _ROUNDING < least:
                raise Unpaid(f"The shared spend limit of {allowed:g} ran out")
            self.amount = min(most, max(free, least))
            if balance.held > _ROUNDING:
                return False

    def on_charged(self) -> None:
        if (line := _LINES.get(self._line)) is not None:
            line.charged.set()
