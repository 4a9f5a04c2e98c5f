"""The routes, against real server processes: `checkrein serve`, and a mount under hypercorn."""

# ruff: noqa: F811
import base64
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.service import ids, problem, read_to, server, unique, until  # noqa: F401

PNG = base64.b64encode(b"\x89PNG\r\n\x1a\n" + bytes(20)).decode()
WHOLE_ONLY = "outcome", "effects_so_far"


def at_once(work, items):
    with ThreadPoolExecutor(8) as pool:
        return list(pool.map(work, items))


def test_a_run_is_started_streamed_and_read(server):
    app = server["app"]
    response = app.post("/runs", json={"agent": "clerk", "prompt": "Call +27821234567"})
    run_id = response.json()["run_id"]
    assert response.status_code == 201
    read = app.events(run_id)
    assert ids(read) == list(range(len(ids(read))))
    assert [read[0].kind, read[-2].kind, read[-1].kind] == ["run_started", "run_stopped", "end"]
    run = app.show(run_id)
    assert run == read[-1].data
    assert (run["status"], run["reason"], run["host"]) == ("ended", "completed", None)
    assert (run["owner"], run["requester"]) == ("water", "app")
    assert (run["budget"]["turns"], run["usage"]["turns"]) == (10, 1)
    assert run["outcome"]["output"] == run["prompt"]
    assert run["prompt"].startswith("Call ")
    assert "821234567" not in str(read)


def test_a_live_run_shows_its_usage_hears_messages_and_streams_text(server):
    app, gate = server["app"], unique()
    run_id = app.start(f"wait:{gate}")
    with app.watch(run_id) as stream:
        read_to(stream, "tool_started")
        run = app.show(run_id)
        assert (run["status"], run["host"], run["outcome"]) == ("running", "this", None)
        assert run["usage"]["turns"] == 1
        for text in "first", "second":
            assert app.post(f"/runs/{run_id}/messages", json={"text": text}).status_code == 202
        server.open(gate)
        rest = list(stream)
    deltas = [frame for frame in rest if frame.kind == "text_delta"]
    assert "".join(frame.data["text"] for frame in deltas) == f"wait:{gate} | first | second"
    assert ids(deltas) == []
    late = app.post(f"/runs/{run_id}/messages", json={"text": "late"})
    assert problem(late) == (409, "not_running")


def test_a_dropped_connection_does_not_end_the_run_and_the_stream_resumes(server):
    app, gate = server["app"], unique()
    run_id = app.start(f"wait:{gate}")
    with app.watch(run_id) as stream:
        before = read_to(stream, "tool_started")
    with app.watch(run_id, {"Last-Event-ID": str(before[-1].id)}, after=0) as stream:
        server.open(gate)
        after = list(stream)
    assert after[-1].data["reason"] == "completed"
    stored = [frame for frame in app.events(run_id) if frame.id is not None]
    assert [frame for frame in before + after if frame.id is not None] == stored
    assert ids(app.events(run_id, after=2)) == ids(stored)[3:]
    assert [frame.kind for frame in app.events(run_id, after=10_000)] == ["end"]


def test_a_dropped_connection_ends_the_run_if_the_request_asked_for_that(server):
    app = server["app"]
    run_id = app.start(f"wait:{unique()}")
    with app.watch(run_id, {"On-Disconnect": "cancel"}) as stream:
        read_to(stream, "tool_started")
    assert app.stopped(run_id)["outcome"]["detail"] == "Cancelled by app: its client disconnected"


def test_a_stream_that_ends_by_itself_cancels_nothing(server):
    app, payee = server["app"], unique()
    run_id, call_id = app.paused(payee)
    assert app.events(run_id, {"On-Disconnect": "cancel"}, until="stop")[-1].kind == "end"
    assert server["approver"].decide(run_id, call_id).status_code == 200
    assert app.stopped(run_id)["reason"] == "completed"


def test_one_stream_follows_a_run_through_an_edited_approval(server):
    app, approver, payee = server["app"], server["approver"], unique()
    run_id = app.start(f"pay:{payee}")
    with app.watch(run_id) as stream:
        before = read_to(stream, "paused")
        waiting = approver.ok("GET", "/approvals")["approvals"][0]
        (pending,) = waiting["pending"]
        assert [pending] == before[-1].data["outcome"]["pending"]
        assert pending["arguments"] == {"to": payee, "amount": 100}
        assert (waiting["run"]["run_id"], waiting["prompt"]) == (run_id, f"pay:{payee}")
        assert waiting["steps"][-1]["calls"][0]["tool"] == "pay"
        assert app.events(run_id, until="now")[-1].data["status"] == "paused"
        edit = {"to": payee, "amount": 10}
        assert approver.decide(run_id, pending["id"], arguments=edit).status_code == 200
        after = list(stream)
    assert ids(before + after) == list(range(len(ids(before + after))))
    assert after[0].data["by"] == "approver"
    assert after[-1].data["outcome"]["effects"][0]["status"] == "applied"
    assert server.paid(payee) == "10;"


def test_a_sub_agents_approval_comes_with_its_path_and_its_steps(server):
    approver, run_id = server["approver"], server["app"].start("Settle the bills", "manager")
    approver.stopped(run_id)
    (waiting,) = approver.ok("GET", "/approvals?agent=manager")["approvals"]
    (pending,) = waiting["pending"]
    assert (waiting["prompt"], pending["path"]) == ("Settle the bills", ["clerk"])
    assert waiting["steps"][-1]["event"]["calls"][0]["arguments"] == pending["arguments"]
    assert approver.decide(run_id, pending["id"]).status_code == 200
    read = approver.events(run_id)
    assert ids(read) == list(range(len(ids(read))))
    assert (read[-1].data["outcome"]["output"], server.paid("supplier")) == ("Paid", "100;")


def test_of_racing_decisions_one_counts_and_the_rest_are_conflicts(server):
    payee, approver = unique(), server["approver"]
    run_id, call_id = server["app"].paused(payee)
    assert problem(approver.decide(run_id, "another")) == (409, "wrong_call")
    answers = at_once(lambda _: approver.decide(run_id, call_id).status_code, range(6))
    assert sorted(answers) == [200] + [409] * 5
    assert approver.stopped(run_id)["reason"] == "completed"
    assert problem(approver.decide(run_id, call_id)) == (409, "ended")
    assert server.paid(payee) == "100;"


@pytest.mark.parametrize(
    ("more", "reason"), [({}, "escalated_to_person"), ({"stop": False}, "completed")]
)
def test_a_decline_ends_the_run_or_tells_the_model(server, more, reason):
    payee, approver = unique(), server["approver"]
    run_id, call_id = server["app"].paused(payee)
    assert approver.decide(run_id, call_id, False, reason="No", **more).status_code == 200
    assert (approver.stopped(run_id)["reason"], server.paid(payee)) == (reason, "")


def test_running_and_paused_runs_are_cancelled_and_doing_it_again_is_harmless(server):
    app = server["app"]
    for run_id in app.start(f"wait:{unique()}"), app.paused(unique())[0]:
        server["operator"].ok("POST", f"/runs/{run_id}/cancel", json={"reason": "enough"})
        assert app.stopped(run_id)["reason"] == "cancelled"
        again = app.ok("POST", f"/runs/{run_id}/cancel")
        assert again["outcome"]["detail"] == "Cancelled by operator: enough"


def test_all_of_one_agents_runs_are_stopped_but_only_the_callers(server):
    app, operator, name = server["app"], server["operator"], "crowd/night shift"
    ours = [app.start(f"wait:{unique()}", name) for _ in range(3)]
    ours.append(app.paused(unique(), name)[0])
    spared = [app.start(f"wait:{unique()}"), server["outsider"].start(f"wait:{unique()}", name)]
    (agent,) = [a for a in operator.ok("GET", "/agents")["agents"] if a["name"] == name]
    assert (agent["running"], agent["paused"]) == (3, 1)
    assert operator.ok("POST", "/agents/crowd%2Fnight%20shift/cancel") == {"cancelled": 4}
    assert {app.events(run_id)[-1].data["reason"] for run_id in ours} == {"cancelled"}
    assert {server["root"].show(run_id)["status"] for run_id in spared} == {"running"}
    assert server["root"].ok("POST", f"/agents/{name}/cancel") == {"cancelled": 1}
    assert problem(operator.post("/agents/nobody/cancel")) == (404, "unknown_agent")


def test_runs_are_filtered_paged_and_counted(server):
    app, since = server["app"], time.time() - 0.01
    made = [app.stopped(app.start(f"number {n}", "durable")) for n in range(5)]
    paused = app.paused(unique(), "durable")[0]
    listed, query = [], {"since": since, "agent": "durable", "reason": "completed", "limit": 2}
    for size in 2, 2, 1:
        page = app.ok("GET", "/runs", params=query)
        assert len(page["runs"]) == size
        listed, query["cursor"] = listed + page["runs"], page["next"]
    assert page["next"] is None
    assert listed == [{k: v for k, v in run.items() if k not in WHOLE_ONLY} for run in made[::-1]]
    (row,) = app.ok("GET", "/runs", params={"since": since, "status": "paused"})["runs"]
    assert (row["run_id"], row["expires_at"] > since) == (paused, True)
    query = {"since": since - 100, "until": since + 200, "buckets": 3, "agent": "durable"}
    stops = app.ok("GET", "/stops", params=query)
    assert stops["bucket_seconds"] == pytest.approx(100)
    assert stops["buckets"][1:] == [{"completed": 5, "awaiting_approval": 1}, {}]
    app.post(f"/runs/{paused}/cancel")
    until(lambda: app.ok("GET", "/runs", params={"limit": 1})["runs"][0]["reason"] == "cancelled")


def test_a_budget_can_be_narrowed_and_never_widened_or_lifted(server):
    app = server["app"]
    run = app.stopped(app.start("Hi", budget={"turns": None, "seconds": 90, "cost": 1}))
    assert [run["budget"][name] for name in ("turns", "seconds", "cost")] == [10, 90, 1]
    tight = app.stopped(app.start("wait:never", budget={"tool_calls": 0}))
    assert (tight["reason"], tight["limit"]) == ("budget_exhausted", "tool_calls")
    for wider in {"turns": 11}, {"seconds": 601}, {"tool_retries": 3}:
        response = app.post("/runs", json={"agent": "clerk", "prompt": "Hi", "budget": wider})
        assert problem(response) == (422, "budget_too_wide")


@pytest.mark.long(keep=1)
def test_overlapping_conversations_share_nothing(server):
    app = server["app"]

    def converse(marker):
        history = [{"role": "user", "content": marker}, {"role": "assistant", "content": "Yes?"}]
        return app.stopped(app.start("Look", history=history, images=[PNG]))["outcome"]["output"]

    markers = [unique() for _ in range(50)]
    assert at_once(converse, markers) == [f"{marker} | Yes? | Look[image]" for marker in markers]


def test_reasoning_and_progress_stream_redacted_and_without_ids(server):
    app, gate = server["app"], unique()
    with app.watch(run_id := app.start(gate, "surveyor")) as stream:
        read = read_to(stream, "tool_progress")
        assert (read[-1].id, read[-1].data["text"]) == (None, "Calling [redacted]")
        (server.folder / gate).touch()
        read += (rest := list(stream))
    thought = "".join(frame.data["text"] for frame in rest if frame.kind == "reasoning_delta")
    assert thought == "Ask [redacted]"
    assert [frame for frame in read if frame.id is not None] == app.events(run_id)[:-1]


def test_a_prompt_may_bring_pdfs(server):
    app, data = server["app"], base64.b64encode(b"%PDF-1.7").decode()
    run = app.stopped(
        app.start("Read", documents=[{"data": data, "name": "a.pdf"}, {"data": data}])
    )
    assert run["outcome"]["output"] == "Read[a.pdf: %PDF-1.7][document.pdf: %PDF-1.7]"


def test_a_repeated_key_gives_the_same_run_but_only_for_the_same_caller_and_body(server):
    key = {"Idempotency-Key": unique()}

    def post(name, phone="+27821234567"):
        body = {"agent": "clerk", "prompt": f"Call {phone}"}
        return server[name].post("/runs", json=body, headers=key)

    other = post("lead").json()["run_id"]
    server["app"].get("/me")
    answers = at_once(post, ["app"] * 6)
    assert sorted(answer.status_code for answer in answers) == [200] * 5 + [201]
    (run_id,) = {answer.json()["run_id"] for answer in answers}
    assert len({run_id, other, post("outsider").json()["run_id"]}) == 3
    assert problem(post("app", "+27829999999")) == (422, "key_reused")  # alike once redacted


def test_of_two_posts_for_one_turn_of_a_conversation_one_is_refused(server):
    app, key = server["app"], {"Idempotency-Key": f"{unique()}/2"}
    bodies = [{"agent": "clerk", "prompt": text} for text in ("Left", "Right")]
    answers = at_once(lambda body: app.post("/runs", json=body, headers=key), bodies)
    assert sorted(answer.status_code for answer in answers) == [201, 422]


def test_bad_requests_get_a_problem_that_names_the_cause(server):
    root, json = server["root"], {"Content-Type": "application/json"}
    run_id, call_id = root.paused(unique())
    good, before = {"agent": "clerk", "prompt": "Hi"}, root.ok("GET", "/runs?limit=1")
    deep = b'{"decisions":[{"call_id":"c","approve":true,"arguments":{"a":' + b"[" * 10**5
    nested = {}
    for _ in range(100):
        nested = {"a": nested}
    for response, expected, word in [
        (root.post("/runs", json={"agent": "clerk"}), "invalid", "prompt"),
        (root.post("/runs", json=good | {"owner": "x"}), "invalid", "owner"),
        (root.post("/runs", json=good | {"agent": "x"}), "unknown_agent", "clerk"),
        (root.post("/runs", json=good | {"images": ["AAAA"]}), "invalid", "PNG"),
        (root.post("/runs", json=good | {"documents": [{"data": "AAAA"}]}), "invalid", "PDF"),
        (root.post("/runs", json=good | {"budget": {"turns": -1}}), "invalid", "turns"),
        (root.post("/runs", content=b"{", headers=json), "malformed", "JSON"),
        (root.post("/runs", content=b'{"agent":"\xff"}', headers=json), "malformed", "UTF-8"),
        (root.post("/runs", content=b'{"agent":"\\ud800"}', headers=json), "malformed", "JSON"),
        (root.post("/runs", data=good), "not_json", "application/json"),
        (root.post("/runs", json=good, headers={"Idempotency-Key": ""}), "invalid", "Key"),
        (root.post(f"/runs/{run_id}/decisions", content=deep, headers=json), "malformed", "deep"),
        (root.decide(run_id, call_id, by="somebody"), "invalid", "by"),
        (root.decide(run_id, call_id, arguments=nested), "invalid", "arguments"),
        (root.decide(run_id, call_id, False, arguments={}), "invalid", "approval"),
        (root.decide(run_id, call_id, stop=True), "invalid", "decline"),
        (root.get("/runs?limit=201"), "invalid", "limit"),
        (root.get("/runs?since=nan"), "invalid", "since"),
        (root.get("/runs?state=paused"), "invalid", "state"),
        (root.get("/runs?status=paused&status=ended"), "invalid", "twice"),
        (root.get("/runs?cursor=x"), "invalid", "cursor"),
        (root.get("/stops?since=5&until=5"), "invalid", "since"),
        (root.get(f"/runs/{run_id}/events", headers={"Last-Event-ID": "x"}), "invalid", "Event-ID"),
        (root.get("/runs/%00"), "unknown_run", "no run"),
        (root.get("/nowhere"), "not_found", "Not Found"),
        (root.get("/stops/"), "not_found", "Not Found"),
        (root.delete("/runs"), "method_not_allowed", "Method"),
    ]:
        assert (problem(response)[1], word in response.json()["detail"]) == (expected, True), word
    assert root.ok("GET", "/runs?limit=1") == before


def test_health_the_description_and_the_console_need_no_token(server):
    anybody = server[None]
    assert anybody.ok("GET", "/healthz") == anybody.ok("GET", "/readyz") == {"status": "ok"}
    document = anybody.ok("GET", "/openapi.json")
    assert (server.url + "/").endswith(document["servers"][0]["url"].rstrip("/") + "/")
    assert set(document["paths"]["/runs"]) == {"get", "post"}
    assert {"RunStopped", "SubAgentEvent", "TextDelta"} < set(document["components"]["schemas"])
    assert anybody.get("/").headers["Content-Type"].startswith("text/html")
