"""Reading replies, in the shapes that compatible servers give them."""

import json

import pytest

from checkrein import Budget, StopReason, events
from checkrein.models import Price
from support.forecaster import converse, executed, traced
from support.mock_openai import (
    DONE,
    DROP,
    HANG,
    Response,
    calls,
    captured,
    delta,
    event,
    finish,
    piece,
    plain,
    says,
    stream,
    usage,
)

pytestmark = pytest.mark.anyio

PARIS, ROME = '{"city": "Paris"}', '{"city": "Rome"}'
ANSWER = says("Sunny.")


@pytest.mark.parametrize("form", ["-stream", ""])
async def test_recorded_llama_cpp_replies_make_a_call_and_an_answer(form):
    outcome, _ = await converse(
        captured(f"auto{form}"), captured(f"turn2{form}"), price=Price(1000, 2000)
    )
    assert outcome.reason is StopReason.COMPLETED
    assert executed(outcome) == [{"city": "Paris"}]
    assert outcome.output == "Paris is sunny with a temperature of 21 degrees Celsius."
    assert (outcome.usage.tokens, outcome.usage.estimated) == (427 + 459, False)
    assert outcome.usage.cost == pytest.approx(0.841 + 0.090)


@pytest.mark.parametrize("newline", [b"\n", b"\r\n", b"\r"])
@pytest.mark.parametrize("size", [1, 7, 10_000])
async def test_events_are_read_however_lines_end_and_bytes_are_split(newline, size):
    body = b"".join(
        [
            b"\xef\xbb\xbf: hello\n\nevent: message\nid: 1\n",
            event(delta(content="Grüße\u2028")),
            b"data:\n\n",
            b'data:{"choices":\ndata: [{"delta": {"content": "\xe2\x98\x80"}}]}\n\n',
            event(finish("stop")).rstrip(),
        ]
    ).replace(b"\n", newline)
    outcome, _ = await converse(stream(*(body[i : i + size] for i in range(0, len(body), size))))
    assert outcome.output == "Grüße\u2028☀"


async def test_the_body_decides_between_stream_and_document_not_its_label():
    document = Response([b"\n \n", *captured("turn2").pieces])
    events_as_json = Response(captured("auto-stream").pieces, headers=plain({}).headers)
    outcome, _ = await converse(events_as_json, document)
    assert outcome.reason is StopReason.COMPLETED
    assert executed(outcome) == [{"city": "Paris"}]


async def test_thinking_parts_are_not_text():
    parts = [{"type": "thinking", "text": "Hmm."}, {"type": "text", "text": "Sunny."}]
    outcome, _ = await converse(stream(delta(content=parts), finish("stop"), DONE))
    assert outcome.output == "Sunny."


@pytest.mark.parametrize(
    ("given", "meant"),
    [("", {}), (" \n", {}), (None, {}), (..., {}), ({"city": "Rome"}, {"city": "Rome"})],
)
async def test_blank_or_object_arguments_run_and_return_as_an_object_string(given, meant):
    outcome, server = await converse(calls(piece("get_weather", given, index=0, id="a")), ANSWER)
    assert executed(outcome) == [meant]
    assert json.loads(server.requests[1].calls[0]["function"]["arguments"]) == meant


TWO_CALLS = {
    "interleaved": [
        piece("get_weather", "", index=0, id="a"),
        piece("get_weather", ROME[:5], index=1, id="b"),
        piece(arguments=PARIS, index=0),
        piece(arguments=ROME[5:], index=1),
    ],
    "no index": [
        piece("get_weather", PARIS[:5], id="a"),
        piece(arguments=PARIS[5:]),
        piece("get_weather", ROME, id="b"),
    ],
    "no index, interleaved": [
        piece("get_weather", "", id="a"),
        piece("get_weather", ROME, id="b"),
        piece(arguments=PARIS, id="a"),
    ],
    "no index or id": [piece("get_weather", PARIS), piece("get_weather", ROME)],
    "no index, one id": [piece("get_weather", PARIS, id="a"), piece("get_weather", ROME, id="a")],
    "one index": [
        piece("get_weather", PARIS, index=0, id="a"),
        piece("get_weather", ROME, index=0, id="b"),
    ],
    "one index, blank ids": [
        piece("get_weather", PARIS, index=0, id=""),
        piece("get_weather", ROME, index=0, id=""),
    ],
    "name repeated or split": [
        piece("get_weather", PARIS[:5], index=0, id="a"),
        piece("get_weather", PARIS[5:], index=0, id="a"),
        piece("get_", index=1, id="b"),
        piece("weather", ROME, index=1),
    ],
    "call sent twice": [
        piece("get_weather", PARIS, index=0, id="a"),
        piece("get_weather", PARIS, index=0, id="a"),
        piece("get_weather", ROME, index=1, id="b"),
    ],
    "finish after each": [
        piece("get_weather", PARIS, index=0, id="a"),
        finish("tool_calls"),
        piece("get_weather", ROME, index=1, id="b"),
    ],
}


@pytest.mark.parametrize("style", TWO_CALLS)
async def test_parallel_calls_are_told_apart(style):
    outcome, _ = await converse(calls(*TWO_CALLS[style]), ANSWER)
    assert executed(outcome) == [{"city": "Paris"}, {"city": "Rome"}]
    assert outcome.reason is StopReason.COMPLETED


@pytest.mark.parametrize(
    "pieces",
    [
        [piece("get_weather", PARIS, index=0, id="a"), finish("stop")],
        [delta(function_call={"name": "get_weather", "arguments": PARIS}), finish("function_call")],
        [piece("get_weather", PARIS, index=0, id="a")],
    ],
)
async def test_a_structured_call_runs_whatever_the_normal_finish_reason(pieces):
    outcome, _ = await converse(stream(*pieces, DONE), ANSWER)
    assert executed(outcome) == [{"city": "Paris"}]


async def test_empty_arguments_give_way_to_those_that_follow():
    pieces = piece("get_weather", "{}", index=0, id="a"), piece(None, PARIS, index=0)
    outcome, _ = await converse(calls(*pieces), ANSWER)
    assert executed(outcome) == [{"city": "Paris"}]


async def test_call_shaped_text_is_flagged_and_not_run():
    outcome, _ = await converse(says(f'{{"name": "get_weather", "arguments": {PARIS}}}'))
    assert executed(outcome) == []
    assert traced(outcome, events.ModelReplied)[0].call_shaped


CUT_OFF = {
    "recorded stream": captured("truncated-stream"),
    "recorded document": captured("truncated"),
    "said to be finished": calls(piece("get_weather", PARIS[:9], index=0, id="a")),
    "before the arguments": stream(piece("get_weather", "", index=0), finish("length"), DONE),
    "length, then stop": stream(piece("get_weather", ""), finish("length"), finish("stop"), DONE),
    "only the count shows it": stream(piece("get_weather", "", index=0), usage(9, 4096), DONE),
    "no ending and no count": stream(piece("get_weather", "", index=0), DONE),
}


@pytest.mark.parametrize("how", CUT_OFF)
async def test_a_call_that_was_cut_off_never_runs(how):
    outcome, _ = await converse(CUT_OFF[how], ANSWER)
    assert executed(outcome) == []
    assert outcome.output == "Sunny."


@pytest.mark.parametrize(
    "slip",
    [
        calls(piece("tools.get weather!" * 9, PARIS, index=0, id="a")),
        calls(piece("", PARIS, index=0, id="a")),
        calls(piece("get_weather", "[1]", index=0, id="a")),
        plain({"error": {"message": "Bad call", "code": "tool_use_failed"}}, 400),
        plain({"error": {"message": "Failed to parse tool call arguments as JSON"}}, 500),
        stream(finish("MALFORMED_FUNCTION_CALL"), DONE),
        says(),
        says(" \n"),
        captured("truncated-stream"),
    ],
)
async def test_a_slip_is_corrected_with_a_sendable_history_until_it_persists(slip):
    outcome, server = await converse(slip, ANSWER)
    assert outcome.output == "Sunny."
    assert server.requests[1].messages != server.requests[0].messages

    outcome, server = await converse(slip)
    assert outcome.reason in (StopReason.MODEL_FAILED, StopReason.TOOL_FAILED)
    assert len(server.requests) <= 4


@pytest.mark.parametrize(
    "ending",
    [
        [DONE],
        [finish("stop")],
        [finish("stop"), DROP],
        [finish("stop"), DONE, HANG],
        [finish("STOP"), DONE, delta(content=" More."), b"data: junk\n\n"],
    ],
)
async def test_a_reply_that_is_said_to_be_whole_stands_whatever_follows(ending):
    outcome, server = await converse(stream(delta(content="Sunny."), *ending))
    assert (outcome.output, len(server.requests)) == ("Sunny.", 1)
    assert outcome.usage.estimated


@pytest.mark.parametrize(
    ("counts", "tokens"),
    [
        ([usage(10, 5, total=40)], 40),
        ([usage(10, 2), usage(10, 5)], 15),
        ([{"usage": {"prompt_tokens": 10, "completion_tokens": 5.0, "total_tokens": None}}], 15),
    ],
)
async def test_usage_includes_reasoning_and_the_last_count_wins(counts, tokens):
    outcome, _ = await converse(stream(delta(content="Sunny."), finish("stop"), *counts, DONE))
    assert (outcome.usage.tokens, outcome.usage.estimated) == (tokens, False)


@pytest.mark.parametrize(
    "pieces",
    [
        [delta(content="Sunny."), usage(0, 0)],
        [delta(content="Sunny."), usage(-5, 1)],
        [delta(content="Sunny."), {"usage": "plenty"}],
        [usage(1, 0), delta(content="Sunny.")],
    ],
)
async def test_an_unbelievable_count_is_replaced_by_an_estimate(pieces):
    outcome, _ = await converse(stream(*pieces, finish("stop"), DONE), budget=Budget())
    assert outcome.output == "Sunny."
    assert outcome.usage.estimated
    assert outcome.usage.tokens > 1
