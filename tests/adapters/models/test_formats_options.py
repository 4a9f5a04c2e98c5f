"""Structured output in every format, and what only Messages or Responses has."""

import os
from enum import Enum
from typing import Annotated, Any, Literal, NotRequired, TypedDict

import msgspec
import pytest
from msgspec import Meta, Struct

from checkrein import Budget, Message, ToolCall
from checkrein.models import ModelError, ModelRequest, Tokens
from checkrein_adapters.anthropic import AnthropicMessages
from checkrein_adapters.openai import OpenAIResponses
from support.forecaster import PROMPT, run
from support.mock_formats import (
    CHAT,
    FORMATS,
    MESSAGES,
    RESPONSES,
    Call,
    MockProvider,
    Reply,
    Thought,
)
from support.mock_openai import captured, error, plain, stream

pytestmark = pytest.mark.anyio

ANSWER = Reply("Sunny.")
KEY = "sk-ant-Zq81vN4Lw07xTb55mHc2"
HELLO = [Message("user", PROMPT)]
every_format = pytest.mark.parametrize("format", FORMATS, ids=lambda format: format.name)


@pytest.fixture
def anyio_backend():
    """Nothing here waits in a way that the other tests of the formats do not."""
    return "asyncio"


@pytest.fixture
def server(monkeypatch):
    for name in list(os.environ):
        if name.startswith("ANTHROPIC_"):
            monkeypatch.delenv(name)
    with MockProvider() as server:
        yield server
    assert server.rejected == []


async def ask(model, messages=HELLO, **fields):
    try:
        return await model.reply(ModelRequest(messages, **fields), lambda text: None)
    finally:
        await model.aclose()


class Sky(Enum):
    CLEAR = "clear"
    GREY = "grey"


class Place(Struct):
    name: Annotated[str, Meta(min_length=1, description="A town")]


class Forecast(Struct):
    places: list[Place]
    sky: Sky
    note: str | None = None


def closed(**properties):
    fields = {"properties": properties, "required": list(properties), "additionalProperties": False}
    return {"type": "object", **fields}


FORECAST = msgspec.json.schema(Forecast)
STRICT = closed(
    places={"type": "array", "items": closed(name={"type": "string", "description": "A town"})},
    sky={"type": "string", "enum": ["clear", "grey"]},
    note={"anyOf": [{"type": "string"}, {"type": "null"}]},
)


class Tree(Struct):
    children: list["Tree"]


class Sparse(TypedDict):
    size: NotRequired[int]


@every_format
@pytest.mark.parametrize(("native", "expected"), [(True, STRICT), (None, None), (False, None)])
async def test_a_schema_is_sent_in_strict_form_if_asked_for(server, format, native, expected):
    await ask(server.agent(format, model={"native_output": native}).model, output_schema=FORECAST)
    assert format.schema(server.requests[0].body) == expected


@every_format
async def test_an_agents_output_type_reaches_the_provider_beside_its_tools(server, format):
    server.script(Reply(Call()), Reply('{"places": [], "sky": "grey", "note": null}'))
    outcome = await run(server.agent(format, model={"native_output": True}, output=Forecast))
    assert outcome.output == Forecast([], Sky.GREY)
    assert [(format.schema(r.body), "tools" in r.body) for r in server.requests] == [
        (STRICT, True)
    ] * 2


async def test_a_schema_that_strict_form_would_change_is_not_sent(server):
    fields = [dict[str, int], tuple[int, str], Any, Literal[1, "a"]]
    holders = [msgspec.defstruct("Holder", [("field", kind)]) for kind in fields]
    wide = msgspec.defstruct("Wide", [(f"f{number}", int | None) for number in range(17)])
    model = server.agent(CHAT, model={"native_output": True}).model
    for kind in Tree, Sparse, list[Place], str, wide, *holders:
        await ask(model, output_schema=msgspec.json.schema(kind))
        assert "response_format" not in server.requests[-1].body, kind


@every_format
async def test_a_schema_that_is_refused_is_left_out_for_the_rest_of_the_run(server, format):
    server.script(error(400, "'json_schema' is not supported with this model"), ANSWER)
    model, scratch = server.agent(format, model={"native_output": True}).model, {}
    for _ in range(2):
        assert (await ask(model, output_schema=FORECAST, scratch=scratch)).text == "Sunny."
    assert [format.schema(request.body) for request in server.requests] == [STRICT, None, None]


@pytest.mark.parametrize(
    ("format", "field", "value"),
    [(RESPONSES, "text", {"verbosity": "low"}), (MESSAGES, "output_config", {"effort": "low"})],
)
async def test_a_schema_joins_the_users_own_output_settings(server, format, field, value):
    model = server.agent(format, model={"native_output": True, "extra_body": {field: value}}).model
    await ask(model, output_schema=FORECAST)
    await ask(model)
    assert server.requests[0].body[field].keys() == {"format", *value}
    assert server.requests[1].body[field] == value


@pytest.mark.parametrize("path", ["", "/", "/v1", "/v1/messages"])
async def test_messages_finds_its_server_and_key_in_the_environment(server, monkeypatch, path):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url.removesuffix("/v1") + path)
    monkeypatch.setenv("ANTHROPIC_AUTH_TOKEN", "token")
    await ask(AnthropicMessages("m"))
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    await ask(AnthropicMessages("m"))
    await ask(AnthropicMessages("m", api_key="", headers={"Anthropic-Version": "2023-06-01"}))
    names = "authorization", "x-api-key", "anthropic-version"
    assert [[request.headers[name] for name in names] for request in server.requests] == [
        ["Bearer token", None, "2026-10-21"],
        [None, KEY, "2026-10-21"],
        [None, None, "2023-06-01"],
    ]


def test_anthropics_key_is_needed_there_and_goes_to_no_other_provider(server, monkeypatch):
    with pytest.raises(ValueError, match="set ANTHROPIC_API_KEY"):
        AnthropicMessages("m")
    monkeypatch.delenv("DEEPSEEK_API_KEY", raising=False)
    for name in "ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_API_KEY":
        monkeypatch.setenv(name, KEY)
        assert repr(AnthropicMessages("m")).endswith("https://api.anthropic.com/v1/messages>")
        with pytest.raises(ValueError, match="DEEPSEEK_API_KEY"):
            AnthropicMessages("m", base_url="https://api.deepseek.com/anthropic")


@every_format
async def test_a_key_that_the_server_repeats_is_masked(server, format):
    agent = server.agent(format, model={"api_key": KEY})
    server.script(error(401, f"Bad key {KEY}"), Reply(f"Bad key {KEY}"))
    assert "Bad key [secret]" in (await run(agent)).detail
    assert (await run(agent)).output == "Bad key [secret]"


THINKING = {"thinking": {"type": "enabled", "budget_tokens": 3000}}


@pytest.mark.parametrize(
    ("model", "options", "words"),
    [
        (AnthropicMessages, {"max_tokens": None}, "requires it"),
        (AnthropicMessages, {"max_tokens": 3000, "extra_body": THINKING}, "over 3000"),
        (AnthropicMessages, {"extra_body": {"thinking": True}}, "thinking"),
        (AnthropicMessages, {"extra_body": {"system": "Hi"}}, "cannot set system"),
        (AnthropicMessages, {"context_window": 0}, "context_window"),
        (OpenAIResponses, {"max_tokens": 15}, "at least 16"),
        (OpenAIResponses, {"native_output": "yes"}, "native_output"),
        (OpenAIResponses, {"extra_body": {"previous_response_id": "r"}}, "previous_response_id"),
    ],
)
def test_a_bad_setting_is_refused_by_name(model, options, words):
    with pytest.raises((TypeError, ValueError), match=words):
        model("m", base_url="http://127.0.0.1:1", **options)


async def test_messages_caches_the_conversation_and_what_runs_share(server):
    hour = {"type": "ephemeral", "ttl": "1h"}
    await run(server.agent(MESSAGES, instructions="Be brief."))
    await run(server.agent(MESSAGES, model={"extra_body": {"cache_control": hour}}))
    await run(server.agent(MESSAGES, model={"extra_body": {"cache_control": None}}))
    default, longer, off = (request.body for request in server.requests)
    assert default["cache_control"] == default["system"][0]["cache_control"]
    assert longer["cache_control"] == longer["tools"][-1]["cache_control"] == hour
    assert "cache_control" not in str(off)


async def test_thinking_shrinks_with_the_runs_budget(server):
    for tokens in None, 2900, 1500:
        agent = server.agent(MESSAGES, model={"extra_body": THINKING}, budget=Budget(tokens=tokens))
        assert (await run(agent)).output == "Sunny."
    whole, less, none = (r.body.get("thinking", {}).get("budget_tokens") for r in server.requests)
    assert (whole, 1024 <= less < 1500, none) == (3000, True, None)


async def test_thinking_is_switched_off_for_a_tool_turn_that_has_lost_it(server):
    server.script(
        error(400, "a final `assistant` message must start with a thinking block"), ANSWER
    )
    turn = [Message("assistant", "", (ToolCall("a", "f", {}),)), Message("tool", "1", call_id="a")]
    model = server.agent(MESSAGES, model={"extra_body": THINKING}).model
    assert (await ask(model, HELLO + turn)).text == "Sunny."
    assert ["thinking" in request.body for request in server.requests] == [True, False]


def ended(reason):
    delta = {"type": "message_delta", "delta": {"stop_reason": reason}}
    return stream(delta, {"type": "message_stop"})


def response(status, **fields):
    return stream({"type": f"response.{status}", "response": fields})


REFUSAL = {"type": "message", "content": [{"type": "refusal", "refusal": "No"}]}
DEEP = b'{"type": "reasoning", "summary": %b}' % (b"[" * 40 + b"]" * 40)


@pytest.mark.parametrize(
    ("format", "step", "kind"),
    [
        (MESSAGES, error(400, "prompt is too long: 9 tokens > 8 maximum"), "overflow"),
        (MESSAGES, error(413, type="request_too_large"), "overflow"),
        (MESSAGES, error(529, type="overloaded_error"), "transient"),
        (MESSAGES, ended("schema_enforcement_failed"), "transient"),
        (MESSAGES, ended(None), "transient"),
        (MESSAGES, stream({"type": "error", "error": {"type": "billing_error"}}), "permanent"),
        (MESSAGES, stream({"type": "content_block_delta", "delta": {"text": "a"}}), "transient"),
        (RESPONSES, response("completed", output=[REFUSAL]), "refused"),
        (RESPONSES, response("cancelled"), "transient"),
        (RESPONSES, response("incomplete", incomplete_details={"reason": "new"}), "transient"),
        (RESPONSES, response("failed", error={"code": "invalid_image"}), "permanent"),
        (RESPONSES, stream({"type": "error", "code": "context_length_exceeded"}), "overflow"),
        (RESPONSES, stream(b"data: [DONE]\n\n"), "transient"),
        (RESPONSES, plain(b'{"status": "completed", "output": [%b]}' % DEEP), "permanent"),
    ],
)
async def test_a_failure_is_classified(server, format, step, kind):
    server.script(step)
    with pytest.raises(ModelError) as caught:
        await ask(server.agent(format).model)
    assert caught.value.kind == kind


async def test_a_message_that_breaks_off_is_not_charged_its_opening_count(server):
    server.script(Reply("A long text", end=None))
    with pytest.raises(ModelError) as caught:
        await ask(server.agent(MESSAGES).model)
    assert (caught.value.tokens, caught.value.billed) == (None, True)


@pytest.mark.parametrize("name", ["truncated", "truncated-stream"])
async def test_llama_cpps_cut_off_message_is_truncated(server, name):
    server.script(captured(name, format="messages"))
    assert (await ask(server.agent(MESSAGES).model)).truncated


async def test_a_response_that_used_its_whole_cap_is_truncated_whatever_it_says(server):
    server.script(captured("auto-stream", format="responses"))
    model = server.agent(RESPONSES).model
    assert [(await ask(model, max_tokens=cap)).truncated for cap in (31, 32)] == [True, False]


async def test_the_messages_of_a_response_stay_apart_and_keep_their_phase(server):
    def message(text, phase):
        return {
            "type": "message",
            "phase": phase,
            "content": [{"type": "output_text", "text": text}],
        }

    unusable = {"type": "reasoning", "id": "rs_1", "summary": []}
    output = [unusable, message("Well.", "commentary"), message("Sunny.", "final_answer")]
    server.script(response("completed", output=output), ANSWER)
    outcome = await run(server.agent(RESPONSES))
    assert outcome.output == "Well.\n\nSunny."
    await run(server.agent(RESPONSES), history=outcome.messages)
    assert [(item["content"], item["phase"]) for item in server.requests[1].body["input"][1:3]] == [
        ("Well.", "commentary"),
        ("Sunny.", "final_answer"),
    ]


async def test_reasoning_with_nothing_after_it_does_not_go_back_in_a_response(server):
    server.script(Reply(Call(), Thought("Hm")), ANSWER)
    assert (await run(server.agent(RESPONSES))).output == "Sunny."
    assert server.said() == [Call({})]


@pytest.mark.parametrize(
    ("counts", "cached"),
    [({"prompt_cache_hit_tokens": 7}, 7), ({"prompt_tokens_details": {"cached_tokens": 99}}, 10)],
)
async def test_cached_tokens_are_read_as_deepseek_gives_them_and_bounded(server, counts, cached):
    usage = {"prompt_tokens": 10, "completion_tokens": 1, **counts}
    server.script(plain({"choices": [{"message": {"content": "Hi"}}], "usage": usage}))
    assert (await ask(server.agent(CHAT).model)).tokens == Tokens(10, 1, cached)
