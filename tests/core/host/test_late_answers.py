"""The store answers a write late, or after a later one, and the run draws no wrong conclusion."""

import anyio

from checkrein import Budget, Runtime, StopReason
from checkrein.stores import MemoryStore
from checkrein.testing import call
from support import VIRTUAL, SlowStore, approve_all, make, play, probe
from support.dying import Link, ledger, recovered

pytestmark = VIRTUAL


async def test_start_does_not_take_its_own_run_for_another_with_the_same_id():
    class SlowToAnswer(Link):
        async def write(self, writes):
            receipts = await super().write(writes)
            await anyio.sleep(1)  # so that the host hears of the takeover first
            return receipts

    async def take_over():
        await anyio.sleep(3)
        await recovered(agent, store)
        link.cut = False

    store, agent = MemoryStore(), make(["done"], durable=True)
    link = SlowToAnswer(store, lambda write, landed: landed and not agent.model.requests)
    async with Runtime(store=link, lease=2) as first, anyio.create_task_group() as group:
        group.start_soon(take_over)
        run = await first.start(agent, "go")
        assert not (await run.wait()).persisted
        assert (await first.outcome(run.id)).reason is StopReason.COMPLETED


async def test_an_intent_that_the_runs_own_ending_overtakes_is_no_takeover():
    class Reordering(MemoryStore):
        async def write(self, writes):
            if writes[0].intent:
                await ended.wait()
            receipts = await super().write(writes)
            if writes[0].record and writes[0].record.is_over:
                ended.set()
                await anyio.sleep(0.001)
            return receipts

    ended = anyio.Event()
    agent = make([call("pay")], probe("pay", effect=True), budget=Budget(seconds=1))
    outcome = await play(agent, store=Reordering())
    assert (outcome.limit, outcome.persisted) == ("seconds", True)


async def test_a_first_write_that_the_runs_own_ending_overtakes_is_no_collision():
    async def slow_to_start(operation, write):
        await anyio.sleep(1.022 * (operation == "running"))

    class SlowToAnswer(SlowStore):
        async def write(self, writes):
            receipts = await super().write(writes)
            await anyio.sleep(0.005 * writes[0].record.is_over)
            return receipts

    agent = make(["done"], durable=True, budget=Budget(seconds=1))
    assert (await play(agent, store=SlowToAnswer(slow_to_start))).limit == "seconds"


async def test_a_cancel_that_overtakes_a_stored_pause_spoils_no_approval_and_is_not_lost():
    class SlowToAnswer(Link):
        async def write(self, writes):
            receipts = await super().write(writes)
            await anyio.sleep(2 * any(w.record and w.record.status == "paused" for w in writes))
            return receipts

    store, agent = (
        MemoryStore(),
        make([call("peek"), "done"], probe("peek", approval=True, takes=9)),
    )
    async with Runtime(store=SlowToAnswer(store)) as first, Runtime([agent], store=store) as second:
        run = await first.start(agent, "go")
        await anyio.sleep(0.1)
        run.cancel()
        await anyio.sleep(1)
        outcome = await approve_all(second, await second.outcome(run.id))
    assert (outcome.reason, await ledger(store, run.id)) == (StopReason.CANCELLED, outcome.trace)
