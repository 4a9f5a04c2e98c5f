"""Ready patterns for `hooks.redact`.

Each takes linear time: a repeat is bounded, or cannot fail once it has begun, or begins only
where its run of characters does. A stream is held back until a character that a pattern neither
consumes nor looks at (see `_alphabet`), or one that its entry in `BARRIERS` accepts. So `PHONES`
and `EMAILS` have no negated class, and `EMAILS` names no space.
"""

import re
from typing import Final

from checkrein.hooks._alphabet import alphabet
from checkrein.hooks._redaction import BARRIERS
from checkrein.hooks._secrets import SECRETS

__all__ = ["EMAILS", "PHONES", "SECRETS"]

_ZEROS = (0x30, 0x660, 0x6F0, 0x7C0, *range(0x966, 0xDE7, 0x80), 0xE50, 0xED0, 0xF20, 0x1040)
_ZEROS += (0x17E0, 0x1810, 0xFF10)


def _digits(low: int, high: int) -> str:
    """These digits in every script, for use inside a class."""
    return "".join(f"{chr(zero + low)}-{chr(zero + high)}" for zero in _ZEROS)


_0, _1 = f"[{_digits(0, 0)}]", f"[{_digits(1, 1)}]"
_1_9, _2_9, _3_9, _6_9 = (f"[{_digits(low, 9)}]" for low in (1, 2, 3, 6))
_PLUS, _OPEN, _CLOSE = r"[+\uff0b]", r"[(\uff08]", r"[)\uff09]"
_GAPS = r" .\-\u00a0\u2009\u2010-\u2015\u202f\u2212\u3000\u30fc\uff0d\uff0e"
_GAP = f"[{_GAPS}]"
_WORD = r"[A-Za-z_\d]"
_START = rf"(?:(?<!{_WORD})|(?<=\\[nrt]))"
"""No word runs into the number. An escaped line break, as in JSON, is not a word."""
_INTERNATIONAL = rf"""
    (?: {_START}{_OPEN}{_PLUS} | (?<![\dU])(?<!\d[Ee]){_PLUS}
      | {_START}(?<![.\-])(?<!\d[ ]){_0}{{2}}(?=\d{{0,3}}[ ]) [ ]? )
    (?! \d{{1,3}}\.\d{{1,8}}(?!{_WORD}|\.\d) | [\d ]{{1,15}}\.\d\d(?!{_WORD}|\.\d)  # amounts
      | \d{{4}}-\d\d-\d\d(?![\d\-]) )  # a date on an added line of a diff
    {_1_9} (?: (?: {_CLOSE}?{_GAP}?{_OPEN}?\d ){{6,14}}
      | \d{{0,2}}[ ] (?:\(0\)[ ]?)? \d{{1,5}} [ ]?/[ ]? \d(?:{_GAP}?\d){{3,8}} ) \d (?!\.\d)
"""
_LOG_COLUMNS = r"""
    (?: (?<=HTTP[ ]) | (?<=HTTP/\d[ ]) | (?<=/\d\.\d[ ]) | (?<=/\d\.\d"[ ])
      | (?<=[Ss]tatus[ =]) | (?<=[Ss]tatus:[ ]) ) [1-5]\d\d[ ]\d{3}[ ]
  | [2-7]00[ ]\d{3}[ ] | \d{3}[ ](?:256|512)[ ](?:1024|2048|4096)
"""
_NATIONAL = rf"""
    (?<![\-\#$€£]) (?: (?<!\d[./:]) | (?<=\d{{3}}{_GAP}\d{{4}}/) ) (?!{_LOG_COLUMNS})
    (?: (?: {_START}{_1}{_GAP}? )?
        (?: {_OPEN}{_2_9}\d\d{_CLOSE}{_GAP}? | {_START}{_2_9}\d\d{_GAP} ) \d{{3}}{_GAP}\d{{4}}
      | {_START}{_2_9}\d\d/{_2_9}\d\d-\d{{4}}
      | {_OPEN}{_2_9}\d\d{_CLOSE}[ ]? (?: {_2_9}\d\d(?:[ ]-[ ])?\d{{4}} | \d{{3}}-\d\d-\d\d )
      | {_OPEN}\d{{2,3}}{_CLOSE}[ ]? \d{{3,5}}{_GAP}\d{{4}}
      | {_START} {_6_9}\d{{4}}[ ]\d{{5}}  # India
      | {_START} {_1}{_3_9}\d{_GAP}\d{{4}}{_GAP}\d{{4}}  # China
      | {_START} {_0}{_1_9}\d{{0,3}} {_OPEN}\d{{1,4}}{_CLOSE} \d{{4}}  # Japan
      | (?! \d\d[./\-]\d\d?[./\-](?:\d{{4}}|\d\d[ ]) | \d\d[ ]\d\d[ ]\d{{4}}(?!{_WORD}) )  # dates
        (?! (?<=\d{{4}}[ ])\d{{4}}[ ]\d{{4}} | \d{{4}}(?:[ ]\d{{4}}){{3}} )  # bank accounts
        (?! (?<=["'/])(?<!:")(?<!:[ ]")0123456789 | \d++\.\d++(?![\d.\-]) )  # the digits; a decimal
        (?: {_OPEN}{_0}{_1_9}\d{{0,3}}{_CLOSE}[ ]? \d(?:{_GAP}?\d){{4,7}}
          | {_START} {_0}{_1_9} (?: (?:{_GAP}|/|[ ][/\-][ ])?\d ){{7,9}}
        ) \d
    ) (?! -{_WORD} | \.\d )
"""
_EXTENSION = (
    r"[,;]?[ ]? (?: [xX] | (?ai:ext(?:n|ension)?)[.:=]?[ ]? | x\.?[ ] | \# | 内線 ) \d{1,6}"
)
PHONES: Final = re.compile(
    rf"""
    (?= [{_digits(0, 9)}+(\uff0b\uff08] (?<!\d\d) [\d(){_GAPS}/+\uff08\uff09\uff0b]{{7}} )
    (?:{_INTERNATIONAL}|{_NATIONAL}) (?:{_EXTENSION})? (?!{_WORD})
    """,
    re.VERBOSE,
)
"""Phone numbers with a country code, and the national forms that can be told from other numbers."""

_NEAR_A_NUMBER = re.compile(r"\d|HTTP|tatus")


def _is_barrier_to_phones(text: str, place: int) -> bool:
    if text[place] in " ,":
        return not _NEAR_A_NUMBER.search(text, max(0, place - 14), place)
    return not alphabet(PHONES).match(text, place)


BARRIERS[PHONES] = _is_barrier_to_phones

_SPACED = (
    r"A-Za-z\u00c0-\u00d6\u00d8-\u00f6\u00f8-\u0588\u0591-\u05f2\u0620-\u0669\u066e-\u06d3"
    r"\u06d5-\u0963\u0966-\u0dff\u10a0-\u135f\u1380-\u167f\u1e00-\u1fff\u200c\u200d\u2c00-\u2dff"
    r"\ua500-\uabff\uff21-\uff3a\uff41-\uff5a"
)
"""The letters and marks of the scripts that put spaces between words."""
_UNSPACED = (
    r"\u0e00-\u109f\u1780-\u17ff\u3005\u3041-\u30fa\u30fc\u3400-\u9fff\uac00-\ud7a3\uff66-\uff9f"
    r"\U00020000-\U0003134f"
)
"""In these scripts a sentence runs straight into an address, so a change of script ends it."""
_ALNUM = rf"{_SPACED}0-9\uff10-\uff19"
_SIGNS = r".+\-\uff0b\uff0d\uff0e"
_MAILBOX = rf"[{_ALNUM}{_SIGNS}_\uff3f]"
_AT, _DOT = r"(?:[@\uff20\ufe6b]|%40)", r"[.\uff0e]"
_LABELS = rf"""
    (?: (?: [{_ALNUM}\-\uff0d]{{1,63}}+ | [{_UNSPACED}][{_UNSPACED}{_ALNUM}\-]{{0,62}}+ ) {_DOT} )
"""
_FILE = "png|jpe?g|gif|webp|svg|avif|heic|ico|bmp|tiff?|pdf|css|js|json|html|txt|t?gz|patch|service"
EMAILS: Final = re.compile(
    rf"""
    (?<![{_ALNUM}_]) [{_ALNUM}{_UNSPACED}_] (?<![{_UNSPACED}][{_UNSPACED}])
    (?= [{_ALNUM}{_UNSPACED}{_SIGNS}_\uff3f'\u2019]{{0,254}}+ [@%\uff20\ufe6b] )  # a quick test
    (?: (?<![{_UNSPACED}]) {_MAILBOX}{{0,254}}+
        (?: (?:['\u2019]|%(?!40)) {_MAILBOX}{{1,64}}+ ){{0,3}}+ [{_UNSPACED}]{{0,8}}+
      | (?<=[{_UNSPACED}]) [{_UNSPACED}]*+
        (?: [._\-] (?:{_MAILBOX}|[{_UNSPACED}]){{1,63}}+
          | {_MAILBOX}{{1,63}}+ (?={_AT}[{_UNSPACED}]) )?
    ) (?<! (?<!{_MAILBOX})git | \\[nrt][+\-] ) (?<!\\[nrt]) {_AT}
    (?! v?\d++\.\d | (?:self|np|torch)\. (?!(?:com|org|edu|gov|ac|co|ai|io)(?![{_ALNUM}_]))
      | {_LABELS}{{1,8}}+ (?ai:{_FILE})(?![{_ALNUM}]) )
    (?: {_LABELS}{{1,8}} (?: xn--[a-z0-9\-]{{2,59}} | [{_SPACED}]{{2,63}} )
      | {_LABELS}{{1,8}} [{_UNSPACED}]{{2,6}} )
    """,
    re.VERBOSE,
)
"""E-mail addresses."""
