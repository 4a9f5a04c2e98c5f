"""Reading and writing ages and moments."""

import re
import time
from datetime import datetime

from checkrein_adapters.cli._errors import CommandError

# There is no "m": whoever meant months by it would prune all but the last minutes.
_UNITS = {"s": 1, "min": 60, "h": 3600, "d": 86_400, "w": 604_800}
_AGE = re.compile(rf"([0-9]{{1,9}}(?:\.[0-9]+)?)({'|'.join(_UNITS)})")
_AGES = "an age such as 90s, 15min, 2h, 7d or 4w"


def ago(option: str, text: str) -> float:
    """The Unix time that lies this age back."""
    if not (match := _AGE.fullmatch(text)):
        raise CommandError(f"{option} takes {_AGES}, not {text!r}")
    return time.time() - float(match[1]) * _UNITS[match[2]]


def parse_time(option: str, text: str | None) -> float | None:
    """The Unix time of an age or an ISO date, which is local unless it has an offset."""
    if text is None:
        return None
    if _AGE.fullmatch(text):
        return ago(option, text)
    try:
        return datetime.fromisoformat(text).timestamp()
    except (ValueError, OverflowError, OSError):
        forms = f"{_AGES},\nor a date such as 2030-01-31 or 2030-01-31T08:00Z"
        raise CommandError(f"{option} takes {forms}, not {text!r}") from None


def moment(unix_time: float) -> str:
    try:
        return f"{datetime.fromtimestamp(unix_time).astimezone():%Y-%m-%d %H:%M:%S %Z}"
    except (ValueError, OverflowError, OSError):
        return f"Unix time {unix_time:g}"


def span(seconds: float) -> str:
    """A length of time in its most readable unit."""
    unit = next((name for name in ("d", "h", "min") if seconds >= 2 * _UNITS[name]), "s")
    return f"{max(seconds, 0) / _UNITS[unit]:.0f}{unit}"
