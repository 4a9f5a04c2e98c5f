"""Tools' schemas are sent in a form that every provider accepts, and calls keep their meaning."""

import copy
import json
import re
from typing import Any

import jsonschema_rs
import msgspec
import pytest

from checkrein import Message, ToolCall, events
from checkrein.models import ModelRequest, ToolSpec
from support.forecaster import executed, run, traced
from support.mcp_harness import offer, peers  # noqa: F401
from support.mock_formats import FORMATS, Call, MockProvider, Reply

pytestmark = [
    pytest.mark.anyio,
    pytest.mark.parametrize("format", FORMATS, ids=lambda format: format.name),
]

ANSWER = Reply("Sunny.")


def schema_in(request):
    [tool] = request.body["tools"]
    return tool.get("input_schema") or tool.get("function", tool)["parameters"]


def complaints(node):
    """What OpenAI says of arrays, and Anthropic of names."""
    if isinstance(node, dict):
        if "array" in node.get("type", ()) and not isinstance(node.get("items"), dict):
            yield "array schema missing items"
        for name in node.get("properties", ()):
            if not re.fullmatch(r"[a-zA-Z0-9_.-]{1,64}", name):
                yield "Property keys should match pattern"
        node = [value for name, value in node.items() if name != "default"]
    for each in node if isinstance(node, list) else ():
        yield from complaints(each)


class Picky(MockProvider):
    def faults(self, request):
        schema = schema_in(request)
        jsonschema_rs.meta.validate(schema)
        choices = ["a choice at the top level"] * bool(schema.keys() & {"anyOf", "oneOf", "allOf"})
        return [*super().faults(request), *complaints(schema), *choices]


async def exchange(format, schema, written, earlier=None):
    """The schema and the earlier arguments as sent, and the new ones as the tool gets them."""
    untouched, messages = copy.deepcopy(schema), [Message("user", "Hi")]
    if earlier is not None:
        messages.append(Message("assistant", "", (ToolCall("a", "find", earlier),)))
        messages.append(Message("tool", "Found", call_id="a"))
    text = written if isinstance(written, str) else json.dumps(written)
    with Picky(Reply(Call(text, "b", "find"))) as server:
        model = server.agent(format).model
        request = ModelRequest(messages, tools=(ToolSpec("find", "", schema),))
        reply = await model.reply(request, lambda text: None)
        await model.aclose()
    assert schema == untouched
    said = [call.arguments for call in server.said()]
    return schema_in(server.requests[0]), said, reply.calls[0].arguments


async def test_every_array_has_items_and_arguments_are_validated_as_before(format):
    async def f(a: list, b: list[Any], c: tuple[int, str], d: dict[str, set] | None = None) -> str:
        return repr(c)

    good, bad = ({"a": [1], "b": [None], "c": c} for c in ([1, "x"], ["x", 1]))
    with Picky(*(Reply(Call(json.dumps(a), name="f")) for a in (bad, good)), ANSWER) as server:
        outcome = await run(server.agent(format, tools=[f]))
    assert (outcome.output, server.rejected, executed(outcome)) == ("Sunny.", [], [good])
    sent = jsonschema_rs.Draft202012Validator(schema_in(server.requests[0]))
    verdicts = [sent.is_valid(a) for a in (good, bad, good | {"c": [1, "x", 2]})]
    assert verdicts == [True, False, False]


async def test_arrays_as_other_servers_write_them_get_items_and_data_is_left_alone(format):
    properties = {
        "old": {"type": "array", "items": [{"type": "integer"}], "additionalItems": False},
        "any": {"type": ["array", "null"], "items": True},
        "items": {"type": "object", "default": {"type": "array"}},
    }
    sent, _, _ = await exchange(format, {"properties": properties}, {})
    one = {"type": "integer"}
    assert sent["properties"] == properties | {
        "old": {"type": "array", "prefixItems": [one], "items": one, "maxItems": 1},
        "any": {"type": ["array", "null"], "items": {}},
    }


async def test_a_choice_at_the_top_level_is_told_in_words(format):
    options = [{"properties": {name: {"type": "string"}}, "required": [name]} for name in "ab"]
    sent, _, _ = await exchange(format, {"oneOf": options}, {})
    assert (sent["type"], list(sent["properties"])) == ("object", ["a", "b"])
    assert '"oneOf"' in sent["description"]


async def test_a_tool_gets_its_own_names_and_the_model_only_ever_sees_ones_that_fit(format):
    class Query(msgspec.Struct, rename={"filter": "$filter"}):
        filter: str

    async def find(query: Query, größe: int) -> str:
        return f"{query.filter} {größe}"

    def call(request):
        schema = schema_in(request)
        [size] = schema["properties"].keys() - {"query"}
        call.written = {"query": {"filter": "new"}, size: 3}
        return Reply(Call(json.dumps(call.written), name="find"))(request)

    with Picky(call, ANSWER) as server:
        outcome = await run(server.agent(format, tools=[find]))
        await run(server.agent(format, tools=[find]), history=outcome.messages)
    assert (outcome.output, server.rejected) == ("Sunny.", [])
    assert executed(outcome) == [{"query": {"$filter": "new"}, "größe": 3}]
    assert traced(outcome, events.ToolFinished)[0].result == "new 3"
    assert server.said(1)[0].arguments == server.said(2)[0].arguments == call.written


async def test_an_mcp_server_gets_its_own_names_back(format, peers):  # noqa: F811
    peer = peers("stdio")
    schema = {"type": "object", "properties": {"$filter": TEXT}, "required": ["$filter"]}
    peer.lists(offer("find", schema, readOnlyHint=True))
    with Picky(Reply(Call('{"filter": "new"}', name="find")), ANSWER) as server:
        outcome = await run(server.agent(format, tools=peer.client().tools()))
    assert (outcome.output, server.rejected) == ("Sunny.", [])
    assert [call["arguments"] for call in peer.saw("tools/call")] == [{"$filter": "new"}]


TEXT = {"type": "string"}
LONG = "n" * 70
AWKWARD = {
    "type": "object",
    "properties": {
        "$filter": TEXT | {"description": "Which."},
        "filter": TEXT,
        "@filter": TEXT,
        "城市": TEXT,
        LONG: TEXT,
        "ids[]": {"type": "array", "items": {"anyOf": [{"$ref": "#/$defs/Node"}, TEXT]}},
        "same": {"$ref": "#/properties/ids[]"},
        "by_key": {"additionalProperties": {"$ref": "#/$defs/Node"}},
        "free": {"type": "object"},
    },
    "required": ["$filter"],
    "$defs": {"Node": {"properties": {"$top": TEXT, "next": {"$ref": "#/$defs/Node"}}}},
}


def arguments(dollar, at, city, long, ids, top):
    node = {top: "1", "next": {top: "2"}}
    free = {"top": 1, "$top": 2, "filter_2": 3}
    named = {dollar: "a", "filter": "b", at: "c", city: "d", long: "e", ids: [node, "f"]}
    return named | {"same": [node], "by_key": {"top": node}, "free": free}


async def test_names_are_changed_at_any_depth_without_collisions_and_never_in_free_data(format):
    own = arguments("$filter", "@filter", "城市", LONG, "ids[]", "$top")
    seen = arguments("filter_2", "filter_3", "parameter", LONG[:56], "ids", "top")
    sent, said, given = await exchange(format, AWKWARD, seen, earlier=own)
    assert (said, json.loads(given)) == ([seen], own)
    assert sent["required"] == ["filter_2"]
    assert sent["properties"]["filter_2"]["description"] == 'Which. This stands for "$filter".'
    assert "城市" in sent["properties"]["parameter"]["description"]
    assert jsonschema_rs.is_valid(sent, seen)


@pytest.mark.parametrize("written", ['{"$filter":"a"}', '{"$filter":"a","filter_2":"b"}', '{"fi'])
async def test_a_call_under_the_real_name_or_both_or_a_broken_one_loses_nothing(format, written):
    assert (await exchange(format, AWKWARD, written))[2] == written
