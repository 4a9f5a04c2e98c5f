"""Finds a provider's own words in an error's JSON, whatever its shape."""

from collections.abc import Iterator
from typing import Any

_WORDS = "message", "error", "errors", "detail", "metadata.raw"
_LABELS = "type", "code", "details.error_code"
_NOT_WORDS = {"input", "ctx", "url", "failed_generation", "object", "type", "code", "loc"}
"""Labels, and fields that repeat the prompt or the reply, which must not decide an error's kind."""
_DEPTH = 6


def unwrap(error: Any) -> Any:
    for _ in range(_DEPTH):
        if isinstance(error, list) and error:
            error = error[0]
        elif isinstance(error, dict) and isinstance(error.get("error"), dict):
            error = error["error"]
    return error


def describe(error: Any) -> str:
    """The message, and then its labels in brackets."""
    if not isinstance(error, dict):
        return error if isinstance(error, str) else ""
    texts = ("; ".join(_texts(_at(error, path), _DEPTH)) for path in _WORDS)
    words = [text for text in dict.fromkeys(texts) if text] or list(_texts(error, _DEPTH))
    labels = [label for path in _LABELS if isinstance(label := _at(error, path), str) and label]
    if labels:
        words.append(f"({', '.join(dict.fromkeys(labels))})")
    return " ".join(words)


def _at(value: Any, path: str) -> Any:
    for name in path.split("."):
        value = value.get(name) if isinstance(value, dict) else None
    return value


def _texts(value: Any, depth: int) -> Iterator[str]:
    """Each string in a value. A validation error's `loc` says which field it is about."""
    if isinstance(value, str) and value:
        yield value
    elif depth and isinstance(value, list):
        for item in value:
            yield from _texts(item, depth - 1)
    elif depth and isinstance(value, dict):
        steps = value["loc"] if isinstance(value.get("loc"), list) else ()
        place = ".".join(str(step) for step in steps if isinstance(step, str | int))
        for text in _texts([v for name, v in value.items() if name not in _NOT_WORDS], depth):
            yield f"{place}: {text}" if place else text
