"""A service in the test's own process, and a client that reaches it through ASGI."""

from contextlib import asynccontextmanager

import anyio
import httpx2

from checkrein import Agent, Budget
from checkrein.stores import MemoryStore
from checkrein.testing import ScriptedModel, call
from checkrein_adapters.service import Identity, Service
from support.service import frames

ANN = Identity("ann", ["start", "approve", "operate"])


async def nap(seconds: int) -> str:
    await anyio.sleep(seconds)
    return "rested"


def napper(seconds, name="a", **options):
    model = ScriptedModel([call("nap", seconds=seconds), "Awake"])
    return Agent(name, model=model, tools=[nap], budget=Budget(seconds=None), **options)


def make(agent, **options):
    return Service([agent], **{"store": MemoryStore(), "authenticate": lambda _: ANN} | options)


def client_of(app, **options):
    transport = httpx2.ASGITransport(app, **options)
    return httpx2.AsyncClient(transport=transport, base_url="http://app.test")


@asynccontextmanager
async def serving(service):
    async with service.lifespan(), client_of(service) as client:
        yield client


async def start(client, **headers):
    return await client.post("/runs", json={"agent": "a", "prompt": "Go"}, headers=headers)


async def finish(client, run_id, **query):
    response = await client.get(f"/runs/{run_id}/events", params={"until": "stop"} | query)
    return list(frames(response.text.splitlines()))
