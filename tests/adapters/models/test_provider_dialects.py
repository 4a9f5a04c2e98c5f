"""Servers that demand more than their format does: role order, call ids and reasoning fields."""

import json
import re
from itertools import pairwise

import anyio
import pytest

from checkrein import Budget, Image, Message, Runtime, StopReason, ToolCall, events, hooks
from support.forecaster import PROMPT, converse, run, traced
from support.mock_formats import FORMATS, MESSAGES, Call, MockProvider, Reply, named
from support.mock_openai import calls, delta, error, piece, says, stream

pytestmark = pytest.mark.anyio

ANSWER = Reply("Sunny.")
each_format = pytest.mark.parametrize("format", FORMATS, ids=lambda format: format.name)


def turns(body):
    """The roles that a chat template is given. An assistant message with calls is `calls`."""
    roles = []
    for entry in body.get("messages") or body["input"]:
        blocks = entry["content"] if isinstance(entry.get("content"), list) else [{}]
        kinds = [entry.get("type"), *(block.get("type") for block in blocks)]
        if "tool_result" in kinds:
            roles += ["tool", "user"] if "text" in kinds else ["tool"]
        elif "function_call_output" in kinds:
            roles.append("tool")
        elif "tool_calls" in entry or {"tool_use", "function_call"} & set(kinds):
            if entry.get("type") == "function_call" and roles[-1] == "assistant":
                roles.pop()  # Servers join a response's text to its calls.
            roles.append("calls")
        elif entry["role"] != "system":
            roles.append(entry["role"])
    return roles


def ids(body):
    """Those of calls and of results, in order."""
    return re.findall(r'"(?:id|call_id|tool_call_id|tool_use_id)": "(.*?)"', json.dumps(body))


class Templated(MockProvider):
    """Has the rules of Mistral's and Gemma's Jinja templates, and of mistral-common."""

    status, nine = 400, False

    def complaint(self, body):
        roles = turns(body)
        if ("tool", "user") in pairwise(roles) and self.status == 400:
            return "Unexpected role 'user' after role 'tool'"
        counted = [role for role in roles if role not in ("calls", "tool")]
        if any((role == "user") != (place % 2 == 0) for place, role in enumerate(counted)):
            return "Jinja Exception: conversation roles must alternate user/assistant/user/..."
        for id in ids(body) if self.nine else ():
            if not re.fullmatch("[a-zA-Z0-9]{9}", id):
                return f"Tool call id was {id} but must be a-z, A-Z, 0-9, with a length of 9."
        return None

    def answer(self, request):
        if complaint := self.complaint(request.body):
            self.rejected.append(complaint)
            return error(self.status, complaint)
        return super().answer(request)


def asked(id, tool="get_weather"):
    return [
        Message("assistant", "", (ToolCall(id, tool, {}),)),
        Message("tool", "Sunny", call_id=id),
    ]


async def with_a_report(server, format, name):
    server.script(Reply(Call()), ANSWER)
    return await run(server.agent(format, name=name, budget=Budget(turns=2))), "last turn"


async def with_a_nudge(server, format, name):
    server.script(*[Reply(Call())] * 3, Reply("Sun", end="length"), ANSWER)
    outcome = await run(server.agent(format, name=name))
    [nudge] = [event for event in traced(outcome, events.Notice) if event.kind == "nudge"]
    return outcome, nudge.text[:20]


async def with_a_correction(server, format, name):
    server.script(Reply(Call()), Reply(), ANSWER)
    return await run(server.agent(format, name=name)), "was empty"


async def with_a_tell(server, format, name):
    called, told = anyio.Event(), anyio.Event()

    async def wait() -> str:
        called.set()
        await told.wait()
        return "Waited"

    server.script(Reply(Call(name="wait")), ANSWER)
    async with Runtime() as runtime:
        started = await runtime.start(server.agent(format, name=name, tools=[wait]), PROMPT)
        await called.wait()
        started.tell("Use Celsius.")
        told.set()
        return await started.wait(), "Use Celsius."


async def with_a_summary(server, format, name):
    long = [Reply("Hm. " * 500, Call(json.dumps({"city": city}))) for city in "AB"]
    server.script(*long, error(400, "prompt is too long"), Reply("It was sunny."), ANSWER)
    return await run(server.agent(format, name=name)), "It was sunny."


async def with_an_image(server, format, name):
    async def photograph() -> Image:
        return Image(b"GIF89a")

    server.script(Reply(Call(name="photograph")), ANSWER)
    return await run(server.agent(format, name=name, tools=[photograph])), "image/gif"


async def with_a_history(server, format, name):
    history = [Message("assistant", "Welcome."), Message("user", "Hi"), *asked("a")]
    return await run(server.agent(format, name=name), history=history), PROMPT


@each_format
@pytest.mark.parametrize("name", ["mistral-small-latest", "local"])
@pytest.mark.parametrize(
    "play",
    [
        *(with_a_report, with_a_nudge, with_a_correction, with_a_tell),
        *(with_a_summary, with_an_image, with_a_history),
    ],
)
async def test_nothing_that_the_runtime_adds_breaks_a_chat_template(format, name, play):
    with Templated() as server:
        outcome, added = await play(server, format, name)
    assert outcome.output == "Sunny.", outcome.detail
    assert added in str(server.requests[-1].body)
    # In Messages, roles alternate as they are, so only the name or a rejection shows the need.
    assert len(server.rejected) <= (format is MESSAGES and name == "local")
    assert "I have read" not in str(outcome.messages)


@each_format
@pytest.mark.parametrize("status", [400, 500])
async def test_a_server_s_demands_are_learnt_once_for_all_runs_whatever_the_name(format, status):
    with Templated() as server:
        server.status, server.nine = status, True
        agent = server.agent(format, name="gpt-alias", model={"retries": 0})
        for _ in range(2):
            outcome = await run(agent, history=[Message("user", "Hi"), *asked("call_1")])
            assert (outcome.output, traced(outcome, events.ModelFailed)) == ("Sunny.", [])
    assert (len(server.rejected), len(server.requests)) == (2, 2)


@each_format
async def test_runs_that_are_rejected_together_all_go_on(format):
    history, outputs = [Message("user", "Hi"), *asked("call_1")], []

    async def one(runtime):
        outputs.append((await runtime.run(agent, PROMPT, history=history)).output)

    with Templated() as server:
        server.nine, agent = True, server.agent(format, name="gpt-alias")
        async with Runtime() as runtime, anyio.create_task_group() as group:
            for _ in range(10):
                group.start_soon(one, runtime)
    assert outputs == ["Sunny."] * 10


@each_format
async def test_a_model_without_a_template_is_sent_no_extra_message(format):
    with MockProvider() as server:
        await with_a_report(server, format, "gpt-5")
    assert turns(server.requests[-1].body) == ["user", "calls", "tool", "user"]


@each_format
async def test_a_rejection_that_no_dialect_cures_ends_the_run(format):
    with MockProvider(error(400, "Roles must alternate, and call ids have a length")) as server:
        outcome = await run(server.agent(format))
    assert (outcome.reason, len(server.requests)) == (StopReason.MODEL_FAILED, 2)


@each_format
@pytest.mark.parametrize("name", ["mistral-small-latest", "mistralai/Devstral-2", "codestral"])
async def test_mistral_gets_ids_of_nine_letters_and_digits(format, name):
    history = [Message("user", "Hi"), *asked("call_55f2b6d20b_1"), *asked("call00003")]
    with Templated(Reply(Call(id="D681PevKs"), Call('{"city": "B"}', "x")), ANSWER) as server:
        server.nine = True
        outcome = await run(server.agent(format, name=name), history=history)
    assert (outcome.output, server.rejected) == ("Sunny.", [])
    first, second = (ids(request.body) for request in server.requests)
    assert (second[:4], second.count("D681PevKs"), len(set(second))) == (first, 2, 4)


class Kimi(MockProvider):
    def faults(self, request):
        return [fault for fault in super().faults(request) if fault != "bad or duplicate call id"]


@each_format
@pytest.mark.parametrize("name", ["moonshotai/Kimi-K2-Instruct", "local"])
async def test_kimi_gets_its_own_ids_back_and_a_repeated_one_in_the_same_form(format, name):
    own = [Reply(Call(json.dumps({"city": c}), "functions.get_weather:0")) for c in "AB"]
    with Kimi(*own, ANSWER) as server:
        assert (await run(server.agent(format, name=name))).output == "Sunny."
    assert ids(server.requests[-1].body) == [f"functions.get_weather:{n}" for n in (0, 0, 1, 1)]


@each_format
async def test_a_history_moves_to_kimi_in_its_form_of_id_and_away_from_it_in_a_plain_one(format):
    with Kimi(Reply(Call(id="functions.get_weather:1")), ANSWER) as server:
        history = [Message("user", "Hi"), *asked("toolu_1", "add")]
        outcome = await run(server.agent(format, name="kimi-k2"), history=history)
        await run(server.agent(format, name="claude-sonnet"), history=outcome.messages)
    kimi, claude = (ids(request.body) for request in server.requests[1:])
    assert kimi == ["functions.add:0"] * 2 + ["functions.get_weather:1"] * 2
    assert [bool(re.fullmatch(r"\w+", id)) for id in claude] == [True] * 4


REASONS = calls(
    delta(reasoning="I will "), delta(reasoning="add."), piece("get_weather", "{}", index=0, id="a")
)


@pytest.mark.parametrize(
    ("options", "returned"),
    [
        ({}, "I will add."),
        ({"echo_reasoning": False}, None),
        ({"hooks": [hooks.redact("will add")]}, None),
    ],
)
async def test_the_reasoning_field_goes_back(options, returned):
    _, server = await converse(REASONS, says("Sunny."), **options)
    assert server.requests[1].by("assistant")[0].get("reasoning") == returned


@pytest.mark.parametrize(
    "refusal",
    [
        error(400, "'messages.1' : property 'reasoning' is unsupported"),
        error(
            422,
            {"detail": [{"loc": ["messages", 1, "reasoning"], "msg": "not permitted"}]},
        ),
    ],
)
async def test_a_server_that_sends_reasoning_but_will_not_take_it_gets_none(refusal):
    outcome, server = await converse(REASONS, refusal, says("Sunny."))
    assert outcome.output == "Sunny."
    assert ["reasoning" in r.by("assistant")[0] for r in server.requests[1:]] == [True, False]


async def test_the_message_before_a_notice_has_reasoning_content_if_the_calls_had():
    thinks = calls(delta(reasoning_content="Hm."), piece("get_weather", "{}", index=0, id="a"))
    _, server = await converse(thinks, says("Sunny."), budget=Budget(turns=2))
    assert [m["reasoning_content"] for m in server.requests[1].by("assistant")] == ["Hm.", ""]


async def test_a_compaction_by_the_server_is_counted_and_goes_back():
    steps = [
        {"type": "compaction", "input_tokens": 4000, "output_tokens": 300},
        {"type": "message", "input_tokens": 10, "output_tokens": 2},
    ]
    steps[0]["cache_read_input_tokens"] = 1000
    usage = {"input_tokens": 10, "output_tokens": 2, "iterations": steps}
    summary = {"content": "So far, sun.", "encrypted_content": "AAAA"}
    compacts = stream(
        named("message_start", message={"content": []}),
        named("content_block_start", index=0, content_block={"type": "compaction"}),
        named("content_block_delta", index=0, delta={"type": "compaction_delta", **summary}),
        named("content_block_start", index=1, content_block={"type": "text", "text": "Sunny."}),
        named("message_delta", delta={"stop_reason": "end_turn"}, usage=usage),
        named("message_stop"),
    )
    with MockProvider(compacts) as server:
        server.faults = lambda request: []  # The SDK has this block only among its beta types.
        outcome = await run(server.agent(MESSAGES))
        await run(server.agent(MESSAGES), history=outcome.messages)
    assert (outcome.output, outcome.usage.tokens) == ("Sunny.", 5312)
    assert traced(outcome, events.ModelReplied)[0].cached_tokens == 1000
    assert server.requests[1].messages[1]["content"][0] == {"type": "compaction", **summary}
