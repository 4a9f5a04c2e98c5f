import threading

import anyio
import msgspec
import pytest

from checkrein import (
    Agent,
    Approve,
    Budget,
    Context,
    Decline,
    NotResumable,
    Runtime,
    StopReason,
    approvers,
    events,
    hooks,
    tool,
)
from checkrein.models import ModelError, Price
from checkrein.stores import MemoryStore
from checkrein.testing import ScriptedModel, call
from support import (
    VIRTUAL,
    Recording,
    approve_all,
    checked,
    make,
    of,
    play,
    probe,
    results,
    statuses,
)
from support.dying import Link, by_results, dying, recovered

pytestmark = VIRTUAL
ASK = call("helper", task="help")


def helper(script, *tools, name="helper", **options):
    return Agent(name, model=Recording(script), tools=tools, **options)


def parent_of(*children, script=(ASK, "done"), **options):
    return make(script, *(child.as_tool() for child in children), **options)


def tireless(name):
    return lambda request: call(name, n=request.turn) if request.tools else "report"


def inner(outcome, kind):
    found = [event.event for event in of(outcome, events.SubAgentEvent)]
    return [event for event in found if isinstance(event, kind)]


async def test_a_child_sees_only_its_task_and_its_answer_is_the_result():
    seen = []

    async def where(ctx: Context[str]) -> str:
        seen.append((ctx.deps, ctx.run_id, ctx.agent, ctx.owner))
        return "here"

    child = helper([call("where"), "found it"], where)
    outcome = await play(parent_of(child), "private", deps="d", owner="ada", run_id="r")
    assert (outcome.output, results(outcome)) == ("done", ["found it"])
    assert child.model.requests[0].messages[0].content == "help"
    assert seen == [("d", "r", "helper", "ada")]
    (stop,) = inner(outcome, events.RunStopped)
    assert (stop.usage.turns, outcome.usage.turns, outcome.usage.tool_calls) == (2, 4, 2)
    assert outcome.usage.tokens == stop.usage.tokens + sum(
        event.tokens for event in of(outcome, events.ModelReplied)
    )


@pytest.mark.parametrize("children", [1, 2, 7])
@pytest.mark.parametrize(
    "budget", [Budget(turns=5), Budget(tool_calls=9), Budget(tokens=3000), Budget(cost=9)]
)
async def test_children_cannot_escape_their_parents_budget(budget, children):
    work = probe("work", takes=1, cost=1)
    child = helper(tireless("work"), work, budget=Budget(turns=20))
    child.model.price = Price(1000, 1000)
    asks = [call("helper", task=str(n)) for n in range(children)]
    parent = parent_of(child, script=lambda r: asks if r.turn == 1 else "done", budget=budget)
    outcome = await play(parent)
    turns = len(parent.model.requests) + len(child.model.requests)
    assert turns == outcome.usage.turns <= budget.turns
    assert len(work.began) + children <= outcome.usage.tool_calls <= budget.tool_calls
    assert outcome.usage.tokens <= budget.tokens
    assert outcome.usage.cost <= (budget.cost or 999)
    assert outcome.output == "done"  # it kept enough back to answer
    assert work.began or children > 1


async def test_a_wide_batch_of_children_waits_for_turns_instead_of_starving():
    child = helper([call("work"), "ok"], probe("work", takes=1))
    asks = [call("helper", task=str(n)) for n in range(11)]
    outcome = await play(parent_of(child, script=[asks, "done"], budget=Budget(turns=26)))
    assert (results(outcome), outcome.usage.seconds < 11) == (["ok"] * 11, True)


async def test_a_childs_own_budget_narrows_and_its_report_reaches_the_parent():
    child = helper(tireless("work"), probe("work"), budget=Budget(turns=2))
    outcome = await play(parent_of(child))
    assert outcome.reason is StopReason.COMPLETED
    assert "The budget of 2 turns ran out\nreport" in results(outcome)[0]


async def test_the_parent_is_told_what_a_failed_child_changed():
    child = helper([call("pay", n=5), ModelError("down")], probe("pay", effect=True))
    assert 'pay {"n":5}: applied' in results(await play(parent_of(child)))[0]


async def test_children_that_only_read_run_side_by_side_and_others_alone():
    for effect, seconds in (False, 5), (True, 10):
        work = probe("work", takes=5, effect=effect, repeat="allowed" if effect else None)
        asks = [ASK, call("helper", task="too")]
        child = helper([call("work"), "ok"], work)
        async with Runtime(max_running=1) as runtime:
            outcome = await runtime.run(parent_of(child, script=[asks, "done"]), "go")
        assert (results(outcome), outcome.usage.seconds) == (["ok"] * 2, pytest.approx(seconds))


async def test_cancel_reaches_every_descendant_and_queued_calls_never_start():
    tick, send = probe("tick", takes=10), probe("send", effect=True)
    queued = [call("tick"), *(call("send", n=n) for n in range(4))]
    grandchild = helper([queued], tick, send, name="deep")
    child = helper([call("deep", task="x")], grandchild.as_tool())
    async with Runtime() as runtime:
        run = await runtime.start(parent_of(child), "go")
        await anyio.sleep(1)
        assert [live.id for live in runtime.live_runs()] == [run.id]
        run.cancel()
        outcome = checked(await run.wait())
        await anyio.sleep(60)
    assert (outcome.reason, outcome.abandoned) == (StopReason.CANCELLED, [])
    assert (tick.began, tick.done, send.began) == ([0], [], [])


async def test_a_cancel_from_another_thread_stops_a_child_at_once():
    async def first() -> str:
        thread = threading.Thread(target=run.cancel)
        thread.start()
        thread.join()
        return "ok"

    child = helper([call("first"), "more"], first)
    async with Runtime() as runtime:
        run = await runtime.start(parent_of(child), "go")
        assert checked(await run.wait()).reason is StopReason.CANCELLED
    assert len(child.model.requests) == 1


async def test_a_childs_sibling_call_does_not_begin_after_a_cancel_from_another_thread(monkeypatch):
    # Else the thread waits for the tool that joins it, and news of that stall stops the child.
    monkeypatch.setattr("checkrein._vocabulary.limits.DEADLINE_SECONDS", 0)
    began = []

    async def stop(n: int) -> None:
        began.append(n)
        thread = threading.Thread(target=run.cancel)
        thread.start()
        thread.join()
        await anyio.sleep(1)

    child = helper([[call("stop", n=1), call("stop", n=2)]], stop)
    async with Runtime() as runtime:
        run = await runtime.start(parent_of(child), "go")
        assert checked(await run.wait()).reason is StopReason.CANCELLED
    assert len(began) == 1


async def test_a_childs_effect_in_flight_finishes_and_is_listed_at_the_root():
    send = probe("send", effect=True, takes=5)
    async with Runtime() as runtime:
        run = await runtime.start(parent_of(helper([call("send")], send)), "go")
        await anyio.sleep(1)
        run.cancel()
        outcome = checked(await run.wait())
        assert [entry.status for entry in await runtime.store.effects(run.id)] == ["applied"]
    assert (statuses(outcome), send.done) == ([("send", "applied")], [0])


@pytest.mark.parametrize("effect", [False, True])
async def test_the_parents_deadline_holds_over_a_child_that_will_not_stop(effect):
    @tool(effect=effect)
    async def stubborn() -> None:
        try:
            await anyio.sleep_forever()
        finally:
            await anyio.sleep(1)

    child = helper([call("stubborn")], stubborn, budget=Budget(seconds=None))
    outcome = await play(parent_of(child, budget=Budget(seconds=3)))
    assert (outcome.limit, bool(outcome.abandoned)) == ("seconds", True)
    assert outcome.usage.seconds < 3.1
    assert statuses(outcome) == [("stubborn", "unknown")] * effect


async def test_a_childs_own_deadline_is_only_a_failed_call():
    child = helper([call("slow")], probe("slow", takes=99), budget=Budget(seconds=2))
    outcome = await play(parent_of(child))
    assert outcome.output == "done"
    assert "2 seconds ran out" in results(outcome)[0]


@pytest.mark.parametrize(
    "policy",
    [
        hooks.deny("send"),
        hooks.read_only(),
        hooks.allow("helper"),
        hooks.before_tool(lambda call, ctx: None),
    ],
)
async def test_a_child_inherits_its_parents_policy(policy):
    async def judge(call, ctx):
        return hooks.Deny("no") if call.tool == "send" else None

    send = probe("send", effect=True)
    policy = hooks.before_tool(judge) if hasattr(policy, "point") else policy
    outcome = await play(parent_of(helper([call("send"), "sent"], send), hooks=[policy]))
    assert (outcome.reason, send.began) == (StopReason.POLICY_DENIED, [])


async def test_placeholders_keep_their_meaning_across_the_tree():
    got = []

    async def ring(number: str) -> str:
        got.append(number)
        return "They say: try 222"

    child = helper([call("ring", number="[redacted-1]"), "Try [redacted-2]"], ring)
    script = [call("helper", task="ring [redacted-1]"), call("ring", number="[redacted-2]"), "ok"]
    policy = [hooks.redact(r"111|222", restore_for=["ring"])]
    outcome = await play(make(script, child.as_tool(), ring, hooks=policy), "ring 111")
    assert got == ["111", "222"]
    assert "They say: try [redacted-2]" in msgspec.json.encode(outcome).decode()


async def test_a_childs_placeholder_reaches_no_tool_of_its_parent():
    got = []

    async def ring(number: str) -> None:
        got.append(number)

    child = helper(["It is 555"], hooks=[hooks.redact("555")])
    outcome = await play(
        make([ASK, call("ring", number="[redacted-1]"), "ok"], child.as_tool(), ring)
    )
    assert (got, results(outcome)[0]) == ([], "It is [redacted-1]")


async def test_an_effect_is_applied_once_in_the_whole_tree():
    send = probe("send", effect=True)
    script = [call("send"), ASK, "done"]
    outcome = await play(make(script, send, helper([call("send"), "ok"], send).as_tool()))
    assert (outcome.output, send.began) == ("done", [0])


async def test_an_unknown_effect_in_a_child_ends_the_tree():
    child = helper([call("send")], probe("send", effect=True, raises=OSError("lost")))
    outcome = await play(parent_of(child))
    assert (outcome.reason, statuses(outcome)) == (StopReason.EFFECT_UNKNOWN, [("send", "unknown")])


async def test_a_payment_that_a_childs_deadline_left_in_doubt_ends_the_tree():
    pay = probe("pay", effect=True, takes=9)
    child = helper([call("pay")], pay, budget=Budget(seconds=1))
    outcome = await play(parent_of(child, script=[ASK, call("helper", task="again"), "done"]))
    assert (outcome.reason, pay.began) == (StopReason.EFFECT_UNKNOWN, [0])


def gated_tree(**options):
    read, pay = probe("read"), probe("pay", effect=True, approval=True)
    deep = helper(by_results(call("read"), call("pay", n=1), "paid"), read, pay, name="deep")
    child = helper(by_results(call("deep", task="x"), "ok"), deep.as_tool())
    return parent_of(child, script=by_results(ASK, "done"), **options), read, pay, deep


async def test_an_approval_surfaces_at_the_root_and_resumes_in_place_after_a_restart():
    store = MemoryStore()
    paused = await play(gated_tree()[0], store=store)
    (pending,) = paused.pending
    assert (pending.tool, pending.path) == ("pay", ("helper", "deep"))
    assert [event.call_id for event in of(paused, events.ApprovalRequested)] == [pending.id]
    agent, read, pay, deep = gated_tree()
    async with Runtime([agent], store=store) as runtime:
        assert (await runtime.outcome(paused.run_id)).pending == paused.pending
        edit = Approve(pending.id, by="sam", arguments={"n": 2})
        outcome = checked(await (await runtime.resume(paused.run_id, edit)).wait())
        with pytest.raises(NotResumable):
            await runtime.resume(paused.run_id, edit)
    assert (outcome.output, read.began, pay.began) == ("done", [], [2])
    assert (len(deep.model.requests), outcome.usage.turns) == (1, 7)
    assert [event.by for event in of(outcome, events.ApprovalDecided)] == ["sam"]
    assert statuses(outcome) == [("pay", "applied")]


@pytest.mark.parametrize(
    ("stop", "reason"), [(True, StopReason.ESCALATED_TO_PERSON), (False, StopReason.COMPLETED)]
)
async def test_a_decline_ends_the_tree_or_is_told_to_the_child(stop, reason):
    agent, _, pay, _ = gated_tree()
    async with Runtime() as runtime:
        paused = await runtime.run(agent, "go")
        no = Decline(paused.pending[0].id, by="kim", stop=stop)
        outcome = checked(await (await runtime.resume(paused.run_id, no)).wait())
    assert (outcome.reason, pay.began) == (reason, [])


async def test_a_decline_holds_for_the_next_child():
    peek = probe("peek", approval=True)
    script = [ASK, call("helper", task="again"), "done"]
    async with Runtime() as runtime:
        paused = await runtime.run(
            parent_of(helper([call("peek"), "no"], peek), script=script), "go"
        )
        no = Decline(paused.pending[0].id, by="kim", stop=False)
        outcome = checked(await (await runtime.resume(paused.run_id, no)).wait())
    assert (outcome.output, peek.began) == ("done", [])


async def test_decisions_for_several_children_accumulate_under_their_own_approvers():
    peek = probe("peek", approval=True)
    child = helper([call("peek"), "seen"], peek, approvers=[approvers.role("boss")])
    agent = parent_of(child, script=[[ASK, call("helper", task="too")], "done"])
    async with Runtime() as runtime:
        outcome = await runtime.run(agent, "go")
        with pytest.raises(NotResumable, match="role"):
            await approve_all(runtime, outcome)
        for left in 2, 1:
            assert (len(outcome.pending), peek.began) == (left, [])
            yes = Approve(outcome.pending[-1].id, by="sam", roles=["boss"])
            outcome = checked(await (await runtime.resume(outcome.run_id, yes)).wait())
    assert (results(outcome), peek.began) == (["seen"] * 2, [0, 0])


@pytest.mark.parametrize("durable", [True, False])
@pytest.mark.long
async def test_a_death_at_any_write_of_a_tree_repeats_nothing(durable):
    seen = set()
    for fatal in range(56):
        store, count = MemoryStore(), iter(range(1000))
        link = Link(store, lambda *_, count=count, fatal=fatal: next(count) == fatal)
        agent, _, pay, deep = gated_tree(durable=durable, budget=Budget(turns=20))
        async with dying(agent, link) as first:
            with anyio.move_on_after(5):
                await approve_all(first, await first.run(agent, "go", run_id="r"))
        if await store.load("r") is None:
            continue
        await recovered(agent, store)
        async with Runtime([agent], store=store) as second:
            if (outcome := await second.outcome("r")).pending:
                outcome = await approve_all(second, outcome)
        seen.add(outcome.reason)
        assert len(pay.began) <= len(outcome.effects) <= 1
        assert outcome.usage.turns >= len(deep.model.requests) or not durable
        if outcome.reason is StopReason.COMPLETED:
            assert (pay.done, statuses(outcome)) == ([1], [("pay", "applied")])
    expected = {StopReason.COMPLETED, StopReason.EFFECT_UNKNOWN}
    assert seen == expected if durable else seen == expected | {StopReason.CRASHED}


@pytest.mark.long(keep=1)
async def test_a_death_at_any_write_keeps_what_an_approver_edited_in_a_sub_agent():
    ran = set()
    for fatal in range(40):
        store, count, pay = MemoryStore(), iter(range(1000)), probe("pay", approval=True)
        link = Link(store, lambda *_, count=count, fatal=fatal: next(count) == fatal)
        child = helper(by_results(call("pay", n=1), "ok"), pay)
        both = [call(child.name, task="one"), call(child.name, task="two")]
        agent = make(by_results(both, "", "ok"), child.as_tool(), durable=True)
        async with dying(agent, link) as first:
            with anyio.move_on_after(5):
                paused = await first.run(agent, "go")
                edits = [Approve(each.id, by="sam", arguments={"n": 2}) for each in paused.pending]
                await first.resume(paused.run_id, *edits)
        await recovered(agent, store)
        ran.update(pay.began)
    assert ran == {2}


async def test_a_durable_tree_left_at_shutdown_goes_on_inside_the_child():
    store, send, slow = MemoryStore(), probe("send", effect=True), probe("slow", takes=5)
    child = helper(by_results(call("send"), call("slow"), "ok"), send, slow)
    agent = parent_of(child, durable=True)
    async with Runtime(store=store) as runtime:
        await runtime.start(agent, "go")
        await anyio.sleep(1)
    (outcome,) = await recovered(agent, store)
    assert (results(outcome), send.began, slow.done) == (["ok"], [0], [0])
    assert len(child.model.requests) == 3


async def test_a_sub_agent_that_has_begun_does_not_give_its_tool_call_back():
    async def think(request):
        await anyio.sleep(1)
        return "found"

    store, read = MemoryStore(), probe("read", takes=1)
    child = Agent("helper", model=Recording(think))
    script = [[call("read"), call("helper", task="look")], "done"]
    agent = make(script, read, child.as_tool(), durable=True, budget=Budget(tool_calls=2))
    async with Runtime(store=store) as first:
        await first.start(agent, "go")
        await anyio.sleep(0.5)
    (outcome,) = await recovered(agent, store)
    assert (read.began, results(outcome)[1]) == ([0], "found")


def test_a_tree_is_checked_as_a_whole_when_it_is_built():
    unpriced = Agent("helper", model=ScriptedModel(["hi"], price=None))
    with pytest.raises(ValueError, match="has no price"):
        parent_of(unpriced, budget=Budget(cost=1))
    with pytest.raises(ValueError, match="pass name="):
        helper(["hi"], name="two words").as_tool()


async def test_two_effects_of_one_name_are_refused():
    sms, mail = (helper(["x"], probe("send", effect=True), name=name) for name in ("sms", "mail"))
    with pytest.raises(ValueError, match="two tools named 'send'"):
        parent_of(sms, mail)
