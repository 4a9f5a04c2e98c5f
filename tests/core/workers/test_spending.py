from contextlib import suppress

import anyio
import pytest

from checkrein import Agent, Budget, Runtime, SpendLimit, StopReason, tool
from checkrein.models import Fallback, ModelError, Price, Reply, Tokens
from checkrein.stores import MemoryStore, StoreError
from checkrein.testing import ScriptedModel, call
from support import VIRTUAL, Recording, checked, make, play, probe, statuses

pytestmark = VIRTUAL
PER_OUTPUT_TOKEN = Price(0, 1e6)


def writer(limit, length=None, takes=1):
    """Its replies cost one a token, and are as long as they may be unless `length` is given."""

    async def script(request):
        await anyio.sleep(takes)
        return Reply("ok", tokens=Tokens(1, min(length or 10**9, request.max_tokens)))

    return Agent("writer", model=Recording(script, price=PER_OUTPUT_TOKEN), spend_limit=limit)


async def crowd(runtimes, agent, count, owner="ada"):
    runs = [await runtimes[n % len(runtimes)].start(agent, "go", owner=owner) for n in range(count)]
    return [checked(await run.wait()) for run in runs]


async def test_ten_requests_on_two_hosts_share_money_for_one():
    limit, store = SpendLimit(100), MemoryStore()
    agent = writer(limit)
    async with Runtime(store=store) as one, Runtime(store=store) as two:
        outcomes = await crowd([one, two], agent, 10)
        assert await one.spent(limit, "ada") == pytest.approx(100, abs=1)
        (other,) = await crowd([one], agent, 1, "bo")
    assert sorted(o.limit or "" for o in outcomes) == ["", *["cost"] * 9]
    assert sum(o.usage.cost for o in outcomes) <= 100
    assert sum(o.usage.turns for o in outcomes) == 1
    assert (other.output, len(agent.model.requests)) == ("ok", 2)


async def test_runs_wait_for_money_that_is_only_held():
    limit = SpendLimit(200, reply_tokens=100)
    async with Runtime() as runtime:
        outcomes = await crowd([runtime], writer(limit, length=5), 20)
        assert await runtime.spent(limit, "ada") == pytest.approx(100)
    assert {outcome.output for outcome in outcomes} == {"ok"}


async def test_the_limit_depends_on_the_owner_and_starts_afresh_each_period():
    agent = writer(SpendLimit(lambda owner: 50 if owner == "ada" else 0, seconds=10**7), takes=0)
    async with Runtime() as runtime:
        for _ in range(2):
            limits = [(await runtime.run(agent, "go", owner=o)).limit for o in ("bo", "ada", "ada")]
            assert limits == ["cost", None, "cost"]
            await anyio.sleep(10**7)


@pytest.mark.parametrize("after", [0.5, 1.5, 2.5])
async def test_a_cancel_leaves_nothing_held(after):
    class Slow(MemoryStore):
        async def reserve(self, *arguments):
            await anyio.sleep(1)
            balance = await super().reserve(*arguments)
            await anyio.sleep(1)
            return balance

    agent = writer(SpendLimit(100))
    async with Runtime(store=Slow()) as runtime:
        run = await runtime.start(writer(SpendLimit(100, reply_tokens=100)), "go")
        await anyio.sleep(after)
        run.cancel()
        await anyio.sleep(3)
        assert (await runtime.run(agent, "go")).usage.cost == pytest.approx(100, abs=1)


async def test_a_tool_that_is_left_behind_does_not_keep_its_reservation():
    @tool(cost=6, timeout=1)
    async def deaf() -> None:
        while True:
            with suppress(BaseException):
                await anyio.sleep_forever()

    script = [call("deaf"), call("read"), "done"]
    agent = make(script, deaf, probe("read", cost=6), spend_limit=SpendLimit(10))
    outcome = await play(agent)
    assert (outcome.limit, outcome.usage.seconds < 10) == ("cost", True)


async def test_tools_and_sub_agents_draw_on_it():
    send = probe("send", effect=True, cost=4)
    child = Agent("child", model=Recording(lambda r: call("send", n=r.turn)), tools=[send])
    agent = make([call("child", task="x"), "done"], child.as_tool(), spend_limit=SpendLimit(10))
    outcome = await play(agent)
    assert (send.began, outcome.usage.cost) == ([1, 2], 8)
    assert statuses(outcome) == [("send", "applied")] * 2


async def test_the_account_is_charged_what_the_run_is():
    limit, price = SpendLimit(1e6), Price(1e6, 2e6, cached=1e5, cache_written=3e6)
    cut = ScriptedModel([ModelError("cut", billed=True)], price=Price(1e6, 0))
    good = ScriptedModel([Reply("ok", tokens=Tokens(100, 5, 80, 10))], price=price)
    async with Runtime() as runtime:
        outcome = await runtime.run(Agent("a", model=Fallback(cut, good), spend_limit=limit), "go")
        assert await runtime.spent(limit) == pytest.approx(outcome.usage.cost)
    failed, replied = (event.cost for event in outcome.trace if hasattr(event, "cost"))
    assert (failed > 0, replied) == (True, pytest.approx(10 + 8 + 30 + 10))


async def test_a_store_that_cannot_say_stops_the_call():
    class Down(MemoryStore):
        async def reserve(self, *arguments):
            raise StoreError("down")

    agent = writer(SpendLimit(100))
    outcome = await play(agent, store=Down())
    assert (outcome.reason, agent.model.requests) == (StopReason.CRASHED, [])


async def test_a_long_context_is_checked_and_charged_at_its_own_price():
    price = Price(1e6, 0, above=(100, Price(2e6, 0)))
    agent = Agent("a", model=Recording([Reply("ok", tokens=Tokens(150, 1))], price=price))
    assert (await play(agent, "x" * 600)).usage.cost == 300
    assert (await play(agent, "x" * 600, budget=Budget(cost=290))).usage.turns == 0


async def test_it_needs_prices():
    with pytest.raises(
        ValueError, match="has a spend limit, but its model 'scripted' has no price"
    ):
        Agent("a", model=ScriptedModel(["x"], price=None), spend_limit=SpendLimit(1))


class Counting(MemoryStore):
    asked = 0

    async def reserve(self, *arguments):
        self.asked += 1
        return await super().reserve(*arguments)


async def test_runs_that_wait_for_money_are_woken_by_a_charge():
    agent, store = writer(SpendLimit(1200, reply_tokens=500), length=1, takes=0.1), Counting()
    async with Runtime(store=store) as runtime:
        outcomes = await crowd([runtime], agent, 100)
    assert {outcome.output for outcome in outcomes} == {"ok"}
    assert store.asked <= 2.5 * 100
    assert max(outcome.usage.seconds for outcome in outcomes) < 5.1  # two at a time, with no gap


async def test_one_waiting_run_polls_for_another_hosts_charge_and_passes_that_on_at_a_cancel():
    limit, store = SpendLimit(150, reply_tokens=100), Counting()
    async with Runtime(store=store) as one, Runtime(store=store) as two:
        await one.start(writer(limit, length=1, takes=20), "go")
        runs = []
        for _ in range(30):
            await anyio.sleep(0.01)
            runs.append(await two.start(writer(limit, length=1, takes=0), "go"))
        await anyio.sleep(5)
        runs.pop(0).cancel()
        outcomes = [await run.wait() for run in runs]
    assert {outcome.output for outcome in outcomes} == {"ok"}
    assert max(outcome.usage.seconds for outcome in outcomes) < 21.1
    assert store.asked < 120
