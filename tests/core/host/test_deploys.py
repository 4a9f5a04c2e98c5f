"""A deploy changes nothing that was decided."""

import json
from dataclasses import dataclass
from decimal import Decimal

import pytest
from msgspec.structs import replace

from checkrein import Approve, Context, Decline, Runtime, Tool, tool
from checkrein.stores import MemoryStore, Write
from checkrein.testing import call
from support import VIRTUAL, approve_all, make, probe

pytestmark = VIRTUAL


def version(parameters, done, *, name="send", **options):
    """A tool with these parameters, which lists the values of each call in `done`."""
    names = {"done": done, "Decimal": Decimal, "Context": Context, **options.pop("types", {})}
    exec(f"async def {name}({parameters}):\n done.append(dict(locals()))\n return 'sent'", names)
    return tool(names[name], **options)


async def pause(store, agent, *, as_release_1=False):
    async with Runtime(store=store) as runtime:
        paused = await runtime.run(agent, "Go")
    if as_release_1:
        stored = await store.load(paused.run_id)
        data = json.loads(stored.record.data)
        del data["state"]["agent_id"]
        for each in data["state"]["batch"]:
            del each["known_as"], each["approval"]["defaults"]
        record = replace(stored.record, revision=99, data=json.dumps(data).encode())
        assert (await store.write([Write(record.run_id, stored.host, 1, record)]))[0].accepted
    return paused


ORDER = {"order": 7}
CHANGES = [
    ("order: int", ORDER, "order: int, note: str = ''", ORDER, 1),
    ("order: int", ORDER, "order: int, note: str = ''", {"order": 7, "note": ""}, 1),
    ("order: int", ORDER, "order: int, note: str = ''", {"order": 8}, 2),
    ("order: int", ORDER, "order: int, by: str", {"order": 7, "by": "post"}, 1),
    ("order: int, n: int = 1", ORDER, "order: int, n: int = 2", ORDER, 1),
    ("order: int, n: int = 1", ORDER, "order: int, n: int = 2", {"order": 7, "n": 1}, 1),
    ("order: int, n: int = 1", ORDER, "order: int, n: int = 1", {"order": 7, "n": 2}, 2),
    ("order: int, n: int = 1", ORDER, "order: int", ORDER, 1),
    ("order: int, n: int", {"order": 7, "n": 1}, "order: int", ORDER, 1),
    ("order: int, n: int", {"order": 7, "n": 1}, "order: int", {"order": 8}, 2),
    ("order: int", ORDER, "number: int", {"number": 7}, 1),
    ("order: int", ORDER, "number: int", {"number": 8}, 2),
    ("order: int", ORDER, "order: str", {"order": "7"}, 1),
    ("order: int", ORDER, "order: Decimal", ORDER, 1),
]


@pytest.mark.parametrize("as_release_1", [False, True])
@pytest.mark.parametrize(("before", "first", "after", "second", "times"), CHANGES)
async def test_an_effect_stays_applied_when_its_signature_changes(
    before, first, after, second, times, as_release_1
):
    store, done, gate = MemoryStore(), [], probe("gate", approval=True)
    script = [call("send", **first), call("gate"), call("send", **second), "done"]
    old, new = (make(script, version(each, done, effect=True), gate) for each in (before, after))
    paused = await pause(store, old, as_release_1=as_release_1)
    async with Runtime([new], store=store) as runtime:
        assert (await approve_all(runtime, paused)).reason == "completed"
    assert len(done) == times


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({}, {"key": lambda arguments: "k"}),
        ({"key": lambda arguments: "k"}, {}),
        ({"key": lambda arguments: "k"}, {"key": lambda arguments: "other"}),
        ({"repeat": "allowed"}, {}),
        ({"repeat": "safe"}, {}),
    ],
)
async def test_an_effect_stays_applied_when_its_options_change(before, after):
    store, done, gate = MemoryStore(), [], probe("gate", approval=True)
    script = [call("send", order=7), call("gate"), call("send", order=7), "done"]
    old, new = (
        make(script, version("order: int", done, effect=True, **options), gate)
        for options in (before, after)
    )
    paused = await pause(store, old)
    async with Runtime([new], store=store) as runtime:
        await approve_all(runtime, paused)
    assert len(done) == 1


async def test_a_sub_agents_effect_stays_applied_and_a_safe_one_keeps_its_key():
    store, sent, valves, gate = MemoryStore(), [], [], probe("gate", approval=True)

    def build(more):
        send = version(f"order: int{more}", sent, effect=True)
        valve = version(f"ctx: Context{more}", valves, name="valve", effect=True, repeat="safe")
        child = make([call("send", order=7), call("valve"), "ok"], send, valve).as_tool(name="kid")
        return make([call("kid", task="a"), call("gate"), call("kid", task="b"), "ok"], child, gate)

    paused = await pause(store, build(""))
    async with Runtime([build(", note: str = ''")], store=store) as runtime:
        assert (await approve_all(runtime, paused)).reason == "completed"
    assert len(sent) == 1
    assert valves[0]["ctx"].idempotency_key == valves[1]["ctx"].idempotency_key


@pytest.mark.parametrize("as_release_1", [False, True])
@pytest.mark.parametrize("edit", [None, {"order": 8}])
@pytest.mark.parametrize(
    ("before", "after", "shown"),
    [
        (", cents: int = 5", ", cents: int = 5000", "cents=5000"),
        (", cents: Decimal = Decimal(5)", ", cents: Decimal = Decimal(5000)", "cents=5000"),
        (", to: list[str] = ['a']", ", to: list[str] = ['all']", 'to=["all"]'),
        ("", ", everyone: bool = True", "everyone=true"),
    ],
)
async def test_a_changed_default_is_put_to_a_person_again(before, after, shown, edit, as_release_1):
    store, done, script = MemoryStore(), [], [call("send", order=7), "done"]
    old, new = (
        make(script, version(f"order: int{each}", done, approval=True)) for each in (before, after)
    )
    paused = await pause(store, old, as_release_1=as_release_1)
    async with Runtime([new], store=store) as runtime:
        yes = Approve(paused.pending[0].id, by="sam", arguments=edit)
        again = await (await runtime.resume(paused.run_id, yes)).wait()
        assert (again.reason, done) == ("awaiting_approval", [])
        assert shown in again.pending[0].reason
        assert again.pending[0].id != paused.pending[0].id
        assert (await approve_all(runtime, again)).reason == "completed"
    assert len(done) == 1


def boxed(litres):
    @dataclass
    class Leak:
        size: int = litres

    return lambda done: version("leak: Leak", done, approval=True, types={"Leak": Leak})


def by_schema(litres):
    schema = {"properties": {"leak": {"properties": {"size": {"default": litres}}}}}
    options = {"name": "send", "description": "", "schema": schema, "validate": dict}

    async def send(arguments, ctx):
        raise AssertionError

    return lambda done: Tool.from_schema(send, approval=True, **options)


@pytest.mark.parametrize("kind", [boxed, by_schema])
async def test_a_default_within_a_type_counts_too(kind):
    store, done, script = MemoryStore(), [], [call("send", leak={}), "done"]
    paused = await pause(store, make(script, kind(5)(done)))
    async with Runtime([make(script, kind(5000)(done))], store=store) as runtime:
        again = await approve_all(runtime, paused)
    assert "size=5000" in again.pending[0].reason
    assert done == []


@pytest.mark.parametrize(
    ("before", "after", "as_release_1"),
    [
        ("order: int = 1", "order: int = 2", False),
        ("order: int = 1", "order: int = 2", True),
        ("order: int, n: int = 1", "order: int, n: int = 1", True),
        ("order: int, n: int = 1", "order: int", False),
        ("order: int, n: int | None = object()", "order: int, n: int | None = object()", False),
    ],
)
async def test_nobody_is_asked_again_about_a_call_that_runs_as_it_would_have(
    before, after, as_release_1
):
    store, done, script = MemoryStore(), [], [call("send", order=7), "done"]
    old, new = (make(script, version(each, done, approval=True)) for each in (before, after))
    paused = await pause(store, old, as_release_1=as_release_1)
    async with Runtime([new], store=store) as runtime:
        assert (await approve_all(runtime, paused)).reason == "completed"
    assert len(done) == 1


async def test_a_declined_call_stays_declined():
    store, done = MemoryStore(), []
    script = [call("send", order=7), call("send", order=7), "done"]
    paused = await pause(store, make(script, version("order: int", done, approval=True)))
    ungated = make(script, version("order: int, note: str = ''", done))
    async with Runtime([ungated], store=store) as runtime:
        no = Decline(paused.pending[0].id, by="sam", stop=False)
        outcome = await (await runtime.resume(paused.run_id, no)).wait()
    assert (outcome.reason, done) == ("completed", [])


async def test_an_edited_repeat_of_a_tool_that_a_deploy_removed_is_put_to_the_person_again():
    store, script = MemoryStore(), [call("read", n=1), call("read", n=1), "done"]
    async with Runtime(store=store) as runtime:
        paused = await runtime.run(make(script, probe("read", approval=True)), "go")
        paused = await approve_all(runtime, paused)
    async with Runtime([make(script)], store=store) as runtime:
        edit = Approve(paused.pending[0].id, by="sam", arguments={"n": 2})
        again = await (await runtime.resume(paused.run_id, edit)).wait()
    assert "there is no tool 'read'" in again.pending[0].reason
