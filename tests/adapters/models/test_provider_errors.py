"""What is made of a provider's error, however it is worded and wherever it arrives."""

import inspect
import json
import time

import pytest

from checkrein import Message, StopReason, events
from checkrein.models import ModelError, ModelRequest
from support.forecaster import executed, run, traced
from support.mock_formats import (
    CHAT,
    FORMATS,
    INPUT,
    MESSAGES,
    OUTPUT,
    RESPONSES,
    Call,
    MockProvider,
    Reply,
    named,
)
from support.mock_openai import DONE, Response, delta, error, event, finish, plain, stream

pytestmark = pytest.mark.anyio

ANSWER = Reply("Sunny.")
each_format = pytest.mark.parametrize("format", FORMATS, ids=lambda format: format.name)


async def failures_from(format, *responses, **options):
    """What one attempt raises for each response."""
    found = []
    with MockProvider(*responses) as server:
        model = server.agent(format, model=options).model
        for _ in responses:
            with pytest.raises(ModelError) as caught:
                await model.reply(ModelRequest([Message("user", "Hi")]), lambda text: None)
            found.append(caught.value)
        await model.aclose()
    assert len(server.requests) == len(responses)
    return found


def inside_200(problem, **headers):
    return Response([{"type": "error", "error": problem}], headers=headers)


def failed(problem):
    response = {"status": "failed", "output": [], "usage": None, "error": problem}
    return named("response.failed", response=response)


RATE_LIMIT = {"code": "rate_limit_exceeded", "message": "Slow down."}


async def test_a_failed_response_gets_its_reason_from_the_next_event_and_its_wait_from_a_header():
    pieces = [failed(None), named("error", **RATE_LIMIT)]
    told, untold = await failures_from(
        RESPONSES, Response(pieces, headers={"Retry-After": "2"}), stream(failed(None))
    )
    assert (told.kind, told.retry_after, told.billed) == ("transient", 2, False)
    assert "Slow down." in str(told)
    assert (untold.kind, untold.billed) == ("transient", True)


@each_format
async def test_retry_after_holds_for_an_error_inside_a_200(format):
    short, long = await failures_from(
        format, *(inside_200(RATE_LIMIT, **{"Retry-After": wait}) for wait in ("2", "500"))
    )
    assert (short.kind, short.retry_after) == ("transient", 2)
    assert (long.kind, long.retry_after) == ("permanent", 500)


@each_format
async def test_a_rate_limit_inside_a_200_is_free_until_the_model_has_written(format):
    problems = [
        RATE_LIMIT,
        {"type": "rate_limit_error"},
        {"type": "invalid_request_error", "code": "too_many_requests"},
        {"code": 429, "message": "Too many tokens in the prompt"},
    ]
    steps = [inside_200(problem, **{"retry-after-ms": "1"}) for problem in problems]
    steps.append(plain({"error": RATE_LIMIT}, headers={"retry-after-ms": "1"}))
    if format is RESPONSES:
        steps.append(Response([failed(RATE_LIMIT)], headers={"retry-after-ms": "1"}))
    with MockProvider(*steps, ANSWER) as server:
        outcome = await run(server.agent(format, model={"retries": 9}))
    assert (outcome.usage.tokens, outcome.usage.estimated) == (INPUT + OUTPUT, False)

    def late(request):
        return stream(*Reply(Call(), end=None)(request).pieces, {"error": RATE_LIMIT})

    [failure] = await failures_from(format, late)
    assert failure.billed


def retry_info(delay):
    info = {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": delay}
    return {"code": 429, "details": [{"@type": "type.googleapis.com/google.rpc.Help"}, info]}


WAITS = [
    (retry_info("2s"), 2),
    (retry_info("0.25s"), 0.25),
    (retry_info({"seconds": 7}), 7),
    (retry_info("2s") | {"message": "Please retry in 2.75s."}, 2.75),
    ({"message": "No", "metadata": {"raw": json.dumps(retry_info("3s"), indent=2)}}, 3),
    ({"message": "No", "retry_after": 4}, 4),
    ({"message": "No", "retry_after_ms": 500}, 0.5),
    ({"message": "No", "metadata": {"retry_after_seconds": 9}}, 9),
    ({"message": "Limit 30000, Used 29000. Please try again in 2s."}, 2),
    ({"message": "Please try again in 250ms. Visit the site."}, 0.25),
    ({"message": "Please try again in 1m30.5s."}, 90.5),
    ({"message": "Try again in 1 minute and 5 seconds"}, 65),
    ({"message": "Please retry after 35 seconds."}, 35),
    ({"message": "Please wait 8 seconds before retrying."}, 8),
    ({"message": "Your quota will reset after 12s."}, 12),
    ({"message": "You may send 3 requests in 60 seconds. Try again later."}, None),
    ({"message": "Try again in 3 months"}, None),
]


@each_format
@pytest.mark.parametrize("where", ["a 429", "a list", "a 503", "a 200"])
async def test_a_wait_in_the_body_counts_as_retry_after_does(format, where):
    wrap = {
        "a 429": lambda problem: plain({"error": problem}, 429),
        "a list": lambda problem: plain([{"error": problem}], 429),
        "a 503": lambda problem: plain(problem, 503),
        "a 200": inside_200,
    }[where]
    found = await failures_from(format, *(wrap(problem) for problem, _ in WAITS))
    assert [(f.kind, f.retry_after) for f in found] == [("transient", wait) for _, wait in WAITS]
    [long] = await failures_from(format, wrap({"message": "Please try again in 7h12m."}))
    assert (long.kind, long.retry_after) == ("permanent", 25_920)


async def test_a_header_s_wait_outranks_the_body_s():
    [failure] = await failures_from(CHAT, error(429, "Try again in 9s", {"Retry-After": "1"}))
    assert failure.retry_after == 1


OVERFLOWS = [
    "This model's maximum prompt length is 131072 but the request contains 537812 tokens.",
    "Input is too long for requested model.",
    "Your request exceeded model token limit: 262144 (requested: 291351)",
    "The number of tokens to keep from the initial prompt is greater than the context length",
    "Please reduce the length of the messages or completion.",
    "Your input exceeds the context window of this model.",
    "Input length 9000 exceeds the maximum allowed input length of 8000 tokens.",
    "The input (9000 tokens) is longer than the model's context length (8000 tokens).",
    "prompt token count of 9000 exceeds the limit of 8000",
    "invalid params, context window exceeds limit",
    "Prompt has 9000 tokens, but the configured context size is 8000 tokens",
    "Prompt too long",
    "Prompt exceeds max length",
    "Range of input length should be [1, 8000]",
    "ContextWindowExceededError",
    "input length and `max_tokens` exceed context limit: 199000 + 4096 > 200000",
    "Input validation error: `inputs` tokens + `max_new_tokens` must be <= 4096",
    "too many tokens: total number of tokens in the prompt cannot exceed 4081",
    "The decoder prompt (length 9000) is longer than the maximum model length of 8000.",
    "Input tokens exceed the configured limit of 272000 tokens.",
    "Too many total text bytes: 9500000 > 9000000",
    "The conversation does not fit in the context window.",
]
NOT_OVERFLOWS = [
    "max_tokens is too large: 100000. This model supports at most 16384 completion tokens.",
    "max_tokens: 64000 > 8192, which is the maximum allowed number of output tokens",
    "Invalid 'tools[0].function.description': string too long.",
    "Unknown parameter: 'context_length'.",
    "context deadline exceeded",
    "Too many tokens, please wait before trying again.",
    "Daily token limit exceeded",
]


@each_format
async def test_an_overflow_is_known_in_any_host_s_words(format):
    for words, kind in (OVERFLOWS, "overflow"), (NOT_OVERFLOWS, "permanent"):
        found = await failures_from(format, *(error(400, text) for text in words))
        assert [str(failure) for failure in found if failure.kind != kind] == []
    others = plain(b"", 413), plain(b"<html>No</html>", 413), inside_200({"message": OVERFLOWS[1]})
    assert {failure.kind for failure in await failures_from(format, *others)} == {"overflow"}
    [unpaid] = await failures_from(format, error(402, "Prompt tokens limit exceeded: 9 > 8"))
    assert unpaid.kind == "permanent"


@pytest.mark.parametrize(
    ("format", "ending"),
    [
        (MESSAGES, "model_context_window_exceeded"),
        (CHAT, "model_context_window_exceeded"),
        (CHAT, "model_length"),
    ],
)
async def test_a_reply_that_fills_the_context_makes_room_and_is_paid_for(format, ending):
    async def dump() -> str:
        return "x" * 40_000

    def while_full(request):
        full = len(str(request.body)) > 30_000
        return (Reply(Call('{"ci', id="b"), end=ending) if full else ANSWER)(request)

    with MockProvider(Reply(Call(name="dump")), while_full) as server:
        outcome = await run(server.agent(format, tools=[dump]))
    assert (outcome.output, len(server.requests), server.rejected) == ("Sunny.", 3, [])
    assert (len(traced(outcome, events.Compacted)), len(executed(outcome))) == (1, 1)
    assert outcome.usage.tokens == 3 * (INPUT + OUTPUT)
    assert "briefer" not in str(server.requests[-1].body)


@each_format
@pytest.mark.parametrize(
    ("frame", "words"),
    [
        (b'event: error\ndata: {"code":"internal_error","message":"it fell over"}', "it fell over"),
        (b'data: {"reason": "it fell over"}\nevent:error', "it fell over"),
        (b"event: error\r\ndata: it fell over", "it fell over"),
        (b'event: error\ndata: {"error": {"message": "it fell over"}}', "it fell over"),
        (b"event: error", "no reason given"),
    ],
)
async def test_an_event_named_error_fails_the_attempt(format, frame, words):
    def broken(request):
        return stream(*Reply("The answer is", end=None)(request).pieces, frame + b"\n\n", DONE)

    with MockProvider(broken) as server:
        outcome = await run(server.agent(format, model={"retries": 0}))
    assert (outcome.reason, outcome.output) == (StopReason.MODEL_FAILED, None)
    assert words in traced(outcome, events.ModelFailed)[0].error


async def test_another_event_s_name_changes_nothing():
    pieces = b"event: errors_seen\n" + event(delta(content="Sunny.")), finish("stop"), DONE
    with MockProvider(stream(*pieces)) as server:
        assert (await run(server.agent(CHAT))).output == "Sunny."


@each_format
async def test_a_message_that_is_an_object_is_shown_without_the_input_that_it_repeats(format):
    extra = {"loc": ["body", "seed"], "msg": "Extra inputs are not permitted"}
    detail = {"detail": [extra | {"input": "my prompt is too long"}]}
    mistral = {"object": "error", "type": "invalid_request_error", "message": detail}
    responses = plain(mistral, 422), plain(detail, 422), inside_200(mistral)
    for failure in await failures_from(format, *responses, plain({"error": mistral}, 422)):
        assert "body.seed: Extra inputs are not permitted" in str(failure)
        assert (failure.kind, "my prompt" in str(failure)) == ("permanent", False)


@each_format
@pytest.mark.parametrize("header", ["x-request-id", "Request-Id", "apim-request-id"])
async def test_the_provider_s_request_id_is_in_every_error(format, header):
    headers = {header: "req_7f3a"}
    long, cut = error(400, "No. " * 999, headers), Response([], headers=headers)
    for failure in await failures_from(format, long, cut, inside_200("No.", **headers)):
        assert str(failure).endswith("[request id req_7f3a]")
        assert len(str(failure)) < 1010
    with MockProvider(error(400, "No.", headers)) as server:
        assert "HTTP 400: No. [request id req_7f3a]" in (await run(server.agent(format))).detail


@each_format
@pytest.mark.long(keep=2)
async def test_keep_alives_carry_a_silent_reply_past_the_idle_timeout_but_not_for_ever(format):
    ping = named("ping") if format is MESSAGES else b": thinking\n\n"

    def silent_for(seconds):
        def pieces(request):
            until = time.monotonic() + seconds
            while time.monotonic() < until:
                yield ping
                time.sleep(0.02)
            yield from ANSWER(request).pieces

        return lambda request: Response(pieces(request))

    with MockProvider(silent_for(0.9)) as server:
        outcome = await run(server.agent(format, model={"idle_timeout": 0.8, "retries": 0}))
    assert outcome.output == "Sunny."
    [failure] = await failures_from(format, silent_for(30), idle_timeout=0.1)
    assert (failure.kind, "idle_timeout" in str(failure)) == ("transient", True)
    assert inspect.signature(format.model).parameters["idle_timeout"].default == 300
