"""Finding a run, ending it, keeping it stopped and settling what it left, in Chromium."""

import re
import time

import anyio
import pytest
from msgspec.structs import replace
from playwright.sync_api import expect

from checkrein import Agent, Runtime, StopReason, events, hooks, tool
from checkrein.stores import Write
from checkrein.testing import ScriptedModel, call
from support import of
from support.console import PHONE, browser, button, row, site, visit  # noqa: F401
from support.service import until

pytestmark = pytest.mark.long

# ruff: noqa: F811


async def charge(card: str) -> str:
    if card != "good":
        await anyio.sleep_forever()
    return "Charged"


CHARGE = tool(charge, effect=True)


def begin(site, prompt, *script, tools=(CHARGE,), run=None, **agent):
    """A run of a clerk with other tools."""
    agent = Agent("clerk", model=ScriptedModel([*script, "Done"]), tools=tools, **agent)
    return site.do(site.runtime.start, agent, prompt, **run or {})


def charging(site, prompt, **run):
    """A run that hangs in an effect."""
    run = begin(site, prompt, call("charge", card=prompt), run=run)
    until(lambda: site.do(site.store.effects, run.id))
    return run


def age(site, run_id, seconds):
    """Move an ended run into the past."""
    stored = site.do(site.store.load, run_id)
    then = time.time() - seconds
    record = replace(stored.record, run_id=f"old-{run_id}", revision=1, started_at=then)
    lines = site.do(site.store.events, run_id)
    site.do(site.store.write, [Write(record.run_id, "gone", 1, record, 0, lines)])


def titles(page):
    return page.locator(".run .what a")


def test_a_run_that_hangs_in_an_effect_is_shown_as_stopping_and_can_be_ended_now(site, visit):
    run = charging(site, "Stuck")
    page = visit()
    button(page, "Stop").click()
    expect(page.locator("#toast")).to_contain_text("has not ended yet")
    page.reload()
    expect(row(page, "Stuck")).to_contain_text(re.compile(r"Stopping\d+ s in charge"))
    button(page, "Stop now…").click()
    assert site.outcome(run.id) is None
    button(page, "Stop now, and mark the effect unknown").click()
    expect(page.locator("#toast")).to_have_text("The run was stopped. It left 1 unknown effect.")
    assert [effect.status for effect in site.ended(run.id).effects] == ["unknown"]


def test_stop_all_does_not_claim_that_runs_have_stopped(site, visit):
    runs = [charging(site, "One"), charging(site, "Two")]
    page = visit()
    stop_all = button(page.get_by_role("region", name="clerk"), "Stop all…")
    stop_all.click()
    button(page, "Stop all runs").click()
    expect(page.locator("#toast")).to_contain_text("Asked 2 runs of clerk to stop")
    expect(page.locator(".run .badge")).to_have_text(["Stopping"] * 2)
    stop_all.click()
    page.get_by_label("Do not wait for effects").check()
    button(page, "Stop all runs").click()
    assert {site.ended(run.id).effects[0].status for run in runs} == {"unknown"}


def test_a_hung_run_comes_first_in_the_sort_by_step_and_stands_out(site, visit):
    async def work(step: int) -> str:
        if step == 1:
            await go_on.wait()
            return "Next"
        await anyio.sleep_forever()

    def crowd():
        steps = call("work", step=1), call("work", step=2)
        return [begin(site, "Busy", *steps, tools=[work]) for _ in range(50)]

    go_on = site.do(anyio.Event)
    busy = crowd()
    hung = site.start("Hung", call("echo", text="a"), call("echo", text="b"), call("hang"))
    until(lambda: hung.usage.tool_calls == 3)
    busy += crowd()
    site.do(go_on.set)
    until(lambda: all(run.usage.tool_calls == 2 for run in busy))
    page = visit()
    expect(titles(page)).to_have_text(["Busy"] * 50)
    page.get_by_label("Order").select_option("Longest step")
    expect(page.locator(".run").first).to_contain_text(re.compile(r"\d+ s in hang.*Hung"))
    page.route("**/*", lambda route: later(route, 300))
    expect(page.locator(".run .alarm").first).to_have_text(re.compile(r"\d min in hang"))
    page.unroute_all(behavior="ignoreErrors")


def later(route, seconds):
    """Answer as a service whose clock is so far ahead."""
    date = time.strftime("%a, %d %b %Y %H:%M:%S GMT", time.gmtime(time.time() + seconds))
    response = route.fetch()
    route.fulfill(response=response, headers=response.headers | {"date": date})


def test_a_run_is_found_by_its_reference_its_short_id_its_conversation_or_its_words(site, visit):
    wanted = site.stopped("Leak, ticket 4711", reference="CASE-9", conversation="chat-3")
    site.stopped("Another")
    page = visit()
    for text in "CASE-9", wanted.run_id[:8], "chat-3", "4711 leak":
        page.get_by_role("searchbox").fill(text)
        page.keyboard.press("Enter")
        expect(page).to_have_url(re.compile(re.escape(f"search={text.replace(' ', '+')}")))
        expect(titles(page)).to_have_text(["Leak, ticket 4711"])
    expect(page.get_by_text("newest 10,000")).to_be_visible()
    expect(page.locator(".run")).to_contain_text("CASE-9")
    titles(page).click()
    about = page.get_by_role("region", name="Run", exact=True)
    expect(about).to_contain_text("ReferenceCASE-9")
    expect(about).to_contain_text(site.runtime.agents["clerk"].digest)
    expect(page.get_by_role("region", name="Effects")).to_contain_text("Nothing was changed")

    page.go_back()
    page.get_by_role("searchbox").fill("..")
    page.keyboard.press("Enter")
    expect(page.get_by_text("No runs match")).to_be_visible()
    page.goto(f"{site.url}/#run?id=..")
    expect(page.get_by_text("There is no such run")).to_be_visible()
    expect(page.locator("#trouble")).to_be_empty()


def test_a_click_in_stops_keeps_the_period_and_a_day_is_24_hours(site, visit):
    run_id = site.stopped("Fine").run_id
    age(site, run_id, 86400 - 300)
    age(site, f"old-{run_id}", 86400 + 300)
    page = visit()
    for period, runs in ("Hour", 1), ("Day", 2), ("Week", 3):
        page.get_by_role("link", name="Stops").click()
        page.get_by_role("link", name=period, exact=True).click()
        expect(row(page, "Completed")).to_contain_text(f"{runs}100%")
        row(page, "Completed").click()
        expect(page.get_by_label("Started")).to_have_value(period)
        expect(page.locator(".run")).to_have_count(runs)


def test_back_and_reload_keep_the_filters_and_the_page(site, visit):
    for number in range(51):
        site.stopped(f"Fine {number}")
    page = visit("runs?status=all&agent=clerk&range=Day")
    button(page, "Older").click()
    expect(titles(page)).to_have_text(["Fine 0"])
    titles(page).click()
    expect(page.get_by_role("heading", name="Completed")).to_be_visible()
    for again in page.go_back, page.reload:
        again()
        expect(titles(page)).to_have_text(["Fine 0"])
        expect(page.get_by_label("Started")).to_have_value("Day")
    button(page, "Newer").click()
    expect(titles(page)).to_have_count(50)


def test_an_agent_that_keeps_starting_runs_shows_it_and_can_be_kept_stopped(site, visit):
    for _ in range(3):
        age(site, site.stopped("Quick").run_id, 120)
    page = visit()
    card = page.get_by_role("region", name="clerk")
    expect(card).to_contain_text("0running0waiting3starts/min")
    watcher = visit("approvals", who="approver")
    place = button(card, "Halt…").bounding_box()
    button(card, "Halt…").click()
    page.get_by_label("Reason").fill("<b>a bad release")
    button(page, "Halt").click()
    for each in page, watcher:
        expect(each.locator("#halted")).to_contain_text("Halted: runs of clerk (by lead)")
    expect(card).to_contain_text("Halted")
    assert button(card, "Halt…").bounding_box() == place
    (halt,) = site.do(site.runtime.halts)
    assert (halt.agent, halt.owner, halt.tool, halt.by) == ("clerk", None, None, "lead")

    watcher.get_by_role("link", name="See halts").click()
    expect(row(watcher, "Runs of clerk")).to_contain_text("<b>a bad release")
    expect(button(watcher, "Lift…")).to_be_disabled()
    page.get_by_role("link", name="See halts").click()
    button(page, "Lift…").click()
    button(page, "Lift the halt").click()
    expect(watcher.locator("#halted")).to_be_hidden()
    assert site.stopped("Again").reason is StopReason.COMPLETED


def test_a_tool_is_halted_for_one_owner_and_a_slip_in_its_name_is_pointed_out(site, visit):
    page = visit("halts")
    button(page, "Halt…").click()
    dialog = page.get_by_role("dialog")
    expect(dialog).to_contain_text("This halts all runs, on every host")
    dialog.get_by_label("Owner").fill("ann")
    dialog.get_by_label("Tool", exact=True).fill("ecko")
    expect(dialog).to_contain_text("lists no tool ecko")
    dialog.get_by_label("Tool", exact=True).fill("echo")
    button(page, "Halt").click()
    expect(row(page, "Calls to echo for ann")).to_be_visible()
    for owner, status in ("ann", "not_run"), ("bob", "ok"):
        outcome = site.stopped("Echo", call("echo", text="hi"), owner=owner)
        assert [event.status for event in of(outcome, events.ToolFinished)] == [status]


def test_unknown_effects_are_listed_whatever_the_ending_and_settled(site, visit):
    cancelled = charging(site, "first card")
    site.do(cancelled.cancel, finish="nothing")
    hasty = tool(charge, effect=True, timeout=0.01)
    timed_out = begin(site, "Late", call("charge", card="second card"), tools=[hasty])
    reasons = [site.ended(run.id).reason for run in (cancelled, timed_out)]
    assert reasons == [StopReason.CANCELLED, StopReason.EFFECT_UNKNOWN]
    page, of_run = visit("runs?status=all"), visit(f"run?id={timed_out.id}")
    expect(page.locator(".run .caution")).to_have_text(["1 unknown effect"] * 2)
    expect(row(of_run, "Ended")).to_be_visible()

    page.get_by_role("link", name="Effects").click()
    expect(page.locator(".item")).to_contain_text(["second card", "first card"])
    button(row(page, "second card"), "Settle…").click()
    page.get_by_label("It was not applied").check()
    button(page, "Settle").click()
    expect(page.locator(".item")).to_contain_text(["first card"])
    expect(page.locator(".item")).to_have_count(1)
    expect(of_run.get_by_role("heading", name="Effect settled")).to_be_visible()
    expect(row(of_run, "Settled")).to_contain_text("charge was not applied, says lead")

    page.locator(".item a").click()
    button(page, "Settle…").click()
    call_id = site.outcome(cancelled.id).effects[0].call_id
    site.do(site.runtime.settle, cancelled.id, call_id, applied=False, by="colleague")
    page.get_by_label("It was applied").check()
    button(page, "Settle").click()
    expect(page.get_by_role("dialog")).to_contain_text("has no unknown effect")
    expect(row(page, "Settled")).to_contain_text("not applied, says colleague")


def test_a_denied_calls_arguments_are_shown(site, visit):
    run = begin(site, "Try", call("charge", card="stolen"), hooks=[hooks.deny("charge")])
    page = visit(f"run?id={site.ended(run.id).run_id}")
    expect(row(page, "Not run")).to_contain_text('charge {"card":"stolen"}')


def test_a_live_run_shows_its_effects_and_unfolded_text_stays_so(site, visit):
    run = begin(site, "Two", call("charge", card="good"), call("charge", card="x" * 700 + "end"))
    page = visit(f"run?id={run.id}")
    effects = page.get_by_role("region", name="Effects")
    expect(effects.locator("b")).to_have_text(["applied", "begun"])
    effects.get_by_role("button", name="Show all").click()
    site.do(run.cancel, finish="nothing")
    expect(effects.locator("b")).to_have_text(["applied", "unknown"])
    expect(effects).to_contain_text("xend")


def test_a_run_ended_by_a_shutdown_is_not_put_down_to_a_person(site, visit):
    with site.portal.wrap_async_context_manager(Runtime(store=site.store)) as other:
        site.scripts["Stuck"] = [call("hang")]
        run = site.do(other.start, site.runtime.agents["clerk"], "Stuck")
    verdict = visit(f"run?id={run.id}").locator(".verdict")
    expect(verdict).to_contain_text("the runtime is shutting down")
    expect(verdict).not_to_contain_text("Someone")


def test_a_call_that_began_on_a_lost_host_is_not_also_shown_as_never_started(site, visit):
    async def hang() -> str:
        await anyio.sleep_forever()

    agent = Agent("far", model=ScriptedModel([call("hang")]), durable=True, tools=[hang])
    with site.portal.wrap_async_context_manager(Runtime(store=site.store, lease=1000)) as other:
        run = site.do(other.start, agent, "Stuck")
        page = visit(f"run?id={run.id}")
        expect(page.locator(".verdict")).to_contain_text("in hang")
        site.do(site.store.renew, site.do(site.store.load, run.id).host, 0)
        button(page, "Stop").click()
        expect(page.locator(".timeline b").last).to_have_text("Ended")
    expect(row(page, "Unknown")).to_be_visible()
    expect(row(page, "Not run")).to_have_count(0)


def test_a_run_of_one_call_shows_no_model(site, visit):
    site.do(site.runtime.call, Agent("till", tools=[CHARGE]), "charge", {"card": "good"})
    page = visit("runs?status=all")
    expect(page.locator(".run")).not_to_contain_text("Turns")
    page.get_by_role("link", name="Call to charge").click()
    expect(page.locator(".timeline b")).to_have_text(["Started", "Effect", "Result", "Ended"])
    expect(page.locator("blockquote")).to_have_text("Charged")


def test_on_a_phone_a_rows_link_fits_a_finger_and_no_view_is_too_wide(site, visit):
    run = charging(site, "x" * 300, reference="y" * 200)
    site.do(site.runtime.halt, tool="z" * 60, by="lead")
    page = visit(**PHONE)
    assert titles(page).bounding_box()["height"] >= 44
    site.do(run.cancel, finish="nothing")
    for view, shown in [
        ("runs?status=all", ".run"),
        (f"run?id={run.id}", ".records button"),
        ("effects", ".item pre"),
        ("halts", ".item strong"),
    ]:
        page.goto(f"{site.url}/#{view}")
        expect(page.locator(shown)).to_be_visible()
        expect(page.locator("#halted")).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, view
