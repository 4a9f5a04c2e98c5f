"""Each module sets one framework up at its best.

Its `build(wire)` gives a `Play`, with the scripted model in process or, given a `Wire`, with the
framework's own Chat Completions adapter. Only checkrein has any controls or a trace on.
"""

import asyncio
import logging
import os
from typing import Any, NamedTuple, NoReturn

from bench.script import Play, Run

# Before any peer is imported: nothing may phone home, trace or print.
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    OTEL_SDK_DISABLED="true",
    OPENAI_AGENTS_DISABLE_TRACING="1",
    AGNO_TELEMETRY="false",
    LANGSMITH_TRACING="false",
    LANGCHAIN_TRACING_V2="false",
    PYDANTIC_AI_NO_VERSION_CHECK="1",
    PYDANTIC_AI_NO_BANNER="1",
    DO_NOT_TRACK="1",
    NO_PROXY="127.0.0.1",
    no_proxy="127.0.0.1",
)
logging.disable(logging.INFO)  # Agno logs each cancel to stdout

MODEL = "simulated"


class Wire(NamedTuple):
    url: str
    stream: bool
    client: Any = None
    """For the peers: one `openai.AsyncOpenAI`, shared by all runs."""
    retries: int = 0
    turns: int = 4
    """Of the server's script."""


def sdk_client(url: str, retries: int) -> Any:
    """On aiohttp, the cheapest of the SDK's transports, with every connection kept alive."""
    import httpx2
    import openai

    limits = httpx2.Limits(
        max_connections=1000, max_keepalive_connections=1000, keepalive_expiry=600
    )
    transport = openai.DefaultAioHttpClient(limits=limits)
    return openai.AsyncOpenAI(
        base_url=url, api_key="none", http_client=transport, max_retries=retries, timeout=600
    )


def unused(*args: Any, **kwargs: Any) -> NoReturn:
    """Fills an abstract method that the benchmark must never reach."""
    raise NotImplementedError


def with_asyncio_timeout(play: Play) -> Play:
    """Give a deadline to a peer that has none of its own for a whole run."""

    async def limited(run: Run) -> object:
        async with asyncio.timeout(run.deadline):
            return await play(run)

    return lambda run: play(run) if run.deadline is None else limited(run)
