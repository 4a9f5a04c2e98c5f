"""Checks on an adapter's settings. No error quotes a value that could be a credential."""

import math
import re
from collections.abc import Mapping

_HEADER_NAME = re.compile(r"[-!#$%&'*+.^_`|~0-9A-Za-z]+")
_HEADER_VALUE = re.compile(r"[ -~]*")
_FRAMING = {"accept-encoding", "content-length", "content-type", "transfer-encoding"}


def require_type(name: str, value: object, kind: type) -> None:
    if not isinstance(value, kind):
        raise TypeError(f"{name} must be a {kind.__name__}, not {type(value).__name__}")


def require_count(name: str, value: object, *, least: int) -> None:
    if isinstance(value, bool) or not isinstance(value, int):
        raise TypeError(f"{name} must be a whole number, not {type(value).__name__}")
    if value < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")


def require_seconds(name: str, value: object) -> None:
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise TypeError(f"{name} must be a number of seconds, not {type(value).__name__}")
    if not 0 < value < math.inf:
        raise ValueError(f"{name} must be finite and above 0, not {value}")


def header_value(name: str, value: str) -> str:
    """Trim a value, as one read from a file needs, and refuse it if HTTP cannot carry it."""
    require_type(name, value, str)
    value = value.strip()
    if not _HEADER_VALUE.fullmatch(value):
        raise ValueError(f"{name} has a line break, a control character or non-ASCII text in it")
    return value


def checked_headers(headers: Mapping[str, str]) -> dict[str, str]:
    """A user's extra headers, with their names in lower case."""
    require_type("headers", headers, Mapping)
    checked = {}
    for name, value in headers.items():
        if not isinstance(name, str) or not _HEADER_NAME.fullmatch(name):
            raise ValueError("headers has a key that is not a valid HTTP header name")
        if name.lower() in _FRAMING:
            raise ValueError(f"headers cannot set {name}: the adapter sets it")
        checked[name.lower()] = header_value(f"headers[{name!r}]", value)
    return checked
