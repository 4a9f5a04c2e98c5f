"""Agno, with no database or telemetry."""

import uuid
from typing import Any

from agno.agent import Agent
from agno.models.base import Model
from agno.models.response import ModelResponse
from agno.tools import tool

from bench.contenders import MODEL, Wire, unused, with_asyncio_timeout
from bench.script import ANSWER, PROMPT, Play, Run, lookup, next_call


class Scripted(Model):
    invoke = invoke_stream = ainvoke_stream = unused
    _parse_provider_response = _parse_provider_response_delta = unused

    async def ainvoke(self, *args: Any, **kwargs: Any) -> ModelResponse:
        if call := await next_call(kwargs["messages"][-1].content):
            function = {"name": "lookup", "arguments": call.arguments}
            request = {"id": call.id, "type": "function", "function": function}
            return ModelResponse(role="assistant", tool_calls=[request])
        return ModelResponse(role="assistant", content=ANSWER)


def _remote(wire: Wire) -> Model:
    from agno.models.openai import OpenAIChat

    return OpenAIChat(id=MODEL, async_client=wire.client)


def build(wire: Wire | None) -> Play:
    model = _remote(wire) if wire else Scripted(id="scripted")
    agent = Agent(model=model, tools=[tool(lookup)], telemetry=False)

    async def play(run: Run) -> object:
        run_id = uuid.uuid4().hex
        run.cancel = lambda: agent.cancel_run(run_id)
        return (await agent.arun(PROMPT, run_id=run_id, session_id=run_id)).content

    async def stream(run: Run) -> object:
        run_id = uuid.uuid4().hex
        events = agent.arun(PROMPT, run_id=run_id, session_id=run_id, stream=True)
        return "".join([event.content or "" async for event in events])

    return stream if wire and wire.stream else with_asyncio_timeout(play)
