"""`GET /approvals/{run_id}`: what a run asked, what was decided, and what became of each call."""

# ruff: noqa: F811
from checkrein import Answer, Approve
from checkrein.testing import call
from support import history, release_1
from support.console import Site, site  # noqa: F401
from support.databases import open_store
from support.service import Caller, problem


def asked(site, run_id):
    with Caller(site.url, "lead-token") as caller:
        return caller.ok("GET", f"/approvals/{run_id}")


def fates(site, run_id):
    return [question["fate"] for question in asked(site, run_id)["questions"]]


def test_a_sub_agents_calls_are_followed_through_a_refused_edit_to_the_end(site):
    site.scripts["Pay both"] = [[call("pay", payee="ana"), call("pay", payee="ben")], "Paid"]
    paused = site.stopped("Settle up", call("teller", task="Pay both"), run_id="team/17")
    ana, ben = paused.pending

    def decide(call, **edit):
        run = site.do(site.runtime.resume, "team/17", Approve(call.id, by="sam", **edit))
        return site.do(run.wait)

    decide(ana)
    assert fates(site, "team/17") == ["held", "waiting"]
    (again,) = decide(ben, arguments={"payee": 1}).pending
    assert fates(site, "team/17") == ["ok", "edit_refused", "waiting"]
    decide(again)
    found = asked(site, "team/17")
    first, refused, last = found["questions"]
    assert (found["ending"], first["detail"], last["fate"]) == ("completed", "Paid ana", "ok")
    assert (refused["decision"]["edited"], refused["detail"]) == ({"payee": 1}, again.reason)
    assert [each["follows"] for each in found["questions"]] == [None, None, ben.id]
    assert [each["call"]["path"] for each in found["questions"]] == [["teller"]] * 3


def test_an_answer_that_is_held_is_dropped_by_a_cancel(site):
    paused = site.stopped("Ask twice", [call("ask", question="One?"), call("ask", question="Two?")])
    run = site.do(site.runtime.resume, paused.run_id, Answer(paused.pending[0].id, "1", by="sam"))
    site.do(run.wait)
    assert fates(site, run.id) == ["held", "waiting"]
    site.do(site.runtime.cancel, run.id)
    site.ended(run.id)
    assert fates(site, run.id) == ["not_run", "not_run"]


def test_another_owners_run_is_unknown(site):
    run_id = site.paused("ana").run_id
    with Caller(site.url, "tenant-token") as tenant:
        assert problem(tenant.get(f"/approvals/{run_id}")) == (404, "unknown_run")


def test_the_runs_of_release_1_are_read(tmp_path):
    release_1.restore(path := tmp_path / "runs.db")
    with Site(store=open_store(path, key=history.KEY)) as site:
        assert (fates(site, "approved"), fates(site, "paused")) == (["ok"], ["waiting"])
