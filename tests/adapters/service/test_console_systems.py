"""The console in Chromium, over PostgreSQL, replicas, Temporal and a provider that dies."""

import os
import subprocess
import sys
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect
from temporalio.client import Client

from checkrein import Agent, StopReason, events, tool
from checkrein.testing import call
from checkrein_adapters.openai import OpenAIChat
from checkrein_adapters.temporal import RunQueue
from support import of, queued
from support.cli import COMMAND
from support.console import (  # noqa: F401
    Site,
    at_once,
    browser,
    button,
    card,
    edit,
    make_claims_meet,
    row,
    site,
    tabs,
    visit,
)
from support.databases import open_store, postgres_url, sql  # noqa: F401
from support.paths import TESTS
from support.queued import task_queue  # noqa: F401
from support.service import Server, token_of, unique, until

pytestmark = pytest.mark.long

# ruff: noqa: F811

DISK_FULL, NO_PRIVILEGE = "53100", "42501"
HALF_A_REPLY = """
from support.mock_openai import HANG, MockOpenAI, delta, piece, stream

half = delta(content="I will now pay"), piece("pay", '{"payee": "an', index=0, id="1"), HANG
provider = MockOpenAI(stream(*half))
print(provider.url, flush=True)
input()  # only a page that is open already sees text stream
provider.serve_forever()
"""


def opened(tab, url, token, view):
    page = tab(url)
    page.goto(f"{url}/#token={token}")
    page.goto(f"{url}/#{view}")
    return page


@contextmanager
def running(*command, **options):
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def test_of_opposite_decisions_on_two_replicas_both_pages_show_the_one_that_counted(
    browser, postgres_url, tmp_path
):
    with (
        Server(tmp_path, store=postgres_url) as one,
        Server(tmp_path, store=postgres_url) as two,
        tabs(browser) as tab,
    ):
        payee = unique()
        run_id, _ = one["app"].paused(payee)
        pages = {
            name: opened(tab, replica.url.rstrip("/"), token_of(name), f"approvals?run={run_id}")
            for name, replica in [("approver", one), ("treasurer", two)]
        }
        button(pages["treasurer"], "Decline…").click()
        at_once(button(pages["approver"], "Approve"), button(pages["treasurer"], "Decline"))

        (stored,) = [f.data for f in two["app"].events(run_id) if f.kind == "approval_decided"]
        word, paid = ("Approved", "100;") if stored["approved"] else ("Declined", "")
        for name, page in pages.items():
            lost = f"Your decision was not recorded. {stored['by']} was first."
            expect(page.locator(".ending")).to_contain_text(f"{word} by {stored['by']}")
            expect(page.locator(".fate")).to_have_text("It ran." if paid else "It did not run.")
            expect(page.locator(".call > .problem")).to_have_text(lost * (name != stored["by"]))
        assert one.paid(payee) == paid
        assert "Traceback" not in one.log + two.log


def test_decisions_on_different_calls_both_count_across_replicas(browser, postgres_url):
    with (
        Site(store=open_store(postgres_url)) as one,
        Site(store=open_store(postgres_url)) as two,
        tabs(browser) as tab,
    ):
        two.scripts = one.scripts
        paused = one.stopped("Pay both", [call("pay", payee="ana"), call("pay", payee="ben")])
        first = opened(tab, one.url, "lead-token", "approvals")
        second = opened(tab, two.url, "approver-token", "approvals")
        make_claims_meet(one.store, two.store)
        at_once(button(card(first, "ana"), "Approve"), button(card(second, "ben"), "Approve"))
        for page in first, second:
            expect(page.locator(".ending")).to_contain_text(["by lead", "by approver"])
            expect(page.locator(".fate")).to_have_text(["It ran."] * 2)
        assert one.ended(paused.run_id).reason is StopReason.COMPLETED
        assert one.paid + two.paid == [("ana", 100), ("ben", 100)]


@contextmanager
def failing(url, code, rows):
    """Meanwhile, PostgreSQL refuses these rows of the ledger with this error."""
    sql(
        url,
        f"""CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql
        AS $$ BEGIN RAISE 'refused' USING ERRCODE = '{code}'; END $$;
        CREATE TRIGGER refuse BEFORE INSERT ON checkrein_ledger
        FOR EACH ROW WHEN ({rows}) EXECUTE FUNCTION refuse()""",
    )
    yield
    sql(url, "DROP FUNCTION refuse CASCADE")


def test_a_decision_is_shown_only_once_a_failing_store_has_it(browser, postgres_url):
    with Site(store=open_store(postgres_url), durable=True) as site, tabs(browser) as tab:
        script = call("pay", payee="ana"), call("pay", payee="ben")
        paused = site.stopped("Pay twice", *script)
        page = opened(tab, site.url, "lead-token", "approvals")
        ana, ben = card(page, "ana"), card(page, "ben")
        unconfirmed = "Your decision was not confirmed. The store is not answering"

        with failing(postgres_url, DISK_FULL, "true"):  # the run cannot be claimed
            button(ana, "Approve").click()
            expect(ana).to_contain_text(unconfirmed)
        with failing(postgres_url, DISK_FULL, "NEW.events > 0"):  # the decision must wait
            button(ana, "Approve").click()
            expect(ana).to_contain_text("Waiting for the store to confirm")
            expect(page.locator(".request code")).to_have_count(0)  # it has been claimed
            assert "Approved" not in page.locator(".pane").text_content()
        expect(ana.locator(".fate")).to_have_text("It ran.")

        expect(button(ben, "Approve")).to_be_enabled()
        with failing(postgres_url, NO_PRIVILEGE, "NEW.events > 0"):  # the run cannot go on
            button(ben, "Approve").click()
            expect(ben).to_contain_text(unconfirmed)
        expect(ben.locator(".fate")).to_have_text("It did not run.")
        assert site.ended(paused.run_id).reason is StopReason.CRASHED
        assert site.paid == [("ana", 100)]


def test_a_cookie_signs_in_and_its_loss_costs_no_draft_and_hides_no_failure(site, visit):
    paused = site.paused("ana")
    page = visit("approvals", who="approver", by="cookie")
    edit(page, '{"payee": "ana", "cents": 5}')
    expect(button(page, "Sign out")).to_have_count(0)
    cookies = page.context.cookies()
    page.route("**/decisions", lambda route: (page.context.clear_cookies(), route.abort()))
    button(page, "Approve as edited").click()
    expect(page.locator(".sign-in")).to_contain_text("You are no longer signed in")
    expect(page.get_by_text("ana")).to_have_count(0)

    page.unroute("**/decisions")
    page.context.add_cookies(cookies)
    page.reload()
    expect(page.locator(".call")).to_contain_text("Your decision was not confirmed")
    button(page, "Approve as edited").click()
    expect(page.locator(".fate")).to_have_text("It ran.")
    assert [e.by for e in of(site.ended(paused.run_id), events.ApprovalDecided)] == ["approver"]
    assert site.paid == [("ana", 5)]


def test_runs_under_temporal_are_decided_and_stopped(browser, postgres_url, task_queue):
    if not (address := os.environ.get(queued.SERVER)):
        pytest.skip(f"needs a Temporal server: set {queued.SERVER}")
    worker = [COMMAND, "worker", "support.queued:twice", "support.queued:agent"]
    worker += ["--temporal", address, "--store", postgres_url, "--task-queue", task_queue]
    with (
        running(*worker, env=queued.environment()) as process,
        Site([queued.twice], open_store(postgres_url)) as site,
        tabs(browser) as tab,
    ):
        client = site.do(Client.connect, address)
        queue = RunQueue(client, site.runtime, task_queue=task_queue)
        hung = site.do(queue.start, queued.agent, queued.prompt("wait"))
        gated = site.do(queue.start, queued.twice, "Text both")
        page = opened(tab, site.url, "lead-token", f"approvals?run={gated}")
        button(card(page, "ada"), "Approve").click()
        button(card(page, "bob"), "Decline…").click()
        page.get_by_label("let the run go on").check()
        button(page, "Decline").click()
        expect(page.locator(".fate")).to_have_text(["It ran.", "It did not run."])

        until(lambda: queued.marks()[f"go {hung} {process.pid}"])
        page.goto(f"{site.url}/#run?id={hung}")
        button(page, "Stop").click()
        expect(page.locator(".verdict")).to_contain_text("Cancelled by lead")
        reasons = [site.do(queued.result, client, run_id)["reason"] for run_id in (gated, hung)]
    assert reasons == ["completed", "cancelled"]
    assert [mark for mark in queued.marks().elements() if "sms" in mark] == [f"sms {gated} ada"]


def test_half_a_reply_leaves_the_page_when_its_provider_is_killed(browser):
    @tool(effect=True, approval=True)
    def pay(payee: str) -> str:
        raise AssertionError("Half a call was run")

    command = sys.executable, "-c", HALF_A_REPLY
    with running(
        *command, cwd=TESTS, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as provider:
        url = provider.stdout.readline().strip()
        model = OpenAIChat("any", base_url=url, api_key="key", retries=0)
        with Site([Agent("talker", model=model, tools=[pay])]) as site, tabs(browser) as tab:
            run = site.start("Pay ana", agent="talker")
            page = opened(tab, site.url, "lead-token", f"run?id={run.id}")
            expect(page.locator(".streaming")).to_have_text("Waiting for its reply")
            print(file=provider.stdin, flush=True)
            expect(page.locator(".streaming")).to_contain_text("I will now pay")
            provider.kill()
            expect(page.locator(".verdict")).to_contain_text("Model failed")
            expect(row(page, "No reply")).to_be_visible()
            expect(page.get_by_text("I will now pay")).to_have_count(0)
            page.goto(f"{site.url}/#approvals?run={run.id}")
            expect(page.locator(".pane")).to_contain_text("Nothing waits in this runModel failed")
