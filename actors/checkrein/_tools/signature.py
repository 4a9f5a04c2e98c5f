"""A function's parameters as a JSON Schema, and JSON arguments as its parameters."""

import inspect
import json
import sys
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from functools import partial
from hashlib import blake2b
from types import SimpleNamespace, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

import msgspec
from msgspec.structs import asdict

from checkrein._tools.annotations import Translation, decode
from checkrein._tools.canonical import canonical, encode_sorted
from checkrein._tools.forms import plain
from checkrein._tools.refusals import explained
from checkrein._vocabulary.context import Context

_Parameter = inspect.Parameter
_BUILTINS = (str, int, float, bool, type(None), list, dict, Any, Union, UnionType)


def underlying(function: Callable[..., Any]) -> Any:
    """What is left after taking off partials and decorators: it has the name and docstring."""
    inner = inspect.unwrap(function)
    return underlying(inner.func) if isinstance(inner, partial) else inner


def origin(function: Callable[..., Any]) -> object:
    """What every closure, bound method and partial of one function has in common."""
    target = underlying(function)
    return getattr(target, "__code__", type(target))


def is_async(function: Callable[..., Any]) -> bool:
    while isinstance(function, partial):
        function = function.func
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(
        type(function).__call__
    )


class Signature:
    """Describes and decodes the arguments of one function."""

    def __init__(
        self, tool: str, function: Callable[..., Any], about: dict[str, str], *, skip_self: bool
    ) -> None:
        self.context: str | None = None
        self._hash = blake2b(tool.encode(), digest_size=16)
        self._positional: list[str] = []
        fields, translation = [], Translation()
        for parameter in _open_parameters(function)[skip_self:]:
            try:
                field = self._field(parameter, function, translation)
            except Exception as error:
                where = f"Tool {tool!r} cannot describe its parameter {parameter.name!r}"
                raise TypeError(f"{where}: {explained(error)}") from error
            if field is not None:
                fields.append(field)
        arguments = _struct(fields)
        self._decode = msgspec.json.Decoder(arguments, dec_hook=decode).decode
        self.schema = translation.schema(arguments)
        self._spell = partial(canonical, whole_patterns=translation.has_patterns)
        self.is_plain = all(_is_builtin(field) for field in fields)
        """Decoding runs no code of the user's."""
        self._has_one_spelling = self.is_plain and all(
            field[1] in (str, int, bool) and float not in map(type, field[2:]) for field in fields
        )
        for name, schema in self.schema["properties"].items():
            if about.get(name):
                schema.setdefault("description", about[name])

    def _field(
        self, parameter: _Parameter, function: Callable[..., Any], translation: Translation
    ) -> Any:
        """The struct field for a parameter, or `None` if it takes the context."""
        name, default = parameter.name, parameter.default
        if parameter.kind in (_Parameter.VAR_POSITIONAL, _Parameter.VAR_KEYWORD):
            raise TypeError("*args and **kwargs have no schema; name each parameter")
        if parameter.annotation is _Parameter.empty:
            kind = "checkrein.Context" if name in ("ctx", "context") else "str"
            raise TypeError(f"it has no type annotation; write one, as in `{name}: {kind}`")
        if parameter.kind is _Parameter.POSITIONAL_ONLY:
            self._positional.append(name)
        annotation = _resolve(parameter.annotation, function)
        if _is_context(annotation):
            if self.context is not None:
                raise TypeError(f"{self.context!r} takes the Context already")
            self.context = name
            return None
        field = translation.field(name, annotation, default)
        translation.schema(_struct([field]))  # on its own, so that a failure names this parameter
        return field

    def fingerprint(self, arguments: str, *, careful: bool = False) -> str:
        """Validate the arguments, and hash them so that every spelling of one call agrees."""
        if self._has_one_spelling:
            try:
                return _digest(self._hash, encode_sorted(self._decode(arguments)))
            except msgspec.ValidationError:
                pass
        spelling = self._spell(self._values(arguments))
        if careful and spelling != self._spell(self._values(arguments)):  # a default like uuid4()
            spelling = canonical(json.loads(arguments))
        return _digest(self._hash, spelling)

    def _values(self, arguments: str) -> dict[str, Any]:
        """Raises `msgspec.ValidationError`."""
        try:
            values = asdict(self._decode(arguments))
        except msgspec.ValidationError as error:
            try:  # JSON Schema counts 2.0 as an integer
                values = asdict(self._decode(json.dumps(json.loads(arguments, parse_float=_whole))))
            except (msgspec.DecodeError, ValueError):
                raise _one_path(error) from None
        return values

    def with_defaults(self, arguments: str) -> dict[str, Any]:
        """What the function would get, as JSON values but for decimals."""
        values: dict[str, Any] = msgspec.to_builtins(
            self._values(arguments), builtin_types=(Decimal,), enc_hook=plain
        )
        return values

    def bind(self, arguments: str, context: object) -> tuple[list[Any], dict[str, Any]]:
        """Fresh positional and keyword arguments for the function."""
        values = self._values(arguments)
        if self.context is not None:
            values[self.context] = context
        return [values.pop(name) for name in self._positional] if self._positional else [], values


class GivenSchema:
    """Stands in for a `Signature` where the schema is given, and the function takes a dict."""

    context = "ctx"
    is_plain = False

    def __init__(
        self, tool: str, schema: dict[str, Any], validate: Callable[[dict[str, Any]], object]
    ) -> None:
        self._hash, self._validate = blake2b(tool.encode(), digest_size=16), validate
        self.schema: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(schema), type=dict)

    def fingerprint(self, arguments: str, *, careful: bool = False) -> str:
        self._validate(msgspec.json.decode(arguments))
        return _digest(self._hash, canonical(msgspec.json.decode(arguments)))

    def with_defaults(self, arguments: str) -> dict[str, Any]:
        parts = self.schema.get("properties", {}).items()
        defaults = {k: v["default"] for k, v in parts if isinstance(v, dict) and "default" in v}
        return defaults | msgspec.json.decode(arguments, type=dict)

    def bind(self, arguments: str, context: object) -> tuple[list[Any], dict[str, Any]]:
        return [msgspec.json.decode(arguments), context], {}


def _digest(of_name: blake2b, spelling: bytes) -> str:
    whole = of_name.copy()
    whole.update(spelling)
    return whole.hexdigest()


def _open_parameters(function: Callable[..., Any]) -> list[_Parameter]:
    """The parameters left to the model: what a partial has bound, it cannot override."""
    bound: set[str] = set()
    inner = inspect.unwrap(function)
    while isinstance(inner, partial):
        bound.update(inner.keywords)
        inner = inspect.unwrap(inner.func)
    return [p for p in inspect.signature(function).parameters.values() if p.name not in bound]


def _resolve(annotation: object, function: Callable[..., Any]) -> Any:
    """Evaluate one annotation, so that no other (such as the return type) can get in the way."""
    target = underlying(function)
    if not inspect.isroutine(target) and not inspect.isclass(target):
        target = inspect.unwrap(type(target).__call__)
    names = getattr(target, "__globals__", None) or vars(sys.modules[target.__module__])
    nearby: dict[str, Any] = {}
    with suppress(TypeError, ValueError):
        nearby.update(inspect.getclosurevars(target).nonlocals)
    holder = SimpleNamespace(__annotations__={"it": annotation})
    return get_type_hints(holder, names, nearby, include_extras=True)["it"]


def _is_context(annotation: object) -> bool:
    origin = get_origin(annotation)
    if origin in (Union, UnionType, Annotated):
        return any(map(_is_context, get_args(annotation)))
    return annotation is Context or origin is Context


def _is_builtin(field: Any) -> bool:
    def visit(kind: Any) -> bool:
        origin, parts = get_origin(kind), get_args(kind)
        if origin is Literal:
            return all(type(part) in _BUILTINS for part in parts)
        if origin is Annotated:
            return visit(parts[0])
        return (origin or kind) in _BUILTINS and all(map(visit, parts))

    return visit(field[1]) and all(type(default) in _BUILTINS for default in field[2:])


def _struct(fields: list[Any]) -> type[msgspec.Struct]:
    return msgspec.defstruct("_Arguments", fields, kw_only=True, forbid_unknown_fields=True)


def _one_path(error: Exception) -> msgspec.ValidationError:
    """A part that is decoded on its own gives its own piece of the path, innermost first."""
    text, *paths = str(error).split(" - at `$")
    path = "".join(piece.removesuffix("`") for piece in reversed(paths))
    return msgspec.ValidationError(f"{text} - at `${path}`" if paths else text)


def _whole(text: str) -> float:
    number = float(text)
    return int(number) if number.is_integer() and abs(number) < 2**53 else number
