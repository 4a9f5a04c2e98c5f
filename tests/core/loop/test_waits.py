"""Tools that return `Wait`: questions, jobs that report back, and timers."""

import anyio
import pytest

from checkrein import (
    Agent,
    Answer,
    Approve,
    Context,
    Decline,
    Document,
    Image,
    NotResumable,
    Runtime,
    StopReason,
    Wait,
    events,
    hooks,
    tool,
)
from checkrein.stores import MemoryStore
from checkrein.testing import call
from support import VIRTUAL, Recording, checked, make, of, probe, results, statuses
from support.dying import Link, by_results, dying, ledger, recovered

pytestmark = VIRTUAL
PHONE, DAY = "+27 82 555 0147", 86_400
SECRET = hooks.redact(r"\+27[\d ]{12}")


def waiter(name="ask", *, seconds=None, takes=0, reason="Which order?", **options):
    """A tool that waits, and lists the `ctx.call_id` of each call in `.ids`."""

    async def body(ctx: Context, n: int = 0) -> Wait:
        made.ids.append(ctx.call_id)
        await anyio.sleep(takes)
        return Wait(reason, seconds)

    made = tool(body, name=name, **options)
    made.ids = []
    return made


async def give(runtime, paused, *given):
    return checked(await (await runtime.resume(paused.run_id, *given)).wait())


async def answer(runtime, paused, result="1042"):
    return await give(runtime, paused, Answer(paused.pending[0].id, result, by="ann"))


async def refusal(runtime, run_id, *given, **options):
    with pytest.raises(NotResumable) as caught:
        await runtime.resume(run_id, *given, **options)
    return caught.value.why


async def woken(runtime, **options):
    return [checked(await run.wait()) for run in await runtime.recover(**options)]


def unthreaded(function):
    """Virtual time would race a hook's thread."""

    async def hook(subject, ctx):
        return function(subject)

    return hook


def judging(function):
    return hooks.after_tool(unthreaded(function))


def nested(*tools, script=None, **options):
    inner = Agent(
        "inner", model=Recording(script or [call("ask"), "found"]), tools=tools, **options
    )
    return make([call("inner", task="find"), "done"], inner.as_tool())


@pytest.mark.parametrize("effect", [False, True])
async def test_an_answer_becomes_the_result_on_another_host_and_the_tool_runs_once(effect):
    ask, store = waiter(effect=effect), MemoryStore()
    agent = make([call("ask", n=1), "done"], ask)
    async with Runtime(store=store) as runtime:
        paused = checked(await runtime.run(agent, "go"))
    (asked,) = paused.pending
    assert paused.reason is StopReason.AWAITING_INPUT
    assert (asked.kind, asked.reason, asked.arguments) == ("input", "Which order?", {"n": 1})
    assert statuses(paused) == [("ask", "applied")] * effect
    async with Runtime([agent], store=store) as runtime:
        assert await runtime.outcome(paused.run_id) == paused
        outcome = await answer(runtime, paused)
        assert await refusal(runtime, paused.run_id, Answer(asked.id, "again", by="ann")) == "ended"
    assert (outcome.output, results(outcome), ask.ids) == ("done", ["1042"], [asked.id])
    assert (outcome.usage.tool_calls, len(of(outcome, events.RunResumed))) == (1, 1)
    assert [e.by for e in of(outcome, events.InputReceived)] == ["ann"]
    assert [e.result for e in await store.effects(paused.run_id)] == ["1042"] * effect
    assert await ledger(store, paused.run_id) == outcome.trace


async def test_an_answer_is_anything_that_a_tool_could_return():
    picture = Image(b"GIF89a and so on")
    agent = make([[call("ask", n=n) for n in range(3)], "done"], waiter())
    async with Runtime() as runtime:
        paused = await runtime.run(agent, "go")
        with pytest.raises(TypeError, match="another Wait"):
            await answer(runtime, paused, Wait())
        for result in {"paid": True}, picture, "x" * 200_000:
            assert paused.reason is StopReason.AWAITING_INPUT
            paused = await answer(runtime, paused, result)
    data, shown, long = [message for message in paused.messages if message.role == "tool"]
    assert (data.content, shown.images) == ('{"paid":true}', (picture,))
    assert len(long.content) <= 50_000


async def test_an_answer_can_be_a_document_whose_name_is_redacted():
    agent = make([[call("ask"), call("ask", n=1)], "done"], waiter(), hooks=[SECRET])
    async with Runtime(store=MemoryStore()) as runtime:
        paused = await runtime.run(agent, "go")
        paused = await answer(runtime, paused, Document(b"%PDF-1.7", name=f"{PHONE}.pdf"))
        outcome = await answer(runtime, paused)
    assert [d.name for m in outcome.messages for d in m.documents] == ["[redacted-1].pdf"]


async def test_of_racing_answers_one_counts_and_the_others_are_refused_at_once():
    store, won = MemoryStore(), []
    agent = make([call("ask"), call("slow"), "done"], waiter(), probe("slow", takes=60))

    async def race(runtime, text):
        began = anyio.current_time()
        try:
            won.append((text, await runtime.resume("r", Answer(asked.id, text, by="ann"))))
        except NotResumable as error:
            assert (error.why, anyio.current_time() - began < 1) == ("claimed", True)

    async with Runtime(store=store) as one, Runtime([agent], store=store) as two:
        (asked,) = (await one.run(agent, "go", run_id="r")).pending
        async with anyio.create_task_group() as group:
            for n in range(8):
                group.start_soon(race, (one, two)[n % 2], f"answer {n}")
        ((text, run),) = won
        assert results(await run.wait()) == [text, "ok"]


@pytest.mark.parametrize("order", [1, -1])
async def test_an_input_beside_an_approval_is_neither_approved_nor_approves(order):
    pay, ruled, changes = probe("pay", effect=True, approval=True), [], []
    agent = make(
        [[call("ask"), call("pay")], "done"],
        waiter(),
        pay,
        approvers=[lambda request: ruled.append(request.call.tool) is None],
        hooks=[hooks.after_state_change(unthreaded(changes.append))],
    )
    async with Runtime() as runtime:
        paused = await runtime.run(agent, "go")
        asked, gated = paused.pending
        assert (paused.reason, gated.kind) == ("awaiting_approval", "approval")
        for wrong in (
            Answer(gated.id, "yes", by="ann"),
            Approve(asked.id, by="sam"),
            Decline(asked.id, by="sam"),
            Answer("other", "yes", by="ann"),
        ):
            assert await refusal(runtime, paused.run_id, wrong) == "wrong_call"
        first, last = [Answer(asked.id, "1042", by="ann"), Approve(gated.id, by="sam")][::order]
        assert await refusal(runtime, paused.run_id, first, first) == "wrong_call"
        assert await refusal(runtime, paused.run_id, first, owner="eve") == "wrong_owner"
        halfway = await give(runtime, paused, first)
        assert halfway.reason == ("awaiting_approval" if order == 1 else "awaiting_input")
        assert (await refusal(runtime, paused.run_id, first), pay.began) == ("wrong_call", [])
        outcome = await give(runtime, paused, last)
    assert (results(outcome), pay.began, ruled) == (["1042", "ok"], [0], ["pay"])
    assert [(c.kind, c.pending, [type(d) for d in c.decisions]) for c in changes] == [
        ("start", (), []),
        ("pause", (asked, gated), []),
        ("resume", (), [Approve]),
        ("end", (), []),
    ]


async def test_an_approved_call_can_then_wait():
    job = waiter("job", effect=True, approval=True)
    async with Runtime() as runtime:
        paused = await runtime.run(make([call("job"), "done"], job), "go")
        approval = Approve(paused.pending[0].id, by="sam")
        paused = await give(runtime, paused, approval)
        assert await refusal(runtime, paused.run_id, approval) == "wrong_call"
        assert (results(await answer(runtime, paused)), len(job.ids)) == (["1042"], 1)


@pytest.mark.parametrize("is_nested", [False, True])
async def test_the_reason_and_the_answer_are_redacted(is_nested):
    store, ask = MemoryStore(), waiter(reason=f"Is it {PHONE}?")
    script = [[call("ask"), call("ask", n=1)], "done"]
    agent = (
        nested(ask, script=script, hooks=[SECRET])
        if is_nested
        else make(script, ask, hooks=[SECRET])
    )
    async with Runtime(store=store) as runtime:
        outcome = await runtime.run(agent, "go")
        assert outcome.pending[0].reason == "Is it [redacted-1]?"
        for result in {"phone": PHONE}, "word " * 5_000 + PHONE:
            outcome = await answer(runtime, outcome, result)
            assert PHONE not in f"{outcome} {await store.load(outcome.run_id)}"
    assert "phone" in str(outcome)


async def test_a_redaction_that_is_added_later_reaches_a_kept_answer_and_an_open_question():
    store, script = MemoryStore(), [[call("ask", n=n) for n in range(3)], "done"]
    ask = waiter(reason=f"Is it {PHONE}?")
    async with Runtime(store=store) as runtime:
        paused = await answer(runtime, await runtime.run(make(script, ask), "go"), PHONE)
    async with Runtime([make(script, ask, hooks=[SECRET])], store=store) as runtime:
        paused = await answer(runtime, paused)
        assert PHONE not in f"{paused} {await store.load(paused.run_id)}"
        assert results(await answer(runtime, paused))[0] == "[redacted-1]"


async def test_after_tool_hooks_judge_the_answer_before_the_trace_has_it():
    hook = judging(lambda result: hooks.Redact(result.content.replace("rude", "*")))
    store = MemoryStore()
    async with Runtime(store=store) as runtime:
        agent = make([call("ask"), "done"], waiter(effect=True), hooks=[hook])
        outcome = await answer(runtime, await runtime.run(agent, "go"), "so rude")
    assert results(outcome) == ["so *"]
    assert "rude" not in f"{outcome} {await store.effects(outcome.run_id)}"


async def test_a_retry_asks_again_under_a_new_id():
    hook = judging(lambda result: None if result.content.isdigit() else hooks.Retry())
    ask = waiter()
    async with Runtime() as runtime:
        first = await runtime.run(make([call("ask"), "done"], ask, hooks=[hook]), "go")
        second = await answer(runtime, first, "dunno")
        late_copy = Answer(first.pending[0].id, "dunno", by="ann")
        assert await refusal(runtime, first.run_id, late_copy) == "wrong_call"
        assert results(await answer(runtime, second)) == ["1042"]
    assert ask.ids == [first.pending[0].id, second.pending[0].id]


@pytest.mark.parametrize("rule", ["approval", "deny", "none"])
async def test_a_retry_after_a_wait_is_under_the_rules_of_today(rule):
    store, script = MemoryStore(), [call("ask"), "done"]
    async with Runtime(store=store) as runtime:
        paused = await runtime.run(make(script, waiter(cost=1)), "go")
    ask = waiter(cost=1, approval=rule == "approval")
    policy = [judging(lambda result: hooks.Retry()), *[hooks.deny("ask")] * (rule == "deny")]
    async with Runtime([make(script, ask, hooks=policy)], store=store) as runtime:
        outcome = await answer(runtime, paused)
        assert len(ask.ids) == (rule == "none")
        if rule == "approval":
            outcome = await give(runtime, outcome, Approve(outcome.pending[0].id, by="sam"))
    if rule == "deny":
        assert outcome.reason == "policy_denied"
    else:
        assert (outcome.reason, len(ask.ids)) == ("awaiting_input", 1)
        assert (outcome.usage.tool_calls, outcome.usage.cost) == (2, 2)


async def test_an_effect_whose_retry_is_refused_is_not_said_never_to_have_run():
    store, script = MemoryStore(), [call("job"), "done"]
    async with Runtime(store=store) as runtime:
        paused = await runtime.run(make(script, waiter("job", effect=True, repeat="safe")), "go")
    job = waiter("job", effect=True, repeat="safe")
    policy = [judging(lambda result: hooks.Retry()), hooks.deny("job", stop=False)]
    async with Runtime([make(script, job, hooks=policy)], store=store) as runtime:
        outcome = await answer(runtime, paused)
    assert (outcome.reason, job.ids, statuses(outcome)) == ("completed", [], [("job", "applied")])
    assert results(outcome)[0].endswith("the attempt before it did run.")


async def test_the_loop_guard_lets_a_call_that_was_made_have_its_answer():
    async with Runtime() as runtime:
        outcome = await runtime.run(make([call("ask")], waiter()), "go")
        while outcome.pending:
            outcome = await answer(runtime, outcome)
    assert (outcome.reason, results(outcome)[:3]) == ("loop_detected", ["1042"] * 3)


@pytest.mark.parametrize("effect", [False, True])
async def test_an_answer_is_taken_after_a_deploy_has_removed_its_tool(effect):
    store, script = MemoryStore(), [call("ask"), "done"]
    async with Runtime(store=store) as runtime:
        paused = await runtime.run(make(script, waiter(effect=effect)), "go")
    async with Runtime([make(script)], store=store) as runtime:
        assert results(await answer(runtime, paused)) == ["1042"]


@pytest.mark.parametrize("how", ["cancelled", "escalated_to_person"])
async def test_a_run_that_ends_while_it_waits_says_that_the_call_was_made(how):
    async with Runtime(approval_timeout=100) as runtime:
        paused = await runtime.run(make([call("job"), "done"], waiter("job", effect=True)), "go")
        if how == "cancelled":
            outcome = checked(await (await runtime.cancel(paused.run_id)).wait())
            assert results(outcome)[0].startswith("The call was made")
        await anyio.sleep(101)
        outcome = await runtime.outcome(paused.run_id)
        late = Answer(paused.pending[0].id, "late", by="ann")
        assert await refusal(runtime, paused.run_id, late) in ("ended", "expired")
    assert (outcome.reason, statuses(outcome)) == (how, [("job", "applied")])


@pytest.mark.parametrize("where", ["no store", "here", "elsewhere"])
@pytest.mark.parametrize("takes", [3, 30])
async def test_an_answer_that_comes_while_the_call_runs_waits_ten_seconds(where, takes):
    store, job = None if where == "no store" else MemoryStore(), waiter(takes=takes, effect=True)
    agent = make([call("ask"), "done"], job)
    async with Runtime(store=store) as one, Runtime([agent], store=store) as two:
        run, host = await one.start(agent, "go"), two if where == "elsewhere" else one
        await anyio.sleep(1)
        early, began = Answer(job.ids[0], "built", by="ci"), anyio.current_time()
        if takes > 10:
            assert await refusal(host, run.id, early) == "claimed"
            assert anyio.current_time() - began == pytest.approx(10, abs=0.1)
            await run.wait()
        assert results(await (await host.resume(run.id, early)).wait()) == ["built"]


async def test_an_early_answer_does_not_hold_up_a_cancel():
    store, job = MemoryStore(), waiter(takes=8)
    agent = make([call("ask"), "done"], job)

    async def too_late():
        assert await refusal(two, run.id, Answer(job.ids[0], "built", by="ci")) == "ended"

    async with Runtime(store=store) as one, Runtime([agent], store=store) as two:
        run = await one.start(agent, "go")
        await anyio.sleep(1)
        async with anyio.create_task_group() as group:
            group.start_soon(too_late)
            await anyio.sleep(1)
            await two.cancel(run.id)
        assert (await run.wait()).usage.seconds < 3


@pytest.mark.parametrize("is_nested", [False, True])
async def test_a_timer_outlasts_the_approval_timeout_and_is_woken_once_with_deps(is_nested):
    store, seen = MemoryStore(), []

    async def look(ctx: Context) -> None:
        seen.append(ctx.deps)

    script, tools = [call("ask"), call("look"), "done"], [waiter(seconds=1000), look]
    agent = nested(*tools, script=script) if is_nested else make(script, *tools)
    options = {"store": store, "approval_timeout": 100, "lease": 1000}
    async with Runtime(**options) as one, Runtime([agent], **options) as two:
        paused = await one.run(agent, "go")
        assert paused.pending[0].due_at == pytest.approx(paused.trace[0].at + 1000, abs=1)
        await anyio.sleep(990)
        assert await two.recover() + await two.recover(paused.run_id) == []
        await anyio.sleep(90)
        (outcome,) = await woken(two, deps="db")
        assert await one.recover() == []
    assert (outcome.output, seen, outcome.usage.seconds < 10) == ("done", ["db"], True)
    assert [e.by for e in of(outcome, events.InputReceived)] == [None]
    assert "no answer came" in str(outcome.trace)


async def test_an_answer_beats_a_timer_that_nobody_has_woken():
    async with Runtime() as runtime:
        paused = await runtime.run(make([call("ask"), "done"], waiter(seconds=5)), "go")
        await anyio.sleep(10)
        assert results(await answer(runtime, paused)) == ["1042"]
        assert await runtime.recover() == []


async def test_a_timer_that_nobody_wakes_expires_a_timeout_after_it_was_due():
    async with Runtime(approval_timeout=300) as runtime:
        paused = await runtime.run(make([call("ask"), "done"], waiter(seconds=500)), "go")
        await anyio.sleep(790)
        assert (await runtime.outcome(paused.run_id)).pending
        await anyio.sleep(80)
        assert (await runtime.outcome(paused.run_id)).detail == "The request for input expired"


@pytest.mark.parametrize(("seconds", "approved"), [(10, False), (500, False), (500, True)])
async def test_a_timer_neither_hastens_nor_delays_the_expiry_of_an_approval(seconds, approved):
    pay = probe("pay", approval=True)
    agent = make([[call("ask"), call("pay")], "done"], waiter(seconds=seconds), pay)
    async with Runtime(approval_timeout=100) as runtime:
        paused = await runtime.run(agent, "go")
        await anyio.sleep(50)
        assert [o.pending for o in await woken(runtime)] == [paused.pending[1:]] * (seconds == 10)
        await anyio.sleep(45)
        assert (await runtime.outcome(paused.run_id)).reason == "awaiting_approval"
        if approved:
            await give(runtime, paused, Approve(paused.pending[1].id, by="sam"))
        await anyio.sleep(10)
        reason = (await runtime.outcome(paused.run_id)).reason
        assert reason == ("awaiting_input" if approved else "escalated_to_person")
        await anyio.sleep(400)
        assert [o.output for o in await woken(runtime)] == ["done"] * approved


async def test_more_timers_than_one_page_are_all_woken():
    agent = make([call("ask"), "done"], waiter(seconds=5))
    async with Runtime() as runtime:
        for _ in range(120):
            await runtime.run(agent, "go")
        await anyio.sleep(10)
        assert len(await woken(runtime)) == 120


async def test_a_sub_agents_question_comes_up_with_its_path():
    ask = waiter()
    async with Runtime() as runtime:
        paused = await runtime.run(nested(ask), "go")
        assert [(c.id, c.kind, c.path) for c in paused.pending] == [(*ask.ids, "input", ("inner",))]
        outcome = await answer(runtime, paused)
    assert (outcome.output, len(ask.ids), "1042" in str(outcome.trace)) == ("done", 1, True)
    assert len(of(outcome, events.InputRequested)) == len(of(outcome, events.InputReceived)) == 1


@pytest.mark.parametrize("durable", [True, False])
@pytest.mark.long(keep=2)
async def test_a_death_at_any_write_neither_repeats_the_job_nor_loses_a_stored_answer(durable):
    endings = set()
    for fatal in range(24):
        store, count, taken = MemoryStore(), iter(range(1000)), False
        link = Link(store, lambda *_, count=count, fatal=fatal: next(count) == fatal)
        job, judge = waiter("job", effect=True), judging(lambda result: None)
        agent = make(by_results(call("job"), "done"), job, durable=durable, hooks=[judge])
        async with dying(agent, link) as first:
            with anyio.move_on_after(5):
                if (await first.run(agent, "go", run_id="r")).pending:
                    await first.resume("r", Answer(job.ids[0], "first", by="ci"))
                    taken = not link.cut
        if await store.load("r") is None:
            continue
        await recovered(agent, store)
        async with Runtime([agent], store=store) as second:
            if (outcome := await second.outcome("r")).pending:
                assert not taken
                await answer(second, outcome, "second")
            endings.add((await second.outcome("r")).reason)
        trace = await ledger(store, "r")
        assert sum(type(e) is events.InputReceived for e in trace) <= 1
        assert len(job.ids) <= 1
        if taken and durable:
            assert {e.result for e in trace if type(e) is events.ToolFinished} == {"first"}
            assert [e.result for e in await store.effects("r")] == ["first"]
    assert endings == {"completed", "effect_unknown"} | (set() if durable else {"crashed"})


async def test_an_answer_takes_over_a_run_whose_host_died_just_before_the_pause():
    store, job = MemoryStore(), waiter(effect=True)
    link = Link(store, lambda write, landed: bool(write.record and write.record.status == "paused"))
    agent = make([call("ask"), "done"], job, durable=True)
    async with dying(agent, link) as first:
        await first.start(agent, "go", run_id="r")
    async with Runtime([agent], store=store) as second:
        run = await second.resume("r", Answer(job.ids[0], "built", by="ci"))
        assert (results(await run.wait()), len(job.ids)) == (["built"], 1)


@pytest.mark.parametrize("is_nested", [False, True])
async def test_enqueued_answers_are_stored_redacted_and_another_host_goes_on(is_nested):
    store, seen = MemoryStore(), []

    async def look(ctx: Context) -> None:
        seen.append(ctx.deps)

    script, tools = [[call("ask"), call("ask", n=1)], call("look"), "done"], [waiter(), look]
    options = {"hooks": [SECRET]}
    agent = (
        nested(*tools, script=script, **options) if is_nested else make(script, *tools, **options)
    )
    async with Runtime(store=store) as client, Runtime([agent], store=store) as worker:
        first, last = (await client.run(agent, "go", run_id="r")).pending
        await client.enqueue_answers("r", Answer(first.id, "word " * 5_000 + PHONE, by="ann"))
        assert (await client.outcome("r")).pending == [last]
        await client.enqueue_answers("r", Answer(last.id, "1042", by="ann"))
        with pytest.raises(NotResumable, match="has its result"):
            await client.enqueue_answers("r", Answer(last.id, "again", by="ann"))
        await anyio.sleep(100)
        assert (await client.outcome("r"), client.live_runs(), seen) == (None, [], [])
        (run,) = await worker.recover("r", deps="db")
        outcome = checked(await run.wait())
    assert (outcome.output, seen, of(outcome, events.RunRecovered)) == ("done", ["db"], [])
    assert ("1042" in str(outcome), PHONE in str(outcome)) == (True, False)
    assert await ledger(store, "r") == outcome.trace


def ask_from_afar() -> Wait:
    return Wait("Which order?", DAY)


@pytest.mark.parametrize("isolation", [None, "process"])
async def test_a_tool_in_a_thread_or_a_process_can_wait(isolation):
    ask = tool(ask_from_afar, name="ask", isolation=isolation)
    paused = await anyio.to_thread.run_sync(make([call("ask")], ask).run_sync, "go")
    assert [(c.reason, bool(c.due_at)) for c in paused.pending] == [("Which order?", True)]


@pytest.mark.parametrize(
    "build",
    [
        lambda: Wait(60),
        lambda: Wait(seconds=-1),
        lambda: Wait(seconds=float("nan")),
        lambda: Wait(seconds=1e300),
        lambda: Wait(seconds="soon"),
        lambda: Answer("call", "yes", by=" "),
        lambda: Answer(7, "yes", by="ann"),
    ],
)
async def test_a_bad_wait_or_answer_is_refused_when_it_is_made(build):
    with pytest.raises((TypeError, ValueError), match=r"reason|seconds|`by`|call_id"):
        build()
