"""The OpenAI Agents SDK, with tracing off."""

from typing import Any

from agents import (
    Agent,
    Model,
    ModelResponse,
    OpenAIChatCompletionsModel,
    RunConfig,
    Runner,
    Usage,
    function_tool,
)
from openai.types import responses as r

from bench.contenders import MODEL, Wire, unused, with_asyncio_timeout
from bench.script import ANSWER, MAX_TURNS, PROMPT, Play, Run, lookup, next_call


class Scripted(Model):
    stream_response = unused

    async def get_response(
        self, system_instructions: Any, input: Any, *args: Any, **kwargs: Any
    ) -> ModelResponse:
        item: r.ResponseOutputItem
        if call := await next_call(input[-1].get("output")):
            item = r.ResponseFunctionToolCall(
                type="function_call", name="lookup", call_id=call.id, arguments=call.arguments
            )
        else:
            text = r.ResponseOutputText(type="output_text", text=ANSWER, annotations=[])
            item = r.ResponseOutputMessage(
                type="message", id="m", role="assistant", status="completed", content=[text]
            )
        usage = Usage(requests=1, input_tokens=1, output_tokens=1, total_tokens=2)
        return ModelResponse(output=[item], usage=usage, response_id=None)


def build(wire: Wire | None) -> Play:
    model = OpenAIChatCompletionsModel(MODEL, wire.client) if wire else Scripted()
    agent = Agent(name="bench", model=model, tools=[function_tool(lookup)])
    config = RunConfig(tracing_disabled=True)

    async def play(run: Run) -> object:  # only streamed runs have a cancel()
        result = await Runner.run(agent, PROMPT, max_turns=MAX_TURNS, run_config=config)
        return result.final_output

    async def stream(run: Run) -> object:
        result = Runner.run_streamed(agent, PROMPT, max_turns=MAX_TURNS, run_config=config)
        async for _ in result.stream_events():
            pass
        return result.final_output

    return stream if wire and wire.stream else with_asyncio_timeout(play)
