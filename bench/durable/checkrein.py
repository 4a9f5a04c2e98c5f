"""Two commits a turn, into a hash-chained ledger."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

from bench.durable import Play, Script, next_page, read
from bench.script import ANSWER, PROMPT, check
from checkrein import Agent, Budget, Image, Runtime
from checkrein.testing import ScriptedModel, call
from checkrein_adapters.sqlite import SQLiteStore


def _reply(request: Any) -> Any:
    page = next_page(request.messages, request.messages[-1].content)
    return ANSWER if page is None else call("read", page=page)


@asynccontextmanager
async def opened(path: Path) -> AsyncIterator[Play]:
    async def play(script: Script) -> object:
        images = [Image(script.image)] if script.image else []
        outcome = await runtime.run(agent, PROMPT, images=images)
        check(outcome.persisted, "the outcome was not stored")
        return outcome.output or outcome.detail

    budget = Budget(turns=None, tool_calls=None, tokens=None, seconds=None)
    agent = Agent("bench", model=ScriptedModel(_reply), tools=[read], budget=budget, durable=True)
    async with Runtime(store=SQLiteStore(path)) as runtime:
        yield play
