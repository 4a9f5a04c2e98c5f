"""A checkpoint as a small head and parts that are each written once. See docs/ledger.md.

Whatever grows with a run is a list, and each of its items is a part named `LIST/PLACE`. The head is
the rest of the state, with the length of each list. A sub-agent's lists are named after its nonce.
The root's trace is in the ledger, so only the events that a later redaction changed are parts.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import compress, count, islice
from operator import attrgetter, is_not
from typing import Any
from zlib import crc32

import msgspec
from msgspec import Struct
from msgspec.structs import asdict, replace

from checkrein._loop import checkpoint, stored
from checkrein._loop.machine import Parts
from checkrein._loop.scanning import Work
from checkrein._loop.state import Applied, Call, State
from checkrein._outcome import Effect
from checkrein._vocabulary.conversation import Document, Image, Message
from checkrein.events import Event

AMENDED = "amended"
DAMAGE = (LookupError, ValueError, TypeError, RecursionError)
"""What reading raises for parts that are not as they were written."""
_FILES: dict[str, Callable[..., Any]] = {"images": Image, "documents": Document}
"""The fields of a message that hold files. Each one's `data` is a part of its own."""
_files_of = attrgetter(*_FILES)
_SAMPLE = 1_000
_BYTES_PER_CHAR = 20
"""Encoding or decoding this many takes as long as searching one character, the unit of `Work`."""
_encode = msgspec.json.Encoder().encode
_decode_event = msgspec.json.Decoder(Event).decode


class _Said(Struct, omit_defaults=True):
    """A message. Its files are apart, each with the name of a part in place of its `data`."""

    message: Message
    files: dict[str, list[dict[str, Any]]] = {}


def split(parts: Parts, state: State) -> bytes:
    """Note what differs from the last checkpoint, and give the head of this one."""
    if parts.ledger:
        pairs = enumerate(zip(parts.ledger, state.trace, strict=False))
        parts.amended, parts.ledger = [(at, new) for at, (old, new) in pairs if old != new], []
    lists: dict[str, list[Any]] = {AMENDED: parts.amended}
    inherited = in_common(parts.conversation.messages, state.messages) if parts.conversation else 0
    own = state.messages[inherited:] if inherited else state.messages
    head = _stripped(replace(state, trace=[], messages=own), "", lists)
    update(parts, lists)
    lengths = {name: len(items) for name, items in lists.items() if items}
    return checkpoint.encode_head(head, checkpoint.Layout(len(state.trace), lengths, inherited))


def in_common(old: list[Message], new: list[Message]) -> int:
    """How many messages the two begin with alike."""
    return next(_changed(old, new), len(old))


def clear(parts: Parts) -> None:
    """The next record is no head."""
    if parts.lists:
        update(parts, {})


def encoding(unsent: Mapping[str, object]) -> Work[dict[str, bytes | None]]:
    encoded: dict[str, bytes | None] = {}
    for name, item in unsent.items():
        data = encoded[name] = None if item is None else _part(item)
        yield _effort(data if data and data is not item else b"")
    return encoded


def joining(
    parts: Parts,
    state: State,
    layout: checkpoint.Layout,
    found: Mapping[str, bytes],
    lines: Sequence[bytes],
) -> Work[None]:
    """Make the state of a head whole. Raises `ValueError`, naming the cause."""
    try:
        if len(lines) != layout.events:
            raise ValueError(f"it has {layout.events} events, and the ledger has {len(lines)}")
        parts.ledger = yield from reading_events(lines)
        yield from reading(parts, layout.lists, found)
        _fill(state, "", parts.lists)
        earlier = parts.conversation.messages if parts.conversation else []
        if len(earlier) < layout.inherited:
            raise ValueError("its conversation lacks the messages that it began with")
        state.messages[:0] = earlier[: layout.inherited]
        state.trace = parts.ledger[:]
        for place, event in parts.lists.get(AMENDED, ()):
            state.trace[place] = event
    except DAMAGE as error:
        raise ValueError(f"its record is damaged: {describe(error)}") from None


def reading(parts: Parts, lengths: Mapping[str, int], found: Mapping[str, bytes]) -> Work[None]:
    for name, length in lengths.items():
        items = parts.lists[name] = []
        for place in range(length):
            items.append(_item(parts, name, f"{name}/{place}", found))
            yield _effort(found[f"{name}/{place}"])


def describe(damage: Exception) -> str:
    return f"{damage} is missing" if isinstance(damage, KeyError) else str(damage)


def reading_events(lines: Sequence[bytes]) -> Work[list[Event]]:
    events = []
    for line in lines:
        events.append(_decode_event(line))
        yield _effort(line)
    return events


def _effort(data: bytes) -> int:
    return 20 + len(data) // _BYTES_PER_CHAR


# --- Which fields are lists ---


def _stripped(state: State, prefix: str, lists: dict[str, list[Any]]) -> State:
    lists[f"{prefix}messages"] = state.messages
    lists[f"{prefix}trace"] = state.trace
    lists[f"{prefix}effects"] = state.effects
    lists[f"{prefix}applied"] = [*state.applied.items()]
    lists[f"{prefix}instructions"] = [state.instructions] if state.instructions else []
    batch = [_stripped_call(call, lists) for call in state.batch]
    return replace(
        state, messages=[], trace=[], effects=[], applied={}, instructions="", batch=batch
    )


def _stripped_call(call: Call, lists: dict[str, list[Any]]) -> Call:
    if call.result is not None:
        lists[f"{call.id}/messages"] = [call.result]
        call = replace(call, result=None, waits_for=())  # or the head alone would show it waiting
    if (child := call.child) is not None and child.checkpoint is not None:
        own = _stripped(child.checkpoint, f"{child.nonce}/", lists)
        call = replace(call, child=replace(child, checkpoint=own))
    return call


def _fill(state: State, prefix: str, lists: dict[str, list[Any]]) -> None:
    state.messages = [*lists.get(f"{prefix}messages", ())]
    state.trace = [*lists.get(f"{prefix}trace", ())]
    state.effects = [*lists.get(f"{prefix}effects", ())]
    state.applied = dict(lists.get(f"{prefix}applied", ()))
    state.instructions = "".join(lists.get(f"{prefix}instructions", ()))
    for call in state.batch:
        (call.result,) = lists.get(f"{call.id}/messages", [None])
        if call.child is not None and call.child.checkpoint is not None:
            _fill(call.child.checkpoint, f"{call.child.nonce}/", lists)


_DECODERS: dict[str, Callable[[bytes], Any]] = {
    "messages": msgspec.json.Decoder(_Said).decode,
    "trace": _decode_event,
    AMENDED: msgspec.json.Decoder(tuple[int, Event]).decode,
    "effects": msgspec.json.Decoder(Effect).decode,
    "applied": msgspec.json.Decoder(tuple[str, stored.Applied]).decode,
    "instructions": msgspec.json.Decoder(str).decode,
}


# --- Items to parts, and back ---


def update(parts: Parts, lists: Mapping[str, list[Any]]) -> None:
    had, may_have_lost = len(parts.contents), False
    for name in {**parts.lists, **lists}:
        if (old := parts.lists.get(name, [])) == (new := lists.get(name, [])):
            continue
        for place in _changed(old, new):
            may_have_lost |= parts.files.pop(key := f"{name}/{place}", None) is not None
            item = new[place] if place < len(new) else None
            has_files = type(item) is Message and any(_files_of(item))
            parts.unsent[key] = _without_files(parts, key, item) if has_files else item
        if new:
            parts.lists[name] = [*new]
        else:
            del parts.lists[name]
    if len(parts.contents) > had:
        parts.unsent.update(islice(parts.contents.items(), had, None))
    if may_have_lost:
        shown = {file for names in parts.files.values() for file in names}
        for file in [file for file in parts.contents if file not in shown]:
            del parts.contents[file]
            parts.unsent[file] = None


def _changed(old: list[Any], new: list[Any]) -> Iterator[int]:
    """Items never change in place, and nearly always a list has only grown."""
    if old != new[: len(old)]:
        yield from (at for at in compress(count(), map(is_not, old, new)) if old[at] != new[at])
    yield from range(min(len(old), len(new)), max(len(old), len(new)))


def _without_files(parts: Parts, key: str, message: Any) -> _Said:
    files: dict[str, list[dict[str, Any]]] = {}
    for field in _FILES:
        for file in getattr(message, field):
            name = _name_of(parts, file.data)
            files.setdefault(field, []).append(asdict(file) | {"data": name})
            parts.files.setdefault(key, []).append(name)
    return _Said(replace(message, **dict.fromkeys(files, ())), files)


def _name_of(parts: Parts, data: bytes) -> str:
    """Equal files get one name. It comes from a sample, since a hash would hold the loop."""
    name = f"file/{len(data)}-{crc32(data[:: len(data) // _SAMPLE + 1]):08x}"
    while parts.contents.setdefault(name, data) != data:
        name += "+"
    return name


def _part(item: object) -> bytes:
    if type(item) is bytes:
        return item
    if type(item) is tuple and type(item[1]) is Applied:
        return _encode((item[0], stored.Applied(**asdict(item[1]))))
    return _encode(_Said(item) if type(item) is Message else item)


def _item(parts: Parts, name: str, key: str, found: Mapping[str, bytes]) -> Any:
    item = _DECODERS[name.rpartition("/")[2]](found[key])
    if type(item) is tuple and type(item[1]) is stored.Applied:
        return item[0], Applied(**asdict(item[1]))
    if type(item) is not _Said:
        return item
    message = item.message
    for field, files in item.files.items():
        parts.files.setdefault(key, []).extend(file["data"] for file in files)
        parts.contents |= {file["data"]: found[file["data"]] for file in files}
        whole = tuple(_FILES[field](**file | {"data": found[file["data"]]}) for file in files)
        message = replace(message, **{field: whole})
    return message
