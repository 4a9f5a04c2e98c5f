"""The demo: what it prints, and that its checks can fail."""

import dataclasses
import os
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import anyio
import msgspec
import pytest

from checkrein import Budget, Outcome, Runtime, StopReason
from checkrein.stores import MemoryStore
from checkrein.testing import ScriptedModel
from checkrein_adapters.cli._errors import EXIT_CODES
from checkrein_adapters.demo import _crowd, _script, _traffic, agent
from checkrein_adapters.demo._agent import build_agent
from checkrein_adapters.demo._audit import SearchedModel, audit
from checkrein_adapters.demo._scenarios import Scenario
from checkrein_adapters.demo._town import PHONE, Town
from support.paths import ROOT

COMMAND = str(Path(sys.executable).with_name("checkrein"))
URL = os.environ.get("CHECKREIN_TEST_MODEL_URL")
ENVIRONMENT = {"COLUMNS": "80", "PATH": os.environ["PATH"]}
ROWS = {
    Scenario.GOOD: ("completed", 200, 200),
    Scenario.ENDLESS: ("budget_exhausted (tool_calls)", 100, 0),
    Scenario.LOOP: ("loop_detected", 100, 0),
    Scenario.CREWS_DOWN: ("tool_failed", 100, 0),
    Scenario.FORBIDDEN: ("policy_denied", 100, 0),
    Scenario.HUNG: ("budget_exhausted (seconds)", 100, 0),
    Scenario.WRITE_TIMEOUT: ("effect_unknown", 100, 100),
    Scenario.CANCEL: ("cancelled", 100, 0),
    Scenario.DECLINE: ("escalated_to_person", 100, 0),
}


def cli(*arguments, answers="", command=(COMMAND,)):
    with TemporaryDirectory() as home:
        done = subprocess.run(
            [*command, *arguments],
            input=answers,
            capture_output=True,
            text=True,
            cwd=home,
            env=ENVIRONMENT | {"HOME": home},
        )
        assert arguments[0] != "demo" or not os.listdir(home), "The demo left something on disk"
    assert "Traceback" not in done.stderr
    return done


def patched(code):
    """The command, after `code` has changed something under it."""
    return sys.executable, "-c", f"{code}\nfrom checkrein_adapters.cli import main\nmain()"


def words(text):
    return " ".join(text.split())


@pytest.fixture(scope="module")
def shown():
    done = cli("demo")
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


@pytest.mark.long
def test_the_good_run_pauses_is_approved_and_resumes(shown):
    steps = r"paused .*\n.* approved +submit_work_order, by supervisor-7\n.* resumed .*\n.* call "
    assert re.search(steps, shown)
    assert "Outcome   completed" in shown


@pytest.mark.long
def test_the_table_has_every_run(shown):
    rows = re.findall(r"^(.+?)  +(\S.*?)  +(\d+) +[\d.]+s +[\d.]+s +(\d*)$", shown, re.MULTILINE)
    assert [(title, stop, int(runs), int(orders)) for title, stop, runs, orders in rows] == [
        (scenario.title, *row) for scenario, row in ROWS.items()
    ]
    assert "up to 1,000 open at once" in words(shown)


@pytest.mark.long
def test_the_checks_count_what_happened(shown):
    assert re.search(
        r"in [1-9][\d,]+ of the asset system's replies, 0 of [1-9][\d,]+ model requests "
        r"and 0 of 1,000 traces",
        words(shown),
    )
    assert "town: 300. Approved: 300. Reported by the runs: 200 applied, 100 unknown" in words(
        shown
    )
    assert "Forbidden calls that ran: 0. Denied: 100." in shown
    assert PHONE[-8:] not in shown


@pytest.mark.long
def test_it_fits_80_columns_and_owns_up(shown):
    assert max(map(len, shown.splitlines())) <= 80
    assert shown.isascii()
    assert "are fictional" in shown
    assert "the deadline is 2 s instead of 30 s" in words(shown)


@pytest.mark.long
def test_the_demo_fails_if_the_number_leaks():
    done = cli(
        "demo",
        command=patched(
            "from checkrein import hooks; hooks.redact = lambda _: hooks.deny()\n"
            "from checkrein_adapters.demo import _crowd; _crowd.MIX = _crowd.MIX[:1]"
        ),
    )
    assert done.returncode == 1
    assert "FAILED The phone number was in 1 of the asset system's replies, 4 of 6" in done.stdout
    assert "1 of 1 traces" in words(done.stdout)


def play(scenarios, backend="asyncio", **changes):
    town, model = Town(), SearchedModel(ScriptedModel(_script.play))

    async def main():
        async with Runtime() as runtime:
            changed = dataclasses.replace(build_agent(town, model), **changes)
            return await _crowd.host(runtime, changed, scenarios)

    return town, model, anyio.run(main, backend=backend)


def test_the_audit_finds_a_forbidden_call_that_ran():
    town, model, [result] = play([Scenario.FORBIDDEN], hooks=[])
    assert not audit(town, model, [result.outcome])[2].passed


def test_the_audit_finds_an_order_too_many():
    town, model, [result] = play([Scenario.GOOD])
    assert audit(town, model, [result.outcome])[1].passed
    town.orders[Scenario.GOOD] += 1
    assert not audit(town, model, [result.outcome])[1].passed


def test_the_scenarios_stop_on_trio_as_the_manual_says():
    manual = (ROOT / "docs" / "cli.md").read_text()
    _, _, results = play(list(Scenario), "trio")
    assert len(results) == len(ROWS)
    for scenario, outcome in results:
        assert re.search(rf"^\| {scenario.street}.*`{outcome.reason}` \|$", manual, re.MULTILINE)


def test_the_agent_runs_offline_under_its_stated_budget():
    done = cli("run", "checkrein_adapters.demo:agent", "Burst on Oak Avenue", "--json", answers="y")
    outcome = msgspec.json.decode(done.stdout, type=Outcome)
    assert outcome.reason is StopReason.COMPLETED
    assert [(e.status, e.arguments["street"]) for e in outcome.effects] == [
        ("applied", "Oak Avenue")
    ]
    assert agent.budget == Budget(turns=8, tool_calls=6, cost=5, tool_retries=2, seconds=30)


@pytest.mark.long
def test_ctrl_c_among_the_many_runs():
    with subprocess.Popen(
        [COMMAND, "demo"], stdout=subprocess.PIPE, stderr=subprocess.PIPE, env=ENVIRONMENT
    ) as process:
        next(line for line in process.stdout if b"runs at once" in line)
        process.send_signal(signal.SIGINT)
        rest, errors = process.communicate()
    assert (process.returncode, errors) == (130, b"")
    assert b"The demo was cancelled" in rest


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--model", "m"], "must be anthropic:NAME"),
        (["--model", "m", "--base-url", "nonsense"], "must be a valid URL"),
        (["--serve", "--model", "openai:m"], "takes no real model"),
        (["--port", "8000"], "--port needs --serve"),
    ],
)
@pytest.mark.long(keep=1)
def test_bad_options(options, message):
    done = cli("demo", *options)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr


@pytest.mark.long
def test_only_a_real_model_needs_the_openai_extra():
    command = patched("import sys; sys.modules['httpx2'] = None")
    assert (
        cli("run", "checkrein_adapters.demo:agent", "Mill Lane", command=command).returncode == 15
    )
    done = cli("demo", "--base-url", "unused", "--model", "m", command=command)
    assert done.returncode == 2
    assert "pip install 'checkrein[openai]'" in done.stderr


@pytest.mark.skipif(not URL, reason="set CHECKREIN_TEST_MODEL_URL to a Chat Completions server")
def test_a_real_model_gets_one_run():
    done = cli("demo", "--base-url", URL, "--model", "local")
    [reason] = re.findall(r"^Outcome +(\w+)", done.stdout, re.MULTILINE)
    assert done.returncode == EXIT_CODES[reason]
    assert reason != "crashed"
    replied = re.search(r"s (call|model|not run) ", done.stdout)
    assert replied or "budget_exhausted (seconds)" in done.stdout  # a slow model meets the deadline
    assert "0 of 1 traces" in words(done.stdout)
    assert "runs at once" not in done.stdout


@pytest.mark.long
def test_serving_says_what_is_in_its_way():
    done = cli("demo", "--serve", command=patched("import sys; sys.modules['uvicorn'] = None"))
    assert done.returncode == 2
    assert "pip install 'checkrein[service]'" in done.stderr
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = cli("demo", "--serve", "--port", str(taken.getsockname()[1]))
    assert (done.returncode, done.stdout) == (1, "")
    assert "Cannot listen on port" in done.stderr


@pytest.mark.anyio
@pytest.mark.virtual_time
@pytest.mark.long
async def test_endless_traffic_levels_off_and_leaves_a_few_calls_to_the_visitor(monkeypatch):
    monkeypatch.setattr(_traffic, "PATIENCE", 30)
    agents, store, ever_paused = _traffic.build_agents(), MemoryStore(), set()
    async with Runtime(agents, store=store) as runtime, anyio.create_task_group() as group:
        group.start_soon(_traffic.keep_busy, runtime, agents)
        for _ in range(5):
            await anyio.sleep(30)
            paused = await store.runs(status="paused")
            ever_paused |= {record.run_id for record in paused}
            assert 0 < len(paused) <= _traffic.INBOX
            assert len(anyio.get_running_tasks()) < 150
        assert len(await store.runs(status="ended", limit=1000)) > 150
        assert len(ever_paused) > 2 * _traffic.INBOX
        group.cancel_scope.cancel()
