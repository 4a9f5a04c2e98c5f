"""The one way in for outside text: all of it passes through `clean` before it is kept.

Each `cleaning...` function is work that can be done in slices. `ahead` does it before the step
that needs it, and the `clean...` function of the same name then finds the result ready.
"""

import io
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from checkrein._loop import scanning
from checkrein._loop.machine import Machine, Unreleased
from checkrein._loop.protocol import Channel
from checkrein._loop.scanning import EFFORT, PLACEHOLDER, Work, at_once
from checkrein._loop.state import Vault
from checkrein._loop.transcript import capped, join_ends
from checkrein._vocabulary import limits
from checkrein._vocabulary.conversation import Document
from checkrein.hooks._redaction import BARRIERS, LOOK_BACK, Redaction
from checkrein.models import ToolSpec

_File = TypeVar("_File")
_Namer = Callable[[str, list[Redaction]], str]
WITHHELD = "[withheld: the run stopped before this was redacted]"
_UNNAMED = "[redacted].pdf"
_TOKEN = re.compile(r'("[^"]*+")(\s*+:)?|(-?\d[\d.eE+-]*+)|[\[\]{}]')
_PROSE = ("description", "default")
_SHORT_CHARS = 1_000
_SEAM_CHARS = 200


def clean(m: Machine, text: str) -> str:
    """The text with every match replaced, and with nothing in it that UTF-8 cannot carry."""
    if m.plan.redactions:
        return at_once(cleaning(m, text))
    return text if text.isascii() else _encodable(text)


def clean_value(m: Machine, value: Any) -> Any:
    """Clean each string and number of a JSON value, where escapes cannot hide a match."""
    return at_once(cleaning_value(m, value)) if m.plan.redactions else value


def clean_json(m: Machine, text: str) -> str:
    """Clean the values in JSON text. The result is still JSON."""
    return at_once(cleaning_json(m, text)) if m.plan.redactions else text


def clean_result(m: Machine, text: str, is_json: bool) -> str:
    """Clean a tool's result. Of a long one, only the ends that are kept are read, if possible."""
    return at_once(cleaning_result(m, text, is_json)) if m.plan.redactions else clean(m, text)


def clean_names(m: Machine, files: Sequence[_File]) -> tuple[_File, ...]:
    """A document's name is text like any other. What is in a file is not read."""
    return at_once(cleaning_names(m, files))


def clean_cut(m: Machine, text: str, head: int, mark: str, tail: int = 0) -> str:
    """The ends of clean text, with a mark between. Cutting can make a match, but only close by."""
    before, after = text[:head], text[len(text) - tail :]
    seam = clean(m, before[-_SEAM_CHARS:] + mark + after[:_SEAM_CHARS])
    return before[:-_SEAM_CHARS] + seam + after[_SEAM_CHARS:]


def cleaning(m: Machine, text: str) -> Work[str]:
    return _once(m, "text", text, _text(m, text))


def cleaning_value(m: Machine, value: Any) -> Work[Any]:
    if not value:
        return value
    text = msgspec.json.encode(value).decode()
    cleaned = yield from cleaning_json(m, text)
    return value if cleaned == text else msgspec.json.decode(cleaned)


def cleaning_names(m: Machine, files: Sequence[_File]) -> Work[tuple[_File, ...]]:
    cleaned = []
    for file in files:
        if (
            isinstance(file, Document)
            and (name := (yield from cleaning(m, file.name))) != file.name
        ):
            file = replace(file, name=name if len(name) <= limits.DOCUMENT_NAME_CHARS else _UNNAMED)
        cleaned.append(file)
    return tuple(cleaned)


def cleaning_json(m: Machine, text: str) -> Work[str]:
    return _once(m, "json", text, _json(m, text, with_keys=True))


def cleaning_result(m: Machine, text: str, is_json: bool) -> Work[str]:
    return _once(m, f"result {is_json}", text, _result(m, text, is_json))


def clean_instructions(m: Machine) -> str:
    if m.state.instructed:
        return m.state.instructions
    text = clean(m, m.plan.instructions)
    if m.plan.redactions and text != m.plan.instructions:
        if unnumbered(text) != unnumbered(m.state.instructions):
            m.state.instructions = text
        return m.state.instructions
    return text


def blank_out(rules: Sequence[Redaction], text: str) -> str:
    """Redact text that belongs to no run, and so has no numbers for its placeholders."""
    return at_once(blanking_out(rules, text))


def blanking_out(rules: Sequence[Redaction], text: str) -> Work[str]:
    return _replacing(rules, text, lambda *_: "[redacted]")


def blank_out_spec(rules: Sequence[Redaction], spec: ToolSpec) -> ToolSpec:
    description = blank_out(rules, spec.description)
    return ToolSpec(spec.name, description, blank_out_schema(rules, spec.parameters))


def blank_out_schema(rules: Sequence[Redaction], node: Any) -> Any:
    """Names and choices must stay as they are, or the model could not use them."""
    if isinstance(node, list):
        return [blank_out_schema(rules, item) for item in node]
    if not isinstance(node, dict):
        return node
    return {
        key: (blank_out if key in _PROSE and type(value) is str else blank_out_schema)(rules, value)
        for key, value in node.items()
    }


def unnumbered(text: str) -> str:
    """For text that goes where this run's placeholder numbers mean nothing."""
    return PLACEHOLDER.sub("[redacted]", text)


def clean_live(m: Machine, text: str) -> str:
    """For text that is only shown. It takes no numbers, so that watching a run cannot change it."""
    return at_once(cleaning_live(m, text)) if m.plan.redactions else clean(m, text)


def cleaning_live(m: Machine, text: str) -> Work[str]:
    return _once(m, "live", text, blanking_out(m.plan.redactions, text))


def clean_piece(m: Machine, piece: str, channel: Channel) -> str:
    """Take a piece of a stream, and give back as much cleaned text as is safe to show."""
    if not m.plan.redactions:
        return clean(m, piece)
    pieces = m.unreleased.setdefault(channel, Unreleased()).pieces
    recent, cut = _last_barrier(m, pieces, piece)
    del pieces[-1:]
    if not cut:
        pieces += filter(None, (recent[:-LOOK_BACK], recent[-LOOK_BACK:]))
        return ""
    pieces.append(recent[:cut])
    text = flush(m, channel)
    m.unreleased[channel] = Unreleased([recent[cut:]], recent[cut - 1])
    return text


def cleaning_piece(m: Machine, piece: str, channel: Channel) -> Work[None]:
    held = m.unreleased.get(channel) or Unreleased()
    pieces = held.pieces
    yield EFFORT + (reach := min(len(piece) + sum(map(len, pieces[-1:])), limits.SLICE_CHARS))
    if len(pieces) > 1 or reach > _SHORT_CHARS:  # else there is too little to matter
        recent, cut = _last_barrier(m, pieces, piece)
        if cut:
            yield from _cleaning_in(m, channel, [held.lead, *pieces[:-1], recent[:cut]])


def flush(m: Machine, channel: Channel) -> str:
    """The unreleased text, cleaned."""
    text = at_once(cleaning_unreleased(m, channel))
    return text[len(m.unreleased.pop(channel).lead) :]


def cleaning_unreleased(m: Machine, channel: Channel) -> Work[str]:
    held = m.unreleased[channel]
    return _cleaning_in(m, channel, [held.lead, *held.pieces])


def _cleaning_in(m: Machine, channel: Channel, pieces: list[str]) -> Work[str]:
    return (cleaning if channel == "text" else cleaning_live)(m, "".join(pieces))


def skipping_placeholders(m: Machine, text: str) -> Work[None]:
    """Never give a new value the number that an earlier run gave to another."""
    state, place = (m.root or m).state, text.find("[redacted-")
    while place >= 0:
        if (found := PLACEHOLDER.match(text, place)) and len(found[1]) < 10:
            state.placeholders = max(state.placeholders, int(found[1]))
        yield EFFORT
        place = text.find("[redacted-", place + 1)


def restore(tool: str, arguments: str, vault: Vault | None) -> str:
    """The arguments with real values put back. Raises `ValueError` if the tool may not have one."""
    if vault is None or not PLACEHOLDER.search(arguments):
        return arguments
    restored = _map_text(msgspec.json.decode(arguments), partial(_restored, tool, vault))
    return msgspec.json.encode(restored).decode()


def vault_for(m: Machine) -> Vault | None:
    """A job's own copy of the vault, or `None` if no agent of the run redacts."""
    if not (m.root or m).plan.hides:
        return None
    allowed = {tool for rule in m.plan.redactions for tool in rule.restore_for}
    return {
        tool: dict(values) for tool, values in (m.root or m).state.vault.items() if tool in allowed
    }


def _once(m: Machine, kind: str, text: str, work: Work[str]) -> Work[str]:
    """The result of the work, unless it is known already or the run has no time for it."""
    scans, key = m.scans, (kind, m.plan.redactions, text)
    if scans is None:
        return (yield from work)
    if key not in scans.done:
        if text and len(text) > scans.allowance:
            return f'{{"withheld":"{WITHHELD}"}}' if kind == "json" else WITHHELD
        scans.allowance -= len(text) + EFFORT
        scans.done[key] = yield from work
    return scans.done[key]


def _text(m: Machine, text: str, key: str | None = None) -> Work[str]:
    return _replacing(m.plan.redactions, text, partial(_placeholder, m.root or m), key)


def _replacing(
    rules: Sequence[Redaction], text: str, name: _Namer, key: str | None = None
) -> Work[str]:
    """All patterns see the same text, and matches that overlap are joined."""
    if not text.isascii():
        text = _encodable(text)
    out, owners = io.StringIO(), list[Redaction]()
    first = last = reached = 0
    for start, end, rule in scanning.spans(rules, text, key):
        yield EFFORT + start - reached
        reached = start
        if start == end or scanning.is_in_placeholder(text, start, end):
            continue
        if start >= last:
            out.write((name(text[first:last], owners) if owners else "") + text[last:start])
            first, owners = start, []
        last = max(last, end)
        owners += () if rule in owners else (rule,)
    yield EFFORT + len(text) - reached if rules else 0
    return out.getvalue() + name(text[first:last], owners) + text[last:] if owners else text


def _json(m: Machine, text: str, *, with_keys: bool) -> Work[str]:
    """Clean each string and number of JSON, or of a part of it that begins outside a string."""
    out, copied = io.StringIO(), 0
    keys: list[str | None] = [None]
    for token in _TOKEN.finditer(_masked(text)):
        if token.lastindex is None:
            if token[0] in "[{":
                keys.append(keys[-1])  # the items of a list go by the list's key
            elif len(keys) > 1:
                keys.pop()
            yield 4
            continue
        start, end = token.span(3 if token.lastindex == 3 else 1)
        value = text[start:end]
        with suppress(ValueError):
            value = str(msgspec.json.decode(value))
        if is_key := token.lastindex == 2:
            keys[-1] = value
        cleaned = yield from _text(m, value, keys[-1] if with_keys and not is_key else None)
        if cleaned != value:
            out.write(text[copied:start] + msgspec.json.encode(cleaned).decode())
            copied = end
    return out.getvalue() + text[copied:]


def _masked(json: str) -> str:
    """The same length, with only the quotes that open or close a string."""
    return json.replace("\\\\", "__").replace('\\"', "__")


def _result(m: Machine, text: str, is_json: bool) -> Work[str]:
    if len(text) > 3 * limits.RESULT_CHARS and (ends := (yield from _ends(m, text, is_json))):
        return ends
    if is_json:  # escapes could hide a match, so each string is cleaned on its own first
        text = yield from _json(m, text, with_keys=False)
    return capped((yield from _text(m, text)))


def _ends(m: Machine, text: str, is_json: bool) -> Work[str | None]:
    """A long result's two ends, unless they cannot be cleaned without what lies between."""
    first, last = limits.RESULT_CHARS, len(text) - limits.RESULT_END_CHARS - 3 * LOOK_BACK
    if is_json:  # widen both to whole strings
        masked = _masked(text)
        yield limits.SLICE_CHARS
        if masked.count('"', 0, first) % 2:
            first = masked.find('"', first) + 1
        if masked.count('"', last) % 2:
            last = masked.rfind('"', 0, last)
        if first >= last:
            return None
    head, tail, margin = text[:first], text[last:], 0
    barriers = {
        p: b for r in m.plan.redactions for p, b in zip(r.patterns, r.barriers, strict=True)
    }
    if is_json:
        head = yield from _json(m, head, with_keys=False)
        tail = yield from _json(m, tail, with_keys=False)
        # Rows of numbers have no barrier to the ready patterns, which end close to their string.
        barriers, margin = {p: b for p, b in barriers.items() if p not in BARRIERS}, LOOK_BACK
    stop = yield from scanning.barrier(barriers.values(), head, range(len(head) - EFFORT, 0, -1))
    begin = yield from scanning.barrier(barriers.values(), tail, range(LOOK_BACK, len(tail)))
    if stop is None or begin is None:
        return None
    unread = last - first + len(head) - stop - 1 + begin
    head = yield from _text(m, head[: stop + 1])
    tail = yield from _text(m, tail[begin:])
    return join_ends(head[: -margin or None], unread + 2 * margin, tail[margin:])


def _last_barrier(m: Machine, unreleased: list[str], piece: str) -> tuple[str, int]:
    """The piece after the last of the unreleased text, and how much of that may go."""
    recent = "".join(unreleased[-1:]) + piece
    barriers = [rule.is_barrier for rule in m.plan.redactions]
    places = range(len(recent) - 1, len(recent) - len(piece) - 1, -1)
    place = at_once(scanning.barrier(barriers, recent, places, limits.SLICE_CHARS))
    return recent, 0 if place is None else place + 1


def _encodable(text: str) -> str:
    return text.encode(errors="replace").decode()


def _placeholder(m: Machine, value: str, rules: list[Redaction]) -> str:
    state = m.state
    if not m.seen:  # after a pause, only the values in the vault are still known
        m.seen = {v: name for values in state.vault.values() for name, v in values.items()}
    if (name := m.seen.get(value)) is None:
        state.placeholders += 1
        name = m.seen[value] = f"[redacted-{state.placeholders}]"
    for tool in frozenset.intersection(*(rule.restore_for for rule in rules)):
        with suppress(ValueError):  # a new pattern may match around an older placeholder
            real = _restored(tool, state.vault, value)
            state.vault.setdefault(tool, {})[name] = real
    return name


def _restored(tool: str, vault: Vault, text: str) -> str:
    def real(match: re.Match[str]) -> str:
        if (value := vault.get(tool, {}).get(match[0])) is None:
            raise ValueError(
                f"{match[0]} stands for a withheld value, which {tool} cannot be given"
            )
        return value

    return PLACEHOLDER.sub(real, text)


def _map_text(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, str):
        return change(value)
    if isinstance(value, dict):
        return {change(key): _map_text(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [_map_text(item, change) for item in value]
    return value
