"""A support chat with a hand-off, a question, an approval, a webhook and a timer, over HTTP."""
# ruff: noqa: F811

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from support.databases import postgres_url  # noqa: F401
from support.service import Server, problem, until


def pending(caller, run_id, tool):
    def find():
        run = caller.show(run_id)
        calls = run["outcome"]["pending"] if run["outcome"] else []
        return next(((run, call) for call in calls if call["tool"] == tool), None)

    return until(find)


def test_each_wait_is_ended_once_on_another_replica_than_the_killed_one(tmp_path, postgres_url):
    with ExitStack() as stack, ThreadPoolExecutor() as threads:

        def replica():
            options = {"store": postgres_url, "agents": ["triage"]}
            return stack.enter_context(Server(tmp_path, "--lease", "2", **options))

        one, two, three = replica(), replica(), replica()
        run_id = one["app"].start("ana", "triage")
        run, asked = pending(one["app"], run_id, "ask")
        assert (run["status"], run["reason"]) == ("paused", "awaiting_input")
        assert (asked["kind"], asked["path"]) == ("input", ["returns"])
        one.process.kill()

        for who, refusal in ("operator", (403, "forbidden")), ("outsider", (404, "unknown_run")):
            assert problem(two[who].answer(run_id, asked["id"], "mine")) == refusal
        assert problem(two["lead"].decide(run_id, asked["id"])) == (409, "wrong_call")
        bad = two["app"].post(f"/runs/{run_id}/answers", json={"answers": [{"call_id": "x"}]})
        assert problem(bad) == (422, "invalid")
        callers = two["app"], three["approver"]
        tries = threads.map(lambda caller: caller.answer(run_id, asked["id"], "1042"), callers)
        assert sorted(answer.status_code for answer in tries) == [200, 409]

        _, gated = pending(two["app"], run_id, "pay")
        assert problem(two["app"].answer(run_id, gated["id"], "yes")) == (409, "wrong_call")
        assert two["approver"].decide(run_id, gated["id"]).is_success

        two.reached("ana")
        job = (tmp_path / "ana.job").read_text()
        early = threads.submit(three["app"].answer, run_id, job, {"shipped": True})
        two.open("ana")
        assert early.result().is_success
        two.process.kill()
        assert three["app"].answer(run_id, job, "again").status_code == 409

        ended = three["app"].events(run_id)[-1].data
    said = '1042 | paid | {"shipped":true} | The time is up, and no answer came.'
    outcome = ended["outcome"]
    assert (ended["agent"], outcome["agent"], outcome["output"]) == ("triage", "returns", said)
    assert (three.paid("ana"), (tmp_path / "ana.job").read_text()) == ("5;", job)
