"""The one way in for outside text: all of it passes through `clean` before it is kept."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import msgspec

from checkrein._loop.protocol import Vault
from checkrein._loop.state import Machine
from checkrein._loop.transcript import capped
from checkrein._vocabulary import limits
from checkrein.hooks._redaction import LOOK_BACK, Redaction, hidden_span
from checkrein.models import ToolSpec

PLACEHOLDER = re.compile(r"\[redacted-(\d{1,12})\]")
_JSON_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"')
_PROSE = ("description", "default")
_SEARCH_CHARS = 1_000


def clean(m: Machine, text: str) -> str:
    """The text with every match replaced, and with nothing in it that UTF-8 cannot carry."""
    if not text.isascii():
        text = text.encode(errors="replace").decode()
    if not m.rules.redactions:
        return text
    pieces, position = [], 0
    for start, end, rules in _matches(m.rules.redactions, text):
        pieces += [text[position:start], _placeholder(m.root or m, text[start:end], rules)]
        position = end
    return "".join(pieces) + text[position:]


def clean_value(m: Machine, value: Any) -> Any:
    """Clean each string and number of a JSON value, where escapes cannot hide a match."""
    return _map_text(value, partial(clean, m)) if m.rules.redactions else value


def clean_json(m: Machine, text: str) -> str:
    """Clean the values in JSON text. The result is still JSON."""
    if not m.rules.redactions:
        return text
    value = msgspec.json.decode(text)
    cleaned = clean_value(m, value)
    return text if cleaned == value else msgspec.json.encode(cleaned).decode()


def clean_result(m: Machine, text: str, is_json: bool) -> str:
    """Clean a tool's result. Of a long one, only as much is read as can be kept."""
    if not m.rules.redactions:
        return clean(m, text)
    if len(text) <= limits.RESULT_CHARS:
        with suppress(ValueError, RecursionError):  # then only the text is left to clean
            text = clean_json(m, text) if is_json else text
        return clean(m, text)
    unread = 0
    if is_json:  # escapes could hide a match, so each string is cleaned on its own first
        pieces, position = [], 0
        for string in _JSON_STRING.finditer(text):
            pieces += [text[position : string.start()], clean_json(m, string[0])]
            position = string.end()
            if position > limits.RESULT_CHARS + _SEARCH_CHARS:
                break
        else:
            pieces.append(text[position:])
            position = len(text)
        text, unread = "".join(pieces), len(text) - position
    places = range(limits.RESULT_CHARS, min(limits.RESULT_CHARS + _SEARCH_CHARS, len(text)))
    cut = next((place + 1 for place in places if _is_barrier(m, text, place)), len(text))
    return capped(clean(m, text[:cut]), unread + len(text) - cut)


def clean_instructions(m: Machine) -> str:
    text = clean(m, m.rules.instructions)
    if m.rules.redactions and text != m.rules.instructions:
        if unnumbered(text) != unnumbered(m.state.instructions):
            m.state.instructions = text
        return m.state.instructions
    return text


def blank_out(rules: Sequence[Redaction], text: str) -> str:
    """Redact text that belongs to no run, and so has no numbers for its placeholders."""
    text = text.encode(errors="replace").decode()
    for start, end, _ in reversed(_matches(rules, text)):
        text = f"{text[:start]}[redacted]{text[end:]}"
    return text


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


def clean_piece(m: Machine, piece: str) -> str:
    """Take a piece of a stream, and give back as much cleaned text as is safe to show."""
    if not m.rules.redactions:
        return clean(m, piece)
    recent = m.held.pop() + piece if m.held else piece
    for cut in range(len(recent), len(recent) - len(piece), -1):
        if _is_barrier(m, recent, cut - 1):
            m.held.append(recent[:cut])
            text = flush(m)
            m.held, m.released = [recent[cut:]], recent[cut - 1]
            return text
    m.held += filter(None, (recent[:-LOOK_BACK], recent[-LOOK_BACK:]))
    return ""


def flush(m: Machine) -> str:
    """The held text, cleaned. The last character released leads it, for anchors to see."""
    text = clean(m, m.released + "".join(m.held))[len(m.released) :]
    m.held, m.released = [], ""
    return text


def skip_placeholders_in(m: Machine, text: str) -> None:
    """Never give a new value the number that an earlier run gave to another."""
    numbers = [int(digits) for digits in PLACEHOLDER.findall(text) if len(digits) < 10]
    state = (m.root or m).state
    state.placeholders = max([state.placeholders, *numbers])


def restore(tool: str, arguments: str, vault: Vault | None) -> str:
    """The arguments with real values put back. Raises `ValueError` if the tool may not have one."""
    if vault is None or not PLACEHOLDER.search(arguments):
        return arguments

    def real(match: re.Match[str]) -> str:
        if (value := vault.get(tool, {}).get(match[0])) is None:
            raise ValueError(
                f"{match[0]} stands for a withheld value, which {tool} cannot be given"
            )
        return value

    restored = _map_text(msgspec.json.decode(arguments), partial(PLACEHOLDER.sub, real))
    return msgspec.json.encode(restored).decode()


def vault_for(m: Machine) -> Vault | None:
    """A job's own copy of the vault, or `None` if no agent of the run redacts."""
    if not (m.root or m).rules.hides:
        return None
    allowed = {tool for rule in m.rules.redactions for tool in rule.restore_for}
    return {
        tool: dict(values) for tool, values in (m.root or m).state.vault.items() if tool in allowed
    }


def _is_barrier(m: Machine, text: str, place: int) -> bool:
    """Whether no match can span this character."""
    return all(rule.is_barrier(text, place) for rule in m.rules.redactions)


def _matches(rules: Sequence[Redaction], text: str) -> list[tuple[int, int, list[Redaction]]]:
    """Spans to replace, in order. All patterns see the same text, and overlaps are joined."""
    found = [
        (*hidden_span(match), rule)
        for rule in rules
        for pattern in rule.patterns
        for match in pattern.finditer(text)
        if match[0]
    ]
    if not found:
        return []
    inside = {at: p.end() for p in PLACEHOLDER.finditer(text) for at in range(*p.span())}
    spans: list[tuple[int, int, list[Redaction]]] = []
    for start, end, rule in sorted(found, key=lambda span: span[:2]):
        if end <= inside.get(start, 0):
            continue
        if spans and start < spans[-1][1]:
            spans[-1] = (spans[-1][0], max(end, spans[-1][1]), [*spans[-1][2], rule])
        else:
            spans.append((start, end, [rule]))
    return spans


def _placeholder(m: Machine, value: str, rules: list[Redaction]) -> str:
    state = m.state
    if not m.seen:  # after a pause, only the values in the vault are still known
        m.seen = {v: name for values in state.vault.values() for name, v in values.items()}
    if (name := m.seen.get(value)) is None:
        state.placeholders += 1
        name = m.seen[value] = f"[redacted-{state.placeholders}]"
    for tool in frozenset.intersection(*(rule.restore_for for rule in rules)):
        state.vault.setdefault(tool, {})[name] = value
    return name


def _map_text(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, str):
        return change(value)
    if isinstance(value, dict):
        return {change(key): _map_text(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [_map_text(item, change) for item in value]
    if type(value) in (int, float) and (changed := change(str(value))) != str(value):
        return changed
    return value
