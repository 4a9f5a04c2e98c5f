"""A plain value that fits a JSON Schema, so that a simulated model can call any tool.

It follows types, choices, sizes, bounds and common formats, but not patterns.
"""

import math
from typing import Any

_DEEPEST, _LONGEST, _MOST_VALUES = 20, 1_000, 10_000
_FORMATS = {
    "date": "2030-01-31",
    "date-time": "2030-01-31T08:00:00Z",
    "duration": "PT1S",
    "decimal": "1",
    "email": "someone@example.invalid",
    "time": "08:00:00",
    "uri": "https://example.invalid/",
    "uuid": "00000000-0000-4000-8000-000000000000",
}


def example_of(schema: dict[str, Any]) -> Any:
    return _Maker(schema).make(schema, 0)


class _Maker:
    def __init__(self, root: dict[str, Any]) -> None:
        self._root, self._left = root, _MOST_VALUES

    def make(self, schema: Any, depth: int) -> Any:
        self._left -= 1
        if not isinstance(schema, dict) or depth > _DEEPEST or self._left < 0:
            return None
        for key in "const", "default":
            if key in schema:
                return schema[key]
        for key in "examples", "enum":
            if schema.get(key):
                return schema[key][0]
        if "$ref" in schema:
            return self.make(self._resolve(schema["$ref"]), depth + 1)
        if choices := schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf"):
            nullable = {"type": "null"} in choices and depth > 3  # a recursive type ends here
            chosen = next((choice for choice in choices if choice != {"type": "null"}), None)
            return None if nullable else self.make(chosen, depth + 1)
        return self._of_type(schema, depth + 1)

    def _of_type(self, schema: dict[str, Any], depth: int) -> Any:
        kind = schema.get("type", "object" if "properties" in schema else "string")
        match kind[0] if isinstance(kind, list) else kind:
            case "object":
                fields = schema.get("properties", {})
                return {
                    key: self.make(fields.get(key), depth) for key in schema.get("required", ())
                }
            case "array":
                items = schema.get("prefixItems") or [schema.get("items", {})] * _size(
                    schema, "Items", usual=1 if depth < 5 else 0
                )
                return [self.make(item, depth) for item in items]
            case "integer" | "number":
                return _number(schema)
            case "boolean":
                return False
            case "string" if schema.get("contentEncoding") == "base64":
                return "dGVzdA=="
            case "string":
                text = ("test" * _LONGEST)[: _size(schema, "Length", usual=4)]
                return _FORMATS.get(schema.get("format", ""), text)
        return None

    def _resolve(self, reference: str) -> Any:
        found: Any = self._root
        for part in reference.split("/")[1:]:
            found = found.get(part) if isinstance(found, dict) else None
        return found


def _size(schema: dict[str, Any], noun: str, usual: int) -> int:
    return int(
        min(max(usual, schema.get(f"min{noun}", 0)), schema.get(f"max{noun}", _LONGEST), _LONGEST)
    )


def _number(schema: dict[str, Any]) -> float:
    above, below = (
        schema.get("exclusiveMinimum", -math.inf),
        schema.get("exclusiveMaximum", math.inf),
    )
    low, high = max(above, schema.get("minimum", above)), min(below, schema.get("maximum", below))
    step = schema.get("multipleOf") or 1
    nearest = math.floor(min(max(1, low), high) / step) * step
    for value in nearest, nearest + step, nearest - step:
        if low <= value <= high and above < value < below:
            return int(value) if value == int(value) else float(value)
    return float(low + high) / 2
