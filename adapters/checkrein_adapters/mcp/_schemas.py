"""A server's names and schemas, in forms that providers accept and that can be checked."""

import copy
import re
from collections.abc import Callable, Iterator
from hashlib import blake2b
from itertools import islice
from typing import Any

import jsonschema_rs

_NAME_CHARS = 64
_ERRORS_SHOWN = 5
_COMBINERS = ("allOf", "anyOf", "oneOf")
_BY_NAME = ("properties", "patternProperties", "$defs", "definitions")
_NESTED = (*_COMBINERS, "items", "prefixItems", "additionalProperties")


def portable_name(prefix: str, name: str) -> str:
    """It depends on nothing else, so that every process gives a paused call the same tool."""
    plain = prefix + re.sub(r"[^A-Za-z0-9_-]", "_", name)
    if name and name.isascii() and len(plain) <= _NAME_CHARS:
        return plain
    digest = blake2b(name.encode(), digest_size=4).hexdigest()
    return f"{plain[: _NAME_CHARS - len(digest) - 1]}_{digest}"


def validator(schema: dict[str, Any]) -> Callable[[dict[str, Any]], None]:
    """Raises `ValueError` for a schema that is invalid, or refers to a file or URL."""
    try:
        compiled = jsonschema_rs.validator_for(
            schema, offline=True, validate_formats=False, mask="the value"
        )
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        raise ValueError(str(error).partition("\n")[0]) from None

    def validate(arguments: dict[str, Any]) -> None:
        if not compiled.is_valid(arguments):
            errors = islice(compiled.iter_errors(arguments), _ERRORS_SHOWN)
            raise ValueError("; ".join(map(_describe, errors)))

    return validate


def _describe(error: jsonschema_rs.ValidationError) -> str:
    place = ".".join(map(str, error.instance_path))
    return f"{place}: {error.message}" if place else error.message


def portable_schema(schema: dict[str, Any]) -> dict[str, Any]:
    """What the model is shown: a plain object at the top. The original is what is enforced."""
    whole = copy.deepcopy(schema)
    _give_arrays_items(whole)
    properties, required = _flatten(whole, whole, set())
    dropped = ("$schema", "$ref", "required", "enum", "const", "not", *_COMBINERS)
    shown = {key: value for key, value in whole.items() if key not in dropped}
    shown |= {"type": "object", "properties": properties}
    # A reference may lead into a branch that is gone, so the branches stay on as definitions.
    for key in _COMBINERS:
        for index, branch in enumerate(whole.get(key, ())):
            if _redirect(whole, f"#/{key}/{index}", f"#/$defs/{key}{index}"):
                shown.setdefault("$defs", {})[f"{key}{index}"] = branch
    return shown | ({"required": required} if required else {})


def _flatten(part: Any, whole: Any, seen: set[int]) -> tuple[dict[str, Any], list[str]]:
    """The properties that a schema may have, and those that it must."""
    if not isinstance(part, dict) or id(part) in seen:
        return {}, []
    seen.add(id(part))
    properties, required = dict(part.get("properties", {})), list(part.get("required", ()))
    for base in (_follow(part.get("$ref"), whole), *part.get("allOf", ())):
        more, needed = _flatten(base, whole, seen)
        properties, required = more | properties, required + needed
    choices: dict[str, list[Any]] = {}
    for branch in (*part.get("anyOf", ()), *part.get("oneOf", ())):
        for name, kind in _flatten(branch, whole, seen)[0].items():
            if kind not in choices.setdefault(name, []):
                choices[name].append(kind)
    for name, kinds in choices.items():
        properties.setdefault(name, kinds[0] if len(kinds) == 1 else {"anyOf": kinds})
    return properties, list(dict.fromkeys(required))


def _follow(reference: object, whole: Any) -> Any:
    if not isinstance(reference, str) or not reference.startswith("#/"):
        return None
    for step in reference[2:].split("/"):
        key = step.replace("~1", "/").replace("~0", "~")
        whole = whole.get(key) if isinstance(whole, dict) else None
    return whole


def _parts(schema: Any) -> Iterator[dict[str, Any]]:
    """A schema and those inside it."""
    if isinstance(schema, list):
        for part in schema:
            yield from _parts(part)
    elif isinstance(schema, dict):
        yield schema
        yield from _parts([schema.get(key) for key in _NESTED if key in schema])
        for key in _BY_NAME:
            if isinstance(named := schema.get(key), dict):
                yield from _parts(list(named.values()))


def _give_arrays_items(schema: dict[str, Any]) -> None:
    for part in _parts(schema):
        kind = part.get("type")
        if kind == "array" or (isinstance(kind, list) and "array" in kind):
            part.setdefault("items", {})


def _redirect(schema: dict[str, Any], old: str, new: str) -> bool:
    users = [part for part in _parts(schema) if f"{part.get('$ref')}/".startswith(f"{old}/")]
    for part in users:
        part["$ref"] = new + part["$ref"].removeprefix(old)
    return bool(users)
