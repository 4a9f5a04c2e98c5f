"""What holds for both chat protocols, each driven by its official client."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from checkrein.models import ModelError
from checkrein.testing import call
from support.chat import AgUiChat, AiSdkChat
from support.chat_agents import BALANCES, PAID, REQUESTS, Gate, Thought, heard, script
from support.service import ids, problem, read_to, unique, until

PNG, PDF = b"\x89PNG\r\n\x1a\n...", b"%PDF-1.7 ..."
ELSEWHERE = "Somebody else must approve pay. It waits for their decision."
BUSY = ModelError("Busy", kind="transient", retry_after=0)


@pytest.fixture(params=[AgUiChat, AiSdkChat], ids=lambda kind: kind.protocol)
def open_chat(request, node, replicas, caplog):
    yield partial(request.param, node, replicas[0])
    assert [r.getMessage() for r in caplog.get_records("call") if r.levelname == "ERROR"] == []


@pytest.fixture
def chat(open_chat):
    return open_chat()


@pytest.fixture
def payee():
    return unique()


def console(replica, run_id, approve=True, **more):
    (asked,) = replica["approver"].stopped(run_id)["outcome"]["pending"]
    assert replica["approver"].decide(run_id, asked["id"], approve, **more).is_success
    return replica["approver"].stopped(run_id)


# --- Streaming ---


@pytest.mark.parametrize("host", [0, 1], ids=["asyncio", "trio"])
def test_text_reasoning_calls_progress_and_results_stream_as_they_happen(chat, replicas, host):
    writing, surveying = Gate(), Gate()
    prompt = script(
        [Thought("Hm"), "Let me ", writing, "look.", call("survey", gate=surveying)],
        [call("look_up", order=7), call("look_up", order=-1)],
        "Done ✓",
    )
    chat.use(replicas[host]).send(prompt, wait=False).until_it_shows("Let me ")
    writing.open()
    chat.until_it_shows(("progress", "Half way"))
    surveying.open()
    assert chat.do("settle").shown == [
        ("reasoning", "Hm"),
        "Let me look.",
        ("survey", "Surveyed"),
        ("progress", "Half way"),
        ("look_up", "Order 7 has left"),
        ("look_up", "LookupError: No such order"),
        "Done ✓",
    ]
    assert (chat.error, len(chat.bodies)) == (None, 1)
    run = chat.run
    assert (run["conversation"], run["owner"], run["requester"]) == (chat.thread, "water", "member")


def test_a_thread_is_a_stored_conversation_on_either_replica(chat, replicas):
    first, second = script("One"), script("Two")
    chat.send(first).use(replicas[1]).send(second)
    assert chat.shown == ["One", "Two"]
    assert heard(second) == [("user", first), ("assistant", "One"), ("user", second)]
    stored = chat.api.ok("GET", f"/conversations/{chat.thread}")["messages"]
    assert [m["content"] for m in stored if not m["notice"]] == [first, "One", second, "Two"]


def test_images_and_pdfs_reach_the_model(chat):
    prompt = script("Seen")
    chat.send(prompt, ("image/png", "a.png", PNG), ("application/pdf", "lease.pdf", PDF))
    message = REQUESTS[prompt][0].messages[0]
    assert [image.data for image in message.images] == [PNG]
    assert [(pdf.name, pdf.data) for pdf in message.documents] == [("lease.pdf", PDF)]
    assert "image or a PDF, not 'text/csv'" in chat.send("Hi", ("text/csv", "a.csv", b"1")).error
    assert "not a PNG" in chat.send("Hi", ("image/png", "a.png", b"text")).error
    assert chat.send(script("Next")).shown == ["Seen", "Next"]


def test_what_is_redacted_is_not_streamed(open_chat):
    chat = open_chat(agent="discreet").send(script(["Call +2782", "1234567 now"]))
    assert chat.shown == ["Call [redacted-1] now"]


def test_a_failed_attempts_text_is_taken_back(chat):
    chat.send(script("Earlier"))
    chat.send(script(["Looking.", call("look_up", order=7)], ["It is lo", BUSY], "It has left."))
    assert chat.shown == ["Earlier", "Looking.", ("look_up", "Order 7 has left"), "It has left."]
    assert len(chat.user_ids) == 2


def test_a_sub_agent_is_one_call_and_a_hand_off_speaks_for_itself(chat):
    gate = Gate()
    gate.open()
    helping = call("helper", task=script(["Inner", call("survey", gate=gate)], "Found it"))
    chat.send(script(helping, call("billing"), call("look_up", order=7), "Billing here"))
    assert chat.shown == [
        ("helper", "Found it"),
        ("progress", "Half way"),
        ("billing", "The billing agent has the conversation now, and answers."),
        ("look_up", "Order 7 has left"),
        "Billing here",
    ]


def test_a_run_that_fails_is_an_error_and_the_chat_goes_on(chat):
    chat.send(script(["Hal", ModelError("Out of credit")]))
    assert chat.error.startswith("The run stopped (model_failed): Out of credit")
    assert (chat.send(script("Back")).shown, chat.error) == (["Back"], None)


def test_a_summary_is_not_shown_as_a_reply(chat):
    chat.send(script("Long " * 500))
    prompt = script(ModelError("Too long", kind="overflow"), "Short")
    assert chat.send(prompt).shown[1:] == ["Short"]
    assert "Notes" in REQUESTS[prompt][-1].messages[0].content


# --- Approvals ---


def test_an_approval_runs_the_call_once_on_another_replica(chat, replicas, payee):
    chat.send(script(["Paying.", call("pay", to=payee)], "Done"))
    (asked,) = chat.approvals
    assert (asked["arguments"], asked["reason"]) == ({"to": payee}, "pay needs approval")
    assert PAID[payee] == []
    chat.use(replicas[1]).decide(True)
    assert (chat.shown, chat.approvals) == (["Paying.", ("pay", "Paid 100"), "Done"], [])
    assert (PAID[payee], len(chat.bodies)) == ([100], 2)
    decided = [f.data for f in chat.api.events(chat.run_id) if f.kind == "approval_decided"]
    assert [(each["by"], each["roles"]) for each in decided] == [("member", ["start", "approve"])]


def test_a_decline_lets_the_chat_go_on(chat, payee):
    prompt = script(call("pay", to=payee), "As you wish")
    chat.send(prompt).decide(False, reason="Too much")
    assert (chat.shown[1:], chat.error, PAID[payee]) == (["As you wish"], None, [])
    assert heard(prompt)[-1] == ("tool", "Not run: a person declined this call: Too much")


def test_several_approvals_beside_a_call_that_needs_none(chat, payee):
    calls = [call("pay", to=payee, amount=n) for n in (1, 2, 3)]
    chat.send(script([*calls, call("look_up", order=7)], "Done")).decide(True, False, True)
    assert (PAID[payee], len(chat.bodies)) == ([1, 3], 2)
    assert chat.shown[2:] == [("pay", "Paid 3"), ("look_up", "Order 7 has left"), "Done"]


@pytest.mark.parametrize(("child", "last"), [("helper", "Outer"), ("billing", "Inner")])
def test_a_sub_agents_approvals_and_questions_reach_the_chat(chat, payee, child, last):
    steps = call("pay", to=payee), call("ask", question="More?"), "Inner"
    after = ["Outer"] if child == "helper" else steps  # a hand-off plays on from the same prompt
    chat.send(script(call(child, task=script(*steps)), *after))
    assert chat.approvals[0]["path"] == [child]
    chat.decide(True).answer("No")
    assert chat.shown[1:] == [("pay", "Paid 100"), ("ask", "No"), last]
    assert (PAID[payee], len(chat.bodies)) == ([100], 3)


def test_a_preview_is_shown_and_a_stale_one_is_asked_about_again(chat, payee):
    BALANCES[payee] = 5
    (first,) = chat.send(script(call("refund", to=payee), "Done")).approvals
    BALANCES[payee] = 9
    (second,) = chat.decide(True).approvals
    assert (first["preview"], second["preview"]) == ("Refund 5", "Refund 9")
    chat.post(chat.bodies[-1])  # the first approval does not cover the second
    assert (second["id"], PAID[payee]) == (f"{first['id']}_v2", [])
    assert chat.decide(True).shown == [("refund", "Refunded 9"), "Done"]


def test_without_the_role_the_chat_says_that_somebody_else_must_approve(open_chat, replicas, payee):
    chat = open_chat("customer").send(script(call("pay", to=payee), "Done"))
    waiting = {("pay", None), ELSEWHERE}
    assert (set(chat.shown), chat.approvals, chat.error) == (waiting, [], None)
    assert len(chat.do("attach").shown) == 2
    console(replicas[1], chat.run_id)
    assert set(chat.do("attach").shown) == {("pay", "Paid 100"), ELSEWHERE, "Done"}


def test_a_decision_needs_the_role(open_chat, payee):
    customer = open_chat("customer").send(prompt := script(call("pay", to=payee), "Done"))
    member = open_chat(thread=customer.thread).do("replace", customer.messages[:1]).do("attach")
    frames = customer.post(member.offline().decide(True).bodies[-1])
    assert ELSEWHERE in str(frames)
    assert (customer.run["status"], PAID[payee], len(REQUESTS[prompt])) == ("paused", [], 1)


def test_an_approver_rule_holds_for_its_call_and_not_for_the_others(open_chat, replicas, payee):
    BALANCES[payee] = 5
    chat = open_chat(agent="guarded")
    chat.send(script([call("refund", to=payee), call("pay", to=payee)], "Done")).decide(True, True)
    assert chat.shown[-1] == ELSEWHERE.replace("pay", "refund")
    assert (chat.error, len(chat.bodies), PAID[payee]) == (None, 2, [])
    console(replicas[1], chat.run_id)
    assert (chat.do("attach").shown[-1], PAID[payee]) == ("Done", [5, 100])


@pytest.mark.parametrize("verdict", [True, False])
def test_a_call_approved_in_the_console_shows_what_happened(chat, replicas, payee, verdict):
    chat.send(script(call("pay", to=payee), "Done"))
    console(replicas[1], chat.run_id, arguments={"to": payee, "amount": 7})
    assert chat.decide(verdict).shown == [("pay", "Paid 7"), "Done"]
    assert (chat.approvals, chat.error, len(chat.bodies), PAID[payee]) == ([], None, 2, [7])


def test_a_call_declined_in_the_console_shows_why(chat, replicas, payee):
    chat.send(script(call("pay", to=payee)))
    console(replicas[1], chat.run_id, False, reason="No budget")
    assert chat.decide(True).shown[1:] == ["approver declined pay: No budget"]
    assert (chat.approvals, chat.error, len(chat.bodies), PAID[payee]) == ([], None, 2, [])


def test_a_new_message_first_shows_what_the_console_decided(open_chat, replicas, payee):
    chat = open_chat("customer").send(script(["Paying.", call("pay", to=payee)], "Done"))
    console(replicas[1], chat.run_id)
    shown = chat.send(script("Next")).send(script("Last")).shown
    texts = [item for item in shown if isinstance(item, str)]
    assert texts == ["Paying.", ELSEWHERE, "Done", "Next", "Last"]
    assert shown.count(("pay", "Paid 100")) == 1


def test_it_attaches_to_a_run_that_the_console_has_just_resumed_elsewhere(chat, replicas, payee):
    gate = Gate()
    chat.send(script(call("pay", to=payee), ["Nearly", gate, " done"]))
    assert replicas[1]["approver"].decide(chat.run_id, chat.approvals[0]["id"]).is_success
    chat.decide(True, wait=False).until_it_shows(("pay", "Paid 100"))
    gate.open()
    assert chat.do("settle").shown == [("pay", "Paid 100"), "Nearly done"]


def test_the_plain_event_stream_of_a_resumed_run_is_live_too(chat, payee):
    chat.send(script(call("pay", to=payee), ["Wait", gate := Gate()]))
    chat.decide(True, wait=False).until_it_shows("Wait")
    with chat.api.watch(chat.run_id) as stream:
        read = read_to(stream, "tool_finished")
    gate.open()
    assert ids(read) == list(range(len(read)))


# --- Questions and new messages ---


def test_a_question_is_answered_by_the_protocols_own_means(chat):
    chat.send(script(call("ask", question="Which order?"), "Thanks"))
    assert chat.questions[0]["message"] == "Which order?"
    assert chat.answer("1042").shown == [("ask", "1042"), "Thanks"]
    assert (chat.error, len(chat.bodies)) == (None, 2)


def test_a_question_and_an_approval_in_one_reply(chat, payee):
    chat.send(script([call("ask", question="Which?"), call("pay", to=payee)], "Done"))
    responses = [[chat.questions[0]["id"], "1042"], [chat.approvals[0]["id"], {"approved": True}]]
    assert chat.do("respond", responses).shown == [("ask", "1042"), ("pay", "Paid 100"), "Done"]


def test_a_new_message_answers_a_question_and_only_once(open_chat, replicas):
    chat = open_chat("customer")
    prompt = script(
        ["So.", call("ask", question="Which?")], call("ask", question="Sure?"), "Thanks"
    )
    run_id = chat.send(prompt).run_id
    chat.use(replicas[1]).send("This one", ("image/png", "a.png", PNG))
    first_answer = chat.bodies[-1]
    assert chat.error_in(chat.post(first_answer)) is None
    assert (chat.run["outcome"]["pending"][0]["reason"], chat.run_id) == ("Sure?", run_id)
    assert [item for item in chat.send("Yes").shown if isinstance(item, str)] == ["So.", "Thanks"]
    assert [text for role, text in heard(prompt) if role == "tool"] == ["This one", "Yes"]
    assert len(REQUESTS[prompt][1].messages[-1].images) == 1
    latest = chat.send(script("Next")).run_id
    chat.post(first_answer)
    assert chat.api.ok("GET", f"/conversations/{chat.thread}")["run_id"] == latest


def test_the_calls_that_still_wait_after_a_typed_answer_can_be_responded_to(chat, payee):
    asks = [call("ask", question=question) for question in ("Which?", "When?")]
    chat.send(prompt := script([*asks, call("pay", to=payee)], "Done")).send("1042")
    chat.post(chat.bodies[-1])
    responses = [[chat.questions[0]["id"], "Today"], [chat.approvals[0]["id"], {"approved": True}]]
    assert chat.do("respond", responses).shown[-1] == "Done"
    assert [text for role, text in heard(prompt) if role == "tool"] == ["1042", "Today", "Paid 100"]


def test_a_job_is_not_a_question_and_the_user_cannot_speak_for_it(chat, replicas):
    chat.send(prompt := script(call("build"), call("build"), "Built"))
    assert (set(chat.shown), chat.questions) == ({("build", None), "The build is running"}, [])
    run = chat.run
    assert chat.api.answer(run["run_id"], run["outcome"]["pending"][0]["id"], "Passed").is_success
    assert ("build", "Passed") in chat.do("attach").shown
    assert chat.send(script("Not yet")).shown[-1] == "Not yet"
    assert (chat.api.show(run["run_id"])["reason"], len(REQUESTS[prompt])) == ("cancelled", 2)


def test_a_new_message_cancels_a_run_that_waits_for_approval(chat, payee):
    old = chat.send(script(call("pay", to=payee))).run_id
    why = "Not run: the run stopped (cancelled) before this call started."
    assert chat.send(script("Never mind")).shown[-2:] == [("pay", why), "Never mind"]
    detail = chat.api.show(old)["outcome"]["detail"]
    assert (detail, PAID[payee]) == ("Cancelled by member: a new message was sent", [])
    assert chat.error_in(chat.post(chat.bodies[-1])) is None


def test_a_new_message_cancels_a_run_on_another_replica_and_waits_for_its_effect(chat, replicas):
    gate, second = Gate(), script("Next")
    chat.send(script(call("ship", gate=gate)), wait=False).until_it_shows(("ship", None))
    old = chat.do("stop").run_id
    chat.use(replicas[1]).send(second, wait=False)
    until(lambda: "cancel_requested" in [f.kind for f in chat.api.events(old, until="now")])
    gate.open()
    assert (chat.do("settle").shown[-1], chat.api.show(old)["reason"]) == ("Next", "cancelled")
    assert ("tool", "Shipped") in heard(second)


def test_a_message_that_is_refused_cancels_nothing(chat, payee):
    run_id = chat.send(script(call("pay", to=payee))).run_id
    assert chat.send(" ").error == "The user's message is empty"
    assert "the limit is" in chat.send("Hi", *[("application/pdf", "a.pdf", PDF)] * 101).error
    assert chat.api.show(run_id)["status"] == "paused"


# --- Connections and repeats ---


@pytest.mark.parametrize(("how", "back"), [("stop", 0), ("drop", 0), ("drop", 1)])
def test_the_run_outlives_its_connection_and_the_chat_catches_up(chat, replicas, how, back):
    gate = Gate()
    prompt = script(["Looking.", call("look_up", order=7)], ["It has", gate, " left."])
    chat.send(prompt, wait=False).until_it_shows("It has")
    run_id = chat.do(how).run_id
    assert chat.api.show(run_id)["status"] == "running"
    chat.use(replicas[back]).do("attach", wait=False)
    until(lambda: run_id in str(chat.do("look", wait=False).state["requests"][1:]))
    gate.open()
    assert chat.do("settle").shown == ["Looking.", ("look_up", "Order 7 has left"), "It has left."]
    assert len(REQUESTS[prompt]) == 2


@pytest.mark.parametrize("how", ["stop", "drop"])
def test_on_disconnect_cancel_ends_the_run_but_not_at_a_pause(open_chat, payee, how):
    chat = open_chat(headers={"On-Disconnect": "cancel"})
    chat.send(script(call("pay", to=payee), ["Wait", Gate()]))
    chat.decide(True, wait=False).until_it_shows("Wait")
    detail = chat.do(how).run["outcome"]["detail"]
    assert (detail, PAID[payee]) == ("Cancelled by member: its client disconnected", [100])


def test_a_cancel_from_elsewhere_is_the_protocols_cancel(chat, replicas):
    chat.send(script(["Wait", Gate()]), wait=False).until_it_shows("Wait")
    replicas[1]["operator"].ok("POST", f"/runs/{chat.run_id}/cancel")
    last = chat.do("settle").frames[-1]
    assert (last.get("outcome", last)["type"], chat.error) in [("cancelled", None), ("abort", None)]


def test_repeats_of_each_request_at_once_on_both_replicas_act_once(chat, replicas, payee):
    def repeat(action):
        chat.offline()
        body = action().bodies[-1]
        with ThreadPoolExecutor(6) as pool:
            streams = pool.map(partial(chat.post, body), [r["member"] for r in replicas] * 3)
            assert [chat.error_in(frames) for frames in streams] == [None] * 6
        chat.use(replicas[0]).do("attach")

    asks = [call("ask", question=question) for question in ("Which?", "Sure?")]
    prompt = script(*asks, call("pay", to=payee), "Done")
    repeat(lambda: chat.send(prompt))
    repeat(lambda: chat.send("1042"))
    chat.answer("Yes")
    repeat(lambda: chat.decide(True))
    assert [text for role, text in heard(prompt) if role == "tool"] == ["1042", "Yes", "Paid 100"]
    assert (chat.shown[-1], PAID[payee], len(REQUESTS[prompt])) == ("Done", [100], 4)


def test_editing_or_regenerating_an_earlier_message_is_refused(chat):
    first = script("One")
    latest = chat.send(first).send(script("Two")).run_id
    sent = chat.user_ids
    assert "cannot be edited" in chat.do("edit", {"id": sent[1], "text": "Other"}).error
    assert "cannot be regenerated, since what the agent did" in chat.do("regenerate", sent[0]).error
    assert "cannot be edited" in chat.do("edit", {"id": sent[0], "text": "Other"}).error
    assert chat.api.ok("GET", f"/conversations/{chat.thread}")["run_id"] == latest
    assert chat.send(script("Three")).shown == ["Three"]


# --- Access and controls ---


def test_another_owners_thread_id_is_another_thread(open_chat, replicas, payee):
    ours = open_chat().send(script(call("pay", to=payee), "Done"))
    run_id, prompt = ours.run_id, script("Hello")
    theirs = open_chat("outsider", thread=ours.thread).send(prompt)
    assert (theirs.shown, heard(prompt)) == (["Hello"], [("user", prompt)])
    ours.offline().decide(True)
    frames = theirs.post(ours.bodies[-1])
    assert "has asked nothing under the id" in theirs.error_in(frames)
    assert run_id not in str(frames)
    assert (ours.api.show(run_id)["status"], PAID[payee]) == ("paused", [])


def test_a_thread_is_closed_to_the_owners_other_customers(open_chat, replicas):
    ours = open_chat("customer").send(script(call("ask", question="Which?")))
    theirs = open_chat("neighbour", thread=ours.thread).send("Mine")
    assert "was begun by somebody else" in theirs.error
    assert "was begun by somebody else" in theirs.error_in(theirs.post(ours.bodies[0]))
    assert ours.run["status"] == "paused"


def test_a_message_needs_the_role_start(open_chat, replicas):
    assert open_chat("approver").send("Hi").error == "This needs the role start"
    chat = open_chat("operator")
    assert "This needs the role start or approve" in chat.send("Hi").error
    assert problem(chat.api.post(chat.route, json=chat.bodies[0])) == (403, "forbidden")


def test_a_halt_refuses_messages_and_decisions_until_it_is_lifted(open_chat, replicas, payee):
    chat = open_chat(agent="halted").send(script(call("pay", to=payee), "Done"))
    halt = replicas[0].call("halt", agent="halted", by="operator", reason="An incident")
    try:
        told = f"Halted by operator until halt {halt.id} is lifted"  # and not why
        assert open_chat(agent="halted").send("Hi").error == told
        assert open_chat(agent="halted", thread=chat.thread).send("Hi").error == told
        assert chat.decide(True).error == told
    finally:
        replicas[0].call("lift", halt.id, by="operator")
    assert PAID[payee] == []
    assert (chat.error_in(chat.post(chat.bodies[-1])), PAID[payee]) == (None, [100])


def test_an_unknown_agent_and_a_bad_thread_id_are_named(open_chat):
    assert "There is no agent 'nobody'" in open_chat(agent="nobody").send("Hi").error
    assert "printable" in open_chat(thread="a\0b").send("Hi").error
    assert "length <= 200" in open_chat(thread="a" * 201).send("Hi").error


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"{", "not JSON"),
        (b"[]", "Expected `object`"),
        (b"{}", "missing required field"),
        (b'{"messages":[{"a":' + b"[" * 100_000, "nested too deeply"),
        (b'{"id":"t","threadId":"t","runId":"r","messages":[{"id":1}]}', "[0].id"),
        (b'{"id":"t","threadId":"t","runId":"r","messages":[]}', "not a user's"),
    ],
    ids=range(6),
)
def test_a_bad_body_gets_the_protocols_error(chat, body, cause):
    assert cause in chat.error_in(chat.post(body))
