"""Instructions and tools that differ by run."""

import threading

import anyio
import pytest

from checkrein import Agent, Approve, Budget, Runtime, events, hooks, tool
from checkrein.stores import MemoryStore
from checkrein.testing import Trial, call, check_faults
from support import Recording, approve_all, checked, make, of, play, probe, results, statuses
from support.dying import Link, by_results, dying, recovered

pytestmark = pytest.mark.anyio
virtual = pytest.mark.virtual_time


async def from_deps(ctx):
    return ctx.deps


def counting():
    async def instructions(ctx):
        instructions.asked += 1
        return f"Serve {ctx.owner}, take {instructions.asked}"

    instructions.asked = 0
    return instructions


def told(agent):
    return [request.instructions for request in agent.model.requests]


def declared(agent):
    return [[spec.name for spec in request.declared] for request in agent.model.requests]


def as_option(which, function):
    """An agent that would call `read`, with the function in that place."""
    read = probe("read", enabled=function if which == "enabled" else None)
    return make([call("read"), "done"], read, instructions=function if which != "enabled" else "")


either = pytest.mark.parametrize("which", ["instructions", "enabled"])


async def test_sync_functions_give_each_run_and_sub_agent_its_own():
    refund = probe("refund", enabled=lambda ctx: ctx.owner == "ann")
    child = Agent(
        "child",
        model=Recording([call("refund"), "done"]),
        instructions=lambda ctx: f"{ctx.agent} of {ctx.owner}",
        tools=[refund],
    )
    agent = make([call("child", task="go"), "done"], child.as_tool(), instructions="Fixed")
    await play(agent, owner="ann")
    await play(agent, owner="bob")
    assert told(child) == ["child of ann"] * 2 + ["child of bob"] * 2
    assert declared(child) == [["refund"]] * 2 + [[]] * 2
    assert (refund.began, set(told(agent))) == ([0], {"Fixed"})


@virtual
async def test_instructions_are_asked_once_across_a_queue_a_pause_and_a_crash():
    store, instructions = MemoryStore(), counting()
    script = by_results(call("pay"), call("send"), "done")
    tools = probe("pay", approval=True), probe("send", takes=5)
    agent = make(script, *tools, instructions=instructions, durable=True)
    async with Runtime([agent], store=store) as runtime:
        run_id = await runtime.enqueue(agent, "go", owner="ann")
        assert instructions.asked == 0
        paused = await (await runtime.recover(run_id))[0].wait()
        await runtime.resume(run_id, Approve(paused.pending[0].id, by="sam"), owner="ann")
        await anyio.sleep(1)
    async with Runtime([agent], store=store) as runtime:
        outcome = checked(await (await runtime.recover())[0].wait())
    assert (outcome.reason, told(agent)) == ("completed", ["Serve ann, take 1"] * 3)
    assert [event.text for event in of(outcome, events.Instructed)] == ["Serve ann, take 1"]


@virtual
async def test_instructions_are_redacted_also_by_a_later_pattern():
    def agent(*patterns):
        script, pay = by_results(call("pay"), "done"), probe("pay", approval=True)
        return make(script, pay, instructions=from_deps, hooks=[hooks.redact(*patterns)])

    store, old, new = MemoryStore(), agent(r"sk-\d+"), agent(r"sk-\d+", r"pin-\d+")
    paused = await play(old, store=store, deps="word " * 50_000 + "sk-1 pin-2")
    assert told(old)[0].endswith("[redacted-1] pin-2")
    assert "sk-1" not in repr([paused, await store.load(paused.run_id)])
    async with Runtime([new], store=store) as runtime:
        outcome = await approve_all(runtime, paused)
    assert told(new)[0].endswith("[redacted-1] [redacted-2]")
    assert "pin-2" not in repr(outcome)


@virtual
async def test_the_token_budget_counts_the_instructions_and_not_the_disabled_tools():
    agent = make(["done"], instructions=from_deps, budget=Budget(tokens=2000))
    assert (await play(agent, deps="word " * 5000)).limit == "tokens"
    assert told(agent) == []

    def wordy() -> None: ...

    wordy.__doc__ = "word " * 5000
    agent = make(["done"], tool(wordy, enabled=from_deps), budget=Budget(tokens=2000))
    assert [(await play(agent, deps=on)).limit for on in (True, False)] == ["tokens", None]


@virtual
@pytest.mark.parametrize("replaces", [False, True])
async def test_neither_the_model_nor_a_hook_can_call_a_disabled_tool(replaces):
    async def redirect(call, ctx):
        return hooks.Replace("secret")

    secret, policy = probe("secret", enabled=from_deps), [hooks.before_tool(redirect)] * replaces
    script = [call("read" if replaces else "secret"), "done"]
    agent = make(script, probe("read"), secret, hooks=policy)
    outcome = await play(agent, deps=None)
    assert "there is no tool 'secret'. The tools are: read" in results(outcome)[0]
    assert (secret.began, declared(agent)) == ([], [["read"]] * 2)


@virtual
@pytest.mark.parametrize("edit", [None, {"n": 2}])
@pytest.mark.parametrize("place", ["root", "child", "the child itself"])
async def test_an_approved_call_does_not_run_once_its_tool_is_disabled(place, edit):
    is_whole = place == "the child itself"
    pay = probe("pay", effect=True, approval=True, enabled=None if is_whole else from_deps)
    agent = make(by_results(call("send"), call("pay"), "done"), probe("send", effect=True), pay)
    if place != "root":
        child = agent.as_tool(enabled=from_deps if is_whole else None)
        agent = Agent("top", model=Recording([call("test", task="go"), "done"]), tools=[child])
    async with Runtime() as runtime:
        paused = await runtime.run(agent, "go", deps=True)
        yes = Approve(paused.pending[0].id, by="sam", arguments=edit)
        outcome = checked(await (await runtime.resume(paused.run_id, yes, deps=False)).wait())
    assert (outcome.reason, pay.began) == ("completed", [])
    assert statuses(outcome) == [("send", "applied")]
    assert not is_whole or "Its call send {}: applied" in results(outcome)[0]


@virtual
async def test_an_effect_in_flight_at_a_crash_is_verified_but_not_retried_once_disabled():
    async def verify(call, ctx):
        return None

    async def again(result, ctx):
        return hooks.Retry("again")

    store = MemoryStore()
    valve = probe("valve", effect=True, repeat="safe", verify=verify, enabled=from_deps, takes=1)
    script = by_results(call("valve"), "done")
    agent = make(script, valve, durable=True, hooks=[hooks.after_tool(again)])
    async with dying(agent, Link(store, lambda *_: bool(valve.began))) as first:
        await first.start(agent, "go", deps=True)
        await anyio.sleep(0.5)
    (outcome,) = await recovered(agent, store)
    assert (valve.began, statuses(outcome)) == ([0], [("valve", "unknown")])


@virtual
@either
@pytest.mark.parametrize("answer", [LookupError("no sk-1"), 7])
async def test_a_function_that_fails_ends_the_run_before_any_model_call(which, answer):
    async def broken(ctx):
        if isinstance(answer, Exception):
            raise answer
        return answer

    agent = as_option(which, broken)
    outer = make([call("test", task="go"), "done"], agent.as_tool(), hooks=[hooks.redact(r"sk-1")])
    outcome = await play(outer)
    assert (outcome.reason, told(agent)) == ("crashed", [])
    assert f".{which} raised" in outcome.detail
    assert "sk-1" not in repr(outcome)


@either
async def test_a_function_that_blocks_its_thread_is_left_behind_at_the_deadline(which):
    release = threading.Event()
    agent = as_option(which, lambda ctx: release.wait())
    outcome = await play(agent, budget=Budget(seconds=0.5))
    release.set()
    assert (outcome.limit, told(agent)) == ("seconds", [])
    assert outcome.abandoned[0].endswith(which)


@virtual
async def test_no_function_is_asked_after_a_cancel_or_a_denied_start():
    async def cancelling(ctx):
        run.cancel()
        return "text"

    async def deny(change, ctx):
        return hooks.Deny("no")

    never = counting()
    async with Runtime() as runtime:
        agent = make(["done"], probe("read", enabled=never), instructions=cancelling)
        run = await runtime.start(agent, "go")
        assert (await run.wait()).reason == "cancelled"
    denied = await play(make(["done"], instructions=never, hooks=[hooks.before_state_change(deny)]))
    assert (denied.reason, never.asked, told(agent)) == ("policy_denied", 0, [])


def test_options_that_are_no_functions_are_refused():
    with pytest.raises(TypeError, match="enabled of tool 'read' must be a function"):
        probe("read", enabled=False)
    with pytest.raises(TypeError, match="instructions must be a str or a function"):
        make(["done"], instructions=["text"])


async def test_check_faults_strikes_at_the_functions():
    def setup():
        pay = probe("pay", effect=True, enabled=lambda ctx: charged.append(1) or True)
        agent, charged = make([call("pay"), "done"], pay, instructions=counting(), durable=True), []
        return Trial(agent, "go", effects=lambda: charged)

    with pytest.raises(AssertionError) as caught:  # this `enabled` changes the world
        await check_faults(setup)
    assert "pay.enabled" in str(caught.value)
