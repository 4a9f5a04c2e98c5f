"""Reading a JSON Schema, as far as the kinds of value that it allows in each place."""

from typing import Any

Schema = dict[str, Any]
_COMBINING = ("$ref", "allOf", "anyOf", "oneOf")
_KINDS = {dict: "object", list: "array", str: "string", bool: "boolean", type(None): "null"}


def kind_of(value: object) -> str:
    return _KINDS.get(type(value), "number")


class Place:
    """One place in a JSON value, with every schema that the value there may choose to fit."""

    def __init__(self, root: Schema, schemas: list[Any] | None = None) -> None:
        self._root = root
        given = [root] if schemas is None else schemas
        self._options = [option for schema in given for option in self._expand(schema, ())]
        self.kinds = {kind for option in self._options for kind in _kinds(option)}
        self._objects, self._arrays = self._of_kind("object"), self._of_kind("array")
        self._names = {name for option in self._objects for name in option.get("properties", ())}
        self._fixed = max((len(_items(option)) - 1 for option in self._arrays), default=0)
        self._inner: dict[object, Place] = {}
        self.may_be_left_out = False

    def item(self, index: int) -> "Place":
        """The place of an item of the array that is here."""
        if (index := min(index, self._fixed)) not in self._inner:
            schemas = [_items(option)[: index + 1][-1] for option in self._arrays]
            self._inner[index] = Place(self._root, schemas)
        return self._inner[index]

    def member(self, name: str) -> "Place":
        """The place of a member of the object that is here."""
        if (key := name if name in self._names else None) not in self._inner:
            named = [option for option in self._objects if key in option.get("properties", ())]
            schemas = [option["properties"][key] for option in named]
            others = [option.get("additionalProperties", True) for option in self._objects]
            place = self._inner[key] = Place(self._root, schemas or others)
            place.may_be_left_out = any(key not in option.get("required", ()) for option in named)
        return self._inner[key]

    def narrowed(self, value: dict[str, Any]) -> "Place":
        """This place, without the alternatives that this object plainly is not."""
        if len(self._objects) < 2:
            return self
        key = tuple(at for at, option in enumerate(self._objects) if _could_be(option, value))
        if key and key not in self._inner:
            self._inner[key] = Place(self._root, [self._objects[at] for at in key])
        return self._inner.get(key, self)

    def misfit(self, value: Any, path: str = "") -> str | None:
        """Say where the value is of a kind that the schema does not allow, if anywhere."""
        if (kind := kind_of(value)) not in self.kinds:
            return f"{path}: Expected {' or '.join(sorted(self.kinds))}, got {kind}".lstrip(".: ")
        inner: dict[Any, Place] = {}
        if kind == "object":
            places = zip(value, map(self.narrowed(value).member, value), strict=True)
            inner = {key: place for key, place in places if place.kinds}
        elif kind == "array":
            inner = {index: self.item(index) for index in range(len(value))}
        found = (place.misfit(value[key], f"{path}.{key}") for key, place in inner.items())
        return next(filter(None, found), None)

    def strays(self, value: Any) -> int | None:
        """How many members of the value have no name here, or `None` if it plainly does not fit."""
        options = self._of_kind(kind := kind_of(value))
        if kind == "object":
            return min(
                (
                    len(value.keys() - option["properties"]) if option.get("properties") else 0
                    for option in options
                    if _could_be(option, value)
                ),
                default=None,
            )
        if kind == "array" and options:
            counts = [self.item(index).strays(item) for index, item in enumerate(value)]
            return None if None in counts else sum(filter(None, counts))
        return 0 if options else None

    def outline(self) -> str:
        """What is expected here, in a few words."""
        words = []
        for option in self._options:
            tags = {key: _choices(part) for key, part in option.get("properties", {}).items()}
            needs = [f"`{key}`" for key in option.get("required", ()) if not tags.get(key)]
            needs += [f"`{key}` in {choices}" for key, choices in tags.items() if choices]
            kinds = " or ".join(sorted(_kinds(option)))
            words.append(f"{kinds} with {' and '.join(needs)}" if needs else kinds)
        return ", or ".join(words)

    def _of_kind(self, kind: str) -> list[Schema]:
        return [option for option in self._options if kind in _kinds(option)]

    def _expand(self, schema: Any, followed: tuple[str, ...]) -> list[Schema]:
        """The schema as a list of alternatives that have no references or combinations on top."""
        if not isinstance(schema, dict):
            return [{}] if schema else []
        options, parts = [schema], [[part] for part in schema.get("allOf", ())]
        parts += [schema[word] for word in ("anyOf", "oneOf") if word in schema]
        if (reference := schema.get("$ref")) and reference not in followed:
            followed += (reference,)
            parts.append([self._find(reference)])
        for choices in parts:
            more = [option for choice in choices for option in self._expand(choice, followed)]
            options = [_both(option, other) for option in options for other in more]
        return options

    def _find(self, reference: str) -> Any:
        node: Any = self._root if reference.startswith("#") else {}
        for step in reference.split("/")[1:]:
            step = step.replace("~1", "/").replace("~0", "~")
            node = node[int(step)] if isinstance(node, list) else node.get(step, {})
        return node


def _kinds(option: Schema) -> set[str]:
    if "type" in option:
        named = [option["type"]] if isinstance(option["type"], str) else option["type"]
        kinds = {"number" if kind == "integer" else kind for kind in named}
    else:
        kinds = set(map(kind_of, _choices(option))) or {"number", *_KINDS.values()}
    return kinds | {"null"} if option.get("nullable") else kinds


def _items(option: Schema) -> list[Any]:
    """The schemas of an array's first items, and last that of all the rest."""
    rest = option.get("items", True)
    return [*rest, True] if isinstance(rest, list) else [*option.get("prefixItems", ()), rest]


def _choices(schema: Any) -> list[Any]:
    if not isinstance(schema, dict):
        return []
    return [schema["const"]] if "const" in schema else list(schema.get("enum", ()))


def _could_be(option: Schema, value: dict[str, Any]) -> bool:
    """Whether an object has the members, and the tag, of this alternative."""
    return all(key in value for key in option.get("required", ())) and all(
        value.get(key) is None or value[key] in choices
        for key, schema in option.get("properties", {}).items()
        if (choices := _choices(schema))
    )


def _both(first: Schema, second: Schema) -> Schema:
    joined = {word: part for word, part in first.items() if word not in _COMBINING} | second
    joined["properties"] = first.get("properties", {}) | second.get("properties", {})
    joined["required"] = [*first.get("required", ()), *second.get("required", ())]
    return joined
