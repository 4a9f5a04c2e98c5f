"""Whatever release 1 could store of a run opens whole and goes on. See goldens.py."""

import json
from collections import defaultdict

import msgspec
import pytest

from checkrein import Approve, Runtime, events, tool
from checkrein.stores import MemoryStore
from support import VIRTUAL, approve_all, checked, notices, of
from support.goldens import PHONE, PICTURE, build, load
from support.paths import TESTS

pytestmark = VIRTUAL
GOLDENS = json.loads((TESTS / "fixtures" / "goldens-1.json").read_text())

# The fields of release 1: `name`, `name:Struct` or `name=default`. Other defaults are all falsy.
# A stored outcome's `messages` and `pending` are left out, since they were always stored empty.
FIELDS = {
    "Stored": "version state:State outcome:Outcome redacts",
    "State": """run_id agent owner budget:Budget nonce started_at requester messages:Message
        task=[0,0] structured trace ending:Ending abandoned notes turns tool_calls tokens cost
        seconds estimated context_tokens calls_to warned exceeded exhausted turn attempt slips told
        calls_made batch:Call decisions:Decision nudges failures failed_in_batch declined
        effects:Effect applied:Applied recent nudged barred redacts instructions placeholders
        vault""",
    "Call": """id tool arguments problem fingerprint effect alone business_key approval:Approval
        questions edited counted reserved attempt=1 running status="not_run" error still_running
        child:Child result:Message""",
    "Approval": "id reason approved_by edit",
    "Child": """nonce budget:Budget usage:Usage checkpoint:Stored pending:PendingCall
        decisions:Decision journal:EffectRecord""",
    "Applied": "result told_in_turn",
    "Ending": "reason detail limit output",
    "Outcome": """run_id reason limit detail output usage:Usage effects:Effect abandoned trace
        persisted""",
    "Budget": "turns=25 tool_calls=100 tokens=1000000 cost tool_retries=2 seconds=600",
    "Usage": "turns tool_calls tokens cost seconds estimated",
    "Message": "role content calls:ToolCall call_id failed notice opaque images:Image",
    "ToolCall": "id tool arguments",
    "Image": "data",
    "Decision": "type call_id by roles arguments reason stop=true",
    "Effect": "tool status call_id arguments key",
    "PendingCall": "id tool arguments reason path",
    "EffectRecord": "key run_id call_id tool arguments status result shared",
}


def test_the_goldens_set_every_field_of_release_1():
    is_set = defaultdict(bool)

    def visit(struct, value):
        if isinstance(value, str):
            value = json.loads(value)
        if struct == "Applied" and "result" not in value:
            value = list(value.values())
        if isinstance(value, list):
            return [visit(struct, each) for each in value]
        for field in FIELDS[struct].split():
            name, _, default = field.partition("=")
            name, _, inner = name.partition(":")
            found = value.get(name)
            is_set[struct, name] |= (
                found not in (None, json.loads(default)) if default else bool(found)
            )
            if inner and found:
                visit(inner, found)
        assert {(struct, name) for name in value if value[name]} <= set(is_set)

    for golden in GOLDENS.values():
        visit("Stored", golden["data"])
        visit("EffectRecord", golden["journal"])
    assert {struct for struct, _ in is_set} == set(FIELDS)
    assert [field for field, found in is_set.items() if not found] == []


async def go_on(name, done, *deployed):
    """Resume or recover a golden, approving what it asks for up to its next stop."""
    golden = GOLDENS[name]
    store, run_id = await load(golden, MemoryStore()), golden["record"]["run_id"]
    done += golden["done"]
    async with Runtime([build(done, *deployed)[run_id]], store=store) as runtime:
        for run in await runtime.recover():
            await run.wait()
        outcome = await runtime.outcome(run_id)
        if golden["record"]["status"] == "paused":
            outcome = await approve_all(runtime, outcome, owner="ada")
    ledger = [event.decode() for event in await store.events(run_id)]
    assert ledger[: len(golden["events"])] == golden["events"]
    return outcome, store


ORDERS = ["ship 7", "refund 7"]
ENDS = {
    "wide": ("completed", [1], ["refund 7", "sms amy", "sms cy", f"sms {PHONE}"]),
    "nested": ("completed", "done", ["ship 7", "sms amy", "sms cy", "sms di"]),
    "spent": ("budget_exhausted", "Report", [*ORDERS, "sms ann"]),
    "spent-edited": ("budget_exhausted", "Report", [*ORDERS, "sms amy"]),
    "spent-ending": ("budget_exhausted", "Report", [*ORDERS, "sms amy"]),
    "spent-ended": ("budget_exhausted", "Report", [*ORDERS, "sms amy"]),
    "deep": ("completed", "done", ["ship 7", "wire"]),
    "deep-twice": ("completed", "done", ["ship 7", "wire"]),
    "slips": ("completed", "done", []),  # the lost turn is spent, and the script goes by turns
    "verifying": ("completed", "done", ["wire"]),
    "plain": ("crashed", None, ["ship 7", "wire"]),
    "plain-wiring": ("effect_unknown", None, ["ship 7", "wire"]),
    "orders": ("completed", "done", [*ORDERS, "sms ann"]),
    "nested-orders": ("completed", "done", [*ORDERS, "sms ann"]),
    "pays": ("completed", "done", ["pay ann 5"]),
    "pays-two": ("completed", "done", ["pay ann 5", "sms bob"]),
    "nested-pays": ("completed", "done", ["pay ann 5"]),
}


@pytest.mark.parametrize("name", GOLDENS)
async def test_a_golden_goes_on_to_its_outcome_and_repeats_nothing(name):
    outcome, _ = await go_on(name, done := [])
    assert (outcome.reason, outcome.output, done) == ENDS[name]
    listed = [effect.tool for effect in outcome.effects if effect.tool != "stick"]
    assert listed == [each.split()[0] for each in done]


async def test_what_a_paused_run_had_yet_to_tell_its_model_is_told():
    outcome, _ = await go_on("wide", [])
    assert [m.content for m in outcome.messages[:3]] == ["Hello", "Hi", "Go"]
    assert outcome.messages[2].images == (PICTURE,)
    assert [m.opaque for m in outcome.messages if m.opaque] == [{"thought": "t"}]
    assert "Be brief" in [m.content for m in outcome.messages]
    assert len(notices(outcome, "nudge")) == len(of(outcome, events.BudgetExceeded)) == 1
    assert outcome.abandoned == ["stick"]
    assert PHONE not in str(outcome)


def changes(old, new, path=""):
    """Where `new` lacks a value of `old`. It may have more fields, and its lists may go on."""
    if path.endswith("checkpoint") and old and new:
        old, new = json.loads(old), json.loads(new)
    if isinstance(old, dict) and isinstance(new, dict):
        for key, value in old.items():
            yield from changes(value, new.get(key, value and "missing"), f"{path}.{key}")
    elif isinstance(old, list) and isinstance(new, list) and len(new) >= len(old):
        for place, value in enumerate(old):
            yield from changes(value, new[place], f"{path}.{place}")
    elif old != new:
        yield path


@pytest.mark.parametrize(
    ("name", "decided"),
    [("wide", ".state.batch.7.approval.approved_by"), ("nested", ".state.batch.0.child.pending")],
)
async def test_a_partial_approval_stores_every_value_again(name, decided):
    store, done = await load(GOLDENS[name], MemoryStore()), GOLDENS[name]["done"][:]
    async with Runtime([build(done)[name]], store=store) as runtime:
        first, second = (await runtime.outcome(name)).pending
        run = await runtime.resume(name, Approve(first.id, by="sam"), owner="ada")
        paused = checked(await run.wait())
        assert (paused.pending, done) == ([second], GOLDENS[name]["done"])
    old, new = json.loads(GOLDENS[name]["data"]), json.loads((await store.load(name)).record.data)
    assert new["state"]["seconds"] >= old["state"]["seconds"]
    assert set(changes(old, new)) - {".state.seconds"} == {decided, ".state.ending.detail"}
    assert msgspec.to_builtins(await store.effects(name)) == GOLDENS[name]["journal"]
    async with Runtime([build(done)[name]], store=store) as runtime:
        outcome = await approve_all(runtime, paused, owner="ada")
    assert (outcome.reason, outcome.output, done) == ENDS[name]


@pytest.mark.parametrize("name", ["orders", "nested-orders"])
async def test_an_effect_stays_applied_when_its_tool_gains_an_optional_parameter(name):
    done = []

    async def again(order: str, note: str = "") -> None:
        done.append("again")

    ship = tool(again, name="ship", effect=True)
    refund = tool(again, name="refund", effect=True, key=lambda arguments: arguments["order"])
    outcome, _ = await go_on(name, done, ship, refund)
    assert (outcome.reason, outcome.output, done) == ENDS[name]


@pytest.mark.parametrize("name", ["pays", "pays-two", "nested-pays"])
async def test_a_changed_default_never_runs_under_the_old_approval(name):
    done = []

    @tool(effect=True, approval=True)
    async def pay(to: str, cents: int = 5000) -> None:
        done.append(f"pay {to} {cents}")

    again, store = await go_on(name, done, pay)
    assert (again.reason, done) == ("awaiting_approval", [])
    (question,) = again.pending
    assert "cents=5000" in question.reason
    async with Runtime([build(done, pay)[name]], store=store) as runtime:
        assert (await approve_all(runtime, again, owner="ada")).reason == "completed"
    assert done == ["pay ann 5000", *ENDS[name][2][1:]]
