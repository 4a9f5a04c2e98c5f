"""An outage of the store is a delay."""

import itertools
import math
from contextlib import nullcontext

import anyio
import pytest

from checkrein import Agent, Budget, NotApplied, RunExists, Runtime, SpendLimit, hooks, tool
from checkrein.models import Price
from checkrein.stores import MemoryStore, StoreError, StoreUnavailable
from checkrein.testing import call
from support import VIRTUAL, Recording, approve_all, make, probe, statuses

pytestmark = VIRTUAL


class Flaky(MemoryStore):
    """It goes down for `seconds` at its `at`th write, before or after that lands."""

    def __init__(self, at, seconds, *, lands=False, error=StoreUnavailable):
        super().__init__()
        self.at, self.seconds, self.lands, self.error = at, seconds, lands, error
        self.writes, self.until = 0, -math.inf

    async def check(self):
        if anyio.current_time() < self.until:
            if self.error is None:
                await anyio.sleep_forever()
            raise self.error("down")

    async def write(self, writes):
        await self.check()
        self.writes += 1
        if self.writes == self.at:
            self.until = anyio.current_time() + self.seconds
            if not self.lands:
                await self.check()
        receipts = await super().write(writes)
        await self.check()
        return receipts


def _checked(name):
    async def method(self, *args, **kwargs):
        await self.check()
        return await getattr(MemoryStore, name)(self, *args, **kwargs)

    return method


for _name in "load", "renew", "reserve", "charge", "cancels":
    setattr(Flaky, _name, _checked(_name))


def paying(*, delegates=False, approval=False, **options):
    pay = probe("pay", effect=True, approval=approval, takes=0.01, cost=1)
    model = Recording([call("pay", n=1), call("pay", n=2), "done"], price=Price(1, 1))
    if not delegates:
        return Agent("test", model=model, tools=[pay], **options), pay
    child = Agent("child", model=model, tools=[pay]).as_tool()
    boss = Recording([call("child", task="Pay"), "done"], price=Price(1, 1))
    return Agent("test", model=boss, tools=[child], **options), pay


@pytest.mark.parametrize("lands", [False, True])
@pytest.mark.parametrize(
    ("options", "seconds", "error"),
    [
        ({"durable": True}, 100, StoreUnavailable),
        ({"durable": True}, 1, ConnectionResetError),
        ({"durable": True}, 25, None),
        ({"durable": True, "delegates": True}, 100, StoreUnavailable),
        ({"durable": True, "approval": True}, 100, StoreUnavailable),
        ({"durable": True, "spend_limit": SpendLimit(100)}, 100, StoreUnavailable),
        ({}, 2, StoreUnavailable),
        ({"delegates": True, "approval": True}, 2, StoreUnavailable),
    ],
)
@pytest.mark.long(keep=1)
async def test_an_outage_at_any_write_changes_nothing(options, seconds, error, lands):
    for at in itertools.count(1 if seconds < 10 else 2):
        store = Flaky(at, seconds, lands=lands, error=error)
        agent, pay = paying(**options)
        async with Runtime(store=store) as runtime:
            outcome = await runtime.run(agent, "Pay")
            while outcome.pending:
                await anyio.sleep_until(store.until)
                outcome = await approve_all(runtime, outcome)
        assert (outcome.reason, outcome.persisted, pay.began) == ("completed", True, [1, 2]), at
        assert statuses(outcome) == [("pay", "applied")] * 2
        assert [entry.status for entry in await store.effects(outcome.run_id)] == ["applied"] * 2
        assert len(await store.events(outcome.run_id)) == len(outcome.trace)
        if store.writes < at:
            break
    assert at > 5


async def test_the_deadline_ends_the_wait_and_the_effects_result_is_stored_afterwards():
    store = Flaky(5, 60)
    agent, pay = paying(durable=True, budget=Budget(seconds=20))
    async with Runtime(store=store, lease=120) as runtime:
        outcome = await runtime.run(agent, "Pay")
        assert (outcome.limit, outcome.persisted, pay.done) == ("seconds", False, [1])
        assert outcome.usage.seconds < 20.1
        await anyio.sleep(60)
        assert statuses(await runtime.outcome(outcome.run_id)) == [("pay", "applied")]
    assert [entry.status for entry in await store.effects(outcome.run_id)] == ["applied"]


async def test_a_cancel_ends_the_wait():
    agent, pay = paying(durable=True)
    async with Runtime(store=Flaky(3, 500)) as runtime:
        run = await runtime.start(agent, "Pay")
        await anyio.sleep(30)
        run.cancel()
        with anyio.fail_after(1.1):
            assert (await run.wait()).reason == "cancelled"
    assert pay.began == []


@pytest.mark.parametrize(("durable", "error"), [(True, StoreError), (False, StoreUnavailable)])
async def test_an_error_that_cannot_pass_and_a_run_that_is_not_durable_do_not_wait(durable, error):
    agent, pay = paying(durable=durable)
    async with Runtime(store=Flaky(2, 500, error=error)) as runtime:
        with anyio.fail_after(0.1 if durable else 10.1):
            outcome = await runtime.run(agent, "Pay")
    assert (outcome.reason, pay.began) == ("crashed", [])
    assert "down" in outcome.detail


@pytest.mark.parametrize("lands", [False, True])
@pytest.mark.parametrize("error", [StoreUnavailable, None])
@pytest.mark.parametrize("seconds", [10, 15, 500])
async def test_start_gives_up_on_a_long_outage_even_if_the_ending_is_stored(seconds, error, lands):
    agent, _ = paying(durable=True)
    async with Runtime(store=Flaky(1, seconds, lands=lands, error=error)) as runtime:
        with anyio.fail_after(21), pytest.raises(StoreError, match="was not started"):
            await runtime.start(agent, "Pay")
    assert agent.model.requests == []


async def test_an_enqueue_whose_answer_is_lost_is_looked_up():
    agent, pay = paying(durable=True)
    async with Runtime(store=Flaky(1, 1, lands=True)) as runtime:
        (run,) = await runtime.recover(await runtime.enqueue(agent, "Pay"))
        assert ((await run.wait()).reason, pay.began) == ("completed", [1, 2])


@pytest.mark.parametrize("is_its_own", [True, False])
@pytest.mark.parametrize("way", ["start", "enqueue"])
async def test_a_new_run_that_is_taken_over_while_its_answer_is_lost_is_no_rival(way, is_its_own):
    class Overtaken(MemoryStore):
        other = None

        async def write(self, writes):
            if (other := self.other) is None:
                return await super().write(writes)
            self.other = None
            if is_its_own:
                await super().write(writes)
                await self.renew(writes[0].host, 0)
            else:
                await other.enqueue(agent, "Pay", run_id="run", owner="rival")
            (run,) = await other.recover("run")
            await run.wait()
            raise StoreUnavailable("no answer")

    store, (agent, pay) = Overtaken(), paying(durable=True)
    async with Runtime(store=store) as runtime, Runtime(store=store, agents=[agent]) as store.other:
        with nullcontext() if is_its_own else pytest.raises(RunExists):
            run = await getattr(runtime, way)(agent, "Pay", run_id="run")
            assert way == "enqueue" or not (await run.wait()).persisted
        assert ((await runtime.outcome("run")).reason, pay.began) == ("completed", [1, 2])


async def test_a_late_copy_of_a_failure_does_not_mark_the_next_try():
    late, seen = [], []

    class Slow(MemoryStore):
        async def write(self, writes):
            if not late and writes[0].results:
                late.extend(writes)
                raise StoreUnavailable("no answer")
            return await super().write(writes)

    @tool(effect=True)
    async def pay() -> str:
        if not late:
            raise NotApplied("busy")
        await store.write(late)
        seen.extend(entry.status for entry in await store.effects("run"))
        return "paid"

    async def again(result, ctx):
        return hooks.Retry() if result.failed else None

    agent = make([call("pay"), "done"], pay, hooks=[hooks.after_tool(again)])
    async with Runtime(store=(store := Slow())) as runtime:
        await runtime.run(agent, "Pay", run_id="run")
    assert seen == ["unknown"]
