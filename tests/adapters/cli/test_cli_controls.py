"""Halts, previews, the worklist and search, from the command line."""

import runpy
import shlex

import anyio
import pytest

from checkrein import Runtime
from checkrein_adapters.sqlite import SQLiteStore
from support.cli import HOSTILE, cli, listed, make_project, paid, run, terminal, words


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    make_project(tmp_path, monkeypatch)
    monkeypatch.setenv("CHECKREIN_STORE", "runs.db")


def host(work):
    """Do something in the store, as an application would."""

    async def main():
        async with Runtime(store=SQLiteStore("runs.db")) as runtime:
            return await work(runtime, runpy.run_path("agents.py"))

    return anyio.run(main)


def is_harmless(text):
    return all(character.isprintable() or character == "\n" for character in text)


@pytest.mark.long
def test_a_halt_stops_every_command_that_would_begin_or_resume_until_it_is_lifted():
    paused = host(lambda runtime, agents: runtime.run(agents["pays"], "Go"))
    approve = "approve", "agents:pays", paused.run_id, paused.pending[0].id
    made = cli("halt", "--agent", "test", "--by", "kim", "--reason", HOSTILE, "--store", "runs.db")
    (halt,) = listed("halts")
    assert (made.returncode, made.stderr, halt["by"], halt["reason"]) == (0, "", "kim", HOSTILE)

    load = "load", "agents:completed", "--store", "runs.db", "--yes"
    for done in (
        run("completed"),
        cli(*approve),
        cli("chat", "agents:chats", answers="Hi\n"),
        cli(*load),
    ):
        assert (done.returncode, is_harmless(done.stderr)) == (6, True)
        assert f"Halted by kim until halt {halt['id']} is lifted" in done.stderr
    for done in made, cli("halts"), cli("pending"), cli("show", paused.run_id):
        assert (halt["id"] in done.stdout, is_harmless(done.stdout)) == (True, True)
    (waiting,) = listed("pending")
    assert (waiting["halt"], waiting["expires_at"], paid()) == (halt["id"], None, "")

    lift = shlex.split(made.stdout.partition("To end it: checkrein ")[2])
    assert (cli(*lift).stdout, cli(*lift).returncode) == ("Lifted the halt of agent test.\n", 3)
    assert (cli(*approve).returncode, paid()) == (0, "ana 5;")


def test_a_halt_at_a_question_keeps_the_pause():
    with terminal("pays", "--by", "ann") as session:
        session.expect("[n]o: ")
        host(lambda runtime, _: runtime.halt(owner="ann", by="kim"))
        session.type("y\n")
        assert session.finish() == 6
    assert ("The pause is kept" in session.text, paid()) == (True, "")


@pytest.mark.long
def test_a_halt_must_say_what_it_stops_and_warns_of_a_name_that_matches_nothing():
    host(lambda runtime, agents: runtime.run(agents["completed"], "Go"))
    for options in [], ["--everything", "--tool", "read"], ["--agent", ""]:
        assert cli("halt", *options).returncode == 2
    done = cli("halt", "--agent", "agents:completed", "--tool", "read")
    assert "tool read of agent agents:completed" in done.stdout
    assert "no stored run matches" in done.stderr
    assert len(listed("halts")) == 1


@pytest.mark.long
def test_a_preview_is_shown_wherever_its_call_is_and_an_edit_gets_its_own():
    done = run("previews", answers='e {"amount": 9}\ny\n')
    first, edit, second = done.stderr.split("Run pay?")[:3]
    assert ("| > -nothing\n| > +5\n" in first, "Preview" in edit) == (True, False)
    assert ("| > +9\n" in second, done.returncode, paid()) == (True, 10, "")

    (waiting,) = listed("pending")
    assert waiting["preview"] == f"-nothing\n+9\n{HOSTILE}"
    chat = cli("chat", "agents:previews", answers="Go\n")
    assert "| > +5\n" in chat.stderr
    for shown in done, cli("pending"), cli("show", waiting["run_id"]):
        assert ("| > +9\n" in shown.stdout, is_harmless(shown.stdout + shown.stderr)) == (
            True,
            True,
        )


@pytest.mark.long
def test_the_worklist_pages_and_empties():
    async def work(runtime, agents):
        return [await runtime.run(agents["effect_unknown"], "Go", owner=o) for o in "aab"]

    ids = [outcome.run_id for outcome in reversed(host(work))]
    page = cli("unsettled", "--limit", "2")
    assert (page.stdout.count("| broken"), page.stderr) == (
        2,
        f"There are more: add --after {ids[1]}\n",
    )
    assert [each["run_id"] for each in listed("unsettled", "--after", ids[1])] == ids[2:]
    (effect,) = listed("unsettled", "--owner", "b")
    assert cli("settle", effect["run_id"], effect["call_id"], "applied").returncode == 0
    assert cli("unsettled", "--owner", "b").stdout == "No effect is unknown.\n"


@pytest.mark.long
def test_runs_are_found_and_shown_with_their_reference_and_digest():
    async def work(runtime, agents):
        agent = agents["completed"]
        await runtime.run(agent, "The Pump leaks", run_id="first-run", reference="T-17")
        await runtime.run(agent, "A valve leaks", run_id="second", conversation="c9", owner="ann")
        await runtime.call(agent, "read", {}, run_id="direct")
        return agent.digest

    digest = host(work)
    for search, found in [
        (["first-ru"], ["first-run"]),
        (["c9"], ["second"]),
        (["leaks", "pump"], ["first-run"]),
        (["leaks", "--owner", "ann"], ["second"]),
    ]:
        assert [each["run_id"] for each in listed("runs", *search)] == found
    done = cli("runs", "T-17")
    assert words(done.stdout).endswith("completed test T-17")
    assert ("newest 10,000" in done.stderr, cli("runs", "x" * 1001).returncode) == (True, 2)

    assert f"Reference T-17 Agent test, digest {digest}" in words(cli("show", "first-run").stdout)
    direct = words(cli("show", "direct").stdout)
    assert ("test, with no model: read {}" in direct, "token" not in direct) == (True, True)
