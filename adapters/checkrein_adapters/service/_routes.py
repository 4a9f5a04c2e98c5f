"""The table of routes."""

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from checkrein_adapters.service import _chat, _halting, _limits, _mcp, _reading, _steering
from checkrein_adapters.service._conversations import get_conversation
from checkrein_adapters.service._endpoint import Endpoint
from checkrein_adapters.service._erasing import erase
from checkrein_adapters.service._identity import CANCELLERS, STAFF
from checkrein_adapters.service._questions import list_questions
from checkrein_adapters.service._settling import list_unsettled, settle_effect
from checkrein_adapters.service._starting import start_run
from checkrein_adapters.service._streams import stream_events
from checkrein_adapters.service._visit import Site

ENDPOINTS = [
    Endpoint("POST", "/runs", start_run, ("start",), (201, 200)),
    Endpoint("GET", "/runs", _reading.list_runs),
    Endpoint("GET", "/runs/{run_id:path}/events", stream_events),
    Endpoint("POST", "/runs/{run_id:path}/cancel", _steering.cancel_run, CANCELLERS),
    Endpoint("POST", "/runs/{run_id:path}/decisions", _steering.decide_calls, ("approve",)),
    Endpoint(
        "POST",
        "/runs/{run_id:path}/answers",
        _steering.answer_calls,
        ("start", "approve"),
        seconds=_limits.ANSWER_SECONDS + _limits.PAUSE_SECONDS,
    ),
    Endpoint("POST", "/runs/{run_id:path}/messages", _steering.tell_run, ("start",), (202,)),
    Endpoint("POST", "/runs/{run_id:path}/settlements", settle_effect, ("operate",)),
    Endpoint("GET", "/runs/{run_id:path}", _reading.get_run),
    Endpoint("GET", "/conversations/{conversation:path}", get_conversation),
    Endpoint("POST", "/erasures", erase, ("operate",), seconds=300),
    Endpoint("GET", "/approvals", _reading.list_approvals),
    Endpoint("GET", "/approvals/{run_id:path}", list_questions),
    Endpoint("GET", "/unsettled", list_unsettled, STAFF),
    Endpoint("GET", "/halts", _halting.list_halts, ()),
    Endpoint("POST", "/halts", _halting.make_halt, ("operate",), (201,)),
    Endpoint("POST", "/halts/{halt_id}/lift", _halting.lift_halt, ("operate",)),
    Endpoint("GET", "/agents", _reading.list_agents),
    Endpoint(
        "POST", "/agents/{name:path}/cancel", _steering.cancel_agent, ("operate",), seconds=300
    ),
    *_chat.ENDPOINTS,
    _mcp.ENDPOINT,
    Endpoint("GET", "/stops", _reading.count_stops),
    Endpoint("GET", "/me", _reading.get_identity, ()),
    Endpoint("GET", "/healthz", _reading.get_health, None),
    Endpoint("GET", "/readyz", _reading.get_readiness, None),
]


def routes(site: Site) -> list[Route]:
    """An id may hold slashes, so the first path that matches answers, whatever the method."""

    def route(path: str) -> Route:
        methods = {endpoint.method: endpoint for endpoint in ENDPOINTS if endpoint.path == path}

        async def answer(request: Request) -> Response:
            method = "GET" if request.method == "HEAD" else request.method
            if method not in methods:
                raise HTTPException(405, headers={"Allow": ", ".join(methods)})
            return await methods[method].answer(site, request)

        found = Route(path, answer)
        found.methods = None
        return found

    return [route(path) for path in dict.fromkeys(endpoint.path for endpoint in ENDPOINTS)]
