"""How long a provider asks its client to wait, in a header or in an error's body."""

import re
import time
from collections.abc import Mapping
from datetime import UTC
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
