"""Approval over MCP, and which calls join one run."""

# ruff: noqa: F811
import time
from types import SimpleNamespace

import anyio
import pytest
from mcp import MCPError
from msgspec.structs import replace

from checkrein import Agent, Answer, Quota, Wait, hooks, tool
from checkrein.stores import MemoryStore
from checkrein_adapters.mcp._server import joining
from support.databases import open_store, postgres_url, store_address  # noqa: F401
from support.mcp_serving import (
    IN_PROCESS,
    KEY,
    awaits_approval,
    reason,
    run_of,
    served,
    served_twice,
    text,
)

pytestmark = IN_PROCESS
ORDER = {"to": "Kraal", "cents": 500}


@hooks.before_tool
async def judge(call, ctx):
    await anyio.sleep(0.01)
    return hooks.Ask("It is a lot") if call.arguments["cents"] > 100 else None


ALLOWED = {"effect": True, "repeat": "allowed"}
GATES = {
    "approval": ({"approval": True}, []),
    "mode": (ALLOWED, [hooks.ask_before_effects()]),
    "function": ({"approval": lambda arguments: arguments["cents"] > 100}, []),
    "hook": (ALLOWED, [judge]),
    "quota": ({**ALLOWED, "quota": Quota(100, amount=lambda arguments: arguments["cents"])}, []),
}


def payer(options, policy=()):
    paid = []

    async def pay(to: str, cents: int) -> str:
        paid.append(cents)
        return f"Payment {len(paid)}"

    return Agent("a", tools=[tool(pay, **options)], hooks=policy), paid


async def together(clients, arguments=ORDER, **options):
    results = []

    async def one(client):
        results.append(await client.call_tool("pay", arguments, **options))

    async with anyio.create_task_group() as group:
        for client in clients:
            group.start_soon(one, client)
    return results


async def paused(replica):
    while not (found := await replica.runtime.store.runs(status="paused")):
        await anyio.sleep(0.01)
    return found[0].run_id


@pytest.fixture
def later(monkeypatch):
    """Sets the clock by which the server tells how long ago a run ended."""

    def skip(seconds):
        monkeypatch.setattr(joining, "time", SimpleNamespace(time=lambda: time.time() + seconds))

    return skip


@pytest.mark.parametrize("gate", GATES)
@pytest.mark.long(keep=5)
async def test_racing_and_repeated_calls_ask_once_and_act_once_until_ten_minutes_after(gate, later):
    agent, paid = payer(*GATES[gate])
    async with served_twice(agent) as (one, two):
        clients = [await one.client(), await two.client(mode="legacy")]
        results = await together(clients * 3)
        (run,) = await one.runs()
        assert all(awaits_approval(r) and run_of(r) == run.run_id for r in results)
        assert paid == []
        later(3600)
        assert run_of(await clients[1].call_tool("pay", ORDER)) == run.run_id
        await two.decide(run.run_id)
        later(540)
        reordered = dict(reversed(ORDER.items()))
        assert {text(r) for r in await together(clients, reordered)} == {"Payment 1"}
        later(601)
        assert all(map(awaits_approval, await together(clients * 2)))
        assert (paid, len(await one.runs())) == ([500], 2)


async def test_a_never_effect_is_applied_once_by_racing_replicas(store_address):
    agent, paid = payer({"effect": True})
    stores = open_store(store_address), open_store(store_address)
    async with served_twice(agent, *stores) as (
        one,
        two,
    ):
        clients = [await one.client(), await two.client()]
        results = await together(clients * 5) + await together(clients)
        assert ({text(r) for r in results}, paid) == ({"Payment 1"}, [500])


@pytest.mark.parametrize("gate", [({}, []), (ALLOWED, []), *list(GATES.values())[2:]])
@pytest.mark.long(keep=8)
async def test_other_calls_run_each_time(gate):
    agent, paid = payer(*gate)
    async with served_twice(agent) as (one, two):
        clients, small = [await one.client(), await two.client()], {**ORDER, "cents": 1}
        results = await together(clients * 3, small) + await together(clients[:1], small)
        assert len({text(r) for r in results}) == len(paid) == len(await one.runs()) == 7


@pytest.mark.parametrize("gate", [({}, []), GATES["function"]])
async def test_a_call_that_is_made_all_day_is_not_looked_for_among_all_its_runs(gate):
    class Noting(MemoryStore):
        async def search(self, text, **filters):
            prefixes.append(text)
            return await super().search(text, **filters)

    (agent, paid), prefixes = payer(*gate), []
    async with served(agent, Noting()) as replica:
        client, small = await replica.client(), {**ORDER, "cents": 1}
        for _ in range(10):
            await client.call_tool("pay", small)
    of_all_runs = [prefix for prefix in prefixes if prefix.endswith("-")]
    assert len(paid) == 10 and len(of_all_runs) <= 4  # two, and two more if a period ends meanwhile


async def test_a_retry_joins_a_run_whose_host_was_lost_before_it_could_ask():
    judging, verdict = anyio.Event(), anyio.Event()

    @hooks.before_tool
    async def ponder(call, ctx):
        judging.set()
        await verdict.wait()
        return hooks.Ask("It is a lot")

    class Lapsing(MemoryStore):
        async def load(self, run_id):
            stored = await super().load(run_id)
            return stored and replace(stored, orphaned=not verdict.is_set())

        async def events(self, *which):
            """The run seems lost until the retry has read its events."""
            lines = await super().events(*which)
            verdict.set()
            return lines

    agent, _ = payer(ALLOWED, [ponder])
    async with served_twice(agent, *[Lapsing()] * 2) as (one, two):
        first, retry = await one.client(), await two.client()
        async with anyio.create_task_group() as group:
            group.start_soon(first.call_tool, "pay", ORDER)
            await judging.wait()
            assert awaits_approval(await retry.call_tool("pay", ORDER))
        assert len(await one.runs()) == 1


async def test_only_one_callers_identical_calls_join():
    agent, paid = payer({"effect": True})
    async with served(agent) as replica:
        for token in "ann", "bob", "ann-of-roads":
            client = await replica.client(token)
            for cents in 1, 2, 1:
                await client.call_tool("pay", {**ORDER, "cents": cents})
    assert paid == [1, 2] * 3


async def test_a_gated_call_is_held_and_then_says_that_it_has_not_run():
    agent, paid = payer(*GATES["hook"])
    async with served(agent, mcp_hold=0.3) as replica:
        client, began = await replica.client(), anyio.current_time()
        result = await client.call_tool("pay", ORDER)
        assert anyio.current_time() - began >= 0.3
        assert awaits_approval(result) and paid == []
        assert "It is a lot" in text(result) and run_of(result) in text(result)


@pytest.mark.parametrize("approve", [True, False])
async def test_a_decision_on_another_replica_ends_the_hold(approve):
    agent, paid = payer({"approval": True})

    async def decide():
        await two.decide(await paused(two), approve)

    async with served_twice(agent, mcp_hold=600) as (one, two):
        client = await one.client()
        async with anyio.create_task_group() as group:
            group.start_soon(decide)
            result = await client.call_tool("pay", ORDER)
        assert (result.is_error, paid) == (not approve, [500] * approve)
        assert ("Payment 1" if approve else "Too much") in text(result)
        assert await client.call_tool("pay", ORDER) == result
        assert len(await one.runs()) == 1


async def test_the_clients_token_cannot_approve():
    agent, paid = payer({"approval": True})
    async with served(agent) as replica:
        run_id = run_of(await (await replica.client()).call_tool("pay", ORDER))
        (call,) = (await replica.runtime.outcome(run_id)).pending
        body = {"decisions": [{"call_id": call.id, "approve": True}]}
        for token, status in ("ann", 403), ("chief", 200):
            assert paid == []
            async with replica.http(token) as http:
                response = await http.post(f"/runs/{run_id}/decisions", json=body)
            assert response.status_code == status
        assert text(await (await replica.client()).call_tool("pay", ORDER)) == "Payment 1"


async def test_a_tool_that_waits_is_not_called_again_and_its_answer_is_the_result():
    asked = []

    async def ask(question: str) -> Wait:
        asked.append(question)
        return Wait("The customer has it")

    async with served(Agent("a", tools=[ask])) as replica:
        client = await replica.client()
        first, again = [await client.call_tool("ask", {"question": "Which?"}) for _ in range(2)]
        assert first == again and not first.is_error and reason(first) == "awaiting_input"
        assert text(first).startswith("NO RESULT YET") and "The customer has it" in text(first)
        (call,) = (await replica.runtime.outcome(run_of(first))).pending
        answer = Answer(call.id, "That one", by="customer")
        await replica.runtime.resume(run_of(first), answer, owner="water")
        assert text(await client.call_tool("ask", {"question": "Which?"})) == "That one"
        assert asked == ["Which?"]


async def test_a_key_makes_any_call_idempotent_for_its_caller(later):
    agent, paid = payer(ALLOWED)
    async with served_twice(agent) as (one, two):
        clients, keyed = [await one.client(), await two.client(mode="legacy")], {KEY: "k1"}
        results = await together(clients * 3, meta=keyed)
        later(3600)
        results += await together(clients, meta=keyed)
        assert ({text(r) for r in results}, paid) == ({"Payment 1"}, [500])
        with pytest.raises(MCPError, match="used for another call"):
            await clients[0].call_tool("pay", {**ORDER, "cents": 9}, meta=keyed)
        for token in "bob", "ann-of-roads":
            await (await one.client(token)).call_tool("pay", ORDER, meta=keyed)
        assert paid == [500] * 3


async def test_calls_with_different_keys_are_different_calls_unless_a_business_key_says_so():
    for options, count in ({}, 2), ({"key": lambda arguments: arguments["to"]}, 1):
        agent, paid = payer({"effect": True, **options})
        async with served(agent) as replica:
            client = await replica.client()
            results = [await client.call_tool("pay", ORDER, meta={KEY: key}) for key in "12"]
        assert len(paid) == count
        assert reason(results[1]) == ("completed" if count == 2 else "effect_already_applied")


async def test_a_retry_finds_its_run_after_earlier_ones_are_pruned_or_erased(store_address, later):
    (agent, paid), store = payer({"approval": True}), open_store(store_address)
    async with served(agent, store) as replica:
        client = await replica.client()

        async def new_run():
            first, again = [await client.call_tool("pay", ORDER) for _ in range(2)]
            assert awaits_approval(first) and first == again
            return run_of(first)

        later(3600)
        for _ in range(2):
            await replica.decide(await new_run())
        waiting = await new_run()
        await store.prune(time.time() + 1)
        assert [run.run_id for run in await replica.runs()] == [waiting] == [await new_run()]
        await replica.decide(waiting)
        for _ in range(2):
            await replica.runtime.erase("water", by="chief")
            await new_run()
        assert (len(await replica.runs()), len(paid)) == (1, 3)
