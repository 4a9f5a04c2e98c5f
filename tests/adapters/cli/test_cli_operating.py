"""The operator's commands, run as processes on real stores."""

import os
import re
import runpy
import shlex
import signal
import sqlite3
import stat
import subprocess
import sys
import time
from contextlib import closing, contextmanager
from pathlib import Path

import anyio
import msgspec
import pytest

from checkrein import Agent, Budget, Runtime, events, tool
from checkrein.testing import ScriptedModel, call
from checkrein_adapters.cli._errors import CommandError
from checkrein_adapters.cli._survey import Spread
from checkrein_adapters.cli._times import parse_time
from checkrein_adapters.sqlite import SQLiteStore
from support.cli import (
    COMMAND,
    HOSTILE,
    PATIENCE,
    cli,
    listed,
    make_project,
    outcome_of,
    paid,
    run,
    terminal,
    words,
)
from support.databases import postgres_url  # noqa: F401

DEFAULT = Path("home/.local/state/checkrein/runs.db")


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    make_project(tmp_path, monkeypatch)


def pause(name):
    [outcome] = fill((runpy.run_path("agents.py")[name], "Go"))
    return outcome.run_id, *(pending.id for pending in outcome.pending)


def fill(*jobs):
    """Make runs in the default store, as an application would."""

    async def main():
        DEFAULT.parent.mkdir(parents=True, exist_ok=True)
        async with Runtime(store=SQLiteStore(DEFAULT)) as runtime:
            runs = [await runtime.start(agent, prompt, owner="an owner") for agent, prompt in jobs]
            return [await each.wait() for each in runs]

    return anyio.run(main)


@contextmanager
def running(*command):
    """A process, once one of its tools has said that it runs."""
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, **pipes) as process:
        try:
            assert any(b"<running>" in line for line in process.stderr)
            yield process
        finally:
            process.kill()


def read(number: int) -> str:
    return "a reading"


@tool(approval=True)
def ask() -> str:
    return "done"


# --- The store ---


def test_the_default_store_is_private_and_others_can_be_named(monkeypatch):
    assert run("completed").returncode == 0
    assert [stat.S_IMODE(p.stat().st_mode) for p in (DEFAULT, DEFAULT.parent)] == [0o600, 0o700]
    monkeypatch.setenv("XDG_STATE_HOME", os.path.abspath("state"))
    assert "state/checkrein/runs.db" in cli("runs").stderr
    monkeypatch.setenv("CHECKREIN_STORE", "named.db")
    assert "named.db" in cli("runs").stderr
    assert len(listed("runs", "--store", str(DEFAULT))) == 1


@pytest.mark.parametrize("command", ["verify", "approve agents:pays r c"])
def test_only_run_creates_a_store(command):
    done = cli(*command.split())
    assert (done.returncode, done.stdout) == (2, "")
    assert "There is no store at" in done.stderr
    assert not Path("home").exists()


def test_nothing_runs_on_a_file_that_is_no_store():
    Path("notes.txt").write_text("Not a database. " * 100)
    done = run("pays", "--store", "notes.txt", answers="y\n")
    assert (done.returncode, done.stdout, paid()) == (1, "", "")
    assert Path("notes.txt").read_text() == "Not a database. " * 100


@pytest.mark.parametrize(
    "name",
    [
        "postgresql://ana:hunter2%zz@/db?host={here}",
        "postgresql://ana@/db?host={here}&password=hunter2",
        "postgresql://ana:x@hunter2@/db?host={here}",
        "host={here} password=hunter2",
    ],
)
@pytest.mark.long(keep=2)
def test_a_password_is_not_printed(name, tmp_path):
    done = cli("runs", "--store", name.format(here=tmp_path))
    assert done.returncode in (1, 2)
    assert "hunter2" not in done.stdout + done.stderr


def test_a_journey_on_postgres(postgres_url, monkeypatch):  # noqa: F811
    for _ in range(2):
        done = cli("pending", "--store", postgres_url)
        assert (done.returncode, "There is no store" in done.stderr) == (2, True)
    url = postgres_url if re.search(r"//[^/]*:.*@", postgres_url) else postgres_url + "&password=x9"
    assert run("pays", "--store", url).stderr.endswith(" --store URL\n")
    monkeypatch.setenv("CHECKREIN_STORE", postgres_url)
    [waiting] = listed("pending")
    done = cli("approve", "agents:pays", waiting["run_id"], waiting["call_id"], "--by", "kim")
    assert (done.returncode, paid()) == (0, "ana 5;")
    assert "approved  pay, by kim" in cli("show", waiting["run_id"]).stdout
    assert listed("budgets")[0]["completed"] == 1
    assert "Pruned 1 run " in cli("prune", "--older-than", "0s").stdout
    assert cli("verify").returncode == 0
    assert not Path("home").exists()


# --- Deciding ---


def test_the_printed_command_goes_on_with_a_pause_once():
    advice = run("pays", "--store", "my runs.db").stderr
    command = shlex.split(re.search(r"^  checkrein (approve .*)", advice, re.MULTILINE)[1])
    done = cli(*command)
    assert (done.returncode, paid()) == (0, "ana 5;")
    assert re.search(r"result +paid\n.*model +Paid\.", done.stdout)
    again = cli(*command, "--json")
    assert (again.returncode, again.stdout, paid()) == (3, "", "ana 5;")
    assert "refused (ended)" in again.stderr


@pytest.mark.long
def test_of_racing_approvals_one_wins():
    command = [COMMAND, "approve", "agents:pays", *pause("pays")]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    racers = [subprocess.Popen(command, **quiet) for _ in range(4)]
    assert sorted(racer.wait(PATIENCE) for racer in racers) == [0, 3, 3, 3]
    assert paid() == "ana 5;"


@pytest.mark.long
def test_each_command_decides_one_call_and_an_edit_keeps_the_other_arguments():
    run_id, first, second = pause("pays_twice")
    approve = "approve", "agents:pays_twice", run_id
    assert (cli(*approve, first, answers="y\n").returncode, paid()) == (10, "")
    assert [(c["call_id"], c["arguments"]) for c in listed("pending")] == [
        (second, {"to": "bob", "amount": 7})
    ]
    assert cli(*approve, first, "--edit", "{}").returncode == 3
    assert cli(*approve, second, "--edit", "[1]").returncode == 2
    assert cli(*approve, second, "--edit", '{"amount": "lots"}').returncode == 10
    second = listed("pending")[0]["call_id"]
    assert cli(*approve, second, "--edit", '{"amount": 1}').returncode == 0
    assert paid() == "ana 5;bob 1;"


@pytest.mark.long
def test_approvers_judge_the_decision_and_the_ledger_names_who_gave_it():
    refused = run("guarded", "--by", "kim", "--role", "supervisor", answers="y\n")
    assert refused.returncode == 3
    run_id, call_id = re.search(r"approve agents:guarded (\S+) (\S+)", refused.stderr).groups()
    for target, options, why in [
        ("guarded", ["--by", "lee"], "not_allowed"),
        ("pays", ["--by", "lee"], "incompatible"),
    ]:
        done = cli("approve", f"agents:{target}", run_id, call_id, *options)
        assert (done.returncode, paid()) == (3, "")
        assert f"refused ({why})" in done.stderr
    done = cli("approve", "agents:guarded", run_id, call_id, "--by", "lee", "--role", "supervisor")
    assert (done.returncode, paid()) == (0, "ana 5;")
    shown = cli("show", run_id).stdout
    assert "Requester kim" in shown
    assert f"approved pay, by lee (supervisor) {call_id}, at " in words(shown)
    assert f'applied: pay {{"to": "ana", "amount": 5}} {call_id}' in words(shown)
    assert max(map(len, shown.splitlines())) <= 80


def test_whoever_starts_a_run_owns_it():
    assert (run("for_its_owner", answers="y\n").returncode, paid()) == (0, "ana 5;")


def test_a_decline_ends_the_run():
    done = cli("decline", "agents:pays", *pause("pays"), "--by", "kim", "--reason", "no", "--json")
    assert (done.returncode, outcome_of(done).detail, paid()) == (11, "kim declined pay: no", "")
    assert "No call waits" in cli("pending").stdout


def test_a_question_that_was_answered_elsewhere_is_refused():
    with terminal("pays") as screen:
        screen.expect("[n]o: ")
        [waiting] = listed("pending")
        assert cli("approve", "agents:pays", waiting["run_id"], waiting["call_id"]).returncode == 0
        screen.type("y\n")
        assert (screen.finish(), paid()) == (3, "ana 5;")


def test_a_signal_cancels_an_approved_run():
    name = "waits_after_paying"
    with running(COMMAND, "approve", f"agents:{name}", *pause(name)) as process:
        process.send_signal(signal.SIGTERM)
        assert process.wait(PATIENCE) == 130
        assert b"applied: pay" in process.stdout.read()


# --- Reading ---


@pytest.mark.long
def test_runs_are_filtered_and_paged():
    talks = Agent("talks", model=ScriptedModel(["Hello"]))
    asks = Agent("asks", model=ScriptedModel([call("ask")]), tools=[ask])
    ids = {outcome.run_id for outcome in fill(*[(talks, "Go")] * 205, *[(asks, "Go")] * 3)}
    first = cli("runs", "--limit", "201", "--since", "2h", "--until", "2999-01-01")
    assert max(map(len, first.stdout.splitlines())) <= 80
    rest = listed("runs", "--after", first.stderr.split()[-1])
    shown = re.findall(r"^[0-9a-f]{32}", first.stdout, re.MULTILINE) + [r["run_id"] for r in rest]
    assert sorted(shown) == sorted(ids)
    assert [r["agent"] for r in listed("runs", "--reason", "awaiting_approval")] == ["asks"] * 3
    assert listed("runs", "--agent", "asks", "--until", "1d") == []
    page = cli("pending", "--limit", "2")
    assert len(re.findall(r"^\| ask$", page.stdout, re.MULTILINE)) == 2
    assert len(listed("pending", "--after", page.stderr.split()[-1])) == 1


@pytest.mark.long
def test_stored_text_stays_text():
    model = ScriptedModel([call("ask"), HOSTILE])
    run_id, call_id = pause("hostile")
    shown = cli("pending").stdout
    assert cli("approve", "agents:hostile", run_id, call_id).returncode == 0
    shown += cli("show", run_id).stdout
    fill((Agent("a[red]\u3164", model=model, tools=[ask]), HOSTILE))
    shown += cli("runs").stdout + cli("pending").stdout
    assert all(" " <= character <= "~" for character in shown.replace("\n", ""))
    assert re.findall("^Outcome.*", shown, re.MULTILINE) == ["Outcome   completed"]
    lines = cli("show", run_id, "--json").stdout
    assert lines.isascii()
    trace = [msgspec.json.decode(line, type=events.Event) for line in lines.splitlines()]
    assert next(e for e in trace if isinstance(e, events.ToolStarted)).arguments["text"] == HOSTILE
    assert trace[-1].reason == "completed"


def test_times():
    assert parse_time("--since", "2030-01-31T08:00+02:00") == 1896069600
    assert parse_time("--since", "1w") < parse_time("--since", "1.5h") < time.time()
    for text in "6m", "-1d", "yesterday", "", "2030-13-01":
        with pytest.raises(CommandError, match="--since takes an age"):
            parse_time("--since", text)


# --- Stepping in ---


def test_cancel_ends_a_paused_run_once():
    run_id, _ = pause("pays")
    done = cli("cancel", run_id, "--by", "kim", "--reason", "a duplicate")
    assert done.returncode == 0
    assert "Cancelled by kim: a duplicate" in done.stdout
    assert cli("cancel", run_id).returncode == 3
    assert cli("cancel", b"no\xffne").returncode == 3


@pytest.mark.long
def test_cancel_reaches_a_run_in_another_process():
    with running(COMMAND, "run", "agents:tool_that_awaits", "Go") as process:
        [live] = listed("runs", "--reason", "running")
        assert "none yet: it is running Effect applied: send" in words(
            cli("show", live["run_id"]).stdout
        )
        assert cli("cancel", live["run_id"], "--by", "kim").returncode == 0
        assert process.wait(PATIENCE) == 130
        assert b"Cancelled by kim" in process.stdout.read()


HOST = """
import anyio, agents
from checkrein import Runtime
from checkrein_adapters.sqlite import SQLiteStore

async def main():
    async with Runtime(store=SQLiteStore("runs.db"), lease=1) as runtime:
        await runtime.start(agents.writes, "Go", run_id="writes")
        await runtime.run(agents.durable, "Go", run_id="durable")

anyio.run(main)
"""


@pytest.mark.long
def test_the_runs_of_a_killed_host_are_recovered_and_settled(monkeypatch):
    monkeypatch.setenv("CHECKREIN_STORE", "runs.db")
    with running(sys.executable, "-c", HOST) as process:
        assert any(b"<running>" in line for line in process.stderr)
    while not all(record["orphaned"] for record in listed("runs")):
        time.sleep(0.2)
    Path("go").touch()
    done = cli("recover")
    assert "Outcome effect_unknown" in words(done.stdout)
    assert "still orphaned" in done.stderr
    call_id = re.search(r"(call_\S+)", done.stdout)[1]
    done = cli("recover", "agents:durable")
    assert (done.returncode, done.stderr.replace("<running>\n", "")) == (0, "")
    assert "Run durable Outcome completed" in words(done.stdout)
    done = cli("settle", "writes", call_id, "not-applied", "--by", "kim")
    assert (done.returncode, "failed: slow_write" in done.stdout) == (0, True)
    assert cli("settle", "writes", call_id, "applied").returncode == 3
    assert re.search("recovered .* not applied, says kim", words(cli("show", "writes").stdout))
    assert [report["ended"] for report in listed("budgets")] == [1, 1]


# --- The ledger ---


@pytest.mark.long
def test_verify_finds_an_edit_and_an_older_copy(monkeypatch):
    monkeypatch.setenv("CHECKREIN_LEDGER_KEY", "a key that only the tests know of")
    run("completed")
    with closing(sqlite3.connect(DEFAULT)) as source, closing(sqlite3.connect("old.db")) as copy:
        source.backup(copy)
    run("completed")
    head = cli("verify").stdout.strip()
    assert cli("verify", "--head", head).returncode == 0
    assert cli("verify", "--head", "").returncode == 2
    assert cli("verify", "--head", head, "--store", "old.db").returncode == 4
    Path("old.db").write_bytes(Path("old.db").read_bytes().replace(b"a reading", b"a forgery"))
    done = cli("verify", "--store", "old.db")
    assert (done.returncode, done.stdout) == (4, "")
    assert "Problem" in done.stderr
    monkeypatch.setenv("CHECKREIN_LEDGER_KEY", "another key, which is the wrong one")
    assert cli("verify").returncode != 0


@pytest.mark.long
def test_prune_needs_an_age_and_spares_paused_runs():
    fill((Agent("talks", model=ScriptedModel(["Hello"])), "Go"))
    run_id, _ = pause("pays")
    assert cli("prune").returncode == 2
    assert "Pruned 0 runs" in cli("prune", "--older-than", "1d").stdout
    assert "Pruned 1 run " in cli("prune", "--older-than", "0s").stdout
    assert [record["run_id"] for record in listed("runs")] == [run_id]
    assert cli("verify").returncode == 0


# --- Budgets ---


def test_budgets_suggests_one_that_the_same_runs_fit():
    def play(request):
        wanted = int(next(m.content for m in request.messages if m.content.isdigit()))
        return call("read", number=request.turn) if request.turn <= wanted else "Done."

    def reader(**options):
        return Agent("reader", model=ScriptedModel(play), tools=[read], **options)

    agent = reader(budget=Budget(turns=8), observe=Budget(tool_calls=2))
    rare = Agent("rare", model=ScriptedModel(["Hello"]))
    fill(*[(agent, "1")] * 30, *[(agent, "3")] * 6, *[(agent, "99")] * 4, (rare, "Go"))
    few, many = listed("budgets")
    assert (few["agent"], few["suggested"]) == ("rare", None)
    assert many["usage"]["turns"] == {"p50": 2, "p90": 4, "p99": 4, "max": 4}
    assert sum(day["budget_exhausted"] for day in many["days"]) == 4
    assert many["observed"] == {"runs": 10, "completed": 6, "limits": {"tool_calls": 10}}
    shown = cli("budgets").stdout
    assert "Too little data" in shown
    assert "would have stopped 10 runs (25.0%)" in words(shown)
    assert max(map(len, shown.splitlines())) <= 80
    budget = eval(re.search(r"Budget\(.*\)", shown)[0])
    assert (budget.turns, budget.tool_calls, budget.cost) == (9, 6, None)
    assert budget == msgspec.convert(many["suggested"], Budget)
    assert fill((reader(budget=budget), "3"))[0].reason == "completed"


def test_percentiles_are_close_and_take_little_memory():
    spread = Spread()
    for amount in range(1, 100_001):
        spread.add(amount * 1.001)
    for percent in 50, 90, 99:
        assert 1 <= spread.percentile(percent) / (percent * 1001) <= 1.01
    assert len(spread._counts) < 5000
