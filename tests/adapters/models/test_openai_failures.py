"""How failures are classified, retried and charged."""

import socket
import time
from email.utils import formatdate
from itertools import chain, repeat

import pytest

from checkrein import Message, Runtime, StopReason, events
from checkrein.models import ModelError, ModelRequest, Tokens
from checkrein_adapters.openai import OpenAIChat
from support.forecaster import PROMPT, agent_for, converse, executed, traced
from support.mock_openai import (
    DONE,
    DROP,
    HANG,
    MockOpenAI,
    Response,
    calls,
    captured,
    delta,
    error,
    event,
    finish,
    piece,
    plain,
    says,
    stream,
    usage,
)

pytestmark = pytest.mark.anyio

ANSWER = says("Sunny.")
PARTIAL = (delta(content="Rain"), piece("get_weather", "{}", index=0, id="a"))
MIB = 1024 * 1024


async def failure_at(url: str, **options) -> ModelError:
    model = OpenAIChat("mock", base_url=url, api_key="", **options)
    try:
        with pytest.raises(ModelError) as caught:
            await model.reply(ModelRequest([Message("user", PROMPT)]), lambda text: None)
    finally:
        await model.aclose()
    return caught.value


async def failure_from(response, **options) -> ModelError:
    with MockOpenAI(response) as server:
        failure = await failure_at(server.url, **options)
    assert len(server.requests) == 1
    return failure


def paced(pieces, seconds):
    for item in pieces:
        time.sleep(seconds)
        yield item


@pytest.mark.parametrize(
    ("response", "kind"),
    [
        *((error(status), "transient") for status in (408, 409, 429, 500, 503, 529)),
        *((error(status), "permanent") for status in (400, 401, 402, 403, 404, 422)),
        (plain(b"<html>Bad gateway</html>", 502), "transient"),
        (Response([DROP], status=None), "transient"),
        (Response([b'{"err', DROP], status=401), "permanent"),
        (error(400, headers={"x-should-retry": "true"}), "transient"),
        (error(503, headers={"x-should-retry": "false"}), "permanent"),
        (error(429, type="insufficient_quota"), "permanent"),
        (error(429, code="credit_balance_exhausted"), "permanent"),
        (error(429, code="project_spend_limit_exceeded"), "permanent"),
        (error(429, details={"error_code": "enforced_spend_limit_reached"}), "permanent"),
        (error(429, "Input token count per minute exceeded"), "transient"),
        (error(400, code="context_length_exceeded"), "overflow"),
        (plain({"object": "error", "message": "maximum context length is 8"}, 400), "overflow"),
        (plain([{"error": {"message": "The input token count is too high"}}], 400), "overflow"),
        (error(400, metadata={"raw": '{"message": "prompt is too long"}'}), "overflow"),
        (captured("context-overflow", 400), "overflow"),
        (error(400, code="content_filter"), "refused"),
        (error(400, input="what is a maximum context length?"), "permanent"),
    ],
)
async def test_a_rejected_request_is_classified_and_not_billed(response, kind):
    failure = await failure_from(response)
    assert (failure.kind, failure.billed) == (kind, False)


@pytest.mark.parametrize(
    ("response", "kind"),
    [
        (plain({"error": {"message": "Upstream failed", "code": 502}}), "transient"),
        (plain({"error": {"message": "No credit", "code": 402}}), "permanent"),
        (plain([{"error": {"message": "Denied", "code": 403}}]), "permanent"),
        (plain({"choices": []}), "transient"),
        (plain(b'{"choices": [{"message": {"content": "Rai'), "transient"),
        (plain(b"<html>Welcome</html>"), "permanent"),
        (plain(b"\x1f\x8b", headers={"Content-Encoding": "gzip"}), "permanent"),
        (stream(), "transient"),
        (stream(DONE), "transient"),
        (stream(*PARTIAL), "transient"),
        (stream(*PARTIAL, DROP), "transient"),
        (stream(*PARTIAL, finish("")), "transient"),
        (stream(delta(content="Rain"), finish("stop"), delta(content=" and")), "transient"),
        (stream(*PARTIAL, finish("error"), DONE), "transient"),
        (stream(*PARTIAL, finish("insufficient_system_resource"), DONE), "transient"),
        (stream(*PARTIAL, finish("never_heard_of_it"), DONE), "transient"),
        (stream(*PARTIAL, b"data: {oops\n\n", finish("stop"), DONE), "transient"),
        (stream(*PARTIAL, b'data: {"choices": 3}\n\n', finish("stop"), DONE), "transient"),
        (stream(b'data: {"choices": [{"delta": {"content": "\xff"}}]}\n\n', DONE), "transient"),
        (stream(*PARTIAL, {"error": "Out of memory"}, DONE), "transient"),
        (stream(*PARTIAL, finish("stop"), {"error": {"message": "Oops"}}, DONE), "transient"),
        (stream(*PARTIAL, {"type": "error", "error": {"type": "overloaded_error"}}), "transient"),
        (stream(*PARTIAL, {"object": "error", "message": "No", "code": 400}, DONE), "permanent"),
        (stream(*PARTIAL, {"choices": [{"error": {"code": 401}}]}, DONE), "permanent"),
        (stream({"error": {"type": "invalid_request_error"}}), "permanent"),
        (stream({"error": {"type": "insufficient_quota"}}), "permanent"),
        (stream({"error": {"code": "context_length_exceeded"}}), "overflow"),
        (stream({"error": {"code": "tool_use_failed"}}), "malformed"),
        (stream(*PARTIAL, finish("content_filter"), DONE), "refused"),
        (stream(delta(refusal="I cannot."), finish("stop"), DONE), "refused"),
    ],
)
async def test_a_failure_inside_http_200_is_classified_and_billed(response, kind):
    failure = await failure_from(response)
    assert (failure.kind, failure.billed) == (kind, True)


async def test_a_refusal_keeps_its_words_and_its_count():
    failure = await failure_from(
        stream(delta(refusal="I can"), delta(refusal="not."), finish("stop"), usage(7, 3), DONE)
    )
    assert "I cannot." in str(failure)
    assert failure.tokens == Tokens(7, 3)


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"Retry-After": "1.5"}, 1.5),
        ({"Retry-After": "120"}, 120),
        ({"Retry-After": "9", "retry-after-ms": "250"}, 0.25),
        ({"Retry-After": "9", "retry-after-ms": "soon"}, 9),
        ({"Retry-After": "Wed, 21 Oct 2015 07:28:00 GMT"}, None),
        *(({"Retry-After": junk}, None) for junk in ("nan", "-1", "soon", "")),
    ],
)
async def test_retry_after_is_passed_on(headers, seconds):
    failure = await failure_from(error(429, headers=headers))
    assert (failure.kind, failure.retry_after) == ("transient", seconds)


@pytest.mark.parametrize("wait", ["121", "inf", "date"])
async def test_a_long_retry_after_is_not_waited_for(wait):
    wait = formatdate(time.time() + 3600, usegmt=True) if wait == "date" else wait
    outcome, server = await converse(error(429, headers={"Retry-After": wait}))
    assert (outcome.reason, len(server.requests)) == (StopReason.MODEL_FAILED, 1)
    assert "over the limit of 120 s" in outcome.detail
    assert outcome.detail.endswith("Retrying later may help")


async def test_transient_failures_are_retried_as_often_as_allowed_and_no_more():
    outcome, server = await converse(error(503), error(429), ANSWER)
    assert (outcome.output, outcome.usage.tokens) == ("Sunny.", 15)

    outcome, server = await converse(error(503, "Busy"), retries=3)
    assert (outcome.reason, len(server.requests)) == (StopReason.MODEL_FAILED, 4)
    assert "HTTP 503: Busy" in outcome.detail


async def test_overflow_is_an_outcome_not_a_repeated_request():
    outcome, server = await converse(captured("context-overflow", 400))
    assert (outcome.reason, len(server.requests)) == (StopReason.MODEL_FAILED, 1)
    assert "exceeds the available context size" in outcome.detail


async def test_a_huge_tool_result_reaches_the_provider_capped():
    async def dump() -> str:
        """Return too much."""
        return "x" * 5 * MIB

    outcome, server = await converse(calls(piece("dump", "{}")), ANSWER, tools=[dump])
    assert outcome.output == "Sunny."
    assert len(server.requests[1].by("tool")[0]["content"]) < MIB


async def test_a_retry_streams_under_a_new_attempt_stores_one_reply_and_charges_both():
    with MockOpenAI(stream(*PARTIAL, DROP), says("Sun", "ny.")) as server:
        async with Runtime() as runtime:
            run = await runtime.start(agent_for(server), PROMPT)
            async with run.events() as live:
                seen = [event async for event in live]
            outcome = await run.wait()
    shown = [
        (event.attempt, getattr(event, "text", "discard"))
        for event in seen
        if isinstance(event, events.TextDelta | events.ModelFailed)
    ]
    assert shown[:2] == [(1, "Rain"), (1, "discard")]
    assert {attempt for attempt, _ in shown[2:]} == {2}
    assert "".join(text for _, text in shown[2:]) == "Sunny."
    assert [m.content for m in outcome.messages if m.role == "assistant"] == ["Sunny."]
    assert executed(outcome) == []
    [failed] = traced(outcome, events.ModelFailed)
    assert outcome.usage.tokens == failed.tokens + 15 > 15


SILENCES = {
    "no headers": lambda _: Response([HANG], status=None),
    "no body": lambda _: stream(HANG),
    "mid-reply": lambda _: stream(*PARTIAL, HANG),
    "comments": lambda _: Response(paced(repeat(b": keep-alive\n\n"), 0.02)),
    "white space": lambda _: Response(paced(repeat(b" \n"), 0.02)),
    "empty deltas": lambda _: Response(paced(repeat(delta(role="assistant", content="")), 0.02)),
    "empty pieces": lambda _: Response(paced(repeat(piece("f", "", index=0, id="a")), 0.02)),
}


@pytest.mark.parametrize("silence", SILENCES)
@pytest.mark.long(keep=6)
async def test_a_stream_without_output_times_out_and_may_be_retried(silence):
    outcome, _ = await converse(SILENCES[silence], idle_timeout=0.2, retries=0)
    assert outcome.reason is StopReason.MODEL_FAILED
    assert "idle_timeout" in outcome.detail
    assert "may help" in outcome.detail


@pytest.mark.parametrize(
    "output", [delta(content="."), delta(reasoning="."), piece(arguments=" ", index=0)]
)
@pytest.mark.long(keep=1)
async def test_steady_output_may_outlast_the_idle_timeout(output):
    start = piece("get_weather", "{}", index=0, id="a")
    slow = Response(paced([start, *[output] * 30, finish("tool_calls"), DONE], 0.05))
    outcome, _ = await converse(slow, ANSWER, idle_timeout=1, retries=0)
    assert outcome.output == "Sunny."


async def test_a_refused_connection_is_transient_and_names_the_server():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{reserved.getsockname()[1]}/v1"
        failure = await failure_at(url)
    assert (failure.kind, failure.billed) == ("transient", False)
    assert url in str(failure)
    assert "ConnectionRefusedError" in str(failure)


async def test_a_redirect_is_not_followed():
    with MockOpenAI() as elsewhere:
        failure = await failure_from(plain(b"", 307, {"Location": elsewhere.url}))
    assert (failure.kind, elsewhere.connections) == ("permanent", 0)
    assert "redirect" in str(failure)


def nested(depth):
    details = b"[" * depth + b"]" * depth
    return b'data: {"choices": [{"delta": {"reasoning_details": %b}}]}\n\n' % details


OVERSIZED = {
    "line": (lambda: chain([b"data: "], repeat(b"x" * MIB)), "limit of 8 MiB"),
    "event": (lambda: repeat(b"data: " + b"x" * MIB + b"\n"), "limit of 8 MiB"),
    "document": (lambda: chain([b'{"a": "'], repeat(b"x" * MIB)), "limit of 8 MiB"),
    "stream": (lambda: repeat(b":" + b"x" * MIB + b"\n\n"), "limit of 64 MiB"),
    "calls": (lambda: repeat(event(piece("f", "{}")) * 1000), "10,000 tool calls"),
    "kept nesting": (lambda: [nested(34), finish("stop"), DONE], "over 32 levels"),
    "any nesting": (lambda: [nested(100_000)], "nested too deeply"),
}


@pytest.mark.parametrize("what", OVERSIZED)
async def test_an_oversized_reply_is_refused_without_reading_to_its_end(what):
    pieces, words = OVERSIZED[what]
    failure = await failure_from(Response(pieces()))
    assert failure.kind == "permanent"
    assert words in str(failure)


@pytest.mark.parametrize("filler", [b"x", b"["])
async def test_an_endless_error_body_is_cut_short(filler):
    failure = await failure_from(Response(repeat(filler * 10_000), status=500))
    assert failure.kind == "transient"
    assert len(str(failure)) < 1100
