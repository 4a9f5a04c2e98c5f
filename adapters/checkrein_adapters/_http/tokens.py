"""A key that expires: the user's function gives it, and all calls of a model share it."""

import inspect
import math
import re
import threading
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import Future

import anyio

from checkrein.models import ModelError
from checkrein_adapters._http import limits
from checkrein_adapters._http.endpoint import Endpoint
from checkrein_adapters._http.settings import header_value
from checkrein_adapters._threads import SharedCall, until_done

KeyFunction = Callable[[], str | Awaitable[str]]

_LIKE_A_TOKEN = re.compile(r"[\w+/=.~-]{20,}")

_Answer = Future[Endpoint | ModelError | None]
"""What one call of the function came to. `None` if it was given up."""


class TokenSource:
    """Whoever first needs a new token calls the function. The others, on any loop, wait for it."""

    def __init__(self, function: KeyFunction, endpoint: Endpoint, seconds: float) -> None:
        is_async = inspect.iscoroutinefunction(function)
        self._call: Callable[[], object] = function if is_async else SharedCall(function)
        self._seconds = seconds
        self._lock = threading.Lock()
        self._latest = endpoint
        self._good_until = 0.0
        self._answer: _Answer = Future()
        self._answer_due = -math.inf
        """After this nobody waits for it: the event loop that asked may have stopped."""

    async def endpoint(self) -> Endpoint:
        """The endpoint with the current token. A call that hangs is given up, and made again."""
        for _ in range(2):
            with anyio.move_on_after(self._seconds):
                return await self._current()
        problem = f"the api_key function gave no token in {self._seconds:g} s (connect_timeout)"
        raise ModelError(problem, kind="transient")

    def refused(self, endpoint: Endpoint) -> None:
        """The server did not take this token. It may have been replaced already."""
        with self._lock:
            if endpoint is self._latest:
                self._good_until = 0.0

    async def _current(self) -> Endpoint:
        while True:
            with self._lock:
                # By the wall clock, since tokens expire while a machine sleeps too.
                if 0 < self._good_until - time.time() <= limits.TOKEN_SECONDS:
                    return self._latest
                if asks := self._answer.done() or time.monotonic() > self._answer_due:
                    self._answer, self._answer_due = Future(), time.monotonic() + self._seconds
                answer = self._answer
            await (self._ask(answer) if asks else until_done(answer))
            match answer.result():
                case Endpoint() as endpoint:
                    return endpoint
                case ModelError() as error:
                    raise ModelError(str(error), kind=error.kind)

    async def _ask(self, answer: _Answer) -> None:
        result: Endpoint | ModelError | None = None
        try:
            result = self._latest.with_token(await self._token())
            with self._lock:
                self._latest, self._good_until = result, time.time() + limits.TOKEN_SECONDS
        except ModelError as error:
            result = ModelError(self._latest.secrets.scrub_error(str(error)), kind=error.kind)
        finally:
            answer.set_result(result)

    async def _token(self) -> str:
        try:
            token = self._call()
            while inspect.isawaitable(token):
                token = await token
        except Exception as error:
            words = _LIKE_A_TOKEN.sub(_masked, str(error)[: limits.ERROR_BYTES])
            problem = f"the api_key function raised {type(error).__name__}: {words}"
            raise ModelError(problem, kind="transient") from None
        if not isinstance(token, str):
            raise ModelError(f"the api_key function must return a str, not {type(token).__name__}")
        try:
            if token := header_value("the api_key function's token", token):
                return token
        except ValueError as error:
            raise ModelError(str(error)) from None
        raise ModelError("the api_key function returned an empty token")


def _masked(word: re.Match[str]) -> str:
    """An error may quote a credential that we have never been given."""
    return "[secret]" if re.search(r"\d", word[0]) else word[0]
