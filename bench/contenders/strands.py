"""Strands Agents, with no callback handler or context manager, and tools run in turn."""

from collections.abc import AsyncIterator
from typing import Any

from strands import Agent, tool
from strands.models import Model
from strands.tools.executors import SequentialToolExecutor

from bench.contenders import MODEL, Wire, unused, with_asyncio_timeout
from bench.script import ANSWER, PROMPT, Play, Run, lookup, next_call


class Scripted(Model):
    update_config = structured_output = unused

    def get_config(self) -> dict[str, Any]:
        return {}

    async def stream(self, messages: Any, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        call = await next_call(messages[-1]["content"])
        yield {"messageStart": {"role": "assistant"}}
        if call:
            start = {"toolUse": {"name": "lookup", "toolUseId": call.id}}
            yield {"contentBlockStart": {"start": start}}
            yield {"contentBlockDelta": {"delta": {"toolUse": {"input": call.arguments}}}}
        else:
            yield {"contentBlockDelta": {"delta": {"text": ANSWER}}}
        yield {"contentBlockStop": {}}
        yield {"messageStop": {"stopReason": "tool_use" if call else "end_turn"}}
        usage = {"inputTokens": 1, "outputTokens": 1, "totalTokens": 2}
        yield {"metadata": {"usage": usage, "metrics": {"latencyMs": 0}}}


def _remote(wire: Wire) -> Model:
    from strands.models.openai import OpenAIModel

    return OpenAIModel(client=wire.client, model_id=MODEL, stream=wire.stream)


def build(wire: Wire | None) -> Play:
    model, shared_tool = _remote(wire) if wire else Scripted(), tool(lookup)

    async def play(run: Run) -> object:
        agent = Agent(  # holds the conversation and refuses concurrent use: one for each run
            model=model,
            tools=[shared_tool],
            callback_handler=None,
            context_manager=False,
            tool_executor=SequentialToolExecutor(),
        )
        run.cancel = agent.cancel
        return str(await agent.invoke_async(PROMPT)).strip()

    return with_asyncio_timeout(play)
