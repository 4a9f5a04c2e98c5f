"""Any Python value as JSON text, written in short steps. Whatever is left out, the text says so."""

import concurrent.futures
import inspect
import math
import re
from collections import OrderedDict, deque
from collections.abc import AsyncIterable, Callable, Generator, Iterable, Iterator
from decimal import Decimal
from itertools import islice
from typing import Any

import msgspec

from checkrein._tools.forms import form_of, plain
from checkrein._vocabulary import limits
from checkrein._vocabulary.conversation import Document, Image

Pieces = list[Any]
"""Text, and further `Pieces` where something is still to be written."""
Steps = Generator[None, None, None]

_encode = msgspec.json.Encoder().encode
_encode_key = msgspec.json.Encoder(enc_hook=plain).encode
_pack = msgspec.msgpack.Encoder().encode
_SCALARS = frozenset((str, int, float, bool, type(None)))
_ARRAYS = (list, tuple, set, frozenset)
_NOT_FINITE = re.compile(rb"\xcb[\x7f\xff][\xf0-\xff]").search
"""JSON has NaN and infinity as `null`, like `None`. MessagePack has them as these bytes."""
_AWAITED = (AsyncIterable, concurrent.futures.Future)
_AT_ONCE = 20_000
"""About how many values are encoded in one step."""
_DEPTH = 100
_INTEGER_BITS = 100_000
"""Writing an integer takes quadratic time."""


def as_json(value: object) -> str | None:
    """The text of plain data that is not large, or `None`. It runs no lazy work."""
    try:
        if type(value) is dict and len(value) < 64:  # the commonest result, so it is spared a call
            for part in value.values():
                if type(part) not in _SCALARS and _size(part, 3) > _AT_ONCE:
                    return None
        elif type(value) not in _SCALARS and _size(value, 4) > _AT_ONCE:
            return None
        text = _encode(value).decode()
        if "null" in text and _NOT_FINITE(_pack(value)):
            return None
    except Exception:
        return None
    return None if '{"data":"' in text else text  # it may be an Image or a Document


def _size(value: Any, depth: int) -> int:
    """A guess at how many values it holds. A long container is judged by its first."""
    parts: Any
    if type(value) is dict:
        parts, few = value.values(), 64
    elif isinstance(value, _ARRAYS):
        parts, few = value, 8
    elif isinstance(value, dict):
        if isinstance(value, OrderedDict):  # msgspec would undo its `move_to_end`
            return _AT_ONCE + 1
        parts, few = value.values(), 64
    elif isinstance(value, msgspec.Struct):
        parts, few = msgspec.structs.astuple(value), 64
    elif names := getattr(value, "__dataclass_fields__", None):
        parts, few = [getattr(value, name, None) for name in names], 64
    else:
        return 0
    size = len(parts)
    if depth and size > few:
        return size + size * _size(next(iter(parts)), depth - 1)
    if depth:
        for part in parts:
            if type(part) not in _SCALARS:
                size += _size(part, depth - 1)
    return size


def joined(pieces: Pieces) -> str:
    return "".join([piece if type(piece) is str else joined(piece) for piece in pieces])


class Writer:
    """Writes one result. It runs iterators as it meets them, and lists what must be awaited."""

    def __init__(self, stopped: Callable[[], bool]) -> None:
        self.stopped = stopped
        self.images: list[Image] = []
        self.documents: list[Document] = []
        self.waiting: deque[tuple[Any, Pieces]] = deque()
        self._open: set[int] = set()
        self._lazy: dict[int, tuple[object, Pieces]] = {}
        self._shown: dict[int, object] = {}
        self._chars = self._next_pause = self._lazy_items = self._lazy_chars = 0

    def write(self, value: Any, out: Pieces) -> Steps:
        if self._chars > self._next_pause + 5_000:
            self._next_pause = self._chars
            yield
        if (text := as_json(value)) is not None:
            self._put(text, out)
        elif type(value) is str:  # a lone surrogate, as in an undecodable file name
            self._put(_quoted(value), out)
        elif type(value) is float:
            word = "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
            self._put(f'"{word}"', out)
        elif type(value) is int:  # more digits than `str` allows
            is_small = (bits := value.bit_length()) <= _INTEGER_BITS
            self._put(str(Decimal(value)) if is_small else f'"[left out: {bits} bits]"', out)
        elif isinstance(value, Image):
            self.images.append(value)
            self._put(f'"[image {len(self.images)}]"', out)
        elif isinstance(value, Document):
            self.documents.append(value)
            self._put(f'"[document {len(self.documents)}]"', out)
        elif id(value) in self._open:
            self._put('"[circular reference]"', out)
        elif len(self._open) > _DEPTH:
            self._put(f'"[left out: nested more than {_DEPTH} deep]"', out)
        else:
            self._open.add(id(value))
            yield from self._write_composite(value, out)
            self._open.remove(id(value))

    def write_lines(self, parts: Any, out: Pieces) -> Steps:
        """For an image or a document, or a list that has one: each other part is a line."""
        newline = ""
        for part in [parts] if isinstance(parts, Image | Document) else parts:
            if isinstance(part, Image):
                self.images.append(part)
                continue
            if isinstance(part, Document):
                self.documents.append(part)
                continue
            out.append(newline)
            newline = "\n"
            if type(part) is str:
                out.append(part)
            else:
                yield from self.write(part, out)

    def write_produced(self, item: object, out: Pieces) -> Steps:
        """Write what lazy work has given, and decide whether it may go on."""
        chars = self._lazy_chars - self._chars
        yield from self.write(item, out)
        self._lazy_items, self._lazy_chars = self._lazy_items + 1, chars + self._chars
        if self._lazy_items > limits.LAZY_ITEMS or self._lazy_chars > limits.LAZY_CHARS:
            raise ValueError(
                f"the result was stopped unfinished, since it yields more than "
                f"{limits.LAZY_ITEMS} items or {limits.LAZY_CHARS} characters"
            )
        yield
        self.require_wanted()

    def require_wanted(self) -> None:
        if self.stopped():
            raise RuntimeError("the call was stopped before its result was finished")

    def abandon(self) -> None:
        while self.waiting:
            if inspect.iscoroutine(lazy := self.waiting.pop()[0]):
                lazy.close()

    def _write_composite(self, value: Any, out: Pieces) -> Steps:
        if id(value) in self._lazy:
            out.append(self._lazy[id(value)][1])
        elif isinstance(value, dict):
            yield from self._write_all(value.items(), dict, out)
        elif isinstance(value, list | tuple | set | frozenset):
            yield from self._write_all(value, list, out)
        elif inspect.isawaitable(value) or isinstance(value, _AWAITED):
            self.waiting.append((value, self._pieces_for(value, out)))
        elif isinstance(form := form_of(value, self._shown), Iterator):
            yield from self._write_lazy(form, self._pieces_for(value, out))
        else:
            yield from self.write(form, out)

    def _pieces_for(self, lazy: object, out: Pieces) -> Pieces:
        """It can be run only once, so a second mention of it shares the text."""
        pieces: Pieces = []
        self._lazy[id(lazy)] = lazy, pieces
        out.append(pieces)
        return pieces

    def _write_all(self, parts: Iterable[Any], kind: Any, out: Pieces) -> Steps:
        """The items of a list or a dict, a run of them at a time wherever they are plain."""
        out.append("{" if kind is dict else "[")
        rest, comma = iter(parts), ""
        while run := list(islice(rest, 200)):
            if (text := as_json(kind(run))) is not None:
                self._put(comma + text[1:-1], out)
                comma = ","
                yield
                continue
            for part in run:
                self._put(f"{comma}{_key(part[0])}:" if kind is dict else comma, out)
                yield from self.write(part[1] if kind is dict else part, out)
                comma = ","
        out.append("}" if kind is dict else "]")

    def _write_lazy(self, items: Iterable[object], out: Pieces) -> Steps:
        self.require_wanted()
        out.append("[")
        try:
            for index, item in enumerate(items):
                out.append("," if index else "")
                yield from self.write_produced(item, out)
        finally:
            if inspect.isgenerator(items):
                items.close()
        out.append("]")

    def _put(self, text: str, out: Pieces) -> None:
        self._chars += len(text)
        if out and type(out[-1]) is str and len(out[-1]) < 1_000:
            out[-1] += text  # so that there are never millions of pieces to join
        else:
            out.append(text)


def _quoted(text: str) -> str:
    return _encode(text.encode(errors="replace").decode()).decode()


def _key(key: object) -> str:
    if isinstance(key, str | float):
        return _quoted(key if isinstance(key, str) else str(key))
    text = _encode_key(key).decode()
    return text if text.startswith('"') else _quoted(text)
