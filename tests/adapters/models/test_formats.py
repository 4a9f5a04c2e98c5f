"""What holds in all three wire formats. Each request is checked against its SDK's types."""

import base64
import gc
import json
import weakref

import pytest
from msgspec.structs import replace

from checkrein import (
    Agent,
    Approve,
    Budget,
    Image,
    Message,
    Runtime,
    StopReason,
    ToolCall,
    events,
    hooks,
    tool,
)
from checkrein.models import Fallback, ModelRequest, Price
from checkrein_adapters._formats import history as history_module
from checkrein_adapters.sqlite import SQLiteStore
from support.forecaster import PROMPT, executed, get_weather, run, traced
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
from support.mock_openai import Request, captured, error, plain, stream

pytestmark = pytest.mark.anyio

ANSWER = Reply("Sunny.")
PNG = Image(b"\x89PNG\r\n\x1a\nprompt")
GIF = Image(b"GIF89aresult")


@pytest.fixture(params=FORMATS, ids=lambda format: format.name)
def format(request):
    return request.param


on_one_backend = pytest.mark.parametrize("anyio_backend", ["asyncio"])
"""For tables of cases that differ only in what is read."""


@pytest.fixture
def server():
    with MockProvider() as server:
        yield server
    assert server.rejected == []


def city(name, **fields):
    return Call(json.dumps({"city": name}), **fields)


def sent(name, id="a"):
    return Call({"city": name}, id)


async def test_a_run_streams_calls_a_tool_and_is_charged_for_cached_tokens(server, format):
    server.script(Reply("Let me see.", city("Paris"), end="calls"), ANSWER)
    options = {"price": Price(1e6, 2e6, cached=1e5, cache_written=3e6), "context_window": 9000}
    agent = server.agent(format, model=options, instructions="Be brief.")
    async with Runtime() as runtime:
        started = await runtime.start(agent, PROMPT)
        async with started.events() as live:
            shown = [event.text async for event in live if isinstance(event, events.TextDelta)]
        outcome = await started.wait()
    assert (outcome.output, executed(outcome)) == ("Sunny.", [{"city": "Paris"}])
    assert shown == ["Let m", "e see.", "Sun", "ny."]
    assert (outcome.usage.tokens, outcome.usage.estimated) == (210, False)
    assert outcome.usage.cost == pytest.approx(2 * (10 + 60 * 0.1 + 30 * 3 + 5 * 2))
    assert server.said() == ["Let me see.", sent("Paris")]
    assert all(text in str(server.requests[1].body) for text in ("Be brief.", "Sunny in Paris"))
    assert outcome.messages[-1] == Message("assistant", "Sunny.")
    assert (agent.model.context_window, server.connections) == (9000, 1)


@pytest.mark.parametrize("form", ["", "-stream"])
async def test_replies_recorded_from_llama_cpp_are_read(server, format, form):
    server.script(*(captured(name + form, format=format.name) for name in ("auto", "turn2")))
    outcome = await run(server.agent(format))
    assert executed(outcome) == [{"city": "Paris"}]
    assert "Paris" in outcome.output
    assert any(event.cached_tokens > 0 for event in traced(outcome, events.ModelReplied))


async def test_the_report_turn_keeps_the_tools_and_a_budget_lowers_the_cap(server, format):
    server.script(Reply(Call()), ANSWER)
    outcome = await run(server.agent(format, budget=Budget(turns=2, tokens=3000)))
    first, report = (request.body for request in server.requests)
    assert (outcome.reason, outcome.output) == (StopReason.BUDGET_EXHAUSTED, "Sunny.")
    assert "tool_choice" not in first
    assert (report["tools"], report["tool_choice"]) == (first["tools"], format.no_calls)
    assert 0 < first[format.cap] < 3000


@on_one_backend
@pytest.mark.parametrize("arguments", ["", " \n", None, ..., {"city": "Rome"}])
async def test_blank_or_object_arguments_run_and_return_as_an_object(server, format, arguments):
    server.script(Reply(Call(arguments), end="calls"), ANSWER)
    outcome = await run(server.agent(format))
    meant = arguments if isinstance(arguments, dict) else {}
    assert (executed(outcome), server.said()) == ([meant], [Call(meant)])


async def test_missing_and_reused_ids_pair_uniquely(server, format):
    batch = Reply(city("A", id=""), city("B"), city("C"), city("D", id="f.g:0"))
    server.script(batch, Reply(city("E")), ANSWER)
    outcome = await run(server.agent(format))
    ours = [call.id for message in outcome.messages for call in message.calls]
    assert [call.id for call in server.said()] == [ours[0], "a", *ours[2:]]
    assert len(executed(outcome)) == 5


async def test_structured_calls_decide_and_call_shaped_text_is_not_run(server, format):
    server.script(
        Reply(city("Rome"), end="stop"), Reply('{"name": "get_weather", "arguments": {}}')
    )
    outcome = await run(server.agent(format))
    assert executed(outcome) == [{"city": "Rome"}]
    assert "looks like a tool call" in outcome.detail


SLIPS = {
    "cut off": Reply(Call('{"city": "Ro'), end="length"),
    "cut off but said to be whole": Reply(Call('{"city": "Ro'), end="calls"),
    "cut off before its arguments": Reply(Call(""), end="length"),
    "invented name": Reply(Call(name="get.weather!")),
    "rejected by the provider": error(400, code="tool_use_failed"),
    "empty": Reply(),
    "only thought": Reply(Thought("Hm"), " "),
}


@on_one_backend
@pytest.mark.parametrize("slip", SLIPS)
async def test_a_slip_never_runs_and_is_corrected_until_it_persists(server, format, slip):
    agent = server.agent(format)
    server.script(SLIPS[slip], ANSWER)
    outcome = await run(agent)
    assert (outcome.output, executed(outcome), len(server.requests)) == ("Sunny.", [], 2)
    server.script(SLIPS[slip])
    outcome = await run(agent)
    assert (outcome.reason, executed(outcome)) == (StopReason.MODEL_FAILED, [])


FAILURES = {
    "error in a document": (plain({"error": {"message": "Upstream failed", "code": 502}}), True),
    "empty document": (plain({}), True),
    "error event": (Reply("Rain", Call(), end="error"), True),
    "no ending": (Reply("Rain", Call(), end=None), True),
    "unreadable event": (stream(b"data: [1,\n\n"), True),
    "refusal": (Reply("Rain", Call(), end="refusal"), False),
    "our fault": (stream({"type": "error", "error": {"type": "invalid_request_error"}}), False),
}


@on_one_backend
@pytest.mark.parametrize("failure", FAILURES)
async def test_a_failure_inside_http_200_is_typed_and_charged(server, format, failure):
    step, transient = FAILURES[failure]
    server.script(step)
    outcome = await run(server.agent(format, model={"retries": 0}))
    assert (outcome.reason, executed(outcome)) == (StopReason.MODEL_FAILED, []), outcome.detail
    assert ("may help" in outcome.detail) == transient
    assert outcome.usage.tokens > 0


async def test_reasoning_returns_in_order_after_a_pause_and_a_restart(server, format, tmp_path):
    parts = [Thought("Look it up."), Thought(""), Thought("Secret", hidden=True), "Looking."]
    parts += [city("Paris")] if format is CHAT else [Thought("Now."), city("Paris")]
    server.script(Reply(*parts, end="calls"), ANSWER)

    def host():
        agent = server.agent(format, tools=[tool(approval=True)(get_weather)])
        return agent, Runtime([agent], store=SQLiteStore(tmp_path / "runs.db"))

    agent, runtime = host()
    async with runtime:
        paused = await runtime.run(agent, PROMPT)
    async with host()[1] as runtime:
        resumed = await runtime.resume(paused.run_id, Approve(paused.pending[0].id, by="ann"))
        assert (await resumed.wait()).output == "Sunny."
    expected = [Thought(part.text) if isinstance(part, Thought) else part for part in parts]
    assert server.said() == [*expected[:-1], sent("Paris")]


@pytest.mark.parametrize(
    "options", [{"model": {"echo_reasoning": False}}, {"hooks": [hooks.redact("it up")]}]
)
async def test_reasoning_stays_behind_when_switched_off_or_redacted(server, format, options):
    server.script(Reply(Thought("Look it up."), "Looking.", Call()), ANSWER)
    assert (await run(server.agent(format, **options))).output == "Sunny."
    assert [type(part) for part in server.said()] == [str, Call]


async def test_rejected_reasoning_is_left_out_from_then_on_and_newer_reasoning_kept(server, format):
    old, new = Reply(Thought("old"), city("A")), Reply(Thought("new"), city("B", id="b"))
    server.script(old, ANSWER, new, ANSWER)
    history = list((await run(server.agent(format))).messages)
    history[0] = replace(history[0], content="A summary.")
    if format is RESPONSES:
        server.script(error(400, code="invalid_encrypted_content"), new, ANSWER)
    outcome = await run(server.agent(format), history=history)
    assert (outcome.output, traced(outcome, events.ModelFailed)) == ("Sunny.", [])
    assert len(server.requests) == 5
    assert len(server.rejected) == (format is not RESPONSES)
    server.rejected.clear()

    assert (await run(server.agent(format), history=outcome.messages)).output == "Sunny."
    assert len(server.requests) == 6
    for number in 4, 5:
        assert [p for p in server.said(number) if isinstance(p, Thought)] == [Thought("new")]


@pytest.mark.parametrize("format", [CHAT, MESSAGES], ids=["chat", "messages"])
async def test_bound_reasoning_recovers_from_compaction_with_one_rejection(server, format):
    turns = [Reply(Thought(f"t{n}"), city(f"{n}" * 500, id=f"id{n}")) for n in range(4)]
    server.script(*turns[:2], error(400, "prompt is too long"), *turns[2:], ANSWER)
    outcome = await run(server.agent(format))
    assert (outcome.output, len(traced(outcome, events.Compacted))) == ("Sunny.", 1)
    assert [part.text for part in server.said() if isinstance(part, Thought)] == ["t2", "t3"]
    assert server.rejected == ["thinking is bound to a different conversation"]
    server.rejected.clear()


async def test_a_rejection_that_dropping_reasoning_does_not_cure_ends_the_run(server, format):
    server.script(Reply(Thought("Hm"), Call()), error(400, "bound to a different conversation"))
    outcome = await run(server.agent(format))
    assert (outcome.reason, len(server.requests)) == (StopReason.MODEL_FAILED, 3)


@on_one_backend
@pytest.mark.parametrize("damaged", ["junk", [{"kind": "call"}] * 2, [{"kind": "other"}]])
async def test_kept_data_that_no_longer_fits_is_ignored(server, format, damaged):
    server.script(Reply(Thought("Hm"), "Looking.", Call()), ANSWER)
    history = [
        replace(message, opaque=dict.fromkeys(message.opaque or (), damaged))
        for message in (await run(server.agent(format))).messages
    ]
    await run(server.agent(format), history=history)
    assert [type(part) for part in server.said()] == [str, Call, str]


@pytest.mark.parametrize("step", [1, 2])
async def test_a_fallback_carries_the_history_to_another_format_and_back(server, format, step):
    other = FORMATS[(FORMATS.index(format) + step) % 3]
    turns = [Reply(Thought(f"t{number}"), city(f"c{number}")) for number in range(2)]
    server.script(turns[0], error(401), turns[1], ANSWER)
    model = Fallback(server.agent(format).model, server.agent(other).model)
    outcome = await run(Agent("forecaster", model=model, tools=[get_weather]))
    assert (outcome.output, executed(outcome)) == ("Sunny.", [{"city": "c0"}, {"city": "c1"}])
    assert [r.path for r in server.requests] == [format.path] * 2 + [other.path, format.path]
    assert [type(part) for part in server.said(2)] == [Call]
    assert [type(part) for part in server.said(3)] == [Thought, Call, Call]


async def test_images_go_in_prompts_and_results(server, format):
    async def photograph() -> Image:
        return GIF

    server.script(Reply(Call(name="photograph"), city("A", id="b")), ANSWER)
    outcome = await run(server.agent(format, tools=[photograph, get_weather]), images=[PNG])
    assert outcome.output == "Sunny."
    entries = server.requests[1].body[format.field]
    # Chat Completions has no images in results, so they follow the last one.
    for entry, image in (entries[0], PNG), (entries[-2 if format is RESPONSES else -1], GIF):
        assert base64.b64encode(image.data).decode() in str(entry)
        assert image.media_type in str(entry)


async def test_an_awkward_history_is_made_sendable(server, format):
    asks = Message("assistant", " ", (ToolCall("not usable!", "naïve tool", {"path": "a"}),))
    result = Message("tool", "", call_id="not usable!", failed=True)
    history = [
        *(Message("assistant", "Hello."), Message("user", ""), Message("assistant", "")),
        *(Message("user", "", images=(PNG,)), Message("assistant", "One."), asks, result),
        *(asks, replace(result, images=(GIF,))),
    ]
    assert (await run(server.agent(format), history=history)).output == "Sunny."


async def test_each_message_is_encoded_once_and_let_go_with_the_run(server, format, monkeypatch):
    encoded, histories, encode = [], weakref.WeakSet(), history_module.encode
    monkeypatch.setattr(history_module, "encode", lambda v: encoded.append(str(v)) or encode(v))
    agent = server.agent(format, hooks=[hooks.redact("unused")])
    find = agent.model._history
    monkeypatch.setattr(agent.model, "_history", lambda r: histories.add(h := find(r)) or h)
    server.script(*(Reply(city(f"c{number}")) for number in range(3)), error(503), ANSWER)
    async with Runtime() as runtime:
        started = await runtime.start(agent, PROMPT)
        assert (await started.wait()).output == "Sunny."
        gc.collect()
        assert not histories
    assert [str(encoded).count(text) for text in (PROMPT, "Sunny in c0", "Sunny in c2")] == [1] * 3


async def test_a_history_that_changes_between_requests_is_sent_as_if_it_were_new(server, format):
    model, scratch = server.agent(format).model, {}
    turn = [Message("assistant", "", (ToolCall("a", "f", {}),)), Message("tool", "1", call_id="a")]
    first, notice = Message("user", "Hi"), Message("user", "Hurry")
    for instructions, *messages in [
        ("", first),
        ("", first, *turn),
        ("", first, *turn, notice),
        ("", first, *turn, notice, Message("assistant", ""), notice),
        ("", notice, *turn, notice, *turn),
        ("New", notice, *turn, notice, *turn),
        ("New", notice, turn[0], replace(turn[1], content="cleared"), notice, *turn, *turn),
        ("New", notice),
    ]:
        for space in scratch, None:
            await model.reply(ModelRequest(messages, instructions, scratch=space), lambda _: None)
        assert server.requests[-2].body == server.requests[-1].body
    await model.aclose()


DAMAGE = {
    "no result": lambda entries: entries[:-1],
    "no call": lambda entries: [entries[0], entries[-1]],
    "the same id twice": lambda entries: entries + entries[1:],
    "a bad name": lambda entries: json.loads(json.dumps(entries).replace("get_weather", "a.b")),
    "edited reasoning": lambda entries: json.loads(json.dumps(entries).replace("Hm", "Ha")),
    "an unknown field": lambda entries: [entries[0] | {"colour": "red"}, *entries[1:]],
    "empty content": lambda entries: [entries[0] | {"content": []}, *entries[1:]],
}


def test_the_mock_rejects_a_damaged_history(server, format):
    server.script(Reply(Thought("Hm"), Call()), ANSWER)
    server.agent(format).run_sync(PROMPT)
    good = server.requests[1]
    for name, damage in DAMAGE.items():
        body = good.body | {format.field: damage(good.body[format.field])}
        assert server.faults(Request(good.path, good.headers, body)), name


def test_the_provider_is_named_as_opentelemetry_names_it(format):
    def provider(url):
        return format.model("m", base_url=url, api_key="k").provider

    assert provider("http://127.0.0.1:1") == ("anthropic" if format is MESSAGES else "openai")
    assert provider("https://api.deepseek.com") == "deepseek"
    assert provider("https://mine.openai.azure.com") == "azure.ai.openai"
