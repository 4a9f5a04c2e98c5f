"""Sub-agents that are handed the conversation, and whose answer is the run's."""

from dataclasses import dataclass

import anyio
import pytest

from checkrein import (
    Agent,
    Answer,
    Approve,
    Budget,
    Document,
    Image,
    Message,
    Runtime,
    StopReason,
    Wait,
    events,
    hooks,
)
from checkrein.models import ModelError, Reply
from checkrein.stores import MemoryStore
from checkrein.testing import call
from support import VIRTUAL, Recording, approve_all, checked, make, play, probe, results, statuses
from support.dying import Link, dying, recovered

pytestmark = VIRTUAL
PHONE = "+27 82 555 0147"


def billing(script, *tools, **options):
    return Agent("billing", model=Recording(script), tools=tools, **options)


def triage(to, *tools, script=None, **options):
    script = script or [call("billing"), "triage answers"]
    return make(script, to.as_tool(handoff=True), *tools, **options)


def said(messages):
    return [m.content or m.calls[0].tool for m in messages if not m.notice]


HANDED = "The billing agent has the conversation now, and answers."


async def test_the_specialist_sees_the_conversation_and_its_answer_ends_the_run():
    picture, store = Image(b"GIF89a and so on"), MemoryStore()
    desk = billing([call("refund"), "Refunded"], probe("refund", effect=True, returns="paid"))
    script = [Reply("", [call("look")], opaque={"thought": "t"}), call("billing", task="Be kind")]
    agent = triage(desk, probe("look", returns="order 7"), script=script)
    history = [Message("user", "Hello"), Message("assistant", "Hi")]
    files = {"images": (picture,), "documents": (Document(b"%PDF-1.7", name="bill.pdf"),)}
    outcome = await play(agent, "Refund me", history=history, store=store, **files)
    seen, so_far = desk.model.requests[0].messages, ["Hello", "Hi", "Refund me", "look", "order 7"]
    assert said(seen) == [*so_far, "billing", HANDED]
    assert (seen[2].images, [m for m in seen if m.opaque]) == ((picture,), [])
    assert seen[2].documents == files["documents"]
    assert sum(m.notice for m in seen) == 1, "only its own limits"
    assert (outcome.reason, outcome.output, outcome.agent) == ("completed", "Refunded", "billing")
    assert said(outcome.messages) == [*so_far, "billing", HANDED, "refund", "paid", "Refunded"]
    assert (outcome.usage.turns, statuses(outcome)) == (4, [("refund", "applied")])
    assert (await Runtime(store=store).outcome(outcome.run_id)).agent == "billing"
    later = await play(make(["You are welcome"]), "Thanks", history=outcome.messages)
    assert later.agent == "test"


async def test_a_chain_names_the_last_agent_and_gives_its_typed_answer():
    @dataclass
    class Credit:
        cents: int

    last = Agent("refunds", model=Recording(['{"cents": 5}']), output=Credit)
    desk = billing([call("refunds")], last.as_tool(handoff=True), output=Credit)
    outcome = await play(triage(desk, output=Credit))
    assert (outcome.output, outcome.agent) == (Credit(5), "refunds")
    with pytest.raises(ValueError, match="output types must match"):
        triage(desk)


async def test_calls_before_a_hand_off_run_and_those_after_it_do_not():
    look, pay, desk = probe("look", takes=1), probe("pay", approval=True), billing(["Done"])
    script = [[call("look"), call("billing"), call("pay"), call("billing", task="again")]]
    outcome = await play(triage(desk, look, pay, script=script))
    assert (outcome.output, look.done, pay.began, len(desk.model.requests)) == ("Done", [0], [], 1)
    assert [text[:7] for text in results(outcome)] == ["ok", HANDED[:7], "Not run", "Not run"]


async def test_the_budget_and_the_policy_are_the_parents():
    wipe = probe("wipe")
    desk = billing(lambda request: call("wipe", n=request.turn) if request.tools else "Stuck", wipe)
    agent = triage(desk, hooks=[hooks.deny("wipe", stop=False)], budget=Budget(turns=5))
    outcome = await play(agent)
    assert (wipe.began, outcome.usage.turns, outcome.agent) == ([], 5, "test")


async def test_if_the_specialist_fails_the_parent_is_told_and_answers():
    outcome = await play(triage(billing([ModelError("no such model")])))
    assert (outcome.output, outcome.agent) == ("triage answers", "test")
    assert "no such model" in results(outcome)[0]


async def test_the_specialists_own_patterns_cover_the_conversation():
    desk = billing(["Done"], hooks=[hooks.redact(r"\+27[\d ]{12}")])
    script = [call("look"), call("billing", task=f"Ring {PHONE}")]
    await play(triage(desk, probe("look", returns=PHONE), script=script), f"I am on {PHONE}")
    assert PHONE not in str(desk.model.requests)
    assert "I am on [redacted-1]" in str(desk.model.requests)


async def test_a_specialist_pauses_for_an_answer_and_an_approval_across_hosts():
    async def ask() -> Wait:
        return Wait("Which order?")

    store, pay = MemoryStore(), probe("pay", effect=True, approval=True)
    agent = triage(billing([call("ask"), call("pay"), "Paid"], ask, pay))
    paused = await play(agent, store=store)
    async with Runtime([agent], store=store) as runtime:
        run = await runtime.resume(paused.run_id, Answer(paused.pending[0].id, "7", by="ann"))
        paused = await run.wait()
    async with Runtime([agent], store=store) as runtime:
        outcome = await approve_all(runtime, paused)
    assert (outcome.output, outcome.agent, pay.done) == ("Paid", "billing", [0])
    assert results(outcome) == [HANDED, "7", "ok"]


@pytest.mark.parametrize("what", ["tell", "cancel"])
async def test_the_run_can_be_steered_while_the_specialist_works(what):
    agent = triage(billing([call("slow"), "Done"], probe("slow", takes=5)))
    async with Runtime() as runtime:
        run = await runtime.start(agent, "go")
        await anyio.sleep(1)
        run.tell("One more thing") if what == "tell" else run.cancel()
        outcome = checked(await run.wait())
    assert outcome.agent == "test"
    if what == "tell":
        assert said(outcome.messages)[-3:] == ["Done", "One more thing", "triage answers"]
    else:
        assert (outcome.reason, outcome.output) == (StopReason.CANCELLED, None)


@pytest.mark.long(keep=1)
async def test_a_death_at_any_write_repeats_no_effect_and_still_names_the_specialist():
    endings = set()
    for fatal in range(24):
        store, count, pay = MemoryStore(), iter(range(1000)), probe("pay", effect=True)
        link = Link(store, lambda *_, count=count, fatal=fatal: next(count) == fatal)
        desk = billing(lambda r: "Paid" if "ok" in said(r.messages) else call("pay"), pay)
        agent = triage(desk, script=[call("billing")], durable=True)
        async with dying(agent, link) as first:
            with anyio.move_on_after(5):
                await first.run(agent, "go", run_id="r")
        if await store.load("r") is not None:
            await recovered(agent, store)
            outcome = await Runtime(store=store).outcome("r")
            endings.add((outcome.reason, outcome.output, outcome.agent))
            assert len(pay.began) <= 1
    assert endings == {("completed", "Paid", "billing"), ("effect_unknown", None, "test")}


async def test_a_stored_conversation_keeps_the_hand_off_and_the_answer_to_its_question():
    async def ask() -> Wait:
        return Wait("Which order?")

    agent, store = triage(billing([call("ask"), "Found"], ask)), MemoryStore()
    chat = {"conversation": "c", "owner": "ann"}
    async with Runtime([agent], store=store) as runtime:
        await runtime.run(make(["Hi"]), "Hello", **chat)
        paused = await runtime.run(agent, "Find it", **chat)
        answer = Answer(paused.pending[0].id, "7", by="ann")
        await runtime.enqueue_answers(paused.run_id, answer, owner="ann")
    async with Runtime([agent], store=store) as runtime:
        (run,) = await runtime.recover(paused.run_id)
        assert (await run.wait()).agent == "billing"
        kept = said(await runtime.messages("c", owner="ann"))
    assert kept == ["Hello", "Hi", "Find it", "billing", HANDED, "ask", "7", "Found"]


@pytest.mark.parametrize("handoff", [True, False])
async def test_only_a_child_that_has_the_conversation_streams_its_text(handoff):
    child = billing([f"Call {PHONE} about the second charge."])
    script = [call("billing", task="help"), "ok"]
    agent = make(script, child.as_tool(handoff=handoff), hooks=[hooks.redact(hooks.PHONES)])
    async with Runtime() as runtime:
        run = await runtime.start(agent, "go")
        async with run.events() as live:
            inner = [e.event async for e in live if isinstance(e, events.SubAgentEvent)]
    pieces = [event.text for event in inner if isinstance(event, events.TextDelta)]
    assert "".join(pieces) == ("Call [redacted-1] about the second charge." if handoff else "")
    assert len(pieces) != 1


@pytest.mark.parametrize("by", ["approver", "rewrite", "replace"])
async def test_the_specialist_gets_the_note_as_it_was_changed(by):
    wanted = {"task": "Refund 5"}

    @hooks.before_tool
    async def change(made, ctx):
        if by != "approver" and made.arguments != wanted:
            return hooks.Rewrite(wanted) if by == "rewrite" else hooks.Replace("billing", wanted)
        return None

    desk = billing(["Refunded"])
    first = call("sales" if by == "replace" else "billing", task="Refund 500")
    tools = desk.as_tool(handoff=True, approval=True), desk.as_tool(name="sales", handoff=True)
    async with Runtime() as runtime:
        paused = await runtime.run(make([first], *tools, hooks=[change]), "Refund me")
        edit = wanted if by == "approver" else None
        approval = Approve(paused.pending[0].id, by="ann", arguments=edit)
        outcome = await (await runtime.resume(paused.run_id, approval)).wait()
    (seen,) = (made for message in desk.model.requests[0].messages for made in message.calls)
    assert (seen.tool, seen.arguments, outcome.output) == ("billing", wanted, "Refunded")
