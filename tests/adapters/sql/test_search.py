"""How far a search reaches, and what it costs other tasks."""
# ruff: noqa: F811

from contextlib import aclosing

import anyio
import msgspec
import pytest
from msgspec.structs import replace

from checkrein import Agent, Runtime, hooks
from checkrein.stores import Labels, MemoryStore, RunRecord, Search, Write
from checkrein.testing import ScriptedModel
from checkrein_adapters._sql import limits, searching
from checkrein_adapters.sqlite import SQLiteStore
from support import Wrapper, history, release_1
from support.databases import open_store, postgres_url, store_address  # noqa: F401

pytestmark = [pytest.mark.anyio, pytest.mark.parametrize("anyio_backend", ["asyncio"])]


def run(number, prompt, agent="new"):
    record = RunRecord(f"{number:08}-run", 1, "ended", agent, None, number, number)
    names = {"reference": f"T-{number}", "conversation": None if number else "chat"}
    event = msgspec.json.encode({"prompt": prompt, **names})
    return Write(record.run_id, "host", 1, record, 0, [event], labels=Labels(None, **names))


async def found(store, text, **filters):
    return [int(record.started_at) for record in await store.search(text, **filters)]


async def check_reach(store, *, is_indexed):
    """Runs 0 and 1 are just too old for their words to be found."""
    last = Search.RECENT_RUNS + 1
    prompts = dict.fromkeys((0, 1, 2, 3, last), "a needle")
    await store.write([run(0, "a needle", "old")])
    await store.write([run(n, prompts.get(n, "hay")) for n in range(1, last + 1)])
    assert await found(store, "needle") == [last, 3, 2]
    assert await found(store, "needle", before=(3, "")) == [2]
    assert await found(store, "needle", agent="old") == [0]
    for text in "T-0", "00000000", "chat":
        assert await found(store, text) == [0] * is_indexed


@pytest.mark.long
async def test_names_reach_any_age_and_words_the_newest_runs(store_address):
    async with aclosing(open_store(store_address)) as store:
        await check_reach(store, is_indexed=True)


@pytest.mark.parametrize("is_indexed", [True, False], ids=["memory", "release 1"])
@pytest.mark.long
async def test_the_same_without_a_database(is_indexed):
    store = MemoryStore(keep=20_000)
    await check_reach(store if is_indexed else Wrapper(store), is_indexed=is_indexed)


@pytest.mark.parametrize(("runs", "chars"), [(2000, 1), (4, 600_000)])
async def test_a_scan_lets_other_tasks_run(runs, chars):
    store, turns = MemoryStore(), []
    await store.write([run(n, "x" * chars) for n in range(runs)])

    async def take_turns():
        while True:
            turns.append(await anyio.lowlevel.checkpoint())

    async with anyio.create_task_group() as group:
        group.start_soon(take_turns)
        assert await store.search("needle") == []
        assert len(turns) >= 3
        group.cancel_scope.cancel()


async def test_a_search_by_any_name_reads_no_prompt(store_address, monkeypatch):
    async with Runtime(store=(store := open_store(store_address))) as runtime:
        agent = Agent("a", model=ScriptedModel(["ok"]))
        outcome = await runtime.run(agent, "Hi", reference="4417", conversation="refund")
        monkeypatch.delattr(searching, "recent")
        for text in "4417", "refund", outcome.run_id[:8]:
            assert [each.run_id for each in await store.search(text)] == [outcome.run_id]


async def test_long_prompts_are_searched_to_their_end(store_address):
    async with aclosing(open_store(store_address)) as store:
        hay = "ü" * (limits.SEARCHED_BYTES // 3)
        await store.write([run(n, hay + "needle" * (n % 2)) for n in range(5)])
        assert await found(store, "NEEDLE") == [3, 1]


async def test_redacted_and_erased_text_is_not_found(store_address):
    agent = Agent("a", model=ScriptedModel(["ok"]), hooks=[hooks.redact(r"\d{7}")])
    async with Runtime(store=(store := open_store(store_address))) as runtime:
        outcome = await runtime.run(agent, "Ring 5550147", owner="ann", reference="R-1")
        for text in "ring", "R-1", outcome.run_id[:8]:
            assert [each.run_id for each in await store.search(text)] == [outcome.run_id]
        assert await store.search("5550147") == []
        await runtime.erase("ann", by="sam")
        assert await store.search("ring") == await store.search("R-1") == []


async def test_runs_of_release_1_are_found(store_address):
    release_1.restore(store_address)
    async with aclosing(open_store(store_address, key=history.KEY)) as store:
        for record in await store.runs(data=False):
            first = msgspec.json.decode((await store.events(record.run_id))[0])
            for text in record.run_id, first["prompt"].upper(), first["reference"] or record.run_id:
                assert record in await store.search(text)


async def test_a_subclass_that_encodes_events_is_searched_through_its_own_methods(tmp_path):
    class Encoding(SQLiteStore):
        async def write(self, writes):
            return await super().write(
                [replace(each, events=[e.hex().encode() for e in each.events]) for each in writes]
            )

        async def events(self, *arguments):
            return [bytes.fromhex(each.decode()) for each in await super().events(*arguments)]

    async with aclosing(Encoding(tmp_path / "runs.db")) as store:
        await store.write([run(1, "a needle"), run(2, "hay")])
        assert await found(store, "needle") == [1]


async def test_a_text_that_is_too_long_is_refused(tmp_path):
    async with aclosing(SQLiteStore(tmp_path / "runs.db")) as database:
        for store in database, MemoryStore(), Wrapper(MemoryStore()):
            assert await store.search("x" * 1000) == []
            with pytest.raises(ValueError, match="has 1,001 characters; the most is 1,000"):
                await store.search("x" * 1001)
            with pytest.raises(TypeError, match="must be str, not NoneType"):
                await store.search(None)
