"""The steps that every request goes through."""

import inspect
import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, get_type_hints

import anyio
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from checkrein import Halted, NotResumable, NotRunning, Overloaded, UnknownRun
from checkrein.stores import StoreError
from checkrein_adapters.service import _limits, _requests, _wire
from checkrein_adapters.service._identity import ROLES, Identity
from checkrein_adapters.service._problems import STATUSES, Refusal, unknown_run
from checkrein_adapters.service._visit import Site, Visit

_log = logging.getLogger("checkrein")


@dataclass(frozen=True)
class Endpoint:
    """A handler's `body`, `query` and `headers` are read into the types that it declares."""

    method: str
    path: str
    handler: Callable[..., Awaitable[Any]]
    roles: tuple[str, ...] | None = ROLES
    """The caller needs one of these: with `()` only an identity, with `None` not even that."""
    statuses: tuple[int, ...] = (200,)
    seconds: float = _limits.ANSWER_SECONDS
    bad_input: Callable[[Refusal], Response] = Refusal.response
    """Answers a request that cannot be read into those types."""
    reword: Callable[[Response], Response] | None = None
    """Puts each problem in the form of the route's own protocol."""
    frames: str = ""
    """For the OpenAPI document: what it streams, if that is not a run's events."""

    @cached_property
    def types(self) -> dict[str, Any]:
        return get_type_hints(self.handler)

    async def answer(self, site: Site, request: Request) -> Response:
        try:
            return await self._answer(site, request)
        except HTTPException as error:
            problem = problem_for(error)
        except Exception as error:
            if (refusal := refusal_for(site, error, request.path_params.get("run_id", ""))) is None:
                raise
            problem = refusal.response()
        return self.reword(problem) if self.reword else problem

    async def _answer(self, site: Site, request: Request) -> Response:
        if self.roles is None:
            return _json(await self.handler(site), 200)
        if self.method == "POST":
            _requests.require_own_site(request, site.trusted_origins)
        visit = Visit(site, request, await _identify(site, request), self.statuses[0])
        if self.roles:
            visit.require_role(self.roles)
        try:
            parts = await self._read(site, request)
        except Refusal as refusal:
            return self.bad_input(refusal)
        if not site.is_open:
            raise RuntimeError("The service is not open: give service.lifespan to your app")
        with anyio.move_on_after(self.seconds):
            result = await self.handler(visit, **parts)
            return result if isinstance(result, Response) else _json(result, visit.status)
        raise StoreError(f"No answer within {self.seconds:g} seconds")

    async def _read(self, site: Site, request: Request) -> dict[str, Any]:
        parts = {}
        if "query" in self.types:
            parts["query"] = _requests.read_query(request, self.types["query"])
        if "headers" in self.types:
            parts["headers"] = _requests.read_headers(request, self.types["headers"])
        if "body" in self.types:
            parts["body"] = await _requests.read_body(request, self.types["body"], site.max_body)
        return parts


async def _identify(site: Site, request: Request) -> Identity:
    found = site.authenticate(request)
    identity = await found if inspect.isawaitable(found) else found
    if identity is None:
        raise Refusal("unauthenticated", "The request has no valid credentials")
    if not isinstance(identity, Identity):
        raise TypeError(
            f"authenticate must give an Identity or None, not {type(identity).__name__}"
        )
    return identity


def _json(result: object, status: int) -> Response:
    return Response(_wire.encode(result), status, _wire.HEADERS, "application/json")


def problem_for(error: HTTPException) -> Response:
    """It comes from the router, or from the user's `authenticate` or `deps`."""
    code = next((c for c, status in STATUSES.items() if status == error.status_code), "forbidden")
    return Refusal(code, str(error.detail)).response(error.headers)


def refusal_for(site: Site, error: Exception, run_id: str) -> Refusal | None:
    """What the caller is told of an error, unless that is a fault in the service."""
    if isinstance(error, Refusal):
        return error
    if isinstance(error, ClientDisconnect):
        return Refusal("malformed", "The body was cut short")
    if isinstance(error, StoreError):  # its text can name the database's host
        _log.error("The store failed a request: %s", error)
        return Refusal("store_unavailable", "The store is not answering. Try again")
    if isinstance(error, Overloaded):
        return Refusal("draining" if site.is_draining else "overloaded", str(error))
    if isinstance(error, Halted):
        return Refusal("halted", str(error))
    if isinstance(error, NotRunning):
        return Refusal("not_running", str(error))
    if isinstance(error, NotResumable) and error.why not in ("unknown", "wrong_owner"):
        return Refusal(error.why, str(error))
    if isinstance(error, NotResumable | UnknownRun):
        return unknown_run(run_id)
    if isinstance(error, RuntimeError) and site.is_draining and not site.is_open:
        return Refusal("draining", "The service has shut down")  # under this request
    return None
