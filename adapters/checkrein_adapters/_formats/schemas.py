"""Narrows a JSON Schema to the strict subset that OpenAI and Anthropic both enforce."""

from typing import Any

_DEPTH = 8
_NODES = 200
_UNIONS = 16
_CHOICES = 200

_KEPT = {"type", "enum", "description"}
_REWRITTEN = {"properties", "required", "additionalProperties", "items", "anyOf", "const"}
_LEFT_TO_THE_RUNTIME = {
    *("$defs", "$schema", "title", "default", "examples", "discriminator"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
    *("minLength", "maxLength", "pattern", "format", "contentEncoding"),
    *("minItems", "maxItems", "uniqueItems"),
}
_TYPE_NAMES = {str: "string", int: "integer", bool: "boolean", type(None): "null"}


class _Unfit(Exception):
    pass


def strict(schema: dict[str, Any]) -> dict[str, Any] | None:
    """Closed objects with every property required, or `None` if that would change the meaning."""
    try:
        narrowed = _Narrower(schema.get("$defs", {})).narrow(schema, 0)
    except _Unfit:
        return None
    return narrowed if narrowed.get("type") == "object" else None


class _Narrower:
    def __init__(self, definitions: dict[str, Any]) -> None:
        self._definitions = definitions
        self._nodes = self._unions = self._choices = 0

    def narrow(self, node: Any, depth: int) -> dict[str, Any]:
        """References are written out, so a recursive schema fails on its depth."""
        self._nodes += 1
        _require(isinstance(node, dict) and depth <= _DEPTH and self._nodes <= _NODES)
        if "$ref" in node:
            target: Any = self._definitions.get(node["$ref"].removeprefix("#/$defs/"))
            _require(isinstance(target, dict))
            return self.narrow(target | {k: v for k, v in node.items() if k != "$ref"}, depth)
        _require(node.keys() <= _KEPT | _REWRITTEN | _LEFT_TO_THE_RUNTIME)
        result = {name: value for name, value in node.items() if name in _KEPT}
        if "const" in node:
            result["enum"] = [node["const"]]
        if "anyOf" in node:
            self._unions += 1
            _require(self._unions <= _UNIONS and "type" not in node)
            result["anyOf"] = [self.narrow(option, depth + 1) for option in node["anyOf"]]
        elif "enum" in result:
            self._choices += len(result["enum"])
            kinds = {_TYPE_NAMES.get(type(choice)) for choice in result["enum"]}
            _require(self._choices <= _CHOICES and len(kinds) == 1 and None not in kinds)
            result["type"] = kinds.pop()
        elif node.get("type") == "object":
            result |= self._closed(node, depth)
        elif node.get("type") == "array":
            result["items"] = self.narrow(node.get("items"), depth + 1)
        else:
            _require(node.get("type") in ("string", "integer", "number", "boolean", "null"))
        return result

    def _closed(self, node: dict[str, Any], depth: int) -> dict[str, Any]:
        given, required = node.get("properties", {}), node.get("required", ())
        _require(bool(given) and node.get("additionalProperties", False) is False)
        properties = {name: self.narrow(value, depth + 1) for name, value in given.items()}
        # The model can write out a default, but would have to invent a value that has none.
        _require(all(name in required or "default" in value for name, value in given.items()))
        return {"properties": properties, "required": list(given), "additionalProperties": False}


def _require(condition: bool) -> None:
    if not condition:
        raise _Unfit
