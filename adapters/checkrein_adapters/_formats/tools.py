"""An agent's tools as a provider is shown them, and their calls translated in both directions."""

from collections.abc import Iterable
from typing import Any

import msgspec
from msgspec.structs import replace

from checkrein import Message
from checkrein.models import RawCall, Reply, ToolSpec
from checkrein_adapters._formats import tool_schemas
from checkrein_adapters._formats.tool_schemas import Schema, properties, under
from checkrein_adapters._http.encoding import encode
from checkrein_adapters._http.failures import UNREADABLE

_TOOLSETS = 64


class Tools:
    def __init__(self, specs: tuple[ToolSpec, ...]) -> None:
        self._own = specs
        self._to_model: dict[str, _Renaming] = {}
        self._to_tool: dict[str, _Renaming] = {}
        self.specs = tuple(map(self._fitted, specs))

    def as_sent(self, message: Message) -> Message:
        """An assistant message whose calls use the names that the model knows."""
        if not self._to_model:
            return message
        calls = tuple(
            replace(call, arguments=renaming.of(call.arguments))
            if (renaming := self._to_model.get(call.tool))
            else call
            for call in message.calls
        )
        return replace(message, calls=calls)

    def as_meant(self, reply: Reply) -> Reply:
        """A reply whose calls use the tools' own names."""
        if not self._to_tool:
            return reply
        return replace(reply, calls=[self._restored(call) for call in reply.calls])

    def _fitted(self, spec: ToolSpec) -> ToolSpec:
        schema = msgspec.json.decode(encode(spec.parameters))
        aliases = tool_schemas.aliases_in(schema)
        if aliases:
            names = {alias: name for name, alias in aliases.items()}
            self._to_model[spec.name] = _Renaming(spec.parameters, aliases, {})
            self._to_tool[spec.name] = _Renaming(spec.parameters, names, names)
        tool_schemas.fit(schema, aliases)
        return replace(spec, parameters=schema)

    def _restored(self, call: RawCall) -> RawCall:
        if renaming := self._to_tool.get(call.tool):
            try:
                arguments = renaming.of(msgspec.json.decode(call.arguments))
                return RawCall(call.tool, encode(arguments).decode())
            except UNREADABLE:
                pass  # The runtime tells the model what is wrong.
        return call


class ToolCache:
    """An agent sends the same tuple with every request, so it is fitted once."""

    def __init__(self) -> None:
        self._by_id: dict[int, Tools] = {}
        """Each entry keeps its tuple alive, and so its `id` unique."""

    def of(self, specs: tuple[ToolSpec, ...]) -> Tools:
        if (tools := self._by_id.get(id(specs))) is None:
            if len(self._by_id) >= _TOOLSETS:
                self._by_id.clear()
            tools = self._by_id[id(specs)] = Tools(specs)
        return tools


class _Renaming:
    """Renames a key only where the tool's schema has that property, and so never in free data."""

    def __init__(self, schema: Schema, new: dict[str, str], own: dict[str, str]) -> None:
        self._schema = schema
        self._new = new
        self._own = own
        """The schema's name for a key, where that differs."""

    def of(self, arguments: Any) -> Any:
        return self._walk(arguments, [self._schema])

    def _walk(self, value: Any, schemas: Iterable[Schema]) -> Any:
        if not isinstance(value, dict | list) or not (nodes := self._expanded(schemas)):
            return value
        if isinstance(value, list):
            members = [each for node in nodes for each in under(node, "items", "prefixItems")]
            return [self._walk(item, members) for item in value]
        result: dict[str, Any] = {}
        for key, item in value.items():
            own: str = self._own.get(key, str(key))
            new = self._new.get(key, str(key))
            if having := [properties(node) for node in nodes if own in properties(node)]:
                inner = [each for group in having for each in under(group, own)]
                result[key if new in value else new] = self._walk(item, inner)
            else:
                result[key] = self._walk(item, [each for node in nodes for each in _others(node)])
        return result

    def _expanded(self, schemas: Iterable[Schema]) -> list[Schema]:
        """These schemas, and all others that they apply to the same value."""
        found: dict[int, Schema] = {}
        waiting = list(schemas)
        for node in waiting:
            if id(node) not in found:
                found[id(node)] = node
                waiting += under(node, *tool_schemas.CHOICES, *tool_schemas.CONDITIONS)
                waiting += self._referred(node.get("$ref"))
                for group in under(node, "dependentSchemas"):
                    waiting += under(group, *group)
        return list(found.values())

    def _referred(self, reference: Any) -> list[Schema]:
        if not isinstance(reference, str):
            return []
        target: Any = self._schema
        for step in reference.split("/")[1:]:
            if isinstance(target, list):
                target = {str(place): each for place, each in enumerate(target)}
            name = tool_schemas.unescaped(step)
            target = target.get(name) if isinstance(target, dict) else None
        return [target] if isinstance(target, dict) else []


def _others(node: Schema) -> list[Schema]:
    """The schemas that may apply to the value of a key that is no property."""
    patterns = [each for group in under(node, "patternProperties") for each in under(group, *group)]
    return [*under(node, "additionalProperties"), *patterns]
