"""The data in an object that JSON has no form for. No library is imported to recognise its own."""

import dataclasses
import enum
import io
import itertools
import math
import re
from collections import UserString
from collections.abc import Callable, Iterable, Iterator, Mapping, MappingView, Sequence, Set
from typing import Any

import msgspec

from checkrein._vocabulary import limits

_TO_LIST = ("to_dicts", "to_pylist", "tolist", "to_list")
_ADDRESS = re.compile(r" at 0x[0-9A-Fa-f]+")
_ELLIPSIS = re.compile(r"\.\.\.|…")


def plain(value: object) -> object:
    """An `enc_hook`, for values that are neither lazy nor large."""
    return form_of(value, {})


def form_of(value: Any, shown: dict[int, object]) -> object:
    """One step nearer to plain data. An iterator stands for work that is still to be done.

    `shown` gathers the objects that are given by their attributes, so that each is given once.
    """
    try:
        return _form(value, shown)
    except Exception:
        return _unshown(value)


def _form(value: Any, shown: dict[int, object]) -> object:
    kind = type(value)
    if hasattr(kind, "model_dump"):
        try:
            return value.model_dump(mode="json")
        except ValueError:  # a field holds what pydantic has no form for
            return value.model_dump()
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, str | UserString) or _is_unreadable_file(value):
        return str(value)
    if isinstance(value, io.StringIO | io.BytesIO):  # once written, it has nothing left to read
        return value.getvalue()
    if hasattr(kind, "raise_for_status") and isinstance(getattr(kind, "text", None), property):
        return {"status_code": value.status_code, "text": value.text}
    if isinstance(value, re.Pattern):  # its display, like that of a match, is cut without a mark
        return value.pattern
    if isinstance(value, re.Match):
        return {"match": value[0], "span": value.span(), "groups": value.groups()}
    if hasattr(kind, "itertext") and hasattr(kind, "attrib"):  # an element of XML
        parts = {"attributes": dict(value.attrib), "text": value.text, "children": list(value)}
        return {"tag": value.tag} | {k: v for k, v in (parts | {"tail": value.tail}).items() if v}
    if (table := _table(value)) is not value:
        return table
    if isinstance(value, int | float):
        return float(value) if isinstance(value, float) else int(value)
    if (fields := _fields(value)) is not None:
        return fields
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Sequence) and hasattr(kind, "keys"):
        return _database_row(value)
    if isinstance(value, Sequence | Set | MappingView):
        return list(value)  # type: ignore[arg-type]
    return value if isinstance(value, Iterator) else _by_display(value, shown)


def _is_unreadable_file(value: object) -> bool:
    return isinstance(value, io.IOBase) and (value.closed or not value.readable())


def _database_row(row: Any) -> object:
    """A join may give two columns one name. Each value stays beside its name, for redaction."""
    names, found = list(row.keys()), dict[str, object]()
    for name, value in zip(names, row, strict=True):
        if name in found:
            numbered = (f"{name}_{number}" for number in itertools.count(2))
            name = next(new for new in numbered if new not in found and new not in names)
        found[name] = value
    return found


def _fields(value: Any) -> dict[str, object] | None:
    if isinstance(value, msgspec.Struct):
        config = value.__struct_config__
        tag = {config.tag_field: config.tag} if config.tag_field else {}
        pairs = zip(value.__struct_encode_fields__, msgspec.structs.astuple(value), strict=True)
        return tag | {name: part for name, part in pairs if part is not msgspec.UNSET}
    if dataclasses.is_dataclass(type(value)):
        names = [field.name for field in dataclasses.fields(value)]
    elif hasattr(type(value), "__attrs_attrs__"):
        names = [field.name for field in value.__attrs_attrs__ if field.name[0] != "_"]
    else:
        return None
    return {name: getattr(value, name) for name in names if hasattr(value, name)}


def _table(value: Any) -> object:
    """Frames, series, arrays and their scalars. Anything else comes back as it is."""
    kind = type(value)
    if hasattr(kind, "collect_schema") and hasattr(kind, "collect"):  # a query, in Polars
        return value.collect()
    if hasattr(kind, "iloc") and hasattr(kind, "to_numpy"):
        return _pandas(value if value.ndim == 2 else value.to_frame(value.name or "value"))
    if kind is range:
        return _rows(len(value), 1, lambda start, end: list(value[start:end]))
    if hasattr(kind, "as_py"):
        return value.as_py()
    if (method := next((name for name in _TO_LIST if hasattr(kind, name)), None)) is None:
        return value
    if names := getattr(getattr(value, "dtype", None), "names", None):
        return {name: value[name] for name in names}
    shape = getattr(value, "shape", None)
    if shape == () or not (hasattr(kind, "__len__") and hasattr(kind, "__getitem__")):
        return str(value) if type(whole := _listed(value, method)) is kind else whole
    width = math.prod(shape[1:]) if shape else 1
    if method == "tolist" and width > limits.TABLE_CELLS // 2:
        return _rows(len(value), width, lambda start, end: [value[at] for at in range(start, end)])
    if len(value) * width <= limits.TABLE_CELLS:
        return _listed(value, method)
    return _rows(len(value), width, lambda start, end: _listed(value[start:end], method))


def _listed(array: Any, method: str) -> Any:
    if hasattr(array, "__array_interface__") and array.dtype.kind in "mM":
        array = array.astype(str)  # or NumPy would give a bare count of nanoseconds
    return getattr(array, method)()


def _pandas(frame: Any) -> object:
    index = frame.index
    is_counting = type(index).__name__ == "RangeIndex" and (index.start, index.step) == (0, 1)
    labels = [] if is_counting and index.name is None else [name or "index" for name in index.names]

    def read(start: int, end: int) -> list[Any]:
        part = frame.iloc[start:end]
        rows: list[Any] = part.astype(object).to_numpy().tolist()
        for row, label in zip(rows, part.index if labels else (), strict=False):
            row[:0] = label if len(labels) > 1 else [label]
        return rows

    columns = [*labels, *frame.columns]
    return {"columns": columns, "rows": _rows(len(frame), len(columns), read)}


def _rows(count: int, width: int, read: Callable[[int, int], list[Any]]) -> object:
    """Every row, or of a table far longer than a result can be, only both ends."""
    keep = max(limits.TABLE_CELLS // 2 // max(width, 1), 1)
    if count <= 2 * keep:
        return read(0, count)
    return {"length": count, "first": read(0, keep), "last": read(count - keep, count)}


def _by_display(value: Any, shown: dict[int, object]) -> object:
    """Its `str`, unless that gives only an address or abbreviates."""
    text = str(value)
    if isinstance(value, BaseException):
        return text or type(value).__name__
    is_address = bool(_ADDRESS.search(text))
    if isinstance(value, type) or not (is_address or _ELLIPSIS.search(text)):
        return text
    if id(value) in shown:
        return f"[the same {type(value).__name__} as above]"
    shown[id(value)] = value
    if hasattr(type(value), "to_dict"):
        return value.to_dict()
    if isinstance(value, Iterable):
        return _later(value)
    return _attributes(value) or (_unshown(value) if is_address else text)


def _later(items: Iterable[object]) -> Iterator[object]:
    yield from items


def _attributes(value: object) -> dict[str, object]:
    """The public ones, and the properties that stand for private ones. Others are only named."""
    slots = [
        name
        for owner in type(value).__mro__
        for name, member in vars(owner).items()
        if type(member).__name__ == "member_descriptor"
        and name != "__dict__"
        and hasattr(value, name)
    ]
    found, private = {}, []
    for name in [*getattr(value, "__dict__", ()), *slots]:
        public = name.lstrip("_")
        if public == name or isinstance(getattr(type(value), public, None), property):
            found[public] = getattr(value, public)
        else:
            private.append(name)
    return found | {"[not shown]": private} if found and private else found


def _unshown(value: object) -> str:
    return f"<{type(value).__name__} that cannot be shown>"
