"""What a search's text matches, and how a store without indexes is searched."""

import re
import unicodedata
from collections.abc import Awaitable, Callable
from typing import Final, Literal, Protocol, TypeVar

import msgspec
from anyio.lowlevel import checkpoint


class _Opening(msgspec.Struct, gc=False):
    """The part of a run's first event that is searched."""

    prompt: str = ""
    reference: str | None = None
    conversation: str | None = None


class _Listed(Protocol):
    @property
    def run_id(self) -> str: ...
    @property
    def started_at(self) -> float: ...


_Record = TypeVar("_Record", bound=_Listed)
_decode = msgspec.json.Decoder(_Opening).decode
_PAGE_RUNS, _PAGE_BYTES = 500, 500_000
"""What a scan reads before it lets other tasks run."""
_LONGEST = 1_000
_SHORTEST_PREFIX = 8
"""Among a million runs, a shorter number is too often the beginning of some id by chance."""
_TERM = re.compile(r'"([^"]*)"|(\S+)')


class Search:
    """The rules of `Store.search`, for a store that has its own. Making one checks the text."""

    RECENT_RUNS: Final = 10_000
    """Among how many runs words are looked for."""

    def __init__(self, text: str) -> None:
        if not isinstance(text, str):
            raise TypeError(f"the text to search for must be str, not {type(text).__name__}")
        if len(text) > _LONGEST:
            raise ValueError(
                f"the text to search for has {len(text):,} characters; the most is {_LONGEST:,}"
            )
        self.text = text.strip()
        self.is_prefix = len(self.text) >= _SHORTEST_PREFIX
        """Otherwise only a whole id matches."""
        self._words = {quoted or word for quoted, word in _TERM.findall(_folded(text))}

    def match_event(self, line: bytes) -> Literal["name", "words"] | None:
        """What a run's first event has: the text as its reference or conversation, or the words."""
        try:
            opening = _decode(line)
        except (ValueError, RecursionError):
            return None
        if self.text in (opening.reference, opening.conversation):
            return "name"
        return "words" if all(map(_folded(opening.prompt).__contains__, self._words)) else None


def matches_id(search: Search, run_id: str) -> bool:
    return run_id.startswith(search.text) if search.is_prefix else run_id == search.text


async def scan(
    search: Search,
    runs: Callable[..., Awaitable[list[_Record]]],
    events: Callable[[str, int, int], Awaitable[list[bytes]]] | None,
    before: tuple[float, str] | None,
    limit: int,
) -> list[_Record]:
    """It starts from the newest run whatever the page, so that all pages cover the same runs."""
    found: list[_Record] = []
    place, read, wants_words = None, 0, True
    for _ in range(Search.RECENT_RUNS // _PAGE_RUNS):
        page = await runs(before=place, limit=_PAGE_RUNS)
        for record in page:
            place = record.started_at, record.run_id
            match = "name" if matches_id(search, record.run_id) else None
            if not match and events and (first := await events(record.run_id, 0, 1)):
                match, read = search.match_event(first[0]), read + len(first[0])
            if match == "name" and wants_words:
                found, wants_words = [], False
            if (match == "name" or (match and wants_words)) and (not before or place < before):
                found.append(record)
            if len(found) >= limit and not wants_words:
                return found[: max(0, limit)]
            if read > _PAGE_BYTES:
                read = 0
                await checkpoint()
        if len(page) < _PAGE_RUNS:
            break
        await checkpoint()
    return found[: max(0, limit)]


def _folded(text: str) -> str:
    """Without case, and with one spelling of each letter. Folding leaves İ a dot of its own."""
    if text.isascii():
        return text.lower()
    return unicodedata.normalize("NFKC", text).casefold().replace("i\u0307", "i")
