"""Which characters a regular expression can touch.

No match spans a character outside a pattern's alphabet, so streamed text can be redacted and
released up to the last such character. `re` has no public way to ask, so this reads its parse
tree. Whatever it does not recognise counts as "any character", which only delays the stream.
"""

import re
from collections.abc import Iterator
from functools import lru_cache
from importlib import import_module
from typing import Any

_ANYTHING = r"[\s\S]"
_CATEGORIES = {
    "CATEGORY_DIGIT": r"\d",
    "CATEGORY_NOT_DIGIT": r"\D",
    "CATEGORY_SPACE": r"\s",
    "CATEGORY_NOT_SPACE": r"\S",
    "CATEGORY_WORD": r"\w",
    "CATEGORY_NOT_WORD": r"\W",
}
_FLAGS = {re.IGNORECASE: "i", re.DOTALL: "s", re.ASCII: "a"}


@lru_cache(maxsize=256)
def alphabet(pattern: re.Pattern[str]) -> re.Pattern[str]:
    """A pattern that matches every single character that `pattern` could consume or look at."""
    try:
        tree = import_module("re._parser").parse(pattern.pattern, pattern.flags)
        return re.compile("|".join(dict.fromkeys(_atoms(tree, pattern.flags))) or "(?!)")
    except Exception:
        return re.compile(_ANYTHING)


def _atoms(tree: Any, flags: int) -> Iterator[str]:
    letters = "".join(letter for flag, letter in _FLAGS.items() if flags & flag)
    for operation, value in tree:
        match str(operation):
            case "LITERAL":
                yield f"(?{letters}:{_character(value)})"
            case "NOT_LITERAL":
                yield f"(?{letters}:[^{_character(value)}])"
            case "ANY":
                yield f"(?{letters}:.)"
            case "IN":
                yield f"(?{letters}:[{''.join(_member(*member) for member in value)}])"
            case "BRANCH":
                for branch in value[1]:
                    yield from _atoms(branch, flags)
            case "SUBPATTERN" if not value[1] & re.UNICODE:
                yield from _atoms(value[3], (flags | value[1]) & ~value[2])
            case "MAX_REPEAT" | "MIN_REPEAT" | "POSSESSIVE_REPEAT" | "ASSERT" | "ASSERT_NOT":
                yield from _atoms(value[-1], flags)
            case "ATOMIC_GROUP":
                yield from _atoms(value, flags)
            case "AT" if str(value) != "AT_END":
                pass
            case "AT":  # `$` looks past a newline
                yield r"\n"
            case _:
                yield _ANYTHING


def _member(operation: object, value: Any) -> str:
    match str(operation):
        case "NEGATE":
            return "^"
        case "LITERAL":
            return _character(value)
        case "RANGE":
            return f"{_character(value[0])}-{_character(value[1])}"
        case _:
            return _CATEGORIES[str(value)]


def _character(code: int) -> str:
    return f"\\U{code:08x}"
