"""The service with an agent for each owner."""

import anyio
import httpx2
import pytest

from checkrein import Agent, hooks
from checkrein.stores import MemoryStore
from checkrein.testing import ScriptedModel, call
from checkrein_adapters.service import Identity, Service
from support import probe

pytestmark = pytest.mark.anyio


def identify(request):
    owner = request.headers["Owner"]
    return Identity("sam", owner=owner, roles=("start", "approve", "operate"))


def client(service, owner):
    transport = httpx2.ASGITransport(service)
    return httpx2.AsyncClient(transport=transport, base_url="http://test", headers={"Owner": owner})


async def reach(store, run_id, status):
    with anyio.fail_after(30):
        while (await store.load(run_id)).record.status != status:
            await anyio.sleep(0.01)


async def test_each_owners_runs_start_go_on_and_are_cancelled_under_its_own_agent():
    store, pay = MemoryStore(), {owner: probe("pay", approval=True) for owner in "ab"}

    async def agent_for(name, owner):
        model = ScriptedModel([call("pay"), call("wait"), "done"])
        tools, policy = [pay[owner], probe("wait", takes=60)], [hooks.redact(f"secret-{owner}")]
        return Agent(name, model=model, tools=tools, hooks=policy) if name == "billing" else None

    one, two = (Service([], store=store, authenticate=identify, agent_for=agent_for) for _ in "12")
    async with one.lifespan(), two.lifespan(), client(one, "a") as here, client(two, "a") as there:
        unknown = await here.post("/runs", json={"agent": "other", "prompt": "Pay"})
        started = await here.post("/runs", json={"agent": "billing", "prompt": "Pay"})
        await reach(store, run_id := started.json()["run_id"], "paused")
        (pending,) = (await one.runtime.outcome(run_id)).pending
        yes = {"decisions": [{"call_id": pending.id, "approve": True}]}
        assert (await there.post(f"/runs/{run_id}/decisions", json=yes)).is_success
        while not pay["a"].done:
            await anyio.sleep(0.01)
        await here.post("/agents/billing/cancel", json={"reason": "secret-a"})
        await reach(store, run_id, "ended")
    assert unknown.json()["code"] == "unknown_agent"
    assert (pay["a"].done, pay["b"].done) == ([0], [])
    assert (await store.load(run_id)).cancel.reason == "[redacted]"
