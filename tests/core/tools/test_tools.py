import dataclasses
import datetime
import enum
import functools
import json
import os
from collections.abc import Callable
from typing import Annotated, Literal, TypedDict

import msgspec
import pydantic
import pytest

from checkrein import Context, tool
from checkrein.testing import call
from support import make, play, postponed, probe, results, statuses

pytestmark = pytest.mark.anyio


class Size(enum.Enum):
    SMALL = "small"
    LARGE = "large"


@dataclasses.dataclass
class Point:
    x: int


class Street(pydantic.BaseModel):
    name: str


class Address(pydantic.BaseModel):
    street: Street
    since: datetime.date | None = None


class Parcel(msgspec.Struct):
    size: Size
    to: Address


class Options(TypedDict):
    fast: bool


async def use(function, deps=None, **arguments):
    made = function if hasattr(function, "spec") else tool(function)
    return results(await play(make([call(made.name, **arguments), "done"], made), deps=deps))[0]


def taking(annotation, received=None):
    async def take(value):
        received.append(value)

    take.__annotations__ = {"value": annotation}
    return take


KRAAL = {"street": {"name": "Kraal"}}
ADDRESS = Address(street=Street(name="Kraal"))


@pytest.mark.parametrize(
    ("annotation", "good", "expected", "bad"),
    [
        (int, 2.0, 2, 2.5),
        (float, 2, 2.0, "2"),
        (bool, True, True, "yes"),
        (list[str], ["a"], ["a"], [1]),
        (dict[str, int], {"a": 1}, {"a": 1}, []),
        (Size | None, "large", Size.LARGE, "huge"),
        (Size | None, None, None, 0),
        (Literal["a", "b"], "a", "a", "c"),
        (datetime.date, "2026-01-02", datetime.date(2026, 1, 2), "soon"),
        (Annotated[int, msgspec.Meta(ge=1)], 1, 1, 0),
        (Point, {"x": 1}, Point(1), {}),
        (Options, {"fast": True}, {"fast": True}, {}),
        (Address, KRAAL, ADDRESS, {"street": {}}),
        (Address | None, None, None, 1),
        (list[Address | Street], [KRAAL], [ADDRESS], [{}]),
        (Annotated[int, pydantic.Field(gt=5)], 6, 6, 5),
        (
            Parcel,
            {"size": "small", "to": KRAAL},
            Parcel(Size.SMALL, ADDRESS),
            {"size": "small", "to": 1},
        ),
    ],
)
async def test_arguments_arrive_as_their_types_and_bad_ones_go_back(
    annotation, good, expected, bad
):
    received = []
    made = tool(taking(annotation, received))
    assert (await use(made, value=bad)).startswith("Not run: invalid arguments")
    assert (await use(made)).startswith("Not run: invalid arguments")
    await use(made, value=good)
    assert [(type(value), value) for value in received] == [(type(expected), expected)]
    schema = made.spec.parameters
    for piece in json.dumps(schema).split('"#/$defs/')[1:]:
        assert piece.split('"')[0] in schema["$defs"]


def test_required_and_nullable_stay_separate():
    def order(
        size: Size | None, mode: Literal["a", "b"] = "a", tags: tuple[str, ...] = ("x",)
    ) -> None: ...

    schema = tool(order).spec.parameters
    assert (schema["required"], schema["additionalProperties"]) == (["size"], False)
    assert {"type": "null"} in schema["properties"]["size"]["anyOf"]
    assert schema["properties"]["mode"] == {"enum": ["a", "b"], "default": "a"}


def test_two_types_with_one_name_keep_their_own_definitions():
    other = dataclasses.make_dataclass("Street", [("number", int)])

    def both(a: other, b: Address) -> None: ...

    definitions = tool(both).spec.parameters["$defs"].values()
    assert {"number", "name"} <= {name for each in definitions for name in each["properties"]}


@pytest.mark.parametrize(
    "docstring",
    [
        "Find a main.\n\nArgs:\n    street (str): Where to\n        look.\n"
        "    n: How many.\n\nReturns:\n    It.",
        "Find a main.\n\nParameters\n----------\nstreet : str\n    Where to\n    look.\n"
        "n\n    How many.\n\nReturns\n-------\nstr",
        "Find a main.\n\n:param str street: Where to\n    look.\n"
        ":param n: How many.\n:returns: It.",
    ],
)
def test_descriptions_come_from_the_docstring(docstring):
    def find(street: str, n: int, depth: Annotated[int, "In metres."]) -> None: ...

    find.__doc__ = docstring
    spec = tool(find).spec
    described = [schema["description"] for schema in spec.parameters["properties"].values()]
    assert (spec.description, described) == (
        "Find a main.",
        ["Where to look.", "How many.", "In metres."],
    )


class Crews:
    """Ask about a crew."""

    town = "Here"

    def plain(self, n: int) -> str:
        return f"{self.town} {n}"

    @tool(timeout=30)
    async def marked(self, n: int) -> str:
        return f"{self.town} {n}"

    async def __call__(self, n: int) -> str:
        return f"{self.town} {n}"


def greet(town: str, /, n: int) -> str:
    return f"{town} {n}"


def logged(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


@pytest.mark.parametrize(
    "function",
    [
        Crews().plain,
        Crews().marked,
        Crews(),
        functools.partial(greet, "Here"),
        functools.partial(Crews()),
        logged(Crews().__call__),
    ],
)
async def test_every_kind_of_callable(function):
    assert await use(function, n=3) == "Here 3"


async def test_positional_only_parameters_and_direct_calls():
    assert await use(greet, town="There", n=1) == tool(greet)("There", 1) == "There 1"


async def test_the_model_cannot_override_what_a_partial_has_bound():
    def read(path: str, root: object) -> str:
        return f"{root}/{path}"

    bound = tool(functools.partial(read, root="/safe"))
    assert list(bound.spec.parameters["properties"]) == ["path"]
    assert (await use(bound, path="a", root="/")).startswith("Not run")


async def test_postponed_annotations_resolve_one_by_one_in_their_own_module():
    made = tool(logged(postponed.paint))
    assert list(made.spec.parameters["properties"]) == ["colour"]
    assert await use(made, deps="brush", colour="red") == "<Colour.RED: 'red'> brush"
    with pytest.raises(TypeError, match=r"'price' cannot describe its parameter 'amount'.*Decimal"):
        tool(postponed.price)


def untyped(value): ...
def starred(*value: int): ...
def defaulted(value: list[int] = dataclasses.field(default_factory=list)): ...  # noqa: B008
def two_contexts(ctx: Context, value: Context): ...


@pytest.mark.parametrize(
    "function", [untyped, starred, defaulted, two_contexts, taking(Crews), taking(list[Callable])]
)
def test_a_tool_that_cannot_be_described_fails_at_definition_naming_the_parameter(function):
    with pytest.raises(TypeError, match="parameter 'value'"):
        tool(function)


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: tool(lambda: None), "pass name="),
        (lambda: tool(greet, repeat="safe"), "needs effect=True"),
        (lambda: tool(greet, effect=True, repeat="twice"), "'never', 'allowed' or 'safe'"),
        (lambda: tool(greet, timeout=-1), "timeout of tool 'greet'"),
        (lambda: tool(taking(int), isolation="process"), "top level of a module"),
        (lambda: tool(functools.partial(tool(greet, approval=True), "x")), "would drop its rules"),
        (lambda: make(["hi"], greet, greet), "Two tools are named 'greet'"),
        (lambda: make(["hi"], Crews.marked), "take it from an instance"),
    ],
)
def test_mistakes_in_a_definition_are_named(build, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        build()


def circular():
    value = []
    value.append(value)
    return value


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (None, "null"),
        ({"at": Point(1), "to": Street(name="K")}, '{"at":{"x":1},"to":{"name":"K"}}'),
        (ValueError("odd"), '"odd"'),
        (["caf\udce9"], '["caf?"]'),
        (circular(), '["[circular reference]"]'),
        ([-(10**5000)], f"[-1{'0' * 5000}]"),
        ([2**200_000], '["[left out: 200001 bits]"]'),
    ],
    ids=range(7),
)
async def test_any_result_becomes_text_and_its_effect_stays_applied(value, text):
    outcome = await play(make([call("w"), "done"], probe("w", effect=True, returns=value)))
    assert (results(outcome), statuses(outcome)) == ([text], [("w", "applied")])


@pytest.mark.long(keep=1)
async def test_a_process_tool_runs_elsewhere():
    made = tool(postponed.misbehave, isolation="process")
    result = json.loads(await use(made, deps=[1], how="well"))
    assert (result["pid"] != os.getpid(), result["deps"]) == (True, [1])
    assert await use(postponed.asynchronous, colour="red") == "RED"


@pytest.mark.parametrize(
    ("how", "text", "status"),
    [
        ("raise", "ValueError: bad", "unknown"),
        ("refuse", "NotApplied: closed", "failed"),
        ("die", "ended with status 7", "unknown"),
        ("hang", "Timed out", "unknown"),
    ],
)
@pytest.mark.long(keep=2)
async def test_a_process_tool_s_failures(how, text, status):
    timeout = 1 if how == "hang" else None
    made = tool(postponed.misbehave, isolation="process", effect=True, timeout=timeout)
    outcome = await play(make([call("misbehave", how=how), "done"], made))
    assert (text in results(outcome)[0], statuses(outcome)) == (True, [("misbehave", status)])
    assert outcome.abandoned == []
