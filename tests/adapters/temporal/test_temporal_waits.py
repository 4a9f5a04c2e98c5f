"""Answers and timers for runs in a Temporal queue."""
# ruff: noqa: F811

import pytest
from temporalio.worker import Replayer

from checkrein import Agent, Answer, Approve, Context, NotResumable, Runtime, Wait, tool
from checkrein.testing import ScriptedModel, call
from checkrein_adapters.temporal import RunQueue
from checkrein_adapters.temporal._workflow import RunWorkflow
from support.databases import open_store, postgres_url  # noqa: F401
from support.queued import anyio_backend, client, result, task_queue  # noqa: F401

pytestmark = pytest.mark.anyio


async def ask(seconds: float | None = None) -> Wait:
    return Wait("a confidential question", seconds)


async def where(ctx: Context) -> str:
    return f"on {ctx.deps}"


def script(request):
    steps = [
        [call("ask"), call("gated")],
        call("ask"),
        call("where"),
        call("ask", seconds=0.5),
        call("where"),
    ]
    said = " | ".join(m.content for m in request.messages if m.role == "tool")
    return [*steps, said][request.turn - 1]


tools = [ask, where, tool(where, name="gated", approval=True)]
agent = Agent("asker", model=ScriptedModel(script), tools=tools, durable=True, loop_guard=None)


async def test_a_worker_goes_on_after_answers_and_a_timer_and_temporal_sees_no_answer(
    client, task_queue, postgres_url
):
    async with (
        Runtime([agent], store=open_store(postgres_url)) as front,
        Runtime([agent], store=open_store(postgres_url)) as back,
        RunQueue(client, back, task_queue=task_queue).worker(deps="a worker"),
    ):
        queue = RunQueue(client, front, task_queue=task_queue)
        run_id = await queue.start(agent, "go", owner="ann")
        asked, gated = (await queue.wait(run_id)).pending
        first = Answer(asked.id, "confidential one", by="ann")
        with pytest.raises(NotResumable, match="owner"):
            await queue.resume(run_id, first, owner="eve")
        await queue.resume(run_id, first, Approve(gated.id, by="sam"), owner="ann")
        paused = await queue.wait(run_id)
        assert paused.reason == "awaiting_input"
        with pytest.raises(NotResumable, match="not pending"):
            await queue.resume(run_id, first, owner="ann")
        await queue.resume(
            run_id, Answer(paused.pending[0].id, "confidential two", by="ann"), owner="ann"
        )
        assert (await result(client, run_id))["reason"] == "completed"
        assert (await queue.wait(run_id)).output.split(" | ") == [
            "confidential one",
            "on a worker",
            "confidential two",
            "on a worker",
            "The time is up, and no answer came.",
            "on a worker",
        ]
    history = await client.get_workflow_handle(run_id).fetch_history()
    kept = b"".join(event.SerializeToString() for event in history.events)
    assert (b"answered" in kept, b"confidential" in kept) == (True, False)
    await Replayer(workflows=[RunWorkflow]).replay_workflow(history)
