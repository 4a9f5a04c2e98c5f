"""G9: a halt stops an agent, an owner or a tool on every host, until it is lifted."""

import re

import anyio
import pytest

from checkrein import Agent, Approve, Halted, Runtime, StopReason, Wait, events, hooks
from checkrein.stores import MemoryStore, StoreError, StoreUnavailable
from checkrein.testing import ScriptedModel, call
from support import VIRTUAL, Wrapper, approve_all, checked, make, of, probe, results, statuses

pytestmark = VIRTUAL


class Deaf(Wrapper):
    """Its host never reads of a halt or a cancel, so only the store can stop its effects."""

    async def cancels(self, host):
        return []


async def test_a_halt_cancels_on_every_host_and_holds_through_a_restart_until_it_is_lifted():
    store, slow = MemoryStore(), probe("slow", takes=60)
    agent = make([call("slow"), "done"], slow)
    other = Agent("other", model=ScriptedModel([call("slow"), "done"]), tools=[slow])
    async with Runtime(store=store) as first, Runtime(store=store) as second:
        runs = [await runtime.start(agent, "go") for runtime in (first, second)]
        spared = await second.start(other, "go")
        await anyio.sleep(1)
        halt = await first.halt(agent="test", by="sam", reason="it pays twice")
        for runtime in first, second:
            with pytest.raises(Halted, match=f"by sam until halt {halt.id} is lifted$") as refusal:
                await runtime.start(agent, "go")
            assert refusal.value.halt == halt
        for run in runs:
            outcome = checked(await run.wait())
            assert outcome.detail == f"Cancelled by sam: halt {halt.id}"
            assert outcome.usage.seconds < 2
        assert (await spared.wait()).reason == "completed"
    async with Runtime(store=store) as first, Runtime(store=store) as second:
        assert await second.halts() == [halt]
        with pytest.raises(Halted):
            await second.run(agent, "go")
        with pytest.raises(Halted):
            await second.enqueue(make(["hi"], durable=True), "go")
        assert [await first.lift(halt.id, by="kim") for _ in range(2)] == [True, False]
        assert (await second.run(agent, "go")).reason == "completed"
        assert await second.halts() == []


@pytest.mark.parametrize(
    ("filters", "halted"),
    [
        ({"agent": "a"}, {"a/x", "a/y", "a/None"}),
        ({"owner": "x"}, {"a/x", "b/x"}),
        ({"agent": "a", "owner": "x"}, {"a/x"}),
        ({"everything": True}, {"a/x", "a/y", "a/None", "b/x", "b/y", "b/None"}),
        ({"tool": "pay"}, set()),
    ],
)
async def test_it_stops_only_what_matches_every_filter(filters, halted):
    refused = set()
    async with Runtime() as runtime:
        await runtime.halt(**filters, by="sam")
        for name in "ab":
            for owner in "x", "y", None:
                try:
                    await runtime.run(Agent(name, model=ScriptedModel(["hi"])), "go", owner=owner)
                except Halted:
                    refused.add(f"{name}/{owner}")
    assert refused == halted


@pytest.mark.parametrize("filters", [{"tool": "pay"}, {"agent": "child"}, {"owner": "x"}])
async def test_no_intent_is_written_once_halt_has_returned_even_by_a_host_that_has_not_heard(
    filters,
):
    store, pay = MemoryStore(), probe("pay", effect=True)
    script = [call("slow"), call("pay"), "done"]
    child = Agent("child", model=ScriptedModel(script), tools=[probe("slow", takes=5), pay])
    agent = make([call("child", task="go"), "done"], child.as_tool())
    async with Runtime(store=store) as first, Runtime(store=Deaf(store)) as second:
        early = await second.start(agent, "go", owner="x")
        await anyio.sleep(1)
        await first.halt(**filters, by="sam")
        late = await second.start(agent, "go", owner="x")
        for run in early, late:
            outcome = checked(await run.wait())
            assert outcome.reason == ("cancelled" if "owner" in filters else "completed")
            assert (outcome.effects, await store.effects(run.id)) == ([], [])
    assert pay.began == []


@pytest.mark.parametrize("options", [{}, {"effect": True}, {"approval": True}])
async def test_a_halted_tool_is_refused_and_the_model_is_told_but_not_why(options):
    pay, look = probe("pay", **options), probe("look")
    agent = make([[call("pay"), call("look")], "done"], pay, look)
    async with Runtime() as runtime:
        halt = await runtime.halt(tool="pay", by="sam", reason="fraud")
        outcome = checked(await runtime.run(agent, "go"))
    assert (outcome.reason, pay.began, look.done, outcome.effects) == ("completed", [], [0], [])
    assert f"pay is halted (halt {halt.id})" in results(outcome)[0]
    assert "fraud" not in repr(outcome)


async def test_a_call_that_was_vetted_or_approved_before_the_halt_is_refused():
    pay, look = probe("pay", effect=True, approval=True), probe("look")
    slow = probe("slow", effect=True, takes=5)
    child = Agent("child", model=ScriptedModel(["hello"]))
    batch = [call("slow"), call("look"), call("child", task="go")]
    async with Runtime() as runtime:
        paused = await runtime.run(make([call("pay"), "done"], pay), "go")
        run = await runtime.start(make([batch, "done"], slow, look, child.as_tool()), "go")
        await anyio.sleep(1)
        for filters in {"tool": "pay"}, {"tool": "look"}, {"agent": "child"}:
            await runtime.halt(**filters, by="sam")
        approved, outcome = await approve_all(runtime, paused), checked(await run.wait())
    assert ["halted" in text for text in results(outcome)] == [False, True, True]
    assert "halted" in results(approved)[0]
    assert (pay.began, look.began, of(outcome, events.SubAgentEvent)) == ([], [], [])


async def test_the_parent_learns_what_a_halted_sub_agent_had_done():
    tools = [probe("book", effect=True), pay := probe("pay", effect=True, approval=True)]
    child = Agent("child", model=ScriptedModel([call("book"), call("pay"), "done"]), tools=tools)
    async with Runtime() as runtime:
        paused = await runtime.run(make([call("child", task="go"), "done"], child.as_tool()), "go")
        await runtime.halt(agent="child", by="sam")
        outcome = await approve_all(runtime, paused)
    assert re.search(r"halted.*\nIts call book {}: applied", results(outcome)[0])
    assert pay.began == []


async def test_paused_runs_are_kept_and_neither_resume_nor_wake_nor_expire():
    async def nap() -> Wait:
        return Wait(seconds=10)

    store, pay = MemoryStore(), probe("pay", effect=True, approval=True)
    payer, napper = make([call("pay"), "done"], pay), make([call("nap"), "done"], nap)
    async with Runtime(store=store, approval_timeout=100) as runtime:
        stale, doomed = await runtime.run(payer, "go"), await runtime.run(payer, "go")
        timed = await runtime.run(napper, "go")
        halt = await runtime.halt(agent="test", by="sam")
        with pytest.raises(Halted):
            await runtime.resume(stale.run_id, Approve(stale.pending[0].id, by="kim"))
        await runtime.cancel(doomed.run_id, by="kim")
        await anyio.sleep(50)
        assert await runtime.recover() == []
        await anyio.sleep(1000)
        assert [r.run_id for r in await store.runs(status="ended")] == [doomed.run_id]
        assert {r.run_id for r in await store.runs(status="paused")} == {stale.run_id, timed.run_id}
        await runtime.lift(halt.id, by="sam")
        await anyio.sleep(1)
        assert len(await store.runs(status="expired")) == 2

        paused = await runtime.run(payer, "go")
        await runtime.lift((await runtime.halt(agent="test", by="sam")).id, by="sam")
        assert statuses(await approve_all(runtime, paused)) == [("pay", "applied")]


async def test_runs_without_a_host_end_even_if_the_halt_is_lifted_first():
    store, slow = MemoryStore(), probe("slow", takes=60)
    agent = make([call("slow"), "done"], slow, durable=True)
    async with Runtime(store=store) as runtime:
        left, queued = (await runtime.start(agent, "go")).id, await runtime.enqueue(agent, "go")
        await anyio.sleep(1)
    async with Runtime([agent], store=store) as runtime:
        await runtime.lift((await runtime.halt(agent="test", by="sam")).id, by="sam")
        runs = await runtime.recover(left, queued)
        assert [(await run.wait()).reason for run in runs] == [StopReason.CANCELLED] * 2
    assert slow.began == [0]


async def test_a_run_that_starts_while_halts_cannot_be_read_is_cancelled_when_they_can():
    class Flaky(MemoryStore):
        is_down = False

        async def halts(self):
            if self.is_down:
                raise StoreUnavailable("down")
            return await super().halts()

    store = Flaky()
    async with Runtime(store=store) as first, Runtime(store=store) as second:
        await first.halt(agent="test", by="sam")
        store.is_down = True
        run = await second.start(make([call("slow"), "done"], probe("slow", takes=60)), "go")
        await anyio.sleep(5)
        store.is_down = False
        outcome = await run.wait()
    assert (outcome.reason, outcome.usage.seconds < 6) == ("cancelled", True)


async def test_a_crowd_shares_one_read():
    class Counting(MemoryStore):
        reads = 0

        async def halts(self):
            self.reads += 1
            await anyio.sleep(0.01)
            return []

    async with Runtime(store=(store := Counting())) as runtime, anyio.create_task_group() as group:
        for _ in range(50):
            group.start_soon(runtime.run, make(["hi"]), "go")
    assert store.reads == 1


async def test_the_reason_is_redacted():
    agent = make(["hi"], hooks=[hooks.redact(re.compile(r"\d{4}"))])
    async with Runtime([agent]) as runtime:
        halt = await runtime.halt(tool="pay", by="sam", reason="card 4242")
    assert halt.reason == "card [redacted]"


async def test_mistakes_are_named():
    async with Runtime() as runtime:
        for options, message in [
            ({}, "everything=True"),
            ({"agent": "a", "everything": True}, "everything=True"),
            ({"agent": ""}, "agent must be 1 to 200"),
            ({"tool": "t", "by": " "}, "must name the person"),
            ({"tool": "t", "reason": "x" * 2001}, "2000 characters"),
        ]:
            with pytest.raises(ValueError, match=message):
                await runtime.halt(**{"by": "sam"} | options)
        assert await runtime.halts() == []
    async with Runtime(store=Wrapper(MemoryStore())) as runtime:
        with pytest.raises(StoreError, match="add the methods halt, lift and halts"):
            await runtime.halt(everything=True, by="sam")


async def test_a_slow_read_does_not_undo_a_halt_that_its_host_made_meanwhile():
    class Late(MemoryStore):
        delays = (0.9,)

        async def halts(self):
            found, delay, self.delays = await super().halts(), sum(self.delays), ()
            await anyio.sleep(delay)
            return found

    async with Runtime(store=Late()) as runtime, anyio.create_task_group() as group:

        async def start():
            with pytest.raises(Halted):
                await runtime.start(make(["hi"]), "go")

        group.start_soon(start)
        await anyio.sleep(0.1)
        await runtime.halt(agent="test", by="sam")
