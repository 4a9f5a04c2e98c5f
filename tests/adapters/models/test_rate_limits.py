"""What the adapters tell the runtime about a provider's rate limit."""

from datetime import UTC, datetime, timedelta

import pytest

from checkrein import Message
from checkrein.models import ModelError, ModelRequest, Rate
from checkrein_adapters.anthropic import AnthropicMessages
from checkrein_adapters.openai import OpenAIChat, OpenAIResponses
from support.mock_openai import MockOpenAI, error, says, stream

pytestmark = pytest.mark.anyio
NO_TOKENS = {"x-ratelimit-remaining-tokens": "0", "x-ratelimit-reset-tokens": "7.5s"}


async def answer_to(response):
    with MockOpenAI(response) as server:
        model = OpenAIChat("mock", base_url=server.url, api_key="")
        try:
            return await model.reply(ModelRequest([Message("user", "Hi")]), lambda text: None)
        except ModelError as failure:
            return failure
        finally:
            await model.aclose()


@pytest.mark.parametrize(
    ("response", "limited"),
    [
        (error(429), True),
        (stream({"error": {"type": "rate_limit_error", "message": "Slow"}}), True),
        (error(429, type="insufficient_quota"), False),
        (error(429, "Request too large for it on tokens per min (TPM)"), False),
        (error(503, headers={"Retry-After": "1"}), False),
    ],
)
async def test_only_a_refusal_that_a_slower_pace_avoids_is_rate_limited(response, limited):
    assert (await answer_to(response)).rate_limited is limited


def in_half_a_minute():
    return datetime.now(UTC) + timedelta(seconds=30)


@pytest.mark.parametrize(
    ("name", "reset", "wait"),
    [
        ("x-ratelimit-{}-requests", lambda: "20s500ms", 20.5),
        ("x-ratelimit-{}-tokens", lambda: "6m0s", 60),
        ("anthropic-ratelimit-input-tokens-{}", lambda: f"{in_half_a_minute():%FT%TZ}", 30),
        ("x-ratelimit-{}", lambda: f"{in_half_a_minute().timestamp():.0f}", 30),
        ("x-ratelimit-{}", lambda: f"{in_half_a_minute().timestamp() * 1000:.0f}", 30),
        ("ratelimit-{}", lambda: "12", 12),
        ("ratelimit-{}", lambda: "soon", None),
        ("ratelimit-{}", lambda: "2001-01-01T00:00:00Z", None),
    ],
)
async def test_a_429_waits_for_the_quota_that_is_used_up(name, reset, wait):
    others = {"anthropic-ratelimit-tokens-remaining": "9", "anthropic-ratelimit-tokens-reset": "50"}
    headers = {name.format("remaining"): "0", name.format("reset"): reset(), **others}
    failure = await answer_to(error(429, headers=headers))
    assert (failure.kind, failure.retry_after) == ("transient", pytest.approx(wait, abs=4))


async def test_a_wait_that_is_asked_for_outranks_the_reset():
    assert (await answer_to(error(429, "Try again in 2s", NO_TOKENS))).retry_after == 2


async def test_a_reply_that_used_up_the_quota_says_so():
    last, plenty = says("ok"), says("ok")
    last.headers |= NO_TOKENS
    plenty.headers |= NO_TOKENS | {"x-ratelimit-remaining-tokens": "10"}
    assert 0 < (await answer_to(last)).retry_after <= 2
    assert (await answer_to(plenty)).retry_after is None


@pytest.mark.parametrize("kind", [OpenAIChat, OpenAIResponses, AnthropicMessages])
def test_each_takes_a_rate(kind):
    assert kind("mock", api_key="key", rate=Rate(5)).rate == Rate(5)
    with pytest.raises(TypeError, match="rate must be"):
        kind("mock", api_key="key", rate=5)
