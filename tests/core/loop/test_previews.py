"""G11: the approver sees what a call will do, and an approval that has gone stale does not run."""

import re

import anyio
import pytest

from checkrein import Agent, Approve, Budget, NotResumable, Quota, Runtime, events, hooks, tool
from checkrein.stores import MemoryStore
from checkrein.testing import ScriptedModel, call
from support import VIRTUAL, WholeStore, approve_all, checked, make, of, probe, results

pytestmark = VIRTUAL


class Account:
    def __init__(self, balance=100, **options):
        self.balance, self.looks = balance, 0
        self.pay = probe(
            "pay", preview=self.preview, **{"effect": True, "approval": True} | options
        )

    async def preview(self, call, ctx):
        self.looks += 1
        if isinstance(self.balance, Exception):
            raise self.balance
        return f"{self.balance} -> {self.balance - sum(self.pay.done) - call.arguments['n']}"


@pytest.mark.parametrize("new_store", [MemoryStore, WholeStore])
@pytest.mark.parametrize("effect", [True, False])
@pytest.mark.parametrize("is_nested", [False, True])
async def test_a_stale_approval_does_not_run_and_the_person_is_asked_again(
    new_store, effect, is_nested
):
    account, store = Account(effect=effect), new_store()
    agent = Agent("payer", model=ScriptedModel([call("pay", n=30), "done"]), tools=[account.pay])
    if is_nested:
        agent = make([call("payer", task="go"), "done"], agent.as_tool())
    async with Runtime(store=store) as runtime:
        first = await runtime.run(agent, "go")
    account.balance = 40
    async with Runtime([agent], store=store) as runtime:
        assert (await runtime.outcome(first.run_id)).pending == first.pending
        second = await approve_all(runtime, first)
        assert (account.pay.began, await store.effects(first.run_id)) == ([], [])
        with pytest.raises(NotResumable, match="is not pending"):
            await approve_all(runtime, first)
        last = await approve_all(runtime, second)
    assert [o.pending[0].preview for o in (first, second)] == ["100 -> 70", "40 -> 10"]
    assert "no longer what was approved" in second.pending[0].reason
    assert [e.preview for e in of(last, events.ApprovalRequested)] == ["100 -> 70", "40 -> 10"]
    assert (last.reason, account.pay.done, account.looks) == ("completed", [30], 3)


async def test_an_earlier_call_of_the_batch_makes_a_later_one_stale():
    account = Account()
    agent = make([[call("pay", n=60), call("pay", n=70)], "done"], account.pay)
    async with Runtime() as runtime:
        again = await approve_all(runtime, await runtime.run(agent, "go"))
    assert ([call.preview for call in again.pending], account.pay.began) == (["100 -> -30"], [60])


async def test_an_edit_is_shown_before_it_runs():
    account = Account()
    async with Runtime() as runtime:
        paused = await runtime.run(make([call("pay"), "done"], account.pay), "go")
        assert paused.pending[0].preview == "100 -> 100"
        edit = Approve(paused.pending[0].id, by="sam", arguments={"n": 5})
        again = await (await runtime.resume(paused.run_id, edit)).wait()
        assert (again.pending[0].arguments, again.pending[0].preview) == ({"n": 5}, "100 -> 95")
        assert account.pay.began == []
        outcome = await approve_all(runtime, again)
    assert account.pay.done == [5]
    assert results(outcome)[0].startswith("A person changed the arguments")


async def test_it_is_asked_for_only_where_a_person_is():
    @hooks.before_tool
    async def big(call, ctx):
        return hooks.Ask("big") if call.arguments["n"] == 9 else None

    account = Account(approval=False, quota=Quota(1))
    async with Runtime() as runtime:
        outcomes = [
            await runtime.run(make([call("pay", n=n), "done"], account.pay, hooks=[big]), "go")
            for n in (1, 9, 2)
        ]
        shown = [[call.preview for call in outcome.pending] for outcome in outcomes]
        assert (shown, account.looks) == ([[], ["100 -> 90"], ["100 -> 97"]], 2)
        await approve_all(runtime, outcomes[2])
    assert account.pay.done == [1, 2]


@pytest.mark.parametrize("text", ["card {}", "x" * 40_001 + "{}" + "x" * 60_000])
async def test_a_change_that_the_approver_cannot_see_still_counts(text):
    async def preview(call, ctx):
        return text.format(card)

    pay, card, store = probe("pay", approval=True, preview=preview), 1111, MemoryStore()
    agent = make([call("pay"), "done"], pay, hooks=[hooks.redact(re.compile(r"\b\d{4}\b"))])
    async with Runtime(store=store) as runtime:
        first = await runtime.run(agent, "go", run_id="r")
        card = 2222
        second = await approve_all(runtime, first)
    assert (second.reason, pay.began) == ("awaiting_approval", [])
    for shown in first.pending[0].preview, second.pending[0].preview:
        assert not re.search("1111|2222", shown) and len(shown) <= 50_000
    assert not re.search(rb"card \d{4}", b"".join(await store.events("r")))


@pytest.mark.parametrize("when", ["asking", "running"])
async def test_the_call_does_not_run_if_its_preview_fails(when):
    account = Account(OSError("bank down") if when == "asking" else 100)
    async with Runtime() as runtime:
        outcome = await runtime.run(make([call("pay"), "done"], account.pay), "go")
        if when == "running":
            account.balance = OSError("bank down")
            outcome = await approve_all(runtime, outcome)
    assert results(outcome) == ["Not run: the preview of pay failed: OSError: bank down"]
    assert (outcome.reason, account.pay.began) == ("completed", [])


@pytest.mark.parametrize("given", [None, b"diff", "x" * 1_000_001], ids=["none", "bytes", "long"])
async def test_a_preview_must_be_text_within_the_limit(given):
    async def preview(call, ctx):
        return given

    async with Runtime() as runtime:
        agent = make([call("pay"), "done"], probe("pay", approval=True, preview=preview))
        assert "the preview of pay failed" in results(await runtime.run(agent, "go"))[0]


@pytest.mark.parametrize("how", ["cancelled", "budget_exhausted"])
async def test_a_hung_preview_holds_up_no_stop(how):
    async def preview(call, ctx):
        await anyio.sleep(ctx.deps or 0)
        return "same"

    pay = probe("pay", effect=True, approval=True, preview=preview)
    agent = make([call("pay"), "done"], pay, budget=Budget(seconds=5))
    async with Runtime() as runtime:
        paused = await runtime.run(agent, "go")
        run = await runtime.resume(paused.run_id, Approve(paused.pending[0].id, by="sam"), deps=99)
        await anyio.sleep(1)
        if how == "cancelled":
            run.cancel()
        outcome = checked(await run.wait())
    assert (outcome.reason, pay.began, outcome.usage.seconds < 5.1) == (how, [], True)
    assert results(outcome)[0].startswith("Not run")


async def test_a_preview_that_a_deploy_adds_is_shown_first():
    store, account = MemoryStore(), Account()
    old = make([call("pay"), "done"], probe("pay", effect=True, approval=True))
    async with Runtime(store=store) as runtime:
        paused = await runtime.run(old, "go")
    async with Runtime([make([call("pay"), "done"], account.pay)], store=store) as runtime:
        assert (await approve_all(runtime, paused)).pending[0].preview == "100 -> 100"


async def test_a_later_redaction_reaches_a_stored_preview():
    store, account = MemoryStore(), Account(4242)
    script = [[call("pay", n=1), call("pay", n=2)], "done"]
    async with Runtime(store=store) as runtime:
        paused = await runtime.run(make(script, account.pay), "go")
    careful = make(script, account.pay, hooks=[hooks.redact(re.compile("4242 "))])
    async with Runtime([careful], store=store) as runtime:
        run = await runtime.resume(paused.run_id, Approve(paused.pending[0].id, by="sam"))
        again = await run.wait()
    assert "4242 " not in repr(again) and again.pending[0].preview.endswith("-> 4240")


async def test_a_call_that_becomes_another_does_not_keep_the_preview():
    @hooks.before_tool
    async def reroute(call, ctx):
        return hooks.Replace("wire") if ctx.deps and call.tool == "pay" else None

    agent = make([call("pay"), "done"], Account().pay, probe("wire"), hooks=[reroute])
    async with Runtime() as runtime:
        paused = await runtime.run(agent, "go")
        (again,) = (await approve_all(runtime, paused, deps=True)).pending
    assert (again.tool, again.preview) == ("wire", None)


async def test_a_question_about_a_new_default_has_a_new_preview():
    def release(default):
        async def preview(call, ctx):
            return f"pays {call.arguments['n']}"

        @tool(approval=True, preview=preview)
        async def pay(n: int = default) -> str:
            return f"paid {n}"

        return make([call("pay"), "done"], pay)

    store = MemoryStore()
    async with Runtime(store=store) as runtime:
        paused = await runtime.run(release(5), "go")
    async with Runtime([release(5000)], store=store) as runtime:
        again = await approve_all(runtime, paused)
        assert again.pending[0].preview == "pays 5000"
        assert results(await approve_all(runtime, again)) == ["paid 5000"]
