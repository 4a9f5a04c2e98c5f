"""Classes of the standard library that a model writes as a string, such as `Path`."""

import os
import re
from typing import Any, get_origin

_DESCRIBED: dict[str, dict[str, Any]] = {
    "ipaddress.IPv4Address": {"format": "ipv4"},
    "ipaddress.IPv6Address": {"format": "ipv6"},
    "ipaddress.IPv4Network": {"examples": ["192.0.2.0/24"]},
    "ipaddress.IPv6Network": {"examples": ["2001:db8::/32"]},
    "ipaddress.IPv4Interface": {"examples": ["192.0.2.1/24"]},
    "ipaddress.IPv6Interface": {"examples": ["2001:db8::1/32"]},
    "zoneinfo.ZoneInfo": {"examples": ["Europe/Amsterdam"]},
    "re.Pattern": {},
    "os.PathLike": {},
}


def schema(annotation: Any) -> dict[str, Any] | None:
    """`None` for any other class."""
    kind = get_origin(annotation) or annotation
    if not isinstance(kind, type):
        return None
    is_path = any(base.__name__ == "PurePath" for base in kind.__mro__)
    more = {} if is_path else _DESCRIBED.get(f"{kind.__module__}.{kind.__name__}")
    return None if more is None else {"type": "string", **more}


def decode(annotation: Any, value: object) -> object:
    from pathlib import Path  # it would slow down every start

    kind = get_origin(annotation) or annotation
    if not isinstance(value, str):
        raise TypeError("Expected `str`")
    makers: dict[Any, Any] = {re.Pattern: re.compile, os.PathLike: Path}
    try:
        return makers.get(kind, kind)(value)
    except Exception as error:
        raise ValueError(f"Not a valid {kind.__name__}: {error}") from None
