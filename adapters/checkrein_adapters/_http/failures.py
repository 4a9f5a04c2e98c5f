"""Turns what a provider says about a failure into a `ModelError` of the right kind."""

import re
import time
from collections.abc import Mapping
from datetime import UTC
from email.utils import parsedate_to_datetime
from typing import Any

import msgspec

from checkrein.models import ModelError
from checkrein_adapters._http import limits

UNREADABLE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
"""What decoding JSON from outside can raise."""

_QUOTA = re.compile(
    r"insufficient_quota|credit_balance_exhausted|_(spend|usage)_limit_(exceeded|reached)"
)
_OVERFLOW = re.compile(
    r"context_length_exceeded|maximum context length|prompt is too long|input token count"
    r"|exceed_context_size_error|exceeds the context window|exceed context limit|request_too_large"
)
_REFUSED = re.compile(r"content_filter|_policy_violation|bio_policy")
_MALFORMED = re.compile(
    r"tool_use_failed|malformed_function_call|tool call validation failed"
    r"|(failed to parse|error parsing) tool call"
)
_OUR_FAULT = re.compile(
    r"invalid_request|invalid_api_key|authentication_error|permission_error|not_found|badrequest"
    r"|billing_error|invalid_prompt|invalid_(base64_)?image|image_(too|parse|file)|data_residency"
)


def too_large(what: str, limit: int) -> ModelError:
    return ModelError(f"{what} is over the limit of {limit // limits.MIB} MiB")


def from_status(status: int, headers: Mapping[str, str], body: bytes) -> ModelError:
    """The failure that a response other than 2xx reports."""
    if 300 <= status < 400:
        return ModelError(f"HTTP {status}: redirects are not followed; correct base_url")
    try:
        error = msgspec.json.decode(body)
    except UNREADABLE:
        error = body.decode(errors="replace")
    text = _describe(_unwrap(error)) or body.decode(errors="replace")
    message = f"HTTP {status}: {text}" if text.strip() else f"HTTP {status}"
    if failure := _recognise(message, status):
        return failure

    advice = headers.get("x-should-retry")
    if advice == "false" or (advice != "true" and not _is_transient(status)):
        return ModelError(message)
    wait = _retry_after(headers)
    if wait is not None and wait > limits.RETRY_AFTER_SECONDS:
        return ModelError(
            f"the provider asks for a wait of {wait:.0f} s, over the limit of "
            f"{limits.RETRY_AFTER_SECONDS:.0f} s. {message}",
            retry_after=wait,
        )
    return ModelError(message, kind="transient", retry_after=wait)


def from_body(error: Any) -> ModelError:
    """The failure that an error value inside a successful response reports."""
    error = _unwrap(error)
    message = f"error in the reply: {_describe(error) or 'no reason given'}"
    code = str(error.get("code")) if isinstance(error, dict) else ""
    status = int(code) if re.fullmatch(r"[45][0-9][0-9]", code) else None
    if failure := _recognise(message, status):
        return failure
    transient = _is_transient(status) if status else not _OUR_FAULT.search(message.lower())
    return ModelError(message, kind="transient" if transient else "permanent")


def _is_transient(status: int) -> bool:
    return status in (408, 409, 429) or status >= 500


def _recognise(message: str, status: int | None) -> ModelError | None:
    text = message[: limits.ERROR_BYTES].lower()
    if _QUOTA.search(text):
        return ModelError(message)
    if status == 429:
        return None  # Rate limits talk of token counts too.
    if _MALFORMED.search(text):
        return ModelError(message, kind="malformed", billed=True)
    if _OVERFLOW.search(text):
        return ModelError(message, kind="overflow")
    if _REFUSED.search(text):
        return ModelError(message, kind="refused")
    return None


def _unwrap(error: Any) -> Any:
    if isinstance(error, list) and error:
        error = error[0]
    if isinstance(error, dict) and isinstance(error.get("error"), dict):
        return error["error"]
    return error


def _describe(error: Any) -> str:
    """The message and its labels, without the fields that repeat the prompt or the reply."""
    if not isinstance(error, dict):
        return error if isinstance(error, str) else ""
    words = _texts_at(error, "message", "error", "detail", "metadata.raw")
    if labels := _texts_at(error, "type", "code", "details.error_code"):
        words.append(f"({', '.join(labels)})")
    return " ".join(words)


def _texts_at(error: Any, *paths: str) -> list[str]:
    texts: list[str] = []
    for path in paths:
        value = error
        for name in path.split("."):
            value = value.get(name) if isinstance(value, dict) else None
        if isinstance(value, str) and value and value not in texts:
            texts.append(value)
    return texts


def _retry_after(headers: Mapping[str, str]) -> float | None:
    for name, scale in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        try:
            if (seconds := float(headers.get(name, "")) * scale) >= 0:
                return seconds
        except ValueError:
            continue
    try:
        date = parsedate_to_datetime(headers.get("retry-after", ""))
        seconds = date.replace(tzinfo=date.tzinfo or UTC).timestamp() - time.time()
    except (ValueError, OverflowError):
        return None
    return seconds if seconds > 0 else None
