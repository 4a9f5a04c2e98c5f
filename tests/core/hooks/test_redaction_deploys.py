"""G7 for runs that were stored before a redaction was added."""

import re
import shutil
from dataclasses import replace

import msgspec
import pytest

from checkrein import Agent, Approve, Message, Runtime, events, hooks, tool
from checkrein.models import Reply
from checkrein.observers import Observer, Watcher
from checkrein.testing import call
from support import Recording, SlowStore, approve_all, history, make, of, probe, results
from support.databases import open_store
from support.paths import TESTS

pytestmark = pytest.mark.anyio
ADA, BOB = "ada@example.org", "bob@example.org"
REDACT = hooks.redact(hooks.EMAILS)


class World:
    def __init__(self):
        self.writes, self.sent = [], []
        self.store = SlowStore(self._before)

        async def send(to: str) -> str:
            self.sent.append(to)
            return f"Sent to {to}"

        self.send, self.gated_send = tool(send, effect=True), tool(send, approval=True)
        self.gate = probe("gate", approval=True)

    async def _before(self, operation, argument):
        self.writes.append(argument)

    async def pause(self, agent, prompt="go", **options):
        async with Runtime(store=self.store) as runtime:
            paused = await runtime.run(agent, prompt, **options)
        assert paused.pending
        self.writes.clear()
        return paused

    async def approve(self, agent, paused, **options):
        async with Runtime([agent], store=self.store, **options) as runtime:
            return await approve_all(runtime, paused)


@pytest.fixture
def world():
    return World()


async def test_nothing_that_a_resumed_run_sends_shows_or_stores_has_the_match(world):
    shown = []

    class Spy(Observer, Watcher):
        def watch(self, stretch):
            return self

        def event(self, event):
            shown.append(event)

        def close(self, outcome):
            shown.append(outcome)

    @hooks.before_model
    async def look(request, ctx):
        shown.append(request)

    @hooks.before_tool
    async def ask(call, ctx):
        return hooks.Ask(f"Is {ADA} right?") if call.tool == "gate" else None

    script = [
        Reply(f"Writing to {ADA}", [call("send", to=ADA), call(ADA)], opaque={"a": ADA}),
        Reply("", [call("fails"), call("gate")], opaque={"encrypted": "YWRh"}),
        call("gate", n=1),
        "done",
    ]
    tools = world.send, world.gate, probe("fails", raises=KeyError(ADA))
    before = make(script, *tools, hooks=[ask])
    paused = await world.pause(before, f"Ask {ADA}", history=[Message("user", ADA)])
    ledger = await world.store.events(paused.run_id)

    agent = make(script, *tools, hooks=[ask, look, REDACT])
    async with Runtime([agent], store=world.store, observers=[Spy()]) as runtime:
        run = await runtime.resume(paused.run_id, Approve(paused.pending[0].id, by=BOB))
        async with run.events(first=0) as live:
            shown += [event async for event in live]
        outcome = await approve_all(runtime, await run.wait())
    assert outcome.output == "done"
    for seen in (outcome, shown, agent.model.requests, world.writes):
        assert ADA not in repr(seen)
    assert outcome.messages[1].content == "Ask [redacted-1]"
    assert [m.opaque for m in outcome.messages if m.opaque] == []
    assert of(outcome, events.ApprovalDecided)[0].by == BOB
    now = await world.store.events(paused.run_id)
    assert now[: len(ledger)] == ledger
    assert now[len(ledger) :] == [msgspec.json.encode(e) for e in outcome.trace[len(ledger) :]]


@pytest.mark.parametrize("restore_for", [["send"], []])
async def test_an_approved_call_runs_as_it_was_shown_or_not_at_all(world, restore_for):
    script = [call("send", to=ADA), "done"]
    paused = await world.pause(make(script, world.gated_send))
    redact = hooks.redact(hooks.EMAILS, restore_for=restore_for)
    outcome = await world.approve(make(script, world.gated_send, hooks=[redact]), paused)
    assert (outcome.output, world.sent) == ("done", [ADA] if restore_for else [])
    assert restore_for or "withheld value" in results(outcome)[0]
    assert ADA not in repr(outcome)


@pytest.mark.parametrize("again", [ADA, "[redacted-1]"])
@pytest.mark.parametrize("restore_for", [["send"], []])
async def test_an_applied_effect_is_not_repeated(world, restore_for, again):
    script = [call("send", to=ADA), call("gate"), call("send", to=again), "done"]
    paused = await world.pause(make(script, world.send, world.gate))
    redact = hooks.redact(hooks.EMAILS, restore_for=restore_for)
    outcome = await world.approve(make(script, world.send, world.gate, hooks=[redact]), paused)
    assert (outcome.output, world.sent) == ("done", [ADA])
    assert not restore_for or results(outcome)[-1].endswith("Sent to [redacted-1]")
    assert ADA not in repr(outcome)


async def test_a_wider_pattern_around_an_old_placeholder_still_restores_the_whole(world):
    script, narrow = [call("send", to=f"<{ADA}>"), "done"], hooks.redact(ADA, restore_for="send")
    paused = await world.pause(make(script, world.gated_send, hooks=[narrow]))
    wide = hooks.redact("<.*>", restore_for="send")
    await world.approve(make(script, world.gated_send, hooks=[narrow, wide]), paused)
    assert world.sent == [f"<{ADA}>"]


async def test_a_redaction_that_was_dropped_for_a_while_catches_up(world):
    script = [call("gate"), Reply(ADA, [call("gate", n=1)]), "done"]
    paused = await world.pause(make(script, world.gate, hooks=[REDACT]), BOB)
    paused = await world.approve(make(script, world.gate), paused)
    outcome = await world.approve(make(script, world.gate, hooks=[REDACT]), paused)
    assert ADA not in repr(outcome)
    assert of(outcome, events.ModelReplied)[1].text == "[redacted-2]"


@pytest.mark.parametrize("whose", ["parent", "child"])
async def test_a_sub_agent_s_checkpoint_is_cleaned_even_while_it_stays_paused(world, whose):
    def build(**policy):
        script = [Reply(ADA, [call("gate"), call("gate", n=1)]), "done"]
        model, own = Recording(script), policy.get("child", [])
        child = Agent("helper", model=model, tools=[world.gate], hooks=own)
        helper = child.as_tool(description="Helps")
        parent = make([call("helper", task="go"), "ok"], helper, hooks=policy.get("parent", []))
        return parent, model

    paused, (agent, model) = await world.pause(build()[0]), build(**{whose: [REDACT]})
    async with Runtime([agent], store=world.store) as runtime:
        run = await runtime.resume(paused.run_id, Approve(paused.pending[0].id, by="sam"))
        outcome = await approve_all(runtime, await run.wait())
    assert (outcome.output, len(model.requests)) == ("ok", 1)
    assert ADA not in repr((outcome, model.requests, world.writes))


async def test_a_recovered_run_s_tells_and_later_events_are_cleaned(world):
    async def leave() -> str:
        run.tell(f"Also {BOB}")
        return ADA

    script, slow = [call("leave"), call("slow"), "done"], probe("slow", takes=60)
    async with Runtime(store=world.store) as runtime:
        run = await runtime.start(make(script, leave, slow, durable=True), ADA)
        async with run.events() as live:
            async for event in live:
                if isinstance(event, events.ToolStarted) and event.tool == "slow":
                    break
        run.tell(f"And {BOB}")
    world.writes.clear()
    agent = make(script, leave, probe("slow"), durable=True, hooks=[REDACT])
    async with Runtime([agent], store=world.store) as runtime:
        (run,) = await runtime.recover()
        outcome = await run.wait()
    assert agent.model.requests[0].messages[-1].content == "And [redacted-2]"
    assert "@example" not in repr((outcome, agent.model.requests, world.writes))


async def test_a_sub_agent_s_journal_is_cleaned_at_each_recovery(world):
    def agent(takes, **options):
        script = [call("send", to=ADA), call("slow"), "done"]
        slow = probe("slow", takes=takes)
        child = Agent("child", model=Recording(script), tools=[world.send, slow])
        return make([call("child", task="go"), "done"], child.as_tool(), durable=True, **options)

    async def until_slow(run):
        async with run.events() as live:
            async for event in live:
                inner = getattr(event, "event", None)
                if isinstance(inner, events.ToolStarted) and inner.tool == "slow":
                    return

    async with Runtime(store=world.store) as runtime:
        await until_slow(await runtime.start(agent(60), "go"))
    world.writes.clear()
    async with Runtime([agent(60, hooks=[REDACT])], store=world.store) as runtime:
        await until_slow(*await runtime.recover())
    async with Runtime([agent(0, hooks=[REDACT])], store=world.store) as runtime:
        (run,) = await runtime.recover()
        assert (await run.wait()).output == "done"
    assert (world.sent, ADA in repr(world.writes)) == ([ADA], False)


async def test_a_paused_run_that_is_cancelled_stores_a_clean_outcome(world):
    script = [call("send", to=ADA), call("gate")]
    paused = await world.pause(make(script, world.send, world.gate), ADA)
    agent = make(script, world.send, world.gate, hooks=[REDACT])
    async with Runtime([agent], store=world.store) as runtime:
        outcome = await (await runtime.cancel(paused.run_id)).wait()
    assert outcome.effects[0].arguments == {"to": "[redacted-1]"}
    assert ADA not in repr((outcome, world.writes))


async def test_an_approved_number_does_not_come_back_as_text(world):
    @tool(approval=True)
    async def dial(number: int | str) -> str:
        world.sent.append(number)
        return "ok"

    script = [call("dial", number=73519264), "done"]
    paused = await world.pause(make(script, dial))
    redact = hooks.redact(r"\d{8}", restore_for="dial")
    outcome = await world.approve(make(script, dial, hooks=[redact]), paused)
    assert world.sent == []
    assert "cannot run as it was asked for" in results(outcome)[0]


async def test_a_reader_that_comes_during_the_search_sees_clean_events(world):
    script, prompt = ["done"], f"{ADA} " * 5_000
    async with Runtime(store=world.store) as runtime:
        run_id = await runtime.enqueue(make(script, durable=True), prompt)
    async with Runtime([make(script, durable=True, hooks=[REDACT])], store=world.store) as runtime:
        (run,) = await runtime.recover(run_id)
        async with run.events(first=0) as live:
            shown = [event async for event in live]
    assert shown[0].prompt == "[redacted-1] " * 5_000


async def test_what_the_first_release_stored_comes_under_a_new_pattern(tmp_path):
    address, done = str(tmp_path / "runs.db"), []
    shutil.copy(TESTS / "fixtures" / "sqlite-1.db", address)
    added = hooks.redact("Ring|refunded")
    agents = [replace(agent, hooks=[*agent.hooks, added]) for agent in history.build(done)]
    async with Runtime(agents, store=open_store(address, key=history.KEY)) as runtime:
        paused = await runtime.outcome("paused")
        assert "Ring [redacted-1]" in results(paused)
        outcomes = [
            await approve_all(runtime, paused, owner="ada"),
            await approve_all(runtime, await runtime.outcome("nested")),
            await (await runtime.recover("durable"))[0].wait(),
            await runtime.run(agents[0], "slow 2"),  # its effect's result is in the journal
        ]
    assert [outcome.output for outcome in outcomes] == ["done", [1], "done", "done"]
    assert done == [history.PHONE] * 2
    assert results(outcomes[3])[0].endswith("Its result was: [redacted-1] slow 2")
    assert not re.search("Ring|refunded", repr(outcomes))
