"""Previews, quotas and halts, as an approver meets them in Chromium."""

import pytest
from playwright.sync_api import expect

from checkrein import Agent, Quota, StopReason, tool
from checkrein.testing import ScriptedModel, call
from support.console import Site, browser, button, edit, visit  # noqa: F401

pytestmark = pytest.mark.long

# ruff: noqa: F811

MARKUP = "<img src=x onerror=alert(1)>"
PRESSES_ON_ARRIVAL = """(card) => {
    card.parentNode.append(card);
    return getComputedStyle(card).pointerEvents;
}"""


class Shop:
    def __init__(self):
        self.price, self.refunded, self.script = "10", [], []

        def diff(call, ctx):
            return f"@@ -1,2 +1,2 @@\n {MARKUP}\u202e\n-{self.price}\n+{call.arguments['to']}\n"

        @tool(effect=True, approval=True, preview=diff)
        async def reprice(to: str) -> str:
            self.price = to
            return "Repriced"

        @tool(effect=True, approval=True, preview=lambda call, ctx: "Closes:\n- a till\n- a door")
        async def close() -> str:
            return "Closed"

        @tool(effect=True, quota=Quota(100, amount=lambda arguments: arguments["cents"]))
        async def refund(cents: int) -> str:
            self.refunded.append(cents)
            return "Refunded"

        model = ScriptedModel(lambda request: [*self.script, "Done"][request.turn - 1])
        self.agent = Agent("shop", model=model, tools=[reprice, close, refund])

    def paused(self, site, *script):
        self.script = script
        return site.stopped("Mind the shop", agent="shop")


@pytest.fixture
def shop():
    return Shop()


@pytest.fixture
def site(shop):
    with Site([shop.agent]) as site:
        yield site


def test_a_preview_is_text_and_only_a_diff_is_coloured(shop, site, visit):
    shop.paused(site, [call("reprice", to="12"), call("close")])
    diff, plain = (visit("approvals").locator(".call-preview pre").nth(n) for n in range(2))
    expect(diff).to_have_text(f"@@ -1,2 +1,2 @@ {MARKUP}\\u202e -10 +12")
    expect(diff.locator("del")).to_have_text("-10")
    expect(diff.locator("ins")).to_have_text("+12")
    expect(diff.locator("img")).to_have_count(0)
    colours = diff.locator("> *").evaluate_all("all => all.map((e) => getComputedStyle(e).color)")
    assert len(set(colours)) == 4
    expect(plain).to_have_text("Closes: - a till - a door")
    expect(plain.locator("*")).to_have_count(0)


def test_a_stale_approval_and_an_edit_each_come_back_with_their_own_preview(shop, site, visit):
    paused = shop.paused(site, call("reprice", to="12"))
    page = visit("approvals")
    stale, edited, last = (page.locator(".call").nth(n) for n in range(3))
    expect(stale.locator("del")).to_have_text("-10")
    shop.price = "11"
    button(page, "Approve").click()
    expect(edited).to_be_focused()
    expect(edited.locator(".caution").first).to_contain_text("no longer what was approved")
    expect(edited.locator("del")).to_have_text("-11")

    assert edited.evaluate(PRESSES_ON_ARRIVAL) == "none"
    edit(page, '{"to": "13"}')
    expect(edited).to_contain_text("You will see the preview of your edit before it runs")
    button(page, "Approve as edited").click()
    expect(last).to_be_focused()
    expect(last.locator("ins")).to_have_text("+13")
    for earlier in stale, edited:
        expect(earlier.locator(".fate")).to_have_text("It did not run, and was asked about again.")
        expect(earlier).to_have_attribute("data-tone", "warn")
    assert shop.price == "11"

    button(last, "Approve").click()
    expect(last.locator(".fate")).to_have_text("It ran.")
    assert (site.ended(paused.run_id).reason, shop.price) == (StopReason.COMPLETED, "13")


def test_a_call_past_its_quota_says_so_and_runs_once_approved(shop, site, visit):
    shop.paused(site, call("refund", cents=70), call("refund", cents=60))
    page = visit("approvals")
    expect(page.locator(".call")).to_contain_text("quota")
    assert shop.refunded == [70]
    button(page, "Approve").click()
    expect(page.locator(".fate")).to_have_text("It ran.")
    assert shop.refunded == [70, 60]


def test_a_halt_refuses_a_decision_until_it_is_lifted(site, visit):
    site.paused("ana")
    page = visit("approvals")
    expect(about := page.locator("article .what")).to_contain_text("expires in")
    halt = site.do(site.runtime.halt, agent="clerk", by="night shift")
    expect(warning := page.locator(".halt-warning")).to_contain_text("does not expire")
    expect(about).not_to_contain_text("expires in")
    button(page, "Approve").click()
    problem = page.locator(".call > .problem")
    expect(problem).to_contain_text("Your decision was not recorded. Halted by night shift")
    assert (site.answered, site.paid) == ([409], [])

    site.do(site.runtime.lift, halt.id, by="day shift")
    expect(warning).to_be_hidden()
    button(page, "Approve").click()
    expect(page.locator(".fate")).to_have_text("It ran.")
    expect(problem).to_be_empty()
    assert site.paid == [("ana", 100)]


def test_an_approved_call_to_a_halted_tool_says_that_it_did_not_run(site, visit):
    site.paused("ana")
    page = visit("approvals")
    site.do(site.runtime.halt, agent="porter", by="day shift")
    site.do(site.runtime.halt, tool="pay", by=MARKUP)
    warning = f"{MARKUP} has halted calls to pay. If you approve one"
    expect(page.locator(".halt-warning")).to_contain_text(warning)
    button(page, "Approve").click()
    expect(page.locator(".fate")).to_have_text("It did not run.")
    expect(page.locator(".call")).to_contain_text("halted")
    assert site.paid == []
