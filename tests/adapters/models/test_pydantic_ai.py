"""The bridge to Pydantic AI, through the providers' SDKs, at loopback mocks and a real server."""

import base64
import json
import os
import struct
import subprocess
import sys
import zlib
from dataclasses import dataclass

import anyio
import pydantic_ai as pai
import pytest
from pydantic_ai.models import Model as TheirModel
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.bedrock import BedrockConverseModel
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.google import GoogleModel
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.models.test import TestModel as Canned
from pydantic_ai.providers.anthropic import AnthropicProvider
from pydantic_ai.providers.bedrock import BedrockProvider
from pydantic_ai.providers.google import GoogleProvider
from pydantic_ai.providers.openai import OpenAIProvider

from checkrein import Agent, Budget, Document, Image, Runtime, events, tool
from checkrein.models import Rate
from checkrein.stores import MemoryStore
from checkrein_adapters.pydantic_ai import PydanticAIModel
from support import approve_all, of, play
from support import mock_openai as chat
from support.mock_formats import CACHED, INPUT, OUTPUT, WRITTEN, Call, Reply, Thought, format_of
from support.mock_openai import MockOpenAI, Response, error, until

pytestmark = pytest.mark.anyio
KEY = "made-up-key-0123456789abcdef"
URL = os.environ.get("CHECKREIN_TEST_MODEL_URL")
AWS_STREAM = {"Content-Type": "application/vnd.amazon.eventstream"}
PNG = b"\x89PNG\r\n\x1a\n" + bytes(30)


@pytest.fixture
def anyio_backend():
    return "asyncio"


def openai(url, kind=OpenAIChatModel, **options):
    return kind("mock", provider=OpenAIProvider(base_url=url, api_key=KEY), **options)


def responses(url, **options):
    return openai(url, OpenAIResponsesModel, **options)


def anthropic(url, **options):
    provider = AnthropicProvider(base_url=url.removesuffix("/v1"), api_key=KEY)
    return AnthropicModel("mock", provider=provider, **options)


def google(url):
    retrying = {"attempts": 4, "initial_delay": 0.001}
    provider = GoogleProvider(base_url=url, api_key=KEY, retry_options=retrying)
    return GoogleModel("gemini-3-flash-preview", provider=provider)


@pytest.fixture(autouse=True)
def no_metadata_service(monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")


def bedrock(url):
    keys = {"aws_access_key_id": "made-up", "aws_secret_access_key": KEY}
    provider = BedrockProvider(base_url=url, region_name="us-east-1", **keys)
    return BedrockConverseModel("mock", provider=provider)


class Server(MockOpenAI):
    """Strict about conversations in the formats that `mock_formats` knows."""

    def faults(self, request):
        request.path = request.path.partition("?")[0]
        if request.path.endswith(("/completions", "/messages")):
            return format_of(request).faults(request.body)
        return ()


@pytest.fixture
def server():
    with Server(Reply("Sunny.")) as made:
        yield made


async def get_weather(city: str = "") -> str:
    """Get the current weather in a city."""
    return f"Sunny in {city}"


def agent_of(model, *, tools=(get_weather,), bridge=None, **options):
    return Agent("test", model=PydanticAIModel(model, **bridge or {}), tools=tools, **options)


def sent(server, number=-1):
    return json.dumps(server.requests[number].body)


both = pytest.mark.parametrize("make", [openai, anthropic])


@both
async def test_a_run_streams_calls_a_tool_and_counts_cached_tokens(server, make):
    server.script(Reply(Call('{"city": "Oslo"}'), end="calls"), Reply("It is sunny."))
    async with Runtime() as runtime:
        run = await runtime.start(agent_of(make(server.url), instructions="Be brief."), "Oslo?")
        async with run.events() as stream:
            pieces = [event.text async for event in stream if type(event) is events.TextDelta]
        outcome = await run.wait()
    assert (outcome.output, pieces) == ("It is sunny.", ["It is ", "sunny."]), outcome.detail
    assert (outcome.usage.tokens, outcome.usage.estimated) == (2 * (INPUT + OUTPUT), False)
    last = of(outcome, events.ModelReplied)[-1]
    assert (last.cached_tokens, last.cache_written_tokens) == (CACHED, WRITTEN)
    assert "Sunny in Oslo" in sent(server) and "Be brief." in sent(server)
    assert server.rejected == []


async def test_signed_reasoning_goes_back_after_a_pause_in_the_store(server):
    thoughts = [Thought("Look it up"), Thought("secret", hidden=True)]
    server.script(Reply(*thoughts, "Wait.", Call(id="toolu_1"), end="calls"), Reply("Sunny."))
    agent = agent_of(anthropic(server.url), tools=[tool(get_weather, approval=True)])
    async with Runtime(store=MemoryStore()) as runtime:
        outcome = await approve_all(runtime, await runtime.run(agent, "Weather?"))
    assert (outcome.output, server.rejected) == ("Sunny.", [])
    request = server.requests[-1]
    said = list(format_of(request).said(request.body))
    assert said == [Thought("Look it up"), Thought("secret"), "Wait.", Call({}, "toolu_1")]


async def test_reasoning_that_is_rejected_is_left_out(server):
    server.script(Reply(Thought("Hm"), "Sunny."))
    first = await play(agent_of(anthropic(server.url)))
    changed = agent_of(anthropic(server.url), instructions="New rules")
    assert (await play(changed, history=first.messages)).reason == "completed"
    assert len(server.rejected) == 1 and "Hm" not in sent(server)


async def test_a_conversation_moves_between_providers_without_its_reasoning(server):
    server.script(Reply(Thought("Hm"), Call(), end="calls"), Reply("Sunny."))
    first = await play(agent_of(anthropic(server.url)))
    second = await play(agent_of(openai(server.url)), history=first.messages)
    assert (second.reason, server.rejected, "Hm" in sent(server)) == ("completed", [], False)


@both
async def test_repeated_ids_invented_tools_and_broken_arguments_can_be_corrected(server, make):
    slips = Call(name="no such.tool"), Call('{"city": '), Call('{"city": "Oslo"}')
    server.script(*(Reply(slip, end="calls") for slip in slips), Reply("Sunny."))
    outcome = await play(agent_of(make(server.url)))
    assert (outcome.output, server.rejected, outcome.usage.turns) == ("Sunny.", [], 4)


@both
async def test_images_of_a_prompt_and_of_a_tool_are_sent(server, make):
    async def get_weather() -> Image:
        return Image(PNG + b"tool")

    server.script(Reply(Call(), end="calls"), Reply("Sunny."))
    model = make(server.url, profile={"supports_inline_system_prompts": False})
    outcome = await play(agent_of(model, tools=[get_weather]), images=[Image(PNG)])
    assert outcome.output == "Sunny.", outcome.detail
    assert all(base64.b64encode(data).decode() in sent(server) for data in (PNG, PNG + b"tool"))


async def test_an_image_that_is_too_large_is_left_out(server):
    server.script(error(400, "image exceeds 5 MB maximum: 38 bytes > 20 bytes"), Reply("Sunny."))
    outcome = await play(agent_of(anthropic(server.url)), images=[Image(PNG)])
    assert (outcome.output, "cannot be shown" in sent(server)) == ("Sunny.", True)


@dataclass
class Weather:
    degrees: int


async def test_a_schema_is_enforced_where_it_can_be_and_dropped_if_refused(server):
    answer = Reply('{"degrees": 3}')
    server.script(answer, error(400, "response_format is not supported"), answer)
    model = openai(server.url, profile={"supports_json_schema_output": True})
    for tools in (), (), [get_weather]:
        assert (await play(agent_of(model, tools=tools, output=Weather))).output == Weather(3)
    assert ["response_format" in r.body for r in server.requests] == [True, True, False, False]


async def test_the_length_cap_is_the_lowest_of_the_models_and_the_budgets(server):
    await play(agent_of(anthropic(server.url)))
    await play(agent_of(anthropic(server.url, settings={"max_tokens": 9000})))
    await play(agent_of(anthropic(server.url), bridge={"max_tokens": 50}))
    await play(agent_of(anthropic(server.url), budget=Budget(tokens=1000)))
    *caps, by_budget = [request.body["max_tokens"] for request in server.requests]
    assert caps == [4096, 9000, 50] and 800 < by_budget < 1000


@both
async def test_a_call_that_was_cut_off_does_not_run_and_none_can_in_the_report(server, make):
    server.script(Reply(Call('{"city": "Os"}'), end="length"), Reply("I ran out."))
    outcome = await play(agent_of(make(server.url), budget=Budget(turns=2)))
    assert (outcome.output, of(outcome, events.ToolStarted)) == ("I ran out.", [])
    assert server.requests[-1].body["tool_choice"] in ("none", {"type": "none"})


@pytest.mark.parametrize("make", [openai, responses, anthropic, google, bedrock])
@pytest.mark.parametrize("status", [429, 503])
@pytest.mark.long(keep=7)
async def test_the_sdk_adds_no_retries_to_ours(server, make, status):
    server.script(error(status, "Busy", {"retry-after": "0"}, code=status))
    outcome = await play(agent_of(make(server.url)))
    assert (outcome.reason, outcome.usage.tokens) == ("model_failed", 0)
    assert len(server.requests) == len(of(outcome, events.ModelFailed)) == 3, outcome.detail


async def test_nor_does_it_inside_a_fallback(server):
    server.script(error(503))
    model = FallbackModel(openai(server.url), anthropic(server.url))
    outcome = await play(agent_of(model, bridge={"retries": 1}))
    assert len(server.requests) == 4, outcome.detail


async def test_others_who_use_the_boto_client_keep_its_retries(server):
    PydanticAIModel(model := bedrock(server.url))
    server.script(error(503), chat.plain({"stopReason": "end_turn"}))
    assert model.client.converse(modelId="mock", messages=[])["stopReason"] == "end_turn"


@both
@pytest.mark.parametrize(
    ("step", "attempts", "said"),
    [
        (
            error(401, f"Wrong key {KEY}", {"x-request-id": "req_7"}),
            1,
            "[secret] [request id req_7",
        ),
        (error(429, "No credit", type="insufficient_quota"), 1, "will not help"),
        (error(429, "Slow down", {"retry-after": "500"}), 1, "a wait of 500 s"),
        (error(400, "prompt is too long: 9 tokens > 8 maximum"), 1, "overflows"),
        (Reply("No.", end="refusal"), 1, "refused"),
        (Reply("Half", end="error"), 2, "Overloaded"),
        (Reply("Half", end=None), 2, "may help"),
        (Response([chat.DROP], None), 2, "may help"),
    ],
    ids=["key", "quota", "long wait", "overflow", "refusal", "in stream", "cut", "dropped"],
)
@pytest.mark.long(keep=7)
async def test_errors_come_by_kind(server, make, step, attempts, said):
    server.script(step)
    outcome = await play(agent_of(make(server.url), bridge={"retries": 1}))
    assert (outcome.reason, len(server.requests)) == ("model_failed", attempts), outcome.detail
    assert said in outcome.detail
    assert (outcome.usage.tokens > 0) == isinstance(step, Reply)


@both
async def test_the_providers_wait_is_passed_on(server, make):
    server.script(error(429, "Slow down", {"retry-after": "30"}))
    outcome = await play(agent_of(make(server.url), budget=Budget(seconds=20)))
    assert (outcome.reason, len(server.requests)) == ("model_failed", 1)  # it could not wait


@both
async def test_a_rate_limit_is_waited_out_without_a_retry(server, make):
    agent = agent_of(make(server.url), bridge={"retries": 0, "rate": Rate(100)})
    server.script(Reply("One."))
    await play(agent)
    server.script(error(429, "Slow down", {"retry-after": "0"}), Reply("Two."))
    outcome = await play(agent)
    assert (outcome.output, len(of(outcome, events.ModelWaited))) == ("Two.", 1)
    assert agent.model.rate == Rate(100)


async def test_responses_gets_its_encrypted_reasoning_back(server):
    thought = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "sealed"}
    asked = {"type": "function_call", "id": "fc_1", "call_id": "c1", "name": "get_weather"}
    items = [thought, asked | {"arguments": "{}"}]
    head = {"id": "resp_1", "model": "mock", "created_at": 1, "output": []}
    whole = head | {"status": "completed", "output": items}
    pieces = [{"type": "response.created", "response": head}]
    for place, item in enumerate(items):
        for step in "added", "done":
            pieces += [
                {"type": f"response.output_item.{step}", "output_index": place, "item": item}
            ]
    server.script(
        chat.stream(*pieces, {"type": "response.completed", "response": whole}), error(400)
    )
    profile = {"openai_supports_encrypted_reasoning_content": True}
    await play(agent_of(responses(server.url, profile=profile)))
    _, reasoning, call, result = server.requests[1].body["input"]
    assert (reasoning["encrypted_content"], call["call_id"], result["call_id"]) == (
        "sealed",
        "c1",
        "c1",
    )


async def test_gemini_gets_its_signature_back(server):
    def says(part):
        counts = {"promptTokenCount": 20, "candidatesTokenCount": 2, "thoughtsTokenCount": 3}
        candidate = {"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}
        return chat.stream({"candidates": [candidate], "usageMetadata": counts})

    asked = {"name": "get_weather", "args": {"city": "Oslo"}}
    server.script(says({"functionCall": asked, "thoughtSignature": "c2ln"}), says({"text": "Sun"}))
    outcome = await play(agent_of(google(server.url)))
    assert (outcome.output, outcome.usage.tokens) == ("Sun", 50), outcome.detail
    assert server.requests[-1].body["contents"][1]["parts"][0]["thoughtSignature"] == "c2ln"


def aws_event(kind, **payload):
    headers = b"".join(
        struct.pack(f">B{len(name)}sBH{len(value)}s", len(name), name, 7, len(value), value)
        for name, value in ((b":message-type", b"event"), (b":event-type", kind.encode()))
    )
    body = json.dumps(payload).encode()
    frame = struct.pack(">II", 16 + len(headers) + len(body), len(headers))
    frame += struct.pack(">I", zlib.crc32(frame)) + headers + body
    return frame + struct.pack(">I", zlib.crc32(frame))


async def test_bedrock_is_asked_with_a_signed_request(server):
    pieces = [
        aws_event("messageStart", role="assistant"),
        aws_event("contentBlockDelta", contentBlockIndex=0, delta={"text": "Sun"}),
        aws_event("messageStop", stopReason="end_turn"),
        aws_event("metadata", usage={"inputTokens": 20, "outputTokens": 2, "totalTokens": 22}),
    ]
    server.script(Response(pieces, 200, AWS_STREAM))
    outcome = await play(agent_of(bedrock(server.url)))
    assert (outcome.output, outcome.usage.tokens) == ("Sun", 22), outcome.detail
    assert server.requests[0].headers["Authorization"].startswith("AWS4-HMAC-SHA256")


def aws_error(status, kind, message):
    headers = {"x-amzn-errortype": kind, "x-amzn-requestid": "r7", "set-cookie": "crumb"}
    return Response([json.dumps({"message": message}).encode()], status, headers)


@pytest.mark.parametrize(
    ("make", "step", "said"),
    [
        (google, error(401, f"Wrong key {KEY}", code=401), "Wrong key [secret]"),
        (google, error(400, "The input token count (9) exceeds the maximum"), "overflows"),
        (bedrock, aws_error(400, "ValidationException", "Input is too long"), "overflows"),
        (bedrock, aws_error(403, "AccessDeniedException", "No"), "No [request id r7]"),
        (bedrock, aws_error(403, "", ""), "HTTP 403"),
    ],
)
async def test_so_do_the_errors_of_gemini_and_bedrock(server, make, step, said):
    server.script(step)
    outcome = await play(agent_of(make(server.url)))
    assert (outcome.reason, len(server.requests)) == ("model_failed", 1)
    assert said in outcome.detail and "crumb" not in outcome.detail


async def test_a_key_in_a_header_is_masked_too(server):
    server.script(error(401, "Unknown gateway-0123456789"))
    settings = {"extra_headers": {"Authorization": "Bearer gateway-0123456789"}}
    assert (
        "Unknown [secret]" in (await play(agent_of(openai(server.url, settings=settings)))).detail
    )


def half_a_reply(make, *then):
    if make is bedrock:
        text = aws_event("contentBlockDelta", contentBlockIndex=0, delta={"text": "Half"})
        return Response([aws_event("messageStart", role="assistant"), text, *then], 200, AWS_STREAM)
    gemini = {"candidates": [{"content": {"role": "model", "parts": [{"text": "Half"}]}}]}
    return chat.stream(gemini if make is google else chat.delta(content="Half"), *then)


@pytest.mark.parametrize("make", [google, bedrock])
async def test_half_a_reply_is_no_answer(server, make):
    server.script(half_a_reply(make))
    outcome = await play(agent_of(make(server.url), bridge={"retries": 0}))
    assert (outcome.reason, "ended before" in outcome.detail) == ("model_failed", True)
    assert outcome.usage.tokens > 0


@pytest.mark.parametrize("make", [openai, google, bedrock])
async def test_a_cancel_closes_the_connection(server, make):
    server.script(half_a_reply(make, chat.HANG))
    async with Runtime() as runtime:
        run = await runtime.start(agent_of(make(server.url)), "go")
        async with run.events() as stream:
            async for event in stream:
                if type(event) is events.TextDelta:
                    run.cancel()
        assert (await run.wait()).reason == "cancelled"
        await until(lambda: not server.open)


@both
def test_one_model_serves_one_event_loop_after_another_and_leaves_nothing_open(server, make):
    agent = agent_of(make(server.url))
    assert [agent.run_sync("go").output for _ in range(3)] == ["Sunny."] * 3
    anyio.run(until, lambda: not server.open)


async def test_pydantic_ais_own_test_model_works():
    outcome = await play(agent_of(Canned(custom_output_text="Sunny.")))
    assert (outcome.output, outcome.usage.tool_calls) == ("Sunny.", 1), outcome.detail


async def test_a_model_that_cannot_stream_works_too():
    class Whole(TheirModel):
        model_name, system = "whole", "test"

        async def request(self, messages, model_settings, model_request_parameters):
            return pai.ModelResponse([pai.TextPart("Sunny.")])

    outcome = await play(agent_of(Whole()))
    assert (outcome.output, outcome.usage.estimated) == ("Sunny.", True), outcome.detail


def test_mistakes_are_named(server):
    outcome = anyio.run(play, agent_of(openai(server.url)), backend="trio")
    assert (outcome.reason, "needs asyncio" in outcome.detail) == ("model_failed", True)
    with pytest.raises(TypeError, match="must be a Pydantic AI model"):
        PydanticAIModel(pai.Agent())
    without = "import sys; sys.modules['pydantic_ai'] = None; import checkrein_adapters.pydantic_ai"
    done = subprocess.run([sys.executable, "-c", without], capture_output=True, text=True)
    assert "pip install 'checkrein[pydantic-ai]'" in done.stderr


@pytest.mark.skipif(not URL, reason="set CHECKREIN_TEST_MODEL_URL to a llama.cpp server")
@pytest.mark.parametrize("make", [openai, responses, anthropic])
async def test_a_real_model_calls_a_tool_and_answers(make):
    settings = {"extra_body": {"temperature": 0}, "max_tokens": 60}
    if make is anthropic:
        settings["extra_headers"] = {"anthropic-version": "2023-06-01"}  # it takes a temperature
    agent = agent_of(make(URL, settings=settings))
    outcome = await play(agent, "What is the weather in Paris?")
    assert (outcome.reason, outcome.usage.estimated) == ("completed", False), outcome.detail
    assert outcome.output and of(outcome, events.ToolFinished)[0].status == "ok"


@pytest.mark.parametrize("build", [openai, responses, anthropic])
async def test_a_pdf_is_sent_and_its_rejection_is_explained(server, build):
    pdf = Document(b"%PDF-1.7 a plan", name="plan.pdf")

    async def fetch() -> Document:
        return pdf

    server.script(Reply(Call(name="fetch"), end="calls"), error(400, "The PDF was not valid"))
    model = build(server.url, profile={"supports_inline_system_prompts": False})
    outcome = await play(agent_of(model, tools=[fetch]), documents=[pdf])
    for part in base64.b64encode(pdf.data).decode(), "The PDF plan.pdf":
        assert sent(server).count(part) == 2
    assert outcome.detail.startswith("The model takes no PDFs")


async def test_reasoning_streams(server):
    server.script(Reply(Thought("Look"), Thought("Tell"), "Sunny."))
    async with Runtime() as runtime:
        run = await runtime.start(agent_of(anthropic(server.url)), "Weather?")
        async with run.events() as feed:
            pieces = [e.text async for e in feed if isinstance(e, events.ReasoningDelta)]
    assert pieces == ["Lo", "ok", "\n\nTe", "ll"]
