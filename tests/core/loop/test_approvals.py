"""G5."""

import anyio
import msgspec
import pytest

from checkrein import (
    Approve,
    Budget,
    Context,
    Decline,
    NotResumable,
    Overloaded,
    Runtime,
    StopReason,
    events,
    hooks,
    tool,
)
from checkrein.stores import MemoryStore, Write
from checkrein.testing import call
from support import VIRTUAL, SlowStore, approve_all, checked, make, of, probe, results

pytestmark = VIRTUAL


@pytest.fixture
def pay():
    return probe("pay", approval=True, effect=True)


async def decide(runtime, paused, *decisions):
    return checked(await (await runtime.resume(paused.run_id, *decisions)).wait())


async def refusal(runtime, run_id, *decisions, **options):
    with pytest.raises(NotResumable) as caught:
        await runtime.resume(run_id, *decisions, **options)
    return caught.value.why


def yes(paused, index=0, **options):
    return Approve(paused.pending[index].id, by="sam", **options)


async def test_a_gated_call_runs_only_after_a_named_person_approved_it(pay):
    async with Runtime() as runtime:
        paused = await runtime.run(make([call("pay", n=7), "paid"], pay), "go")
        assert (paused.reason, paused.persisted, pay.began) == ("awaiting_approval", True, [])
        assert [(p.tool, p.arguments) for p in paused.pending] == [("pay", {"n": 7})]
        assert await runtime.outcome(paused.run_id) == paused
        outcome = await approve_all(runtime, paused)
        kept = await runtime.outcome(paused.run_id)
    assert (outcome.output, pay.done) == ("paid", [7])
    (decision,), (start,) = of(outcome, events.ApprovalDecided), of(outcome, events.ToolStarted)
    assert (decision.by, decision.call_id, decision.arguments) == ("sam", start.call_id, {"n": 7})
    assert start.approved_by == "sam"
    assert (kept.output, kept.messages, of(kept, events.ApprovalDecided)) == (
        "paid",
        [],
        [decision],
    )


@pytest.mark.parametrize("by", ["", "  ", None])
async def test_a_decision_needs_a_name(by):
    with pytest.raises(ValueError, match="must name the person"):
        Approve("call", by=by)


async def test_resume_in_another_runtime_repeats_no_sibling_and_uses_the_new_deps():
    count, after, store = probe("count"), probe("after"), MemoryStore()

    @tool(approval=True)
    async def gated(ctx: Context) -> str:
        return ctx.deps

    agent = make([[call("count"), call("gated"), call("after")], "done"], count, gated, after)
    async with Runtime(store=store) as first:
        paused = await first.run(agent, "go", deps="old")
    assert (count.done, after.began, results(paused)) == ([0], [], ["ok"])
    async with Runtime(store=store) as stranger:
        assert await refusal(stranger, paused.run_id, yes(paused)) == "incompatible"
    async with Runtime([agent], store=store) as second:
        outcome = await approve_all(second, paused, deps="new")
    assert (count.done, after.done, results(outcome)) == ([0], [0], ["ok", "new", "ok"])


async def test_decisions_accumulate_until_each_call_has_one(pay):
    async with Runtime() as runtime:
        paused = await runtime.run(make([[call("pay", n=n) for n in (1, 2, 3)], "done"], pay), "go")
        first, second, third = (pending.id for pending in paused.pending)
        still = await decide(
            runtime, paused, Approve(third, by="sam"), Decline(first, by="kim", stop=False)
        )
        assert ([p.id for p in still.pending], pay.began) == ([second], [])
        assert await refusal(runtime, paused.run_id, Approve(third, by="sam")) == "wrong_call"
        outcome = await decide(runtime, paused, Approve(second, by="ada"))
    assert (outcome.output, pay.done) == ("done", [2, 3])
    assert [event.approved_by for event in of(outcome, events.ToolStarted)] == ["ada", "sam"]


async def test_a_decline_ends_the_run_and_nothing_in_the_batch_runs(pay):
    async with Runtime() as runtime:
        paused = await runtime.run(make([[call("pay", n=1), call("pay", n=2)]], pay), "go")
        no = Decline(paused.pending[1].id, by="kim", reason="too dear")
        outcome = await decide(runtime, paused, yes(paused), no)
        assert await refusal(runtime, paused.run_id, yes(paused)) == "ended"
    assert (outcome.reason, outcome.detail) == ("escalated_to_person", "kim declined pay: too dear")
    assert (pay.began, outcome.usage.tool_calls) == ([], 0)


async def test_a_declined_call_is_not_put_to_a_person_again(pay):
    async with Runtime() as runtime:
        paused = await runtime.run(make([call("pay")], pay), "go")
        outcome = await decide(runtime, paused, Decline(paused.pending[0].id, by="kim", stop=False))
    assert (outcome.reason, pay.began, len(results(outcome))) == (StopReason.TOOL_FAILED, [], 4)
    assert len(of(outcome, events.ApprovalRequested)) == 1


async def test_of_many_racing_approvals_one_wins(pay):
    store = SlowStore(lambda *_: anyio.sleep(0.1))
    agent, won, lost = make([call("pay"), "done"], pay), [], []

    async def race(runtime):
        try:
            won.append(await approve_all(runtime, paused))
        except NotResumable as error:
            lost.append(error.why)

    async with Runtime([agent], store=store) as one, Runtime([agent], store=store) as two:
        paused = await one.run(agent, "go")
        async with anyio.create_task_group() as group:
            for runtime in [one, two] * 4:
                group.start_soon(race, runtime)
        assert await refusal(two, paused.run_id, yes(paused)) == "ended"
    assert (len(won), len(lost), pay.began) == (1, 7, [0])
    assert set(lost) <= {"claimed", "ended"}


async def test_a_repeated_click_cannot_approve_the_next_call(pay):
    async with Runtime() as runtime:
        first = await runtime.run(make([call("pay", n=1), call("pay", n=2)], pay), "go")
        second = await approve_all(runtime, first)
        assert await refusal(runtime, first.run_id, yes(first)) == "wrong_call"
        assert await runtime.outcome(first.run_id) == second
    assert pay.began == [1]


async def test_each_refusal_says_why_and_loses_nothing(pay):
    async with Runtime() as runtime:
        paused = await runtime.run(make([call("pay"), "done"], pay), "go", owner="ada")
        run_id, mine = paused.run_id, {"owner": "ada"}
        assert await refusal(runtime, "nonsense", yes(paused)) == "unknown"
        assert await refusal(runtime, run_id, yes(paused), owner="eve") == "wrong_owner"
        assert await refusal(runtime, run_id, yes(paused)) == "wrong_owner"
        assert await refusal(runtime, run_id, **mine) == "wrong_call"
        assert await refusal(runtime, run_id, yes(paused), yes(paused), **mine) == "wrong_call"
        assert (await approve_all(runtime, paused, **mine)).output == "done"


async def test_a_resume_that_fails_early_can_be_tried_again(pay):
    failures = [OSError("disk full")]

    async def before(operation, _):
        if operation == "claim" and failures:
            raise failures.pop()

    async with Runtime(store=SlowStore(before), max_running=1) as runtime:
        paused = await runtime.run(make([call("pay"), "done"], pay), "go")
        with pytest.raises(OSError, match="disk full"):
            await approve_all(runtime, paused)
        hog = await runtime.start(make([call("w"), "done"], probe("w", takes=5)), "go")
        with pytest.raises(Overloaded):
            await approve_all(runtime, paused)
        await hog.wait()
        assert ((await approve_all(runtime, paused)).output, pay.began) == ("done", [0])


async def test_a_resume_that_loses_its_place_while_claiming_stays_paused(pay):
    async with Runtime(store=SlowStore(lambda *_: anyio.sleep(1)), max_running=1) as runtime:
        paused = await runtime.run(make([call("pay"), "done"], pay), "go")

        async def take_the_place():
            await anyio.sleep(1.5)
            await runtime.run(make([call("w"), "done"], probe("w", takes=5)), "go")

        async with anyio.create_task_group() as group:
            group.start_soon(take_the_place)
            with pytest.raises(Overloaded):
                await approve_all(runtime, paused)
        assert ((await approve_all(runtime, paused)).output, pay.began) == ("done", [0])


async def test_an_accepted_approval_outlives_its_caller(pay):
    async with Runtime(store=SlowStore(lambda *_: anyio.sleep(1))) as runtime:
        paused = await runtime.run(make([call("pay"), "done"], pay), "go")
        with anyio.move_on_after(1.5):
            await approve_all(runtime, paused)
        await anyio.sleep(60)
        assert ((await runtime.outcome(paused.run_id)).output, pay.began) == ("done", [0])


async def test_only_the_edited_arguments_run_and_the_model_is_told(pay):
    agent = make([call("pay", n=100), "done"], pay)
    async with Runtime() as runtime:
        paused = await runtime.run(agent, "go")
        paused.pending[0].arguments["n"] = 999  # a copy: changing it changes nothing
        outcome = await decide(runtime, paused, yes(paused, arguments={"n": 10}))
    assert pay.began == [10]
    assert (
        'A person changed the arguments to {"n":10}' in agent.model.requests[1].messages[-1].content
    )
    (decision,) = of(outcome, events.ApprovalDecided)
    assert (decision.arguments, decision.edited, decision.by) == ({"n": 100}, {"n": 10}, "sam")


async def test_an_invalid_edit_is_asked_about_again(pay):
    async with Runtime() as runtime:
        paused = await runtime.run(make([call("pay", n=1), "done"], pay), "go")
        again = await decide(runtime, paused, yes(paused, arguments={"n": "ten"}))
        assert (pay.began, again.pending[0].arguments) == ([], {"n": 1})
        assert "Expected `int`" in again.pending[0].reason
        assert ((await approve_all(runtime, again)).output, pay.began) == ("done", [1])


@pytest.mark.parametrize("how", ["edit", "tighter policy"])
async def test_policy_is_applied_again_just_before_execution(pay, how):
    most = 50

    @hooks.before_tool
    async def cap(call, ctx):
        return hooks.Deny("too much") if call.arguments["n"] > most else None

    async with Runtime() as runtime:
        paused = await runtime.run(make([call("pay", n=10)], pay, hooks=[cap]), "go")
        most = 50 if how == "edit" else 5
        outcome = await decide(
            runtime, paused, yes(paused, arguments={"n": 99} if how == "edit" else None)
        )
    assert (outcome.reason, pay.began) == (StopReason.POLICY_DENIED, [])


async def test_a_call_that_hooks_change_after_approval_is_asked_about_again(pay):
    most = 100

    @hooks.before_tool
    async def clamp(call, ctx):
        return hooks.Rewrite({"n": min(call.arguments["n"], most)})

    async with Runtime() as runtime:
        paused = await runtime.run(make([call("pay", n=500), "done"], pay, hooks=[clamp]), "go")
        assert paused.pending[0].arguments == {"n": 100}
        most = 20
        again = await approve_all(runtime, paused)
        assert (again.pending[0].arguments, pay.began) == ({"n": 20}, [])
        assert await refusal(runtime, paused.run_id, yes(paused)) == "wrong_call"
        await approve_all(runtime, again)
    assert pay.began == [20]


async def test_a_hook_can_ask_and_an_approval_is_good_for_one_execution():
    @hooks.before_tool
    async def ask(call, ctx):
        return hooks.Ask("unusual")

    @hooks.after_tool
    async def again(result, ctx):
        return hooks.Retry()

    work = probe("work", raises=OSError())
    async with Runtime() as runtime:
        paused = await runtime.run(make([call("work"), "done"], work, hooks=[ask, again]), "go")
        assert paused.pending[0].reason == "unusual"
        assert ((await approve_all(runtime, paused)).output, work.began) == ("done", [0])


async def test_a_tool_removed_during_the_pause_is_not_run(pay):
    store = MemoryStore()
    async with Runtime(store=store) as runtime:
        paused = await runtime.run(make([call("pay")], pay), "go")
    async with Runtime([make(["oh well"], probe("other"))], store=store) as runtime:
        outcome = await approve_all(runtime, paused)
    assert (outcome.output, "no tool 'pay'" in results(outcome)[0]) == ("oh well", True)


async def test_a_run_resumes_with_its_own_agent_not_a_namesake():
    ours, theirs = probe("pay", approval=True), probe("pay", approval=True)
    async with Runtime() as runtime:
        await runtime.run(make([call("pay"), "done"], theirs), "go")
        await approve_all(runtime, await runtime.run(make([call("pay"), "done"], ours), "go"))
    assert (ours.began, theirs.began) == ([0], [])


async def test_an_approval_expires_by_itself_and_a_late_one_is_refused(pay):
    async with Runtime(approval_timeout=3600) as runtime:
        agent = make([call("pay")], pay)
        early = [await runtime.run(agent, "go") for _ in range(250)]
        await anyio.sleep(1800)
        later = await runtime.run(agent, "go")
        await anyio.sleep(1810)
        assert {(await runtime.outcome(p.run_id)).reason for p in early} == {"escalated_to_person"}
        assert (await runtime.outcome(later.run_id)).reason == "awaiting_approval"
        await anyio.sleep(1800)
        assert "expired" in (await runtime.outcome(later.run_id)).detail
        assert await refusal(runtime, later.run_id, yes(later)) == "expired"
    assert pay.began == []


async def test_a_late_approval_is_refused_even_when_the_sweep_is_failing(pay, caplog):
    class Unsweepable(MemoryStore):
        async def expiring(self, limit):
            raise OSError

    async with Runtime(store=Unsweepable(), approval_timeout=3600) as runtime:
        paused = await runtime.run(make([call("pay")], pay), "go")
        await anyio.sleep(3601)
        assert await refusal(runtime, paused.run_id, yes(paused)) == "expired"
        assert (await runtime.outcome(paused.run_id)).reason == "escalated_to_person"
    assert 2 < caplog.text.count("Could not sweep") < 30


async def test_a_paused_run_holds_no_task(pay):
    async with Runtime() as runtime:
        await anyio.sleep(1)
        before = len(anyio.get_running_tasks())
        for _ in range(20):
            await runtime.run(make([call("pay")], pay), "go")
        await anyio.sleep(1)
        assert len(anyio.get_running_tasks()) == before


@pytest.mark.parametrize(("data", "cause"), [(b'{"version":99}', "version 99"), (b"{", "damaged")])
async def test_a_checkpoint_that_cannot_be_read_is_refused_with_the_cause(pay, data, cause):
    store = MemoryStore()
    async with Runtime(store=store) as runtime:
        paused = await runtime.run(make([call("pay")], pay), "go")
        run = await store.load(paused.run_id)
        record = msgspec.structs.replace(run.record, revision=run.record.revision + 1, data=data)
        await store.write([Write(paused.run_id, run.host, run.token, record)])
        with pytest.raises(NotResumable, match=cause):
            await approve_all(runtime, paused)


async def test_a_pause_that_cannot_be_saved_is_a_crash(pay):
    async def before(operation, _):
        if operation == "paused":
            raise OSError("disk full")

    async with Runtime(store=SlowStore(before)) as runtime:
        outcome = checked(await runtime.run(make([call("pay")], pay), "go"))
    assert (outcome.reason, "disk full" in outcome.detail) == (StopReason.CRASHED, True)


async def test_a_pause_that_is_overtaken_before_it_is_acknowledged_cannot_also_be_resumed(pay):
    class SlowToAnswer(MemoryStore):
        async def write(self, writes):
            receipts = await super().write(writes)
            await anyio.sleep(9 * any(w.record and w.record.status == "paused" for w in writes))
            return receipts

    async with Runtime(store=SlowToAnswer()) as runtime:
        run = await runtime.start(make([call("pay")], pay, budget=Budget(seconds=5)), "go")
        await anyio.sleep(1)
        assert await refusal(runtime, run.id, yes(await runtime.outcome(run.id))) == "ended"
        assert ((await run.wait()).limit, pay.began) == ("seconds", [])
