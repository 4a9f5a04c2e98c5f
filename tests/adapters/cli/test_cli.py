"""The installed command, run as a user runs it."""

import getpass
import json
import os
import re
import signal
import subprocess
from importlib.metadata import version
from pathlib import Path

import msgspec
import pytest

from checkrein import Outcome, StopReason, events
from checkrein_adapters.cli._errors import EXIT_CODES
from support.cli import (
    COMMAND,
    HOSTILE,
    PATIENCE,
    cli,
    decisions,
    make_project,
    outcome_of,
    paid,
    run,
    terminal,
)
from support.paths import ROOT

MANUAL = (ROOT / "docs" / "cli.md").read_text()


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    make_project(tmp_path, monkeypatch)


# --- Exit codes ---


def test_the_manual_lists_the_exit_codes():
    rows = re.findall(r"^\| (\d+) \| `(\w+)` \|$", MANUAL, re.MULTILINE)
    assert {reason: int(code) for code, reason in rows} == EXIT_CODES
    assert set(EXIT_CODES) == set(StopReason)
    assert len(set(EXIT_CODES.values()) - {1, 2, 3, 4}) == len(StopReason)


@pytest.mark.parametrize("reason", [r for r in StopReason if r is not StopReason.CANCELLED])
@pytest.mark.long(keep=2)
def test_each_stop_reason_has_its_exit_code(reason):
    done = run(reason, "--json", answers="n\n" if reason == "escalated_to_person" else "")
    assert (outcome_of(done).reason, done.returncode) == (reason, EXIT_CODES[reason])
    assert f"Outcome   {reason}" in done.stderr


def test_version():
    done = cli("--version")
    assert (done.returncode, done.stdout) == (0, f"checkrein {version('checkrein')}\n")


@pytest.mark.parametrize(
    "arguments", [[], ["walk"], ["run", "agents:pays"], ["run", "agents:pays", "Go", "--by", " "]]
)
def test_usage_errors(arguments):
    done = cli(*arguments)
    assert done.returncode == 2
    assert done.stderr


def test_reasoning_and_progress_are_shown_as_text():
    entries = re.findall(r"^ *[\d.]+s (\w+) +(.*)$", shown := run("ponders").stdout, re.MULTILINE)
    entries = [entry for entry in entries if entry[0] not in ("start", "notice", "stalled")]
    labels = [label for label, _ in entries]
    assert labels == ["thinking", "call", "progress", "result", "thinking", "model"]
    assert entries[0][1].endswith(" index.") and entries[2][1].startswith("half way")
    assert entries[-1][1] == "Done." and "\x1b" not in shown


def test_files_go_with_the_prompt():
    Path("a.pdf").write_bytes(b"%PDF-1.7")
    Path("b.gif").write_bytes(b"GIF89a...")
    done = run("lists_files", "--json", "--document", "a.pdf", "--image", "b.gif")
    assert outcome_of(done).output == "(<Document 'a.pdf', 8 bytes>,) (<Image image/gif, 9 bytes>,)"
    for name, why in ("b.gif", "not a PDF"), ("c.pdf", "No such file"):
        done = run("lists_files", "--document", name)
        assert done.returncode == 2 and f"{name}: " in done.stderr and why in done.stderr


def test_the_manuals_example():
    Path("valves.py").write_text(re.search(r"```python\n(.*?)```", MANUAL, re.DOTALL)[1])
    done = cli("run", "valves:agent", "Stop the leak", answers='e {"valve": "V-8"}\ny\n')
    assert done.returncode == 0
    assert "V-8 is closed" in done.stdout


# --- Targets ---


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("agents", "must be module:agent or file.py:agent"),
        ("nowhere.deep:agent", "No module 'nowhere.deep'"),
        ("nowhere.py:agent", "There is no file nowhere.py"),
        ("some/where:agent", "neither a module's name nor a path"),
        ("agents:missing", "has no 'missing'. Its agents: completed, "),
        ("agents:make", "of type function, not a checkrein.Agent"),
    ],
)
@pytest.mark.long(keep=4)
def test_a_bad_target_is_explained(target, message):
    done = cli("run", target, "Go", "--json")
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("import absent", "No module named 'absent'"),
        ("key = 'sk-secret'; 1 / 0", "ZeroDivisionError"),
        ("key = 'sk-secret' oops", "SyntaxError"),
        ("raise SystemExit(0)", "SystemExit"),
    ],
)
def test_a_failing_import_gives_its_place_but_no_source(source, message):
    Path("faulty.py").write_text(source)
    done = cli("run", "faulty:agent", "Go")
    assert done.returncode == 2
    assert message in done.stderr
    assert re.search(r"faulty\.py(:|, line )1", done.stderr)
    assert "sk-secret" not in done.stderr


@pytest.mark.parametrize("name", ["my-agents.py", "json.py", "v1.2.py"])
@pytest.mark.long(keep=2)
def test_a_file_is_loaded_whatever_its_name(name):
    Path("src").mkdir()
    Path("agents.py").rename("src/neighbour.py")
    Path("src", name).write_text("from neighbour import completed as agent")
    assert cli("run", f"src/{name}:agent", "Go").returncode == 0


def test_a_file_in_a_package_has_relative_imports_and_isolated_tools():
    Path("src/app").mkdir(parents=True)
    Path("src/app/__init__.py").touch()
    Path("src/app/main.py").write_text("from .parts import isolates")
    Path("agents.py").rename("src/app/parts.py")
    assert "result    from afar" in cli("run", "src/app/main.py:isolates", "Go").stdout


# --- Output ---


def test_the_timeline_shows_calls_results_and_text():
    done = run("completed")
    assert re.search(r"call +read {}\n.*result +a reading\n.*model +All is well\.\n", done.stdout)
    assert "\x1b" not in done.stdout
    assert done.stderr == ""


def test_verdicts_are_shown():
    assert re.search(r"verdict +Deny .*read", run("policy_denied").stdout)


def test_text_appears_while_the_model_is_still_writing():
    with terminal("stalls") as screen:
        screen.expect("Half a thoug")
        screen.type("\x03")
        assert screen.finish() == 130


def test_a_discarded_attempt_is_marked():
    shown = run("stumbles").stdout
    assert re.search(r"First try\n.*discarded .*connection lost\n.*model +Second try\n", shown)


def test_json_is_alone_on_stdout():
    Path("loud.py").write_text("print('from import')\nfrom agents import prints")
    done = cli("run", "loud:prints", "Go", "--json")
    assert outcome_of(done).output == "Done."
    for noise in "from import", "from print", "from a child":
        assert noise in done.stderr


def test_hostile_text_is_shown_and_does_nothing():
    with terminal("hostile") as screen:
        screen.expect("[n]o: ")
        screen.type("y\n")
        assert screen.finish() == 0
    shown = screen.text
    assert all(" " <= character <= "~" for character in shown.replace("\n", ""))
    assert r"result [red]x[/nope] :bomb: \x1b[2J" in " ".join(shown.split())
    assert r'|   "to": "[red]x[/nope] :bomb: \u001b[2J' in shown
    assert re.findall("^Outcome.*", shown, re.MULTILINE) == ["Outcome   completed"]
    assert paid() == f"{HOSTILE} 1;".replace("\r", "\n")


def test_json_keeps_hostile_text_exactly_but_harmless():
    done = run("hostile", "--json", answers="y\n")
    assert done.stdout.isascii()
    assert outcome_of(done).effects[0].arguments["to"] == HOSTILE


def test_text_that_the_terminal_cannot_encode_is_escaped(monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    done = cli("run", "agents:completed", b"caf\xc3\xa9 \xff")
    assert done.returncode == 0
    assert r"caf\xe9" in done.stdout


@pytest.mark.parametrize("options", [[], ["--json"]])
@pytest.mark.long(keep=1)
def test_a_closed_pipe_does_not_stop_the_run(options):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as closed:
        done = run("pays", *options, answers="y\n", stdout=closed)
    assert (done.returncode, paid()) == (0, "ana 5;")
    assert "Error" not in done.stderr


@pytest.mark.parametrize(("closed", "code"), [("<&-", 10), (">&-", 0), ("2>&-", 0)])
@pytest.mark.parametrize("option", ["", "--json"])
@pytest.mark.long
def test_a_standard_stream_may_be_closed(closed, code, option):
    line = f'exec "$0" run agents:pays Go {option} {closed}'
    done = subprocess.run(
        ["sh", "-c", line, COMMAND], input=b"y\n", capture_output=True, timeout=PATIENCE
    )
    assert (done.returncode, paid()) == (code, "" if code else "ana 5;")


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
@pytest.mark.long
def test_lost_output_is_not_a_success():
    with open("/dev/full", "wb") as full:
        done = run("completed", "--json", stdout=full)
    assert done.returncode == 1
    assert "The run is completed, but its output was lost" in done.stderr


@pytest.mark.long
def test_long_text_is_wrapped_and_complete():
    shown = run("talks_on").stdout
    assert max(map(len, shown.splitlines())) <= 80
    assert shown.split().count("word") == 3000


# --- Approvals ---


@pytest.mark.parametrize(("options", "name"), [([], getpass.getuser()), (["--by", "kim"], "kim")])
@pytest.mark.long(keep=1)
def test_a_yes_runs_the_call_and_names_who_gave_it(options, name):
    done = run("pays", "--json", *options, answers="Yes\r\n")
    assert (done.returncode, paid()) == (0, "ana 5;")
    assert [(d.by, d.approved, d.edited) for d in decisions(outcome_of(done))] == [
        (name, True, None)
    ]
    assert '| pay\n|   "to": "ana"\n|   "amount": 5\n' in done.stderr


def test_a_decline_has_its_reason():
    done = run("pays", "--json", "--by", "kim", answers="n too much\n")
    assert (outcome_of(done).detail, paid()) == ("kim declined pay: too much", "")


def test_each_call_of_a_batch_is_decided_and_one_is_edited():
    done = run("pays_twice", answers='y\ne\n{"amount": 1}\ny')
    assert (done.returncode, paid()) == (0, "ana 5;bob 1;")


@pytest.mark.parametrize(
    "answers",
    [
        "",
        "\ny\n",
        "yes if you must\ny\n",
        "e\n",
        'e {"amount": 1}\n',
        "e {amount: 1}\ny\n",
        "e [1]\ny\n",
        'e {"amount": "lots"}\ny\ny\n',
    ],
)
@pytest.mark.long(keep=3)
def test_without_a_clear_yes_the_run_stays_paused(answers):
    done = run("pays", answers=answers)
    assert (done.returncode, paid()) == (10, "")
    assert "The pause is kept" in " ".join(done.stderr.split())


def test_a_long_argument_is_shown_whole_and_look_alike_letters_are_spelled_out():
    question = run("long_winded").stderr.replace("\n|     ", "")
    value = "\u0430" + "x  " * 300 + "end"
    assert f'|   "to": "{value}"\n' in question
    assert f'in ASCII, "to": {json.dumps(value)}\n' in question


def test_at_a_terminal_mistakes_can_be_put_right():
    with terminal("pays") as screen:
        for answer, response in [
            ("", "Answer y, n"),
            ("e {oops", "Nothing was changed"),
            ('e {"amount": "lots"}', '"amount": "lots"'),
            ("y", "were not accepted"),
            ('e {"amount": 2}', '"amount": 2'),
            ("y", "Paid."),
        ]:
            screen.expect("[n]o: ")
            assert paid() == ""
            screen.type(answer + "\n")
            screen.expect(response)
        assert (screen.finish(), paid()) == (0, "ana 2;")


def test_a_yes_typed_before_the_question_is_no_answer():
    with terminal("writes_then_pays") as screen:
        screen.expect("<running>")
        screen.type("y\n")
        screen.expect("y\n")
        Path("go").touch()
        screen.expect("[n]o: ")
        screen.type("\x04")
        assert (screen.finish(), paid()) == (10, "")


# --- Signals ---


@pytest.mark.parametrize("hang", ["awaits", "blocks", "swallows", "leaves_a_thread"])
@pytest.mark.long(keep=1)
def test_ctrl_c_ends_a_run_whose_tool_hangs(hang):
    with terminal(f"tool_that_{hang}") as screen:
        screen.expect("<running>")
        screen.type("\x03")
        assert screen.finish() == 130
    assert "Outcome   cancelled" in screen.text
    assert "Effect    applied: send {}" in screen.text


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
@pytest.mark.long(keep=1)
def test_a_signal_at_the_question_gives_a_whole_outcome(number):
    before = signal.signal(signal.SIGHUP, signal.SIG_DFL)  # in case the tests run under nohup
    with (
        open("outcome.json", "wb") as file,
        terminal("pays_twice", "--json", "--by", "kim", stdout=file) as screen,
    ):
        signal.signal(signal.SIGHUP, before)
        screen.expect("[n]o: ")
        screen.process.send_signal(number)
        assert (screen.finish(), paid()) == (130, "")
    outcome = msgspec.json.decode(Path("outcome.json").read_bytes(), type=Outcome)
    assert outcome.detail == f"Cancelled by kim: {number.name}"
    assert isinstance(outcome.trace[0], events.RunStarted)
    assert outcome.trace[-1].reason is StopReason.CANCELLED
    asked = [call.id for message in outcome.messages for call in message.calls]
    assert len(asked) == 3
    assert [message.call_id for message in outcome.messages if message.role == "tool"] == asked


def test_one_ctrl_c_lets_an_effect_finish():
    with terminal("writes") as screen:
        screen.expect("<running>")
        screen.type("\x03")
        screen.expect("The effect in flight may finish")
        Path("go").touch()
        assert screen.finish() == 130
    assert "applied: slow_write" in screen.text


def test_a_second_ctrl_c_stops_waiting_for_the_effect():
    with terminal("writes") as screen:
        screen.expect("<running>")
        screen.type("\x03")
        screen.expect("The effect in flight may finish")
        screen.type("\x03")
        assert screen.finish() == 130
    assert "unknown: slow_write" in screen.text


@pytest.mark.long
def test_a_second_ctrl_c_breaks_into_a_tool_that_holds_the_loop():
    with terminal("tool_that_holds_the_loop") as screen:
        screen.expect("<running>")
        screen.type("\x03")
        with pytest.raises(subprocess.TimeoutExpired):
            screen.process.wait(1.5)
        screen.type("\x03")
        assert screen.finish() == 130
    assert "Outcome   cancelled" in screen.text
    assert "applied: send" in screen.text


def test_the_current_folder_hides_no_module_from_an_agent_in_a_file_elsewhere():
    Path("elsewhere").mkdir()
    Path("agents.py").rename("elsewhere/agents.py")
    Path("sqlite3.py").write_text("raise SystemExit(99)")
    assert cli("run", "elsewhere/agents.py:completed", "Go").returncode == 0
