"""What a search's text matches."""

import unicodedata
from typing import Final

import msgspec


class _Opening(msgspec.Struct, gc=False):
    """The part of a run's first event that is searched."""

    prompt: str = ""
    reference: str | None = None
    conversation: str | None = None


_decode = msgspec.json.Decoder(_Opening).decode


class Search:
    """The rules of `Store.search`, for a store that has its own. Making one checks the text."""

    RECENT_RUNS: Final = 10_000
    """Among how many runs words are looked for."""
    LONGEST: Final = 1_000
    SHORTEST_PREFIX: Final = 4

    def __init__(self, text: str) -> None:
        if not isinstance(text, str):
            raise TypeError(f"the text to search for must be str, not {type(text).__name__}")
        if len(text) > self.LONGEST:
            raise ValueError(
                f"the text to search for has {len(text):,} characters; the most is {self.LONGEST:,}"
            )
        self.text = text.strip()
        self.is_prefix = len(self.text) >= self.SHORTEST_PREFIX
        """Otherwise only a whole id matches."""
        self._words = set(_folded(text).split())

    def matches_id(self, run_id: str) -> bool:
        return run_id.startswith(self.text) if self.is_prefix else run_id == self.text

    def matches_event(self, line: bytes) -> bool:
        """Whether a run's first event has the reference, the conversation or the words."""
        try:
            opening = _decode(line)
        except (ValueError, RecursionError):
            return False
        if self.text in (opening.reference, opening.conversation):
            return True
        return all(map(_folded(opening.prompt).__contains__, self._words))


def _folded(text: str) -> str:
    """Without case, and with one spelling of each letter. Folding leaves İ a dot of its own."""
    if text.isascii():
        return text.lower()
    return unicodedata.normalize("NFKC", text).casefold().replace("i\u0307", "i")
