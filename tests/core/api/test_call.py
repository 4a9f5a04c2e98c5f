"""`Runtime.call`: one call under all of an agent's controls, with no model."""

import re

import anyio
import pytest

from checkrein import (
    Agent,
    Answer,
    Approve,
    Budget,
    Decline,
    Halted,
    NotApplied,
    Quota,
    RunExists,
    Runtime,
    Wait,
    events,
    hooks,
    tool,
)
from checkrein.stores import MemoryStore
from checkrein.testing import ScriptedModel, call
from support import VIRTUAL, WholeStore, Wrapper, approve_all, checked, of, probe, statuses

pytestmark = VIRTUAL
STORES = [lambda: None, MemoryStore, WholeStore, lambda: Wrapper(MemoryStore())]


async def called(agent, name, arguments, **options):
    async with Runtime(store=MemoryStore()) as runtime:
        return checked(await runtime.call(agent, name, arguments, **options))


async def test_a_call_is_journalled_and_traced_and_asks_no_model():
    pay, store = probe("pay", effect=True, returns="paid"), MemoryStore()
    async with Runtime(store=store) as runtime:
        outcome = checked(await runtime.call(Agent("a", tools=[pay]), "pay", {"n": 3}, owner="o"))
    assert (outcome.reason, outcome.output, pay.done) == ("completed", "paid", [3])
    assert (outcome.usage.turns, outcome.usage.tool_calls, outcome.persisted) == (0, 1, True)
    assert [type(event) for event in outcome.trace] == [
        events.RunStarted,
        events.ToolStarted,
        events.ToolFinished,
        events.RunStopped,
    ]
    assert outcome.trace[0].prompt == 'pay {"n":3}'
    assert [entry.status for entry in await store.effects(outcome.run_id)] == ["applied"]
    assert len(await store.events(outcome.run_id)) == 4


@hooks.before_tool
async def deny(call, ctx):
    return hooks.Deny("not today")


@pytest.mark.parametrize(
    ("options", "agent", "name", "arguments", "reason", "text"),
    [
        ({}, {}, "nope", {}, "tool_failed", "there is no tool 'nope'"),
        ({}, {}, "pay", {"n": "x"}, "tool_failed", "invalid arguments"),
        ({}, {}, "pay", {"n": "x" * 1_000_001}, "tool_failed", "characters long"),
        ({"raises": OSError("down")}, {}, "pay", {}, "tool_failed", "down"),
        ({"effect": True, "raises": NotApplied("no")}, {}, "pay", {}, "tool_failed", "no"),
        ({"effect": True, "raises": OSError("lost")}, {}, "pay", {}, "effect_unknown", "lost"),
        (
            {"effect": True, "repeat": "safe", "raises": OSError("lost")},
            {},
            "pay",
            {},
            "effect_unknown",
            "lost",
        ),
        ({}, {"hooks": [deny]}, "pay", {}, "policy_denied", "not today"),
        ({"quota": Quota(0, over="refuse")}, {}, "pay", {}, "policy_denied", "quota"),
        ({}, {"budget": Budget(tool_calls=0)}, "pay", {}, "budget_exhausted", "ran out"),
        ({"takes": 9}, {"budget": Budget(seconds=1)}, "pay", {}, "budget_exhausted", "unknown"),
        ({}, {"output": int, "budget": Budget(cost=1)}, "pay", {}, "completed", "ok"),
    ],
)
async def test_each_ending_has_its_reason_and_the_models_text(
    options, agent, name, arguments, reason, text
):
    outcome = await called(Agent("a", tools=[probe("pay", **options)], **agent), name, arguments)
    assert outcome.reason == reason
    assert text in outcome.output == outcome.messages[-1].content


@pytest.mark.parametrize("new_store", STORES)
async def test_repeats_join_one_run_while_it_runs_is_paused_and_has_ended(new_store):
    pay = probe("pay", effect=True, approval=True, takes=1)
    agent, outcomes = Agent("a", tools=[pay]), []

    async def repeat():
        outcomes.append(await runtime.call(agent, "pay", {"n": 1}, run_id="r"))

    async def crowd():
        outcomes.clear()
        async with anyio.create_task_group() as group:
            for _ in range(5):
                group.start_soon(repeat)
        return {(o.reason, o.output, *(call.id for call in o.pending)) for o in outcomes}

    async with Runtime(store=new_store()) as runtime:
        ((reason, _, call_id),) = await crowd() | await crowd()
        assert reason == "awaiting_approval"
        await runtime.resume("r", Approve(call_id, by="sam"))
        assert await crowd() == await crowd() == {("completed", "ok")}
    assert pay.began == [1]


@pytest.mark.parametrize("new_store", STORES)
@pytest.mark.parametrize("options", [{}, {"takes": 60}, {"approval": True}])
async def test_another_call_cannot_take_the_id(new_store, options):
    def pay(card: str, n: int = 0) -> str:
        return "paid"

    tools = [tool(pay, approval=options.get("approval", False)), probe("slow", **options)]
    agent = Agent("a", tools=tools, hooks=[hooks.redact(re.compile(r"\d{4}"))])
    name, arguments = (
        ("slow", {"n": 1}) if "takes" in options else ("pay", {"card": "1111", "n": 1})
    )
    async with Runtime(store=new_store()) as runtime:
        await runtime.start_call(agent, name, arguments, run_id="r", owner="o")
        await runtime.run(Agent("a", model=ScriptedModel(["hi"])), "hi", run_id="chat", owner="o")
        same = {"agent": agent, "tool": name, "arguments": arguments, "owner": "o", "run_id": "r"}
        for change in (
            {"agent": Agent("b", tools=tools)},
            {"owner": "p"},
            {"owner": None},
            {"tool": "other"},
            {"arguments": arguments | {"card": "2222"}},
            {"run_id": "chat"},
        ):
            with pytest.raises(RunExists, match="not this call"):
                await runtime.call(**same | change)
        with pytest.raises(RunExists):
            await runtime.start_call(**same)
        reordered = dict(reversed(arguments.items()))
        assert (await runtime.call(**same | {"arguments": reordered})).run_id == "r"


async def test_a_repeat_on_another_host_waits_for_the_outcome():
    pay, store = probe("pay", effect=True, takes=50), MemoryStore()
    agent = Agent("a", tools=[pay])
    async with Runtime(store=store) as first, Runtime(store=store) as second:
        with anyio.move_on_after(1):
            await first.call(agent, "pay", {}, run_id="r")
        with pytest.raises(RunExists):
            await second.call(agent, "pay", {"n": 2}, run_id="r")
        outcome = await second.call(agent, "pay", {}, run_id="r")
    assert (outcome.reason, outcome.output, pay.began) == ("completed", "ok", [0])


@pytest.mark.parametrize(
    ("options", "reason", "began"),
    [({}, "completed", [0, 0]), ({"effect": True}, "effect_unknown", [0])],
)
async def test_a_repeat_takes_over_from_a_lost_host(options, reason, began):
    class Link(Wrapper):
        is_cut = False

        def __getattribute__(self, name):
            if name in ("write", "renew") and self.is_cut:
                return lambda *_: anyio.sleep_forever()
            return super().__getattribute__(name)

    pay, store = probe("pay", takes=5, **options), MemoryStore()
    agent, link = Agent("a", tools=[pay]), Link(store)
    async with Runtime(store=link, lease=2) as first, Runtime(store=store) as second:
        await first.start_call(agent, "pay", {}, run_id="r")
        await anyio.sleep(1)
        link.is_cut = True
        outcome = await second.call(agent, "pay", {}, run_id="r")
        assert (outcome.reason, pay.began) == (reason, began)
        assert (await second.call(agent, "pay", {}, run_id="r")).reason == reason
        assert len(of(outcome, events.RunRecovered)) == 1


async def test_a_settled_run_is_still_the_same_call():
    agent = Agent("a", tools=[pay := probe("pay", effect=True, raises=OSError())])
    async with Runtime() as runtime:
        outcome = await runtime.call(agent, "pay", {}, run_id="r")
        await runtime.settle("r", outcome.effects[0].call_id, applied=True, by="sam")
        assert statuses(await runtime.call(agent, "pay", {}, run_id="r")) == [("pay", "applied")]
    assert pay.began == [0]


async def test_a_business_key_holds_across_calls():
    agent = Agent("a", tools=[pay := probe("pay", effect=True, key=lambda _: "k", returns="#7")])
    async with Runtime() as runtime:
        await runtime.call(agent, "pay", {})
        again = await runtime.call(agent, "pay", {"n": 2})
    assert (again.reason, pay.began) == ("effect_already_applied", [0])
    assert "#7" in again.output


@pytest.mark.parametrize("stop", [True, False])
async def test_a_decline_ends_it(stop):
    agent = Agent("a", tools=[pay := probe("pay", approval=True)])
    async with Runtime() as runtime:
        paused = await runtime.call(agent, "pay", {})
        no = Decline(paused.pending[0].id, by="sam", reason="too much", stop=stop)
        outcome = await (await runtime.resume(paused.run_id, no)).wait()
    assert (outcome.reason, pay.began) == ("escalated_to_person", [])
    assert "too much" in outcome.output


async def test_it_can_wait_for_an_answer_and_a_repeat_wakes_its_timer():
    def ask() -> Wait:
        return Wait("well?", seconds=60)

    async def waits() -> Wait:
        return ask()

    agent = Agent("a", tools=[waits])
    async with Runtime() as runtime:
        paused = await runtime.call(agent, "waits", {})
        run = await runtime.resume(paused.run_id, Answer(paused.pending[0].id, "42", by="kim"))
        assert (await run.wait()).output == "42"
        assert (await runtime.call(agent, "waits", {}, run_id="r")).reason == "awaiting_input"
        await anyio.sleep(61)
        assert "no answer" in (await runtime.call(agent, "waits", {}, run_id="r")).output


async def test_redacted_values_reach_only_the_tool():
    got, store = [], MemoryStore()

    async def mail(to: str) -> str:
        got.append(to)
        return f"sent to {to}"

    redaction = hooks.redact(re.compile(r"\w+@example\.com"), restore_for=["mail"])
    agent = Agent("a", tools=[tool(mail, effect=True, approval=True)], hooks=[redaction])
    async with Runtime(store=store) as runtime:
        paused = await runtime.call(agent, "mail", {"to": "kim@example.com"})
        outcome = await approve_all(runtime, paused)
    assert got == ["kim@example.com"]
    kept = await store.events(outcome.run_id), await store.load(outcome.run_id)
    assert outcome.output.startswith("sent to [")
    assert "kim@" not in repr((paused, outcome, kept, await store.effects(outcome.run_id)))


@pytest.mark.parametrize("handoff", [False, True])
async def test_the_tool_may_be_a_sub_agent(handoff):
    pay = probe("pay", effect=True, approval=True)
    child = Agent("child", model=ScriptedModel([call("pay"), "done"]), tools=[pay])
    agent = Agent("a", tools=[child.as_tool(handoff=handoff)])
    async with Runtime(store=MemoryStore()) as runtime:
        outcome = await approve_all(runtime, await runtime.call(agent, "child", {"task": "go"}))
    assert (outcome.reason, outcome.output, pay.done) == ("completed", "done", [0])


async def test_a_halt_refuses_a_new_call_and_leaves_the_outcome_of_an_old_one():
    agent = Agent("a", tools=[pay := probe("pay")])
    async with Runtime() as runtime:
        await runtime.call(agent, "pay", {}, run_id="old")
        await runtime.halt(tool="pay", by="sam")
        assert (await runtime.call(agent, "pay", {})).reason == "policy_denied"
        await runtime.halt(agent="a", by="sam")
        with pytest.raises(Halted):
            await runtime.call(agent, "pay", {}, run_id="new")
        assert (await runtime.call(agent, "pay", {}, run_id="old")).output == "ok"
    assert pay.began == [0]


async def test_mistakes_are_named():
    agent = Agent("a", tools=[probe("pay")])
    async with Runtime() as runtime:
        with pytest.raises(ValueError, match="has no model"):
            await runtime.run(agent, "hello")
        with pytest.raises(ValueError, match="has no model"):
            agent.as_tool()
        with pytest.raises(TypeError, match="arguments must be a dict"):
            await runtime.call(agent, "pay", "{}")
        for value in object(), float("nan"), [float("inf")]:
            with pytest.raises(ValueError, match="cannot be written as JSON"):
                await runtime.call(agent, "pay", {"n": value})
        paused = await runtime.call(Agent("a", tools=[probe("pay", approval=True)]), "pay", {})
        edit = Approve(paused.pending[0].id, by="sam", arguments={"n": float("nan")})
        with pytest.raises(ValueError, match="not JSON compliant"):
            await runtime.resume(paused.run_id, edit)
        with pytest.raises(TypeError, match="takes no conversation="):
            await runtime.call(agent, "pay", {}, conversation="c")


async def test_a_call_that_is_denied_at_the_start_leaves_no_messages():
    @hooks.before_state_change
    async def closed(change, ctx):
        return hooks.Deny("closed") if change.kind == "start" else None

    outcome = await called(Agent("a", tools=[probe("pay")], hooks=[closed]), "pay", {})
    assert (outcome.reason, outcome.messages) == ("policy_denied", [])
    assert outcome.output.endswith("closed")


async def test_a_hand_off_that_is_told_something_still_asks_no_model_of_its_own():
    slow = probe("slow", takes=2)
    child = Agent("child", model=ScriptedModel([call("slow"), "done"]), tools=[slow])
    async with Runtime() as runtime:
        agent = Agent("a", tools=[child.as_tool(handoff=True)])
        run = await runtime.start_call(agent, "child", {"task": "go"})
        await anyio.sleep(1)
        run.tell("hurry")
        outcome = checked(await run.wait())
    assert (outcome.reason, outcome.output) == ("completed", "done")


async def test_a_typed_hand_off_gives_text_to_the_first_caller_as_to_a_repeat():
    child = Agent("child", model=ScriptedModel(['{"n": 1}']), output=dict[str, int])
    agent = Agent("a", tools=[child.as_tool(handoff=True)], output=dict[str, int])
    async with Runtime() as runtime:
        for _ in range(2):
            outcome = await runtime.call(agent, "child", {"task": "go"}, run_id="r")
            assert outcome.output == '{"n": 1}'
