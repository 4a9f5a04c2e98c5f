"""Questions and timers, from the command line."""

import json

import pytest

from checkrein import events
from support import of
from support.cli import cli, make_project, outcome_of, paid, run


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    make_project(tmp_path, monkeypatch)


def test_a_question_is_asked_inline_after_the_approval_beside_it():
    done = run("asks_and_pays", "--json", "--by", "ana", answers="y\nOrder 7\n")
    outcome = outcome_of(done)
    assert (done.returncode, outcome.output, paid()) == (0, "Heard Order 7", "ana 5;")
    assert [e.by for e in of(outcome, events.InputReceived)] == ["ana"]
    assert "Which order?" in done.stderr
    assert "\x1b" not in done.stderr


@pytest.mark.long
def test_a_question_that_was_left_is_listed_and_answered_once():
    left = run("asks", answers="\n")
    asked = json.loads(cli("pending", "--json").stdout)
    ids = asked["run_id"], asked["call_id"]
    assert (left.returncode, asked["kind"], asked["due_at"]) == (20, "input", None)
    assert f"checkrein answer agents:asks {' '.join(ids)} TEXT" in left.stderr
    assert "To answer" in cli("pending").stdout
    assert cli("approve", "agents:asks", *ids).returncode == 3
    done = cli("answer", "agents:asks", *ids, "Order 7", "--by", "bo", "--json")
    assert (done.returncode, outcome_of(done).output) == (0, "Heard Order 7")
    again = cli("answer", "agents:asks", *ids, "Order 8")
    assert (again.returncode, "The answer was refused (ended)" in again.stderr) == (3, True)
    assert "answered  ask, by bo" in cli("show", ids[0]).stdout


@pytest.mark.long
def test_a_timer_that_is_due_stays_listed_until_recover_wakes_it():
    assert "checkrein recover agents:sleeps" in run("sleeps").stderr
    asked = json.loads(cli("pending", "--json").stdout)
    assert (asked["expires_at"], bool(asked["due_at"])) == (None, True)
    assert "Took over 0 runs" in cli("recover").stdout, "it lacks the agent"
    assert "Outcome   completed" in cli("recover", "agents:sleeps").stdout
    assert "time up" in cli("show", asked["run_id"]).stdout
