"""The ready redactions. Whatever looks like a key is put together here, at run time."""

# ruff: noqa: RUF001

import base64
import random
import re
import string
import sysconfig
from itertools import product
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from checkrein import Agent, Model, Runtime, events, hooks
from checkrein.models import Reply
from checkrein.testing import call
from support import make, play, probe, results
from support import pattern_cases as cases

READY = {"phones": hooks.PHONES, "emails": hooks.EMAILS, "secrets": hooks.SECRETS}


def noise(length, letters=string.ascii_letters + string.digits):
    return "".join(random.Random(length).choices(letters, k=length))


def pem(label, newline="\n"):
    lines = [f"-----BEGIN {label}-----", noise(64), noise(64), "Qw==", f"-----END {label}-----"]
    return newline.join(lines)


def part(text):
    return base64.urlsafe_b64encode(text.encode()).decode().rstrip("=")


PHONES = [
    *("+27 82 555 0147", "+14155550123", "+1 (415) 555-0123", "+44 (0)20 7946 0958"),
    *("+33 1 99 00 12 34", "(+351) 912 345 678", "+1.415.555.0123", "+55 11 91234-5678"),
    *("0044 20 7946 0958", "+49\u00a030\u00a023125000", "(415) 555-0123", "415-555-0123"),
    *("415.555.0123", "1-800-555-0199", "415 555 0123", "082 555 0147", "0825550147"),
    *("07700 900123", "020 7946 0958", "(011) 555-0147", "(02) 5550 1234", "01 99 00 12 34"),
    *("01.99.00.12.34", "030/23125000", "03-1234-5678", "(11) 91234-5678", "98765 43210"),
    "138 0013 8000",
]
EMAILS = ["a@example.com", "first.last+tag@mail.example.co.uk", "o'neil@example.org"]
EMAILS += ["zoë@bücher.example", "x_1@sub-domain.example.xn--p1ai", f"{noise(90)}@example.com"]
PREFIXES = ["sk-", "sk-proj-", "sk-ant-api03-", "sk_live_", "ghp_", "github_pat_", "glpat-", "hf_"]
PREFIXES += ["xoxb-123-", "AIza", "gsk_", "xai-", "npm_", "whsec_", "ya29."]
SECRETS = [prefix + noise(40) for prefix in PREFIXES]
SECRETS += ["AKIA" + noise(16, string.ascii_uppercase), f"SG.{noise(22)}.{noise(43)}"]
SECRETS += [".".join([part('{"alg":"HS256"}'), part('{"sub":"1"}'), noise(43)])]
SECRETS += [pem("PRIVATE KEY"), pem("RSA PRIVATE KEY", "\r\n"), pem("OPENSSH PRIVATE KEY", "\\n")]
SECRETS += [pem("EC PRIVATE KEY")[:120]]
SECRETS += [pem("RSA PRIVATE KEY").replace("\n", "\nProc-Type: 4,ENCRYPTED\nDEK-Info: A,0F\n\n", 1)]
SETTINGS = [
    *("password={}", "DB_PASSWORD={} next", "?user=a&password={}&page=2", "Pwd={};User Id=a"),
    *('{{"password":"{}"}}', '{{"client_secret": "{}", "a": 1}}', "{{'api_key': '{}'}}"),
    *('password = "{}"', "passphrase='{}'", "password: {}\nuser: a", "My password is {} now"),
    *("aws_secret_access_key = {}", "X-Api-Key: {}", "GITHUB_TOKEN={}", '"accessToken": "{}"'),
    *("Authorization: Bearer {}", "authorization: Basic {}", "Use bearer {}."),
]
HARMLESS = [
    *("2026-12-25", "01-02-2026 10:30", "01.02.2026 10.30", "09/11/2026 1030", "01 02 2026 10"),
    *("2026-01-02T03:04:05.0123456789+02:00", "Fri, 25 Dec 2026 14:08:55 +0200", "1990-2026"),
    *("$1,234,567.89", "R 1 250 000", "+1 250 000.00", "+12.5%", "0.0123456789", "1798207735"),
    *("+27.123456, -26.204103", "192.168.100.200", "10.0.19045.3803", "v1.2.3+20260102"),
    *("INV-0123456789", "#0123456789", "978-0-306-40615-7", "02134-1234", "order 4155550123"),
    *("01234567-1234-4234-8234-012345678901", "DE89 3704 0044 0532 0130 00", "1 2 3 4 5 6 7 8 9"),
    *("react@18.2.0", "logo@2x.png", "@someone", "10 @ 4.50", "root@localhost", "a@b"),
    *("https://example.com:8080/a?b=c", "sk-learn-is-not-the-name-of-the-package", "task-1234"),
    *("hf_hub_download_with_retries", "the bearer of bad news", "bearer responsibilities"),
    *("Bearer Authentication", "The password is incorrect.", "The secret: always be kind."),
    *("password: str", "password = read_password()", "if password==other:", "password=None"),
    *("password=${DB_PASSWORD}", 'password=""', "api_key=<your key>", "PWD=/home/a"),
    *("max_tokens=4096", '"next_page_token": "abc123def"', noise(40, "0123456789abcdef")),
    *(pem("PUBLIC KEY"), pem("CERTIFICATE"), pem("PRIVATE KEY")[:27] + " is its first line"),
]


@pytest.mark.parametrize(
    ("name", "values"), [("phones", PHONES), ("emails", EMAILS), ("secrets", SECRETS)]
)
@pytest.mark.parametrize("text", ["{}", "Use {}.", "a='{}', b", "1: {}\n2", "请用{}谢谢"])
def test_the_whole_value_is_matched_and_nothing_else(name, values, text):
    found = {value: READY[name].findall(text.format(value)) for value in values}
    assert {value: hits for value, hits in found.items() if hits != [value]} == {}


def test_a_setting_loses_its_value_and_keeps_its_name():
    value = noise(15) + "7"
    assert [text for text in SETTINGS if hooks.SECRETS.findall(text.format(value)) != [value]] == []


@pytest.mark.parametrize(
    ("text", "left"),
    [
        ("postgres://app:{}@db:5432/x", "postgres://_@db:5432/x"),
        ("redis://:{}@cache", "redis://_@cache"),
        ('password="two {} words" a', 'password="_" a'),
        ("password={} a", "password=_ a"),
    ],
)
def test_a_password_may_hold_symbols(text, left):
    assert hooks.SECRETS.sub("_", text.format("ä@" + noise(4) + "!#;&")) == left


@pytest.mark.parametrize("name", READY)
def test_other_text_is_left_alone(name):
    assert [text for text in HARMLESS if READY[name].search(f"See {text}\n")] == []


def labelled(*labels):
    return [
        layout.replace("«V»", "«madeUp7Value»").replace("{label}", label)
        for layout, label in product(cases.LAYOUTS, labels)
    ]


CASES = {
    "secrets": cases.SECRETS,
    "labels": labelled("password", "token", "api-key"),
    "quoted": [f'{{"password": "«{value}»", "a": "b"}}' for value in cases.QUOTED_VALUES],
    "spacing": [f'password{" " * n}={" " * n}"«made, up»" a' for n in (0, 1, 2, 7, 150, 5000)],
    "phones": cases.PHONES,
    "emails": cases.EMAILS,
    "harmless": cases.HARMLESS,
}


def wrongly_redacted(texts):
    redact = make(["ok"], hooks=[hooks.redact(*READY.values())]).redact
    found = {text: redact(cases.plain(text)) for text in texts}
    return {text: got for text, got in found.items() if got != cases.redacted(text)}


@pytest.mark.parametrize("kind", CASES)
def test_everyday_text_loses_what_is_private_and_nothing_else(kind):
    assert wrongly_redacted(CASES[kind]) == {}


def test_every_label_is_known_in_every_layout():
    assert wrongly_redacted(labelled(*cases.LABELS)) == {}


def test_used_directly_the_pattern_finds_only_values():
    for text in [*CASES["secrets"], *CASES["labels"]]:
        values = [piece.partition("»")[0] for piece in text.split("«")[1:]]
        assert hooks.SECRETS.findall(cases.plain(text)) == values


@pytest.mark.parametrize("gap", ["=", ": ", " = ", '="', ": '", ' = "', '":"', '": "', '" : "'])
def test_sub_keeps_a_label_and_the_usual_gaps_after_it(gap):
    assert hooks.SECRETS.sub("_", f"password{gap}madeUp7Value") == f"password{gap}_"


def test_all_of_your_own_pattern_is_hidden_whatever_groups_it_has():
    agent = make(["ok"], hooks=[hooks.redact(r"pin=(?P<secret>\d+)", r"(id)-(\d+)")])
    assert agent.redact("a pin=12, id-3") == "a [redacted], [redacted]"


def test_the_standard_library_is_left_almost_whole():
    """Its top-level modules hold some addresses and examples, and much code about passwords."""
    modules = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    source = "".join(module.read_text(encoding="utf-8") for module in modules)
    assert len(source) > 3_000_000
    address = re.compile(r".*\.(com|org|net|edu|gov|(?!py)[a-z]{2})")
    for pattern in READY.values():
        false = [hit for hit in pattern.findall(source) if not address.fullmatch(hit)]
        assert len(false) <= source.count("\n") / 20_000, false


HOSTILE = {
    "phones": ["0", "1 ", "+1", "01 ", "(0", "+1-1-1-1-1-1-1a", "０－", "415-555-0123x"],
    "emails": ["a", "a.", "a@", "a'", "a@1.", "a@" + "1." * 500, "a--", "中", "中.", "a%"],
    "secrets": [
        *("a", " ", "sk-", "eyJ-", "://a:", "bearer ", "password:", "password: a", "\\neyJ"),
        *('token="', "<password>", "--a", "curl ", "  a", "password\\", "password=a" + "." * 9999),
        *("password for ", "auth(", "secret_a="),
        "password" + " " * 99_999,
        pem("PRIVATE KEY")[:28] + "a " * 500,
    ],
}


@pytest.mark.timeout(100)
@pytest.mark.parametrize("name", READY)
@pytest.mark.long
def test_a_hostile_megabyte_does_not_stall(name):
    """In quadratic time any one of these would take many minutes."""
    for unit in HOSTILE[name]:
        text = unit * (1_000_000 // len(unit))
        last = {"phones": PHONES, "emails": EMAILS, "secrets": SECRETS}[name][0]
        assert READY[name].findall(f"{text}, {last}")[-1] == last


@pytest.mark.anyio
async def test_a_result_stays_json_and_a_later_run_leaves_its_placeholders_alone():
    row = {"phone": PHONES[0], "mail": EMAILS[0], "password": noise(9), "key": pem("PRIVATE KEY")}
    policy = [hooks.redact(*READY.values())]
    agent = make([call("row"), "ok"], probe("row", returns=row), hooks=policy)
    first = await play(agent)
    assert results(first) == [
        '{"phone":"[redacted-1]","mail":"[redacted-2]","password":"[redacted-4]",'
        '"key":"[redacted-3]"}'
    ]
    assert results(await play(agent, history=first.messages))[0] == results(first)[0]


class Typist(Model):
    def __init__(self, text, step):
        self.text, self.step = text, step

    async def reply(self, request, on_text):
        for at in range(0, len(self.text), self.step):
            on_text(self.text[at : at + self.step])
        return Reply(self.text)


async def streamed(text, step, *patterns):
    agent = Agent("typist", model=Typist(text, step), hooks=[hooks.redact(*patterns)])
    async with Runtime() as runtime:
        run = await runtime.start(agent, "go")
        async with run.events() as live:
            pieces = [event.text async for event in live if isinstance(event, events.TextDelta)]
        return pieces, (await run.wait()).output


@pytest.mark.anyio
@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    st.lists(
        st.sampled_from(
            [*PHONES, *EMAILS, *SECRETS, *HARMLESS, *(s.format(noise(20)) for s in SETTINGS)]
        ),
        min_size=1,
        max_size=8,
    ),
    st.sampled_from([" ", ", ", ",", "\n"]),
    st.integers(1, 9),
    st.sets(st.sampled_from(list(READY)), min_size=1),
)
async def test_a_stream_is_redacted_as_the_whole_text_is(words, gap, step, names):
    pieces, output = await streamed(gap.join(words), step, *(READY[name] for name in names))
    assert "".join(pieces) == output


@pytest.mark.anyio
@pytest.mark.parametrize("names", [["secrets"], ["phones", "emails"]])
@pytest.mark.long
async def test_every_case_is_redacted_alike_when_each_character_is_a_chunk(names):
    """A stream is then cut at every place where it can be cut."""
    filler = " and so the text goes on for a good while, as it would in a reply.\n"
    texts = [cases.plain(text) for kind in CASES.values() for text in kind if len(text) < 1000]
    text = filler.join([*texts, *SECRETS, *PHONES])
    pieces, output = await streamed(text, 1, *(READY[name] for name in names))
    assert "".join(pieces) == output
    assert "[redacted-20]" in output


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("prose", "longest"),
    [
        ("The valve was closed at noon and nobody was hurt ", 12),
        ("Your password must be long and the key point is that it isn't shared with anyone. ", 200),
        ("今天天气很好，我们去公园散步。", 12),
    ],
)
async def test_prose_streams_in_small_pieces_even_after_a_secret(prose, longest):
    prose = prose + "Then all went on as before, in the usual way, until the end of the day. "
    text = f'password="made up" {prose * 20}'
    pieces, output = await streamed(text, 3, *READY.values())
    assert "".join(pieces) == output == text.replace("made up", "[redacted-1]")
    assert len(pieces[1]) < 200
    assert max(map(len, pieces[2:])) <= longest
