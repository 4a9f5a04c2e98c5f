"""The console's runs, timeline, stops and signing in, in Chromium."""

import re
import signal
import subprocess
import sys
import time
from subprocess import PIPE

import httpx2
import pytest
from playwright.sync_api import expect

from checkrein import Agent, Approve, Budget, Runtime, StopReason, events
from checkrein.stores import StoreError
from checkrein.testing import ScriptedModel, call
from support import of
from support.console import browser, button, row, site, visit  # noqa: F401
from support.service import until

pytestmark = pytest.mark.long

# ruff: noqa: F811

MARKUP = '<img src=x onerror="window.ran=1"><script>window.ran=1</script><a href="/">a link</a>'


@pytest.mark.long(keep=1)
def test_a_run_that_hangs_is_stopped(site, visit):
    stuck, other = site.hanging("Stuck", budget=Budget(turns=4)), site.hanging("Also stuck")
    page = visit()
    mine = row(page, re.compile("Stuck"))
    expect(mine).to_contain_text("Turns1 / 4Calls1 / 100")
    button(mine, "Stop").click()
    expect(mine).to_contain_text("Cancelled")
    outcome = site.ended(stuck)
    assert outcome.reason is StopReason.CANCELLED
    assert [event.by for event in of(outcome, events.CancelRequested)] == ["lead"]
    assert site.outcome(other) is None

    mine.get_by_role("link").click()
    expect(page.get_by_role("heading", name="Cancelled")).to_be_visible()
    expect(page.get_by_label("Decisions")).to_contain_text("Requested by lead")


def test_stopping_an_agent_needs_a_confirmation(site, visit):
    runs = [site.hanging("One"), site.hanging("Two"), site.paused("ana").run_id]
    spared = site.hanging("Three", agent="porter")
    page = visit()
    stop_all = button(page.get_by_role("region", name="clerk"), "Stop all…")
    stop_all.click()
    expect(page.get_by_role("dialog")).to_contain_text("2 running and 1 waiting")
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog")).to_have_count(0)
    assert site.answered == []

    stop_all.click()
    page.get_by_label("Reason").fill("a bad release")
    button(page, "Stop all runs").click()
    expect(page.get_by_role("status")).to_contain_text("Asked 3 runs of clerk to stop.")
    for run_id in runs:
        assert "a bad release" in site.ended(run_id).detail
    assert site.outcome(spared) is None


def test_a_run_that_nothing_hosts_is_not_shown_as_running(site, visit):
    absent = Agent("absent", model=ScriptedModel(["Done"]), durable=True)
    with site.portal.wrap_async_context_manager(Runtime(store=site.store)) as other:
        _, lost = (site.do(other.enqueue, absent, prompt) for prompt in ("First", "Second"))
    site.do(site.store.claim, lost, site.do(site.store.load, lost).record.revision, "gone")
    page = visit()
    expect(page.locator(".run .badge")).to_have_text(["Host lost", "Queued"])
    page.get_by_role("link", name="Second").click()
    expect(page.get_by_text("Nothing is running it")).to_be_visible()
    button(page, "Stop").click()
    assert site.ended(lost).reason is StopReason.CANCELLED


def test_rows_stay_where_they_are_under_the_pointer(site, visit):
    aimed, ending = site.hanging("Aimed at"), site.hanging("Ending")
    page = visit()
    stop = button(row(page, "Aimed at"), "Stop")
    stop.hover()
    place = stop.bounding_box()
    site.hanging("New one"), site.hanging("New two")
    site.do(site.runtime.cancel, ending)
    expect(button(page, "2 new")).to_be_visible()
    expect(row(page, "Ending")).to_contain_text("Cancelled")
    assert stop.bounding_box() == place
    page.mouse.down()
    page.mouse.up()
    assert site.ended(aimed).reason is StopReason.CANCELLED
    page.mouse.move(0, 0)
    expect(page.locator(".run a")).to_have_text(["New two", "New one"])


@pytest.mark.long(keep=1)
def test_markup_stays_inert_in_every_view(site, visit):
    steps = call("echo", text=MARKUP), call("pay", payee=MARKUP), MARKUP
    paused = site.stopped(MARKUP, *steps, owner=MARKUP, run_id="<b>a&b?c#d")
    page = visit("runs?status=all")

    def check():
        assert page.locator("main img, main script, main a[href='/']").count() == 0
        assert page.evaluate("window.ran") is None

    expect(page.locator(".run a")).to_have_text(MARKUP)
    check()
    page.locator(".run a").click()
    page.get_by_role("link", name="Review").click()
    expect(row(page, "Result").locator("pre")).to_have_text(MARKUP)
    check()
    button(page, "Approve").click()
    site.ended(paused.run_id)
    page.get_by_role("link", name="Open the run").click()
    expect(page.locator("blockquote")).to_have_text(MARKUP)
    check()


def test_the_policy_refuses_markup_from_strings_and_inline_code(site, browser):
    with browser.new_context() as context:
        page = context.new_page()
        policy = page.goto(site.url).headers["content-security-policy"]
        assert "unsafe" not in policy and "default-src 'none'" in policy
        attempt = (
            "() => { try { document.body.innerHTML = '<b>'; } catch (e) { return e.message } }"
        )
        assert "TrustedHTML" in page.evaluate(attempt)


@pytest.mark.long(keep=1)
def test_files_are_cached_by_their_tag_and_no_others_are_served(site):
    with httpx2.Client(base_url=site.url, trust_env=False) as client:
        script = client.get("/console/main.js")
        assert script.headers["content-type"] == "text/javascript; charset=utf-8"
        again = client.get("/console/main.js", headers={"If-None-Match": script.headers["etag"]})
        assert (again.status_code, again.content) == (304, b"")
        for name in "__init__.py", "..%2f__init__.py", "index.html", "":
            assert client.get(f"/console/{name}").status_code == 404


def test_a_timeline_goes_on_across_a_lost_connection(site, visit):
    paused = site.paused("ana")
    page = visit(f"run?id={paused.run_id}")
    expect(row(page, "Paused")).to_be_visible()
    page.context.set_offline(True)
    site.hang_up()
    expect(page.get_by_role("alert")).to_contain_text("Trying again")
    site.do(site.runtime.resume, paused.run_id, Approve(paused.pending[0].id, by="colleague"))
    site.ended(paused.run_id)
    page.context.set_offline(False)
    titles = "Started Notice Asked Paused Approved Resumed Effect Result Model Ended"
    expect(page.locator(".timeline b")).to_have_text(titles.split())
    expect(page.get_by_role("heading", name="Completed")).to_be_visible()
    expect(page.get_by_label("Decisions")).to_contain_text("pay by colleague")
    expect(page.get_by_role("alert")).to_be_empty()


def test_a_typed_output_keeps_its_digits(site, visit):
    done = site.stopped("Count", '{"bags": 9007199254740993}', agent="porter")
    page = visit(f"run?id={done.run_id}")
    expect(page.locator("blockquote")).to_have_text('{ "bags": 9007199254740993 }')


def test_a_long_history_is_folded_and_a_long_text_cut(site, visit):
    steps = [call("echo", text=f"step {number}") for number in range(12)]
    site.stopped("Long", *steps, call("echo", text="x" * 700 + "end"), call("pay", payee="ana"))
    page = visit("approvals")
    expect(row(page, "Paused")).to_be_visible()
    expect(page.get_by_text("step 0")).to_have_count(0)
    page.get_by_role("button", name="earlier steps").click()
    expect(page.get_by_text("step 0")).to_have_count(2)
    expect(page.get_by_text("xend")).to_have_count(0)
    button(page, "Show all 703 characters").click()
    expect(page.get_by_text("xend")).to_have_count(1)


def test_stops_are_counted_and_lead_to_their_runs(site, visit):
    for number in range(52):
        site.stopped(f"Fine {number}")
    site.stopped("Too long", call("echo", text="a"), budget=Budget(turns=1), agent="porter")
    page = visit("stops")
    expect(page.get_by_role("heading", name="53 runs ended")).to_be_visible()
    expect(row(page, "Completed")).to_contain_text("5298.1%")
    expect(page.get_by_role("img", name="Out of budget: 1")).to_be_visible()

    row(page, "Completed").click()
    expect(page.locator(".run")).to_have_count(50)
    button(page, "Older").click()
    expect(page.locator(".run a")).to_have_text(["Fine 1", "Fine 0"])
    page.get_by_label("Agent").select_option("porter")
    expect(page.get_by_text("No runs match")).to_be_visible()
    page.get_by_label("Stop reason").select_option("Out of budget")
    page.get_by_role("link", name="Too long").click()
    expect(page.get_by_role("heading", name="Out of budget: turns")).to_be_visible()


def test_signing_in_and_out(site, visit):
    page = visit(who=None)
    for wrong in "guess", "gu\u20acss":
        page.get_by_label("Access token").fill(wrong)
        page.keyboard.press("Enter")
        expect(page.get_by_text("does not accept that token")).to_be_visible()
    page.get_by_label("Access token").fill("operator-token")
    page.keyboard.press("Enter")
    expect(page.get_by_text("Nothing is running")).to_be_visible()

    page.goto(f"{site.url}/#token=approver-token")
    expect(page.locator("#identity")).to_contain_text("approver")
    assert page.url == f"{site.url}/"
    page.reload()
    expect(page.locator("#identity")).to_contain_text("approver")
    another_tab = page.context.new_page()
    another_tab.goto(site.url)
    expect(another_tab.get_by_label("Access token")).to_be_visible()
    button(page, "Sign out").click()
    page.reload()
    expect(page.get_by_label("Access token")).to_be_visible()


def test_each_role_is_offered_only_what_it_may_do(site, visit):
    site.hanging("Stuck"), site.paused("ana")
    page = visit(who="approver", by="cookie")
    expect(button(page, "Stop")).to_be_disabled()
    expect(button(page, "Stop all…").first).to_be_disabled()
    page.context.clear_cookies()
    expect(page.get_by_text("You are no longer signed in")).to_be_visible()

    page.goto(f"{site.url}/#token=operator-token")
    page.get_by_role("link", name="Approvals").click()
    expect(page.get_by_text("needs the approve role")).to_be_visible()
    expect(button(page, "Approve")).to_have_count(0)
    page.goto(f"{site.url}/#token=nobody-token")
    expect(page.get_by_text("You have no role here")).to_be_visible()


def test_what_cannot_be_loaded_is_not_shown_as_empty(site, visit, monkeypatch):
    async def down(**_):
        raise StoreError("the disk is gone")

    page = visit("run?id=missing")
    expect(page.get_by_text("There is no such run")).to_be_visible()
    with monkeypatch.context() as patch:
        patch.setattr(site.store, "runs", down)
        page.get_by_role("link", name="Approvals").click()
        expect(page.get_by_text("The list could not be loaded")).to_be_visible()
    expect(page.get_by_text("Nothing waits for you")).to_be_visible()


def test_ten_thousand_live_runs_are_one_page_and_one_stop(site, visit):
    """With `-s`, it prints the manual's figures."""

    async def crowd():
        site.scripts["Stuck"] = [call("hang")]
        return [
            await site.runtime.start(site.runtime.agents["clerk"], "Stuck") for _ in range(10_000)
        ]

    def timed(name, act, shown):
        began = time.perf_counter()
        act()
        page.locator(shown).first.wait_for(timeout=100_000)
        print(f"{name}: {time.perf_counter() - began:.2f} s")

    runs = site.do(crowd)
    until(lambda: runs[-1].usage.tool_calls)
    page = visit("run?id=missing")
    timed("Loading the list", lambda: page.goto(f"{site.url}/?anew"), ".run")
    expect(page.get_by_role("region", name="clerk")).to_contain_text("10,000")
    timed("The next page", button(page, "Older").click, ".run")
    expect(page.locator(".run")).to_have_count(50)
    timed("One stop", page.locator(".stop").first.click, "#toast:has-text('was stopped')")
    button(page, "Stop all…").first.click()
    timed("Stopping all", button(page, "Stop all runs").click, "#toast:has-text('9,999 runs')")
    until(lambda: not site.do(site.runtime.live_runs))


def test_the_demo_prints_a_link_that_signs_in(browser):
    quickly = "from checkrein_adapters.demo import _traffic; _traffic.PACE = 0.1"
    program = f"{quickly}\nfrom checkrein_adapters.cli import main; main()"
    command = [sys.executable, "-c", program, "demo", "--serve"]
    with (
        subprocess.Popen(command, stdout=PIPE, stderr=PIPE, text=True) as demo,
        browser.new_context() as context,
    ):
        try:
            page = context.new_page()
            page.goto(next(line for line in demo.stdout if "#token=" in line).strip())
            expect(page).to_have_title(re.compile(r"\(\d\) Runs"))
            page.get_by_role("link", name="Approvals").click()
            button(page, "Approve").click()
            expect(row(page, "Approved")).to_contain_text("submit_work_order, by visitor")
            expect(row(page, "Ended")).to_be_visible()

            page.get_by_role("link", name="Halts").click()
            button(page, "Halt…").click()
            button(page, "Halt").click()
            button(page, "Lift…").click()
            button(page, "Lift the halt").click()
            page.get_by_role("link", name="Runs", exact=True).click()
            expect(page.locator(".run").first).to_contain_text("Running")  # the traffic goes on
        finally:
            demo.send_signal(signal.SIGINT)
        assert (demo.communicate()[1], demo.returncode) == ("", 0)


def test_a_calls_latest_progress_and_the_reasoning_are_shown_as_text(site, visit):
    site.progress = "Page 1"
    site.start("Index it", call("report"))
    page = visit()
    page.get_by_role("link", name="Index it").click()
    steps = page.locator(".timeline li")
    reports = steps.filter(has_text="Progress")
    expect(reports).to_contain_text(["Page 1"])
    site.progress = site.reasoning = MARKUP
    expect(reports).to_contain_text([MARKUP])
    expect(reports).to_have_count(1)
    site.progress = ""
    expect(steps.last).to_contain_text("Ended")
    expect(steps.filter(has_text="Thinking")).to_contain_text([MARKUP])
    expect(reports).to_have_count(0)


def test_an_erased_runs_text_leaves_the_pages_that_show_it(site, visit):
    ended = site.stopped("A private matter", owner="ann")
    paused = site.stopped("Pay a private debt", call("pay", payee="a private person"), owner="ann")
    site.stopped("A public matter", owner="bob")
    pages = [
        visit(f"run?id={ended.run_id}"),
        visit(f"approvals?run={paused.run_id}", has_touch=True, is_mobile=True),
        visit("runs?status=all", has_touch=True, is_mobile=True),  # where rows stay in place
    ]
    for page in pages:
        expect(page.locator("body")).to_contain_text("private")
    button(pages[1], "Edit…").click()
    site.do(site.runtime.erase, "ann", by="desk")
    for page in pages:
        expect(page.locator("body")).not_to_contain_text("private")
    expect(row(pages[2], "A public matter")).to_be_visible()
    pages[1].reload()
    assert "private" not in pages[1].evaluate("JSON.stringify([sessionStorage, localStorage])")
