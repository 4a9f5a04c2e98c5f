"""Sub-agents, compaction and typed outputs, as the command shows them."""

import json
import re
from pathlib import Path

import pytest

from support.cli import cli, make_project, paid, run

AGENTS = """
import datetime, pydantic

teller = make([call("pay", to="ana", amount=5), "Paid\\x1b[2J."], pay, name="teller")
branch = make([call("teller", task="Pay ana"), "It is paid."], teller.as_tool(), name="branch")
bank = make([call("branch", task="Settle up"), "Settled."], branch.as_tool(), name="bank")

class Visit(pydantic.BaseModel):
    day: datetime.date
    crew_size: int = pydantic.Field(alias="crewSize")

planner = make(['[{"day": "2027-01-04", "crewSize": 3}]'], output=list[Visit])

def page(number: int) -> str:
    return "x" * 3000

small = ScriptedModel([*(call("page", number=n) for n in range(8)), "Read."])
small.context_window = 4000
reader = Agent("reader", model=small, tools=[page])
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    make_project(tmp_path, monkeypatch)
    with Path("agents.py").open("a") as agents:
        agents.write(AGENTS)


def entries(text):
    return [" ".join(line.split()) for line in re.findall(r"^ *[\d.]+ ?s (.*)", text, re.M)]


@pytest.mark.long
def test_a_sub_agents_call_and_steps_carry_its_path():
    paused = run("bank")
    assert "| branch > teller > pay" in paused.stderr
    assert "Pending   branch > teller > pay {" in paused.stdout
    assert "| branch > teller > pay" in cli("pending").stdout
    waiting = json.loads(cli("pending", "--json").stdout)
    assert (waiting["path"], waiting["tool"]) == (["branch", "teller"], "pay")

    assert cli("approve", "agents:bank", waiting["run_id"], waiting["call_id"]).returncode == 0
    assert paid() == "ana 5;"
    shown = entries(cli("show", waiting["run_id"]).stdout)
    assert [entry for entry in shown if re.match(r"> (?!notice)", entry)] == [
        "> start branch: Settle up",
        '> call branch: teller {"task": "Pay ana"}',
        "> start branch > teller: Pay ana",
        '> effect branch > teller: pay {"to": "ana", "amount": 5}',
        "> result branch > teller: pay: paid",
        r"> model branch > teller: Paid\x1b[2J.",
        "> end branch > teller: completed",
        r"> result branch: teller: Paid\x1b[2J.",
        "> model branch: It is paid.",
        "> end branch: completed",
    ]


def test_a_typed_output_is_printed_as_json():
    done = run("planner", "--json")
    assert json.loads(done.stdout)["output"] == [{"day": "2027-01-04", "crewSize": 3}]


def test_compaction_is_shown():
    shown = entries(run("reader").stdout)
    assert any(re.match(r"compacted Cleared or cut \d+ tool result", entry) for entry in shown)
