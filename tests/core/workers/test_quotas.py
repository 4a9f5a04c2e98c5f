"""G10: a quota is not passed without a person, however many runs race."""

import math
from decimal import Decimal

import anyio
import pytest

from checkrein import Agent, Approve, Decline, NotApplied, Quota, Runtime, events, hooks, tool
from checkrein.stores import MemoryStore, StoreError
from checkrein.testing import ScriptedModel, call
from support import (
    VIRTUAL,
    SlowStore,
    Wrapper,
    approve_all,
    checked,
    make,
    of,
    probe,
    results,
)

pytestmark = VIRTUAL


def by_n(limit, **options):
    return Quota(limit, amount=lambda arguments: arguments["n"], **options)


async def spend(runtime, pay, n, **options):
    agent = make([call(pay.name, n=n), "done"], pay)
    return checked(await runtime.run(agent, "go", **options))


async def fits(runtime, n, **options):
    """Whether that much of a quota of 10 named `pay` is free."""
    pay = probe("pay", quota=by_n(10, over="refuse"), raises=NotApplied())
    await spend(runtime, pay, n, **options)
    return bool(pay.began)


@pytest.mark.parametrize("effect", [True, False])
async def test_racing_runs_on_two_hosts_never_pass_it_without_a_person(effect):
    store, outcomes = MemoryStore(), []
    pay = probe("pay", effect=effect, takes=1, quota=by_n(100))

    async def one(runtime):
        outcomes.append(await spend(runtime, pay, 7))

    first, second = Runtime(store=store), Runtime(store=Wrapper(store))
    async with first, second, anyio.create_task_group() as group:
        for runtime in [first, second] * 20:
            group.start_soon(one, runtime)
    paused = [outcome for outcome in outcomes if outcome.pending]
    assert (sum(pay.began), len(paused)) == (98, 26)
    reason = "Over the quota pay: 98 of 100 is used, and this call would add 7"
    assert {outcome.pending[0].reason for outcome in paused} == {reason}
    assert not any(of(outcome, events.ToolStarted) for outcome in paused)


async def test_an_approved_call_runs_and_is_counted_and_a_declined_one_is_not():
    pay = probe("pay", effect=True, quota=by_n(10))
    async with Runtime() as runtime:
        declined = await spend(runtime, pay, 11)
        await runtime.resume(declined.run_id, Decline(declined.pending[0].id, by="sam"))
        assert await fits(runtime, 10)
        outcome = await approve_all(runtime, await spend(runtime, pay, 11))
        assert of(outcome, events.ToolStarted)[0].approved_by == "sam"
        assert "11 of 10" in (await spend(runtime, pay, 1)).pending[0].reason
        assert (await spend(runtime, pay, 0)).reason == "completed"
    assert pay.done == [11, 0]


async def test_a_refusing_quota_tells_the_model_and_no_approval_lifts_it():
    pay = probe("pay", effect=True, approval=True, quota=by_n(10, over="refuse"))
    async with Runtime() as runtime:
        outcome = await approve_all(runtime, await spend(runtime, pay, 11))
    assert results(outcome)[0].startswith("Not run: Over the quota pay")
    assert (outcome.reason, pay.began, outcome.effects) == ("completed", [], [])


async def test_it_counts_the_arguments_after_hooks_edits_and_defaults():
    async def pay(n: Decimal = Decimal(4)) -> str:
        return "paid"

    @hooks.before_tool
    async def cap(call, ctx):
        return hooks.Rewrite({"n": 3}) if call.arguments.get("n") == 9 else None

    paying = tool(pay, approval=lambda arguments: arguments["n"] == 8, quota=by_n(10))
    agent = make([call("pay"), call("pay", n=9), call("pay", n=8), "done"], paying, hooks=[cap])
    async with Runtime() as runtime:
        paused = await runtime.run(agent, "go")
        edit = Approve(paused.pending[0].id, by="sam", arguments={"n": 2})
        await (await runtime.resume(paused.run_id, edit)).wait()
        assert [await fits(runtime, n) for n in (2, 1)] == [False, True]


async def test_accounts_go_by_owner_name_customer_and_period():
    class Names(MemoryStore):
        async def reserve(self, account, *rest):
            accounts.add(account)
            return await super().reserve(account, *rest)

    accounts = set()
    quota = Quota(1, per=lambda a: f"customer-{a['n']}", seconds=3600, name="gifts", over="refuse")
    first, second = probe("first", quota=quota), probe("second", quota=quota)
    async with Runtime(store=Names()) as runtime:
        for pay, n, owner in [(first, 1, "x"), (first, 2, "x"), (first, 1, "y"), (first, 1, None)]:
            await spend(runtime, pay, n, owner=owner)
            await spend(runtime, second, n, owner=owner)
        assert (first.done, second.done) == ([1, 2, 1, 1], [])
        await anyio.sleep(3600)
        await spend(runtime, second, 1, owner="x")
    assert second.done == [1]
    assert "customer" not in repr(accounts)


@pytest.mark.parametrize(
    ("options", "is_kept"),
    [
        ({}, True),
        ({"raises": NotApplied()}, False),
        ({"raises": OSError()}, True),
        ({"takes": 9, "timeout": 1}, True),
    ],
)
@pytest.mark.parametrize("effect", [True, False])
async def test_it_is_given_back_only_if_nothing_was_applied(options, is_kept, effect):
    async with Runtime() as runtime:
        await spend(runtime, probe("pay", effect=effect, quota=by_n(10), **options), 6)
        assert await fits(runtime, 10) != is_kept
        assert await fits(runtime, 4)


@pytest.mark.parametrize("stop", ["cancel", "halt"])
@pytest.mark.parametrize("at", ["reserve", "intent", "place"])
async def test_it_is_given_back_if_the_call_never_starts(at, stop):
    async def before(operation, _):
        await anyio.sleep(2 * (operation == at and not stopped))

    class Store(SlowStore):
        async def reserve(self, *arguments):
            balance = await super().reserve(*arguments)
            await before("reserve", None)
            return balance

    pay = probe("pay", effect=True, quota=by_n(10), concurrency=1, takes=2)
    stopped = False
    async with Runtime(store=Store(before)) as runtime:
        if at == "place":
            await runtime.start(make([call("pay", n=0), "done"], pay), "go")
            await anyio.sleep(0.1)
        run = await runtime.start(make([call("pay", n=6), "done"], pay), "go")
        await anyio.sleep(1)
        halt = run.cancel() if stop == "cancel" else await runtime.halt(tool="pay", by="sam")
        stopped = True
        outcome = checked(await run.wait())
        await anyio.sleep(5)
        if halt:
            await runtime.lift(halt.id, by="sam")
        assert (6 in pay.began, outcome.effects) == (False, [])
        assert results(outcome)[0].startswith("Not run")
        assert await fits(runtime, 10)


async def test_a_repeat_of_a_business_key_takes_nothing():
    pay = probe("pay", effect=True, key=lambda _: "one", quota=by_n(10))
    async with Runtime() as runtime:
        await spend(runtime, pay, 3)
        await spend(runtime, pay, 4)
        assert (pay.began, await fits(runtime, 7), await fits(runtime, 8)) == ([3], True, False)


async def test_a_batch_and_sub_agents_draw_on_it_call_by_call():
    pay = probe("pay", quota=by_n(10, over="refuse"), takes=1)
    batch = [call("pay", n=n) for n in (4, 5, 6)]
    child = Agent("child", model=ScriptedModel([call("pay", n=2), "done"]), tools=[pay])
    agent = make([batch, call("child", task="go"), "done"], pay, child.as_tool())
    async with Runtime() as runtime:
        assert checked(await runtime.run(agent, "go")).reason == "completed"
    assert len(pay.began) in (2, 3) and 8 < sum(pay.began) <= 10


@pytest.mark.parametrize(
    "options",
    [
        *({"amount": lambda _, bad=bad: bad} for bad in (-1, math.nan, math.inf, "1", None, True)),
        {"amount": lambda _: Decimal("NaN")},
        {"amount": lambda _: 10**400},
        {"amount": lambda arguments: arguments["missing"]},
        {"per": lambda _: None},
    ],
)
async def test_an_amount_that_cannot_be_counted_is_refused_even_if_approved(options):
    pay = probe("pay", approval=True, quota=Quota(10, **options))
    async with Runtime() as runtime:
        outcome = await approve_all(runtime, await spend(runtime, pay, 1))
    assert pay.began == []
    assert "the quota pay cannot count it" in results(outcome)[0]


async def test_a_call_does_not_run_if_the_store_cannot_be_asked():
    class Broken(MemoryStore):
        async def reserve(self, *_):
            raise StoreError("no accounts")

    async with Runtime(store=Broken()) as runtime:
        outcome = await spend(runtime, pay := probe("pay", quota=Quota(10)), 1)
    assert (outcome.reason, pay.began) == ("crashed", [])
    assert "The quota could not be checked" in outcome.detail
    assert results(outcome)[0].startswith("Not run")


async def test_mistakes_are_named():
    async def amount(arguments):
        return 1

    for make_it, message in [
        (lambda: Quota(-1), "Quota.limit"),
        (lambda: Quota(1, amount="cents"), "must be a function"),
        (lambda: Quota(1, over="warn"), "'ask' or 'refuse'"),
        (lambda: Quota(1, name="a\tb"), "printable"),
        (lambda: probe("pay", quota=5), "must be a Quota"),
        (lambda: probe("pay", quota=Quota(1, amount=amount)), "must not be async"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            make_it()
