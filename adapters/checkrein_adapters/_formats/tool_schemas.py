"""Rewrites a tool's JSON Schema so that every provider accepts it.

The runtime still validates a call against the tool's own schema.
"""

import re
import unicodedata
from collections.abc import Iterator
from itertools import count
from typing import Any
from urllib.parse import unquote

from checkrein_adapters._http.encoding import encode

Schema = dict[str, Any]

CHOICES = "anyOf", "oneOf", "allOf"
CONDITIONS = "if", "then", "else"
_ONE_OR_A_LIST = *CHOICES, *CONDITIONS, "not", "items", "prefixItems", "additionalProperties"
_BY_NAME = "properties", "patternProperties", "$defs", "definitions", "dependentSchemas"
_NOT_AT_THE_TOP = *CHOICES, "not", "enum"
_NAME_CHARS = 64
_NAME = re.compile(rf"[A-Za-z0-9_.-]{{1,{_NAME_CHARS}}}")
_NOT_IN_A_NAME = re.compile(r"[^A-Za-z0-9_.-]+")


def aliases_in(schema: Schema) -> dict[str, str]:
    """Another name for each property, at any depth, whose own Anthropic would reject."""
    names = dict.fromkeys(name for node in _nodes(schema) for name in properties(node))
    taken, aliases = set(names), {}
    for name in names:
        if not _NAME.fullmatch(name):
            letters = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode()
            stem = _NOT_IN_A_NAME.sub("_", letters).strip("_")[: _NAME_CHARS - 8] or "parameter"
            numbered = (f"{stem}_{number}" if number > 1 else stem for number in count(1))
            aliases[name] = next(alias for alias in numbered if alias not in taken)
            taken.add(aliases[name])
    return aliases


def fit(schema: Schema, aliases: dict[str, str]) -> None:
    """Change a schema in place."""
    for node in list(_nodes(schema)):
        _give_items(node)
        if aliases:
            _rename(node, aliases)
    _make_plain_object(schema)


def properties(node: Schema) -> dict[str, Any]:
    found = node.get("properties")
    return found if isinstance(found, dict) else {}


def under(node: Schema, *keywords: str) -> Iterator[Schema]:
    """The schemas that these keywords hold, singly or in lists."""
    for value in map(node.get, keywords):
        yield from (s for s in (value if isinstance(value, list) else [value]) if type(s) is dict)


def unescaped(step: str) -> str:
    """The name that one step of a `$ref` stands for."""
    return unquote(step).replace("~1", "/").replace("~0", "~")


def _nodes(schema: Schema) -> Iterator[Schema]:
    """A schema and all within it, but not data that only looks like one, such as a default."""
    nodes = [schema]
    for node in nodes:
        yield node
        nodes += under(node, *_ONE_OR_A_LIST)
        for group in under(node, *_BY_NAME):
            nodes += under(group, *group)


def _give_items(node: Schema) -> None:
    """OpenAI wants an object as the `items` of every array."""
    kind, items = node.get("type"), node.get("items")
    is_array = "array" in (kind if isinstance(kind, list) else [kind])
    if isinstance(items, dict) or not (is_array or "items" in node or "prefixItems" in node):
        return
    if isinstance(items, list):  # A tuple, as drafts before 2020 wrote it.
        node["prefixItems"], items = items, node.pop("additionalItems", True)
    node["items"] = items if isinstance(items, dict) else {}
    members = list(under(node, "prefixItems"))
    if items is False:
        node.setdefault("maxItems", len(members))
    if members and node.get("maxItems") == len(members):  # Some servers read only `items`.
        kinds = [each for place, each in enumerate(members) if each not in members[:place]]
        node["items"] = kinds[0] if len(kinds) == 1 else {"anyOf": kinds}


def _rename(node: Schema, aliases: dict[str, str]) -> None:
    if given := properties(node):
        node["properties"] = {aliases.get(name, name): value for name, value in given.items()}
    for name, value in given.items():
        if name in aliases and isinstance(value, dict):
            _describe(value, f"This stands for {encode(name).decode()}.")
    if isinstance(required := node.get("required"), list):
        node["required"] = [aliases.get(n, n) if isinstance(n, str) else n for n in required]
    if isinstance(reference := node.get("$ref"), str):
        node["$ref"] = re.sub(
            "(?<=/properties/)[^/]+",
            lambda step: aliases.get(unescaped(step[0]), step[0]),
            reference,
        )


def _make_plain_object(schema: Schema) -> None:
    """OpenAI and Anthropic reject a choice at the top level, so the model is told it in words."""
    schema.setdefault("type", "object")
    schema.setdefault("properties", {})
    for option in under(schema, *CHOICES):
        for name, value in properties(option).items():
            properties(schema).setdefault(name, value)
    if rules := {word: schema.pop(word) for word in _NOT_AT_THE_TOP if word in schema}:
        _describe(schema, f"The arguments must also match {encode(rules).decode()}")


def _describe(node: Schema, text: str) -> None:
    node["description"] = f"{node.get('description') or ''} {text}".lstrip()
