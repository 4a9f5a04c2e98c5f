"""All three formats against a real server. Only the protocol is checked, not the answers."""

import os

import pytest

from checkrein import Agent, Runtime, StopReason, events
from checkrein_adapters.anthropic import AnthropicMessages
from checkrein_adapters.openai import OpenAIChat, OpenAIResponses

URL = os.environ.get("CHECKREIN_TEST_MODEL_URL")

pytestmark = [
    pytest.mark.anyio,
    pytest.mark.skipif(not URL, reason="set CHECKREIN_TEST_MODEL_URL to a llama.cpp server"),
    pytest.mark.parametrize(
        ("adapter", "anyio_backend"),
        [(OpenAIChat, "asyncio"), (OpenAIResponses, "trio"), (AnthropicMessages, "asyncio")],
    ),
]


def model(adapter, max_tokens, **fields):
    return adapter(
        "local",
        base_url=URL,
        api_key="",
        max_tokens=max_tokens,
        max_connections=1,
        extra_body={"temperature": 0, **fields},
    )


async def test_the_model_calls_a_tool_and_answers(adapter):
    cities = []

    async def get_weather(city: str) -> str:
        """Get the current weather in a city."""
        cities.append(city)
        return "Sunny, 21 degrees"

    agent = Agent("forecaster", model=model(adapter, 100), tools=[get_weather])
    async with Runtime() as runtime:
        outcome = await runtime.run(agent, "What is the weather in Paris?")

    assert outcome.reason is StopReason.COMPLETED, outcome.detail
    assert outcome.output
    asked = [call.id for message in outcome.messages for call in message.calls]
    assert cities
    assert asked == [message.call_id for message in outcome.messages if message.role == "tool"]
    assert outcome.usage.tokens > 0
    assert not outcome.usage.estimated
    assert any(e.cached_tokens for e in outcome.trace if isinstance(e, events.ModelReplied))


async def test_a_run_is_cancelled_mid_stream_and_frees_its_only_connection(adapter):
    agent = Agent("storyteller", model=model(adapter, 1000, ignore_eos=True))
    async with Runtime() as runtime:
        for _ in range(2):
            run = await runtime.start(agent, "Tell a long story.")
            async with run.events() as live:
                async for event in live:
                    if isinstance(event, events.TextDelta):
                        run.cancel()
            outcome = await run.wait()

            assert outcome.reason is StopReason.CANCELLED
            assert not any(isinstance(event, events.ModelReplied) for event in outcome.trace)
            assert outcome.abandoned == []
            assert outcome.usage.tokens > 0
            assert outcome.usage.estimated


async def test_a_prompt_too_long_for_the_server_is_reported_as_overflow(adapter):
    agent = Agent("reader", model=model(adapter, 16))
    async with Runtime() as runtime:
        outcome = await runtime.run(agent, "word " * 300_000)
    assert outcome.reason is StopReason.MODEL_FAILED
    assert "overflows" in outcome.detail
