"""Stored conversations and erasure, for runs in a Temporal queue."""
# ruff: noqa: F811

import pytest
from temporalio.client import WorkflowFailureError

from checkrein import Agent, ConversationBusy, Runtime, UnknownRun
from checkrein.testing import ScriptedModel
from checkrein_adapters.temporal import RunQueue
from support.databases import open_store, postgres_url  # noqa: F401
from support.queued import (  # noqa: F401
    agent,
    anyio_backend,
    client,
    marks,
    prompt,
    result,
    task_queue,
    until,
)

pytestmark = pytest.mark.anyio


def recite(request):
    return " | ".join(m.content for m in request.messages if m.role == "user" and not m.notice)


talker = Agent("talker", model=ScriptedModel(recite), durable=True)


async def test_queued_turns_build_on_each_other(client, task_queue, postgres_url):
    async with (
        Runtime(store=open_store(postgres_url)) as front,
        Runtime([talker], store=open_store(postgres_url)) as back,
    ):
        queue, chat = RunQueue(client, front, task_queue=task_queue), {"conversation": "7"}
        first = await queue.start(talker, "one", **chat)
        with pytest.raises(ConversationBusy, match=first):
            await queue.start(talker, "too soon", **chat)
        with pytest.raises(PermissionError):
            await queue.start(talker, "not mine", requester="eve", private=True, **chat)
        async with RunQueue(client, back, task_queue=task_queue).worker():
            await result(client, first)
            second = await queue.start(talker, "two", **chat)
            await result(client, second)
        assert (await queue.wait(second)).output == "one | two"
        assert (await front.messages("7"))[-1].content == "one | two"


async def ending(client, run_id):
    try:
        return (await result(client, run_id))["reason"]
    except WorkflowFailureError as failure:
        assert "erased" in failure.cause.cause.message
        return "erased"


async def test_the_workflows_of_erased_runs_end(client, task_queue, postgres_url):
    async with (
        Runtime([agent], store=open_store(postgres_url)) as front,
        Runtime([agent], store=open_store(postgres_url)) as back,
    ):
        queue = RunQueue(client, front, task_queue=task_queue)
        async with RunQueue(client, back, task_queue=task_queue).worker(max_running=1):
            paused = await queue.start(agent, prompt("sms"), owner="ann", conversation="7")
            await queue.wait(paused)
            running = await queue.start(agent, prompt("wait pay"), owner="ann")
            await until(marks)
            queued = await queue.start(agent, prompt("wait pay"), owner="ann")
            assert (await front.erase("ann", by="desk")).runs == 3
            for run_id in paused, running, queued:
                assert await ending(client, run_id) in ("erased", "cancelled")
                with pytest.raises(UnknownRun):
                    await queue.wait(run_id)
        assert not any(mark.startswith(("paid", "sms")) for mark in marks())
        assert await front.store.runs() == []
