"""Finding matches a slice at a time, since `re` lets nothing else run while it searches."""

import heapq
import math
import re
from collections.abc import Callable, Collection, Generator, Iterator, Sequence
from operator import itemgetter
from typing import TypeVar

from checkrein._vocabulary import limits
from checkrein.hooks._redaction import LOOK_BACK, Redaction, hidden_span

T = TypeVar("T")
Work = Generator[int, None, T]
"""Work that can be put aside at each yield, which says about how many characters it has read."""
Span = tuple[int, int, Redaction]
"""What a rule hides. An empty one hides nothing, and only says how far the search has come."""

PLACEHOLDER = re.compile(r"\[redacted-(\d{1,12})\]")
EFFORT = 40
"""What it costs to handle one match or one value, in characters."""
_LONGEST_PLACEHOLDER = 23
_KEY_REACH = 200
"""How far into its value a match may begin that depends on the key."""
_BARRIER_REACH = 1_000
_PAUSE = re.compile(r"[\s,、。\uff0c]")
"""Here a ready pattern looks far back to tell whether it is a barrier."""
_ESCAPED = re.compile(r'["\x00-\x1f]')
_PLACE = itemgetter(0, 1)


def at_once(work: Work[T]) -> T:
    try:
        while True:
            next(work)
    except StopIteration as done:
        return done.value  # type: ignore[no-any-return]


def matches(
    pattern: re.Pattern[str], seeker: re.Pattern[str], text: str
) -> Iterator[re.Match[str] | int]:
    """The matches of `finditer`, perhaps less the empty ones, and between them how far it has come.

    The text is never cut up, so a match may be of any length and look as far as it likes.
    """
    if len(text) <= limits.SLICE_CHARS:
        yield from pattern.finditer(text)
        return
    place = 0
    while place < len(text):
        if (found := seeker.match(text, place)) is None:
            yield (place := min(place + limits.SLICE_CHARS + 1, len(text)))
            continue
        yield (place := found.end())
        for match in pattern.finditer(text, place):
            if (place := match.end()) > match.start():
                yield match
                break
            yield place
        else:
            return


def spans(rules: Sequence[Redaction], text: str, key: str | None = None) -> Iterator[Span]:
    """The spans of all patterns, in order. A value in JSON is also seen beside its `key`."""
    found = _beside_key(rules, key, text) if key is not None else []
    if len(text) <= limits.SLICE_CHARS:
        found += [
            (*hidden_span(match), rule)
            for rule in rules
            for pattern in rule.patterns
            for match in pattern.finditer(text)
        ]
        return iter(sorted(found, key=_PLACE))
    each = [_spans(rule, pattern, text) for rule in rules for pattern in rule.patterns]
    return heapq.merge(sorted(found, key=_PLACE), *each, key=_PLACE)


def barrier(
    tests: Collection[Callable[[str, int], bool]],
    text: str,
    places: range,
    effort: float = math.inf,
) -> Work[int | None]:
    """The first of these places that no match can span, if it is found with so much effort."""
    for place in places[:_BARRIER_REACH]:
        if all(test(text, place) for test in tests):
            return place
        yield (cost := min(place, LOOK_BACK) if _PAUSE.match(text, place) else 1)
        if (effort := effort - cost) < 0:
            break
    return None


def is_in_placeholder(text: str, start: int, end: int) -> bool:
    opening = text.rfind("[", max(start - _LONGEST_PLACEHOLDER, 0), start + 1)
    placeholder = PLACEHOLDER.match(text, opening) if opening >= 0 else None
    return placeholder is not None and end <= placeholder.end()


def _spans(rule: Redaction, pattern: re.Pattern[str], text: str) -> Iterator[Span]:
    for found in matches(pattern, rule.seekers[pattern], text):
        yield (found, found, rule) if isinstance(found, int) else (*hidden_span(found), rule)


def _beside_key(rules: Sequence[Redaction], key: str, value: str) -> list[Span]:
    """The parts of the value that match in `"key": "value"`, and would not under a blank key."""
    value = _ESCAPED.sub("^", value[: limits.RESULT_CHARS]) + value[limits.RESULT_CHARS :]
    key = key[-_KEY_REACH:]
    found = _after(rules, f'"{key}":"', value) + _after(rules, f'"{key}": "', value)
    anyway = _after(rules, '"":"', value) if found else []
    return [span for span in found if span not in anyway]


def _after(rules: Sequence[Redaction], label: str, value: str) -> list[Span]:
    text, skip, found = f'{label}{value}"', len(label), []
    for rule in rules:
        for pattern in rule.patterns:
            for start, end, _ in _spans(rule, pattern, text):
                if start > skip + _KEY_REACH:
                    break
                if max(start, skip) < min(end, len(text) - 1):
                    found.append((max(start - skip, 0), min(end - skip, len(value)), rule))
    return found
