"""A model's harmless slips are mended before anybody judges the call."""

import dataclasses
import json
from typing import Annotated, Any, NotRequired, TypedDict

import pydantic
import pytest

from checkrein import Runtime, StopReason, Tool, hooks, tool
from checkrein.models import RawCall
from checkrein.testing import call
from support import VIRTUAL, approve_all, make, play, results

pytestmark = VIRTUAL


@dataclasses.dataclass
class Leak:
    street: str
    litres: int = 5


class Checked(pydantic.BaseModel):
    leaks: list[Leak]
    depth: int = 2


class Options(TypedDict):
    fast: NotRequired[bool]


KRAAL = {"street": "Kraal", "litres": 40}
TEXT = json.dumps(KRAAL)
REQUIRED = object()


def taking(annotation, default=REQUIRED, **options):
    async def take(value):
        made.got.append(value)

    take.__annotations__ = {"value": annotation}
    take.__defaults__ = None if default is REQUIRED else (default,)
    made = tool(take, **options)
    made.got = []
    return made


def watching(seen):
    @hooks.after_model
    async def hear(message, ctx):
        seen.extend(each.arguments for each in message.calls)

    @hooks.before_tool
    async def look(call, ctx):
        seen.append(call.arguments)

    return [hear, look]


@pytest.mark.parametrize("watched", [False, True])
@pytest.mark.parametrize(
    ("kind", "default", "sent", "shown", "got"),
    [
        (int, 10, None, REQUIRED, 10),
        (int | None, 10, None, None, None),
        (Any, 10, None, None, None),
        (Leak, REQUIRED, TEXT, KRAAL, Leak("Kraal", 40)),
        (Leak | None, None, f"\n {TEXT}", KRAAL, Leak("Kraal", 40)),
        (Leak, REQUIRED, {"street": "K", "litres": None}, {"street": "K"}, Leak("K")),
        (list[int], REQUIRED, "[1, 2]", [1, 2], [1, 2]),
        (list[Leak], REQUIRED, json.dumps([TEXT]), [KRAAL], [Leak("Kraal", 40)]),
        (dict[str, list[int]], REQUIRED, {"a": "[1]"}, {"a": [1]}, {"a": [1]}),
        (tuple[str, list[int]], REQUIRED, ["[1]", "[1]"], ["[1]", [1]], ("[1]", [1])),
        (Options, REQUIRED, {"fast": None}, {}, {}),
        (Checked, REQUIRED, {"leaks": "[]", "depth": None}, {"leaks": []}, Checked(leaks=[])),
        (str, REQUIRED, TEXT, TEXT, TEXT),
        (Leak | str, REQUIRED, TEXT, TEXT, TEXT),
        (dict[str, Any], REQUIRED, {"a": TEXT, "b": None}, *[{"a": TEXT, "b": None}] * 2),
    ],
)
async def test_the_tool_gets_what_the_hooks_saw(kind, default, sent, shown, got, watched):
    made, seen = taking(kind, default), []
    agent = make([call("take", value=sent), "done"], made, hooks=watching(seen) if watched else ())
    outcome = await play(agent)
    arguments = {} if shown is REQUIRED else {"value": shown}
    assert (made.got, seen) == ([got], [arguments] * 2 * watched)
    assert [each.arguments for m in outcome.messages for each in m.calls] == [arguments]


@pytest.mark.parametrize(
    ("kind", "sent"),
    [
        (int, None),
        (int, "5"),
        (Leak, TEXT[:-1]),
        (Leak, "[]"),
        (Leak, {"street": None}),
        (list[Any], "[" * 70 + "]" * 70),
        (list[Any], "[" * 25_000),
    ],
    ids=range(7),
)
async def test_anything_else_goes_back_to_the_model(kind, sent):
    made = taking(kind)
    outcome = await play(make([call("take", value=sent), "done"], made))
    assert (made.got, results(outcome)[0][:26]) == ([], "Not run: invalid arguments")


async def test_all_the_arguments_as_one_string():
    made = taking(int)
    await play(make([RawCall("take", json.dumps('{"value": 1}')), "done"], made))
    assert made.got == [1]


async def test_an_approver_sees_the_object_and_the_effect_is_one_effect():
    made = taking(Leak, effect=True, approval=True)
    script = [call("take", value=TEXT), call("take", value=KRAAL), "done"]
    async with Runtime() as runtime:
        paused = await runtime.run(make(script, made), "go")
        assert paused.pending[0].arguments == {"value": KRAAL}
        outcome = await approve_all(runtime, paused)
    assert (outcome.reason, made.got) == (StopReason.COMPLETED, [Leak("Kraal", 40)])


async def test_redaction_covers_what_was_inside_the_string():
    made, sent = taking(Leak), '{"street": "To\\nada\\u0040example.org"}'
    policy = [hooks.redact(hooks.EMAILS, restore_for=["take"])]
    outcome = await play(make([call("take", value=sent), "done"], made, hooks=policy))
    assert made.got == [Leak("To\nada@example.org")]
    assert "example.org" not in repr((outcome.trace, outcome.messages))


def from_schema(validate, got):
    async def run(arguments, ctx):
        got.append(arguments)

    schema = {
        "type": "object",
        "properties": {
            "limit": {"type": "integer"},
            "note": {"type": ["string", "null"]},
            "tags": {"allOf": [{"$ref": "#/definitions/tags"}]},
        },
        "definitions": {"tags": {"type": "array"}},
    }
    return Tool.from_schema(run, name="take", description="", schema=schema, validate=validate)


async def test_a_tool_from_a_schema():
    def validate(arguments):
        if not isinstance(arguments["tags"], list) or arguments.get("limit", 1) is None:
            raise ValueError("no")

    got = []
    step = call("take", limit=None, note=None, tags='["a"]')
    await play(make([step, "done"], from_schema(validate, got)))
    assert got == [{"note": None, "tags": ["a"]}]


async def test_what_a_tool_s_own_checks_accept_is_left_alone():
    got = []
    await play(make([call("take", limit=None), "done"], from_schema(bool, got)))
    made = taking(Annotated[list[int], pydantic.BeforeValidator(json.loads)])
    await play(make([call("take", value="[1]"), "done"], made))
    assert (got, made.got) == ([{"limit": None}], [[1]])


WRONG = '{"street": "Thought"}'


@pytest.mark.parametrize(
    "text",
    [
        f"<think>It is forty.</think>{TEXT}",
        f"<think>Say {WRONG}, or\n```json\n{WRONG}\n```</think>\n\n```json\n{TEXT}\n```",
        f"Perhaps {WRONG}\n</think>\n{TEXT}",
        f"<thinking>a</thinking><thinking>{WRONG}</thinking>{TEXT}",
        f"[THINK]{WRONG}[/THINK]{TEXT}",
        f"~~~JSON\n{TEXT}\n~~~",
        json.dumps(TEXT),
    ],
    ids=range(7),
)
async def test_a_typed_answer_is_found_after_thinking(text):
    outcome = await play(make([text], output=Leak))
    assert (outcome.output, outcome.usage.turns) == (Leak("Kraal", 40), 1)


@pytest.mark.parametrize(
    "text", [f"<think>{WRONG}</think>", f"<think>{WRONG}", f"<think>a</think><think>\n{WRONG}"]
)
async def test_a_thought_is_never_the_answer(text):
    outcome = await play(make([text, TEXT], output=Leak))
    assert (outcome.output, outcome.usage.turns) == (Leak("Kraal", 40), 2)


@pytest.mark.parametrize("thought", ["", "<think>Hm.</think>"])
async def test_an_answer_may_quote_the_tag_and_slip_like_a_call(thought):
    text = thought + '{"street": "</think>{}", "litres": null}'
    assert (await play(make([text], output=Leak))).output == Leak("</think>{}")
