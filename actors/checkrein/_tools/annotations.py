"""Annotations as people write them, translated into ones that msgspec can decode and describe.

Where it cannot do so itself, as for a union of dataclasses, it is given a `StandIn`, and calls
back to `decode` and to `Translation.schema` for that part.
"""

import dataclasses
import enum
import inspect
import re
from collections.abc import Callable, Iterable
from datetime import datetime, time
from functools import partial
from types import UnionType
from typing import (
    Annotated,
    Any,
    Generic,
    Literal,
    NewType,
    Union,
    get_args,
    get_origin,
    get_type_hints,
)

import msgspec
from msgspec import UNSET, Meta
from msgspec.structs import asdict

from checkrein._tools import pydantic_types, refusals, text_types
from checkrein._tools.schemas import Place, Schema

REQUIRED: Any = inspect.Parameter.empty
_FORMATS = {datetime: "date-time", time: "time"}


class StandIn(type):
    """A type whose values `build` makes. Its schema is its `model`'s, or any of its `parts`'."""

    build: Callable[[Any], object]
    model: Any = None
    parts: tuple[Any, ...] = ()
    places: tuple[Place, ...] = ()
    """What each part looks like in JSON."""

    def __instancecheck__(cls, value: object) -> bool:
        return True


def decode(kind: Any, value: object) -> Any:
    """The `dec_hook` for translated annotations."""
    if isinstance(kind, StandIn):
        return kind.build(value)
    if pydantic_types.is_model(kind):
        return pydantic_types.decode(kind, value)
    if text_types.schema(kind):
        return text_types.decode(kind, value)
    if isinstance(value, kind):
        return value
    raise TypeError(f"Expected `{kind.__name__}`")


class Translation:
    """The annotations of one function."""

    def __init__(self) -> None:
        self.has_patterns = False
        self._named: dict[object, Any] = {}
        self._composed: list[StandIn] = []

    def field(self, name: str, annotation: Any, default: Any) -> tuple[Any, ...]:
        """A field for `msgspec.defstruct`."""
        if pydantic_types.is_field(default):
            annotation, default = Annotated[annotation, default], REQUIRED
        refusals.check_default(default)
        kind = self._translate(annotation)
        if default is REQUIRED:
            if factory := pydantic_types.default_factory(annotation):
                return name, kind, msgspec.field(default_factory=factory)
            refusals.check_fillable(annotation)
            return name, kind
        if _is_plain(default):
            return name, kind, default
        return name, kind, msgspec.field(default_factory=lambda: default)

    def schema(self, arguments: type[msgspec.Struct]) -> Schema:
        kinds = [arguments, *(part for stand_in in self._composed for part in stand_in.parts)]
        # Twice: pydantic's definitions must keep clear of the names that msgspec takes.
        definitions: Schema = dict.fromkeys(_components(kinds, {})[1])
        schemas, named = _components(kinds, definitions)
        definitions = _filled(definitions | named, schemas)
        schema: Schema = definitions.pop("_Arguments")
        del schema["title"]
        root = schema | {"$defs": definitions} if definitions else schema
        for stand_in in self._composed:
            own = [_filled(schemas[kinds.index(part)], schemas) for part in stand_in.parts]
            stand_in.places = tuple(Place(root, [each]) for each in own)
            refusals.check_distinct(own, definitions)
        return root

    def _translate(self, kind: Any) -> Any:
        """That very annotation, if it will do as it is."""
        refusals.check_annotation(kind)
        origin, parts = get_origin(kind), get_args(kind)
        if origin is Annotated:
            return self._annotated(kind, parts[0], parts[1:])
        if pydantic_types.is_pydantic(kind):
            return _by_pydantic(kind)
        if origin in (Union, UnionType):
            return self._union(kind, parts)
        if origin is Iterable or kind is Iterable:
            return self._translate(list[parts or Any])  # type: ignore[misc]
        if origin is Literal:
            return self._literal(kind, parts)
        if re.Pattern in (kind, origin):
            self.has_patterns = True
        if origin is not None:
            return kind if origin in (type, Callable) else self._generic(kind, origin, parts)
        if kind is datetime or kind is time:  # unless it must have a zone, msgspec names no format
            return Annotated[kind, Meta(extra_json_schema={"format": _FORMATS[kind]})]
        if kind is object:
            return Any
        if isinstance(kind, NewType) or type(kind).__name__ == "TypeAliasType":
            return self._once(kind, self._alias)
        return self._once(kind, self._record) if isinstance(kind, type) else kind

    def _annotated(self, whole: Any, kind: Any, notes: tuple[Any, ...]) -> Any:
        described = [Meta(description=note) if isinstance(note, str) else note for note in notes]
        if not pydantic_types.is_pydantic(whole):
            inner = self._translate(kind)
            return whole if (inner, *described) == (kind, *notes) else Annotated[inner, *described]
        try:
            inner = _by_pydantic(whole)
        except Exception:  # pydantic is not needed for a `Field` that only describes
            if pydantic_types.is_pydantic(kind) or not pydantic_types.only_describe(notes):
                raise
            inner = self._translate(kind)
        about = [text for note in described if (text := getattr(note, "description", None))]
        return Annotated[inner, Meta(description=about[-1])] if about else inner

    def _generic(self, kind: Any, origin: Any, parts: tuple[Any, ...]) -> Any:
        inner = tuple(map(self._translate, parts))
        return kind if inner == parts else origin[inner if len(inner) > 1 else inner[0]]

    def _literal(self, kind: Any, choices: tuple[Any, ...]) -> Any:
        members = {choice.value: choice for choice in choices if isinstance(choice, enum.Enum)}
        if not members:
            return kind
        values: Any = Literal[*(getattr(choice, "value", choice) for choice in choices)]
        stand_in = StandIn("Literal", (), {})
        stand_in.build = lambda value: members.get(choice := _convert(values, value), choice)
        return self._compose(stand_in, (values,))

    def _union(self, kind: Any, parts: tuple[Any, ...]) -> Any:
        inner = tuple(map(self._translate, parts))
        try:
            msgspec.json.Decoder(union := kind if inner == parts else Union[inner])  # noqa: UP007
        except TypeError:
            union = self._compose(StandIn("Union", (), {}), inner)
            union.build = partial(_choose, union)
        return union

    def _once(self, kind: Any, translate: Callable[[Any, StandIn], Any]) -> Any:
        """A type that contains itself meets its own stand-in there."""
        if kind not in self._named:
            stand_in = self._named[kind] = StandIn(kind.__name__, (), {})
            self._named[kind] = translate(kind, stand_in)
        return self._named[kind]

    def _alias(self, alias: Any, stand_in: StandIn) -> Any:
        meant = alias.__supertype__ if isinstance(alias, NewType) else alias.__value__
        if (inner := self._translate(meant)) is meant:
            return meant
        stand_in.build = partial(_convert, inner)
        return self._compose(stand_in, (inner,))

    def _record(self, kind: Any, stand_in: StandIn) -> Any:
        """A class with fields that need translating is decoded as a struct, and then called."""
        try:
            members = _members(kind)
        except NameError:
            return kind
        fields = [self.field(*member) for member in members]
        if is_array := issubclass(kind, tuple):  # nothing else would tell a model what goes where
            fields = [(name, Annotated[it, Meta(title=name)], *rest) for name, it, *rest in fields]
        if all(field[1] is member[1] for field, member in zip(fields, members, strict=True)):
            return kind
        doc = "" if (kind.__doc__ or "").startswith(f"{kind.__name__}(") else kind.__doc__
        struct = msgspec.defstruct(
            kind.__name__,
            fields,
            module=kind.__module__,
            namespace={"__doc__": doc},
            kw_only=not is_array,
            array_like=is_array,
            forbid_unknown_fields=is_array,
        )
        stand_in.build = lambda value: kind(
            **{name: it for name, it in asdict(_convert(struct, value)).items() if it is not UNSET}
        )
        return self._compose(stand_in, (struct,))

    def _compose(self, stand_in: StandIn, parts: tuple[Any, ...]) -> Any:
        stand_in.parts = parts
        self._composed.append(stand_in)
        return stand_in


def _members(kind: Any) -> list[tuple[str, Any, Any]]:
    """The name, annotation and default of each field, if calling the class just sets those."""
    if Generic in kind.__mro__:
        return []
    if hasattr(kind, "__required_keys__"):
        hints = get_type_hints(kind, include_extras=True)
        required = dict.fromkeys(kind.__required_keys__, REQUIRED)
        keys = [(name, *_key_of(hint, required.get(name, UNSET))) for name, hint in hints.items()]
        return keys if all(map(str.isidentifier, hints)) else []
    if dataclasses.is_dataclass(kind):
        names = [field.name for field in dataclasses.fields(kind)]
    elif hasattr(kind, "__attrs_attrs__"):
        names = [field.name for field in kind.__attrs_attrs__ if field.converter is None]
    else:
        names = list(getattr(kind, "_fields", ())) if issubclass(kind, tuple) else []
    if (init := getattr(kind.__init__, "__code__", None)) and not init.co_filename.startswith("<"):
        return []  # it was not generated, so it may do anything
    if not names or set(names) != set(parameters := inspect.signature(kind).parameters):
        return []
    hints = get_type_hints(kind, include_extras=True)
    return [(name, hints.get(name, Any), _shown(parameters[name].default)) for name in names]


def _key_of(hint: Any, default: Any) -> tuple[Any, Any]:
    """The annotation of a key without marks such as `NotRequired`, and its default."""
    origin, parts = get_origin(hint), get_args(hint)
    mark = getattr(origin, "_name", "")
    if origin is not Annotated and mark not in ("Required", "NotRequired", "ReadOnly"):
        return hint, default
    inner, default = _key_of(
        parts[0], {"Required": REQUIRED, "NotRequired": UNSET}.get(mark, default)
    )
    return Annotated[inner, *parts[1:]] if origin is Annotated else inner, default


def _shown(default: Any) -> Any:
    """A default that is more than a plain value is left for the class to supply."""
    if type(default).__name__ == "_Nothing":  # how attrs marks a factory
        return UNSET
    is_kept = default is REQUIRED or pydantic_types.is_field(default) or _is_plain(default)
    return default if is_kept else UNSET


def _is_plain(default: object) -> bool:
    value = default.value if isinstance(default, enum.Enum) else default
    return default is UNSET or isinstance(value, str | int | float | None)


def _by_pydantic(annotation: Any) -> StandIn:
    stand_in = StandIn("Pydantic", (), {})
    model = stand_in.model = pydantic_types.boxed(annotation)
    stand_in.build = lambda value: pydantic_types.decode(model, value).root
    return stand_in


def _convert(kind: Any, value: object) -> Any:
    try:
        return msgspec.convert(value, kind, str_keys=True, dec_hook=decode)
    except msgspec.ValidationError as error:
        raise ValueError(str(error)) from None  # so that msgspec adds the outer part of the path


def _choose(union: StandIn, value: object) -> object:
    """The first member that takes the value, of those that would ignore the least of it."""
    losses = [place.strays(value) for place in union.places]
    fitting = sorted((loss, at) for at, loss in enumerate(losses) if loss is not None)
    errors = []
    for _, at in fitting:
        try:
            return _convert(union.parts[at], value)
        except ValueError as error:
            errors.append(error)
    expected = ", or ".join(dict.fromkeys(place.outline() for place in union.places))
    raise errors[0] if errors else ValueError(f"Expected {expected}")


def _components(kinds: list[Any], definitions: Schema) -> tuple[tuple[Schema, ...], Schema]:
    unknown = []

    def describe(kind: Any) -> Schema:
        if isinstance(kind, StandIn) and kind.parts:
            return {"$parts": [kinds.index(part) for part in kind.parts]}
        if pydantic_types.is_model(model := kind.model if isinstance(kind, StandIn) else kind):
            return pydantic_types.schema(model, definitions)
        if schema := text_types.schema(kind):
            return schema
        unknown.append(kind)
        raise NotImplementedError

    try:
        return msgspec.json.schema_components(kinds, schema_hook=describe)
    except TypeError as error:
        if "schema_hook" not in str(error):
            raise
        raise refusals.unknown_type(unknown[-1]) from None


def _filled(node: Any, schemas: tuple[Schema, ...]) -> Any:
    """The schema with that of its parts in the place of each stand-in."""
    if isinstance(node, list):
        return [_filled(item, schemas) for item in node]
    if not isinstance(node, dict):
        return node
    rest = {key: _filled(item, schemas) for key, item in node.items() if key != "$parts"}
    parts = [_filled(schemas[at], schemas) for at in node.get("$parts", ())]
    return (parts[0] if len(parts) == 1 else {"anyOf": parts} if parts else {}) | rest
