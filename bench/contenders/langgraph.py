"""LangGraph through `create_agent`, with no checkpointer."""

import json
from typing import Any

from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.outputs import ChatGeneration, ChatResult

from bench.contenders import MODEL, Wire, unused, with_asyncio_timeout
from bench.script import ANSWER, PROMPT, Play, Run, lookup, next_call


class Scripted(BaseChatModel):
    _generate = unused

    @property
    def _llm_type(self) -> str:
        return "scripted"

    def bind_tools(self, *args: Any, **kwargs: Any) -> Any:
        return self

    async def _agenerate(self, messages: Any, *args: Any, **kwargs: Any) -> ChatResult:
        if call := await next_call(messages[-1].content):  # the interface takes a dict
            request = {"name": "lookup", "id": call.id, "args": json.loads(call.arguments)}
            message = AIMessage("", tool_calls=[request])
        else:
            message = AIMessage(ANSWER)
        return ChatResult(generations=[ChatGeneration(message=message)])


def _remote(wire: Wire) -> BaseChatModel:
    from langchain_openai import ChatOpenAI

    return ChatOpenAI(
        model=MODEL,
        base_url=wire.url,
        api_key="none",
        root_async_client=wire.client,
        async_client=wire.client.chat.completions,
        streaming=wire.stream,
        stream_chunk_timeout=None,
    )


def build(wire: Wire | None) -> Play:
    graph = create_agent(_remote(wire) if wire else Scripted(), tools=[lookup])

    async def play(run: Run) -> object:
        state = await graph.ainvoke({"messages": [HumanMessage(PROMPT)]})
        return state["messages"][-1].content

    return with_asyncio_timeout(play)
