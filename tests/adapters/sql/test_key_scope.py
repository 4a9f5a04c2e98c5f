"""Business keys within an owner, and across a change of scope, on each store."""

import json
import shutil
import time

import pytest
from msgspec.structs import replace

from checkrein import Agent, Runtime, tool
from checkrein.stores import MemoryStore
from checkrein.testing import ScriptedModel, call
from support import history, probe
from support.databases import open_store, postgres_url  # noqa: F401
from support.paths import TESTS

pytestmark = pytest.mark.anyio


@pytest.fixture(params=["memory", "sqlite", "postgres"])
def store(request, tmp_path):
    if request.param == "postgres":
        return open_store(request.getfixturevalue("postgres_url"))
    return MemoryStore(keep=4) if request.param == "memory" else open_store(tmp_path / "runs.db")


async def pays(runtime, scope, owner, *, name="pay", order="A-1", run_id=None, raises=None):
    """Whether the tool ran. A sub-agent calls it."""
    ran = []

    @tool(name=name, effect=True, key=lambda arguments: arguments["order"], key_scope=scope)
    async def pay(order: str) -> str:
        ran.append(order)
        if raises:
            raise raises
        return "paid"

    child = Agent("child", model=ScriptedModel([call(name, order=order), "done"]), tools=[pay])
    script = ScriptedModel([call("child", task="go"), "done"])
    agent = Agent("top", model=script, tools=[child.as_tool()])
    outcome = await runtime.run(agent, "go", owner=owner, run_id=run_id)
    assert outcome.reason in ("completed", "effect_unknown"), outcome.detail
    return bool(ran)


async def forget(runtime):
    if not isinstance(runtime.store, MemoryStore):
        return await runtime.store.prune(time.time() + 10)
    for _ in range(4):
        await runtime.run(Agent("filler", model=ScriptedModel(["done"])), "go")
    return None


async def test_each_owner_has_its_own_keys_also_after_pruning(store):
    async with Runtime(store=store) as runtime:
        owners = "ann", "bob", None
        assert [await pays(runtime, "owner", o) for o in owners * 2] == [True] * 3 + [False] * 3
        await forget(runtime)
        assert [await pays(runtime, "owner", o) for o in ("ann", "cat")] == [False, True]


@pytest.mark.parametrize("raises", [None, OSError()], ids=["applied", "unknown"])
@pytest.mark.parametrize(("old", "new"), [("store", "owner"), ("owner", "store")])
async def test_after_a_switch_an_entry_counts_for_its_owner_only(store, old, new, raises):
    async with Runtime(store=store) as runtime:
        assert await pays(runtime, old, "ann", raises=raises)
        assert [await pays(runtime, new, o) for o in ("ann", "bob", "bob")] == [False, True, False]


async def test_a_store_wide_entry_whose_run_is_gone_counts_for_everybody(store):
    async with Runtime(store=store) as runtime:
        assert await pays(runtime, "store", "ann", run_id="r")
        await forget(runtime)
        assert await pays(runtime, "owner", "bob", order="other", run_id="r")
        assert [await pays(runtime, "owner", o) for o in ("ann", "bob")] == [False, False]


async def test_an_entry_of_release_1_counts(tmp_path):
    shutil.copy(TESTS / "fixtures" / "sqlite-1.db", tmp_path / "runs.db")
    store = open_store(tmp_path / "runs.db", key=history.KEY)
    async with Runtime(store=store) as runtime:
        ((owner, entry), *_) = [
            (run.owner, entry)
            for run in await store.runs()
            for entry in await store.effects(run.run_id)
            if entry.shared and entry.status == "applied"
        ]
        same = {"name": entry.tool, "order": json.loads(entry.arguments)["order"]}
        assert [await pays(runtime, "owner", o, **same) for o in (owner, "new")] == [False, True]


async def test_a_store_that_knows_no_twins_serves_only_store_wide_keys():
    class Old(MemoryStore):
        async def write(self, writes):
            return await super().write([replace(write, twin=None) for write in writes])

    pay = probe("pay", effect=True, key=str, key_scope="owner")
    async with Runtime(store=Old()) as runtime:
        assert [await pays(runtime, "store", o) for o in ("ann", "bob")] == [True, False]
        agent = Agent("payer", model=ScriptedModel([call("pay")]), tools=[pay])
        outcome = await runtime.run(agent, "go")
        assert [entry.status for entry in await runtime.store.effects(outcome.run_id)] == ["failed"]
    assert (outcome.reason, pay.began, "Write.twin" in outcome.detail) == ("crashed", [], True)


@pytest.mark.parametrize("options", [{"key_scope": "owner"}, {"key": str, "key_scope": "tenant"}])
def test_a_scope_needs_a_key_and_a_known_name(options):
    with pytest.raises(ValueError, match="key_scope"):
        probe("pay", effect=True, **options)
