"""The app of docs/support-chat.md on two replicas, of which one is killed at each stage."""

# ruff: noqa: F811
import hmac
import json
import os
import re
import socket
import subprocess
import sys
import threading
from collections import Counter
from contextlib import ExitStack

import pytest

from support.cli import PATIENCE, cli
from support.databases import postgres_url, sql  # noqa: F401
from support.mock_openai import HANG, MockOpenAI, Response, calls, piece, plain, says
from support.paths import ROOT
from support.service import Caller, problem, until

SECRET = "only for this test"


class World(MockOpenAI):
    """The model and the payment provider. It never answers a request of the stage that it holds."""

    def __init__(self):
        super().__init__(self._step)
        self.refunds, self.stages = [], Counter()
        self.held, self.reached = None, threading.Event()

    def faults(self, request):
        return super().faults(request) if "messages" in request.body else ()

    def hold(self, stage):
        self.reached.clear()
        self.held = stage

    def _step(self, request):
        stage, response = self._talk(request) if "messages" in request.body else self._pay(request)
        self.stages[stage] += 1
        if stage != self.held:
            return response
        self.held = None
        self.reached.set()
        return Response([HANG], status=None)

    def _pay(self, request):
        order = request.body["tenant"], request.body["order"]
        if request.path.endswith("find"):
            return "find", plain({"requested": order in self.orders})
        self.refunds.append(request.body)
        return "payment", plain({})

    @property
    def orders(self):
        return [(refund["tenant"], refund["order"]) for refund in self.refunds]

    def _talk(self, request):
        def call(tool, **arguments):
            return tool, calls(piece(tool, json.dumps(arguments), index=0, id="x"))

        results = {m["tool_call_id"]: m["content"] for m in request.by("tool")}
        known = {c["function"]["name"]: results[c["id"]].split("\n")[0] for c in request.calls}
        role = request.messages[0]["content"].split(".")[0]
        if "front desk" in role and "await_refund" in known:
            return "recall", says(f"Order {known['ask_customer']} was {known['await_refund']}")
        if "front desk" in role:
            return call("billing")
        if "ask_customer" not in known:
            return call("ask_customer", question="Which order?")
        if "refund" not in known:
            return call("refund", order=known["ask_customer"])
        if "await_refund" not in known:
            return call("await_refund")
        return "answer", says(f"{role}: {known['await_refund']}")


class Replica(ExitStack):
    def __init__(self, folder, env):
        super().__init__()
        with (
            socket.create_server(("127.0.0.1", 0)) as listener,
            (folder / "log").open("ab") as log,
        ):
            self.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
            app = "--factory", "helpdesk:create_app", "--fd", str(listener.fileno())
            self.process = subprocess.Popen(
                [sys.executable, "-m", "uvicorn", *app, "--no-access-log"],
                cwd=folder,
                env=os.environ | env,
                pass_fds=[listener.fileno()],
                stdout=log,
                stderr=log,
            )
        self.callback(self.process.wait)
        self.callback(self.process.kill)

    def __getitem__(self, who):
        signature = hmac.digest(SECRET.encode(), who.encode(), "sha256").hex()
        return self.enter_context(Caller(self.url, f"{who}.{signature}"))


class Pair(ExitStack):
    """`first` is the one that hosts the run, or last did."""

    def __init__(self, *setup):
        super().__init__()
        self._setup = setup
        self.first, self.second = self._new(), self._new()

    def _new(self):
        return self.enter_context(Replica(*self._setup))

    def kill_first(self, run_id=None):
        """Its replacement starts once the survivor has the run, so that `first` stays true."""
        self.second[ANN].ok("GET", "/readyz")
        self.first.process.kill()
        assert self.first.process.wait() == -9
        self.first = self.second
        if run_id is not None:
            caller = self.first[ANN]
            until(lambda: caller.show(run_id)["host"] in ("this", None))
        self.second = self._new()


ANN, BOB, GIL = "acme:ann:start", "acme:bob:start", "globex:gil:start"
OPENING = {"agent": "triage", "prompt": "My kettle leaks", "conversation": "7"}


@pytest.fixture
def world():
    with World() as world:
        yield world
        assert world.rejected == []


@pytest.fixture
def pair(tmp_path, postgres_url, world):
    page = (ROOT / "docs/support-chat.md").read_text()
    (tmp_path / "helpdesk.py").write_text(re.search(r"```python\n(.*?)```", page, re.S)[1])
    env = {
        "SECRET": SECRET,
        "DATABASE_URL": postgres_url,
        "LEASE": "2",
        "PAYMENTS_URL": world.url,
        "OPENAI_BASE_URL": world.url,
        "OPENAI_API_KEY": "test",
        "NO_PROXY": "127.0.0.1",
    }
    with Pair(tmp_path, env) as pair:
        yield pair
    assert "Traceback" not in (tmp_path / "log").read_text()


def waiting(caller, run_id, tool):
    run = caller.stopped(run_id)
    assert [call["tool"] for call in run["outcome"]["pending"]] == [tool], run
    return run["outcome"]["pending"][0]["id"]


def answer(caller, run_id, call_id):
    body = {"answers": [{"call_id": call_id, "result": "1042"}]}
    return caller.post(f"/runs/{run_id}/answers", json=body)


def refund_undisturbed(pair, customer, supervisor):
    run_id = pair.first[customer].ok("POST", "/runs", json=OPENING)["run_id"]
    answer(pair.second[customer], run_id, waiting(pair.second[customer], run_id, "ask_customer"))
    pair.first[supervisor].decide(run_id, waiting(pair.first[supervisor], run_id, "refund"))
    waiting(pair.second[customer], run_id, "await_refund")


def test_one_refund_survives_a_kill_at_every_stage(pair, world, postgres_url):
    def kill_in_flight(then_hold=None):
        assert world.reached.wait(PATIENCE), pair.second[ANN].show(run_id)
        world.hold(then_hold)
        pair.kill_first(run_id)

    world.hold("billing")
    start = {"json": OPENING, "headers": {"Idempotency-Key": "turn-1"}}
    run_id = pair.first[ANN].ok("POST", "/runs", **start)["run_id"]
    kill_in_flight(then_hold="ask_customer")  # before the hand-off
    assert pair.first[ANN].ok("POST", "/runs", **start)["run_id"] == run_id
    kill_in_flight()  # after it

    question = waiting(pair.first[ANN], run_id, "ask_customer")
    pair.kill_first()
    assert pair.first[ANN].post("/runs", json=OPENING).json()["run_id"] == run_id
    for stranger in BOB, GIL:
        assert problem(answer(pair.first[stranger], run_id, question)) == (404, "unknown_run")
    assert answer(pair.first[ANN], run_id, question).status_code == 200

    request = waiting(pair.first[ANN], run_id, "refund")
    pair.kill_first()
    assert answer(pair.first[ANN], run_id, question).status_code == 409
    assert pair.first[ANN].decide(run_id, request).status_code == 403
    assert pair.first["globex:gus:approve"].decide(run_id, request).status_code == 404
    assert world.refunds == []
    world.hold("payment")
    assert pair.first["acme:sam:approve"].decide(run_id, request).status_code == 200
    kill_in_flight()  # the provider has the refund, and has not said so

    waiting(pair.first[ANN], run_id, "await_refund")
    pair.kill_first()
    webhook, report = world.refunds[0]["webhook"], {"status": "settled"}
    assert pair.first[""].post(f"{webhook}0", json=report).status_code == 404
    world.hold("answer")
    assert pair.first[""].post(webhook, json=report).status_code == 202
    kill_in_flight()

    outcome = pair.first[ANN].stopped(run_id)["outcome"]
    assert (outcome["agent"], outcome["output"]) == (
        "billing",
        "You handle refunds for acme: settled",
    )
    assert [effect["status"] for effect in outcome["effects"]] == ["applied"]
    assert pair.first[""].post(webhook, json={"status": "again"}).status_code == 200
    assert world.orders == [("acme", "1042")]
    cut_off = {"billing": 2, "ask_customer": 2, "answer": 2}
    assert world.stages == cut_off | {"refund": 1, "payment": 1, "find": 1, "await_refund": 1}
    kinds = Counter(frame.kind for frame in pair.first[ANN].events(run_id))
    assert kinds["run_recovered"] == 4

    ann = pair.second[ANN]
    later = ann.stopped(ann.start("What became of it?", "triage", conversation="7"))
    assert later["outcome"]["output"] == "Order 1042 was settled"
    messages = ann.ok("GET", "/conversations/7")["messages"]
    said = [m["content"] for m in messages if m["role"] == "user" and not m["notice"]]
    assert said == ["My kettle leaks", "What became of it?"]

    refund_undisturbed(pair, GIL, "globex:gus:approve")
    erasure = {"owner": "acme", "requester": "ann"}
    erased = pair.first["acme:ops:operate"].ok("POST", "/erasures", json=erasure)
    assert erased == {"runs": 2, "conversations": 1, "unknown": []}
    assert problem(ann.get("/conversations/7")) == (404, "unknown_conversation")
    assert sql(postgres_url, "SELECT DISTINCT owner FROM checkrein_runs") == [("globex",)]
    refund_undisturbed(pair, BOB, "acme:sam:approve")
    assert world.orders == [("acme", "1042"), ("globex", "1042")]
    assert cli("verify", "--store", postgres_url).returncode == 0
