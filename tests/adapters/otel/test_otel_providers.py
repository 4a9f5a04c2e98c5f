"""What a `chat` span says of a provider's reply, in all three wire formats."""

import json

import pytest

from checkrein import Runtime
from support.mock_formats import FORMATS, WRITTEN, Call, MockProvider, Reply
from support.mock_openai import error
from support.otel import SDK

pytestmark = [
    pytest.mark.anyio,
    pytest.mark.parametrize("format", FORMATS, ids=lambda format: format.name),
]


async def spans_of(format, *script):
    sdk = SDK()
    with MockProvider(*script) as server:
        async with Runtime(observers=[sdk.observer(content=True)]) as runtime:
            await runtime.run(server.agent(format), "Go")
    return [span.attributes for span in sdk.spans("chat mock")]


async def test_a_reply_s_span_has_its_finish_reason_and_cache_written_tokens(format):
    script = Reply("Sun", end="length"), Reply(Call(), end="calls"), Reply("Sunny.")
    for span, reason in zip(
        await spans_of(format, *script), ["length", "tool_call", "stop"], strict=True
    ):
        assert span["gen_ai.response.finish_reasons"] == (reason,)
        assert json.loads(span["gen_ai.output.messages"])[0]["finish_reason"] == reason
        assert span["gen_ai.usage.cache_creation.input_tokens"] == WRITTEN


async def test_a_failure_s_span_tells_a_refusal_from_an_error(format):
    busy, refused = await spans_of(format, error(503), Reply("No", end="refusal"))
    assert busy["gen_ai.response.finish_reasons"] == ("error",)
    assert refused["gen_ai.response.finish_reasons"] == ("content_filter",)
    assert refused["gen_ai.usage.cache_creation.input_tokens"] == WRITTEN
