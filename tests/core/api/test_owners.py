"""A run stays with its own agent and owner."""

import gc
import weakref

import anyio
import pytest

from checkrein import Agent, Approve, NotResumable, Runtime, UnknownRun, approvers, tool
from checkrein.stores import MemoryStore
from checkrein.testing import call
from support import VIRTUAL, Recording, approve_all, results

pytestmark = VIRTUAL


def tenant(role="clerk", calls=1, **options):
    """A fresh agent named `billing`, whose payments are listed in `.model.paid`."""
    paid = []

    @tool(effect=True, approval=True)
    async def pay(n: int) -> str:
        paid.append(n)
        return "paid"

    model = Recording([[call("pay", n=n) for n in range(calls)], "done"])
    model.paid = paid
    return Agent("billing", model=model, tools=[pay], approvers=[approvers.role(role)], **options)


async def approve(runtime, paused, role, owner=None):
    yes = Approve(paused.pending[0].id, by="sam", roles=role)
    return await (await runtime.resume(paused.run_id, yes, owner=owner)).wait()


async def left_paused(store, agent, owner):
    async with Runtime(store=store) as runtime:
        return await runtime.run(agent, "Pay", owner=owner)


@pytest.mark.parametrize("store", [lambda: None, MemoryStore])
async def test_a_run_keeps_its_agent_through_a_partial_approval(store):
    a, b = tenant("cfo", calls=2), tenant("clerk")
    async with Runtime(store=store()) as runtime:
        await runtime.run(b, "Pay")
        half = await approve(runtime, await runtime.run(a, "Pay"), "cfo")
        with pytest.raises(NotResumable, match="cfo"):
            await approve(runtime, half, "clerk")
        assert (await approve(runtime, half, "cfo")).reason == "completed"
    assert (a.model.paid, b.model.paid) == ([0, 1], [])


@pytest.mark.parametrize("opening", ["run", "enqueue"])
async def test_after_a_restart_another_owners_agent_is_not_used(opening):
    store, b, rebuilt = MemoryStore(), tenant("clerk", durable=True), tenant("cfo")
    paused = await left_paused(store, tenant("cfo"), "a")
    async with Runtime(store=store) as runtime:
        await getattr(runtime, opening)(b, "Pay", owner="b")
        with pytest.raises(NotResumable, match=r"Runtime\(\[agent\]\).*agent_for") as refusal:
            await approve(runtime, paused, "clerk", "a")
        assert refusal.value.why == "incompatible"
        assert await runtime.agent_of(paused.run_id) is None
        await runtime.run(rebuilt, "Pay", owner="a")
        assert (await approve(runtime, paused, "cfo", "a")).reason == "completed"
    assert (rebuilt.model.paid, b.model.paid) == ([0], [])


async def test_the_runs_of_an_agent_that_has_completed_a_run_here_are_resumed_and_recovered():
    store = MemoryStore()
    paused = await left_paused(store, tenant(), "a")
    slow = Agent("billing", model=Recording(lambda _: anyio.sleep_forever()), durable=True)
    async with Runtime(store=store) as runtime:
        await runtime.start(slow, "Wait", owner="a")
        await anyio.sleep(1)
    async with Runtime(store=store) as runtime:
        await runtime.run(Agent("billing", model=Recording(["hi"]), durable=True), "Hi", owner="a")
        (lost,) = await runtime.recover()
        assert (await lost.wait()).reason == "completed"
        assert (await approve(runtime, paused, "clerk", "a")).reason == "completed"


@pytest.mark.parametrize("is_async", [False, True])
async def test_agents_are_looked_for_in_order(is_async):
    store, own, tenants, given = MemoryStore(), tenant(), {"a": tenant()}, tenant()
    of_a, of_b = [await left_paused(store, tenant(), owner) for owner in "ab"]
    asked = []

    def agent_for(name, owner):
        asked.append((name, owner))
        return tenants.get(owner)

    async def slowly(name, owner):
        await anyio.sleep(1)
        return agent_for(name, owner)

    async with Runtime([given], store=store, agent_for=slowly if is_async else agent_for) as host:
        await host.run(tenant(), "Pay", owner="b")
        for paused, owner in (await host.run(own, "Pay", owner="a"), "a"), (of_a, "a"), (of_b, "b"):
            await approve(host, paused, "clerk", owner)
        with pytest.raises(UnknownRun):
            await host.agent_of("nothing")
    assert [agent.model.paid for agent in (own, tenants["a"], given)] == [[0], [0], [0]]
    assert asked == [("billing", "a"), ("billing", "b")]


@pytest.mark.parametrize(
    ("agent_for", "cause"),
    [
        (lambda name, owner: {}[owner], "raised KeyError"),
        (lambda name, owner: anyio.sleep_forever(), "raised TimeoutError"),
        (lambda name, owner: "billing", "gave str"),
        (lambda name, owner: Agent("other", model=Recording([""])), "gave the agent 'other'"),
    ],
)
async def test_when_agent_for_fails_no_other_agent_is_used_but_a_cancel_works(agent_for, cause):
    store, given = MemoryStore(), tenant()
    paused = await left_paused(store, tenant(), "a")
    async with Runtime([given], store=store, agent_for=agent_for) as runtime:
        with pytest.raises(NotResumable, match=cause):
            await approve(runtime, paused, "clerk", "a")
        await runtime.cancel(paused.run_id)
        assert (await runtime.outcome(paused.run_id)).reason == "cancelled"
    assert given.model.paid == []


async def test_a_fresh_agent_for_each_request_serves_its_own_run_and_is_then_let_go():
    async with Runtime(store=MemoryStore()) as runtime:
        payments, pauses, agents = [], [], weakref.WeakSet()
        for _ in range(5):
            agents.add(agent := tenant())
            payments.append(agent.model.paid)
            pauses.append(await runtime.run(agent, "Pay"))
        del agent
        gc.collect()
        for paused in pauses:
            await approve(runtime, paused, "clerk")
        await anyio.sleep(1)
        gc.collect()
        assert (payments, len(agents)) == ([[0]] * 5, 1)


@pytest.mark.long(keep=1)
async def test_the_agents_of_past_owners_are_bounded_and_one_that_is_still_alive_is_found():
    shared, agents = tenant(), weakref.WeakSet()
    model = Recording(["hi"])
    async with Runtime(store=MemoryStore()) as runtime:
        paused = await runtime.run(shared, "Pay", owner="first")
        for owner in range(1_200):
            agents.add(agent := Agent("billing", model=model))
            await runtime.run(agent, "Hi", owner=str(owner))
        await anyio.sleep(1)
        gc.collect()
        assert len(agents) == 1_000
        assert (await approve(runtime, paused, "clerk", "first")).reason == "completed"


async def test_a_resume_without_the_owner_says_to_pass_it():
    async with Runtime() as runtime:
        paused = await runtime.run(tenant(), "Pay", owner="acme")
        for owner, advice in (None, "pass the same owner="), ("b", "another owner"):
            with pytest.raises(NotResumable, match=advice) as refusal:
                await approve(runtime, paused, "clerk", owner)
            assert refusal.value.why == "wrong_owner"
            assert "acme" not in str(refusal.value)


@pytest.mark.parametrize("store", [lambda: None, MemoryStore])
@pytest.mark.parametrize("fails", [False, True])
@pytest.mark.parametrize("delegates", [False, True])
async def test_a_business_key_shows_nothing_of_another_owner(store, fails, delegates):
    done = []

    @tool(effect=True, key=lambda arguments: arguments["order"])
    async def ship(order: str) -> str:
        done.append(order)
        if fails:
            raise OSError
        return "sent to ada-street"

    agent = Agent("shop", model=(model := Recording([call("ship", order="1"), "ok"])), tools=[ship])
    if delegates:
        agent = Agent(
            "boss", model=Recording([call("shop", task="x"), "ok"]), tools=[agent.as_tool()]
        )
    async with Runtime(store=store()) as runtime:
        await runtime.run(agent, "Ship", owner="a", run_id="ada-run")
        model.requests.clear()
        other = await runtime.run(agent, "Ship", owner="b")
        seen = repr((other, model.requests, await runtime.store.events(other.run_id)))
        same = await runtime.run(agent, "Ship", owner="a")
    assert done == ["1"]
    assert other.reason == ("effect_unknown" if fails else "completed")
    assert "ada-" not in seen
    assert "ada-" in repr(same)


async def test_an_approval_function_decides_for_each_call_with_its_final_arguments():
    seen, paid = [], []

    def is_large(arguments):
        seen.append(arguments)
        return {5: False, 6: None, 7: True}[arguments["cents"]]

    @tool(effect=True, approval=is_large)
    async def refund(order: str, cents: int = 5) -> str:
        paid.append(cents)
        return "ok"

    calls = [call("refund", order="a"), *(call("refund", order="a", cents=n) for n in (6, 7, 8))]
    async with Runtime() as runtime:
        paused = await runtime.run(Agent("a", model=Recording([calls, "ok"]), tools=[refund]), "Go")
        assert (paid, seen[0]) == ([5], {"order": "a", "cents": 5})
        assert [pending.arguments["cents"] for pending in paused.pending] == [6, 7, 8]
        assert "raised KeyError" in paused.pending[2].reason
        assert results(await approve_all(runtime, paused)) == ["ok"] * 4
    assert paid == [5, 6, 7, 8]
