"""`POST /agents/{name}/mcp`: the service's checks, in front of the MCP SDK's transport."""

from functools import partial
from importlib import import_module

import anyio
import msgspec
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from checkrein_adapters.service import _limits, _requests, _wire
from checkrein_adapters.service._endpoint import Endpoint
from checkrein_adapters.service._problems import Refusal
from checkrein_adapters.service._visit import Visit

_INVALID_REQUEST, _INTERNAL_ERROR = -32600, -32603


async def serve_mcp(visit: Visit) -> Response:
    """The agent's tools as an MCP server, over streamable HTTP."""
    site, request = visit.site, visit.request
    origin = request.headers.get("Origin")
    if origin is not None and origin not in site.trusted_origins:  # against DNS rebinding
        raise Refusal("cross_site", "A page may use MCP only from one of the trusted_origins")
    body = await _requests.read_bytes(request, site.max_body)
    agent = await visit.agent(request.path_params["name"])
    if not site.is_mcp_loaded:
        await _load()
        site.is_mcp_loaded = True
    from checkrein_adapters.mcp._server import Caller, answer_http

    owner, name = visit.identity.owner, visit.identity.name
    deps = await site.deps_for(owner, visit)
    caller = Caller(site.runtime, agent, owner, name, deps, site.mcp_hold)
    return _Exchange(visit, bytes(body), partial(answer_http, caller, site.max_body))


async def _load() -> None:
    """In a thread, since importing the SDK would hold up every run."""
    try:
        own = anyio.CapacityLimiter(1)  # tools can fill the shared one
        await anyio.to_thread.run_sync(import_module, "checkrein_adapters.mcp._server", limiter=own)
    except ImportError as error:
        raise Refusal("unsupported", f"This service cannot speak MCP. {error}") from None


def _in_json_rpc(response: Response) -> Response:
    """MCP clients show the cause of a refusal only if it has this form."""
    problem = msgspec.json.decode(response.body, type=_wire.Problem)
    code = _INVALID_REQUEST if problem.status < 500 else _INTERNAL_ERROR
    error = {"code": code, "message": problem.detail, "data": {"code": problem.code}}
    headers = {k: v for k, v in response.headers.items() if not k.startswith("content-")}
    body = _wire.encode({"jsonrpc": "2.0", "id": None, "error": error})
    return Response(body, problem.status, headers, "application/json")


ENDPOINT = Endpoint(
    "POST",
    "/agents/{name:path}/mcp",
    serve_mcp,
    ("start",),
    seconds=_limits.BODY_SECONDS + _limits.ANSWER_SECONDS,
    reword=_in_json_rpc,
)


class _Exchange(Response):
    """One request, while the SDK has it. It counts as a stream, and ends when the service does."""

    def __init__(self, visit: Visit, body: bytes, app: ASGIApp) -> None:
        self._visit, self._app = visit, app
        self._unread: list[Message] = [{"type": "http.request", "body": body}]
        self._has_begun = self._has_more = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def receive_again() -> Message:
            return self._unread.pop() if self._unread else await receive()

        async def send_and_note(message: Message) -> None:
            self._has_begun, self._has_more = True, message.get("more_body", "status" in message)
            await send(message)

        site, identity = self._visit.site, self._visit.identity
        until_closed = anyio.CancelScope()
        try:
            site.require_room_for_stream(identity)
            with until_closed, site.counting(identity, until_closed):
                await self._app(scope, receive_again, send_and_note)
            if not self._has_begun:
                raise Refusal("draining", "The service has shut down. Send the request again")
        except Refusal as refusal:
            await _in_json_rpc(refusal.response())(scope, receive, send)
        if until_closed.cancelled_caught and self._has_more:
            await send({"type": "http.response.body"})
