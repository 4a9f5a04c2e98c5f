"""`checkrein load`, as a person runs it."""

import json
import os
import pty
import signal
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import psutil
import pytest
from typer.testing import CliRunner

from checkrein_adapters.cli._app import app
from checkrein_adapters.cli._errors import CommandError
from support.cli import COMMAND, PATIENCE, Terminal, cli, make_project, paid

QUICK = "--latency", "0", "--runs", "5"
OWN = """
from checkrein import Agent, hooks, tool
from checkrein.testing import ScriptedModel

def note(name):
    with open("called", "a") as file:
        file.write(name + " ")

@tool(effect=True)
def send(to: str) -> None:
    note("send")

def read(page: int) -> None:
    note("read")

agent = Agent("<b>&", model=ScriptedModel(["own"]), tools=[send, read])
strict = Agent("strict", model=agent.model, tools=[read], hooks=[hooks.deny("read")])
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    make_project(tmp_path, monkeypatch)
    Path("own.py").write_text(OWN)


def only_stage(done):
    assert done.returncode == 0, done.stderr
    results = json.loads(done.stdout)
    assert (results["format"], results["interrupted"]) == (1, False)
    (stage,) = results["stages"]
    return stage


@pytest.mark.parametrize("options", [(), ("--http", "--loop", "trio", "--store", "runs.db")])
@pytest.mark.long
def test_the_demo_needs_no_yes(options):
    done = cli("load", *QUICK, "--json", *options)
    assert only_stage(done)["stop_reasons"] == {"completed": 5}
    assert "Run latency" in done.stderr
    if options:
        assert len(cli("runs", "--json", "--store", "runs.db").stdout.splitlines()) == 6
    assert not Path("home").exists()  # the default store is left alone


@pytest.mark.long
def test_real_tools_need_a_yes_and_no_effect_is_guessed():
    refused = cli("load", "own:agent", *QUICK, answers="y\n")
    assert (refused.returncode, Path("called").exists()) == (3, False)
    assert "REAL TOOLS" in refused.stderr and "--yes" in refused.stderr
    done = cli("load", "own:agent", *QUICK, "--yes", "--chart", "chart.svg")
    assert (done.returncode, Path("called").read_text()) == (0, "read " * 6)
    assert "completed       5  100.0%" in done.stdout
    assert "Load test of <b>&" in ElementTree.parse("chart.svg").getroot().itertext()


def test_a_guess_that_does_not_suit_stops_at_the_trial_run():
    done = cli("load", "own:strict", *QUICK, "--yes")
    assert done.returncode == 1
    assert "policy_denied" in done.stderr and "--call" in done.stderr


def test_a_script_gives_arguments_and_the_rest_are_made_up():
    Path("script.json").write_text('[[{"tool": "pay", "arguments": {"to": "Ada"}}], "Paid."]')
    done = cli("load", "agents:pays", *QUICK, "--script", "script.json", "--approve", "--yes")
    assert (done.returncode, paid()) == (0, "Ada 1;" * 6)
    assert "pay (an effect)" in " ".join(done.stderr.split()) and "ALL APPROVED" in done.stderr


@pytest.mark.parametrize(("answer", "code", "calls"), [("y\n", 0, 6), ("\n", 3, 0)])
@pytest.mark.long(keep=1)
def test_a_terminal_is_asked(answer, code, calls):
    Path("called").touch()
    master, slave = pty.openpty()
    streams = dict.fromkeys(["stdin", "stdout", "stderr"], slave)
    with subprocess.Popen([COMMAND, "load", "own:agent", *QUICK], **streams) as process:
        os.close(slave)
        try:
            terminal = Terminal(process, master)
            terminal.expect("Go on?")
            terminal.type(answer)
            assert terminal.finish() == code
        finally:
            process.kill()
            os.close(master)
    assert Path("called").read_text() == "read " * calls


def test_a_real_model_needs_a_yes():
    if not (url := os.environ.get("CHECKREIN_TEST_MODEL_URL")):
        pytest.skip("CHECKREIN_TEST_MODEL_URL is not set")
    Path("plain.py").write_text(
        "from checkrein import Agent\n"
        "from checkrein_adapters.openai import OpenAIChat\n"
        "brief = {'temperature': 0, 'stop': ['.']}\n"
        f"model = OpenAIChat('any', base_url={url!r}, max_tokens=200, extra_body=brief)\n"
        "agent = Agent('plain', model=model)"
    )
    command = "load", "plain:agent", "--own-model", "--prompt", "Say yes.", "--runs", "1", "--json"
    refused = cli(*command)
    assert (refused.returncode, refused.stdout) == (3, "") and "REAL MODEL" in refused.stderr
    stage = only_stage(cli(*command, "--yes"))
    assert stage["started"] == 1 and stage["tokens"] > 0


@pytest.mark.long
def test_ctrl_c_still_reports_and_ends_the_server():
    command = [COMMAND, "load", "--http", "--latency", "0.01", "--rate", "20", "--seconds", "600"]
    master, slave = pty.openpty()
    with subprocess.Popen([*command, "--json"], stdout=subprocess.PIPE, stderr=slave) as process:
        os.close(slave)
        try:
            terminal = Terminal(process, master)
            terminal.expect(" live ")
            (server,) = psutil.Process(process.pid).children()
            process.send_signal(signal.SIGINT)
            assert terminal.finish() == 130
            results = json.loads(process.communicate(timeout=PATIENCE)[0])
        finally:
            process.kill()
            os.close(master)
    (stage,) = results["stages"]
    assert results["interrupted"] and "interrupted" in terminal.text
    assert stage["started"] == stage["unfinished"] + sum(stage["stop_reasons"].values()) > 0
    assert not psutil.wait_procs([server], PATIENCE)[1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--rate nan", "must be from"),
        ("--rate 5 --concurrency 5", "cannot go with"),
        ("--cancel 60 --fail 60", "more than 100"),
        ("--latency 2 --latency-p99 1", "below --latency"),
        ("--own-model --http", "for a simulated model"),
        ("--own-model --step-up", "pass --runs"),
        ("--call nothing", "no tool 'nothing'"),
        ("--call check_crews=[1]", "no JSON object"),
        ("--script absent.json", "No such file"),
        ("--script agents.py", "cannot be used"),
        ("--script /dev/zero", "larger than 1 MiB"),
        ("--chart absent/chart.svg", "cannot be written"),
        ("--base-url http://127.0.0.1", "needs --model"),
    ],
)
def test_bad_options_are_refused_before_anything_starts(options, message, monkeypatch):
    monkeypatch.syspath_prepend(".")  # so that the command's own change to the path is undone
    result = CliRunner().invoke(app, ["load", *options.split()])
    error = result.exception
    assert message in (str(error) if isinstance(error, CommandError) else result.output)
    assert (error.code if isinstance(error, CommandError) else result.exit_code) == 2


@pytest.mark.parametrize(
    "options", [("--limit-concurrency", "2"), ("--limit-rate", "12", "--http")], ids=" ".join
)
@pytest.mark.long(keep=1)
def test_the_simulated_model_can_have_a_rate_limit(options):
    timing = "--latency", "0.02", "--latency-p99", "0.02", "--runs", "8"
    done = cli("load", "own.py:agent", "--yes", "--json", *timing, *options)
    stage = only_stage(done)
    assert stage["stop_reasons"] == {"completed": 8}
    assert stage["model_refusals"] > 0 < stage["model_wait"]["count"]
    assert "Rate-limit wait" in done.stderr
