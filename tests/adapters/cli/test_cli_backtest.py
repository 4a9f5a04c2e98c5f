"""`checkrein backtest`, on real stores."""

import json
import runpy
from pathlib import Path

import anyio
import pytest

from checkrein import Approve, Runtime
from checkrein_adapters.sqlite import SQLiteStore
from support import history, release_1
from support.cli import cli, make_project, terminal, words
from support.databases import postgres_url, sql, store_address  # noqa: F401

SHOP = """
from dataclasses import replace
from checkrein import Agent, Budget, approvers, hooks, tool
from checkrein.testing import ScriptedModel, call

def note():
    with open("called", "a") as called:
        called.write(".")

async def read(page: int = 0) -> str:
    note()
    return "a page"

def refund(cents: int) -> str:
    note()
    return "refunded"

def script(request):
    note()
    kind, number = request.messages[0].content.split()
    steps = {
        "read": [call("read", page=page) for page in range(int(number))],
        "ask": [call("clerk", task=f"read {number}")],
    }.get(kind, [call(kind, cents=int(number))])
    return [*steps, "Done."][request.turn - 1]

def tools(turns=25, approval=False, gated=True):
    clerk = Agent("clerk", model=ScriptedModel(script), tools=[read], budget=Budget(turns))
    wire = tool(refund, name="wire", effect=True, approval=gated)
    return [read, tool(refund, effect=True, approval=approval), wire, clerk.as_tool()]

@hooks.before_tool
def cap(call, ctx):
    print("judging")
    if call.arguments.get("cents", 0) > ctx.deps["most"]:
        return hooks.Deny("too much\\x1b[2J", stop=call.arguments["cents"] > 600)

limits = {"most": 500}
shop = Agent("shop", model=ScriptedModel(script), tools=tools(), hooks=[hooks.deny("steal")])
strict = replace(
    shop,
    tools=tools(2, lambda arguments: arguments["cents"] > 100),
    hooks=[cap, *shop.hooks],
    budget=Budget(turns=6),
    approvers=[approvers.role("chief")],
    instructions="Take care.",
)
loose = replace(shop, tools=tools(gated=False), hooks=[])
broken = replace(shop, hooks=[cap, *shop.hooks])
"""
PROMPTS = "refund 50", "refund 200", "refund 550", "refund 900", "read 6", "ask 2", "steal 1"


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    make_project(tmp_path, monkeypatch)
    monkeypatch.setenv("CHECKREIN_STORE", "runs.db")


@pytest.fixture
def shop():
    async def main():
        agent = runpy.run_path("agents.py")["shop"]
        async with Runtime(store=SQLiteStore("runs.db")) as runtime:
            for prompt in (*PROMPTS, "wire 1", "wire 2"):
                await runtime.run(agent, prompt, run_id=prompt, reference="T-17")
            (pending,) = (await runtime.outcome("wire 1")).pending
            await (await runtime.resume("wire 1", Approve(pending.id, by="sam"))).wait()

    Path("agents.py").write_text(SHOP)
    anyio.run(main)


def backtest(name, *options):
    done = cli("backtest", f"agents:{name}", "--json", *options)
    report = json.loads(done.stdout)
    cases = {case["run_id"]: (case["kind"], case["cause"]) for case in report["cases"]}
    return done.returncode, cases, report


def test_it_says_what_would_change_and_touches_nothing(shop):
    before = [Path(name).read_bytes() for name in ("runs.db", "called")]
    code, cases, report = backtest("shop", "--since", "7d")
    assert (code, cases, report["version"], report["counts"]["unchanged"]) == (0, {}, 1, 9)

    code, cases, report = backtest("strict", "--deps", "agents:limits")
    assert (code, cases) == (
        5,
        {
            "refund 200": ("asked", "refund"),
            "refund 550": ("denied", "refund, by cap"),
            "refund 900": ("denied", "refund, by cap"),
            "read 6": ("cut_short", "turns"),
            "ask 2": ("cut_short", "turns, in clerk"),
            "wire 1": ("asked", "wire, since its approver is now refused"),
        },
    )
    ((digest, counts),) = report["by_digest"].items()
    assert (digest == report["agent_digest"], counts) == (False, report["counts"])

    assert backtest("loose")[:2] == (
        0,
        {
            "steal 1": ("diverged", "it had stopped as policy_denied"),
            "wire 1": ("unasked", "wire"),
            "wire 2": ("diverged", "it had stopped as awaiting_approval"),
        },
    )
    assert [Path(name).read_bytes() for name in ("runs.db", "called")] == before


def test_a_person_gets_a_progress_bar_and_examples(shop):
    with terminal("strict", "--deps", "agents:limits", "--examples", "1", command="backtest") as s:
        assert s.finish() == 5
    report = words(s.text)
    assert "9/9" in report
    assert "Denied 2 22.2% Asked about 2 22.2% Cut short 2 22.2% Unchanged 3 33.3%" in report
    assert "Changes to quotas, previews and spend limits are not tested." in report
    assert "Denied: refund, by cap (2 runs) refund 900 (" in report
    assert "was completed too much\\x1b[2J Asked about" in report


@pytest.mark.long
def test_what_cannot_be_replayed_is_named_and_fails_the_check(shop):
    code, cases, report = backtest("broken")
    assert (code, cases["refund 50"]) == (1, ("not_replayed", "the hook cap failed"))
    assert "TypeError" in report["cases"][0]["detail"]

    sql("runs.db", "UPDATE checkrein_runs SET status = 'running' WHERE run_id = 'wire 2'")
    assert backtest("shop")[:2] == (0, {"wire 2": ("not_replayed", "it is still running")})
    sql("runs.db", "UPDATE checkrein_ledger SET body = CAST('{' AS BLOB) WHERE run_id = 'ask 2'")
    code, cases, _ = backtest("shop")
    assert (code, cases["ask 2"]) == (1, ("not_replayed", "its events cannot be read"))

    done = cli("backtest", "agents:shop", "--until", "1d")
    assert (done.returncode, "nothing was tested" in done.stdout) == (0, True)


@pytest.mark.long
def test_a_store_of_release_1_is_replayed_and_not_migrated(store_address, monkeypatch):  # noqa: F811
    release_1.restore(store_address)
    monkeypatch.setenv("CHECKREIN_STORE", str(store_address))
    monkeypatch.setenv("CHECKREIN_LEDGER_KEY", history.KEY)
    Path("agents.py").write_text(
        "from dataclasses import replace\nfrom checkrein import hooks\n"
        "from support.history import build\nplain, _, parent = build(None)\n"
        "reader = replace(plain, hooks=[*plain.hooks, hooks.read_only()])"
    )
    code, cases, report = backtest("plain")
    assert (code, list(cases), report["by_digest"][""]["unchanged"]) == (0, ["orphan"], 3)
    assert backtest("parent")[2]["counts"]["unchanged"] == 1
    assert backtest("reader")[2]["counts"]["denied"] == 3
    assert sql(store_address, "SELECT version FROM checkrein_meta") == [(1,)]
