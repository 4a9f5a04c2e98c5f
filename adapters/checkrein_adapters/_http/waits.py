"""How long a provider asks its client to wait, in a header or in an error's body."""

import re
import time
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

_NUMBER = r"\d{1,12}(?:\.\d{1,12})?"
_AMOUNT = re.compile(
    rf"({_NUMBER}) ?(ms|msecs?|milliseconds?|s|secs?|seconds?|m|mins?|minutes?|h|hrs?|hours?)"
    r"(?![a-z])"
)
_SECONDS = {"s": 1, "m": 60, "h": 3600}
_PHRASE = re.compile(
    r"(?:(?:again|retry|resets?|available)\b[a-z ]{0,20}? (?:in|after)|retry.after|wait(?: for)?)"
    rf":? (?:about |approximately |at least |~)?((?:{_AMOUNT.pattern},? ?(?:and )?){{1,3}})"
)
_FIELD = re.compile(
    r'(?:retry.?(?:delay|after)|resets_in)_?(ms|s|seconds)?\\*": ?'
    rf'(?:\{{ ?\\*"seconds\\*": ?)?\\*"?({_NUMBER})(ms|s)?[\\",}} ]'
)
"""A JSON field, as in Google's `RetryInfo`. A gateway may quote the JSON inside a string."""
_RESETS = {
    name.format("remaining"): name.format("reset")
    for name in (
        *(f"x-ratelimit-{{}}-{unit}" for unit in ("requests", "tokens")),
        *(f"anthropic-ratelimit-{unit}-{{}}" for unit in ("requests", "tokens")),
        *(f"anthropic-ratelimit-{side}-tokens-{{}}" for side in ("input", "output")),
        *("x-ratelimit-{}", "ratelimit-{}"),
    )
}
"""For each header that says how much of a quota is left, the one that says when it is renewed."""
_NONE_LEFT = frozenset((name.encode(), b"0") for name in _RESETS)
_A_UNIX_TIME = 1e9


def in_headers(headers: Mapping[str, str]) -> float | None:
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


def is_used_up(headers: Mapping[bytes, bytes]) -> bool:
    """A quick look, for every reply."""
    return not _NONE_LEFT.isdisjoint(headers.items())


def until_reset(headers: Mapping[str, str]) -> float | None:
    """The seconds until every quota that is used up has been renewed."""
    resets = (headers.get(reset, "") for left, reset in _RESETS.items() if headers.get(left) == "0")
    return max((seconds for seconds in map(_until, resets) if seconds > 0), default=None)


def _until(reset: str) -> float:
    """It is seconds, a Unix time in seconds or milliseconds, a date, or a span such as `6m0s`."""
    if re.fullmatch(r"[0-9]{1,15}(\.[0-9]{1,12})?", reset):
        if (number := float(reset)) < _A_UNIX_TIME:
            return number
        return (number if number < 1000 * _A_UNIX_TIME else number / 1000) - time.time()
    with suppress(ValueError, OverflowError):
        date = datetime.fromisoformat(reset)
        return date.replace(tzinfo=date.tzinfo or UTC).timestamp() - time.time()
    return sum(_in_seconds(*amount) for amount in _AMOUNT.findall(reset))


def in_error(body: str, message: str) -> float | None:
    """The longer of what a field and the message say, since Gemini rounds its field down."""
    waits = []
    if field := _FIELD.search(" ".join(body.lower().split())):
        waits.append(_in_seconds(field[2], field[3] or field[1] or "s"))
    if phrase := _PHRASE.search(message.lower()):
        waits.append(sum(_in_seconds(*amount) for amount in _AMOUNT.findall(phrase[1])))
    return max(waits, default=None)


def _in_seconds(number: str, unit: str) -> float:
    if unit.startswith(("ms", "milli")):
        return float(number) / 1000
    return float(number) * _SECONDS[unit[0]]
