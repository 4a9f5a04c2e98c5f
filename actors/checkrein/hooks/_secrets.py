"""`hooks.SECRETS`: values known by their own form, and values known by the label before them.

A match is a lead, such as `password = "`, and then the value, which is the pattern's only group.
The commonest leads are looked behind and not consumed, so that `SECRETS.sub` keeps them.
"""

import re
from collections.abc import Iterable
from itertools import product
from typing import Final

from checkrein.hooks._redaction import BARRIERS, HIDDEN, LOOK_BACK


def _by_width(texts: Iterable[str]) -> dict[int, str]:
    """A look-behind has one width, so its alternatives are sorted into one for each."""
    found: dict[int, list[str]] = {}
    for text in texts:
        found.setdefault(len(text), []).append(re.escape(text))
    return {width: f"(?:{'|'.join(same)})" for width, same in found.items()}


def _after(words: str, then: str = "") -> str:
    return f"(?:{'|'.join(f'(?<={same}{then})' for same in _by_width(words.split()).values())})"


def _compound(words: str, last: str) -> str:
    """The end of `api_key`, `apiKey`, `API-KEY` and `api key` alike."""
    joined = rf"[_\-. ]{last}"
    return f"(?:{_after(words, last)}|{_after(words, joined)})"


# Values known by their form.

_KEYS = r"""(?a:
    [sr]k[\-_] (?=[\w\-]{0,40}[A-Z\d]) (?=[\w\-]{0,40}[A-Za-z\d]{12}) [\w\-]{20,}
  | (?: gh[pousr]_ | github_pat_ | hf_ | gsk_ | r8_ | npm_ | whsec_ | shp(?:at|ss)_ | do[opr]_v1_ )
    (?=[A-Za-z\d]{20}) \w+
  | (?: glpat- | xai- | pplx- | nvapi- | GOCSPX- | xox[abeprs]- | xapp- )
    (?=[\w\-]{0,40}[A-Z\d]) [\w\-]{20,}
  | (?: AIza | pypi-AgE | ya29\. ) [\w\-]{30,}
  | (?: AKIA | ASIA ) [A-Z\d]{16} \b
  | SG\. [\w\-]{22} \. [\w\-]{43}
  | eyJ (?<![\w\-]eyJ) [\w\-]{8,}+ (?: \.[\w\-]*+ ){1,3} \.[\w\-]++  # JSON web tokens
)"""
_BASE64 = r"[A-Za-z0-9+/=]"
_BREAK = r"(?: [ \t\r\n] | \\{1,2}[rn] )"
_PEM_KIND = r"[A-Z ]{1,20} PRIVATE[ ]KEY (?:[ ]BLOCK)? -----"
_PEM_HEAD = rf"""
    -----BEGIN {_PEM_KIND}
    (?: {_BREAK}*+ (?:Proc-Type|DEK-Info|Version|Comment): [^\r\n\\]{{0,80}}+ ){{0,3}}+
"""
_PEM = rf"""{_PEM_HEAD}
    (?: (?:{_BASE64}|{_BREAK})++ -----END {_PEM_KIND} | (?: {_BREAK}*+ {_BASE64}{{16,}}+ )++ )
"""
_CREDENTIALS = r"""(?:
    (?<=://) [\w.%+@\-]{0,128}+ : (?!\d+[,?]) [^\s/"`<>{}\\]{1,256} (?=@)
  | (?<=hooks\.slack\.com/services/) (?a:[\w/]{20,})
  | (?i: (?<=bearer[ ]) | (?<=authorization:[ ](?:basic|token)[ ]) )
    (?= [a-z\-]{0,40}+ [A-Z]?+ [a-z\-]{0,40}+ [A-Z0-9] ) [\w.~+/=\-]{11,} [\w=]
  | (?i:(?<=cookie:[ ])) [\w.\-]{1,64}+ = [^\r\n"'\\]{8,1000}+
)"""
_KNOWN = rf"{_PEM} | {_KEYS} | {_CREDENTIALS}"

# Labels. Each of these is true at the place where a label ends.

_FOREIGN = "passwort kennwort wachtwoord contraseña senha пароль 密码 密碼 パスワード 비밀번호"
_KEY_KINDS = (
    "api app application secret access private account auth signing encryption master client"
    " license subscription session ssh hmac jwt shared consumer"
)
_TOKEN_KINDS = "access refresh session private auth api bot bearer security secret"
_NOT_SECRET = (
    "page next continuation pagination sync cursor cancel idempotency eos bos pad"
    " public primary foreign partition sort cache object"
)
_LAST_WORDS = (
    "password passwd passphrase passcode pass pwd pw secret key token credentials credential"
    f" authorization auth cookie signature sig {_FOREIGN}"
).split()
"""Every label ends in one of these."""
_STEM = "(?i:pass|pwd?|secret|key|token|credential|auth)"
_RANDOM = r"""(?! \w++:// | (?:[A-Za-z]++\d?[_.]){1,5}[A-Za-z]++\d?\b ) (?= [\W\d_]{0,40}+[A-Za-z] )
    (?: (?= [^\s"',(]{8} | (?<=["'])[^\s"']{6} ) [^\s"',(]{0,40}\d
      | (?<=["']) (?=\w{8}) (?: [A-Za-z]{20} | [A-Za-z]{0,20}(?-i:[a-z][A-Z]) ) )
"""
_SURE_LABEL = rf"""
    {_after(f"password passwd passphrase passcode secret {_FOREIGN}")}
  | (?<=pwd) (?! =/ | =[a-z]:\\ )
  | (?<=key) {_compound(_KEY_KINDS, "key")}
  | (?<=token) {_compound(_TOKEN_KINDS, "token")}
  | (?-i: (?<=_PASS) | (?<=_PW) | (?<=_TOKEN) (?<!PAGE_TOKEN) (?<!NEXT_TOKEN) )
  | (?<=cookie) (?= \\*+["']:[ ]?\\*+["'] [\w.\-]{{1,64}}+= )
"""
_UNSURE_LABEL = rf"""
    (?<=token) (?!{_compound(_NOT_SECRET, "token")})
  | (?-i:(?<=_KEY)) (?!{_compound(_NOT_SECRET, "key")})
  | (?<=pass) (?: (?<![a-z]pass) (?-i:(?<!PASS)) | (?-i:(?<=Pass)) ) | (?<=[\W_]pw)
  | {_after("auth authorization credential credentials requirepass ?sig &sig amz-signature")}
"""
_LABEL = rf"""(?i: {_SURE_LABEL}
  | (?:{_UNSURE_LABEL}) (?= [\s\\"'`\]=:>|\uff1a]++ (?:b["']|str[ ]=[ ]["'])?+ {_RANDOM} ) )
"""

# What follows a label and is no secret.

_END = r"""(?= [,;:.)\]}]*+ (?: [\s"'`&] | \\+["'n] | </ | \Z ) )"""
_END_OF_LINE = r"""(?= [ \t]*+ (?: [\r\n] | \\[rn] | \Z ) | [ \t]++ [\#\-] )"""
_STAND_IN = r"""(?:
    \$?\{\{ [^{}\n]{1,80}+ \}\} | [$\#]\{ [^{}\n]{1,80}+ \} | \$\( [^()\n]{1,80}+ \)
  | \{ (?: [A-Za-z_.!:\[\]'"()]{0,80}+ | \d ) \} | < [^\W\d] (?:[^\W\d]|[ .\-]){0,80}+ >
  | \$[A-Z_][A-Z\d_]{0,80}+ | %[A-Z_]{1,80}+% | %(?:\(\w{1,80}+\))?[srv] | \?
  | (?:[A-Z]{1,20}+_){1,6}(?:KEY|TOKEN)
  | [*•]{3,80}+ | \.\.\. | (?i: none | null | nil | undefined | true | false | string | required )
)"""
_NO_VALUE = rf"""
    \[(?i:redacted) | {_STAND_IN} (?: (?<!["'`]) (?=\\*+["'`]) )
  | (?: ~ | \.\.? | /[a-z]{{2,20}}+ ) / [a-z.]  # the path of a file that holds it
"""
_AFTER_A_STRING = r"""
    (?<!["']:["']) (?<!["']:[ ]["'])  # the quote closes a string, as in input("Password: ")
    (?: [)\]};:,]++ (?:[\s."']|\Z) | [\r\n] | \Z | [ ]?[+%.][ ] | ["']?[ ]?\+[ ]?[A-Za-z_.]++[ +);]
      | \.\w++\( | [ ](?:if|else|in|and|or)[ ] )
"""
_NAME = r"[A-Za-z_][A-Za-z_.]{0,80}+"
_ABOUT_SECRETS = rf"(?=[A-Za-z_.]{{0,60}}?{_STEM})"
_CODE = rf"""
    {_STAND_IN} {_END} | \$[a-z_]{{1,80}}+ (?:{_END}|->|\[) | [\[{{(] (?: [\s"'\]}})] | \Z )
  | [&*(]? (?: {_NAME} | (?=\w{{0,40}}[._]|b64|sha\d) [A-Za-z_][\w.]{{0,80}}+ )
    (?: [!?]?[(\[] (?![A-Za-z]++\d) | ::[A-Za-z_]++[:(] | <[A-Za-z&]\w*+[<>,] )
  | (?:self|this|cls|args)\. | {_ABOUT_SECRETS} [A-Za-z_]++\??\.{_NAME} !?{_END}
  | (?: {_ABOUT_SECRETS} | (?=[A-Za-z]{{0,40}}+[_.]) | (?![A-Za-z]{{6}}) ) {_NAME}
    (?: [,)}}]{_END} | ,\w++= | [ ]\}} | [ ](?:or|if)[ ] )
  | (?: (?<=password=) password | (?<=key=|ken=) [a-z]++_(?:key|token) ) {_END}
  | [A-Za-z][\w.]{{0,60}}? (?:Private|Public)Key | [bfru]{{1,2}}["']
"""
_CODE_AFTER_A_SPACE = rf"""
    (?<==[ ]) (?! (?<=word[ ]=[ ])secret\b )
    (?: [A-Za-z]*+[_.]{_NAME} | (?:[a-z]++(?=[A-Z])|api|auth)? {_STEM} (?i:word|wd)? s? )
    {_END}
  | (?:await|new|lambda|not)[ ] | !(?:vault|Ref|Sub|secret)[ ] | (?:[&*]|\[\])(?:str|byte|\[)
  | (?!My|Super|Top) (?=[A-Z]) (?:Base64)? [A-Za-z_]{{0,40}}?  # a type, or a name in a usage line
    (?: {_STEM} | Str | [Bb]ytes | Type | Field | Text ) [A-Za-z_]{{0,40}}+ {_END}
  | [a-z_]++\.[A-Z][A-Za-z]++ {_END}
  | (?: Uint8Array | bytes32 | Buffer | (?i: bytearray | boolean | object | number | optional
      | missing | hidden | changed | success | failed | invalid | expired | incorrect | unknown
      | options? | argument ) ) {_END}
"""
_PROSE = (
    "(?i:the|an?|of|to|for|if|is|are|was|or|and|be|in|on|at|not|no|with|that|used?|from|then|please"
    "|must|should|your|str|string|optional|password|secret|key|token)"
)

# Values. The last character of the lead says which kind follows.

_WORDS = rf"""(?<=[ \t]) (?<![A-Za-z][ ])
    (?!{_PROSE}[ ]) [^\s\#]{{1,40}}+ (?<![,;:.])
    (?: [ ] (?!{_PROSE}\b) \w[^\s=:(\[]{{0,19}}+ (?<![,;.]) ){{1,7}}+ {_END_OF_LINE}
"""
_WORD = r"""(?:
    (?! [,;.)\]}]{1,8}+ (?:[\s"'`]|\\{1,7}"|\Z) | \\{1,7}["'] | </ | ["'`](?!\w)
      | &quot; | %22(?!\w)
      | (?: &amp; | [&;] ) [\w.\-]{1,40}+ (?:[ ]\w{1,20}+)? = | (?: , | \\[rn] ) \w{1,40}+[=:] )
    [^\s、。\uff0c]
){1,1000}+"""


def _quoted(closed: bool) -> str:
    """A value goes on past the end of its line only if its quote is closed."""
    kinds = [
        r"""(?<=\\\\") (?: [^"\\\n] | \\{1,4}+(?!\\{0,3}") ){1,1000}+""",
        r"""(?<=\\") (?: [^"\\\n] | \\\\\\. | \\[^"] ){1,1000}+""",
        r"(?<=“) [^”\n]{1,1000}+",
        r"""(?<=\\') (?: [^'\\\n] | \\[^'] ){1,1000}+""",
    ]
    for quote in "\"'`":
        unit = rf"[^{quote}\\] | \\[\s\S] | {quote * 2}(?=\w)"
        kinds.append(rf"(?<={quote}) (?:{unit}){{1,1000}}+ {f'(?={quote})' * closed}")
        kinds.append(rf"(?<={quote}) (?:(?![\r\n])(?:{unit})){{1,1000}}+")
    return f"(?:{'|'.join(kinds)})"


_VALUE = rf"""(?:
    {_quoted(closed=True)}
  | (?<=>) [^<]{{1,1000}}+ (?=</) | (?<=CDATA\[) (?:(?!\]\]>).){{1,1000}}+
  | (?<==) \{{ [^}}\n]{{1,200}}+ \}} (?=;) | {_WORDS} | {_WORD}
) (?a:[\w+/=\-]*+)"""
_IS_SECRET = rf"""(?! {_NO_VALUE} ) (?:
    (?<=["'`]) (?! \\*+["'`](?:\W|\Z) | {_AFTER_A_STRING} )
  | (?<!["'`]) (?! [\s"'`=“] | (?<==)> | \\+["'] | {_CODE} )
    (?: (?<=[=“])
      | (?! {_CODE_AFTER_A_SPACE} )
        (?: (?=[^\s,]{{0,40}}\d) (?= \S{{6}} | \w{{4}}{_END} )
          | (?<=[A-Za-z][ ]) (?<!is[ ]) (?=[a-z]++[A-Z])
          | (?= \S{{0,40}}[^\W_][!@\#$%^&*£€][^\W_] )
          | (?<=\s) (?<!is[ ]) (?= [^\s(]{{6,80}}+ (?<![.,;:]) {_END_OF_LINE} ) ) )
)"""

# Leads.

_QUOTE = r"""(?:\\*+["'`])"""
_OPENING = rf"""(?: (?:[bru]|Secret\w{{0,6}}\()? (?: "{{3}}\n? | '{{3}}\n? | {_QUOTE} | “ ) )?+"""
_SPACE = r"[ \t\u00a0\u3000]"
_SHORT_GAPS = map("".join, product(['"', "'", ""], [" ", ""], "=:", [" ", ""], ['"', "'", ""]))
_ENDINGS = dict.fromkeys((word[-2], word[-1]) for word in _LAST_WORDS)
_ENDING = "|".join(f"[{a}{a.upper()}][{b}{b.upper()}]" for a, b in _ENDINGS)
_LAST = "".join(b + b.upper() for _, b in _ENDINGS)
_SHORT_LEAD = "|".join(
    f"(?<=[{_LAST}]{gaps}) (?<=(?:{_ENDING}).{{{width}}}) (?<={_LABEL}.{{{width}}})"
    for width, gaps in _by_width([*_SHORT_GAPS, " is "]).items()
)
_SIGN = rf"{_SPACE}*+ (?: => | [:?]= | [=:\uff1a\uff1d](?![=:]) ) {_SPACE}*+"
_NOT_SHORT = r"""(?! ["']?[ ]?[=:][ ]?+["']?+ (?![bru]["']|Secret) [^\s\\"'`=>“] )"""
_ASSIGNMENT = rf"(?:{_QUOTE}\]?|\]|\*\*)? {_SIGN}"
_SUFFIX = r"""(?i: [_\-]? (?: \d\d? | confirm(?:ation)? | base | value | string | pem
    | prod(?:uction)? | dev | staging | test | live | new | old | r[ow] ) )"""
_OTHER_GAP = rf"""
    {_QUOTE} (?=[ :]*+[\r\n]) \s*+ : \s++ (?={_QUOTE})
  | : [ ]?[\w&\[\]|. ]{{1,30}}+ = [ ]? (?={_QUOTE}|Secret)  # a type, and then a default
  | : [ ][|>][+\-]? \r?\n [ ]++  # a YAML block
  | :\*\*[ ] | %3D | %22%3A(?:%20|\+)?%22 | &quot;:[ ]?&quot;
  | {_QUOTE}? [\s,]++ {_QUOTE}? (?i:value) {_ASSIGNMENT}
  | [ ](?:is|was) (?: :[ ] | [ ](?={_QUOTE}) ) | [是为は] {_SPACE}?
"""
_LOOSE_GAP = rf"(?: {_QUOTE}? (?:[ ][|\-][ ]|[,(= \t]++) | :\r?\n[ ]++ ) {_QUOTE}?+ (?<!=)"
_ABOUT_IT = "(?i:id|name|file|path|dir|ur[il]|arn|ref|type|version|prefix|hint|hasher|alg|policy)"
_WORDY_GAP = rf"""(?:
    _ (?!{_ABOUT_IT}) [A-Za-z]{{2,12}}+ {_ASSIGNMENT} | {_ASSIGNMENT} \[ (?={_QUOTE})
  | [ ](?:for|of|to)[ ] [^\n:]{{1,40}}? (?:[ ]is:?|:) [ ] | [ ]\( [^()\n]{{1,30}}+ \):[ ] | 's[ ]
) {_QUOTE}?+"""
"""Much else is written so, such as `"password": ["required"]`: the value must be `_MIXED`."""
_USER_FIRST = r"""(?<=[Aa]uth) [ ]?=?[ ]? \( [^,()\n]{1,40}+ ,[ ]? ["']"""
_MIXED = r"(?=[\w!@\#$%^&*+/=]{8}) (?=\w{0,40}[^\s(.]{0,9}\d) (?=\S{0,40}[a-z]) (?=\S{0,40}[A-Z])"
_AFTER_A_FLAG = rf"""(?: [ \t]++ (?:\\\n\s*+)? {_QUOTE}?+ | ["'],\s*+["'] ) (?!-)"""
_ELEMENT = r"""
    (?: ["']?[ ]\w{1,20}+= [^<>\n]{0,200}+ (?<=["']) | ["' ] | </key>\s*+<string )?
    > \s*+ (?:<!\[CDATA\[)?+
"""
_IS_CONTENT = rf"""(?! {_NO_VALUE} | {_STAND_IN}\s*+< )
    (?= [^<]{{1,1000}}+ </[\w:.\-]{{0,40}}?(?:{_STEM}|string|property|entry|param|[^\0-~])
      | (?<=CDATA\[) )
"""
_SCHEME = rf"""(?i: (?<=authorization) (?:{_ASSIGNMENT}|["'],[ ]?) {_QUOTE}?
    (?: basic | bearer | token | bot | api-?key | key | negotiate | ntlm | ssws ) {_SPACE}++ )
"""
_IS_CREDENTIAL = rf"""(?=[\w.~+/=\-]{{4}})
    (?! {_CREDENTIALS} | [A-Za-z][a-z]*+\.?[ ][A-Za-z] | (?i:token|credentials){_END} )
"""
_COMMAND = r"(?: curl | mysql\w{0,5} | mariadb | sshpass | docker[ ]login ) (?=[ ])"
_OPTION = rf"""[ ] (?: (?:-u[ ]?|--user[ =]) ["']? [\w.@\-]{{1,64}}+: | -p[ ]?+{_QUOTE}?+ )
    (?! - | {_NO_VALUE} | {_STAND_IN}{_END} | [\d:]++\s ) (?: (?<![ ]) | (?=\S{{0,40}}\d) ) (?=\S)
"""
_SQL = r"(?: IDENTIFIED[ ]BY | identified[ ]by | PASSWORD )[ ]'"

_PASSPHRASE = rf"""
    [\w.\-]{{3,40}}+ (?=[ ]*+[:=]) {_LABEL} [ ]*+ (?: = | : (?:[ ][|>]-?\n)? ) [ ]++
    (?= \w\S*+[ ]\w\S*+[ ]\w | \w++[ ]\w{{0,20}}\d ) (?={_WORDS}) (?! {_CODE} | {_NO_VALUE} )
"""

# Each alternative begins with a quick test that most places in a text fail.
_FROM_A_LABELS_END = rf"""
    (?<=[{_LAST}]) (?![a-z]) (?<={_ENDING})
    (?: {_LABEL}
        (?: (?: (?: (?:{_SUFFIX}|{_NOT_SHORT}) {_ASSIGNMENT} | {_SUFFIX}? (?:{_OTHER_GAP}) )
                {_OPENING}
              | (?:{_SUFFIX}|{_NOT_SHORT}) {_LOOSE_GAP} {_MIXED}
              | {_WORDY_GAP} {_MIXED} ) {_IS_SECRET}
          | {_SUFFIX}? {_ELEMENT} {_IS_CONTENT} )
      | {_USER_FIRST} {_MIXED} {_IS_SECRET} | {_SCHEME} {_IS_CREDENTIAL} )
"""
_FROM_A_WORDS_START = rf"""
    (?<! [A-Za-z0-9] (?<!\\[nt]) ) (?=[\S])
    (?: (?= [\-srghndxpwGAySe][\-khilfs8npoavOIKSyG] ) (?= {_PEM} | {_KEYS} )
      | (?<= //|s/|[rRcCnN:][ ] ) (?= {_CREDENTIALS} )
      | (?: (?<= .[=:"'] | [=:s][ ] ) (?:{_SHORT_LEAD})
          | -(?<![\w\-]-) [\w.\-]{{2,40}}+ (?=[ \t"']) {_LABEL} {_AFTER_A_FLAG}
          | {_SQL} ) {_IS_SECRET}
      | {_COMMAND} [^\n]{{0,200}}? {_OPTION}
      | (?: (?<![^\n\t]) | (?<=[ ][ ]) ) {_PASSPHRASE} )
"""
SECRETS: Final = re.compile(
    rf"(?: {_FROM_A_LABELS_END} | {_FROM_A_WORDS_START} ) (?P<{HIDDEN}> {_KNOWN} | {_VALUE} )",
    re.VERBOSE,
)
"""API keys, tokens, private keys, and passwords in URLs and after their labels."""

_PAUSE = re.compile(r"(?<=\S)\s|[,、。\uff0c]")
_UNFINISHED = re.compile(
    rf"""
    (?: (?i: {"|".join(_LAST_WORDS)} | bearer ) {_SUFFIX}?
        (?: (?:\s*+\S){{0,50}}+
          | (?: (?: {_ASSIGNMENT} | {_OTHER_GAP} ) {_OPENING} | {_LOOSE_GAP} | {_AFTER_A_FLAG}
              | {_WORDY_GAP} | {_USER_FIRST} | {_SCHEME} | [ ]is[ ] )
            (?: {_quoted(closed=False)} | (?<![A-Za-z][ ]) [^\n]{{0,220}}+ | {_WORD} )
            (?:\s*+\S){{0,24}}+
          | ["']?[ ]\w++= [^<>\n]{{0,200}}+
          | {_ELEMENT} (?: (?<=CDATA\[) .{{0,1000}}+ | [^<]{{0,1000}}+ ) )
      | (?i:cookie:[ ]) .{{0,1100}}+ | :// \S{{0,400}}+ | {_COMMAND} .{{0,1200}}+
      | {_SQL} [^']{{0,1000}}+ | -----BEGIN (?:\s*+\S){{0,200}}+
      | {_PEM_HEAD} (?:{_BASE64}|{_BREAK})*+ [\-A-Z ]*+
      | (?<!{_BASE64}) {_BASE64}{{16,}}+ (?:\s*+\S){{0,40}}+
      | (?i: {_KEY_KINDS.replace(" ", "|")} | {_TOKEN_KINDS.replace(" ", "|")}
           | {_NOT_SECRET.replace(" ", "|")} | docker | identified(?:[ ]by)? )
    ) \s*+ \Z
  | [ \t]{{100}}
    """,
    re.VERBOSE,
)
"""The text ends where a lead, a value, or what decides about them may still go on."""


def _is_barrier(text: str, place: int) -> bool:
    return _PAUSE.match(text, place) is not None and not any(
        _UNFINISHED.search(text, max(0, place - reach), place + 1) for reach in (80, LOOK_BACK)
    )


BARRIERS[SECRETS] = _is_barrier
