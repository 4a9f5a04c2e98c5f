"""Checks a request body against the types of an official SDK. Unknown fields are faults too."""

from collections.abc import Iterator
from functools import cache
from types import UnionType
from typing import Annotated, Any, Literal, Required, Union, get_args, get_origin

from typing_extensions import get_type_hints, is_typeddict


def mismatches(value: Any, kind: Any, at: str = "body") -> Iterator[str]:
    origin, arguments = get_origin(kind), get_args(kind)
    if origin in (Required, Annotated):
        yield from mismatches(value, arguments[0], at)
    elif origin in (Union, UnionType):
        if all(next(mismatches(value, option, at), None) for option in arguments):
            yield f"{at} fits no member of its union: {str(value)[:200]}"
    elif origin is Literal:
        if value not in arguments:
            yield f"{at} must be one of {arguments}"
    elif is_typeddict(kind):
        yield from _of_fields(value, _fields(kind), at)
    elif origin is dict:
        if not isinstance(value, dict):
            yield f"{at} must be an object"
    elif origin is not None:
        if not isinstance(value, list):
            yield f"{at} must be a list"
        else:
            for index, item in enumerate(value):
                yield from mismatches(item, arguments[0], f"{at}[{index}]")
    elif not isinstance(value, int | float if kind is float else kind):
        yield f"{at} must be {kind}"


@cache
def _fields(kind: Any) -> dict[str, Any]:
    return get_type_hints(kind, include_extras=True)


def _of_fields(value: Any, fields: dict[str, Any], at: str) -> Iterator[str]:
    if not isinstance(value, dict):
        yield f"{at} must be an object"
        return
    for name, kind in fields.items():
        if name in value:
            yield from mismatches(value[name], kind, f"{at}.{name}")
        elif get_origin(kind) is Required:
            yield f"{at}.{name} is missing"
    yield from (f"{at}.{name} is unknown" for name in value.keys() - fields.keys())
