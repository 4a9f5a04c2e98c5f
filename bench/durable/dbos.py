"""Pydantic AI in a DBOS workflow, where each model request and each tool call is a step."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

from dbos import DBOS
from pydantic_ai import Agent, BinaryContent
from pydantic_ai.durable_exec.dbos import DBOSDurability
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.usage import RequestUsage, UsageLimits

from bench.durable import Play, next_page, read
from bench.script import ANSWER, PROMPT

_USAGE = RequestUsage(input_tokens=1, output_tokens=1)
"""Without it, the model would estimate one from the whole history at each turn."""


async def _reply(messages: list[Any], info: object) -> ModelResponse:
    page = next_page(messages, messages[-1].parts[-1].content)
    part = TextPart(ANSWER) if page is None else ToolCallPart("read", {"page": page})
    return ModelResponse([part], usage=_USAGE)


@asynccontextmanager
async def opened(path: Path) -> AsyncIterator[Play]:
    """Without a Conductor key, DBOS connects to nothing."""
    config = {"name": "bench", "system_database_url": f"sqlite:///{path}"}
    DBOS(config=config | {"enable_otlp": False, "log_level": "ERROR"})
    tools, durability = [DBOS.step()(read)], DBOSDurability()
    agent = Agent(FunctionModel(_reply), name="bench", tools=tools, capabilities=[durability])

    @DBOS.workflow()
    async def workflow(image: bytes) -> object:
        prompt = [PROMPT, BinaryContent(image, media_type="image/png")] if image else PROMPT
        return (await agent.run(prompt, usage_limits=UsageLimits(request_limit=None))).output

    DBOS.launch()
    try:
        yield lambda script: workflow(script.image)
    finally:
        DBOS.destroy(destroy_registry=True)
