"""`hooks.redact`: the patterns whose matches a run must not keep."""

import re
from collections.abc import Callable, Iterable
from typing import Final

from checkrein._vocabulary import limits
from checkrein.hooks._alphabet import alphabet
from checkrein.hooks._points import Hook

HIDDEN: Final = "checkrein_hidden"
"""The group with which a ready pattern marks the part of its match to hide."""

LOOK_BACK: Final = 4_500
"""How many of the characters before a place `Redaction.is_barrier` may need to see."""

BARRIERS: Final[dict[re.Pattern[str], Callable[[str, int], bool]]] = {}
"""The ready patterns can touch nearly any character, so they find their barriers by context."""

_LEADING_FLAGS = re.compile(r"\A(?:(?:\s|#.*+|\(\?#[^)]*\))*+\(\?[aimsux]+\))+")


def hidden_span(match: re.Match[str]) -> tuple[int, int]:
    return match.span(HIDDEN if match.lastgroup == HIDDEN else 0)


class Redaction(Hook):
    __slots__ = ("barriers", "patterns", "restore_for", "seekers")

    def __init__(self, patterns: list[re.Pattern[str]], restore_for: frozenset[str]) -> None:
        self.patterns = patterns
        self.restore_for = restore_for
        self.barriers = [BARRIERS.get(pattern) or _by_alphabet(pattern) for pattern in patterns]
        self.seekers = {pattern: _seeker(pattern) for pattern in patterns}

    def is_barrier(self, text: str, place: int) -> bool:
        """Whether no match can span this character or look past it, whatever text follows."""
        return all(is_barrier(text, place) for is_barrier in self.barriers)


def _seeker(pattern: re.Pattern[str]) -> re.Pattern[str]:
    """A pattern that moves on to where `pattern` matches, by at most one slice."""
    source = _LEADING_FLAGS.sub("", pattern.pattern)
    end = "\n" if pattern.flags & re.VERBOSE else ""  # it may end in a comment
    return re.compile(f"(?s:.){{0,{limits.SLICE_CHARS}}}?(?={source}{end})", pattern.flags)


def _by_alphabet(pattern: re.Pattern[str]) -> Callable[[str, int], bool]:
    touches = alphabet(pattern).match
    return lambda text, place: not touches(text, place)


def redact(*patterns: str | re.Pattern[str], restore_for: Iterable[str] = ()) -> Hook:
    """Replace every match with a numbered placeholder before anything sees or keeps it.

    The tools named in `restore_for` get the real values back. For their sake the values are then
    kept in the run's checkpoint, and nowhere else.
    """
    if not patterns:
        raise ValueError("hooks.redact needs at least one pattern")
    compiled = []
    for pattern in patterns:
        if not isinstance(getattr(pattern, "pattern", pattern), str):
            raise TypeError(f"hooks.redact takes text patterns, one per argument, not {pattern!r}")
        try:
            compiled.append(re.compile(pattern))
        except re.error as error:
            raise ValueError(f"hooks.redact: {pattern!r} is not a valid pattern: {error}") from None
    names = [restore_for] if isinstance(restore_for, str) else restore_for
    return Redaction(compiled, frozenset(names))
