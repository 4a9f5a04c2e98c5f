"""Keeps credentials out of text that leaves an adapter."""

import json
import re
from collections.abc import Iterable
from urllib.parse import quote

_MASK = "[secret]"
_CREDENTIAL_NAME = re.compile(r"auth|cookie|key|password|secret|sig|token", re.IGNORECASE)
_SETTING_CHARS = 4
"""A shorter value under an ordinary name, as in "v=1", is a setting."""
_WORD_CHARS = 8
"""A shorter value is masked only where it stands alone, so that a key like "x" spares words."""
_KEY_CHARS = 20
"""A shorter credential may be a stand-in such as "ollama", which a reply is free to contain."""


class Secrets:
    """The named values that a request carries: its headers, query and URL user information."""

    def __init__(self, values: Iterable[tuple[str, str]]) -> None:
        spellings: set[str] = set()
        self._keys: set[str] = set()
        for name, value in values:
            # A server that repeats "Bearer abc" may leave the scheme out.
            bare = value.rpartition(" ")[2] if name.endswith("authorization") else value
            credential = _CREDENTIAL_NAME.search(name)
            if len(bare) < _SETTING_CHARS and not credential:
                continue
            escaped = json.dumps(bare)[1:-1]
            spellings |= {bare, escaped, escaped.replace("/", r"\/"), repr(bare)[1:-1]}
            spellings |= {quote(bare), quote(bare, safe="")}
            if credential and len(bare) >= _KEY_CHARS:
                self._keys.add(bare)
        patterns = [
            re.escape(text) if len(text) >= _WORD_CHARS else rf"(?<!\w){re.escape(text)}(?!\w)"
            for text in sorted(spellings - {""}, key=len, reverse=True)
        ]
        self._pattern = re.compile("|".join(patterns) or "(?!)")

    def scrub_error(self, text: str) -> str:
        """Mask every value, also where it is escaped."""
        return self._pattern.sub(_MASK, text)

    def scrub_reply(self, text: str) -> str:
        """Mask only what is surely a key. Some gateways report errors as the model's text."""
        for key in self._keys:
            text = text.replace(key, _MASK)
        return text
