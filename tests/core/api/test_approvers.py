import anyio
import pytest

from checkrein import Approve, Decline, NotResumable, Runtime, approvers, events
from checkrein.testing import call
from support import VIRTUAL, make, of, probe

pytestmark = VIRTUAL


async def allowed(rules, kind, by, roles=(), owner="ada", requester="bob"):
    pay = probe("pay", approval=True)
    async with Runtime() as runtime:
        agent = make([call("pay"), "done"], pay, approvers=rules)
        paused = await runtime.run(agent, "go", owner=owner, requester=requester)
        decision = kind(paused.pending[0].id, by=by, roles=roles)
        try:
            outcome = await (await runtime.resume(paused.run_id, decision, owner=owner)).wait()
        except NotResumable as error:
            assert (error.why, by in str(error), pay.began) == ("not_allowed", True, [])
            assert await runtime.outcome(paused.run_id) == paused
            return False
    (recorded,) = of(outcome, events.ApprovalDecided)
    assert (recorded.by, recorded.roles, len(pay.began)) == (by, tuple(roles), kind is Approve)
    return True


async def test_roles():
    rules = [approvers.role("supervisor", "chief")]
    assert await allowed(rules, Approve, "sam", ["clerk", "chief"])
    assert not await allowed(rules, Approve, "sam", ["clerk"])
    assert not await allowed(rules, Decline, "sam")
    assert await allowed([approvers.role("chief", tools=["other"])], Approve, "sam")
    assert not await allowed([approvers.role("chief", tools=["pay"])], Approve, "sam")


async def test_owner():
    assert await allowed([approvers.owner()], Approve, "ada")
    assert not await allowed([approvers.owner()], Approve, "bob")


async def test_not_the_requester():
    rules = [approvers.not_requester()]
    assert await allowed(rules, Approve, "ada")
    assert await allowed(rules, Decline, "bob")
    assert not await allowed(rules, Approve, "Bob ")
    assert not await allowed(rules, Approve, "ada", requester=None)
    assert not await allowed(rules, Approve, "sam", requester=None, owner=None)


async def test_every_rule_must_agree():
    assert not await allowed(
        [approvers.role("chief"), approvers.owner()], Approve, "sam", ["chief"]
    )


@pytest.mark.parametrize(
    "rule", [lambda _: 1 / 0, lambda _: "yes", lambda _: anyio.sleep_forever()]
)
async def test_a_rule_that_raises_hangs_or_answers_nonsense_refuses(rule):
    assert not await allowed([rule], Approve, "sam")
