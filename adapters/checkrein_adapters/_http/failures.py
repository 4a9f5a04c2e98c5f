"""Turns what a provider says about a failure into a `ModelError` of the right kind."""

import re
from collections.abc import Mapping
from typing import Any

import msgspec

from checkrein.models import ModelError
from checkrein_adapters._http import error_bodies, limits, waits

UNREADABLE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
"""What decoding JSON from outside can raise."""

_QUOTA = re.compile(
    r"insufficient_quota|credit_balance_exhausted|billing_hard_limit_reached"
    r"|(spend|usage)_limit_(exceeded|reached)"
)
_RATE_LIMIT = re.compile(r"rate.?limit|too.many.requests|throttl|resource.exhausted")
_NOT_ABOUT_THE_CONTEXT = re.compile(r"please wait|\bper (min|hour|day)|daily|monthly")
_CONTEXT = r"(context|prompt|input|sequence|model).?(length|window|size|limit|len\b)"
_EXCEEDED = r"(exceed|overflow|(greater|longer|larger|more) than|too (long|large|small)|not fit)"
_OVERFLOW = re.compile(
    rf"{_CONTEXT}.{{0,60}}{_EXCEEDED}|{_EXCEEDED}.{{0,80}}{_CONTEXT}"
    rf"|(max|maximum|range of|configured|reached the|beyond the) (allowed )?{_CONTEXT}"
    r"|\b(prompt|input|request|conversation|context|history|messages?|payload|entity|body)"
    r"([ _](is|was|are|text))?[ _]too[ _](long|large|big)"
    rf"|\b(prompt|inputs?|total|messages?)\W{{1,2}}tokens?\b.{{0,60}}({_EXCEEDED}|must be <)"
    rf"|\b(prompt|input|conversation|messages?)\b.{{0,40}}{_EXCEEDED}.{{0,40}}(token|max length)"
    r"|input token count|(model|input|prompt|context)('s)? token limit|token limit exceeded"
    r"|too many (\w+ ){0,2}(tokens|bytes)|tokens_limit_reached|inputs. must have less than"
    r"|reduce the (length|size) of (the|your) (messages|prompt|input)"
)
"""Every host has its own words for it, so this goes by their parts."""
_REFUSED = re.compile(r"content_filter|_policy_violation|bio_policy")
_MALFORMED = re.compile(
    r"tool_use_failed|malformed_function_call|tool call validation failed"
    r"|(failed to parse|error parsing) tool call"
)
_OUR_FAULT = re.compile(
    r"invalid_request|invalid_api_key|authentication_error|permission_error|not_found|badrequest"
    r"|billing_error|invalid_prompt|invalid_(base64_)?image|image_(too|parse|file)|data_residency"
)
_REQUEST_IDS = (
    *("x-request-id", "request-id", "apim-request-id", "x-amzn-requestid"),
    *("x-goog-request-id", "mistral-correlation-id", "x-ds-trace-id", "x-generation-id"),
)
_IDS_CHARS = 300


def too_large(what: str, limit: int) -> ModelError:
    return ModelError(f"{what} is over the limit of {limit // limits.MIB} MiB")


def from_status(status: int, headers: Mapping[str, str], body: bytes) -> ModelError:
    """The failure that a response other than 2xx reports."""
    if 300 <= status < 400:
        return ModelError(f"HTTP {status}: redirects are not followed; correct base_url")
    text = body.decode(errors="replace")
    words = error_bodies.describe(_error_in(body)) or text
    message = f"HTTP {status}: {words}" if words.strip() else f"HTTP {status}"
    if failure := _recognise(message, status):
        return failure
    advice = headers.get("x-should-retry")
    if advice == "false" or (advice != "true" and not _is_transient(status)):
        return ModelError(message)
    return _transient(message, status, text)


def from_body(error: Any) -> ModelError:
    """The failure that an error value inside a successful response reports."""
    text = msgspec.json.encode(error)[: limits.ERROR_BYTES].decode(errors="replace")
    error = error_bodies.unwrap(error)
    words = error_bodies.describe(error)[: limits.ERROR_BYTES]
    message = f"error in the reply: {words or 'no reason given'}"
    code = str(error.get("code")) if isinstance(error, dict) else ""
    status = int(code) if re.fullmatch(r"[45][0-9][0-9]", code) else None
    if status is None and _RATE_LIMIT.search(message.lower()):
        status = 429
    if failure := _recognise(message, status):
        return failure
    if not (_is_transient(status) if status else not _OUR_FAULT.search(message.lower())):
        return ModelError(message)
    return _transient(message, status, text)


def add_wait(error: ModelError, headers: Mapping[str, str]) -> None:
    """Give a transient failure the wait that its response asks for. A header outranks the body."""
    if error.kind != "transient":
        return
    if (wait := waits.in_headers(headers)) is not None:
        error.retry_after = wait
    elif error.rate_limited and error.retry_after is None:
        reset = waits.until_reset(headers)  # it may be until the quota is full, so it is not final
        error.retry_after = reset and min(reset, limits.RESET_SECONDS_AFTER_REFUSAL)
    if error.retry_after is not None and error.retry_after > limits.RETRY_AFTER_SECONDS:
        error.kind = "permanent"
        error.args = (
            f"the provider asks for a wait of {error.retry_after:.0f} s, over the limit of "
            f"{limits.RETRY_AFTER_SECONDS:.0f} s. {error}",
        )


def request_ids(headers: Mapping[str, str]) -> str:
    """What to add to an error's message. A gateway's id may come beside the provider's."""
    ids = dict.fromkeys(headers[name] for name in _REQUEST_IDS if headers.get(name))
    return f" [request id {', '.join(ids)[:_IDS_CHARS]}]" if ids else ""


def _error_in(body: bytes) -> Any:
    try:
        return error_bodies.unwrap(msgspec.json.decode(body))
    except UNREADABLE:
        return None


def _transient(message: str, status: int | None, body: str) -> ModelError:
    """No pace would help a request that is larger than the whole quota, so it slows no other."""
    return ModelError(
        message,
        kind="transient",
        retry_after=waits.in_error(body, message),
        rate_limited=status == 429 and "request too large" not in message.lower(),
    )


def _is_transient(status: int) -> bool:
    return status in (408, 409, 429) or status >= 500


def _recognise(message: str, status: int | None) -> ModelError | None:
    text = message[: limits.ERROR_BYTES].lower()
    if _QUOTA.search(text):
        return ModelError(message)
    if status in (402, 429):
        return None  # Spent credit and rate limits talk of token counts too.
    if _MALFORMED.search(text):
        return ModelError(message, kind="malformed", billed=True)
    if status == 413 or (_OVERFLOW.search(text) and not _NOT_ABOUT_THE_CONTEXT.search(text)):
        return ModelError(message, kind="overflow")
    if _REFUSED.search(text):
        return ModelError(message, kind="refused")
    return None
