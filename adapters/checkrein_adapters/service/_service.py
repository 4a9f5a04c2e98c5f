"""`Service`: the ASGI app, and the life of its runtime."""

import math
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager
from typing import Any

import anyio
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from checkrein import Agent, Runtime, Store
from checkrein_adapters.service import _console, _limits, _openapi, _wire
from checkrein_adapters.service._endpoint import problem_for
from checkrein_adapters.service._identity import Authenticate
from checkrein_adapters.service._problems import Refusal
from checkrein_adapters.service._recovery import keep_recovering
from checkrein_adapters.service._routes import routes
from checkrein_adapters.service._tasks import task_group
from checkrein_adapters.service._views import Views
from checkrein_adapters.service._visit import Deps, Site


class Service:
    """An ASGI app that hosts runs of these agents. Serve it, or mount it with its `lifespan`.

    Args:
        authenticate: Takes the request, and gives an `Identity` or `None`.
        deps: Takes the run's owner, the identity and the request, and gives a stretch's `deps`.
            When a lost run is recovered, or a timer is due, the last two are `None`.
        drain: Seconds that live runs get to stop by themselves at shutdown.
        max_body: Bytes in a request's body.
        max_streams: Event streams that one identity may have open in this process.
        heartbeat: Seconds between the comments that keep a stream's connection open.
        trusted_origins: Other sites, as `https://host`, whose pages may change things here.
        mcp_hold: Seconds for which an MCP call waits for a decision, before it says so.
        options: For the `Runtime`. Its `agent_for` also chooses the agent of a new run.
    """

    def __init__(
        self,
        agents: Iterable[Agent[Any]],
        *,
        store: Store,
        authenticate: Authenticate,
        deps: Deps | None = None,
        drain: float = 20,
        max_body: int = 4_000_000,
        max_streams: int = 1_000,
        heartbeat: float = 15,
        trusted_origins: Iterable[str] = (),
        mcp_hold: float = 4,
        **options: Any,
    ) -> None:
        if not isinstance(store, Store):
            raise TypeError("store must be a Store, such as SQLiteStore(path) or MemoryStore()")
        if not callable(authenticate) or not (deps is None or callable(deps)):
            raise TypeError("authenticate and deps must be functions")
        for name, seconds in ("drain", drain), ("mcp_hold", mcp_hold):
            if not 0 <= seconds < math.inf:
                raise ValueError(f"{name} must be finite and at least 0, not {seconds!r}")
        if not (max_body > 0 and max_streams > 0 and heartbeat > 0):
            raise ValueError("max_body, max_streams and heartbeat must be above 0")
        runtime = Runtime(agents, store=store, **options)
        origins = [trusted_origins] if isinstance(trusted_origins, str) else trusted_origins
        self._site = Site(
            runtime,
            dict(runtime.agents),
            options.get("agent_for"),
            Views(runtime),
            authenticate,
            deps,
            frozenset(origins),
            max_body,
            max_streams,
            heartbeat,
            mcp_hold,
        )
        self._drain = drain
        self._recovery_seconds = min(_limits.RECOVERY_SECONDS, options.get("lease", math.inf))
        self._app = Starlette(
            routes=[
                *routes(self._site),
                Route("/openapi.json", self._describe),
                *_console.routes(),
            ],
            exception_handlers={HTTPException: _refused, Exception: _failed},
            lifespan=self.lifespan,
        )
        self._app.router.redirect_slashes = False  # behind a proxy it would name the wrong address

    @property
    def runtime(self) -> Runtime:
        """It is open during the `lifespan`."""
        return self._site.runtime

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._app(scope, receive, send)

    @asynccontextmanager
    async def lifespan(self, app: object = None) -> AsyncIterator[None]:
        """Open the runtime and recover lost runs. On the way out, drain and end the streams."""
        site = self._site
        try:
            async with site.runtime, task_group() as group:
                site.is_open, site.is_draining = True, False
                try:
                    group.start_soon(keep_recovering, site, self._recovery_seconds)
                    group.start_soon(site.views.keep_forgetting)
                    yield
                    site.is_draining = True
                    await site.runtime.drain(self._drain)
                finally:
                    site.is_open, site.is_draining = False, True
                    group.cancel_scope.cancel()
        finally:
            if site.is_draining and not site.is_open:
                with anyio.CancelScope(shield=True):
                    await self._end_streams()

    async def serve(
        self,
        *,
        host: str = "127.0.0.1",
        port: int = 8000,
        beside: Callable[[str], Awaitable[object]] | None = None,
    ) -> None:
        """Serve on uvicorn until SIGTERM or SIGINT, and then drain. It needs asyncio.

        `beside` is given the URL once that answers, and is cancelled when the signal comes.
        """
        from checkrein_adapters.service._server import serve

        await serve(self, self.lifespan(), host, port, beside)

    async def _end_streams(self) -> None:
        """First they get a moment to tell of the runs that have just ended."""
        streams = self._site.streams
        with anyio.move_on_after(_limits.LAST_WORD_SECONDS):
            while streams:
                await anyio.sleep(0.02)
        for stream in streams:
            stream.cancel()
        with anyio.move_on_after(_limits.LAST_WORD_SECONDS):
            await self.runtime.store.aclose()  # again, since they may have used it

    async def _describe(self, request: Request) -> Response:
        document = _openapi.document(request.scope.get("root_path", ""), list(self._site.agents))
        return Response(_wire.encode(document), 200, _wire.HEADERS, "application/json")


async def _refused(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    return problem_for(error)


async def _failed(request: Request, error: Exception) -> Response:
    return Refusal("internal", "The service failed. Its log has the cause").response()
