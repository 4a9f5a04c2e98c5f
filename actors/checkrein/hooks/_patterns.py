"""Ready patterns for `hooks.redact`.

Each takes linear time: a repeat is bounded, or cannot fail once it has begun, or begins only
where its run of characters does. A stream is held back until a character that a pattern neither
consumes nor looks at (see `_alphabet`). So `PHONES` names no letter, `EMAILS` no space and
`SECRETS` no comma, and none has a negated class.
"""

import re
from typing import Final

_GAP = r"[ .\-\u00a0\u2011\u2013\u202f]"
_INTERNATIONAL = rf"""
    (?: \B\(\+ | (?<!\d)\+ | \b(?<![\d.\-])(?<!\d[ ])00(?=\d{{0,3}}[ ]) [ ]? )
    (?! \d{{1,3}}\.\d{{1,8}}\b(?!\.\d) | [\d ]{{1,15}}\.\d\d\b(?!\.\d) )  # coordinates, amounts
    [1-9] (?: \)?{_GAP}?\(?\d ){{6,14}} \d
"""
_NATIONAL = rf"""
    (?<![\-\#$€£]) (?<!\d[./:])
    (?: (?:\b1{_GAP}?)? (?: \([2-9]\d\d\){_GAP}? | \b[2-9]\d\d{_GAP} ) \d{{3}}{_GAP}\d{{4}}
      | \(\d{{2,3}}\)[ ]? \d{{3,5}}{_GAP}\d{{4}}
      | \b[6-9]\d{{4}}[ ]\d{{5}}  # India
      | \b1[3-9]\d{_GAP}\d{{4}}{_GAP}\d{{4}}  # China
      | (?! \d\d[./\-]\d\d?[./\-](?:\d{{4}}|\d\d[ ]) | \d\d[ ]\d\d[ ]\d{{4}}\b )  # dates
        (?! (?<=\d{{4}}[ ])\d{{4}}[ ]\d{{4}} | \d{{4}}(?:[ ]\d{{4}}){{3}} )  # bank accounts
        (?: \(0[1-9]\d{{0,3}}\)[ ]? \d(?:{_GAP}?\d){{4,7}}
          | \b0[1-9] (?: (?:{_GAP}|/|[ ][/\-][ ])?\d ){{7,9}}
        ) \d
    ) (?! -\b | \.\d )
"""
PHONES: Final = re.compile(
    rf"(?=[\d+(]) (?:{_INTERNATIONAL}|{_NATIONAL}) \b", re.ASCII | re.VERBOSE
)
"""Phone numbers with a country code, and the national forms that can be told from other numbers."""

_LETTERS = r"A-Za-z\u00c0-\u024f\u0370-\u04ff"
_MAILBOX = rf"[{_LETTERS}0-9._%+\-]"
EMAILS: Final = re.compile(
    rf"""
    (?<!{_MAILBOX}) {_MAILBOX}++ (?:'{_MAILBOX}++)? @
    (?! \dx\.(?:png|jpe?g|gif|webp)\b )
    (?: [{_LETTERS}0-9\-]{{1,63}}+ \. ){{1,8}} (?: xn--[a-z0-9]{{2,59}} | [{_LETTERS}]{{2,63}} )
    """,
    re.VERBOSE,
)
"""E-mail addresses."""

_KEYS = r"""(?a:
    [sr]k[\-_] (?=[\w\-]{0,40}[A-Z\d]) (?=[\w\-]{0,40}[A-Za-z\d]{12}) [\w\-]{20,}
  | (?: gh[pousr]_ | github_pat_ | hf_ | gsk_ | r8_ | npm_ | whsec_ | shp(?:at|ss)_ | do[opr]_v1_ )
    (?=[A-Za-z\d]{20}) \w+
  | (?: glpat- | xai- | pplx- | nvapi- | GOCSPX- | xox[abeprs]- | xapp- )
    (?=[\w\-]{0,40}[A-Z\d]) [\w\-]{20,}
  | (?: AIza | pypi-AgE | ya29\. ) [\w\-]{30,}
  | (?: AKIA | ASIA ) [A-Z\d]{16} \b
  | SG\. [\w\-]{22} \. [\w\-]{43}
  | (?<=hooks\.slack\.com/services/) [\w/]{20,}
  | (?<![\w\-]) eyJ [\w\-]{8,}+ (?: \.[\w\-]*+ ){1,3} \.[\w\-]++  # JSON web tokens
)"""
_BASE64 = r"[A-Za-z0-9+/=]"
_BREAK = r"(?: [ \t\r\n] | \\{1,2}[rn] )"
_LABEL = r"[A-Z ]{1,20} PRIVATE[ ]KEY (?:[ ]BLOCK)? -----"
_PRIVATE_KEY = rf"""
    -----BEGIN {_LABEL}
    (?: (?:{_BASE64}|{_BREAK})++ -----END {_LABEL} | (?: {_BREAK}*+ {_BASE64}{{16,}}+ )++ )
"""
_CREDENTIALS = r"""
    (?<=://) [\w.%+\-]{0,128}+ : [\w!$%&'()*+.:;=@^~\#\-]{1,256} (?=@)
  | (?i: (?<=bearer[ ]) | (?<=authorization:[ ]basic[ ]) | (?<=authorization:[ ]token[ ]) )
    (?= [a-z\-]{0,40}+ [A-Z]?+ [a-z\-]{0,40}+ [A-Z0-9] ) [\w.~+/=\-]{11,} [\w=]
"""

# A look-behind has one width, so each name and each way to assign to it needs its own.
_NAMES = (
    "(?i:(?<=password)|(?<=passwd)|(?<=passphrase)|(?<=secret)|(?<=apikey)|(?<=api[_-]key)"
    "|(?<=(?:secret|access)[_-]key)|(?<=private[_-]key)|(?<=(?:secret|access)key)|(?<=accountkey)"
    "|(?<=access[_-]token)|(?<=accesstoken)|(?<=(?:refresh|session|private)[_-]token)"
    "|(?<=auth[_-]token)|(?<=(?:api|bot)[_-]token)|(?-i:(?<=[Pp]wd)|(?<=_TOKEN)|(?<=_PASS)))"
)
_WORD = r"[\w!\#$%&()*+./:;<=>?@\[\\\]^{|}~\-]"
_QUOTE = "[\"']"


def _after(*separators: str) -> str:
    return "(?:{})".format("|".join(f"(?<={s})(?<={_NAMES}{s})" for s in separators))


_QUOTED = _after(
    f"[=:]{_QUOTE}",
    f"(?:{_QUOTE}:|[=:][ ]){_QUOTE}",
    f"(?:{_QUOTE}:|[ ]=)[ ]{_QUOTE}",
)
_ASSIGNED = rf"""
    (?<=[=:"' ])
    (?! \[redacted | \$[{{(A-Z] | [<{{] | \*\*\* | (?i:none|null|true|false|string|required)\b )
    (?: {_QUOTED} (?: (?<=") (?:{_WORD}|[ '`])++ | (?<=') (?:{_WORD}|[ "`])++ )
      | {_after("=")} (?!=) (?: (?![&;]\w{{1,40}}[ ]?\w{{0,40}}=) {_WORD} )++
      | {_after(":", ":[ ]", "[ ]=[ ]", "[ ]is[ ]")}
        (?: (?= {_WORD}{{0,40}}\d ) {_WORD}{{6,}}+ | (?<=:[ ]) \w{{6,}}+ (?=\r?\n|\Z) )
    )
"""
SECRETS: Final = re.compile(
    rf"""
    {_PRIVATE_KEY}
  | (?: (?<![A-Za-z0-9]) | (?<=\\[nt]) ) (?: {_KEYS} | {_CREDENTIALS} | {_ASSIGNED} )
    """,
    re.VERBOSE,
)
"""API keys, tokens, private keys, and passwords in URLs and assignments."""
