"""Halts, and people who decide at once, for runs in a Temporal queue."""
# ruff: noqa: F811

import anyio
import pytest

from checkrein import Approve, Halted, Runtime
from checkrein.testing import call
from checkrein_adapters.temporal import RunQueue
from support import make, probe
from support.databases import open_store, postgres_url  # noqa: F401
from support.queued import anyio_backend, client, result, task_queue  # noqa: F401

pytestmark = pytest.mark.anyio


async def test_a_halt_ends_queued_runs_and_keeps_a_paused_one_from_every_decision(
    client, task_queue, postgres_url
):
    pay = probe("pay", effect=True, approval=True)
    agent = make([[call("pay", n=n) for n in range(3)], "done"], pay, durable=True)
    async with Runtime([agent], store=open_store(postgres_url)) as runtime:
        queue = RunQueue(client, runtime, task_queue=task_queue)
        queued = await queue.start(agent, "go")
        await runtime.lift((await runtime.halt(agent="test", by="sam")).id, by="sam")
        async with queue.worker():
            assert (await result(client, queued))["reason"] == "cancelled"
            run_id = await queue.start(agent, "go")
            approvals = [Approve(each.id, by="kim") for each in (await queue.wait(run_id)).pending]
            halt = await runtime.halt(agent="test", by="sam", reason="confidential")
            with pytest.raises(Halted):
                await queue.start(agent, "go")
            with pytest.raises(Halted):
                await queue.resume(run_id, approvals[0])
            handle = client.get_workflow_handle(run_id)
            sent = [{"type": "approve", "call_id": approvals[0].call_id, "by": "eve"}]
            verdict = await handle.execute_update("decide", sent)
            assert verdict == {"refused": "halted", "message": halt.id}
            await runtime.lift(halt.id, by="sam")
            assert len((await queue.wait(run_id)).pending) == 3

            async def decide(approval, after):
                await anyio.sleep(after)
                await queue.resume(run_id, approval)

            async with anyio.create_task_group() as group:
                for place, approval in enumerate(approvals):
                    group.start_soon(decide, approval, place * 0.02)
            assert (await result(client, run_id))["reason"] == "completed"
    assert pay.done == [0, 1, 2]
