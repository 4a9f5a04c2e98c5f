"""What a child must not hide from its parent, nor take from its siblings."""

import threading

import anyio
import pytest

from checkrein import Budget, Decline, Runtime, StopReason, hooks
from checkrein.models import ModelError
from checkrein.testing import call
from core.run.test_subagents import ASK, helper, parent_of
from support import VIRTUAL, checked, make, play, probe, results

pytestmark = VIRTUAL


async def test_a_payment_that_a_childs_deadline_left_in_doubt_ends_the_tree():
    pay = probe("pay", effect=True, takes=9)
    child = helper([call("pay")], pay, budget=Budget(seconds=1))
    outcome = await play(parent_of(child, script=[ASK, call("helper", task="again"), "done"]))
    assert (outcome.reason, pay.began) == (StopReason.EFFECT_UNKNOWN, [0])


async def test_the_parent_is_told_what_a_failed_child_changed():
    child = helper([call("pay", n=5), ModelError("down")], probe("pay", effect=True))
    assert 'pay {"n":5}: applied' in results(await play(parent_of(child)))[0]


async def test_two_effects_of_one_name_are_refused():
    sms, mail = (helper(["x"], probe("send", effect=True), name=name) for name in ("sms", "mail"))
    with pytest.raises(ValueError, match="two tools named 'send'"):
        parent_of(sms, mail)


async def test_a_childs_placeholder_reaches_no_tool_of_its_parent():
    got = []

    async def ring(number: str) -> None:
        got.append(number)

    child = helper(["It is 555"], hooks=[hooks.redact("555")])
    outcome = await play(
        make([ASK, call("ring", number="[redacted-1]"), "ok"], child.as_tool(), ring)
    )
    assert (got, results(outcome)[0]) == ([], "It is [redacted-1]")


async def test_a_wide_batch_of_children_waits_for_turns_instead_of_starving():
    child = helper([call("work"), "ok"], probe("work", takes=1))
    asks = [call("helper", task=str(n)) for n in range(11)]
    outcome = await play(parent_of(child, script=[asks, "done"], budget=Budget(turns=26)))
    assert (results(outcome), outcome.usage.seconds < 11) == (["ok"] * 11, True)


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
