"""Every error, as a problem document (RFC 9457)."""

from collections.abc import Mapping
from http import HTTPStatus

import msgspec
from starlette.responses import Response

from checkrein_adapters.service._wire import HEADERS, Problem

MEDIA_TYPE = "application/problem+json"
STATUSES = {
    "malformed": 400,
    "unauthenticated": 401,
    "forbidden": 403,
    "not_allowed": 403,
    "cross_site": 403,
    "not_found": 404,
    "unknown_run": 404,
    "unknown_agent": 404,
    "unknown_conversation": 404,
    "unknown_halt": 404,
    "method_not_allowed": 405,
    "too_slow": 408,
    "claimed": 409,
    "ended": 409,
    "expired": 409,
    "wrong_call": 409,
    "incompatible": 409,
    "not_running": 409,
    "conversation_busy": 409,
    "halted": 409,
    "erased": 410,
    "too_large": 413,
    "not_json": 415,
    "invalid": 422,
    "budget_too_wide": 422,
    "key_reused": 422,
    "overloaded": 429,
    "too_many_streams": 429,
    "internal": 500,
    "unsupported": 501,
    "store_unavailable": 503,
    "draining": 503,
    "full": 503,
}
_ADVICE = {
    401: {"WWW-Authenticate": "Bearer"},
    429: {"Retry-After": "1"},
    503: {"Retry-After": "2"},
}
_DETAIL_CHARS = 1_000


class Refusal(Exception):
    """Ends a request with the problem of this code."""

    def __init__(self, code: str, detail: str, run_id: str | None = None) -> None:
        super().__init__(detail)
        self.code, self._run_id = code, run_id

    def response(self, headers: Mapping[str, str] | None = None) -> Response:
        status = HTTPStatus(STATUSES[self.code])
        detail = str(self)[:_DETAIL_CHARS].encode(errors="replace").decode()
        problem = Problem(
            "about:blank", status.phrase, status.value, detail, self.code, self._run_id
        )
        headers = {**HEADERS, **_ADVICE.get(status, {}), **(headers or {})}
        return Response(msgspec.json.encode(problem), status.value, headers, MEDIA_TYPE)


def unknown_run(run_id: str) -> Refusal:
    """Also the answer for a run that the caller may not see."""
    return Refusal("unknown_run", f"There is no run {run_id!r}")
