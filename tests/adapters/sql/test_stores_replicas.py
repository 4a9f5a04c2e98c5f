"""Hosts that share a store: messages, prompt news and spend accounts."""
# ruff: noqa: F811

import math
import os
from contextlib import ExitStack, aclosing, asynccontextmanager

import anyio
import pytest

from checkrein import Agent, NotRunning, Overloaded, Runtime, UnknownRun, hooks, tool
from checkrein._vocabulary import limits as core_limits
from checkrein.stores import MemoryStore, RunRecord, StoreError, TellRequest, Write
from checkrein.testing import ScriptedModel, call
from checkrein_adapters._sql import limits
from support.databases import (  # noqa: F401
    SERVER,
    connect,
    new_schema,
    open_store,
    postgres_url,
    sql,
    store_address,
)

pytestmark = pytest.mark.anyio
PHONE = "+27 82 555 0147"


class Waiting:
    """An agent whose one tool call lasts until `go` is set."""

    def __init__(self, **options):
        self.began, self.go = anyio.Event(), anyio.Event()

        async def wait() -> str:
            self.began.set()
            await self.go.wait()
            return "over"

        model = ScriptedModel([call("wait"), "done"])
        self.agent = Agent("waiting", model=model, tools=[wait], **options)

    @asynccontextmanager
    async def running(self, store):
        async with Runtime(store=store) as holder:
            run = await holder.start(self.agent, "go", run_id="run")
            await self.began.wait()
            yield run

    async def told(self, run):
        self.go.set()
        messages = (await run.wait()).messages
        return [m.content for m in messages if m.content.startswith("note")]


def new(run_id, revision=1):
    return Write(run_id, "host", 1, RunRecord(run_id, revision, "running", "agent", None, 1, 1))


async def test_messages_from_another_host_arrive_once_in_order_and_redacted(store_address):
    waiting, store = Waiting(hooks=[hooks.redact(r"\+27[\d ]{11,12}")]), open_store(store_address)
    sent, request_tell = [], store.request_tell
    store.request_tell = lambda request: sent.append(request.text) or request_tell(request)
    async with waiting.running(open_store(store_address)) as run:
        async with Runtime(store=store) as stranger:
            with pytest.raises(NotRunning, match="needs a runtime that has the agent"):
                await stranger.tell("run", f"note {PHONE}")
        async with Runtime([waiting.agent], store=store) as other:
            for text in "note 1", f"note {PHONE}", "note 1":
                await other.tell("run", text)
            assert await waiting.told(run) == sent == ["note 1", "note [redacted]", "note 1"]
            with pytest.raises(NotRunning, match="has ended"):
                await other.tell("run", "late")
            with pytest.raises(UnknownRun):
                await other.tell("absent", "note")
    assert sql(store_address, "SELECT DISTINCT text FROM checkrein_tells") == [("",)]


@pytest.mark.virtual_time
async def test_a_message_is_refused_by_a_run_that_is_paused_or_full():
    @tool(approval=True)
    async def gated() -> str:
        return "done"

    waiting, store = Waiting(), MemoryStore()
    async with waiting.running(store) as run, Runtime(store=store) as other:
        paused = await other.run(
            Agent("a", model=ScriptedModel([call("gated")]), tools=[gated]), "go"
        )
        with pytest.raises(NotRunning, match="has paused"):
            await other.tell(paused.run_id, "note")
        began = anyio.current_time()
        for _ in range(100):
            await other.tell("run", "note")
        assert anyio.current_time() - began < 0.1  # none waited for a poll
        with pytest.raises(Overloaded):
            await other.tell("run", "note")
        assert len(await waiting.told(run)) == 100


@pytest.mark.virtual_time
async def test_a_message_is_refused_if_the_run_stops_before_it_hears():
    class Late(MemoryStore):
        async def request_tell(self, request):
            left = await super().request_tell(request)
            run.cancel()
            return left

    async with Waiting().running(store := Late()) as run, Runtime(store=store) as other:
        with pytest.raises(NotRunning, match="stopped before it heard"):
            await other.tell("run", "note")


@pytest.mark.virtual_time
@pytest.mark.parametrize("failures", [3, math.inf])
async def test_a_message_whose_answer_is_lost_is_not_delivered_again(failures):
    class Forgetful(MemoryStore):
        failed = 0

        async def answer_tell(self, key, answer=None):
            if answer == "heard" and self.failed < failures:
                self.failed += 1
                raise StoreError("lost")
            return await super().answer_tell(key, answer)

    waiting, store = Waiting(), Forgetful()
    async with waiting.running(store) as run, Runtime(store=store) as other:
        if failures == 3:
            await other.tell("run", "note")
        else:
            with pytest.raises(StoreError, match="within 10 seconds, so it is unknown"):
                await other.tell("run", "note")
        assert await store.tells((await store.load("run")).host) == []
        assert (await waiting.told(run), store.failed >= 3) == (["note"], True)


async def test_a_message_that_nobody_answers_is_deleted(store_address, monkeypatch):
    async with aclosing(open_store(store_address)) as store:
        await store.write([new("run")])
        await store.request_tell(TellRequest("key", "run", 1, "note"))
        await store.renew("other", 1)
        assert len(await store.tells("host")) == 1
        monkeypatch.setattr(limits, "TELL_SECONDS", -1.0)
        await store.renew("other", 1)
        assert await store.tells("host") == []


@pytest.fixture
def no_polling(monkeypatch):
    monkeypatch.setattr(limits, "NEWS_SECONDS", 1000)
    monkeypatch.setattr(core_limits, "POLL_SECONDS", 1000)


async def quiet(wait):
    """Wait until the wake-ups are over that come as listening begins."""
    while True:
        with anyio.move_on_after(limits.DEAF_SECONDS + 0.1) as scope:
            await wait()
        if scope.cancelled_caught:
            return


async def test_a_cancel_is_heard_without_polling(postgres_url, no_polling):
    store = open_store(postgres_url)
    async with Waiting().running(store) as run, Runtime(store=open_store(postgres_url)) as other:
        with store.news("nothing") as wait:
            await quiet(wait)
        await other.cancel("run", by="kim")
        with anyio.fail_after(30):
            assert (await run.wait()).reason == "cancelled"


async def test_a_thousand_waiters_share_one_connection_that_is_replaced(postgres_url, no_polling):
    listening = """SELECT pid FROM pg_stat_activity WHERE query LIKE 'LISTEN%'
        AND application_name = current_setting('application_name')"""
    run_ids = [f"run{number}" for number in range(1000)]
    async with (
        aclosing(open_store(postgres_url)) as store,
        aclosing(open_store(postgres_url)) as other,
    ):
        with ExitStack() as stack, anyio.fail_after(60):
            waits = [stack.enter_context(store.news(run_id)) for run_id in run_ids]
            for revision in 1, 2:
                async with anyio.create_task_group() as group:
                    for wait in waits:
                        group.start_soon(quiet, wait)
                await other.write([new(run_id, revision) for run_id in run_ids])
                for wait in waits:
                    await wait()
                ((process,),) = sql(postgres_url, listening)
                sql(postgres_url, "SELECT pg_terminate_backend(?, 10000)", process)


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_a_commit_sends_one_notification_with_no_text_and_to_its_own_schema(postgres_url):
    with new_schema(os.environ[SERVER]) as other_url, connect(postgres_url) as connection:
        async with (
            aclosing(open_store(postgres_url)) as store,
            aclosing(open_store(other_url)) as other,
        ):
            connection.execute(f"LISTEN checkrein_{(await store.head()).split(':')[1]}")
            await other.write([new("elsewhere")])
            await store.write([new(f"private{number}") for number in range(300)])
            (note,) = connection.notifies(timeout=30, stop_after=1)
    assert len(note.payload.split()) == 300
    assert "private" not in note.payload


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_accounts_refuse_bad_amounts_and_outlast_pruning(store_address):
    async with aclosing(open_store(store_address)) as database:
        for store in database, MemoryStore():
            await store.reserve("account", "key", 1, math.inf, math.inf)
            for bad in -1, math.nan, math.inf:
                with pytest.raises(ValueError, match="finite"):
                    await store.reserve("account", "other", bad, 1, 1)
                with pytest.raises(ValueError, match="finite"):
                    await store.charge("account", "key", bad)
            await store.charge("account", "key", 0.5)
        await database.prune(before=1e10)
        assert (await database.reserve("account", "", 0, 1, 1)).spent == 0.5
