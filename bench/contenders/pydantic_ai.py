"""Pydantic AI, with no instrumentation."""

from typing import Any

from pydantic_ai import Agent, CancellationToken
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.usage import RequestUsage, UsageLimits

from bench.contenders import MODEL, Wire
from bench.script import ANSWER, MAX_TURNS, PROMPT, Play, Run, lookup, next_call


async def _respond(messages: list[Any], info: object) -> ModelResponse:
    call = await next_call(messages[-1].parts[-1].content)
    part = ToolCallPart("lookup", call.arguments, call.id) if call else TextPart(ANSWER)
    # Without usage, FunctionModel would estimate it from the whole history each turn.
    return ModelResponse([part], usage=RequestUsage(input_tokens=1, output_tokens=1))


def _remote(wire: Wire) -> Any:
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    return OpenAIChatModel(MODEL, provider=OpenAIProvider(openai_client=wire.client))


def build(wire: Wire | None) -> Play:
    agent = Agent(_remote(wire) if wire else FunctionModel(_respond), name="bench", tools=[lookup])
    limits = UsageLimits(request_limit=MAX_TURNS)

    async def play(run: Run) -> object:
        token = None
        if run.park_in == "tool" and run.deadline is None:  # only W3 pays for a token
            token = CancellationToken()
            run.cancel = token.cancel
        result = await agent.run(
            PROMPT, usage_limits=limits, cancellation_token=token, timeout=run.deadline
        )
        return result.output

    async def stream(run: Run) -> object:
        async with agent.run_stream(PROMPT, usage_limits=limits) as result:
            return await result.get_output()

    return stream if wire and wire.stream else play
