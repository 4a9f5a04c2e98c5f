"""The worklist of unknown effects, the agent's digest, and two people who decide at once."""

import anyio
import pytest

from checkrein import Agent, Approve, NotResumable, Runtime, events
from checkrein.stores import MemoryStore
from checkrein.testing import ScriptedModel, call
from support import VIRTUAL, SlowStore, approve_all, make, of, probe

pytestmark = VIRTUAL


async def test_the_worklist_has_unknown_effects_of_any_ending_until_they_are_settled():
    lost = probe("lost", effect=True, repeat="allowed", raises=OSError())
    hung = probe("hung", effect=True, takes=999)
    async with Runtime(store=MemoryStore()) as runtime:
        script = [[call("lost", n=1), call("lost", n=2)], "done"]
        completed = await runtime.run(make(script, lost), "go", owner="x")
        await anyio.sleep(1)
        run = await runtime.start(make([call("hung", n=3)], hung), "go", owner="y")
        await anyio.sleep(1)
        assert len(await runtime.unsettled()) == 2
        run.cancel(finish="nothing")
        assert (completed.reason, (await run.wait()).reason) == ("completed", "cancelled")
        first = await runtime.unsettled(limit=2)
        listed = first + await runtime.unsettled(limit=2, before=first[-1])
        assert [(e.tool, e.arguments["n"], e.owner) for e in listed] == [
            ("hung", 3, "y"),
            ("lost", 2, "x"),
            ("lost", 1, "x"),
        ]
        assert await runtime.unsettled(owner="y") == listed[:1]
        assert await runtime.unsettled(agent="other") == []
        await runtime.settle(listed[1].run_id, listed[1].call_id, applied=False, by="sam")
        assert await runtime.unsettled() == [listed[0], listed[2]]


async def test_each_stretch_records_the_digest_of_its_agent():
    def deploy(instructions="Be brief.", **options):
        pay = probe("pay", **{"approval": True} | options)
        return make([call("pay"), "done"], pay, instructions=instructions)

    def parent(text):
        return make(
            ["hi"], Agent("child", model=ScriptedModel(["hi"]), instructions=text).as_tool()
        )

    old, new, store = deploy(), deploy("Be kind."), MemoryStore()
    others = deploy(approval=False), deploy(effect=True), make(["hi"]), parent("a"), parent("b")
    assert old.digest == deploy().digest
    assert len({agent.digest for agent in (old, new, *others)}) == 7
    async with Runtime(store=store) as runtime:
        paused = await runtime.run(old, "go")
    async with Runtime([new], store=store) as runtime:
        outcome = await approve_all(runtime, paused)
    stretches = of(outcome, events.RunStarted | events.RunResumed)
    assert [event.agent_digest for event in stretches] == [old.digest, new.digest]


@pytest.mark.parametrize("hosts", [1, 2])
async def test_people_who_decide_different_calls_at_once_all_count(hosts):
    store, pay = SlowStore(lambda *_: anyio.sleep(0.05)), probe("pay", effect=True, approval=True)
    agent, refusals = make([[call("pay", n=n) for n in range(3)], "done"], pay), []

    async def decide(runtime, pending):
        try:
            await (await runtime.resume(paused.run_id, Approve(pending.id, by="sam"))).wait()
        except NotResumable as refusal:
            refusals.append((pending.arguments["n"], refusal.why))

    async with Runtime([agent], store=store) as one, Runtime([agent], store=store) as two:
        paused = await one.run(agent, "go")
        async with anyio.create_task_group() as group:
            for place, pending in enumerate([paused.pending[0], *paused.pending]):
                group.start_soon(decide, (one, two)[place % hosts], pending)
    assert pay.done == [0, 1, 2]
    assert refusals in ([(0, "claimed")], [(0, "wrong_call")])
