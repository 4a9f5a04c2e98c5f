"""Runs through a real Temporal server, with workers in this process.

To save a history for a new, unreleased workflow version, delete its fixture and run these tests.
"""
# ruff: noqa: F811

import asyncio
from contextlib import asynccontextmanager
from pathlib import Path

import anyio
import pytest
from temporalio import activity
from temporalio.client import (
    Client,
    WorkflowFailureError,
    WorkflowHistory,
    WorkflowUpdateFailedError,
)
from temporalio.service import RPCError
from temporalio.worker import ActivityInboundInterceptor, Interceptor, Replayer

from checkrein import Approve, Budget, Decline, NotResumable, RunExists, Runtime, events
from checkrein.stores import MemoryStore
from checkrein_adapters.temporal import RunQueue
from checkrein_adapters.temporal._workflow import RunWorkflow
from support.databases import open_store, postgres_url  # noqa: F401
from support.paths import TESTS
from support.queued import (  # noqa: F401
    PHONE,
    agent,
    anyio_backend,
    client,
    manager,
    marks,
    plain,
    prompt,
    result,
    task_queue,
    twice,
    until,
)

pytestmark = pytest.mark.anyio
HISTORY = TESTS / "fixtures" / "workflow-1.json"
CHIEF = {"by": "sam", "roles": ["chief"]}


@pytest.fixture
def connected(client, task_queue, postgres_url):
    @asynccontextmanager
    async def connect(**options):
        async with Runtime(
            [agent, manager, twice], store=open_store(postgres_url), **options
        ) as runtime:
            yield runtime, RunQueue(client, runtime, task_queue=task_queue)

    return connect


@pytest.fixture
def working(connected):
    @asynccontextmanager
    async def work(*, approval_timeout=3600, **options):
        async with (
            connected(approval_timeout=approval_timeout) as (_, queue),
            queue.worker(build_id="test", **options),
        ):
            yield

    return work


async def paused(queue, tools="sms", **options):
    run_id = await queue.start(agent, prompt(tools), **options)
    (pending,) = (await queue.wait(run_id)).pending
    return run_id, pending.id


def holding():
    return [mark.split()[1] for mark in marks() if mark.startswith("go ")]


async def refusal(decision):
    with pytest.raises(NotResumable) as caught:
        await decision
    return caught.value.why


async def test_a_run_is_decided_by_updates_and_its_text_stays_out_of_the_history(
    client, connected, working
):
    async with connected() as (runtime, queue), working():
        run_id, first = await paused(queue, "pay sms sms", owner="ada")
        for decision, owner, why in [
            (Approve("other", **CHIEF), "ada", "wrong_call"),
            (Approve(first, by="kim"), "ada", "not_allowed"),
            (Approve(first, **CHIEF), "bob", "wrong_owner"),
        ]:
            assert await refusal(queue.resume(run_id, decision, owner=owner)) == why
        for arguments in {"to": [PHONE]}, {PHONE: 1}:
            with pytest.raises(ValueError, match="text that the agent redacts"):
                await queue.resume(
                    run_id, Approve(first, arguments=arguments, **CHIEF), owner="ada"
                )
        assert marks() == {f"paid {run_id}": 1}

        await queue.resume(run_id, Approve(first, arguments={"to": "desk"}, **CHIEF), owner="ada")
        (second,) = (await queue.wait(run_id)).pending
        assert (
            await refusal(queue.resume(run_id, Approve(first, **CHIEF), owner="ada")) == "claimed"
        )
        await queue.resume(run_id, Decline(second.id, reason=f"not {PHONE}", **CHIEF), owner="ada")

        assert await result(client, run_id) == {"reason": "escalated_to_person", "limit": None}
        assert (await queue.wait(run_id)).detail == "sam declined sms: not [redacted]"
        assert await refusal(queue.resume(run_id, Approve(first, **CHIEF), owner="ada")) == "ended"
        assert (await runtime.store.verify()).problems == []
    assert marks() == {f"paid {run_id}": 1, f"sms {run_id} desk": 1}

    history = await client.get_workflow_handle(run_id).fetch_history()
    kept = b"".join(event.SerializeToString() for event in history.events)
    assert b"not [redacted]" in kept
    assert b"confidential" not in kept and b"555 0147" not in kept
    if not HISTORY.exists():
        HISTORY.write_text(history.to_json())
        pytest.fail(f"{HISTORY.name} was missing, and has been written")


@pytest.mark.long
async def test_a_saved_history_replays():
    history = WorkflowHistory.from_json("saved", HISTORY.read_text())
    assert (
        sum(
            e.HasField("workflow_execution_update_completed_event_attributes")
            for e in history.events
        )
        == 5
    )
    await Replayer(workflows=[RunWorkflow]).replay_workflow(history)


async def test_a_pause_holds_no_worker_and_one_racing_approval_wins(client, connected, working):
    async with connected() as (_, queue), working(max_running=1):
        run_id, call_id = await paused(queue, "sms wait")
        other = await queue.start(agent, prompt("pay"), budget=Budget(turns=1))
        assert await result(client, other) == {"reason": "budget_exhausted", "limit": "turns"}

        clicks = [queue.resume(run_id, Approve(call_id, **CHIEF)) for _ in range(3)]
        answers = await asyncio.gather(*clicks, return_exceptions=True)
        assert sorted(getattr(a, "why", "won") for a in answers) == ["claimed", "claimed", "won"]
        Path("go").touch()  # so all three were answered while the run was still going
        assert (await queue.wait(run_id)).output == "a confidential answer"
        assert (await result(client, run_id))["reason"] == "completed"
    assert marks()[f"sms {run_id} {PHONE}"] == 1


async def test_cancelling_a_workflow_cancels_its_run_in_any_state(client, connected, working):
    async with connected() as (runtime, queue), working(max_running=1):
        waiting, _ = await paused(queue)
        running = await queue.start(agent, prompt("wait pay"))
        await until(holding)
        queued = await queue.start(agent, prompt("pay"))
        assert await runtime.recover() == []
        for run_id in queued, waiting, running:
            handle = client.get_workflow_handle(run_id)
            await handle.cancel()
            assert (await result(client, run_id))["reason"] == "cancelled"
            trace = (await queue.wait(run_id)).trace
            assert [e.by for e in trace if isinstance(e, events.CancelRequested)] == ["temporal"]
            await Replayer(workflows=[RunWorkflow]).replay_workflow(await handle.fetch_history())
    assert len(marks()) == 1


async def test_a_workflow_ends_when_its_run_is_settled_elsewhere(client, connected, working):
    async with connected() as (runtime, queue):
        early = await queue.start(agent, prompt("pay"))
        await queue.cancel(early, by="kim")  # with no worker yet
        async with working():
            (decided, call_id), (cancelled, _) = await paused(queue), await paused(queue)
            await runtime.resume(decided, Approve(call_id, **CHIEF))
            await runtime.cancel(cancelled)
            found = [(await result(client, each))["reason"] for each in (early, decided, cancelled)]
        await queue.cancel(decided)
    assert found == ["cancelled", "completed", "cancelled"]
    assert marks() == {f"sms {decided} {PHONE}": 1}


async def test_a_wait_for_approval_ends_at_expiry(client, connected, working):
    async with connected() as (_, queue):
        async with working(approval_timeout=1):
            run_id, call_id = await paused(queue)
        async with working():
            assert (await result(client, run_id))["reason"] == "escalated_to_person"
        assert await refusal(queue.resume(run_id, Approve(call_id, **CHIEF))) == "expired"
    assert not marks()


class FailsAfterDeciding(Interceptor):
    """As a worker that is lost once the store has a decision, and before Temporal hears."""

    attempts = 0

    def intercept_activity(self, next):
        outer = self

        class Inbound(ActivityInboundInterceptor):
            async def execute_activity(self, input):
                report = await super().execute_activity(input)
                if input.args[0].decisions:
                    outer.attempts = activity.info().attempt
                    if outer.attempts == 1:
                        raise OSError("lost")
                return report

        return Inbound(next)


async def test_a_repeated_job_does_not_refuse_its_own_decision(
    client, connected, working, monkeypatch
):
    async def lost(*_):
        pass

    monkeypatch.setattr("temporalio.client.WorkflowHandle.signal", lost)
    async with connected() as (_, queue), working(interceptors=[fault := FailsAfterDeciding()]):
        run_id, call_id = await paused(queue)
        await queue.resume(run_id, Approve(call_id, **CHIEF))
        assert (await result(client, run_id))["reason"] == "completed"
    assert (fault.attempts, marks()) == (2, {f"sms {run_id} {PHONE}": 1})


async def test_a_long_history_is_left_behind(client, connected, working, monkeypatch):
    answers = iter([True])
    suggested = "temporalio.workflow.Info.is_continue_as_new_suggested"
    monkeypatch.setattr(suggested, lambda _: next(answers, False))
    async with connected() as (_, queue), working():
        run_id, call_id = await paused(queue)
        handle = client.get_workflow_handle(run_id)
        while (info := (await handle.describe()).raw_info).first_run_id == info.execution.run_id:
            await anyio.sleep(0.05)
        await queue.resume(run_id, Approve(call_id, **CHIEF))
        assert (await result(client, run_id))["reason"] == "completed"


async def test_bad_input_is_refused_and_nothing_is_lost(client, connected, working, task_queue):
    async with connected() as (runtime, queue), working():
        with pytest.raises(ValueError, match="durable=True"):
            await queue.start(plain, "go")
        run_id, call_id = await paused(queue, run_id=task_queue)
        with pytest.raises(RunExists):
            await queue.start(agent, "go", run_id=run_id)
        handle = client.get_workflow_handle(run_id)
        for bad in [], [{"type": "approve", "call_id": call_id, "by": " "}], [{}], "yes":
            with pytest.raises(WorkflowUpdateFailedError):
                await handle.execute_update("decide", bad)
        with pytest.raises(ValueError, match="the limit is 200000"):
            await queue.resume(run_id, Decline(call_id, reason="x" * 200_000, **CHIEF))
        assert await refusal(queue.resume("absent", Approve(call_id, **CHIEF))) == "unknown"
        yes = [{"type": "approve", "call_id": call_id, **CHIEF}]
        assert (await handle.execute_update("decide", yes))["refused"] is None
        assert (await result(client, run_id))["reason"] == "completed"

        async with Runtime(store=MemoryStore()) as elsewhere:
            astray = await RunQueue(client, elsewhere, task_queue=task_queue).start(agent, "go")
        with pytest.raises(WorkflowFailureError) as caught:
            await result(client, astray)
        assert "is in another store" in str(caught.value.cause.cause)

        nowhere = Client(client.service_client, namespace="absent")
        with pytest.raises(RPCError, match="absent"):
            await RunQueue(nowhere, runtime).start(agent, "go", run_id="refused")
        assert (await queue.wait("refused")).reason == "cancelled"


async def test_a_call_that_is_asked_about_again_can_be_decided_again(client, connected, working):
    async with connected() as (_, queue), working():
        run_id, call_id = await paused(queue)
        await queue.resume(run_id, Approve(call_id, arguments={"wrong": 1}, **CHIEF))
        (again,) = (await queue.wait(run_id)).pending
        await queue.resume(run_id, Approve(again.id, **CHIEF))
        assert (await result(client, run_id))["reason"] == "completed"
    assert marks() == {f"sms {run_id} {PHONE}": 1}


async def test_the_calls_of_one_reply_are_decided_together_or_in_turn(client, connected, working):
    async with connected() as (_, queue), working():
        for groups, reason in [
            ([[Approve], [Approve]], "completed"),
            ([[Decline, Approve]], "escalated_to_person"),
            ([[Approve], [Decline]], "escalated_to_person"),
        ]:
            run_id = await queue.start(twice, "Go")
            for kinds in groups:
                pending = (await queue.wait(run_id)).pending
                pairs = zip(kinds, pending, strict=False)
                await queue.resume(run_id, *(kind(each.id, **CHIEF) for kind, each in pairs))
            assert (await result(client, run_id))["reason"] == reason


async def test_a_sub_agent_is_approved_and_changes_workers_without_repeating_an_effect(
    client, connected, working
):
    async with connected() as (_, queue):
        async with working():
            run_id = await queue.start(manager, prompt("pay sms wait"))
            (pending,) = (await queue.wait(run_id)).pending
            assert pending.path == ("clerk",)
            assert (
                await refusal(queue.resume(run_id, Approve(pending.id, by="kim"))) == "not_allowed"
            )
            with pytest.raises(ValueError, match="text that the agent redacts"):
                await queue.resume(run_id, Approve(pending.id, arguments={"to": PHONE}, **CHIEF))
            await queue.resume(run_id, Approve(pending.id, **CHIEF))
            await until(holding)
        Path("go").touch()
        async with working():
            assert (await result(client, run_id))["reason"] == "completed"
    assert [marks()[f"paid {run_id}"], marks()[f"sms {run_id} {PHONE}"]] == [1, 1]
    history = await client.get_workflow_handle(run_id).fetch_history()
    kept = b"".join(event.SerializeToString() for event in history.events)
    assert b"confidential" not in kept and b"555 0147" not in kept


async def test_a_cancel_keeps_its_author_while_the_runs_host_is_silent(
    client, connected, working, task_queue
):
    async with connected() as (runtime, queue):
        run_id = await queue.start(agent, prompt("pay"))
        await runtime.store.renew("silent", 600)
        await runtime.store.claim(
            run_id, (await runtime.store.load(run_id)).record.revision, "silent"
        )
        await queue.cancel(run_id, by="kim", reason="enough")
        async with working():
            handle = client.get_workflow_handle(run_id)
            while not any(
                [
                    e.HasField("marker_recorded_event_attributes")
                    async for e in handle.fetch_history_events()
                ]
            ):
                await anyio.sleep(0.05)
            await runtime.store.renew("silent", 0)
            assert (await result(client, run_id))["reason"] == "cancelled"
        assert (await queue.wait(run_id)).detail == "Cancelled by kim: enough"
