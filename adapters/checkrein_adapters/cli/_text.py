"""Making other people's text safe to show: nothing in it may act on a terminal, or hide."""

import json
import re
from collections.abc import Callable

_UNUSUAL = re.compile(r"[^ -~]")
_BLANK_GLYPHS = re.compile(
    r"[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0"
    r"\U000e0100-\U000e01ef]"
)
"""Characters that Python calls printable and terminals draw as nothing."""
_PROSE = frozenset("\n\u00a0\u200c\u200d\u202f\u3000\ufe0e\ufe0f")
"""Spaces, joiners and emoji selectors, without which some languages cannot be written."""


def visible(text: str) -> str:
    """One line, with control, format and invisible characters written as escapes."""
    return _escape(text, lambda character: ascii(character)[1:-1])


def prose(text: str) -> str:
    """Like `visible`, but it keeps line breaks and what ordinary writing needs."""
    return _escape(text.replace("\t", "    "), lambda c: c if c in _PROSE else ascii(c)[1:-1])


def as_json(value: object) -> str:
    """Visible JSON on one line, which decodes to exactly `value`."""
    text = json.dumps(value, ensure_ascii=False)
    return _escape(text, lambda character: json.dumps(character)[1:-1])


def count(number: float, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _escape(text: str, write: Callable[[str], str]) -> str:
    def replace(match: re.Match[str]) -> str:
        character = match[0]
        shows = character.isprintable() and not _BLANK_GLYPHS.match(character)
        return character if shows else write(character)

    return _UNUSUAL.sub(replace, text)
