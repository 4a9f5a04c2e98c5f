"""Any Python text as text that both databases accept, in the same order by code point.

PostgreSQL has no NUL and UTF-8 has no surrogates. Each becomes two characters, of which the first
is a neighbour of theirs: U+0001 or U+D7FF. Those two are escaped likewise.
"""

import re
from typing import overload

_AWKWARD = re.compile("[\x00\x01\ud7ff-\udfff]")
_ESCAPED = re.compile("\x01[01]|\ud7ff[\u0100-\u0900]")
_SHIFT = 0xD7FF - 0x100


@overload
def escape(text: str) -> str: ...
@overload
def escape(text: None) -> None: ...
def escape(text: str | None) -> str | None:
    if text is None or (text.isascii() and text.isprintable()):
        return text
    return _AWKWARD.sub(_escape_one, text)


@overload
def unescape(text: str) -> str: ...
@overload
def unescape(text: None) -> None: ...
def unescape(text: str | None) -> str | None:
    return None if text is None else _ESCAPED.sub(_unescape_one, text)


def _escape_one(match: re.Match[str]) -> str:
    point = ord(match[0])
    return f"\x01{point}" if point < 2 else "\ud7ff" + chr(point - _SHIFT)


def _unescape_one(match: re.Match[str]) -> str:
    lead, rest = match[0][0], match[0][1]
    return chr(int(rest) if lead == "\x01" else ord(rest) + _SHIFT)
