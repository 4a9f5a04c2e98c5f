"""The approval inbox, in Chromium."""

import pytest
from playwright.sync_api import expect

from checkrein import Approve, StopReason, events
from checkrein.testing import call
from support import of
from support.console import PHONE, browser, button, row, site, visit  # noqa: F401
from support.service import until

pytestmark = pytest.mark.long

# ruff: noqa: F811


def test_one_is_approved_one_declined_and_one_edited(site, visit):
    lookup = call("echo", text="Invoice 17 is overdue")
    first = site.stopped("Settle up", lookup, call("pay", payee="ana"))
    second, third = site.paused("ben"), site.paused("cy")
    page = visit("approvals")
    expect(page).to_have_title("(3) Approvals · checkrein")

    row(page, "Settle up").click()
    expect(row(page, "Result")).to_contain_text("Invoice 17 is overdue")
    button(page, "Approve").dblclick()
    expect(page.locator(".ending")).to_have_text("Approved by lead (approve, operate)")
    expect(row(page, "Ended")).to_contain_text("Completed")

    row(page, "Pay ben").click()
    button(page, "Decline…").click()
    page.get_by_label("Reason").fill("paid already")
    button(page, "Decline").click()
    declined = site.ended(second.run_id)
    assert declined.reason is StopReason.ESCALATED_TO_PERSON
    assert declined.detail == "lead declined pay: paid already"

    row(page, "Pay cy").click()
    button(page, "Edit…").click()
    page.get_by_label("Arguments").fill('{"payee": "cy", "cents": 5}')
    expect(page.locator(".preview .arguments")).to_have_text("cents5")
    button(page, "Approve as edited").click()
    assert site.ended(third.run_id).reason is StopReason.COMPLETED
    assert site.paid == [("ana", 100), ("cy", 5)]
    assert site.answered == [200] * 3
    assert [e.by for e in of(site.ended(first.run_id), events.ApprovalDecided)] == ["lead"]

    page.get_by_role("link", name="Open the run").click()
    expect(page.get_by_label("Decisions")).to_contain_text("pay by lead")
    expect(page.get_by_label("Decisions")).to_contain_text('Edited topayee"cy"cents5')
    expect(page.get_by_label("Effects")).to_contain_text('appliedpay {"payee":"cy","cents":5}')


def test_arguments_are_shown_and_edited_exactly(site, visit):
    payee, cents = "\u0430na\u202e\u200b\U000e0041\u2028\\n", 2**63 + 1
    paused = site.paused(payee, cents=cents)
    page = visit("approvals")
    shown = page.locator(".call > .arguments")
    escapes = r"\u202e\u200b\udb40\udc41\u2028"
    expect(shown.locator("dd > code")).to_have_text([f'"\u0430na{escapes}\\\\n"', str(cents)])
    expect(shown.locator("mark")).to_have_text([escapes])
    expect(shown).to_contain_text(r'In ASCII, payee: "\u0430na')
    assert not {"\u202e", "\u200b", "\U000e0041"} & set(page.locator("body").text_content())

    button(page, "Edit…").click()
    editor = page.get_by_label("Arguments")
    editor.fill(editor.input_value().replace(str(cents), str(cents + 2)))
    button(page, "Approve as edited").click()
    site.ended(paused.run_id)
    assert site.paid == [(payee, cents + 2)]


def test_a_bad_edit_is_explained_and_kept(site, visit):
    paused = site.paused("ana")
    page = visit("approvals")
    button(page, "Edit…").click()
    for text, complaint in [
        ('{"payee": "ana"}', "Nothing is changed yet"),
        ('{"payee": ', "This cannot be sent"),
        ("[1]", "must be an object"),
    ]:
        page.get_by_label("Arguments").fill(text)
        expect(page.locator(".preview")).to_contain_text(complaint)
        expect(button(page, "Approve as edited")).to_be_disabled()

    page.get_by_label("Arguments").fill('{"payee": "ana", "cents": "many"}')
    button(page, "Approve as edited").click()
    again = page.locator(".call").filter(has_text="were not accepted")
    expect(again.get_by_label("Arguments")).to_have_value(
        '{\n  "payee": "ana",\n  "cents": "many"\n}'
    )
    again.get_by_label("Arguments").fill('{"payee": "ana", "cents": 7}')
    button(again, "Approve as edited").click()
    site.ended(paused.run_id)
    assert site.paid == [("ana", 7)]


def test_an_edit_outlasts_refreshes_other_views_and_a_reload(site, visit):
    site.paused("ana")
    page = visit("approvals")
    button(page, "Edit…").click()
    editor = page.get_by_label("Arguments")
    editor.fill('{"payee": "an')
    site.paused("ben")
    expect(row(page, "Pay ben")).to_be_visible()
    page.keyboard.type("ton")
    expect(editor).to_have_value('{"payee": "anton')
    row(page, "Pay ben").click()
    expect(button(page, "Approve")).to_be_visible()
    page.go_back()
    page.reload()
    expect(editor).to_have_value('{"payee": "anton')


def test_a_decision_made_elsewhere_moves_no_button(site, visit):
    paused = site.stopped("Pay both", [call("pay", payee="ana"), call("pay", payee="ben")])
    page = visit("approvals")
    first, second = page.locator(".call").first, page.locator(".call").last
    expect(page.locator(".call")).to_have_count(2)
    button(second, "Approve").hover()
    place = button(second, "Approve").bounding_box()
    site.paused("cy")
    site.do(site.runtime.resume, paused.run_id, Approve(paused.pending[0].id, by="colleague"))
    expect(first).to_contain_text("Approved by colleague")
    expect(row(page, "Pay cy")).to_be_visible()
    expect(button(first, "Approve")).to_have_count(0)
    assert button(second, "Approve").bounding_box() == place
    page.mouse.down()
    page.mouse.up()
    site.ended(paused.run_id)
    assert site.paid == [("ana", 100), ("ben", 100)]


def test_a_lost_race_says_so(site, visit):
    paused = site.paused("ana")
    page = visit("approvals")

    def overtake(route):
        site.do(site.runtime.cancel, paused.run_id, by="colleague")
        site.ended(paused.run_id)
        route.continue_()

    page.route("**/decisions", overtake)
    button(page, "Approve").click()
    expect(page.locator(".call")).to_contain_text("Your decision was not recorded")
    expect(page.locator(".ending")).to_have_text("The run has ended: Cancelled")
    assert site.paid == []


def test_the_keyboard_is_enough(site, visit):
    oldest, middle, newest = site.paused("ana"), site.paused("ben"), site.paused("cy")
    page = visit("approvals")
    row(page, "Pay cy").get_by_role("link").focus()
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    expect(page.locator(".call")).to_contain_text('"ben"')
    for key in "Tab", "Tab", "Enter":
        page.keyboard.press(key)
    expect(button(page, "Next")).to_be_focused()
    page.keyboard.press("Enter")
    expect(page.locator(".call")).to_contain_text('"ana"')
    for key in "Tab", "Tab", "Tab", "Tab", "Enter", "Tab", "Space", "Shift+Tab", "Enter":
        page.keyboard.press(key)
    assert site.ended(middle.run_id).reason is StopReason.COMPLETED
    assert site.ended(oldest.run_id).reason is StopReason.COMPLETED  # declined, but it went on
    assert site.outcome(newest.run_id).pending
    assert site.paid == [("ben", 100)]


def test_a_phone_is_enough(site, visit):
    paused = site.paused("x" * 300)
    page = visit(**PHONE)
    for view in "stops", "runs?status=all", f"run?id={paused.run_id}", "approvals":
        page.goto(f"{site.url}/#{view}")
        expect(page.get_by_text("Loading…")).to_have_count(0)
        assert page.evaluate("document.documentElement.scrollWidth") == 360
    row(page, "Pay x").tap()
    button(page, "Approve").tap()
    site.ended(paused.run_id)
    assert site.paid == [("x" * 300, 100)]
    assert page.evaluate("document.documentElement.scrollWidth") == 360


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"], ids=["same site", "another site"])
def test_another_origin_cannot_decide_with_the_cookie(site, visit, host):
    paused = site.paused("ana")
    page = visit("approvals", by="cookie")
    expect(button(page, "Approve")).to_be_visible()
    with page.context.browser.new_context(storage_state=page.context.storage_state()) as context:
        other = context.new_page()
        other.goto(site.elsewhere.replace("127.0.0.1", host))
        other.evaluate(
            """async ([base, run, call_id]) => {
                const url = `${base}/runs/${run}/decisions`;
                const body = JSON.stringify({ decisions: [{ call_id, approve: true }] });
                const headers = { "Content-Type": "application/json" };
                for (const mode of ["cors", "no-cors"]) {
                    const options = { method: "POST", credentials: "include", mode, headers, body };
                    await fetch(url, options).catch(() => {});
                }
                document.body.innerHTML = `<iframe src="${base}/#approvals"></iframe>
                    <form method=post enctype=text/plain action="${url}">
                    <input name='${body.slice(0, -3)},"reason":"' value='"}]}'>
                    <button>Send</button>`;
                await new Promise((loaded) => (document.querySelector("iframe").onload = loaded));
            }""",
            [site.url, paused.run_id, paused.pending[0].id],
        )
        assert not other.frames[1].url.startswith(site.url), "The console was framed"
        button(other, "Send").click()
        until(lambda: len(site.answered) == 2)
    assert set(site.answered) <= {401, 403}
    assert site.outcome(paused.run_id).pending

    button(page, "Approve").click()
    site.ended(paused.run_id)
    assert site.paid == [("ana", 100)]


def test_a_sub_agents_call_shows_where_it_comes_from(site, visit):
    site.scripts["Pay ana"] = [call("pay", payee="ana"), "Paid"]
    paused = site.stopped("Settle up", call("teller", task="Pay ana"))
    page = visit("approvals")
    expect(page.locator(".call h3")).to_have_text("teller \u203a pay")
    button(page, "Approve").click()
    expect(page.locator(".nested").filter(has_text="Effect")).to_contain_text('tellerpay {"payee"')
    site.ended(paused.run_id)
    assert site.paid == [("ana", 100)]


def test_a_call_is_approved_and_then_answered_and_a_draft_outlasts_a_reload(site, visit):
    paused = site.stopped("Order it", call("order", question="Which <b>size</b>?"))
    page = visit("approvals")
    button(page, "Approve").click()
    expect(page.locator(".call").last).to_contain_text("Which <b>size</b>?")
    expect(button(page, "Answer")).to_be_disabled()
    page.get_by_label("Your answer").fill("Large")
    page.reload()
    expect(page.get_by_label("Your answer")).to_have_value("Large")
    button(page, "Answer").click()
    expect(page.locator(".ending")).to_contain_text(["Approved by lead", "Answered by lead"])
    expect(row(page, "Result")).to_contain_text("Large")
    assert [e.by for e in of(site.ended(paused.run_id), events.InputReceived)] == ["lead"]


def test_an_operator_may_only_read_a_question_and_sees_its_timer_run_out(site, visit):
    paused = site.stopped("Ask", call("ask", question="Still there?", seconds=0))
    page = visit(f"approvals?run={paused.run_id}", who="operator")
    expect(row(page, "Time up")).to_contain_text("No answer came to ask")
    waiting = site.stopped("Ask again", call("ask", question="And now?", seconds=600))
    page.goto(f"{site.url}/#approvals?run={waiting.run_id}")
    expect(page.locator(".call")).to_contain_text("goes on without an answer at")
    expect(page.locator(".call")).to_contain_text("needs the start or approve role")
    expect(button(page, "Answer")).to_have_count(0)
