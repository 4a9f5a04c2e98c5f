"""What OpenAIChat sends."""

import msgspec
import pytest

from checkrein import Approve, Budget, Message, Runtime, StopReason, ToolCall, hooks, tool
from support.forecaster import PROMPT, agent_for, converse, get_weather, run
from support.mock_openai import DONE, MockOpenAI, calls, delta, finish, piece, says, stream

pytestmark = pytest.mark.anyio

ANSWER = says("Sunny.")


def asks(*ids, first=0):
    return calls(
        *(
            piece("get_weather", f'{{"city": "c{first + index}"}}', index=index, id=id)
            for index, id in enumerate(ids)
        )
    )


async def test_a_request_streams_with_usage_instructions_tools_and_extras():
    _, server = await converse(
        ANSWER,
        instructions="Be brief.",
        api_key="sk-test\n",
        headers={"X-Title": "Forecasts"},
        extra_body={"temperature": 0},
    )
    [request] = server.requests
    assert request.path == "/v1/chat/completions"
    assert request.headers["Authorization"] == "Bearer sk-test"
    assert request.headers["X-Title"] == "Forecasts"
    system, user = request.body.pop("messages")
    assert system == {"role": "system", "content": "Be brief."}
    assert user["content"].startswith(PROMPT + "\n\n")
    [declared] = request.body.pop("tools")
    assert declared["type"] == "function"
    assert declared["function"]["name"] == "get_weather"
    assert declared["function"]["description"] == "Get the weather in a city."
    assert declared["function"]["parameters"]["properties"].keys() == {"city"}
    assert request.body == {
        "model": "mock",
        "stream": True,
        "stream_options": {"include_usage": True},
        "max_tokens": 4096,
        "temperature": 0,
    }


async def test_fields_can_be_removed_and_tool_options_go_only_with_tools():
    _, server = await converse(
        ANSWER,
        tools=(),
        max_tokens=None,
        budget=Budget(tokens=None),
        extra_body={"stream_options": None, "parallel_tool_calls": False},
    )
    assert server.requests[0].body.keys() == {"model", "stream", "messages"}
    assert "Authorization" not in server.requests[0].headers


async def test_the_budget_lowers_the_cap_in_the_chosen_field():
    _, server = await converse(
        ANSWER, budget=Budget(tokens=2000), max_tokens_field="max_completion_tokens"
    )
    assert 0 < server.requests[0].body["max_completion_tokens"] < 2000
    assert "max_tokens" not in server.requests[0].body


async def test_the_report_turn_keeps_the_tools_and_forbids_calls():
    outcome, server = await converse(asks("a"), ANSWER, budget=Budget(turns=2))
    first, report = (request.body for request in server.requests)
    assert (outcome.reason, outcome.output) == (StopReason.BUDGET_EXHAUSTED, "Sunny.")
    assert "tool_choice" not in first
    assert (report["tools"], report["tool_choice"]) == (first["tools"], "none")


async def test_drop_tools_leaves_them_out_of_the_report_turn_only():
    _, server = await converse(asks("a"), ANSWER, budget=Budget(turns=2), drop_tools=True)
    assert ["tools" in request.body for request in server.requests] == [True, False]


async def test_provider_ids_return_where_usable_and_unique():
    outcome, server = await converse(
        asks("a", "a", "", None, "f.g:0", "x" * 41, "b"), asks("a", "c", first=7), ANSWER
    )
    ours = [call.id for message in outcome.messages for call in message.calls]
    last = server.requests[2]
    assert [call["id"] for call in last.calls] == ["a", *ours[1:6], "b", ours[7], "c"]
    assert [(m["tool_call_id"], m["content"]) for m in last.by("tool")] == [
        (call["id"], f"Sunny in c{index}") for index, call in enumerate(last.calls)
    ]


async def test_each_request_extends_the_last_unchanged():
    _, server = await converse(asks("a"), asks("a", first=1), ANSWER)
    first, second, third = (request.messages for request in server.requests)
    assert (second[: len(first)], third[: len(second)]) == (first, second)


async def test_an_awkward_history_is_made_sendable():
    exchange = [
        Message("assistant", " ", (ToolCall("not usable!", "naïve tool", {"path": "a\udcff"}),)),
        Message("tool", "", call_id="not usable!"),
    ]
    history = [
        Message("user", ""),
        Message("assistant", ""),
        Message("user", "b\udcff"),
        Message("assistant", "One."),
        Message("assistant", "Two."),
        *exchange,
        *exchange,
    ]
    with MockOpenAI(ANSWER) as server:
        outcome = await run(agent_for(server), history=history)
    assert (server.rejected, outcome.output) == ([], "Sunny.")
    assert [message["content"] for message in server.requests[0].messages[:3]] == [
        "(empty)\n\nb?",
        "One.\n\nTwo.",
        "(no output)",
    ]


SIGNATURE = {"google": {"thought_signature": "c2ln"}}
THOUGHT = {"type": "reasoning.text", "index": 0, "format": "f"}
OTHER_BLOCKS = [
    {"type": "reasoning.encrypted", "index": 0, "data": "AAAA"},
    {"type": "reasoning.text", "index": 0, "text": "", "signature": "s2"},
]
REASONS = calls(
    delta(reasoning_content="Look ", reasoning_details=[THOUGHT | {"text": "Look "}]),
    delta(reasoning_content="it up.", reasoning_details=[THOUGHT | {"text": "it up."}]),
    delta(reasoning_details=[THOUGHT | {"signature": "s1", "format": None}]),
    delta(reasoning_details=OTHER_BLOCKS),
    piece("get_weather", "{}", index=0, id="a", extra_content=SIGNATURE),
)
REPLAYED = {
    "role": "assistant",
    "content": None,
    "reasoning_content": "Look it up.",
    "reasoning_details": [THOUGHT | {"text": "Look it up.", "signature": "s1"}, *OTHER_BLOCKS],
    "tool_calls": [
        {
            "id": "a",
            "type": "function",
            "function": {"name": "get_weather", "arguments": "{}"},
            "extra_content": SIGNATURE,
        }
    ],
}


def carries_reasoning(request):
    [message] = [message for message in request.by("assistant") if "tool_calls" in message]
    fields = message.keys() | message["tool_calls"][0].keys()
    return bool(fields & {"reasoning_content", "reasoning_details", "extra_content"})


async def test_reasoning_returns_intact_after_a_pause():
    with MockOpenAI(REASONS, ANSWER) as server:
        agent = agent_for(server, tools=[tool(approval=True)(get_weather)])
        async with Runtime() as runtime:
            paused = await runtime.run(agent, PROMPT)
            resumed = await runtime.resume(paused.run_id, Approve(paused.pending[0].id, by="ann"))
            assert (await resumed.wait()).output == "Sunny."
    assert server.requests[1].by("assistant") == [REPLAYED]


async def test_saved_reasoning_returns_to_its_provider_and_no_other():
    with MockOpenAI(REASONS, ANSWER) as server, MockOpenAI(ANSWER) as other:
        saved = msgspec.json.encode((await run(agent_for(server))).messages)
        history = msgspec.json.decode(saved, type=list[Message])
        await run(agent_for(server), history=history)
        await run(agent_for(other), history=history)
    assert server.requests[2].by("assistant")[0] == REPLAYED
    assert not carries_reasoning(other.requests[0])
    assert other.rejected == []


@pytest.mark.parametrize("options", [{"echo_reasoning": False}, {"hooks": [hooks.redact("it up")]}])
async def test_reasoning_stays_behind_when_switched_off_or_redacted(options):
    outcome, server = await converse(REASONS, ANSWER, **options)
    assert outcome.output == "Sunny."
    assert not carries_reasoning(server.requests[1])


@pytest.mark.parametrize("damaged", ["junk", {"calls": [{"id": "x"}, {"id": "y"}]}])
async def test_replay_data_that_no_longer_fits_is_ignored(damaged):
    with MockOpenAI(REASONS, ANSWER) as server:
        history = [
            msgspec.structs.replace(message, opaque=dict.fromkeys(message.opaque or (), damaged))
            for message in (await run(agent_for(server))).messages
        ]
        await run(agent_for(server), history=history)
    ours = [call.id for message in history for call in message.calls]
    assert [call["id"] for call in server.requests[2].calls] == ours


async def test_an_ordinary_answer_carries_no_replay_data():
    outcome, _ = await converse(stream(delta(content="Sunny."), finish("stop"), DONE))
    assert outcome.messages[-1] == Message("assistant", "Sunny.")
