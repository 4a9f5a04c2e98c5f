"""An agent served over MCP in the test's own process, and the SDK's client for it."""

from contextlib import AsyncExitStack, asynccontextmanager

import httpx2
import pytest
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from checkrein import Approve, Decline
from checkrein.stores import MemoryStore
from checkrein_adapters.service import Identity, Service, bearer_tokens

KEY = "checkrein/idempotency-key"
IN_PROCESS = [
    pytest.mark.anyio,
    # On trio, the SDK's client leaves a response's stream for the garbage collector to close.
    pytest.mark.filterwarnings("ignore:Async generator 'httpx2:ResourceWarning"),
]
PEOPLE = {
    "ann": Identity("ann", ["start"], "water"),
    "bob": Identity("bob", ["start"], "water"),
    "ann-of-roads": Identity("ann", ["start"], "roads"),
    "chief": Identity("chief", ["approve"], "water"),
}


def text(result):
    return "\n".join(block.text for block in result.content if block.type == "text")


def run_of(result):
    return result.meta["checkrein/run-id"]


def reason(result):
    return result.meta["checkrein/reason"]


def awaits_approval(result):
    return text(result).startswith("NOT RUN: awaiting approval") and not result.is_error


class Replica:
    def __init__(self, service, stack):
        self.service, self.runtime, self._stack = service, service.runtime, stack

    def http(self, token="ann"):
        return httpx2.AsyncClient(
            transport=httpx2.ASGITransport(self.service),
            base_url="http://app.test",
            headers={"Authorization": f"Bearer {token}"},
        )

    async def client(self, token="ann", agent="a", **options):
        http = await self._stack.enter_async_context(self.http(token))
        transport = streamable_http_client(f"http://app.test/agents/{agent}/mcp", http_client=http)
        return await self._stack.enter_async_context(Client(transport, **options))

    async def runs(self):
        return await self.runtime.store.runs()

    async def decide(self, run_id, approve=True):
        (call,) = (await self.runtime.outcome(run_id)).pending
        decision = (
            Approve(call.id, by="chief")
            if approve
            else Decline(call.id, by="chief", reason="Too much")
        )
        return await (await self.runtime.resume(run_id, decision, owner="water")).wait()


@asynccontextmanager
async def served(agent, store=None, **options):
    options = {"mcp_hold": 0, "drain": 0, "authenticate": bearer_tokens(PEOPLE)} | options
    service = Service([agent], store=store or MemoryStore(), **options)
    async with service.lifespan(), AsyncExitStack() as stack:
        yield Replica(service, stack)


@asynccontextmanager
async def served_twice(agent, *stores, **options):
    """Two replicas. Their clients close together, since they may be opened in any order."""
    stores = stores or (MemoryStore(),) * 2
    async with (
        served(agent, stores[0], **options) as one,
        served(agent, stores[1], **options) as two,
        AsyncExitStack() as stack,
    ):
        yield Replica(one.service, stack), Replica(two.service, stack)
