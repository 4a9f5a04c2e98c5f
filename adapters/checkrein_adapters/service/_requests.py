"""Reading a request, within limits, into the types of `_wire`."""

from collections.abc import Collection
from typing import TypeVar

import anyio
import msgspec
from msgspec import Struct
from starlette.requests import ClientDisconnect, Request

from checkrein_adapters.service import _limits
from checkrein_adapters.service._problems import Refusal

S = TypeVar("S", bound=Struct)


def require_own_site(request: Request, trusted: Collection[str]) -> None:
    """A browser adds cookies to other sites' requests too, but it says where they come from."""
    site, origin = request.headers.get("Sec-Fetch-Site"), request.headers.get("Origin")
    if origin in trusted:
        return
    if site is not None:
        ours = site in ("same-origin", "none")
    else:
        ours = origin is None or origin.partition("://")[2] == request.headers.get("Host")
    if not ours:
        raise Refusal("cross_site", "A page of another site may not change anything here")


def read_query(request: Request, kind: type[S]) -> S:
    if len(request.query_params) != len(request.query_params.multi_items()):
        raise Refusal("invalid", "In the query: a parameter is given twice")
    return _convert("the query", dict(request.query_params), kind)


def read_headers(request: Request, kind: type[S]) -> S:
    names = kind.__struct_encode_fields__
    return _convert(
        "the headers", {n: request.headers[n] for n in names if n in request.headers}, kind
    )


async def read_body(request: Request, kind: type[S], limit: int) -> S:
    """No body at all is an empty object."""
    data = await read_bytes(request, limit)
    media_type = request.headers.get("Content-Type", "").partition(";")[0].strip().lower()
    if data and media_type != "application/json":
        raise Refusal("not_json", "Send the body as Content-Type: application/json")
    try:
        return msgspec.json.decode(data.decode("utf-8-sig") or "{}", type=kind)
    except msgspec.ValidationError as error:
        raise Refusal("invalid", f"In the body: {error}") from None
    except (msgspec.DecodeError, UnicodeError) as error:
        raise Refusal("malformed", f"The body is not JSON in UTF-8: {error}") from None
    except RecursionError:
        raise Refusal("malformed", "The body is nested too deeply") from None


async def read_bytes(request: Request, limit: int) -> bytearray:
    too_large = Refusal("too_large", f"A body may have at most {limit:,} bytes")
    declared = request.headers.get("Content-Length", "")
    if declared.isdecimal() and float(declared) > limit:
        raise too_large
    data = bytearray()
    with anyio.move_on_after(_limits.BODY_SECONDS):
        while True:
            message = await request.receive()
            if message["type"] == "http.disconnect":
                raise ClientDisconnect
            data += message.get("body", b"")
            if len(data) > limit:
                raise too_large
            if not message.get("more_body"):
                return data
    raise Refusal("too_slow", f"The body did not arrive within {_limits.BODY_SECONDS:g} seconds")


def _convert(place: str, values: dict[str, str], kind: type[S]) -> S:
    try:
        return msgspec.convert(values, kind, strict=False)
    except msgspec.ValidationError as error:
        raise Refusal("invalid", f"In {place}: {error}") from None
