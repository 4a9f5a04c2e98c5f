"""Two `checkrein serve` processes on one PostgreSQL, which must behave as one service."""

# ruff: noqa: F811
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.databases import postgres_url  # noqa: F401
from support.service import Server, ids, problem, read_to, unique, until


@pytest.fixture
def lease():
    return "30"


@pytest.fixture
def replicas(postgres_url, tmp_path, lease):
    with (
        Server(tmp_path, "--lease", lease, store=postgres_url) as one,
        Server(tmp_path, "--lease", lease, store=postgres_url) as two,
    ):
        yield one, two
        assert "Traceback" not in one.log + two.log


def test_each_step_of_a_run_can_go_to_another_replica(replicas):
    one, two = replicas
    gate, payee = unique(), unique()
    run_id = one["app"].start(f"wait:{gate} pay:{payee}")
    assert [each["app"].show(run_id)["host"] for each in replicas] == ["this", "other"]
    with two["app"].watch(run_id) as stream:
        read = read_to(stream, "tool_started")
        assert two["app"].show(run_id)["usage"]["turns"] == 1
        two["app"].ok("POST", f"/runs/{run_id}/messages", json={"text": "wait:never +27821234567"})
        one.open(gate)
        read += read_to(stream, "approval_requested")
    with one["app"].watch(run_id, {"Last-Event-ID": str(read[-1].id)}) as stream:
        read += read_to(stream, "paused")
        (waiting,) = two["approver"].ok("GET", "/approvals")["approvals"]
        assert two["approver"].decide(run_id, waiting["pending"][0]["id"]).json()["host"] == "this"
        two.reached("never")
        one["operator"].ok("POST", f"/runs/{run_id}/cancel")
        read += list(stream)
    assert read[-1].data["outcome"]["detail"] == "Cancelled by operator"
    assert one.paid(payee) == "100;"
    assert ids(read) == list(range(len(ids(read))))
    stored = two["app"].events(run_id)
    assert [frame for frame in read if frame.id is not None] == stored[:-1]
    assert "821234567" not in str(stored)


def test_races_between_replicas_have_one_winner_and_all_runs_stop_from_one(replicas):
    callers, payee = [replica["root"] for replica in replicas] * 3, unique()
    body, key = {"agent": "clerk", "prompt": f"pay:{payee}"}, {"Idempotency-Key": "k"}
    with ThreadPoolExecutor(6) as pool:
        starts = list(pool.map(lambda c: c.post("/runs", json=body, headers=key), callers))
        assert sorted(start.status_code for start in starts) == [200] * 5 + [201]
        (run_id,) = {start.json()["run_id"] for start in starts}
        call_id = callers[0].stopped(run_id)["outcome"]["pending"][0]["id"]
        decisions = pool.map(lambda c: c.decide(run_id, call_id).status_code, callers)
        assert sorted(decisions) == [200] + [409] * 5
    assert callers[0].stopped(run_id)["reason"] == "completed"
    assert replicas[0].paid(payee) == "100;"
    for caller in callers[:2]:
        other = caller.post("/runs", json=body | {"prompt": "Another"}, headers=key)
        assert problem(other) == (422, "key_reused")

    hanging = [caller.start("wait:never") for caller in callers]
    assert callers[0].ok("POST", "/agents/clerk/cancel") == {"cancelled": 6}
    assert {callers[0].stopped(run_id)["reason"] for run_id in hanging} == {"cancelled"}


def test_an_owners_spend_limit_holds_across_replicas(replicas):
    def spend(caller):
        return caller.stopped(caller.start("Go", "thrifty"))

    callers = [replica["app"] for replica in replicas]
    with ThreadPoolExecutor(8) as pool:
        runs = list(pool.map(spend, callers * 15))
    assert {run["reason"] for run in runs} == {"completed", "budget_exhausted"}
    assert 0.1 < sum(run["usage"]["cost"] for run in runs) <= 0.2
    assert [spend(caller)["reason"] for caller in callers] == ["budget_exhausted"] * 2
    assert spend(replicas[1]["outsider"])["reason"] == "completed"


@pytest.mark.parametrize("lease", ["3"])
def test_a_killed_replicas_runs_are_continued_or_closed(replicas):
    one, two = replicas
    gates = unique(), unique()
    durable = one["app"].start(f"wait:{gates[0]}", "durable")
    plain = one["app"].start(f"wait:{gates[1]}")
    with two["app"].watch(durable) as stream:
        for gate in gates:
            one.reached(gate)
        one.process.kill()
        until(lambda: two["app"].show(durable)["host"] == "this")
        two.open(gates[0])
        read = list(stream)
    assert "run_recovered" in [frame.kind for frame in read]
    assert [number % 1_000_000 for number in ids(read)] == list(range(len(ids(read))))
    assert read[-1].data["reason"] == "completed"
    assert two["app"].stopped(plain)["reason"] == "crashed"
