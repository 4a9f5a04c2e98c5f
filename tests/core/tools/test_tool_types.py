"""A type that a programmer would write works whole, or is refused with advice."""

import collections
import enum
import ipaddress
import os
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Literal, NamedTuple, NewType, NotRequired, Required, TypedDict
from uuid import UUID

import attrs
import jsonschema_rs
import msgspec
import pydantic
import pytest
from mcp.server.mcpserver import Context as MCPContext
from pydantic import Field
from typing_extensions import TypeAliasType

from checkrein import Runtime, tool
from checkrein.testing import call
from support import VIRTUAL, make, play, results, statuses


@dataclass
class Leak:
    street: str
    litres: int = 5


@dataclass
class AllClear:
    note: str


@dataclass
class Alarm:
    note: str


@dataclass
class DatedNote:
    note: str
    day: date


class Kind(enum.Enum):
    ALL = "all"
    ANY = "any"


@dataclass
class All:
    kind: Literal[Kind.ALL]
    of: "list[All | Either | Leak]"


@dataclass
class Either:
    kind: Literal[Kind.ANY]
    of: "list[All | Either | Leak]"


@dataclass
class Plan:
    steps: list[Leak | AllClear]
    log: Annotated[Path | None, "Where to write."] = None
    tags: list[str] = field(default_factory=list)
    crews: int = Field(default=1, gt=0)


class Shift(TypedDict, total=False):
    start: Required[datetime]
    note: Annotated[NotRequired[str | Path], "Anything odd."]


class Spot(NamedTuple):
    x: float
    y: float = 0


@attrs.define
class Crew:
    since: datetime
    size: int = attrs.field(default=1, validator=attrs.validators.gt(0))
    names: list[str] = attrs.Factory(list)


class Visit(pydantic.BaseModel):
    day: date
    hours: tuple[int, int] = (9, 17)

    @pydantic.model_validator(mode="before")
    @classmethod
    def look(cls, given):
        return given


class Undecided(msgspec.Struct):
    it: Leak | AllClear


class RunContext:
    pass


AT, NOON = "2026-03-04T12:00:00", datetime(2026, 3, 4, 12)
KRAAL, DRY = {"street": "Kraal"}, {"note": "dry"}
TYPES = [
    (Path, "notes/a.txt", Path("notes/a.txt"), 1),
    (os.PathLike[str], "a", Path("a"), 1),
    (list[Path] | Path | None, ["a"], [Path("a")], [1]),
    (dict[Path, NewType("Log", Path)], {"a": "b"}, {Path("a"): Path("b")}, {"a": 1}),
    (re.Pattern[str], "a+", re.compile("a+"), "("),
    (ipaddress.IPv4Address | ipaddress.IPv6Address, "::1", ipaddress.ip_address("::1"), 1),
    (UUID, str(UUID(int=1)), UUID(int=1), "1"),
    (Decimal, "0.10", Decimal("0.10"), "ten"),
    (timedelta, "PT90S", timedelta(seconds=90), "soon"),
    (date | datetime, AT, NOON, "noon"),
    (TypeAliasType("Counts", list[int]), [1], [1], ["1"]),
    (dict[str, pydantic.JsonValue], {"a": [1]}, {"a": [1]}, [1]),
    (Iterable[int], [1], [1], ["1"]),
    (Leak | AllClear, DRY, AllClear("dry"), {}),
    (Leak | AllClear, KRAAL, Leak("Kraal"), {"street": 1}),
    (AllClear | DatedNote, DRY | {"day": "2026-03-04"}, DatedNote("dry", NOON.date()), []),
    (list[Leak] | list[AllClear], [DRY], [AllClear("dry")], [DRY, KRAAL]),
    (
        All | Either,
        {"kind": "any", "of": [{"kind": "all", "of": [KRAAL]}]},
        Either(Kind.ANY, [All(Kind.ALL, [Leak("Kraal")])]),
        {"kind": "none", "of": []},
    ),
    (
        Plan,
        {"steps": [KRAAL, DRY], "log": "a"},
        Plan([Leak("Kraal"), AllClear("dry")], Path("a"), crews=1),
        {"steps": [], "crews": 0},
    ),
    (Shift, {"start": AT}, {"start": NOON}, {"note": "a"}),
    (Spot, [1], Spot(1.0), [1, 2, 3]),
    (Crew, {"since": AT}, Crew(NOON), {"since": AT, "size": 0}),
    (Visit, {"day": "2026-03-04"}, Visit(day=NOON.date()), {"day": "2026-03-32"}),
    (
        Visit,
        {"day": "2026-03-04", "hours": [1, 2]},
        Visit(day=NOON.date(), hours=(1, 2)),
        {"day": "2026-03-04", "hours": ["1", 2]},
    ),
]
NO_DEFAULT = object()


def taking(annotation, default=NO_DEFAULT, **options):
    async def take(value):
        made.got.append(value)

    take.__annotations__ = {"value": annotation}
    take.__defaults__ = None if default is NO_DEFAULT else (default,)
    made = tool(take, **options)
    made.got = []
    return made


class TestRuns:
    pytestmark = VIRTUAL

    @pytest.mark.parametrize(("kind", "good", "expected", "bad"), TYPES, ids=range(len(TYPES)))
    async def test_as_a_parameter(self, kind, good, expected, bad):
        made = taking(kind, effect=True)
        outcome = await play(make([call("take", value=bad), call("take", value=good), "."], made))
        assert results(outcome)[0].startswith("Not run: invalid arguments")
        assert [(type(value), value) for value in made.got] == [(type(expected), expected)]
        assert jsonschema_rs.is_valid(made.spec.parameters, {"value": good})

    @pytest.mark.parametrize(("kind", "good", "expected", "bad"), TYPES, ids=range(len(TYPES)))
    async def test_as_an_answer(self, kind, good, expected, bad):
        agent = make([msgspec.json.encode(each).decode() for each in (bad, good)], output=kind)
        async with Runtime() as runtime:
            outcome = await runtime.run(agent, "go")
        assert (outcome.output, outcome.usage.turns) == (expected, 2)
        assert jsonschema_rs.is_valid(agent.model.requests[0].output_schema, good)

    @pytest.mark.parametrize(
        ("kind", "default", "expected"),
        [
            (Annotated[int, Field(default=5, description="How many")], NO_DEFAULT, 5),
            (int, Field(default=5, description="How many"), 5),
            (Annotated[int, Field(description="How many")], 5, 5),
            (list[int], Field(default_factory=list, description="How many"), []),
            (Shift | None, Field(None, description="How many"), None),
        ],
    )
    async def test_a_default_in_a_field_is_used(self, kind, default, expected):
        made = taking(kind, default)
        await play(make([call("take"), call("take", value=None), "done"], made))
        schema = made.spec.parameters
        assert (made.got, schema["required"]) == ([expected] * 2, [])
        assert schema["properties"]["value"]["description"] == "How many"

    async def test_an_error_gives_the_whole_path(self):
        step = call("take", value={"steps": [DRY, {"street": 1}]})
        outcome = await play(make([step, "done"], taking(Plan)))
        assert "got `int` - at `$.value.steps[1].street`" in results(outcome)[0]

    async def test_long_patterns_that_differ_at_the_end_are_different_effects(self):
        steps = [call("take", value="a" * 300 + end) for end in "xyx"]
        outcome = await play(make([*steps, "done"], taking(re.Pattern, effect=True)))
        assert statuses(outcome) == [("take", "applied")] * 2


def test_a_parameter_that_could_only_be_empty_is_accepted_if_it_has_a_default():
    assert taking(set[Leak] | None, None).spec.parameters["required"] == []


def test_the_model_is_told_about_the_fields_of_a_class():
    def go(plan: Plan, spot: Spot, shift: Shift, visit: Annotated[Visit, "When."]) -> None: ...

    schema = tool(go).spec.parameters
    named = schema["$defs"]
    assert named["Plan"]["properties"]["log"]["description"] == "Where to write."
    assert [item["title"] for item in named["Spot"]["prefixItems"]] == ["x", "y"]
    assert named["Shift"]["properties"]["start"]["format"] == "date-time"
    assert schema["properties"]["visit"]["description"] == "When."


@pytest.mark.parametrize(
    ("kind", "advice"),
    [
        (RunContext, "checkrein's Context"),
        (MCPContext | None, "checkrein's Context"),
        (list[type("Connection", (), {})], "functools.partial"),
        (collections.deque[int], "Take a list"),
        (Callable[[int], int], "Literal of names"),
        (set[Leak], "use a list"),
        (re.Pattern[bytes], "write str"),
        (dict[tuple[int, int], str], "list of pairs"),
        (AllClear | Alarm, "AllClear and Alarm look the same"),
        (Undecided, "plain dataclass"),
        ([Leak, AllClear], "A | B"),
        ("Missing", "top of its module"),
    ],
)
def test_a_refusal_says_what_to_write(kind, advice):
    with pytest.raises(TypeError, match="parameter 'value'") as parameter:
        taking(kind)
    with pytest.raises(TypeError, match="output=") as output:
        make(["."], output=kind)
    for error in parameter, output:
        assert advice in str(error.value)
        assert "schema_hook" not in str(error.value)


@dataclass
class Payment:
    at: datetime
    amount: Decimal
    to: Visit | None = None
    note: Annotated[str, "Why."] = ""


@dataclass
class Stamp:
    at: datetime
    seen: set[Leak] | None = None

    def __init__(self, at, seen=None):
        self.at, self.seen = str(at), seen


@pytest.mark.parametrize(
    ("kind", "sent", "fingerprint"),
    [
        (Stamp, {"at": AT}, "f1deb54607ae3239ddd7bdd6b51ec2d7"),
        (Payment, {"at": f"{AT}Z", "amount": 10.10}, "27d7690e182f1943e193bf3e2f094b07"),
        (list[Spot], [[1], [2, 2.5]], "64a5f127a63ce4036ecfd0626d234df2"),
        (Crew, {"since": AT}, "dc0892b22f6e7fe23517d2d0e9e4224b"),
        (NewType("Count", int), 2.0, "79b05365e6ee7e0a99c61dfcf3d506d6"),
        (
            Annotated[re.Pattern, Field(description="It.")],
            "a" * 300,
            "1decfc450930c395c62385b70fcab453",
        ),
    ],
    ids=range(6),
)
def test_a_call_has_the_fingerprint_that_release_1_stored(kind, sent, fingerprint):
    arguments = msgspec.json.encode({"value": sent}).decode()
    assert taking(kind, effect=True)._traits.fingerprint(arguments) == fingerprint
