"""`Agent(output=T)`: the schema of an answer, and an answer as a `T`."""

from typing import Any

import msgspec

from checkrein._tools.signature import Signature


class OutputType:
    """The type is described and decoded as the one parameter of a tool would be."""

    def __init__(self, kind: object) -> None:
        def answer(value: object) -> None: ...

        answer.__annotations__["value"] = kind
        try:
            self._signature = Signature("output", answer, {}, skip_self=False)
        except TypeError as error:
            why = str(error).partition("'value': ")[2]
            raise TypeError(f"output={kind!r} cannot be described: {why}") from None
        if self._signature.context is not None:
            raise TypeError("output takes the type of the answer, not a Context")
        whole = self._signature.schema
        schema, named = whole["properties"]["value"], dict(whole.get("$defs", {}))
        if (reference := schema.get("$ref")) is not None:  # providers want an object at the top
            name = reference.rpartition("/")[2]
            schema = named[name]
            if msgspec.json.encode(reference) not in msgspec.json.encode(named):
                del named[name]
        self.schema: dict[str, Any] = schema | {"$defs": named} if named else schema

    def decode(self, json: str) -> object:
        try:
            return self._signature.bind(f'{{"value":{json}}}', None)[1]["value"]
        except msgspec.ValidationError as error:
            raise ValueError(str(error).replace("`$.value", "`$")) from None
