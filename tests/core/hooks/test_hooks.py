import threading

import anyio
import pytest

from checkrein import Approve, Runtime, StopReason, events, hooks
from checkrein.testing import call
from support import approve_all, make, of, play, probe, results

pytestmark = pytest.mark.anyio
POINTS = ["before_state_change", "after_state_change", "before_model", "after_model"]
POINTS += ["before_tool", "after_tool"]


def saying(point, verdict):
    async def judge(subject, ctx):
        return verdict(subject) if callable(verdict) else verdict

    return getattr(hooks, point)(judge)


def verdicts(outcome):
    return [(event.point, event.verdict) for event in of(outcome, events.HookVerdict)]


async def test_all_six_points_in_order():
    log = []

    def noting(point):
        return saying(point, lambda s: log.append(f"{point} {getattr(s, 'kind', '')}".strip()))

    agent = make([call("pay"), "done"], probe("pay", approval=True), hooks=map(noting, POINTS))
    async with Runtime() as runtime:
        await approve_all(runtime, await runtime.run(agent, "go"))

    def change(kind):
        return [f"before_state_change {kind}", f"after_state_change {kind}"]

    assert log == [
        *[*change("start"), "before_model", "after_model", "before_tool", *change("pause")],
        *[*change("resume"), "before_tool", "after_tool", "before_model", "after_model"],
        *change("end"),
    ]


@pytest.mark.parametrize("point", POINTS)
@pytest.mark.parametrize(
    ("verdict", "reason"),
    [(hooks.Deny("no"), "policy_denied"), (hooks.HandOver("no"), "escalated_to_person")],
)
async def test_any_point_can_end_the_run(point, verdict, reason):
    work = probe("work", returns="result")
    outcome = await play(make([call("work"), "done"], work, hooks=[saying(point, verdict)]))
    assert (outcome.reason, outcome.detail, len(work.began)) == (
        reason,
        "no",
        point == "after_tool",
    )
    assert verdicts(outcome)[0] == (point, type(verdict).__name__)
    assert "result" not in results(outcome)


@pytest.mark.parametrize("point", POINTS)
@pytest.mark.parametrize("fault", [lambda _: 1 / 0, False, "deny"])
async def test_a_hook_that_raises_or_answers_nonsense_fails_closed(point, fault):
    work = probe("work", returns="unjudged")
    outcome = await play(make([call("work"), "done"], work, hooks=[saying(point, fault)]))
    assert (outcome.reason, len(work.began)) == (StopReason.CRASHED, point == "after_tool")
    assert outcome.detail.startswith("The hook judge raised")
    assert of(outcome, events.HookFailed)[0].hook == "judge"
    assert "unjudged" not in repr(outcome)


@pytest.mark.parametrize("verdict", [hooks.Deny("no"), lambda _: 1 / 0])
async def test_an_ending_cannot_be_vetoed(verdict):
    def at_the_end(change):
        if change.kind == "end":
            return verdict(change) if callable(verdict) else verdict

    outcome = await play(make(["done"], hooks=[saying("before_state_change", at_the_end)]))
    assert (outcome.reason, outcome.persisted) == (StopReason.COMPLETED, True)
    assert of(outcome, (events.HookVerdict, events.HookFailed))


async def test_a_resume_can_be_vetoed():
    def only_kim(change):
        if any(decision.by != "kim" for decision in change.decisions):
            return hooks.Deny("only kim may approve")

    pay = probe("pay", approval=True)
    async with Runtime() as runtime:
        script = [[call("pay", n=1), call("pay", n=2)]]
        agent = make(script, pay, hooks=[saying("before_state_change", only_kim)])
        outcome = await runtime.run(agent, "go")
        for by in "sam", "kim":
            run = await runtime.resume(outcome.run_id, Approve(outcome.pending[0].id, by=by))
            outcome = await run.wait()
    assert (outcome.reason, pay.began) == (StopReason.POLICY_DENIED, [])


async def test_a_run_can_be_resumed_as_soon_as_its_pause_is_announced():
    resumed = []

    @hooks.after_state_change
    async def approve(change, ctx):
        if change.kind == "pause":
            (pending,) = (await ctx.deps.outcome(ctx.run_id)).pending
            resumed.append(await ctx.deps.resume(ctx.run_id, Approve(pending.id, by="robot")))

    async with Runtime() as runtime:
        agent = make([call("pay"), "done"], probe("pay", approval=True), hooks=[approve])
        assert (await runtime.run(agent, "go", deps=runtime)).reason == "awaiting_approval"
        assert (await resumed[0].wait()).output == "done"


@pytest.mark.virtual_time
async def test_no_call_starts_before_every_verdict_is_in():
    @hooks.before_tool
    async def slow(call, ctx):
        await anyio.sleep(1)
        return hooks.Deny("no") if call.arguments["n"] == 2 else None

    work = probe("work")
    outcome = await play(make([[call("work", n=1), call("work", n=2)]], work, hooks=[slow]))
    assert (outcome.reason, work.began, outcome.usage.tool_calls) == ("policy_denied", [], 0)


@pytest.mark.parametrize("asked", [call("sms"), call("sms", n="invalid"), call("no_such_tool")])
async def test_a_denied_name_is_denied_whether_or_not_the_tool_exists(asked):
    sms = probe("sms")
    outcome = await play(make([asked], sms, hooks=[hooks.deny("sms", "no_such_tool")]))
    assert (outcome.reason, sms.began) == (StopReason.POLICY_DENIED, [])
    assert verdicts(outcome) == [("before_tool", "Deny")]


@pytest.mark.parametrize(("point", "ran"), [("before_tool", []), ("after_tool", [0])])
async def test_a_soft_denial_tells_the_model(point, ran):
    work, deny = probe("work", returns="private"), hooks.Deny("not today", stop=False)
    outcome = await play(make([call("work"), "done"], work, hooks=[saying(point, deny)]))
    assert (outcome.output, work.began, "not today" in results(outcome)[0]) == ("done", ran, True)
    assert "private" not in repr(outcome)


async def test_rewrite_and_replace():
    real, dry = probe("real"), probe("dry")
    given = [
        saying("before_tool", lambda c: hooks.Replace(dry) if c.tool == "real" else None),
        saying("before_tool", lambda c: hooks.Rewrite({"n": min(c.arguments["n"], 5)})),
    ]
    outcome = await play(make([call("real", n=9), "done"], real, dry, hooks=given))
    assert (real.began, dry.began) == ([], [5])
    assert [(e.tool, e.arguments) for e in of(outcome, events.ToolStarted)] == [("dry", {"n": 5})]
    assert of(outcome, events.ModelReplied)[0].calls[0].arguments == {"n": 9}


@pytest.mark.parametrize(
    ("verdict", "reason"),
    [
        (hooks.Rewrite({"n": 666}), "policy_denied"),
        (hooks.Rewrite({"n": "many"}), "completed"),
        (hooks.Replace("forbidden"), "policy_denied"),
        (hooks.Replace("gated"), "awaiting_approval"),
        (lambda c: hooks.Rewrite({"n": c.arguments["n"] + 1}), "crashed"),
    ],
)
async def test_a_changed_call_is_judged_again_as_what_it_now_is(verdict, reason):
    guard = saying("before_tool", lambda c: hooks.Deny("no") if c.arguments["n"] == 666 else None)
    tools = probe("work"), probe("forbidden"), probe("gated", approval=True)
    given = [guard, hooks.deny("forbidden"), saying("before_tool", verdict)]
    outcome = await play(make([call("work", n=1), "done"], *tools, hooks=given))
    assert (outcome.reason, [t.began for t in tools]) == (reason, [[], [], []])


async def test_changing_the_arguments_in_place_changes_nothing():
    work = probe("work")
    meddle = saying("before_tool", lambda c: c.arguments.update(n=666))
    await play(make([call("work", n=1), "done"], work, hooks=[meddle]))
    assert work.began == [1]


async def test_redact_verdicts_chain_and_nothing_streams_before_them():
    def without(word):
        return lambda subject: hooks.Redact(subject.content.replace(word, "*"))

    given = [saying(p, without(w)) for p in ("after_model", "after_tool") for w in ("pin", "tan")]
    agent = make([call("work"), "my pin, my tan"], probe("work", returns="pin tan"), hooks=given)
    async with Runtime() as runtime:
        run = await runtime.start(agent, "go")
        async with run.events() as live:
            seen = [event async for event in live]
        outcome = await run.wait()
    assert (results(outcome), outcome.output) == (["* *"], "my *, my *")
    assert [event.text for event in seen if isinstance(event, events.TextDelta)] == ["my *, my *"]
    assert "pin" not in repr(seen)


async def test_a_hook_can_have_the_model_try_again_within_a_bound():
    polite = saying(
        "after_model", lambda m: None if "please" in m.content else hooks.Retry("Manners")
    )
    agent = make(["now", "please"], hooks=[polite])
    assert (await play(agent)).output == "please"
    assert "Manners" in agent.model.requests[1].messages[-1].content
    outcome = await play(make(["now"], hooks=[polite]))
    assert (outcome.reason, outcome.usage.turns) == (StopReason.MODEL_FAILED, 4)


async def test_sync_hooks_run_in_threads_and_async_ones_do_not():
    threads = []

    class Policy:
        @hooks.before_model
        def plain(self, request, ctx):
            threads.append(threading.current_thread())

    on_loop = saying("before_model", lambda _: threads.append(threading.current_thread()))
    await play(make(["done"], hooks=[Policy().plain, on_loop]))
    assert [thread is threading.current_thread() for thread in threads] == [False, True]


def test_a_function_must_be_marked_as_a_hook():
    with pytest.raises(TypeError, match=r"^A pattern is not a hook; write hooks\.redact"):
        make(["done"], hooks=[hooks.SECRETS])
    with pytest.raises(TypeError, match="is not a hook"):
        make(["done"], hooks=[lambda call, ctx: None])


async def test_a_tool_hook_can_tell_an_effect_also_after_a_replacement():
    seen = []

    @hooks.before_tool
    async def before(call, ctx):
        seen.append((call.tool, call.effect))
        return hooks.Replace("pay") if call.tool == "read" else None

    @hooks.after_tool
    async def after(result, ctx):
        seen.append((result.call.tool, result.call.effect))

    tools = probe("read"), probe("pay", effect=True)
    await play(make([call("read"), "done"], *tools, hooks=[before, after]))
    assert seen == [("read", False), ("pay", True), ("pay", True)]
