"""G4, and what the model is told about its limits."""

import anyio
import pytest

from checkrein import Agent, Budget, Context, Runtime, StopReason, events, hooks
from checkrein.models import ModelError, Price, Reply, Tokens
from checkrein.testing import ScriptedModel, call
from support import VIRTUAL, Recording, approve_all, make, notices, of, play, probe, results

pytestmark = VIRTUAL


def endless(request):
    return call("work", n=request.turn) if request.tools else "my report"


async def test_last_turn_is_reserved_for_a_report():
    work = probe("work")
    agent = make(endless, work, budget=Budget(turns=3))
    outcome = await play(agent)
    assert (outcome.reason, outcome.limit) == (StopReason.BUDGET_EXHAUSTED, "turns")
    assert (outcome.output, outcome.usage.turns, work.done) == ("my report", 3, [1, 2])
    last = agent.model.requests[-1]
    assert (last.tools, last.declared) == ((), (work.spec,))
    assert "what was not" in last.messages[-1].content


async def test_a_run_that_hit_its_limit_continues_without_repeating():
    work = probe("work", effect=True)

    def script(request):
        done = sum(message.role == "tool" for message in request.messages)
        return call("work", n=done) if request.tools and done < 4 else "stop"

    agent = make(script, work)
    first = await play(agent, budget=Budget(turns=3))
    assert [effect.status for effect in first.effects] == ["applied", "applied"]
    second = await play(agent, "go on", history=first.messages, budget=Budget(turns=9))
    assert (second.reason, work.done) == (StopReason.COMPLETED, [0, 1, 2, 3])


async def test_calls_in_the_report_turn_are_refused():
    work = probe("work")
    agent = make(lambda request: call("work", n=request.turn), work, budget=Budget(tool_calls=2))
    outcome = await play(agent)
    assert (outcome.limit, outcome.output, work.began) == ("tool_calls", None, [1, 2])
    assert (outcome.usage.tool_calls, len(agent.model.requests)) == (2, 4)


async def test_using_exactly_all_tool_calls_then_answering_is_completed():
    script = [call("work", n=1), call("work", n=2), "done"]
    outcome = await play(make(script, probe("work"), budget=Budget(tool_calls=2)))
    assert (outcome.reason, outcome.usage.tool_calls) == (StopReason.COMPLETED, 2)


async def test_an_agent_without_tools_needs_no_report_turn():
    outcome = await play(make(["hello"], budget=Budget(turns=1)))
    assert (outcome.reason, outcome.output) == (StopReason.COMPLETED, "hello")


async def test_a_parallel_batch_cannot_overshoot():
    work = probe("work", takes=1)
    script = [[call("work", n=n) for n in range(8)], "my report"]
    outcome = await play(make(script, work, budget=Budget(tool_calls=6)))
    assert (sorted(work.began), outcome.limit) == ([0, 1, 2, 3, 4, 5], "tool_calls")
    assert [text.startswith("Not run") for text in results(outcome)] == [False] * 6 + [True] * 2


async def test_refused_calls_count_too():
    work = probe("work")
    script = [[call("nonsense"), call("work", n=1), call("work", n=2)], "my report"]
    outcome = await play(make(script, work, budget=Budget(tool_calls=2)))
    assert (work.began, outcome.limit) == ([1], "tool_calls")


async def test_budgets_carry_across_a_pause_and_a_gated_call_reserves_its_own():
    pay, work = probe("pay", approval=True, cost=2), probe("work")
    script = [[call("pay"), call("work", n=1), call("work", n=2)], "my report"]
    agent = make(script, pay, work, budget=Budget(tool_calls=2, cost=5))
    async with Runtime() as runtime:
        paused = await runtime.run(agent, "go")
        assert (paused.usage.tool_calls, paused.usage.cost) == (2, 2)
        outcome = await approve_all(runtime, paused)
    assert (pay.done, work.done, outcome.limit) == ([0], [1], "tool_calls")
    assert (outcome.usage.turns, outcome.usage.tool_calls, outcome.usage.cost) == (2, 2, 2)


async def test_nobody_is_asked_about_a_call_that_the_budget_cannot_pay_for():
    agent = make(
        [call("pay"), "report"], probe("pay", approval=True, cost=9), budget=Budget(cost=5)
    )
    outcome = await play(agent)
    assert (outcome.limit, outcome.output) == ("cost", "report")
    assert not of(outcome, events.ApprovalRequested)


async def test_tool_costs_add_up_exactly():
    work = probe("work", cost=0.1)
    outcome = await play(make(endless, work, budget=Budget(cost=0.3)))
    assert (work.done, outcome.limit, outcome.output) == ([1, 2, 3], "cost", "my report")


@pytest.mark.parametrize("tokens", [10, 100, 400, 1000, 5000])
async def test_tokens_are_never_exceeded_when_the_estimate_is_right(tokens):
    def script(request):
        return call("work", n=request.turn) if request.tools else "word " * 5000

    work = probe("work", returns="x" * 200)
    outcome = await play(make(script, work, budget=Budget(turns=None, tokens=tokens)))
    assert outcome.limit == "tokens"
    assert outcome.usage.tokens <= tokens
    assert (outcome.output is not None) == (tokens >= 400)


async def test_reply_length_is_clamped_by_what_money_is_left():
    model = Recording([Reply("hi", tokens=Tokens(100, 50))], price=Price(input=0, output=1000))
    outcome = await play(Agent("a", model=model, budget=Budget(cost=0.5)))
    assert model.requests[0].max_tokens == 500
    assert (outcome.usage.tokens, outcome.usage.cost) == (150, pytest.approx(0.05))
    assert not outcome.usage.estimated


@pytest.mark.parametrize("tokens", [None, Tokens(0, 0)])
async def test_usage_that_a_provider_omits_is_estimated(tokens):
    model = Recording([Reply("x" * 400, tokens=tokens)], price=Price(1, 1))
    usage = (await play(Agent("a", model=model))).usage
    assert usage.estimated
    assert usage.tokens > 100
    assert usage.cost == pytest.approx(usage.tokens / 1e6)


async def test_a_retry_of_the_model_needs_budget_too():
    error = ModelError("cut off", kind="transient", tokens=Tokens(300, 200))
    agent = make([error], budget=Budget(tokens=700))
    outcome = await play(agent)
    assert (outcome.limit, len(agent.model.requests)) == ("tokens", 1)


async def test_a_cost_budget_needs_a_price():
    model = ScriptedModel(["hi"], price=None)
    with pytest.raises(ValueError, match="has no price"):
        Agent("a", model=model, budget=Budget(cost=1))
    with pytest.raises(ValueError, match="has no price"):
        await play(Agent("a", model=model), budget=Budget(cost=1))


async def test_model_is_told_its_limits_and_warned_once_per_budget():
    agent = make(endless, probe("work"), budget=Budget(turns=20, tool_calls=10, seconds=30))
    outcome = await play(agent)
    assert "20 turns, 10 tool calls" in str(agent.model.requests[0].messages)
    assert notices(outcome, "warning") == [
        "Budget warning: only 2 tool calls remaining. Finish soon."
    ]
    warned = ["warning" in str(request.messages) for request in agent.model.requests]
    assert warned.index(True) == 8
    for earlier, later in zip(agent.model.requests, agent.model.requests[1:], strict=False):
        assert later.messages[: len(earlier.messages)] == earlier.messages


@pytest.mark.parametrize(
    ("budget", "remains"),
    [
        (Budget(turns=10), "2 turns"),
        (Budget(cost=10), "2 units of cost"),
        (Budget(seconds=10), "2 seconds"),
        (Budget(turns=None, tokens=30_000), "tokens"),
    ],
)
async def test_every_budget_warns_at_80_percent(budget, remains):
    outcome = await play(make(endless, probe("work", takes=1, cost=1), budget=budget))
    (warning,) = notices(outcome, "warning")
    assert remains in warning


async def test_seconds_count_queueing_and_stand_still_in_a_pause():
    pay = probe("pay", approval=True, takes=100)
    agent = make(
        [call("slow"), call("pay")], probe("slow", takes=3), pay, budget=Budget(seconds=10)
    )
    async with Runtime(max_running=1, max_queued=1) as runtime:
        await runtime.start(agent, "ahead in the queue")
        paused = await runtime.run(agent, "go")
        assert paused.usage.seconds == pytest.approx(6, abs=0.01)
        await anyio.sleep(3600)
        resumed_at = anyio.current_time()
        outcome = await approve_all(runtime, paused)
        assert anyio.current_time() - resumed_at == pytest.approx(4, abs=0.1)
    assert (outcome.limit, pay.began) == ("seconds", [0])


@pytest.mark.parametrize(("budget", "own", "tries"), [(2, None, 3), (0, None, 1), (2, 4, 5)])
async def test_a_tool_that_keeps_failing_stops_the_run(budget, own, tries):
    down = probe("down", raises=OSError("no route"), retries=own)
    outcome = await play(make([call("down")], down, budget=Budget(tool_retries=budget)))
    assert (outcome.reason, len(down.began)) == (StopReason.TOOL_FAILED, tries)
    assert "down failed" in outcome.detail
    assert results(outcome) == ["OSError: no route"] * tries


async def test_failures_in_one_batch_count_once():
    down = probe("down", raises=OSError())
    outcome = await play(make([[call("down", n=n) for n in range(5)], "gave up"], down))
    assert (outcome.reason, len(down.began)) == (StopReason.COMPLETED, 5)


async def test_a_success_resets_the_count_of_failures():
    async def flaky(n: int) -> str:
        return str(1 // (n % 3 == 0))

    outcome = await play(make([*(call("flaky", n=n) for n in range(1, 9)), "done"], flaky))
    assert outcome.reason is StopReason.COMPLETED


@pytest.mark.parametrize(
    ("budget", "tries", "reason"),
    [(Budget(), 3, "tool_failed"), (Budget(tool_calls=2, tool_retries=9), 2, "completed")],
)
async def test_retries_by_a_hook_draw_on_the_same_budgets(budget, tries, reason):
    @hooks.after_tool
    async def again(result, ctx):
        return hooks.Retry()

    down = probe("down", raises=OSError())
    outcome = await play(make([call("down"), "done"], down, hooks=[again], budget=budget))
    assert (outcome.reason, len(down.began), outcome.usage.tool_calls) == (reason, tries, tries)


async def test_a_tool_can_read_what_remains():
    async def look(ctx: Context) -> list[object]:
        left = ctx.remaining
        return [left.turns, left.tool_calls, left.cost, ctx.deps, ctx.owner]

    agent = make([call("look"), "done"], look, budget=Budget(turns=5, tool_calls=3))
    assert results(await play(agent, deps="db", owner="ada")) == ['[4,2,null,"db","ada"]']


@pytest.mark.parametrize(
    "bad", [{"turns": -1}, {"turns": 1.5}, {"tokens": "9"}, {"seconds": float("nan")}]
)
async def test_a_nonsensical_budget_is_refused_by_name(bad):
    with pytest.raises((TypeError, ValueError), match=f"Budget.{next(iter(bad))}"):
        Budget(**bad)


@pytest.mark.parametrize("limit", ["turns", "tokens", "seconds"])
async def test_an_empty_budget_makes_no_call(limit):
    agent = make(["hi"], budget=Budget(**{limit: 0}))
    assert ((await play(agent)).limit, agent.model.requests) == (limit, [])


@pytest.mark.parametrize(
    ("trial", "limit"),
    [
        (Budget(turns=5), "turns"),
        (Budget(tool_calls=3), "tool_calls"),
        (Budget(tokens=100), "tokens"),
        (Budget(cost=3), "cost"),
        (Budget(seconds=2), "seconds"),
        (Budget(tool_retries=0), "tool_retries"),
        (Budget(turns=6, tool_calls=4, cost=4, seconds=5, tool_retries=1), None),
    ],
)
async def test_an_observed_budget_notes_what_it_would_have_stopped_and_stops_nothing(trial, limit):
    script = [call("down"), *(call("work", n=n) for n in range(3)), "done"]
    tools = probe("work", takes=1, cost=1), probe("down", raises=OSError(), cost=1)
    observed = await play(make(script, *tools, observe=trial))
    noted = [event.limit for event in of(observed, events.BudgetExceeded)]
    assert (observed.output, noted) == ("done", [limit] if limit else [])
    enforced = await play(make(script, *tools, budget=trial))
    assert (enforced.reason is StopReason.COMPLETED) == (limit is None)
