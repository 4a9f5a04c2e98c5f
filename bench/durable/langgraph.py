"""LangGraph's SQLite saver, with the delta channel for messages, which is its cheapest way."""

import base64
import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Annotated, Any

from langchain.agents import AgentState, create_agent
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph.message import _messages_delta_reducer

from bench.contenders.langgraph import Scripted
from bench.durable import Play, Script, next_page, read
from bench.script import ANSWER, PROMPT, check


class _Reader(Scripted):
    async def _agenerate(self, messages: Any, *args: Any, **kwargs: Any) -> ChatResult:
        page = next_page(messages, messages[-1].content)
        request = {"name": "read", "id": f"call_{page}", "args": {"page": page}}
        message = AIMessage(ANSWER) if page is None else AIMessage("", tool_calls=[request])
        return ChatResult(generations=[ChatGeneration(message=message)])


class _State(AgentState):
    messages: Annotated[list[Any], DeltaChannel(_messages_delta_reducer)]


@asynccontextmanager
async def opened(path: Path) -> AsyncIterator[Play]:
    async def play(script: Script) -> object:
        data = base64.b64encode(script.image).decode()
        image = {"type": "image", "base64": data, "mime_type": "image/png"}
        start = {"messages": [HumanMessage([PROMPT, image] if data else PROMPT)]}
        thread = {"configurable": {"thread_id": uuid.uuid4().hex}}
        return (await graph.ainvoke(start, thread, durability="sync"))["messages"][-1].content

    async with AsyncSqliteSaver.from_conn_string(str(path)) as saver:
        graph = create_agent(_Reader(), tools=[read], state_schema=_State, checkpointer=saver)
        check(isinstance(graph.channels["messages"], DeltaChannel), "wrong channel")
        yield play
