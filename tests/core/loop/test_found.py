"""Faults that the simulator found, each cut down to the few steps that show it."""

from contextlib import suppress

import anyio
import pytest

from checkrein import Agent, Budget, Decline, Runtime, SpendLimit, StopReason, events, hooks, tool
from checkrein.models import Fallback, ModelError, Price
from checkrein.stores import MemoryStore
from checkrein.testing import call
from support import VIRTUAL, Recording, SlowStore, approve_all, make, of, play, probe, results
from support.dying import Link, by_results, dying, ledger, recovered

pytestmark = VIRTUAL


async def test_a_run_closed_without_a_checkpoint_keeps_its_deadline():
    @hooks.before_state_change
    async def slow_to_end(change, ctx):
        await anyio.sleep(9 if change.kind == "end" else 0)

    store = MemoryStore()
    link = Link(store, lambda write, landed: landed)
    agent = make(["done"], hooks=[slow_to_end], budget=Budget(seconds=1))
    async with dying(agent, link) as first:
        await first.start(agent, "go")
    began = anyio.current_time()
    async with Runtime([agent], store=store) as second:
        (run,) = await second.recover()
        assert (await run.wait()).reason is StopReason.CRASHED
        assert anyio.current_time() - began <= 1.1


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


@pytest.mark.parametrize("how", ["death", "shutdown"])
async def test_a_call_that_runs_again_on_another_host_counts_against_max_calls(how):
    store, read = MemoryStore(), probe("read", takes=1, max_calls=1)
    link = Link(store, lambda *_: how == "death" and bool(read.began))
    agent = make(by_results(call("read"), "done"), read, durable=True)
    if how == "death":
        async with dying(agent, link) as first:
            await first.start(agent, "go")
    else:
        async with Runtime(store=store) as first:
            await first.start(agent, "go")
            await anyio.sleep(0.5)
    (outcome,) = await recovered(agent, store)
    assert (outcome.reason, read.began) == (StopReason.COMPLETED, [0])


async def test_the_ledger_never_has_a_decision_that_the_checkpoint_lacks():
    class LosesCheckpoints(Link):
        async def write(self, writes):
            if writes[0].record is not None:
                await anyio.sleep(1)  # long enough for the events to be written on their own
                self.cut = True
            return await super().write(writes)

    store, pay = MemoryStore(), probe("pay", effect=True, approval=True)
    agent = make(by_results(call("pay"), "done"), pay)
    paused = await play(agent, store=store)
    async with dying(agent, LosesCheckpoints(store)) as first:
        with anyio.move_on_after(2):
            await first.resume(paused.run_id, Decline(paused.pending[0].id, by="kim", stop=False))
    (again,) = await recovered(agent, store)
    assert again.pending == paused.pending
    assert of(again, events.ApprovalDecided) == []


async def test_a_sub_agent_that_has_begun_does_not_give_its_tool_call_back():
    async def think(request):
        await anyio.sleep(1)
        return "found"

    store, read = MemoryStore(), probe("read", takes=1)
    child = Agent("helper", model=Recording(think))
    script = [[call("read"), call("helper", task="look")], "done"]
    agent = make(script, read, child.as_tool(), durable=True, budget=Budget(tool_calls=2))
    async with Runtime(store=store) as first:
        await first.start(agent, "go")
        await anyio.sleep(0.5)
    (outcome,) = await recovered(agent, store)
    assert (read.began, results(outcome)[1]) == ([0], "found")


async def test_a_hook_may_retry_a_recovered_effect_while_the_rest_of_its_batch_is_vetted():
    async def was_applied(call, ctx):
        return True

    @hooks.after_tool
    async def once_more(result, ctx):
        return hooks.Retry() if "a check shows" in result.content else None

    @hooks.before_tool
    async def slowly(call, ctx):
        await anyio.sleep(0.1)

    store = MemoryStore()
    valve = probe("valve", effect=True, repeat="safe", verify=was_applied)
    script = [[call("valve"), call("read")], "done"]
    agent = make(script, valve, probe("read"), hooks=[once_more, slowly], durable=True)
    async with dying(agent, Link(store, lambda write, landed: bool(write.results))) as first:
        await first.start(agent, "go")
    (outcome,) = await recovered(agent, store)
    assert (outcome.reason, valve.done) == (StopReason.COMPLETED, [0, 0])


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


async def test_a_fault_in_the_core_itself_is_stored_as_the_runs_ending(monkeypatch, caplog):
    monkeypatch.setattr("checkrein._loop.vetting.begin", lambda *_: 1 / 0)
    store = MemoryStore()
    async with Runtime(store=store) as runtime:
        outcome = await runtime.run(make([call("read")], probe("read")), "go")
        await anyio.sleep(1)
        assert (await store.load(outcome.run_id)).record.reason == outcome.reason == "crashed"
    assert "Internal error" in caplog.text
    caplog.clear()


async def test_a_tool_that_is_left_behind_does_not_keep_its_place():
    @tool(concurrency=1, timeout=1)
    async def read(deaf: bool) -> str:
        while deaf:
            with suppress(BaseException):
                await anyio.sleep(1)
        return "ok"

    async with Runtime() as runtime:
        script = [call("read", deaf=True), call("read", deaf=False), "done"]
        assert (await runtime.run(make(script, read), "go")).output == "done"


async def test_a_lost_call_is_charged_at_the_price_of_the_model_that_was_asked():
    async def slow_once(request):
        link.cut = True
        await anyio.sleep(60 * (request.turn == 1))
        return "done"

    store, down = MemoryStore(), Recording([ModelError("down")])
    link, dear = Link(store), Recording(slow_once, price=Price(1e6, 0))
    dear.name = "dear"
    agent = Agent("a", model=Fallback(down, dear), durable=True)
    async with dying(agent, link) as first:
        await first.start(agent, "go")
    (outcome,) = await recovered(agent, store)
    (lost,) = [e for e in of(outcome, events.ModelFailed) if e.error == "the host was lost"]
    assert lost.cost == lost.input_tokens > 0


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
