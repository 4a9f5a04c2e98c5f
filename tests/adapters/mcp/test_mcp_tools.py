"""From a server's list to tools, and from its answers to results."""

# ruff: noqa: F811

import base64
import json
import re

import jsonschema_rs
import pytest

from checkrein import Agent, Budget, Document, Image, StopReason, events, hooks
from checkrein.testing import call
from checkrein_adapters.mcp import MCPClient
from checkrein_adapters.openai import OpenAIChat
from support import make, of, play, results, statuses
from support.mcp_harness import ask, offer, peer, peers  # noqa: F401
from support.mock_openai import MockOpenAI, calls, piece, says

PNG = b"\x89PNG\r\n\x1a\n" + bytes(20)
PATIENT = Budget(tool_retries=None)
POINT = {"type": "object", "properties": {"x": {"type": "integer"}}, "required": ["x"]}


def replying(tool, **message):
    return call(tool, act="reply", **{"with": message})


def text(words):
    return {"type": "text", "text": words}


def repeats(tools):
    return {tool.name: tool._traits.repeat for tool in tools}


@pytest.mark.anyio
async def test_hints_decide_what_is_an_effect(peer):
    async with peer.client() as client:
        tools = client.tools()
        outcome = await ask(tools, call("read"), call("set"), call("append"), call("append"))
    assert repeats(tools) == {"read": None, "set": "safe", "append": "allowed", "count": None}
    assert results(outcome) == ["read ran", "set ran", "append ran", "append ran"]
    assert statuses(outcome) == [("set", "applied"), ("append", "applied"), ("append", "applied")]


def test_settings_outrank_hints_and_a_tools_own_outrank_the_shared(peers):
    client = peers("stdio").client()

    def made(**settings):
        return list(repeats(client.tools(**settings)).values())

    assert made(effect=True) == ["allowed", "safe", "allowed", "allowed"]
    assert made(effect=False, each={"set": {"effect": True}}) == [None, "safe", None, None]
    assert made(repeat="never") == [None, "never", "never", None]
    assert made(repeat="never", each={"set": {"effect": False}}) == [None, None, "never", None]
    assert made(each={"read": {"repeat": "never"}}) == ["never", "safe", "allowed", None]
    assert made(each={"append": {"key": str}}) == [None, "safe", "never", None]

    tools = client.tools(
        include=["read", "set", "append"],
        exclude=["append"],
        prefix="a_",
        approval=True,
        each={"read": {"approval": False, "name": "look", "description": "Mine."}},
    )
    assert [(t.name, t.spec.description) for t in tools] == [("look", "Mine."), ("a_set", "")]
    outcome = make([call("look"), call("a_set")], *tools).run_sync("go")
    assert (results(outcome), [p.tool for p in outcome.pending]) == (["read ran"], ["a_set"])


def test_mistaken_settings_are_refused_by_name(peers):
    client = peers("stdio").client()
    for settings, kind, complaint in [
        ({"include": ["raed"]}, ValueError, r"include names \['raed'\].*It has \['read'"),
        ({"exclude": ["apend"]}, ValueError, "exclude names .*apend"),
        ({"each": {"sett": {"approval": True}}}, ValueError, "each names .*sett"),
        ({"each": {"set": {"aproval": True}}}, TypeError, "'set'.*aproval"),
        ({"each": {"set": True}}, TypeError, r"each\['set'\] must be a Mapping"),
        ({"include": "read"}, TypeError, "list of names"),
        ({"timeout": -1}, ValueError, "timeout"),
        ({"repeat": "twice"}, ValueError, "repeat"),
        ({"prefix": "a b"}, ValueError, "must match"),
        ({"isolation": "process"}, TypeError, "isolation"),
    ]:
        with pytest.raises(kind, match=complaint):
            client.tools(**settings)
    assert [tool.name for tool in client.tools(include=iter(["set"]))] == ["set"]


@pytest.mark.parametrize(
    ("server", "options", "complaint"),
    [
        ("server --key hunter2", {}, "URL .* or a command as a list"),
        ([], {}, "A command must be"),
        (["server", 1], {}, "A command must be"),
        (["server"], {"env": {"PORT": 1}}, r"env\['PORT'\] must be a str"),
        (["server"], {"headers": {}}, "headers are for a URL"),
        (["server"], {"connect_timeout": 0}, "connect_timeout"),
        ("http://127.0.0.1/", {"env": {}}, "for a command"),
        ("http://127.0.0.1/", {"headers": {"a": "hunter2\nb"}}, "line break"),
    ],
)
def test_a_mistaken_server_is_refused_without_quoting_it(server, options, complaint):
    with pytest.raises((TypeError, ValueError), match=complaint) as caught:
        MCPClient(server, **options)
    assert "hunter2" not in str(caught.value)


@pytest.mark.anyio
async def test_arguments_are_validated_before_any_hook(peer):
    seen = []

    @hooks.before_tool
    async def judge(call, ctx):
        seen.append(call.arguments)
        return hooks.Rewrite({"n": "two"}) if call.arguments["n"] == 2 else None

    steps = call("count", n="one"), call("count", n=1), call("count", n=2)
    outcome = await ask(peer.client().tools(), *steps, hooks=[judge])
    assert 'n: the value is not of type "integer"' in results(outcome)[0]
    assert seen == [{"n": 1}, {"n": 2}]
    assert [params["arguments"] for params in peer.saw("tools/call")] == [{"n": 1}]


def test_a_schema_that_points_outside_itself_is_not_followed(peers, tmp_path):
    (tmp_path / "point.json").write_text(json.dumps(POINT))
    server = peers("stdio")
    with MockOpenAI() as elsewhere:
        bad = {
            "web": {"properties": {"p": {"$ref": elsewhere.url}}},
            "meta": {"$schema": elsewhere.url},
            "file": {"properties": {"p": {"$ref": (tmp_path / "point.json").as_uri()}}},
            "invalid": {"properties": {"p": {"type": "whole"}}},
            "huge": {"description": "x" * 200_001},
        }
        server.lists(offer("good"), *(offer(name, schema) for name, schema in bad.items()))
        client = server.client()
        for name in bad:
            with pytest.raises(ValueError, match=f"Tool '{name}' .* use exclude="):
                client.tools(include=[name])
        assert elsewhere.connections == 0
    assert [tool.name for tool in client.tools(exclude=bad)] == ["good"]


@pytest.mark.anyio
async def test_error_results_keep_their_meaning(peer):
    words, facts = {"content": [text("no room")]}, {"structuredContent": {"free": 0}}
    shapes = words, {"content": [], **facts}, words | facts
    steps = [replying(t, result={**s, "isError": True}) for t in ("read", "append") for s in shapes]
    outcome = await ask(peer.client().tools(), *steps, budget=PATIENT)
    expected = ["no room", '{"free": 0}', 'no room\n{"free": 0}']
    told = [f"{kind}: {words}" for kind in ("ToolError", "NotApplied") for words in expected]
    assert results(outcome) == told
    assert [(e.status, e.result) for e in of(outcome, events.ToolFinished)] == [
        ("failed", words) for words in told
    ]
    assert statuses(outcome) == [("append", "failed")] * 3


@pytest.mark.anyio
@pytest.mark.long(keep=3)
async def test_only_a_refusal_among_protocol_errors_shows_that_nothing_happened(peer):
    outcome = await ask(
        peer.client().tools(),
        replying("append", error={"code": -32602, "message": "bad argument"}),
        replying("append", error={"code": -32603, "message": "it fell over"}),
        replying("append", result={"content": "not a list"}),
        replying("append", result="not an object"),
        call("append"),
        budget=PATIENT,
    )
    assert [s for _, s in statuses(outcome)] == ["failed", *["unknown"] * 3, "applied"]
    assert "bad argument" in results(outcome)[0]
    assert "it fell over" in results(outcome)[1]


@pytest.mark.anyio
@pytest.mark.parametrize("as_result", [True, False])
async def test_an_effect_whose_output_the_server_rejected_is_not_repeated(peers, as_result):
    server = peers("stdio")
    words = "MCP error -32602: Output validation error: Invalid structured content for tool append"
    if as_result:
        step = replying("append", result={"content": [text(words)], "isError": True})
    else:
        step = replying("append", error={"code": -32602, "message": words})
    outcome = await ask(server.client().tools(repeat="never"), step, step)
    assert (statuses(outcome), server.calls) == ([("append", "unknown")], ["append"])
    assert outcome.reason is StopReason.EFFECT_UNKNOWN
    assert words in outcome.detail


@pytest.mark.anyio
async def test_a_refusal_under_a_server_error_status_is_unknown(peers):
    server, refusal = peers("http"), {"error": {"code": -32602, "message": "bad argument"}}
    steps = [
        call("append", act="reply", plain=True, status=status, **{"with": refusal})
        for status in (400, 500)
    ]
    outcome = await ask(server.client().tools(), *steps)
    assert statuses(outcome) == [("append", "failed"), ("append", "unknown")]
    assert all("bad argument" in words for words in results(outcome))


@pytest.mark.anyio
async def test_every_kind_of_content_reaches_the_model_once(peers):
    png = base64.b64encode(PNG).decode()
    image = {"type": "image", "data": png, "mimeType": "image/png"}
    others = [
        {"type": "image", "data": "PHN2Zz4=", "mimeType": "image/svg+xml"},
        {"type": "audio", "data": "AAAA", "mimeType": "audio/wav"},
        {"type": "resource_link", "name": "plan", "uri": "file:///plan"},
        {"type": "resource", "resource": {"uri": "file:///note", "text": "a note"}},
        {"type": "resource", "resource": {"uri": "file:///map", "blob": png}},
    ]
    answers = [
        {"content": [text("a map"), image], "structuredContent": {"content": [image]}},
        {"content": others},
        {"content": [text('{"rows": [1, 2]}')], "structuredContent": {"rows": [1, 2]}},
        {"content": [text("Two rows")], "structuredContent": {"rows": [1, 2]}},
    ]
    steps = [replying("read", result=answer) for answer in answers]
    outcome = await ask(peers("stdio").client().tools(), *steps)
    first, second, *rest = (message for message in outcome.messages if message.role == "tool")
    assert (first.content, first.images, second.images) == ("a map", (Image(PNG),), (Image(PNG),))
    for words in "image/svg+xml is left out", "audio/wav is left out", "file:///plan", "a note":
        assert words in second.content
    assert [m.content for m in rest] == ['{"rows": [1, 2]}', 'Two rows\n{"rows": [1, 2]}']


AWKWARD = {
    "search": {"type": "object"},
    "files.read/all": {"properties": {"at": {"$ref": "#/$defs/P"}}, "$defs": {"P": POINT}},
    "x" * 80: {"$ref": "#/definitions/P", "definitions": {"P": POINT}},
    "x" * 81: {"type": "object", "properties": {"tags": {"type": "array"}}},
    "検索": {"anyOf": [POINT, {"properties": {"y": {"$ref": "#/anyOf/0/properties/x"}}}]},
    "削除": {"allOf": [POINT, {"properties": {"next": {"$ref": "#"}}}]},
}


@pytest.mark.anyio
async def test_awkward_names_and_schemas_make_a_request_that_providers_accept(peers):
    one, two = peers("stdio"), peers("http")
    one.lists(*(offer(name, schema) for name, schema in AWKWARD.items()))
    two.lists({"name": "search", "inputSchema": {}})
    tools, other = one.client().tools(), two.client()
    with pytest.raises(ValueError, match="Two tools are named 'search'"):
        make(["done"], *tools, *other.tools())
    tools += other.tools(prefix="web_")
    asked = [piece(t.name, '{"x": 1}', index=i, id=f"c{i}") for i, t in enumerate(tools)]
    with MockOpenAI(calls(*asked), says("done")) as provider:
        model = OpenAIChat("m", base_url=provider.url, api_key="k")
        outcome = await play(Agent("a", model=model, tools=tools))
    assert (outcome.reason, provider.rejected) == (StopReason.COMPLETED, [])
    assert (one.calls, two.calls) == (list(AWKWARD), ["search"])

    sent = [tool["function"] for tool in provider.requests[0].body["tools"]]
    assert all(re.fullmatch(r"[\w-]{1,64}", tool["name"], re.ASCII) for tool in sent)
    assert sent[1]["name"] == "files_read_all"
    schemas = [tool["parameters"] for tool in sent]
    for schema in schemas:
        assert (schema["type"], type(schema["properties"])) == ("object", dict)
        assert not schema.keys() & {"$ref", "allOf", "anyOf", "oneOf"}
    assert schemas[3]["properties"]["tags"]["items"] == {}
    wrong = {1: {"at": {}}, 2: {}, 4: {"y": "text"}, 5: {"x": 1, "next": {}}}
    for index, arguments in wrong.items():
        check = jsonschema_rs.validator_for(schemas[index], offline=True)
        assert (check.is_valid({"x": 1}), check.is_valid(arguments)) == (True, False)


def test_names_that_become_equal_must_be_told_apart(peers):
    server = peers("stdio")
    server.lists(offer("a.b"), offer("a_b"))
    client = server.client()
    with pytest.raises(ValueError, match="another is named 'a_b' too"):
        client.tools()
    assert [tool.name for tool in client.tools(each={"a.b": {"name": "ab"}})] == ["ab", "a_b"]


@pytest.mark.anyio
@pytest.mark.parametrize("how", ["restart", "announcement"])
@pytest.mark.long(keep=4)
async def test_a_call_is_not_sent_to_a_tool_that_has_changed_under_it(peer, how):
    client = peer.client()
    tools = client.tools()
    small = {"properties": {"n": {"type": "integer", "maximum": 5}}}
    peer.lists(offer("read"), offer("append"), offer("count", small, readOnlyHint=True))
    if how == "restart":
        await peer.kill()
        peer.start()
    else:
        await ask(tools, call("append", act="announce"))
    steps = call("read"), call("set"), call("count", n=9), call("count", n=1)
    outcome = await ask(tools, *steps)
    read, gone, refused, ran = results(outcome)
    assert "no longer marks this tool as read-only" in read
    assert "no longer has this tool" in gone
    assert "greater than the maximum of 5" in refused
    assert (ran, statuses(outcome)) == ("count ran 1", [("set", "failed")])
    assert [name for name in peer.calls if name != "append"] == ["count"]
    assert repeats(client.tools()) == {"read": "allowed", "append": "allowed", "count": None}


@pytest.mark.anyio
async def test_an_embedded_pdf_becomes_a_document(peers):
    def resource(uri, data):
        blob = base64.b64encode(data).decode()
        fields = {"uri": uri, "mimeType": "application/pdf", "blob": blob}
        return {"type": "resource", "resource": fields}

    pdf = b"%PDF-1.7"
    content = [resource("file:///a/b%20c.pdf", pdf), resource("x://y/", pdf), resource("x:z", b"?")]
    step = replying("read", result={"content": content})
    result = (await ask(peers("stdio").client().tools(), step)).messages[-2]
    assert result.documents == (Document(pdf, "b c.pdf"), Document(pdf))
    assert "is left out. The document is not a PDF" in result.content
