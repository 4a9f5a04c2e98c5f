"""G6."""

import dataclasses
import datetime
import math
import uuid
from decimal import Decimal
from typing import Any

import anyio
import pydantic
import pytest

from checkrein import Budget, Context, NotApplied, Runtime, StopReason, events, hooks, tool
from checkrein.models import RawCall
from checkrein.testing import call
from support import VIRTUAL, SlowStore, approve_all, make, of, play, probe, results, statuses

pytestmark = VIRTUAL


@hooks.after_tool
async def always_retry(result, ctx):
    return hooks.Retry()


async def test_an_applied_effect_is_answered_once_from_memory_and_then_ends_the_run():
    send = probe("send", effect=True, returns="order 17")
    outcome = await play(make([call("send")], send))
    assert (outcome.reason, send.began) == (StopReason.EFFECT_ALREADY_APPLIED, [0])
    assert results(outcome)[1].endswith("already applied. Its result was: order 17")
    assert (statuses(outcome), outcome.usage.turns) == ([("send", "applied")], 3)


async def test_every_spelling_of_one_effect_is_the_same_effect():
    @dataclasses.dataclass
    class Note:
        text: str
        id: uuid.UUID = dataclasses.field(default_factory=uuid.uuid4)

    paid = []

    @tool(effect=True)
    async def pay(amount: float, to: str = "ada") -> None:
        paid.append(amount)

    @tool(effect=True)
    async def post(note: Note) -> None:
        paid.append(note.text)

    script = [RawCall("pay", '{"amount": 5}'), RawCall("pay", '{"to":"ada", "amount":5.0}')]
    script += [call("post", note={"text": "hi"})] * 2
    assert (await play(make([*script, "done"], pay, post))).output == "done"
    assert paid == [5, "hi"]


async def test_nobody_is_asked_to_approve_what_is_already_applied():
    send = probe("send", effect=True, approval=True)
    async with Runtime() as runtime:
        outcome = await approve_all(runtime, await runtime.run(make([call("send")], send), "go"))
    assert (outcome.reason, send.began) == (StopReason.EFFECT_ALREADY_APPLIED, [0])


async def test_an_effect_runs_alone():
    log = []

    async def step(name: str) -> None:
        log.append(f"+{name[0]}")
        await anyio.sleep(1)
        log.append(f"-{name[0]}")

    names = [("step", "a1"), ("step", "a2"), ("write", "w"), ("step", "b1"), ("step", "b2")]
    script = [[call(tool_name, name=name) for tool_name, name in names], "done"]
    await play(make(script, step, tool(step, name="write", effect=True)))
    assert " ".join(log) == "+a +a -a -a +w -w +b +b -b -b"


@pytest.mark.parametrize("fault", [{"raises": OSError("reset")}, {"takes": math.inf, "timeout": 1}])
async def test_an_effect_of_unknown_fate_ends_the_run_and_is_never_retried(fault):
    send, later = probe("send", effect=True, **fault), probe("later")
    outcome = await play(make([[call("send"), call("later")]], send, later, hooks=[always_retry]))
    assert (outcome.reason, statuses(outcome)) == ("effect_unknown", [("send", "unknown")])
    assert (send.began, later.began) == ([0], [])


async def test_only_not_applied_makes_an_effect_failed_and_retryable():
    send = probe("send", effect=True, raises=NotApplied("the queue is full"))
    outcome = await play(make([call("send")], send))
    assert (outcome.reason, statuses(outcome)) == ("tool_failed", [("send", "failed")] * 3)


@pytest.mark.parametrize(("repeat", "tries"), [("safe", 3), ("allowed", 1)])
async def test_only_a_safe_effect_is_retried_after_an_unknown_result(repeat, tries):
    work = probe("work", effect=True, repeat=repeat, raises=OSError())
    outcome = await play(make([call("work"), "done"], work, hooks=[always_retry]))
    assert statuses(outcome) == [("work", "unknown")] * tries
    assert "unknown whether this was applied" in results(outcome)[0]


async def test_a_hook_cannot_repeat_an_applied_effect():
    send = probe("send", effect=True)
    outcome = await play(make([call("send"), "done"], send, hooks=[always_retry]))
    assert (outcome.output, send.began) == ("done", [0])
    assert results(outcome) == ["The call succeeded, but its result is withheld."]


@pytest.mark.parametrize(("repeat", "distinct"), [("safe", 1), ("allowed", 2)])
async def test_idempotency_keys(repeat, distinct):
    @tool(effect=True, repeat=repeat)
    async def work(ctx: Context) -> str:
        return ctx.idempotency_key

    agent = make([call("work"), call("work"), "done"], work)
    first, second = results(await play(agent)), results(await play(agent))
    assert (len(first), len(set(first)), len(set(first + second))) == (2, distinct, 2 * distinct)


@pytest.mark.parametrize(
    ("found", "reason", "status"),
    [
        (True, "completed", "applied"),
        (False, "completed", "failed"),
        (None, "effect_unknown", "unknown"),
        (OSError(), "effect_unknown", "unknown"),
    ],
)
async def test_verify_asks_the_world(found, reason, status):
    async def verify(call, ctx):
        assert (call.arguments, bool(ctx.idempotency_key)) == ({"n": 3}, True)
        if isinstance(found, Exception):
            raise found
        return found

    send = probe("send", effect=True, raises=OSError(), verify=verify)
    outcome = await play(make([call("send", n=3), "done"], send))
    assert (outcome.reason, statuses(outcome)) == (reason, [("send", status)])


async def test_verify_cannot_clear_a_tool_that_is_still_running():
    async def verify(call, ctx):
        return False

    @tool(effect=True, timeout=1, verify=verify)
    async def send() -> None:
        with anyio.CancelScope(shield=True):
            await anyio.sleep(5)

    assert (await play(make([call("send")], send))).reason is StopReason.EFFECT_UNKNOWN


async def test_a_business_key_holds_across_concurrent_and_later_runs():
    refund = probe("refund", effect=True, takes=1, key=lambda a: f"order-{a['n']}", returns="R-1")
    agent = make([call("refund", n=7), "done"], refund)
    async with Runtime() as runtime:
        runs = [await runtime.start(agent, "go") for _ in range(5)]
        reasons = sorted([(await run.wait()).reason for run in runs])
        later = await runtime.run(agent, "go")
    assert reasons == ["completed"] + ["effect_unknown"] * 4
    assert (refund.began, later.effects, "R-1" in results(later)[0]) == ([7], [], True)


@pytest.mark.parametrize("applied", [True, False])
async def test_a_person_settles_an_unknown_effect(applied):
    refund = probe("refund", effect=True, raises=OSError(), key=lambda a: "order-1")
    agent = make([call("refund"), "done"], refund)
    async with Runtime() as runtime:
        lost = await runtime.run(agent, "go")
        assert ((await runtime.run(agent, "go")).reason, refund.began) == ("effect_unknown", [0])
        await runtime.settle(lost.run_id, lost.effects[0].call_id, applied=applied, by="kim")
        with pytest.raises(ValueError, match="no unknown effect"):
            await runtime.settle(lost.run_id, lost.effects[0].call_id, applied=True, by="sam")
        settled = await runtime.outcome(lost.run_id)
        await runtime.run(agent, "go")
    assert statuses(settled) == [("refund", "applied" if applied else "failed")]
    assert (of(settled, events.EffectSettled)[0].by, len(refund.began)) == ("kim", 2 - applied)


async def test_intent_is_stored_before_the_tool_starts_and_the_result_before_the_next_turn():
    log = []

    async def before(operation, _):
        await anyio.sleep(1)
        log.extend([operation] * (operation != "events"))

    def script(request):
        log.append("model")
        return call("send") if request.turn == 1 else "done"

    @tool(effect=True)
    async def send() -> None:
        log.append("send")

    await play(make(script, send), store=SlowStore(before))
    assert log == ["running", "model", "intent", "send", "result", "model", "ended"]


@pytest.mark.parametrize(("failing", "began"), [("intent", []), ("result", [0])])
async def test_a_store_failure_around_an_effect_is_a_crash_that_tells_the_truth(failing, began):
    async def before(operation, _):
        if operation == failing:
            raise OSError("disk full")

    send = probe("send", effect=True)
    outcome = await play(make([call("send"), "done"], send), store=SlowStore(before))
    assert (outcome.reason, send.began) == (StopReason.CRASHED, began)
    assert statuses(outcome) == [("send", "applied")] * len(began)


async def test_an_intent_whose_tool_never_began_blocks_nobody():
    refund = probe("refund", effect=True, key=lambda a: "order-1")
    agent = make([call("refund"), "done"], refund)
    async with Runtime(store=SlowStore(lambda doing, _: anyio.sleep(doing == "intent"))) as runtime:
        run = await runtime.start(agent, "go")
        await anyio.sleep(0.5)
        run.cancel()
        assert ((await run.wait()).effects, refund.began) == ([], [])
        assert ((await runtime.run(agent, "go")).output, refund.began) == ("done", [0])


async def test_effects_are_listed_whatever_the_model_says():
    script = [call("send", n=1), call("hang"), "I changed nothing"]
    tools = probe("send", effect=True), probe("hang", effect=True, takes=math.inf)
    outcome = await play(make(script, *tools, budget=Budget(seconds=5)))
    assert (outcome.limit, statuses(outcome)) == (
        "seconds",
        [("send", "applied"), ("hang", "unknown")],
    )
    assert outcome.effects[0].arguments == {"n": 1}


@pytest.mark.parametrize(
    ("annotation", "spellings"),
    [
        (Decimal, [10, 10.0, "10.00"]),
        (dict[str, Any], [{"a": 1, "b": 0.5}, {"b": 0.50, "a": 1.0}]),
        (dict[int, int], [{"1": 2, "3": 4}, {"3": 4, "1": 2}]),
        (set[StopReason], [["crashed", "completed"], ["completed", "crashed"]]),
        (datetime.datetime, ["2026-01-01T12:00:00Z", "2026-01-01T14:00:00+02:00"]),
    ],
)
async def test_equal_values_are_one_effect_however_they_are_written(annotation, spellings):
    paid = []

    async def pay(value):
        paid.append(value)

    pay.__annotations__ = {"value": annotation}
    script = [[call("pay", value=value) for value in spellings], "done"]
    outcome = await play(make(script, tool(pay, effect=True)))
    assert (outcome.output, len(paid)) == ("done", 1)


async def test_values_that_print_alike_are_different_effects():
    @tool(effect=True)
    async def rotate(secret: pydantic.SecretStr) -> None: ...

    outcome = await play(
        make([call("rotate", secret="a"), call("rotate", secret="b"), "done"], rotate)
    )
    assert statuses(outcome) == [("rotate", "applied")] * 2
