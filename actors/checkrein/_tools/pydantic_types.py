"""Parameters typed with pydantic. Only an annotation that needs it has it imported."""

from collections.abc import Callable
from functools import lru_cache, partial
from importlib import import_module
from typing import Annotated, Any, get_args, get_origin

import msgspec

from checkrein._tools.schemas import Place

_FIRST_LOOK = ("'function-before'", "'function-wrap'")


def is_model(kind: object) -> bool:
    return isinstance(kind, type) and hasattr(kind, "model_validate_json")


def is_field(value: object) -> bool:
    """Whether `Field(...)` made it."""
    return any(kind.__name__ == "FieldInfo" for kind in type(value).__mro__)


def is_pydantic(annotation: object) -> bool:
    """Whether any part of an annotation is one that only pydantic understands."""
    is_named = isinstance(annotation, type) or type(annotation).__name__ == "TypeAliasType"
    owner = annotation if is_named else type(annotation)
    return (
        hasattr(owner, "__pydantic_validator__")
        or owner.__module__.startswith(("pydantic", "annotated_types"))
        or any(map(is_pydantic, get_args(annotation)))
    )


def only_describe(notes: tuple[Any, ...]) -> bool:
    return all(is_field(note) and not note.metadata for note in filter(is_pydantic, notes))


def default_factory(annotation: object) -> Callable[[], object] | None:
    """What makes the default of an `Annotated[type, Field(...)]`, if it has one."""
    notes = get_args(annotation)[1:] if get_origin(annotation) is Annotated else ()
    for field in reversed(notes):
        if is_field(field) and not field.is_required():
            if getattr(field, "default_factory_takes_validated_data", False):
                raise TypeError("its default_factory must take no arguments")
            return partial(field.get_default, call_default_factory=True)
    return None


def boxed(annotation: object) -> Any:
    """A model whose `root` has this annotation."""
    pydantic = import_module("pydantic")
    try:
        return pydantic.RootModel[annotation]
    except pydantic.PydanticSchemaGenerationError as error:
        raise TypeError(f"{error.message.partition('. Set `')[0]}; make it a model") from None


def decode(kind: Any, value: object) -> Any:
    """Build a model strictly, so that a tool gets the values that hooks and approvers saw."""
    try:
        return _validate(kind, value, strict=True)
    except ValueError:
        if (place := _lenient_place(kind)) is None:
            raise
    # After a validator has had the first look, strict pydantic takes no JSON for a date or a tuple.
    # So pydantic may convert, but only from the kinds of value that its schema asks for.
    model = _validate(kind, value, strict=False)
    if misfit := place.misfit(value):
        raise ValueError(misfit)
    return model


@lru_cache(256)
def _lenient_place(kind: Any) -> Place | None:
    has_first_look = any(mark in str(kind.__pydantic_core_schema__) for mark in _FIRST_LOOK)
    return Place(kind.model_json_schema()) if has_first_look else None


def _validate(kind: Any, value: object, *, strict: bool) -> Any:
    try:
        return kind.model_validate_json(msgspec.json.encode(value), strict=strict)
    except import_module("pydantic").ValidationError as error:
        # Its own message quotes the input with the middle cut out, which redaction cannot match.
        problems = (
            f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}".removeprefix(": ")
            for problem in error.errors()
        )
        raise ValueError("; ".join(problems)) from None


def schema(kind: Any, definitions: dict[str, Any]) -> dict[str, Any]:
    """A model's schema, with its definitions moved to `definitions` under names not yet taken."""
    suffix = ""
    while True:
        result: dict[str, Any] = kind.model_json_schema(ref_template=f"#/$defs/{{model}}{suffix}")
        own = {name + suffix: body for name, body in result.pop("$defs", {}).items()}
        if all(definitions.get(name, body) == body for name, body in own.items()):
            definitions.update(own)
            result.pop("title", None)
            return result
        suffix += "_"
