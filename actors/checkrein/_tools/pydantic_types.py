"""Parameters typed with pydantic. It is never imported: whoever uses it has loaded it already."""

import sys
from typing import Any, get_args

import msgspec


def is_model(kind: object) -> bool:
    return isinstance(kind, type) and hasattr(kind, "model_validate_json")


def is_pydantic(annotation: object) -> bool:
    """Whether any part of an annotation is one that only pydantic understands."""
    owner = annotation if isinstance(annotation, type) else type(annotation)
    return (
        hasattr(owner, "__pydantic_validator__")
        or owner.__module__.startswith(("pydantic", "annotated_types"))
        or any(map(is_pydantic, get_args(annotation)))
    )


def boxed(annotation: object) -> Any:
    """A model whose `root` has this annotation."""
    return sys.modules["pydantic"].RootModel[annotation]


def decode(kind: Any, value: object) -> Any:
    """Build a model strictly, so that a tool gets the values that hooks and approvers saw."""
    if not is_model(kind):
        if isinstance(value, kind):
            return value
        raise TypeError(f"Expected `{kind.__name__}`")
    try:
        return kind.model_validate_json(msgspec.json.encode(value), strict=True)
    except sys.modules["pydantic"].ValidationError as error:
        # Its own message quotes the input with the middle cut out, which redaction cannot match.
        problems = (
            f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}".removeprefix(": ")
            for problem in error.errors()
        )
        raise ValueError("; ".join(problems)) from None


def schema(kind: Any, definitions: dict[str, Any]) -> dict[str, Any]:
    """A model's schema, with its definitions moved to `definitions` under names not yet taken."""
    if not is_model(kind):
        raise NotImplementedError
    suffix = ""
    while True:
        result: dict[str, Any] = kind.model_json_schema(ref_template=f"#/$defs/{{model}}{suffix}")
        own = {name + suffix: body for name, body in result.pop("$defs", {}).items()}
        if all(definitions.get(name, body) == body for name, body in own.items()):
            definitions.update(own)
            result.pop("title", None)
            return result
        suffix += "_"
