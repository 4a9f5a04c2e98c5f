"""What a tool fills in for a call. An approval covers that too, so a deploy must not change it."""

import inspect
import re
from collections.abc import Callable, Iterator
from typing import Any

from checkrein._tools.canonical import canonical

_ADDRESS = re.compile(r" at 0x[0-9a-f]+")


def defaults_of(function: Callable[..., Any], schema: dict[str, Any]) -> dict[str, str]:
    """Each default as text: a parameter's under its name, one within a type under a path."""
    found = dict(_in_schema(schema, ""))
    for name, parameter in inspect.signature(function).parameters.items():
        value = parameter.default  # the schema shows only the plainest of these
        value = value.default if type(value).__name__ == "FieldInfo" else value
        if value is not parameter.empty and name in schema.get("properties", ()):
            found[name] = value
    return {path: _spelling(value) for path, value in found.items()}


def _in_schema(node: object, path: str) -> Iterator[tuple[str, object]]:
    if isinstance(node, list):
        for item in node:
            yield from _in_schema(item, path)
    elif isinstance(node, dict):
        for word, value in node.items():
            if word == "default":
                yield path, value
            elif word in ("properties", "$defs") and isinstance(value, dict):
                for name, inner in value.items():
                    yield from _in_schema(inner, f"{path}.{name}" if path else name)
            else:
                yield from _in_schema(value, path)


def _spelling(value: object) -> str:
    """The same in every process, also for a marker such as `object()`."""
    return _ADDRESS.sub("", canonical({"": value})[4:-1].decode())
