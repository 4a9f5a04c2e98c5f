"""`replay`: an unchanged agent changes nothing, and a changed one shows where it differs."""

import random
from dataclasses import replace
from typing import Annotated

import anyio
import msgspec
import pytest

from checkrein import (
    Agent,
    Answer,
    Approve,
    Budget,
    Decline,
    Message,
    NotApplied,
    Quota,
    Runtime,
    SpendLimit,
    UnknownRun,
    Wait,
    approvers,
    events,
    hooks,
    tool,
)
from checkrein.models import Fallback, ModelError, Price, RawCall, Reply, Tokens
from checkrein.stores import MemoryStore
from checkrein.testing import ScriptedModel, call, replay
from support import VIRTUAL, Wrapper, approve_all, checked, make, of, play, probe, results

pytestmark = VIRTUAL
LEFT = "Cancelled by replay: the record has "


def gist(outcome):
    usage = outcome.usage
    return (
        (outcome.reason, outcome.limit, outcome.output, outcome.agent, outcome.pending),
        (usage.turns, usage.tool_calls, usage.tokens, round(usage.cost, 9)),
        [(effect.tool, effect.call_id, effect.status) for effect in outcome.effects],
    )


async def unchanged(agent, store, outcome, **options):
    again = checked(await replay(agent, store, outcome.run_id, **options))
    assert gist(again) == gist(outcome)
    assert again.usage.seconds == pytest.approx(outcome.usage.seconds, abs=0.2)
    return again


async def under(agent, changes, *, decide=lambda c: Approve(c.id, by="sam"), **options):
    """Run the agent to its end, check its own replay, and give that of the changed agent."""
    async with Runtime(store=(store := MemoryStore())) as runtime:
        outcome = await runtime.run(agent, "go", **options)
        while outcome.pending:
            outcome = await (
                await runtime.resume(outcome.run_id, decide(outcome.pending[0]))
            ).wait()
    await unchanged(agent, store, outcome)
    return checked(await replay(replace(agent, **changes), store, outcome.run_id))


def judging(verdict):
    async def judge(subject, ctx):
        return verdict(subject)

    return judge


def before_tool(verdict):
    return hooks.before_tool(judging(verdict))


def costly(text="", *calls):
    return Reply(text, calls, Tokens(1000, 100))


async def ask(seconds: float | None = None) -> Wait:
    return Wait("Well?", seconds)


# --- The agent is unchanged ---


def random_agent(rng, name="root", depth=0):
    """Hooks are given the same call again, so what they say depends on nothing else."""
    tools = [
        probe("read", takes=rng.choice((0, 1, 7)), cost=rng.choice((0, 1))),
        probe(f"slow_{name}", takes=20, timeout=rng.choice((None, 5)), max_calls=1),
        probe("broken", raises=OSError("down")),
        probe(f"pay_{name}", takes=2, effect=True, approval=rng.random() < 0.6),
        probe(f"text_{name}", effect=True, repeat="allowed", quota=Quota(1)),
        probe(f"shut_{name}", effect=True, raises=rng.choice((NotApplied("no"), OSError("lost")))),
        tool(ask),
    ]
    names = [each.name for each in tools] + ["read", "missing", "forbidden"]
    if depth < 2 and rng.random() < 0.5:
        child = random_agent(rng, f"child{depth}", depth + 1)
        tools.append(child.as_tool(name="helper", handoff=rng.random() < 0.3))
        names += ["helper"] * 3

    def some_call():
        given = {"helper": {"task": "help"}, "ask": {}}.get(which := rng.choice(names))
        made = call(which, **({"n": rng.randrange(4)} if given is None else given))
        return RawCall(which, "{") if rng.random() < 0.03 else made

    async def script(request):
        await anyio.sleep(rng.choice((0, 1, 3)))
        if (roll := rng.random()) < 0.12:
            return ModelError("no", kind=rng.choice(("transient", "transient", "malformed")))
        calls = [some_call() for _ in range(rng.choice((1, 1, 2, 3)))] if roll < 0.8 else []
        return Reply("" if calls else "done", calls, Tokens(rng.randrange(100, 900), 50))

    verdicts = {1: hooks.Rewrite({"n": 0}), 2: hooks.Ask("two"), 3: hooks.Deny("three", False)}
    late = [None] * 12 + [hooks.Retry("again"), hooks.Redact("edited"), hooks.Deny("enough")]
    policy = [
        before_tool(lambda made: verdicts.get(made.arguments.get("n"))),
        hooks.deny("forbidden", stop=rng.random() < 0.3),
        hooks.after_tool(judging(lambda _: rng.choice(late))),
        hooks.after_model(judging(lambda _: rng.choice(late))),
    ]
    budget = Budget(
        turns=rng.choice((4, 12)),
        tool_calls=rng.choice((4, 100)),
        tokens=rng.choice((5000, None)),
        cost=rng.choice((3, None, None)),
        tool_retries=rng.choice((0, 2)),
        seconds=rng.choice((15.5, 600)),
    )
    model = ScriptedModel(script, price=Price(500, 1000))
    chosen = [hook for hook in policy if rng.random() < 0.4]
    return Agent(name, model=model, tools=tools, hooks=chosen, budget=budget)


def random_response(rng, pending):
    if pending.kind == "input":
        return Answer(pending.id, "this", by="kim")
    if (roll := rng.random()) < 0.25:
        return Decline(pending.id, by="sam", reason="no", stop=roll < 0.1)
    return Approve(pending.id, by="sam", arguments={"n": 7} if roll > 0.8 else None)


@pytest.mark.long
async def test_random_runs_come_out_as_they_were():
    reasons = set()
    for seed in range(50):
        rng, store = random.Random(seed), MemoryStore()
        agent = random_agent(rng)
        async with Runtime(store=store, lease=1e6) as runtime:
            run = await runtime.start(agent, "go")
            if (roll := rng.random()) < 0.3:
                await anyio.sleep(rng.randrange(8) + 0.25)
                if runtime.live(run.id):
                    run.cancel(by="kim") if roll < 0.15 else run.tell("Hurry")
            outcome = await run.wait()
            while outcome.pending and (roll := rng.random()) < 0.92:
                response = random_response(rng, rng.choice(outcome.pending))
                going = runtime.resume(run.id, response) if roll > 0.05 else runtime.cancel(run.id)
                outcome = await (await going).wait()
        assert (seed, gist(await replay(agent, store, run.id))) == (seed, gist(outcome))
        reasons.add(outcome.reason)
    assert {"completed", "cancelled", "budget_exhausted", "escalated_to_person"} < reasons


async def test_nothing_is_called_or_written_but_the_policy():
    called = []

    def noting(name, answer=None):
        async def note(*_):
            called.append(name)
            return answer

        return note

    quota = Quota(0, amount=lambda _: called.append("amount") or 1)
    options = {"verify": noting("verify", True), "preview": noting("preview", "It pays.")}
    pay = probe("pay", effect=True, raises=OSError("lost"), quota=quota, cost=1, **options)
    points = "before_model", "after_model", "after_tool", "before_state_change"
    agent = make(
        [call("pay"), "done"],
        pay,
        instructions=noting("instructions", "Be brief."),
        spend_limit=SpendLimit(lambda _: called.append("limit") or 10),
        hooks=[
            getattr(hooks, p)(noting(p)) for p in (*points, "after_state_change", "before_tool")
        ],
    )
    async with Runtime(store=(store := MemoryStore())) as runtime:
        outcome = await approve_all(runtime, await runtime.run(agent, "go"))
    assert len(set(called)) == 11

    class OnlyEvents(Wrapper):
        def __getattribute__(self, name):
            assert name in ("events", "store", "__class__")
            return super().__getattribute__(name)

    called.clear()
    again = await unchanged(agent, OnlyEvents(store), outcome)
    assert (set(called), pay.began, len(agent.model.requests)) == ({"before_tool"}, [0], 2)
    assert (again.messages, again.persisted) == (outcome.messages, False)
    assert of(again, events.ApprovalRequested)[0].preview == "It pays."


async def test_a_sub_agent_that_was_stopped_just_after_an_approved_call():
    child = replace(payer(approval=True), name="child")
    enough = judging(lambda result: hooks.Deny("enough") if result.call.effect else None)
    agent = make([call("child", task="pay")], child.as_tool(), hooks=[hooks.after_tool(enough)])
    again = await under(agent, {})
    assert (again.reason, len(again.effects)) == ("policy_denied", 1)


async def test_a_stale_preview_and_an_edit_are_asked_about_as_they_were():
    texts = iter("abbccc")

    async def preview(made, ctx):
        return next(texts)

    def decide(pending):
        return Approve(pending.id, by="sam", arguments={"n": 2} if "_v2" in pending.id else None)

    agent = make([call("pay"), "done"], probe("pay", effect=True, approval=True, preview=preview))
    again = await under(agent, {}, decide=decide)
    assert [event.preview for event in of(again, events.ApprovalRequested)] == ["a", "b", "c"]


@pytest.mark.parametrize("approval", [False, True])
async def test_calls_that_a_halt_a_quota_or_a_preview_refused_stay_refused(approval):
    async def broken(made, ctx):
        raise OSError("down")

    child = Agent("child", model=ScriptedModel(["hello"])).as_tool(approval=approval)
    tools = [
        probe("pay", effect=True, approval=approval),
        probe("text", quota=Quota(0, over="refuse")),
        probe("show", approval=True, preview=broken),
    ]
    batches = [[call("pay", n=n), call("text", n=n), call("child", task=str(n))] for n in range(4)]
    agent = make([*batches, call("show"), "done"], *tools, child)
    async with Runtime(store=(store := MemoryStore())) as runtime:
        await runtime.halt(tool="pay", by="sam")
        await runtime.halt(agent="child", by="sam")
        outcome = await runtime.run(agent, "go")
    assert results(await unchanged(agent, store, outcome)) == results(outcome)
    assert (outcome.output, len(results(outcome))) == ("done", 13)


async def test_a_sub_agent_that_was_halted_while_it_was_paused_keeps_what_it_had_done():
    tools = [probe("book", effect=True), probe("pay", approval=True)]
    child = Agent("child", model=ScriptedModel([call("book"), call("pay")]), tools=tools)
    agent = make([call("child", task="go"), "done"], child.as_tool())
    async with Runtime(store=(store := MemoryStore())) as runtime:
        paused = await runtime.run(agent, "go")
        await runtime.halt(agent="child", by="sam")
        outcome = await approve_all(runtime, paused)
    assert results(await unchanged(agent, store, outcome)) == results(outcome)


async def test_a_business_key_of_another_run_still_counts():
    def keyed(name, **options):
        return probe(name, effect=True, key=lambda _: "one", **options)

    store = MemoryStore()
    agent = make([call("pay"), call("send"), "ok"], keyed("pay"), keyed("send", raises=OSError()))
    await play(agent, store=store)
    outcome = await play(agent, store=store)
    assert results(await unchanged(agent, store, outcome)) == results(outcome)
    assert (outcome.reason, "already applied" in results(outcome)[0]) == ("effect_unknown", True)


async def test_timers_and_expiry():
    agent = make([call("ask", seconds=5), call("pay"), "done"], ask, probe("pay", approval=True))
    async with Runtime([agent], store=(store := MemoryStore()), approval_timeout=60) as runtime:
        waiting = await runtime.run(agent, "go")
        assert (await replay(agent, store, waiting.run_id)).reason == "awaiting_input"
        await anyio.sleep(6)
        await unchanged(agent, store, await (await runtime.recover())[0].wait())
        await anyio.sleep(200)
        expired = await runtime.outcome(waiting.run_id)
    again = await unchanged(agent, store, expired)
    assert (again.detail, results(again)[0]) == (
        "The request for approval expired",
        "The time is up, and no answer came.",
    )


async def test_summaries_and_fallbacks_are_paid_for():
    def script(request):
        if request.summarising:
            return "In short, all is well."
        return Reply("words " * 200, [call("read", n=request.turn)]) if request.turn < 8 else "ok"

    first = ScriptedModel([ModelError("down", billed=True)], price=Price(1, 1))
    second = ScriptedModel(script, price=Price(50, 90))
    second.context_window = 1500
    agent = Agent("test", model=Fallback(first, second), tools=[probe("read")])
    assert any(event.summarised for event in of(await under(agent, {}), events.Compacted))


async def test_a_history_that_the_ledger_lacks_still_used_up_the_budget():
    agent = make([call("read"), "done"], probe("read"), budget=Budget(tokens=5000))
    for words, turns in (2000, 1), (9000, 0):
        history = [Message("user", "word " * words), Message("assistant", "Yes.")]
        again = await under(agent, {}, history=history, conversation="chat")
        assert (again.limit, again.usage.turns) == ("tokens", turns)


async def test_placeholders_stand_in_for_their_values_and_a_hook_leaks_nothing():
    async def sms(to: Annotated[str, msgspec.Meta(pattern=r"^\d+$")], sign: str = "") -> str:
        return "sent"

    signs = before_tool(lambda made: hooks.Rewrite(made.arguments | {"sign": "5550199"}))
    gated = tool(sms, effect=True, key=lambda a: str(int(a["to"])), approval=lambda a: False)
    policy = [hooks.redact(r"555\d{4}", restore_for=["sms"]), signs]
    agent = make([call("sms", to="[redacted-1]"), "done"], gated, hooks=policy[:1])
    outcome = await play(agent, "Text 5550147", store=(store := MemoryStore()))
    assert results(await unchanged(agent, store, outcome)) == ["sent"]

    agent = make([call("sms", to="1"), "done"], gated, hooks=policy)
    again = await under(agent, {})
    assert (results(again), "5550199" in repr(again)) == (["sent"], False)


@pytest.mark.parametrize("seconds", [0.5, 1.5, 4, 7])
async def test_a_recovered_run(seconds):
    async def script(request):
        await anyio.sleep(1)
        made = sum(message.role == "tool" for message in request.messages)
        return [call("read"), call("pay"), "done"][made]

    agent = make(script, probe("read", takes=2), probe("pay", effect=True, takes=2), durable=True)
    async with Runtime(store=(store := MemoryStore())) as runtime:
        run = await runtime.start(agent, "go")
        await anyio.sleep(seconds - 0.25)
    assert (await replay(agent, store, run.id)).detail.startswith(LEFT)
    await anyio.sleep(1000)
    async with Runtime([agent], store=store) as runtime:
        outcome = await (await runtime.recover())[0].wait()
    again = await replay(replace(agent, budget=Budget(seconds=20)), store, run.id)
    assert (again.output, again.usage.turns, again.usage.tokens, again.effects) == (
        "done",
        outcome.usage.turns,
        outcome.usage.tokens,
        outcome.effects,
    )


async def test_a_run_that_went_on_after_a_shutdown_cut_an_effect_short():
    hangs = probe("set", effect=True, repeat="safe", takes=1000)
    agent = make([call("set"), "done"], hangs, durable=True)
    outcome = await through_a_shutdown(agent, store := MemoryStore())
    assert (await unchanged(agent, store, outcome)).output == "done"


async def through_a_shutdown(agent, store):
    """Its host shuts down after a second, and another finishes the run."""
    async with Runtime(store=store) as runtime:
        await runtime.start(agent, "go")
        await anyio.sleep(1)
    await anyio.sleep(100)
    async with Runtime([agent], store=store) as runtime:
        return await (await runtime.recover())[0].wait()


async def test_a_call_that_a_lost_host_made_still_counts_towards_max_calls():
    calls = [call("read", n=n) for n in range(3)]
    agent = make([*calls, "done"], probe("read", takes=2, max_calls=3), durable=True)
    outcome = await through_a_shutdown(agent, store := MemoryStore())
    assert "has been called as often" in results(outcome)[-1]
    again = await replay(agent, store, outcome.run_id)
    assert (again.output, results(again)) == ("done", results(outcome))


async def test_a_check_that_failed_is_not_taken_for_the_cause_of_a_later_stop():
    async def verify(made, ctx):
        raise OSError("down")

    unsure = probe("set", effect=True, repeat="safe", raises=OSError("lost"), verify=verify)
    agent = make([[call("set"), call("pay")], ModelError("no")], unsure, probe("pay", effect=True))
    again = await under(agent, {})
    assert (again.reason, len(again.effects)) == ("model_failed", 2)


async def test_runs_without_a_model():
    tools = [probe("pay", effect=True, approval=True), probe("broken", raises=OSError("down"))]
    agent = Agent("tools", tools=[*tools, probe("text", quota=Quota(0, over="refuse"))])
    async with Runtime(store=(store := MemoryStore())) as runtime:
        for name, given in ("broken", {}), ("text", {}), ("missing", {}), ("pay", {"n": "x"}):
            await unchanged(agent, store, await runtime.call(agent, name, given))
        await unchanged(agent, store, paused := await runtime.call(agent, "pay", {"n": 1}))
        await unchanged(agent, store, await approve_all(runtime, paused))
    denied = await replay(replace(agent, hooks=[hooks.read_only()]), store, paused.run_id)
    assert (denied.reason, denied.effects) == ("policy_denied", [])


async def test_a_run_keeps_the_limits_that_it_was_started_with():
    agent = make([call("read", n=1), call("read", n=2), "done"], probe("read"), budget=Budget(2))
    assert (await under(agent, {}, budget=Budget(9))).output == "done"
    again = await under(agent, {"budget": Budget(2, tool_calls=1)}, budget=Budget(9))
    assert again.limit == "tool_calls"


# --- The agent has changed ---


def payer(**options):
    script = [costly("", call("read")), costly("", call("pay", n=5)), costly("done")]
    tools = [probe("read", takes=10), probe("pay", effect=True, **options)]
    return Agent("test", model=ScriptedModel(script, price=Price(1000, 1000)), tools=tools)


@pytest.mark.parametrize(
    ("hook", "reason", "detail"),
    [
        (hooks.read_only(), "policy_denied", "pay changes things, and this run may only read"),
        (hooks.ask_before_effects(), "awaiting_approval", "Waiting for a decision on pay"),
        (hooks.deny("pay", stop=False), "cancelled", f"{LEFT}no reply to this result of pay: Not"),
        (before_tool(lambda c: hooks.HandOver("Mine")), "escalated_to_person", "Mine"),
        (before_tool(lambda c: hooks.Rewrite({"n": 1})), "cancelled", f"{LEFT}no result of read"),
        (before_tool(lambda c: 1 / 0), "crashed", "The hook judge raised ZeroDivisionError"),
    ],
)
async def test_a_new_hook(hook, reason, detail):
    again = await under(payer(), {"hooks": [hook]})
    assert (again.reason, again.detail[: len(detail)], again.effects) == (reason, detail, [])


@pytest.mark.parametrize(
    ("budget", "limit", "effects"),
    [
        (Budget(turns=2), "turns", 0),
        (Budget(tool_calls=1), "tool_calls", 0),
        (Budget(tokens=3000), "tokens", 0),
        (Budget(cost=3), "cost", 0),
        (Budget(seconds=9), "seconds", 0),
        (Budget(turns=4, tool_calls=2, tokens=6000, cost=6, seconds=11), None, 1),
    ],
)
async def test_a_tighter_budget_does_what_it_does_to_a_real_run(budget, limit, effects):
    again, real = await under(payer(), {"budget": budget}), await play(payer(), budget=budget)
    assert (again.limit, len(again.effects)) == (limit, effects) == (real.limit, len(real.effects))
    assert again.usage.seconds == pytest.approx(real.usage.seconds, abs=0.1)


async def test_a_reply_that_the_budget_could_not_pay_for_is_cut_off():
    agent = make([Reply("A long story", tokens=Tokens(50, 4000))])
    again = await under(agent, {"budget": Budget(tokens=1000)})
    assert (again.limit, again.output) == ("tokens", None)
    assert again.usage.tokens < 1100


async def test_time_spent_waiting_for_a_person_does_not_count():
    async with Runtime(store=(store := MemoryStore())) as runtime:
        paused = await runtime.run(agent := payer(approval=True), "go")
        await anyio.sleep(3600)
        outcome = await approve_all(runtime, paused)
    await unchanged(replace(agent, budget=Budget(seconds=11)), store, outcome)


@pytest.mark.parametrize("limits", [{"turns": 2}, {"tool_calls": 1}, {"seconds": 5}])
async def test_a_looser_budget_leaves_the_record(limits):
    again = await under(replace(payer(), budget=Budget(**limits)), {"budget": Budget()})
    assert again.detail.startswith(LEFT)
    assert of(again, events.CancelRequested)[0].by == "replay"


async def test_a_call_that_was_denied_or_declined_has_no_result_to_play():
    denied = await under(replace(payer(), hooks=[hooks.read_only()]), {"hooks": []})
    declined = await under(
        payer(approval=True), {"tools": payer().tools}, decide=lambda c: Decline(c.id, by="sam")
    )
    for again in denied, declined:
        assert (again.detail, again.effects) == (f'{LEFT}no result of pay {{"n":5}}', [])


async def test_a_hook_that_crashed_a_run_is_tried_again():
    broken, mended = before_tool(lambda made: 1 / 0), before_tool(lambda made: None)
    again = await under(replace(payer(), hooks=[broken]), {"hooks": [mended]})
    assert again.detail == f"{LEFT}no result of read {{}}"


async def test_approval_rules():
    def gated(rule):
        return {"tools": payer(approval=rule).tools}

    assert (await under(payer(), gated(lambda a: a["n"] > 5))).output == "done"
    (pending,) = (await under(payer(), gated(lambda a: a["n"] > 4))).pending
    assert (pending.tool, pending.arguments) == ("pay", {"n": 5})

    lifted = await under(payer(approval=True), gated(False))
    assert (lifted.output, of(lifted, events.ApprovalRequested)) == ("done", [])
    refused = await under(payer(approval=True), {"approvers": [approvers.role("chief")]})
    assert (refused.reason, "sam may not decide on pay" in refused.detail) == (
        "awaiting_approval",
        True,
    )


async def test_a_decision_covers_only_the_call_that_was_shown():
    more = before_tool(lambda made: hooks.Rewrite({"n": 9}) if made.tool == "pay" else None)
    (pending,) = (await under(payer(approval=True), {"hooks": [more]})).pending
    assert pending.arguments == {"n": 9}


@pytest.mark.parametrize("handoff", [False, True])
async def test_policy_and_budget_reach_sub_agents(handoff):
    def parent(child):
        helper = child.as_tool(name="helper", handoff=handoff)
        return make([call("helper", task="pay"), "thanks"], helper)

    asked = await under(parent(payer()), {"hooks": [hooks.ask_before_effects()]})
    assert [(each.path, each.tool) for each in asked.pending] == [(("helper",), "pay")]
    hurried = parent(replace(payer(), budget=Budget(seconds=5)))
    again = await under(parent(payer()), {"tools": hurried.tools})
    assert again.detail.startswith(f"{LEFT}no reply to this result of helper: The sub-agent")
    assert again.usage.seconds == pytest.approx(5, abs=0.1)


async def test_hooks_and_enabled_get_deps_and_the_owner():
    async def enabled(ctx):
        return ctx.deps != "off"

    async def judge(made, ctx):
        return hooks.Deny(f"{ctx.owner} {made.id}") if ctx.deps == "strict" else None

    agent = replace(payer(enabled=enabled), hooks=[hooks.before_tool(judge)])
    outcome = await play(agent, store=(store := MemoryStore()), owner="acme")
    first = of(outcome, events.ToolStarted)[0].call_id
    assert (await replay(agent, store, outcome.run_id, deps="strict")).detail == f"acme {first}"
    assert (
        "there is no tool 'pay'" in (await replay(agent, store, outcome.run_id, deps="off")).detail
    )


async def test_a_hook_that_hangs_is_given_up():
    async def hangs(made, ctx):
        await anyio.sleep_forever()

    again = await under(payer(), {"hooks": [hooks.before_tool(hangs)]})
    assert (again.reason, again.detail) == ("crashed", "The hook hangs timed out")


async def test_a_ledger_that_is_missing_or_damaged_is_named():
    outcome = await play(agent := payer(approval=False), store=(store := MemoryStore()))
    with pytest.raises(UnknownRun, match="no events of a run 'other'"):
        await replay(agent, store, "other")
    lines = await store.events(outcome.run_id)

    class Damaged(MemoryStore):
        async def events(self, *_):
            return damaged

    for damaged in [b"{"], lines[1:], [line for line in lines if b"model_replied" not in line]:  # noqa: B007
        with pytest.raises(ValueError, match="Run r cannot be replayed: "):
            await replay(agent, Damaged(), "r")
    for end in range(1, len(lines)):  # as a reader finds it while the run goes on
        damaged = lines[:end]
        again = await replay(agent, Damaged(), "r")
        assert again.output == "done" or again.detail.startswith(LEFT)
