"""`Runtime.erase` among live runs. What is left in a database is in tests/adapters/sql."""

import anyio
import pytest

from checkrein import NotResumable, Runtime, Store, UnknownRun, hooks
from checkrein.stores import MemoryStore, StoreError
from checkrein.testing import call
from support import VIRTUAL, approve_all, make, probe
from support.dying import Link

pytestmark = VIRTUAL


@pytest.mark.parametrize("new_store", [lambda: None, MemoryStore], ids=["own", "shared"])
@pytest.mark.parametrize("requester", [None, "sam"])
async def test_runs_in_every_state_are_stopped_and_removed(new_store, requester):
    ends = []

    @hooks.after_state_change
    async def note(change, ctx):
        ends.extend([change.reason] if change.kind == "end" else [])

    slow = make([call("work")], probe("work", takes=60), hooks=[note])
    gated = make([call("pay"), "ok"], pay := probe("pay", approval=True), hooks=[note])
    sam = {"owner": "ann", "requester": "sam"}
    async with Runtime(store=new_store()) as runtime:
        ended = await runtime.run(make(["ok"]), "go", conversation="c", **sam)
        paused = await runtime.run(gated, "go", **sam)
        running = await runtime.start(slow, "go", **sam)
        others = await runtime.run(gated, "go", owner="bob", requester="sam")
        colleague = await runtime.start(slow, "go", owner="ann", requester="kim")
        await anyio.sleep(1)

        erased = await runtime.erase("ann", requester, by="dpo")

        assert (erased.runs, erased.conversations) == (3 if requester else 4, 1)
        assert ends == ["cancelled"] * (erased.runs - 1)
        assert (await running.wait()).detail == "Cancelled by dpo: its data is being erased"
        assert (runtime.live(colleague.id) is None) == (requester is None)
        for run_id in ended.run_id, paused.run_id, running.id:
            with pytest.raises(UnknownRun):
                await runtime.outcome(run_id)
        with pytest.raises(NotResumable):
            await approve_all(runtime, paused, owner="ann")
        assert await runtime.messages("c", owner="ann") == []
        assert (await approve_all(runtime, others, owner="bob")).reason == "completed"
        assert (await runtime.run(make(["ok"]), "again", conversation="c", **sam)).output == "ok"
    assert pay.done == [0]


async def test_a_business_key_still_holds_and_an_unknown_effect_is_reported():
    def paying(**options):
        pay = probe("pay", effect=True, key=lambda arguments: str(arguments["n"]), **options)
        return pay, lambda n: make([call("pay", n=n), "ok"], pay)

    (pay, agent), (_, broken) = paying(), paying(raises=OSError("lost"))
    async with Runtime(store=MemoryStore()) as runtime:
        await runtime.run(agent(1), "go", owner="ann")
        await runtime.run(broken(2), "go", owner="ann")
        (unknown,) = (await runtime.erase("ann", by="dpo")).unknown
        again = [await runtime.run(agent(n), "go", owner="ann") for n in (1, 2)]
    assert (unknown.tool, unknown.arguments) == ("pay", '{"n":2}')
    assert [outcome.reason for outcome in again] == ["completed", "effect_unknown"]
    assert pay.began == [1]


@pytest.mark.parametrize("durable", [False, True])
@pytest.mark.parametrize("is_stored", [False, True])
async def test_a_host_that_was_cut_off_cannot_bring_a_run_back(durable, is_stored):
    store, pay = MemoryStore(), probe("pay", effect=True)
    agent = make([call("look"), call("pay"), "ok"], probe("look", takes=2), pay, durable=durable)
    link, outcomes = Link(store), []

    async def run():
        try:
            outcomes.append((await away.run(agent, "go", owner="ann")).reason)
        except StoreError as error:
            assert "was not started: an erasure" in str(error)
            outcomes.append("crashed")

    async with Runtime(store=link) as away, Runtime(store=store) as here:
        async with anyio.create_task_group() as group:
            link.cut = not is_stored
            group.start_soon(run)
            await anyio.sleep(1)
            link.cut = True
            assert (await here.erase("ann", by="dpo")).runs == is_stored
            link.cut = False
        await anyio.sleep(30)
    assert (outcomes, pay.began, await store.runs()) == (["crashed"], [], [])


@pytest.mark.parametrize("is_here", [False, True])
async def test_a_colleagues_run_in_their_conversation_is_cancelled_first(is_here):
    store, pay = MemoryStore(), probe("pay", effect=True, takes=1.5)
    chat = {"owner": "ann", "conversation": "c"}
    async with Runtime(store=store) as here, Runtime(store=store) as away:
        await here.run(make(["ok"]), "go", requester="sam", **chat)
        agent = make(lambda _: call("pay"), pay)
        run = await (here if is_here else away).start(agent, "go", requester="kim", **chat)
        await anyio.sleep(1)
        erased = await here.erase("ann", "sam", by="dpo")
        assert ((await run.wait()).reason, erased.runs, erased.unknown) == ("cancelled", 2, [])


async def test_a_run_that_begins_during_the_erasure_and_goes_with_it_is_stopped():
    class Slow(MemoryStore):
        async def erase(self, *args, **kwargs):
            await anyio.sleep(0.02)
            return await super().erase(*args, **kwargs)

    look = probe("look", takes=0.02)
    agent = make([call("look", n=1), call("look", n=2), "ok"], look)
    async with Runtime(store=Slow()) as runtime, anyio.create_task_group() as group:
        group.start_soon(lambda: runtime.erase("ann", by="dpo"))
        await anyio.sleep(0.01)
        outcome = await runtime.run(agent, "go", owner="ann")
    assert (look.began, outcome.reason) == ([1], "crashed")
    assert "erased" in outcome.detail


async def test_a_cancel_that_the_store_fails_does_not_stop_the_erasure():
    class Flaky(MemoryStore):
        async def claim(self, *args):
            raise OSError("reset")

    async with Runtime(store=Flaky()) as runtime:
        await runtime.run(make([call("pay")], probe("pay", approval=True)), "go", owner="ann")
        assert (await runtime.erase("ann", by="dpo")).runs == 1


async def test_a_store_that_cannot_erase_says_so_before_any_run_is_cancelled():
    class Old(MemoryStore):
        erase = Store.erase

    async with Runtime(store=Old()) as runtime:
        agent = make([call("work"), "ok"], probe("work", takes=5))
        run = await runtime.start(agent, "go", owner="ann")
        with pytest.raises(StoreError, match="add the method erase"):
            await runtime.erase("ann", by="dpo")
        assert (await run.wait()).reason == "completed"


@pytest.mark.parametrize(
    ("owner", "requester", "by"), [(None, None, "dpo"), ("ann", "", "dpo"), ("ann", None, "")]
)
async def test_nothing_is_erased_on_a_missing_name(owner, requester, by):
    async with Runtime() as runtime:
        outcome = await runtime.run(make(["ok"]), "go", owner="ann")
        with pytest.raises((TypeError, ValueError)):
            await runtime.erase(owner, requester, by=by)
        assert await runtime.outcome(outcome.run_id)
