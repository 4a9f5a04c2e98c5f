"""Everything that users may rely on is listed in public_surface.txt, so that a change shows.

After a change that you mean, rewrite the listing with
`PYTHONPATH=tests python -m project.test_public_surface`.
"""

import dataclasses
import enum
import inspect
import pkgutil
import re
from collections.abc import Iterator
from importlib import import_module
from inspect import Parameter
from types import ModuleType, NoneType, UnionType
from typing import (
    Annotated,
    Any,
    ForwardRef,
    Literal,
    Union,
    Unpack,
    get_args,
    get_origin,
    get_overloads,
    get_type_hints,
)

import msgspec
import typer
from starlette.testclient import TestClient

from checkrein import Agent
from checkrein.stores import MemoryStore
from checkrein.testing import ScriptedModel
from checkrein_adapters.cli._app import app
from checkrein_adapters.service import Identity, Service
from support.paths import TESTS

LISTING = TESTS / "public_surface.txt"
SPECIAL_METHODS = {"__call__", "__enter__", "__aenter__", "__iter__", "__aiter__", "__len__"}


class Text(str):
    """Stands in a signature without quotes."""

    __repr__ = str.__str__


def is_ours(thing: object) -> bool:
    return getattr(thing, "__module__", "").startswith("checkrein")


def spell_type(kind: Any) -> str:
    """Python's own spelling differs between versions, and names private modules."""
    origin, parts = get_origin(kind), get_args(kind)
    if isinstance(kind, str | ForwardRef):
        return getattr(kind, "__forward_arg__", kind)
    if isinstance(kind, list):
        return f"[{', '.join(map(spell_type, kind))}]"
    if isinstance(kind, dataclasses.InitVar):
        return spell_type(kind.type)
    if origin is Unpack:
        options = sorted(inspect.get_annotations(parts[0]).items())
        return f"{{{', '.join(f'{name}: {spell_type(hint)}' for name, hint in options)}}}"
    if origin is Annotated:
        return spell_type(parts[0])
    if origin in (Union, UnionType):
        return " | ".join(map(spell_type, sorted(parts, key=lambda part: part is NoneType)))
    if origin is Literal:
        return f"Literal[{', '.join(map(repr, parts))}]"
    if origin is not None and parts:
        return f"{spell_type(origin)}[{', '.join(map(spell_type, parts))}]"
    if kind in (None, NoneType, ...):
        return "..." if kind is ... else "None"
    return getattr(kind, "__name__", None) or repr(kind)


def spell_value(value: object) -> str:
    if isinstance(value, enum.Enum):
        return repr(value.value)
    if callable(value):
        return getattr(value, "__name__", type(value).__name__)
    if isinstance(value, frozenset | set):
        return repr(sorted(value))
    return "..." if repr(value).startswith("<") else repr(value)


def struct_signature(kind: type[msgspec.Struct]) -> inspect.Signature:
    """msgspec's own fails on an annotation that only a type checker can resolve."""
    hints = {n: h for base in kind.__mro__[::-1] for n, h in inspect.get_annotations(base).items()}
    defaults = dict(zip(kind.__struct_fields__[::-1], kind.__struct_defaults__[::-1], strict=False))
    parameters = []
    for name in kind.__struct_fields__:
        way = (
            Parameter.POSITIONAL_OR_KEYWORD
            if name in kind.__match_args__
            else Parameter.KEYWORD_ONLY
        )
        default = defaults.get(name, msgspec.NODEFAULT)
        default = Parameter.empty if default is msgspec.NODEFAULT else default
        parameters.append(Parameter(name, way, default=default, annotation=hints[name]))
    return inspect.Signature(parameters)


def spell_signature(function: Any) -> str:
    def spelt(spell: Any, thing: object) -> object:
        return thing if thing is Parameter.empty else Text(spell(thing))

    is_struct = hasattr(function, "__struct_fields__")
    signature = struct_signature(function) if is_struct else inspect.signature(function)
    parameters = [
        p.replace(annotation=spelt(spell_type, p.annotation), default=spelt(spell_value, p.default))
        for p in signature.parameters.values()
        if p.name not in ("self", "cls") and not p.name.startswith("_")
    ]
    result = signature.empty if inspect.isclass(function) else signature.return_annotation
    return str(inspect.Signature(parameters, return_annotation=spelt(spell_type, result)))


def describe_function(name: str, function: Any) -> str:
    function = (get_overloads(function) or [function])[-1]
    prefix = "abstract " * getattr(function, "__isabstractmethod__", False)
    prefix += "async " * inspect.iscoroutinefunction(function)
    return f"{prefix}def {name}{spell_signature(function)}"


def describe_members(kind: type) -> Iterator[str]:
    """What it adds to its public bases."""
    inherited = {name for base in kind.__mro__[1:] if base in EXPORTED for name in vars(base)}
    owners = [kind] + [b for b in kind.__mro__[1:] if is_ours(b) and b not in EXPORTED]
    fields = getattr(kind, "__struct_fields__", ())
    if dataclasses.is_dataclass(kind):
        fields = list(kind.__dataclass_fields__)
    lines: dict[str, str] = {}
    for owner in reversed(owners):
        for name, member in vars(owner).items():
            if isinstance(member, property):
                returns = inspect.signature(member.fget).return_annotation
                lines[name] = f"{name}: {spell_type(returns)}"
            elif inspect.isfunction(member) or isinstance(member, classmethod | staticmethod):
                lines[name] = describe_function(name, getattr(member, "__func__", member))
            else:
                lines[name] = name
        for name, annotation in inspect.get_annotations(owner).items():
            lines[name] = f"{name}: {spell_type(annotation)}"
        if inspect.isfunction(vars(owner).get("__init__")) and not fields:
            for name in re.findall(r"\bself\.(\w+)(?=[,:]| =)", inspect.getsource(owner.__init__)):
                lines.setdefault(name, name)
    for name, line in sorted(lines.items()):
        if name not in {*fields, *inherited} and (
            not name.startswith("_") or name in SPECIAL_METHODS
        ):
            yield line


def describe_class(name: str, kind: type) -> Iterator[str]:
    if issubclass(kind, enum.Enum):
        yield f"enum {name}"
        yield from (f"    {member.name} = {member.value!r}" for member in kind)
        return
    is_struct = issubclass(kind, msgspec.Struct)
    built = is_struct or inspect.isfunction(kind.__init__)
    heading = f"{'struct' if is_struct else 'class'} {name}{spell_signature(kind) if built else ''}"
    for base in kind.__mro__[1:]:
        if base in EXPORTED or (base.__module__ == "builtins" and base is not object):
            heading += f" extends {base.__name__}"
            break
    if is_struct and kind.__struct_config__.tag:
        heading += f" tagged {kind.__struct_config__.tag!r}"
    yield heading
    yield from (f"    {line}" for line in describe_members(kind))


def public_modules(*names: str) -> Iterator[ModuleType]:
    for name in names or ("checkrein", "checkrein_adapters"):
        module = import_module(name)
        yield module
        for child in pkgutil.iter_modules(getattr(module, "__path__", [])):
            if not child.name.startswith("_"):
                yield from public_modules(f"{name}.{child.name}")


MODULES = list(public_modules())
EXPORTED = [getattr(module, name) for module in MODULES for name in module.__all__]


def describe_module(module: ModuleType) -> Iterator[str]:
    for name in sorted(module.__all__):
        thing = getattr(module, name)
        if inspect.ismodule(thing):
            yield f"module {name}"
        elif get_origin(thing) is not None:
            yield f"type {name} = {spell_type(thing)}"
        elif inspect.isclass(thing):
            yield from describe_class(name, thing)
        elif inspect.isfunction(thing):
            yield describe_function(name, thing)
        else:
            yield f"{name}: {type(thing).__name__}"


def choices_of(kind: Any) -> list[str]:
    if isinstance(kind, enum.EnumType):
        return [member.value for member in kind]
    if get_origin(kind) is Literal:
        return list(get_args(kind))
    return [choice for part in get_args(kind) for choice in choices_of(part)]


def describe_command(command: Any, name: str = "checkrein") -> Iterator[str]:
    yield name
    hints = get_type_hints(inspect.unwrap(command.callback))
    for parameter in command.params:
        is_option = parameter.param_type_name == "option"
        line = " ".join(parameter.opts + parameter.secondary_opts)
        line = line if is_option else parameter.metavar or line.upper()
        if choices := choices_of(hints[parameter.name]):
            line += f" {{{','.join(choices)}}}"
        elif is_option and not parameter.is_flag:
            line += " VALUE"
        line += " (repeatable)" * (parameter.multiple or parameter.nargs == -1)
        line += " (required)" * parameter.required
        if parameter.default is not None and parameter.default is not False:
            line += f" = {spell_value(parameter.default)}"
        yield f"    {line}" + (f" ${parameter.envvar}" if parameter.envvar else "")
    for word, child in sorted(getattr(command, "commands", {}).items()):
        yield from describe_command(child, f"{name} {word}")


def describe_routes() -> Iterator[str]:
    service = Service(
        [Agent("a", model=ScriptedModel(["Hello"]))],
        store=MemoryStore(),
        authenticate=lambda request: Identity("a", roles=["operate"]),
    )
    with TestClient(service) as client:
        document = client.get("/openapi.json").json()
    for path, methods in sorted(document["paths"].items()):
        for method, operation in sorted(methods.items()):
            takes = [p["name"] for p in operation.get("parameters", []) if p["in"] != "path"]
            yield f"{method.upper()} {path}" + (f" ({', '.join(takes)})" if takes else "")
    for name, schema in sorted(document["components"]["schemas"].items()):
        if "properties" in schema:
            yield f"{name} {{{', '.join(schema['properties'])}}}"


def surface() -> str:
    parts = {module.__name__: describe_module(module) for module in MODULES}
    parts["The command line"] = describe_command(typer.main.get_command(app))
    parts["HTTP routes and bodies"] = describe_routes()
    return "\n".join("\n".join([f"# {title}", *lines, ""]) for title, lines in parts.items())


def test_the_surface_is_as_listed():
    assert surface() == LISTING.read_text(), __doc__


if __name__ == "__main__":
    LISTING.write_text(surface())
