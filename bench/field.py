"""Who takes part."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from importlib import import_module
from typing import Any, NamedTuple

from bench.contenders import Wire, sdk_client
from bench.script import Play, Run, complete, complete_over_http

WARM_UP_RUNS = 10


class Contender(NamedTuple):
    title: str
    module: str
    packages: tuple[str, ...]
    loop: str = "asyncio"

    @property
    def is_ours(self) -> bool:
        return self.module == "checkrein"

    @asynccontextmanager
    async def ready(self, wire: Wire | None = None, **options: Any) -> AsyncIterator[Play]:
        """Set it up, and get its lazy imports and caches over with. `options` are a `Runtime`'s."""
        build = import_module(f"bench.contenders.{self.module}").build
        async with AsyncExitStack() as stack:
            if self.is_ours:
                from checkrein import Runtime

                play = build(wire, await stack.enter_async_context(Runtime(**options)))
            elif wire:
                client = await stack.enter_async_context(sdk_client(wire.url, wire.retries))
                play = build(wire._replace(client=client))
            else:
                play = build(None)
            for _ in range(WARM_UP_RUNS):
                await (complete_over_http(play, Run(wire.turns)) if wire else complete(play, Run()))
            yield play


CONTENDERS = {
    "checkrein": Contender("checkrein", "checkrein", ("checkrein", "anyio")),
    "agno": Contender("Agno", "agno", ("agno",)),
    "uvloop": Contender("checkrein, uvloop", "checkrein", ("checkrein", "uvloop"), "uvloop"),
    "trio": Contender("checkrein, trio", "checkrein", ("checkrein", "trio"), "trio"),
    "bare": Contender("bare loop", "bare", ()),
    "strands": Contender("Strands", "strands", ("strands-agents",)),
    "langgraph": Contender("LangGraph", "langgraph", ("langgraph", "langchain")),
    "openai-agents": Contender("OpenAI Agents", "openai_agents", ("openai-agents",)),
    "pydantic-ai": Contender("Pydantic AI", "pydantic_ai", ("pydantic-ai-slim",)),
    "langgraph-delta": Contender(
        "LangGraph, delta channel", "langgraph", ("langgraph", "langgraph-checkpoint-sqlite")
    ),
    "dbos": Contender("Pydantic AI on DBOS", "dbos", ("dbos", "pydantic-ai-slim")),
}
OURS = ("checkrein", "uvloop", "trio")
DISTANT = ("strands", "langgraph", "openai-agents", "pydantic-ai")
"""They take most of the time, so by default they sit out the later rounds of most workloads."""
PEERS = ("agno", *DISTANT)
DURABLE_PEERS = ("langgraph-delta", "dbos")
"""They play only the `durable` workload."""
