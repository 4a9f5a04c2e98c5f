"""Stored conversations: what a run begins with, what it adds, and who may write."""

from contextlib import suppress

import anyio
import pytest

from checkrein import (
    Agent,
    Approve,
    Budget,
    ConversationBusy,
    Image,
    Message,
    RunExists,
    Runtime,
    Store,
    hooks,
)
from checkrein.stores import MemoryStore, StoreError, StoreUnavailable
from checkrein.testing import call
from support import VIRTUAL, Recording, SlowStore, approve_all, make, probe
from support.dying import Link, dying

pytestmark = VIRTUAL
PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(256)) * 400
stores = pytest.mark.parametrize("new_store", [lambda: None, MemoryStore], ids=["own", "shared"])


def chat(*tools, **options):
    """It calls the tool that a prompt names, and otherwise says "ok"."""

    def script(request):
        last = [message for message in request.messages if not message.notice][-1]
        is_tool = last.role == "user" and last.content in [tool.name for tool in tools]
        return call(last.content) if is_tool else "ok"

    return make(script, *tools, **options)


def said(messages):
    return [m.content or m.calls[0].tool for m in messages if not m.notice]


class Counting(MemoryStore):
    parts = MemoryStore.parts
    sent = 0

    async def write(self, writes):
        for write in writes:
            self.sent += sum(len(data or b"") for data in (write.parts or {}).values())
            self.sent += len(write.record.data) if write.record else 0
        return await super().write(writes)


@stores
@pytest.mark.parametrize("durable", [False, True])
async def test_a_run_begins_with_what_the_last_one_said_and_did(new_store, durable):
    agent = chat(probe("look", returns="found"), durable=durable)
    async with Runtime(store=new_store()) as runtime:
        assert await runtime.messages("c") == []
        await runtime.run(agent, "look", conversation="c", images=[Image(PNG)])
        outcome = await runtime.run(agent, "thanks", conversation="c")
        assert await runtime.messages("c") == outcome.messages
    last = agent.model.requests[-1].messages
    assert said(last) == ["look", "look", "found", "ok", "thanks"]
    assert last[0].images == (Image(PNG),)
    assert outcome.trace[0].conversation == "c"


@stores
async def test_an_id_belongs_to_its_owner(new_store):
    async with Runtime(store=new_store()) as runtime:
        for owner in "ann", "bob", None:
            await runtime.run(chat(), f"I am {owner}", conversation="c", owner=owner)
        for owner in "ann", "bob", None:
            assert said(await runtime.messages("c", owner=owner)) == [f"I am {owner}", "ok"]


@stores
async def test_history_may_only_begin_a_conversation(new_store):
    history = [Message("user", "hello"), Message("assistant", "hi")]
    async with Runtime(store=new_store()) as runtime:
        await runtime.run(chat(), "go", conversation="c", history=history)
        with pytest.raises(ValueError, match="has messages already"):
            await runtime.start(chat(), "again", conversation="c", history=history)
        assert said(await runtime.messages("c")) == ["hello", "hi", "go", "ok"]


@stores
async def test_a_paused_run_keeps_the_conversation_and_adds_to_it_when_it_ends(new_store):
    agent = chat(probe("pay", approval=True, effect=True))
    async with Runtime(store=new_store()) as runtime:
        await runtime.run(agent, "hello", conversation="c")
        paused = await runtime.run(agent, "pay", conversation="c")
        with pytest.raises(ConversationBusy, match=paused.run_id) as busy:
            await runtime.start(agent, "well?", conversation="c")
        assert busy.value.run_id == paused.run_id
        assert said(await runtime.messages("c")) == ["hello", "ok"]
        assert (await runtime.outcome(paused.run_id)).messages == paused.messages
        await approve_all(runtime, paused)
        assert said(await runtime.messages("c")) == ["hello", "ok", "pay", "pay", "ok", "ok"]


@pytest.mark.parametrize("hosts", [1, 2])
async def test_of_racing_starts_one_wins_and_the_others_do_nothing(hosts):
    async def slow(operation, _):
        await anyio.sleep(0.1)

    store, agent, started, refused = SlowStore(slow), chat(probe("work", takes=5)), [], []

    async def start(runtime):
        try:
            started.append(await runtime.start(agent, "work", conversation="c"))
        except ConversationBusy as busy:
            refused.append(busy.run_id)

    async with Runtime(store=store) as first, Runtime(store=store) as second:
        async with anyio.create_task_group() as group:
            for number in range(6):
                group.start_soon(start, (first, second)[number % hosts])
        await started[0].wait()
        assert said(await second.messages("c")) == ["work", "work", "ok", "ok"]
    assert refused == [started[0].id] * 5
    assert (len(agent.model.requests), len(await store.runs())) == (2, 1)


async def test_a_taken_run_id_is_not_mistaken_for_a_busy_conversation():
    async with Runtime(store=MemoryStore()) as runtime:
        await runtime.run(chat(), "one", conversation="c", run_id="same")
        with pytest.raises(RunExists):
            await runtime.start(chat(), "two", conversation="c", run_id="same")


@stores
async def test_the_turn_after_a_cancel_waits_for_the_effect_and_learns_of_it(new_store):
    agent = chat(probe("pay", effect=True, takes=2, returns="paid"))
    async with Runtime(store=new_store()) as runtime:
        run = await runtime.start(agent, "pay", conversation="c")
        await anyio.sleep(1)
        run.cancel()
        outcome = await runtime.run(agent, "well?", conversation="c")
    assert said(outcome.messages) == ["pay", "pay", "paid", "well?", "ok"]


async def test_an_applied_effect_whose_result_a_hook_rejected_is_listed():
    @hooks.after_tool
    async def refuse(result, ctx):
        return hooks.Retry("not good enough")

    agent = chat(probe("pay", effect=True, repeat="safe", retries=0), hooks=[refuse])
    async with Runtime() as runtime:
        await runtime.run(agent, "pay", conversation="c")
        *_, result, notice = await runtime.messages("c")
    assert result.failed
    assert notice.content.endswith(": applied")


async def test_a_start_that_waits_does_not_read_the_messages_again_and_again():
    reads = []

    class Reading(MemoryStore):
        async def conversation(self, name, owner, *, parts=True):
            reads.append(parts)
            return await super().conversation(name, owner, parts=parts)

    agent = chat(probe("pay", effect=True, takes=3))
    async with Runtime(store=Reading()) as runtime:
        run = await runtime.start(agent, "pay", conversation="c")
        await anyio.sleep(1)
        run.cancel()
        reads.clear()
        await runtime.run(agent, "thanks", conversation="c")
    assert reads.count(True) == 2 < len(reads)


async def test_start_waits_for_its_own_hosts_unsaved_ending():
    async def before(operation, _):
        if operation == "ended" and anyio.current_time() < began + 4:
            raise StoreUnavailable("down")

    agent, began = chat(probe("work", takes=9)), anyio.current_time()
    async with Runtime(store=SlowStore(before)) as runtime:
        first = await runtime.run(agent, "work", conversation="c", budget=Budget(seconds=1))
        assert not first.persisted
        second = await runtime.run(agent, "well?", conversation="c")
    assert second.messages[: len(first.messages)] == first.messages


async def test_a_run_lost_without_a_checkpoint_leaves_its_prompt_and_its_effects():
    store, pay = MemoryStore(), probe("pay", effect=True)
    agent = chat(pay)
    link = Link(store, lambda write, landed: landed and bool(write.results))
    async with dying(agent, link) as runtime:
        await runtime.run(agent, "hello", conversation="c")
        await runtime.start(agent, "pay", conversation="c")
    async with Runtime([agent], store=store) as runtime:
        outcome = await runtime.run(agent, "well?", conversation="c")
    assert said(outcome.messages) == ["hello", "ok", "pay", "well?", "ok"]
    assert "- pay {}: applied" in agent.model.requests[-1].messages[-2].content
    assert pay.done == [0]


async def test_a_lost_durable_run_goes_on_before_the_next_may_start():
    store, agent = MemoryStore(), chat(work := probe("work", takes=10), durable=True)
    async with dying(agent, Link(store)) as runtime:
        await runtime.run(agent, "hello", conversation="c")
        lost = await runtime.start(agent, "work", conversation="c")
    async with Runtime([agent], store=store) as runtime:
        with pytest.raises(ConversationBusy, match=lost.id):
            await runtime.enqueue(agent, "well?", conversation="c")
        assert runtime.live_runs() == []
        with pytest.raises(ConversationBusy, match=lost.id):
            await runtime.start(agent, "well?", conversation="c")
        await runtime.live(lost.id).wait()
        assert said(await runtime.messages("c")) == ["hello", "ok", "work", "work", "ok", "ok"]
    assert len(work.began) == 2


async def test_an_expired_pause_frees_the_conversation():
    store, agent = MemoryStore(), chat(probe("pay", approval=True))
    async with Runtime(store=store, approval_timeout=0.2) as runtime:
        await runtime.run(agent, "pay", conversation="c")
        await anyio.sleep(0.3)
        outcome = await runtime.run(agent, "well?", conversation="c")
    assert said(outcome.messages)[2].startswith("Not run")


async def test_an_enqueued_run_holds_the_conversation_until_it_has_run():
    agent = chat(durable=True)
    async with Runtime([agent], store=MemoryStore()) as runtime:
        await runtime.run(agent, "one", conversation="c")
        run_id = await runtime.enqueue(agent, "two", conversation="c")
        with pytest.raises(ConversationBusy, match=run_id):
            await runtime.start(agent, "three", conversation="c")
        await (await runtime.recover(run_id))[0].wait()
        assert said(await runtime.messages("c")) == ["one", "ok", "two", "ok"]


@stores
async def test_the_next_turn_learns_of_a_sub_agents_effects(new_store):
    pay = probe("pay", effect=True)
    child = Agent("clerk", model=Recording([call("pay", n=7), "done"]), tools=[pay])
    agent = make([call("clerk", task="pay"), "ok"], child.as_tool())
    async with Runtime(store=new_store()) as runtime:
        await runtime.run(agent, "go", conversation="c")
        last = (await runtime.messages("c"))[-1]
    assert last.notice
    assert '- pay {"n":7}: applied' in last.content


@pytest.mark.parametrize("durable", [False, True])
async def test_a_late_turn_writes_as_much_as_an_early_one(durable):
    store, sent = Counting(), []
    agent = chat(probe("pay", approval=True, returns="x" * 2_000), durable=durable)
    async with Runtime(store=store) as runtime:
        await runtime.run(agent, "see", conversation="c", images=[Image(PNG)])
        for _ in range(40):
            store.sent = 0
            await approve_all(runtime, await runtime.run(agent, "pay", conversation="c"))
            sent.append(store.sent)
    assert 2_000 < sent[-1] < sent[0] * 1.05 < len(PNG)


@pytest.mark.parametrize("durable", [False, True])
async def test_compaction_is_kept(durable):
    def script(request):
        return "the notes" if request.summarising else "a long answer " * 100

    model, store = Recording(script), MemoryStore()
    model.context_window = 2_000
    agent = Agent("chat", model=model, durable=durable)
    async with Runtime(store=store) as runtime:
        for turn in range(20):
            outcome = await runtime.run(agent, f"turn {turn}", conversation="c")
            assert await runtime.messages("c") == outcome.messages
    assert 2 <= sum(request.summarising for request in model.requests) <= 7
    assert len((await store.conversation("c", None)).parts) == len(outcome.messages) + 1 < 15


async def test_a_redaction_that_a_deploy_adds_reaches_what_was_said_before():
    store, careful = MemoryStore(), chat(hooks=[hooks.redact(r"secret-\d+")])
    async with Runtime(store=store) as runtime:
        await runtime.run(careful, "it is secret-1", conversation="c")
        await runtime.run(chat(), "and secret-2", conversation="c")
        await runtime.run(careful, "and secret-3", conversation="c")
        texts = said(await runtime.messages("c"))[::2]
    assert len({text.split(" ", 1)[1].removeprefix("is ") for text in texts}) == 3
    assert "secret-" not in f"{careful.model.requests} {(await store.conversation('c', None))}"


async def test_a_run_that_stops_while_it_redacts_loses_nothing_that_was_said():
    store, long = MemoryStore(), "word " * 400_000
    agent = chat(probe("pay", approval=True), budget=Budget(tokens=None))
    async with Runtime(store=store) as runtime:
        await runtime.run(agent, long, conversation="c")
        paused = await runtime.run(agent, "pay", conversation="c")
    careful = chat(probe("pay", approval=True), hooks=[hooks.redact(r"secret-\d+")])
    async with Runtime([careful], store=store) as runtime, anyio.create_task_group() as group:
        group.start_soon(runtime.resume, paused.run_id, Approve(paused.pending[0].id, by="sam"))
        while (run := runtime.live(paused.run_id)) is None:
            await anyio.sleep(0)
        run.cancel()
        assert "withheld" in (await run.wait()).messages[0].content
        assert said(await runtime.messages("c"))[:2] == [long, "ok"]


async def test_a_denied_prompt_does_not_stay():
    @hooks.before_model
    async def guard(request, ctx):
        return hooks.Deny("no") if any(m.content == "bad" for m in request.messages) else None

    agent = chat(hooks=[guard])
    async with Runtime() as runtime:
        reasons = [(await runtime.run(agent, p, conversation="c")).reason for p in ("bad", "good")]
        assert said(await runtime.messages("c")) == ["good", "ok"]
    assert reasons == ["policy_denied", "completed"]


async def test_a_store_without_conversations_says_what_to_add():
    class Old(MemoryStore):
        conversation = Store.conversation

    async with Runtime(store=Old()) as runtime:
        with pytest.raises(StoreError, match="add the methods conversation and parts"):
            await runtime.start(chat(), "go", conversation="c")
        assert await runtime.store.runs() == []


async def test_a_memory_store_keeps_a_conversation_as_long_as_its_latest_run():
    async with Runtime(store=MemoryStore(keep=2)) as runtime:
        for name in "aabb":
            await runtime.run(chat(), "go", conversation=name)
        assert [len(said(await runtime.messages(name))) for name in "ab"] == [0, 4]


@pytest.mark.parametrize("name", ["", "..", "x" * 201, "a\nb", 7])
async def test_a_bad_id_is_refused(name):
    async with Runtime() as runtime:
        with pytest.raises((ValueError, TypeError), match="conversation"):
            await runtime.start(chat(), "go", conversation=name)


async def test_a_private_turn_keeps_out_of_a_conversation_that_another_began():
    async with Runtime() as runtime:
        for text in "one", "two":
            await runtime.run(chat(), text, requester="ann", conversation="c", private=True)
        with pytest.raises(PermissionError, match="somebody else"):
            await runtime.run(chat(), "mine", requester="bob", conversation="c", private=True)
        with pytest.raises(ValueError, match="needs a conversation"):
            await runtime.run(chat(), "mine", private=True)
        assert said(await runtime.messages("c")) == ["one", "ok", "two", "ok"]


async def test_of_starts_with_one_run_id_the_winner_stays_within_reach():
    class Distant(MemoryStore):
        async def conversation(self, name, owner, *, parts=True):
            found = await super().conversation(name, owner, parts=parts)
            await anyio.sleep(0.01)
            return found

    async def hang() -> str:
        await anyio.sleep_forever()

    async def start():
        with suppress(RunExists):
            started.append(await runtime.start(agent, "Go", run_id="r", conversation="c"))

    agent, started = make([call("hang")], hang), []
    async with Runtime(store=Distant()) as runtime:
        async with anyio.create_task_group() as group:
            for _ in range(3):
                group.start_soon(start)
        await anyio.sleep(1)
        assert (len(started), [run.id for run in runtime.live_runs()]) == (1, ["r"])
        await runtime.cancel("r")
        assert (await started[0].wait()).reason == "cancelled"
