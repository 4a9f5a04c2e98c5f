"""The inbox shows what the store says was decided and done, and loses no failure. In Chromium."""

import re
import time

import pytest
from playwright.sync_api import expect

from checkrein import Approve, Decline, StopReason, events
from checkrein.testing import call
from support import of
from support.console import (  # noqa: F401
    PHONE,
    at_once,
    browser,
    button,
    card,
    edit,
    held_back,
    make_claims_meet,
    row,
    site,
    visit,
)
from support.service import until

pytestmark = pytest.mark.long

# ruff: noqa: F811


def pays(*payees):
    return [call("pay", payee=payee) for payee in payees]


def test_a_closed_card_shows_the_stored_decision_and_never_a_draft(site, visit):
    paused = site.stopped("Pay both", pays("ana", "ben"))
    typist, watcher = visit("approvals"), visit("approvals", who="operator")
    edit(card(typist, "ana"), '{"payee": "ana", "cents": 111}')
    button(card(typist, "ben"), "Decline…").click()
    typist.get_by_label("Reason").fill("only a draft")
    expect(watcher.locator(".call")).to_have_count(2)
    ana, ben = paused.pending
    site.do(
        site.runtime.resume,
        paused.run_id,
        Approve(ana.id, by="colleague", arguments={"payee": "ana", "cents": 45000}),
        Decline(ben.id, by="colleague", reason="paid already", stop=False),
    )
    for page in typist, watcher:
        expect(card(page, "ana")).to_contain_text("Edited and approved by colleagueIt ran.")
        expect(card(page, "ana").get_by_text("45000")).to_be_visible()
        expect(card(page, "ben")).to_contain_text("Declined by colleagueIt did not run.")
        expect(card(page, "ben").get_by_text("paid already")).to_be_visible()
        expect(page.locator(".call").locator("input, textarea, .preview")).to_have_count(0)
    assert site.paid == [("ana", 45000)]


def test_a_refused_edit_is_an_error_in_view_with_the_focus_on_its_call(site, visit):
    paused = site.paused("ana")
    page = visit(f"approvals?run={paused.run_id}", **PHONE)
    edit(page, '{"payee": "ana", "cents": "lots"}')
    button(page, "Approve as edited").tap()
    first, again = page.locator(".call").first, page.locator(".call").nth(1)
    expect(again).to_be_focused()
    expect(again.locator(".problem", has_text="were not accepted")).to_be_in_viewport(ratio=1)
    expect(first).to_have_attribute("data-tone", "bad")
    expect(first.locator(".ending")).to_have_text(re.compile("The edit by lead .* was refused"))

    page.get_by_role("link", name="Open the run").tap()
    listed = page.get_by_label("Decisions").get_by_role("listitem")
    expect(listed).to_contain_text(re.compile("Refused editpay by lead.*did not run.*not accepted"))
    expect(page.locator("[data-tone=good]")).to_have_count(0)
    assert site.paid == []


def test_a_decline_warns_of_the_approved_calls_it_drops_and_they_say_so(site, visit):
    paused = site.stopped("Pay all", pays("ana", "ben", "cy"))
    page = visit("approvals")
    button(card(page, "ana"), "Approve").click()
    expect(card(page, "ana")).to_contain_text("Held until no other call of this run waits")
    expect(card(page, "ben")).to_be_focused()
    button(card(page, "ben"), "Decline…").click()
    warning = page.get_by_text("also drops 1 approved call and 1 waiting call")
    expect(warning).to_be_visible()
    page.get_by_label("let the run go on").check()
    expect(warning).to_be_hidden()
    page.get_by_label("let the run go on").uncheck()
    button(page, "Decline").click()
    verdicts = ["Approved by lead", "Declined by lead", "The run has ended: Escalated"]
    for _ in range(2):  # decided calls are still there after a reload
        expect(page.locator(".ending")).to_contain_text(verdicts)
        expect(page.locator(".fate")).to_have_text(["It did not run."] * 3)
        expect(page.locator(".call[data-tone=good]")).to_have_count(0)
        page.reload()
    assert site.ended(paused.run_id).reason is StopReason.ESCALATED_TO_PERSON
    assert site.paid == []


def test_an_approved_call_that_times_out_is_unknown_until_it_is_settled(site, visit):
    paused = site.stopped("Pay twice", call("pay", payee="ana"), call("wire", payee="ben"))
    page = visit("approvals")
    button(page, "Approve").click()
    button(card(page, "ben"), "Approve").click()
    expect(card(page, "ben")).to_contain_text("It is unknown whether it took effect.Timed out")
    expect(card(page, "ben")).to_have_attribute("data-tone", "warn")
    (_, effect) = site.ended(paused.run_id).effects

    page.reload()
    page.get_by_text("1 earlier call").click()
    expect(card(page, "ana").get_by_text("It ran.")).to_be_visible()
    site.do(site.runtime.settle, paused.run_id, effect.call_id, applied=False, by="colleague")
    expect(card(page, "ben")).to_contain_text("It failed.It was found not to be applied.")


def test_a_decision_that_fails_after_next_is_told_until_it_is_resolved(site, visit):
    site.paused("ana")
    paused = site.paused("ben")
    page = visit("approvals")
    request = held_back(page)
    button(page, "Approve").click()
    button(page, "Next").click()
    expect(card(page, "ana")).to_be_visible()
    request().abort()
    notice = page.locator(".undelivered p")
    expect(notice).to_contain_text("pay: Your decision was not confirmed")
    page.goto(f"{site.url}/#stops")
    page.reload()
    notice.get_by_role("link", name="Open").click()
    expect(card(page, "ben")).to_contain_text("may or may not have taken effect")
    page.go_back()

    site.do(site.runtime.resume, paused.run_id, Decline(paused.pending[0].id, by="colleague"))
    expect(notice).to_contain_text("Your decision was not recorded. colleague was first.")
    button(notice, "Dismiss").click()
    expect(notice).to_have_count(0)
    assert site.paid == []


def test_an_edit_that_is_refused_after_next_is_told_too(site, visit):
    site.paused("ana")
    page = visit("approvals")
    request = held_back(page)
    edit(page, '{"payee": "ana", "cents": "lots"}')
    button(page, "Approve as edited").click()
    button(page, "Next").click()
    expect(page.get_by_text("No call is open")).to_be_visible()
    request().continue_()
    expect(page.locator(".undelivered")).to_contain_text("It waits again. The edited arguments")
    page.get_by_role("link", name="Open", exact=True).click()
    expect(page.get_by_label("Arguments")).to_have_value(re.compile("lots"))
    button(page, "Next").click()
    expect(page.get_by_text("No call is open")).to_be_visible()
    expect(page.locator(".undelivered")).to_be_empty()


def test_a_lost_answer_is_in_doubt_only_until_the_decision_is_seen(site, visit):
    paused = site.paused("ana")
    page = visit("approvals")
    request = held_back(page)
    button(page, "Approve").click()
    request().abort()
    expect(page.locator(".call")).to_contain_text("may or may not have taken effect")
    site.do(site.runtime.resume, paused.run_id, Approve(paused.pending[0].id, by="lead"))
    expect(page.locator(".call")).to_contain_text("Approved by leadIt ran.")
    expect(page.locator(".call > .problem")).to_be_empty()


def test_two_people_decide_different_calls_of_one_run_at_once(site, visit):
    paused = site.stopped("Pay both", pays("ana", "ben"))
    one, two = visit("approvals"), visit("approvals", who="approver")
    make_claims_meet(site.store)
    at_once(button(card(one, "ana"), "Approve"), button(card(two, "ben"), "Approve"))
    for page in one, two:
        expect(page.locator(".ending")).to_contain_text(["by lead", "by approver"])
        expect(page.locator(".fate")).to_have_text(["It ran."] * 2)
    until(lambda: site.answered == [200, 200])
    assert len(of(site.ended(paused.run_id), events.ApprovalDecided)) == 2
    assert site.paid == [("ana", 100), ("ben", 100)]


def test_a_draft_is_not_offered_for_another_call_or_to_another_person(site, visit):
    paused = site.stopped("Pay twice", call("pay", payee="ana"), call("pay", payee="ana"))
    page = visit("approvals")
    edit(page, '{"payee": "ana", "cents": 1}')
    button(page, "Approve as edited").click()
    again = page.locator(".call").nth(1)
    expect(button(again, "Approve")).to_be_visible()
    edit(again, '{"payee": "ana", "cents": 2}')

    page.goto(f"{site.url}/#token=approver-token")
    expect(page.locator("#identity")).to_contain_text("approver")
    page.goto(f"{site.url}/#approvals?run={paused.run_id}")
    button(page, "Edit…").click()
    expect(page.get_by_label("Arguments")).to_have_value('{\n  "payee": "ana"\n}')


def test_a_partial_decision_leaves_the_rows_age_alone(site, visit, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda now=time.time: now() - 3 * 3600 - 60)
        site.stopped("Pay both", pays("ana", "ben"))
    page = visit("approvals")
    expect(row(page, "Pay both").first).to_contain_text("pay +13 h")
    button(card(page, "ana"), "Approve").click()
    expect(page.locator(".request code")).to_have_text("pay")
    expect(page.locator(".request")).to_contain_text("3 h")


def test_a_long_list_is_one_tab_stop_and_next_goes_beyond_its_page(site, visit):
    oldest, *_, newest = [site.paused(f"p{number}") for number in range(51)]
    page = visit("approvals")
    expect(card(page, "p50")).to_be_visible()
    button(page, "Older").focus()
    for _ in range(3):
        page.keyboard.press("Tab")
    expect(button(page, "Approve")).to_be_focused()

    button(page, "Older").click()
    row(page, "Pay p0").click()
    page.reload()
    expect(page.locator(".request")).to_have_count(1)
    button(card(page, "p0"), "Approve").click()
    site.ended(oldest.run_id)
    button(page, "Next").click()
    expect(card(page, "p50")).to_be_visible()
    expect(page.locator(".request")).to_have_count(50)
    assert page.url.endswith(f"#approvals?run={newest.run_id}")


@pytest.mark.parametrize("site", [{"approval_timeout": 0.01}], indirect=True)
def test_an_expired_approval_says_so(site, visit):
    paused = site.paused("ana")
    page = visit(f"approvals?run={paused.run_id}")
    expect(page.locator(".call")).to_contain_text("Expired while it waitedIt did not run.")


def test_a_token_of_spaces_is_explained(visit):
    page = visit(who=None)
    page.get_by_label("Access token").fill("   ")
    button(page, "Sign in").click()
    expect(page.locator(".problem")).to_have_text("That is only spaces. Enter a token.")
