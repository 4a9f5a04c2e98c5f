"""How many tokens a text is likely to be, where no provider has counted."""

import string

from checkrein._vocabulary.limits import CHARS_PER_TOKEN

_SHORT = 128
"""ASCII up to this length is not looked into."""
_PIECE = 16
_PLACES = [place * 0.6180339887 % 1 for place in range(32)]
"""Spread evenly but not regularly, so that no pattern in a text keeps step with them."""
_DENSE = 1.5
_UNIT = 20
"""The tables give twentieths of a token."""


def _table(*rows: tuple[range | str, int]) -> bytes:
    """What each byte of UTF-8 adds. A character's first byte tells its script."""
    table = bytearray(256)
    for members, amount in rows:
        for byte in members.encode() if isinstance(members, str) else members:
            table[byte] = amount
    return bytes(table)


_BEYOND_ASCII = _table(
    (range(0xC2, 0xCE), 20),  # Latin letters with marks, which also split their word
    (range(0xCE, 0xE0), 15),  # Greek, Cyrillic, Armenian, Hebrew, Arabic
    (range(0xE0, 0xF0), 20),  # Indic scripts, Thai, Chinese, Japanese, Korean
    (range(0xE1, 0xE3), 30),  # Ethiopic, Khmer, symbols
    (range(0xF0, 0xF5), 50),  # emoji, rare scripts
)
_ASCII = _table(
    (range(0x80), 15),
    (string.digits, 20),
    (string.ascii_lowercase + string.whitespace, 4),
    (string.punctuation, 11),
)
_HIGH_BYTES = bytes(range(0x80, 0x100))


def weight(text: str) -> int:
    """The length of English prose that takes as many tokens. A long text is judged by a sample."""
    length = len(text)
    if length <= _SHORT and text.isascii():
        return length
    if length > _PIECE * len(_PLACES):
        starts = [int(place * (length - _PIECE)) for place in _PLACES]
        text = "".join([text[start : start + _PIECE] for start in starts])
    sample = text.encode(errors="replace")
    plain = sample.translate(None, _HIGH_BYTES)
    total = sum(plain.translate(_ASCII)) * CHARS_PER_TOKEN / _UNIT
    if total < len(plain) * _DENSE:
        total = len(plain)
    if len(plain) < len(sample):
        total += sum(sample.translate(_BEYOND_ASCII)) * CHARS_PER_TOKEN / _UNIT
    return int(total * length / len(text))
