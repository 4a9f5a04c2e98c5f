"""Annotations and defaults that could never work, each refused with what to write instead."""

import dataclasses
import os
import re
from collections.abc import Callable, Iterable, Mapping, Set
from itertools import combinations
from typing import Any, get_args, get_origin

import msgspec

from checkrein._tools.schemas import Schema

_CONTEXT = "For the run's context and its deps, annotate the parameter with checkrein's Context"
_FOREIGN_CONTEXTS = {
    "agents": ("RunContextWrapper", "ToolContext"),
    "agno": ("RunContext",),
    "fastmcp": ("Context",),
    "langchain": ("ToolRuntime",),
    "langchain_core": ("RunnableConfig",),
    "langgraph": ("ToolRuntime", "Runtime"),
    "mcp": ("Context",),
    "pydantic_ai": ("RunContext",),
    "strands": ("ToolContext",),
}
"""By package. These have fields, so a model might otherwise be asked to fill them in."""
_FIELDS = (dataclasses.Field, type(msgspec.field()))
_NO_KEYS = (bool, tuple, frozenset, msgspec.Struct)
_PROSE = ("title", "description", "default")


def explained(error: Exception) -> str:
    if isinstance(error, NameError):
        return f"{error}. Define or import it at the top of its module, not under TYPE_CHECKING"
    if isinstance(error, RecursionError):
        return "an alias may contain itself only through a class. Use a dataclass, or Any"
    if "Type unions" in str(error):
        return f"{error}. Make the class that has this field a plain dataclass"
    return str(error)


def check_annotation(annotation: Any) -> None:
    if isinstance(annotation, list | tuple):
        raise TypeError("it is not a type. Write list[A] for several, or A | B for either")
    if isinstance(annotation, dict):
        raise TypeError("it is not a type. Write a dataclass, a TypedDict or a pydantic model")
    if get_origin(annotation) in (re.Pattern, os.PathLike) and bytes in get_args(annotation):
        raise TypeError("a model writes text, so write str in the place of bytes")
    _check_context(annotation)


def _check_context(annotation: Any) -> None:
    for part in get_args(annotation):
        _check_context(part)
    kind = get_origin(annotation) or annotation
    if not isinstance(kind, type):
        return
    package = kind.__module__.partition(".")[0]
    if kind.__name__ in _FOREIGN_CONTEXTS.get(package, ()):
        raise TypeError(f"{kind.__name__} belongs to {package}. {_CONTEXT}")


def check_default(default: object) -> None:
    if isinstance(default, _FIELDS):
        raise TypeError("field(...) belongs in a class; write the default itself after the `=`")


def check_fillable(annotation: Any) -> None:
    """For a required field: a set or a dict that could only ever be given empty."""
    outer, parts = get_origin(annotation), get_args(annotation)
    first = parts and (get_origin(parts[0]) or parts[0])
    if isinstance(outer, type) and isinstance(first, type):
        if issubclass(outer, Set) and first.__hash__ is None:
            raise TypeError(f"a set cannot hold a {first.__name__}, which has no hash; use a list")
        is_composite = dataclasses.is_dataclass(first) or issubclass(first, _NO_KEYS)
        if issubclass(outer, Mapping) and is_composite:
            raise TypeError(f"a {first.__name__} cannot be a key in JSON; use a list of pairs")
    for part in parts:
        check_fillable(part)


def check_distinct(members: list[Schema], definitions: Schema) -> None:
    """Of two classes in a union that look alike in JSON, the second could never be chosen."""
    names = [member["$ref"].rpartition("/")[2] for member in members if "$ref" in member]
    for first, second in combinations(names, 2):
        if _shape(definitions[first]) == _shape(definitions[second]):
            raise TypeError(
                f"{first} and {second} look the same in JSON; give each a field that tells them "
                f"apart, such as kind: Literal[{first.lower()!r}]"
            )


def _shape(schema: Schema) -> Schema:
    shape = {key: part for key, part in schema.items() if key not in _PROSE}
    properties = {name: _shape(part) for name, part in schema.get("properties", {}).items()}
    return shape | {"properties": properties, "required": sorted(schema.get("required", ()))}


def unknown_type(annotation: Any) -> TypeError:
    kind = get_origin(annotation) or annotation
    problem = f"{getattr(kind, '__name__', '')} has no form in JSON"
    if not isinstance(kind, type):
        return TypeError(f"{kind!r} is not a type. Write one, such as list[int], A | B or Literal")
    if "Context" in kind.__name__:
        return TypeError(f"{problem}. {_CONTEXT}")
    for base, instead in (
        (str, "str, or a NewType of it"),
        (int, "int, or a NewType of it"),
        (Mapping, "a dict, and convert it in the tool"),
        (Iterable, "a list, and convert it in the tool"),
        (Callable, "a Literal of names, and look the function up in the tool"),
    ):
        if issubclass(kind, base):  # type: ignore[arg-type]
            return TypeError(f"{problem}. Take {instead}")
    return TypeError(
        f"{problem}. If the model is to give it, make it a dataclass, or convert a str. "
        "If your program is, bind it with functools.partial, or read it from the deps of a "
        "parameter annotated with checkrein's Context"
    )
