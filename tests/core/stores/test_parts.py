"""A step stores only what it added, and the run is whole again wherever it is read."""

import json
import sys
from collections import Counter
from functools import partial

import anyio
import pytest
from msgspec.structs import replace

from checkrein import Agent, Budget, Decline, Image, Message, NotResumable, Runtime, hooks
from checkrein.stores import Labels, MemoryStore, StoreError
from checkrein.testing import call
from support import VIRTUAL, Recording, SlowStore, WholeStore, Wrapper, approve_all, make, probe

pytestmark = VIRTUAL
PNG = b"\x89PNG\r\n\x1a\n"
LIFTED = Budget(turns=None, tool_calls=None, tokens=None, seconds=None)


def watched():
    async def note(operation, argument):
        if not isinstance(argument, str):
            store.writes.append(argument)

    store = SlowStore(note)
    store.writes = []
    return store


def size(write):
    parts = filter(None, (write.parts or {}).values())
    return sum(map(len, [*parts, *write.events, write.record.data if write.record else b""]))


def reader(turns, **options):
    async def read(page: int) -> str:
        return f"page {page} " * 100

    tools = [read, probe("ship", effect=True, approval=True)]
    script = [*(call("read", page=page) for page in range(turns)), call("ship"), "done"]
    return make(script, *tools, budget=LIFTED, durable=True, **options)


@pytest.mark.parametrize("is_nested", [False, True])
async def test_a_late_step_is_no_larger_than_an_early_one(is_nested):
    agent, store = reader(150), watched()
    if is_nested:
        script = Recording([call("test", task="go"), "done"])
        agent = Agent("top", model=script, tools=[agent.as_tool()], budget=LIFTED, durable=True)
    async with Runtime(store=store) as runtime:
        assert (await runtime.run(agent, "go")).reason == "awaiting_approval"
    sizes = list(map(size, store.writes))
    assert len(sizes) >= 300
    assert max(sizes[-40:]) < 1.2 * max(sizes[40:80])


async def test_a_pause_is_whole_in_another_runtime_and_its_parts_go_at_the_end():
    store, picture = watched(), Image(PNG + b"x" * 50_000)
    history = [Message("user", "Look", images=(picture,)), Message("assistant", "Yes")]
    async with Runtime(store=store) as runtime:
        images = [Image(bytes(bytearray(picture.data)))]
        paused = await runtime.run(reader(3), "go", images=images, history=history)
    async with Runtime([reader(3)], store=store) as runtime:
        assert await runtime.outcome(paused.run_id) == paused
        done = await approve_all(runtime, paused)
    assert (done.output, done.messages[: len(paused.messages)]) == ("done", paused.messages)
    sent = Counter(part for each in store.writes for part in (each.parts or {}).items() if part[1])
    assert [data for _, data in sent if data.startswith(PNG)] == [picture.data]
    assert set(sent.values()) == {1}
    assert await store.parts(done.run_id, (await store.load(done.run_id)).record.revision) == {}


async def test_files_that_differ_in_one_byte_are_kept_apart():
    images = [Image(PNG + bytes(50_001) + bytes([n]) + bytes(50_000)) for n in range(3)]
    async with Runtime(store=MemoryStore()) as runtime:
        paused = await runtime.run(reader(0), "go", images=images)
        assert (await Runtime(store=runtime.store).outcome(paused.run_id)) == paused


async def test_a_list_of_approvals_reads_no_message_and_only_the_events_that_it_shows():
    class Counting(MemoryStore):
        read = 0

        async def parts(self, *args):
            raise AssertionError("the messages were read")

        async def events(self, *args):
            lines = await super().events(*args)
            self.read += len(lines)
            return lines

    store = Counting()
    async with Runtime(store=store) as runtime:
        paused = await runtime.run(reader(50), "go")
    outcome = partial(Runtime(store=store).outcome, paused.run_id)
    assert await outcome(last_events=0) == replace(paused, messages=[], trace=[])
    assert (await outcome(last_events=3)).trace == [paused.trace[0], *paused.trace[-3:]]
    assert store.read == 4
    assert (await outcome(last_events=9_999)).trace == paused.trace
    with pytest.raises(ValueError, match="last_events must be a whole number"):
        await outcome(last_events=-1)
    (record,) = await store.runs(status="paused")
    assert b"page 1" not in record.data


async def test_a_list_of_approvals_leaves_out_a_call_that_was_declined():
    agent = make([[call("ship", n=1), call("ship", n=2)]], probe("ship", approval=True))
    async with Runtime(store=MemoryStore()) as runtime:
        paused = await runtime.run(agent, "go")
        first, second = paused.pending
        await (await runtime.resume(paused.run_id, Decline(first.id, by="ann", stop=False))).wait()
    listed = await Runtime(store=runtime.store).outcome(paused.run_id, last_events=0)
    assert listed.pending == [second]


async def test_a_later_redaction_replaces_the_parts_that_it_matches():
    store = MemoryStore()
    script = [call("ship", n=1), call("ship", n=2), "done"]

    def agent(*rules):
        return make(script, probe("ship", effect=True, approval=True), hooks=rules, durable=True)

    async with Runtime(store=store) as runtime:
        paused = await runtime.run(agent(), "Use tok-1234")
    async with Runtime([agent(hooks.redact(r"tok-\d+"))], store=store) as runtime:
        again = await approve_all(runtime, paused)
    record = (await store.load(again.run_id)).record
    assert "tok-1234" not in f"{record} {await store.parts(again.run_id, record.revision)} {again}"
    assert await Runtime(store=store).outcome(again.run_id) == again
    assert "tok-1234" not in repr(await Runtime(store=store).outcome(again.run_id, last_events=2))


class Encrypting(MemoryStore):
    """Written for release 1: it would let parts through as they are."""

    async def write(self, writes):
        assert not any(write.parts for write in writes)
        return await super().write(writes)


@pytest.mark.parametrize("kind", [WholeStore, Encrypting])
async def test_a_store_written_for_release_1_gets_whole_checkpoints(kind):
    store = kind()
    async with Runtime(store=store) as runtime:
        paused = await runtime.run(reader(2), "go", images=[Image(PNG)])
    whole = json.loads((await store.load(paused.run_id)).record.data)
    assert (whole["version"], len(whole["state"]["messages"])) == (1, len(paused.messages))
    async with Runtime([reader(2)], store=store) as runtime:
        assert await runtime.outcome(paused.run_id) == paused
        assert (await approve_all(runtime, paused)).output == "done"


async def test_a_store_that_cannot_reach_parts_names_the_method_that_it_lacks():
    class Strict(Wrapper):
        async def events(self, run_id, *rest):
            return await self.store.events(run_id, *rest) if run_id.isprintable() else []

    async with Runtime(store=(store := MemoryStore())) as runtime:
        paused = await runtime.run(reader(0), "go")
    assert await Runtime(store=Wrapper(store)).outcome(paused.run_id) == paused
    with pytest.raises(StoreError, match=r"add the method parts\(run_id, revision\)"):
        await Runtime(store=Strict(store)).outcome(paused.run_id)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda run: run.parts.pop("messages/0"), "'messages/0' is missing"),
        (lambda run: run.parts.update({"messages/0": b"[]"}), "Expected `object`"),
        (lambda run: run.events.pop(), r"it has \d+ events, and the ledger has"),
    ],
)
async def test_a_damaged_part_is_named_and_its_run_left_paused(damage, cause):
    store = MemoryStore()
    async with Runtime(store=store) as runtime:
        paused = await runtime.run(reader(1), "go")
    damage(store._find(paused.run_id))
    async with Runtime([reader(1)], store=store) as runtime:
        with pytest.raises(ValueError, match=cause):
            await runtime.outcome(paused.run_id)
        with pytest.raises(NotResumable, match=cause):
            await approve_all(runtime, paused)
    assert (await store.load(paused.run_id)).record.status == "paused"


@pytest.mark.parametrize("begin", ["run", "enqueue"])
async def test_a_run_is_labelled_as_it_is_created(begin):
    async with Runtime(store=(store := MemoryStore())) as runtime:
        await getattr(runtime, begin)(reader(0), "go", run_id="a", requester="kim", reference="T-1")
    assert (await store.load("a")).labels == Labels("kim", "T-1")


@pytest.mark.parametrize("rules", [[], [hooks.redact(r"tok-\d+")]], ids=["plain", "redacted"])
@pytest.mark.long(keep=1)
async def test_a_long_history_is_taken_in_stored_and_read_back_a_slice_at_a_time(
    rules, anyio_backend_name
):
    """Counts, for each pass of the event loop, the calls that the runtime makes in Python."""
    history = [Message(("user", "assistant")[n % 2], f"tok-{n} " * 20) for n in range(8_000)]
    agent, calls = reader(0, hooks=rules), [0]

    def count(frame, event, argument):
        calls[-1] += event == "call" and frame.f_code.co_name not in ("_changed", "<genexpr>")

    async def turn_over():
        while True:
            await anyio.lowlevel.checkpoint()
            calls.append(0)

    async with Runtime(store=MemoryStore()) as runtime, anyio.create_task_group() as group:
        group.start_soon(turn_over)
        sys.setprofile(count)
        try:
            done = await approve_all(runtime, await runtime.run(agent, "go", history=history))
        finally:
            sys.setprofile(None)
            group.cancel_scope.cancel()
    assert (done.output, len(done.messages) > len(history)) == ("done", True)
    passes = 2 if anyio_backend_name == "trio" else 1  # it shuffles, so a count can span two
    assert max(calls) < passes * 2 * len(history)
