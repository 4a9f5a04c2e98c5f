"""What a released version stored must open, whole, in this one."""

import msgspec
import pytest

from checkrein import Answer, Halted, RunExists, Runtime, events
from support import approve_all, checked, history, release_1, results, statuses
from support.databases import is_postgres, open_store, postgres_url, store_address  # noqa: F401

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize(("version", "runs"), [(1, 7), (2, 10)])
async def test_a_stored_database_opens_whole_and_its_runs_go_on(store_address, version, runs):  # noqa: F811
    head = release_1.restore(store_address, version)
    store, done = open_store(store_address, key=history.KEY), []
    plain, durable, parent = history.build(done)

    async with Runtime([plain, durable, parent], store=store) as runtime:
        found = await store.verify(head)
        assert (found.problems, found.runs) == ([], runs)
        trace = [msgspec.json.decode(e, type=events.Event) for e in await store.events("approved")]
        decided = [(e.by, e.roles) for e in trace if isinstance(e, events.ApprovalDecided)]
        assert (decided, (await runtime.outcome("approved")).output) == (
            [("sam", ("chief",))],
            "done",
        )

        resumed = await approve_all(runtime, await runtime.outcome("paused"), owner="ada")
        assert (resumed.output, resumed.usage.turns, done) == ("done", 3, [history.PHONE])

        taken = {run.id: checked(await run.wait()) for run in await runtime.recover()}
        assert (taken["durable"].output, taken["orphan"].reason) == ("done", "crashed")
        assert statuses(taken["durable"]) == statuses(taken["orphan"]) == [("refund", "applied")]

        (effect,) = (await runtime.outcome("unknown")).effects
        await runtime.settle("unknown", effect.call_id, applied=True, by="kim")
        for order in "lost", "pruned":
            assert "already applied" in results(await runtime.run(plain, order))[0]
        assert done == [history.PHONE]

        nested = await approve_all(runtime, await runtime.outcome("nested"))
        assert (nested.output, nested.messages[0].images) == ([1], (history.PICTURE,))
        assert await runtime.spent(history.LIMIT) == nested.usage.cost == 2
        (queued,) = await runtime.recover("queued")
        assert (await queued.wait()).output == "done"
        assert done == [history.PHONE, history.PHONE, "later"]
        assert (await store.verify(head)).problems == []


async def test_what_format_2_added_opens_whole(store_address):  # noqa: F811
    head = release_1.restore(store_address, 2)
    store, done = open_store(store_address, key=history.KEY), ["credit"]
    clerk = history.build_clerk(done)

    async with Runtime([clerk], store=store) as runtime:
        (question,) = (await runtime.outcome("asking")).pending
        run = await runtime.resume("asking", Answer(question.id, "1042", by="bo"), owner="ada")
        assert (question.reason, (await run.wait()).output) == ("Which order?", "1042")
        chat = [m for m in await runtime.messages("chat", owner="ada") if not m.notice]
        assert chat[0].documents == (history.LETTER,)
        assert [m.content for m in chat if m.role == "tool"] == ["credited", "1042"]

        assert (await runtime.run(clerk, "credit", owner="ada")).reason == "awaiting_approval"
        over = await runtime.outcome("over-quota")
        assert over.pending[0].preview == "Credit number 2"
        assert ((await approve_all(runtime, over, owner="ada")).output, len(done)) == (
            "credited",
            2,
        )

        with pytest.raises(Halted):
            await runtime.start(clerk, "ask", owner="dee")
        with pytest.raises(RunExists, match="erased"):
            await runtime.start(clerk, "ask", owner="cy", run_id="erased")
        assert (await store.verify(head)).problems == []
