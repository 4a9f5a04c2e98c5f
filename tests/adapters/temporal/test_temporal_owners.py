"""Under Temporal too, a run goes on only under an agent that was built for its owner."""
# ruff: noqa: F811

import pytest

from checkrein import Agent, Approve, Decline, NotResumable, Runtime, hooks, tool
from checkrein.stores import MemoryStore
from checkrein.testing import ScriptedModel, call
from checkrein_adapters.temporal import RunQueue
from support.queued import anyio_backend, client, mark, marks, result, task_queue  # noqa: F401

pytestmark = pytest.mark.anyio


def billing(name, owner):
    @tool(effect=True, approval=True)
    async def pay() -> str:
        mark(f"paid by {owner}")
        return "paid"

    model, redaction = ScriptedModel([call("pay"), "done"]), hooks.redact(f"secret of {owner}")
    return Agent(name, model=model, tools=[pay], hooks=[redaction], durable=True)


async def test_a_worker_asks_agent_for(client, task_queue):
    store = MemoryStore()
    async with Runtime(store=store) as caller, Runtime(agent_for=billing, store=store) as host:
        queue = RunQueue(client, caller, task_queue=task_queue)
        first, second = [await queue.start(billing("billing", o), "Pay", owner=o) for o in "ab"]
        async with RunQueue(client, host, task_queue=task_queue).worker(build_id="test"):
            (pending,) = (await queue.wait(first)).pending
            no = Decline(pending.id, by="sam", reason="secret of a")
            await queue.resume(first, no, owner="a")
            (pending,) = (await queue.wait(second)).pending
            await queue.resume(second, Approve(pending.id, by="sam"), owner="b")
            await result(client, first), await result(client, second)
    assert marks() == {"paid by b": 1}
    history = await client.get_workflow_handle(first).fetch_history()
    kept = b"".join(event.SerializeToString() for event in history.events)
    assert b"[redacted" in kept and b"secret of a" not in kept


async def test_another_owners_agent_of_that_name_will_not_do(client, task_queue):
    store = MemoryStore()
    async with Runtime(store=store) as earlier:
        paused = await earlier.run(billing("billing", "a"), "Pay", owner="a")
    async with Runtime(store=store) as runtime:
        queue = RunQueue(client, runtime, task_queue=task_queue)
        await queue.start(billing("billing", "b"), "Pay", owner="b")
        with pytest.raises(NotResumable, match="agent_for") as refusal:
            await queue.resume(paused.run_id, Approve(paused.pending[0].id, by="sam"), owner="a")
    assert refusal.value.why == "incompatible"
