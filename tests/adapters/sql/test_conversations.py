"""Conversations in a database: between hosts, under `verify` and `prune`, and erased."""

import json
import random
import time
from contextlib import aclosing

import anyio
import pytest

from checkrein import Agent, ConversationBusy, Image, Runtime, SpendLimit
from checkrein.models import Price
from checkrein.stores import StoreUnavailable
from checkrein.testing import ScriptedModel, call
from support import approve_all, make, probe
from support.databases import (  # noqa: F401
    everything,
    is_postgres,
    open_store,
    postgres_url,
    sql,
    store_address,
)

pytestmark = pytest.mark.anyio
KEY = "sixteen bytes or more"


@pytest.fixture
async def store(store_address):  # noqa: F811
    async with aclosing(open_store(store_address, key=KEY)) as opened:
        opened.address = store_address
        yield opened


def paying(**options):
    def script(request):
        return "ok" if request.messages[-1].role == "tool" else call("pay")

    return make(script, probe("pay", approval=True), **options)


async def test_a_conversation_goes_on_across_hosts_and_pauses(store):
    agent, other = paying(durable=True), open_store(store.address, key=KEY)
    async with Runtime([agent], store=store) as one, Runtime([agent], store=other) as two:
        for first, second in (one, two), (two, one):
            paused = await first.run(agent, "pay", conversation="c", owner="ann")
            with pytest.raises(ConversationBusy, match=paused.run_id):
                await second.start(agent, "pay", conversation="c", owner="ann")
            assert (await store.verify()).problems == []
            outcome = await approve_all(second, paused, owner="ann")
        assert await one.messages("c", owner="ann") == outcome.messages
    assert sum(message.role == "tool" for message in outcome.messages) == 2
    assert (await store.verify()).problems == []


async def test_pruning_takes_a_conversation_once_it_has_been_idle(store):
    async with Runtime(store=store) as runtime:
        for name in "old", "active", "paused":
            await runtime.run(make(["ok"]), f"first of {name}", conversation=name)
        await runtime.run(paying(), "pay", conversation="paused")
        before = time.time()
        await anyio.sleep(0.01)
        await runtime.run(make(["ok", "ok"]), "second", conversation="active")
        head = await store.head()
        assert await store.prune(before) == 3
        kept = [bool(await runtime.messages(name)) for name in ("old", "active", "paused")]
    assert kept == [False, True, True]
    assert b"first of old" not in everything(store.address)
    assert (await store.verify(head)).problems == []


@pytest.mark.parametrize(
    "change",
    [
        "UPDATE checkrein_parts SET data = data || data WHERE name = 'messages/0'",
        "DELETE FROM checkrein_parts WHERE name = 'messages/1'",
        "DELETE FROM checkrein_conversations",
        "UPDATE checkrein_conversations SET owner = 'bob'",
        "UPDATE checkrein_conversations SET requesters = '[\"kim\"]'",
        "UPDATE checkrein_conversations SET updated_at = 1",
        "UPDATE checkrein_conversations SET is_busy = 1",
    ],
)
async def test_verify_finds_an_edited_conversation(store, change):
    async with Runtime(store=store) as runtime:
        await runtime.run(make(["ok"]), "go", conversation="c", owner="ann", requester="sam")
    sql(store.address, change)
    await store.prune(before=2)
    assert "conversation" in (await store.verify()).problems[0]


async def test_a_damaged_conversation_is_refused_and_left_as_it_is(store):
    async with Runtime(store=store) as runtime:
        await runtime.run(make(["ok"]), "go", conversation="c")
        for head, why in (b'{"version":9}', "format version 9"), (b"{", "damaged"):
            sql(store.address, "UPDATE checkrein_parts SET data = ? WHERE name = 'head'", head)
            with pytest.raises(ValueError, match=f"Conversation 'c' cannot be read.*{why}"):
                await runtime.start(make(["ok"]), "go", conversation="c")
    assert len(await store.runs()) == 1


@pytest.mark.parametrize("is_tenant", [True, False], ids=["a tenant", "a person"])
@pytest.mark.long
async def test_none_of_the_erased_text_is_left(store, is_tenant):
    """Rows of many sizes, between those of others, so that SQLite moves them between pages."""
    chance, limit = random.Random(1), SpendLimit(1_000)

    async def use(runtime, mark, number):
        text = f"{mark} " * chance.randrange(1, 300)
        pay = probe("pay", effect=True, key=lambda _: f"{mark}{number}", returns=text)
        gate = probe("gate", approval=True)
        steps = call("pay"), call("gate") if number % 5 == 0 else text
        agent = Agent(
            "test",
            model=ScriptedModel(lambda request: steps[request.turn - 1], price=Price(1, 1)),
            tools=[pay, gate],
            durable=True,
            spend_limit=limit,
        )
        await runtime.run(
            agent,
            text,
            images=[Image(b"\x89PNG\r\n\x1a\n" + text.encode())],
            owner=f"{mark}-corp" if is_tenant else "corp",
            requester=f"{mark}-person",
            reference=f"{mark}-ticket",
            run_id=f"{mark}-{number}",
            conversation=f"{mark}-chat-{(number + 4) // 5}",
        )

    async with Runtime(store=store) as runtime:
        for number in range(1, 41):
            for mark in "forgetme", "keepme":
                await use(runtime, mark, number)
        head = await store.head()
        assert b"forgetme" in everything(store.address)
        subject = ("forgetme-corp", None) if is_tenant else ("corp", "forgetme-person")
        erased = await runtime.erase(*subject, by="dpo")
        left = everything(store.address)
    assert (erased.runs, erased.conversations) == (40, 8)
    assert (left.count(b"forgetme"), b"keepme" in left) == (0, True)
    found = await store.verify(head)
    assert (found.problems, found.runs) == ([], 40)
    ((body,),) = sql(store.address, "SELECT body FROM checkrein_ledger WHERE kind = 'erasure'")
    assert json.loads(bytes(body))["by"] == "dpo"


async def test_the_record_of_an_erasure_is_pruned_in_its_time_and_the_fence_stays(store):
    async with Runtime(store=store) as runtime:
        await runtime.run(make(["ok"]), "go", owner="ann", run_id="once")
        await runtime.erase("ann", by="dpo")
        for before, records in (1, 1), (time.time() + 1, 0):
            await store.prune(before)
            found = await store.verify()
            assert (found.problems, found.records) == ([], records)
        with pytest.raises(ValueError, match="'once', which is erased"):
            await runtime.start(make(["ok"]), "go", run_id="once")


async def test_an_erasure_that_fails_at_its_end_leaves_its_report_to_the_next(store, monkeypatch):
    def fail(*_):
        raise StoreUnavailable("down")

    pay = probe("pay", effect=True, raises=OSError("lost"))
    async with Runtime(store=store) as runtime:
        await runtime.run(make([call("pay", n=2)], pay), "go", owner="ann")
        with monkeypatch.context() as patch, pytest.raises(StoreUnavailable):
            patch.setattr("checkrein_adapters._sql.pruning.left_with_text", fail)
            await runtime.erase("ann", by="dpo")
        second, third = [await runtime.erase("ann", by="dpo") for _ in range(2)]
    assert (second.runs, [effect.arguments for effect in second.unknown]) == (1, ['{"n":2}'])
    assert (third.runs, third.unknown) == (0, [])
