"""Parts and labels in a database: under `verify`, and gone with their run."""

# ruff: noqa: F811
from contextlib import aclosing

import pytest

from checkrein import Image, Runtime
from checkrein.testing import call
from support import Wrapper, approve_all, make, probe
from support.databases import open_store, postgres_url, sql, store_address  # noqa: F401

pytestmark = pytest.mark.anyio
PICTURE = Image(b"\x89PNG\r\n\x1a\n" + b"pixels" * 10_000)


def agent():
    script = [call("read"), call("ship"), "done"]
    return make(script, probe("read"), probe("ship", effect=True, approval=True), durable=True)


async def pause(store, run_id="run"):
    async with Runtime(store=store) as runtime:
        return await runtime.run(agent(), "go", images=[PICTURE], run_id=run_id, reference="T-1")


async def test_runs_share_no_file_and_each_takes_its_own_along(store_address):
    files = "SELECT holder FROM checkrein_parts WHERE substr(name, 1, 5) = 'file/' ORDER BY holder"
    store = open_store(store_address)
    first, second = await pause(store, "a"), await pause(store, "b")
    assert sql(store_address, files) == [("a",), ("b",)]
    async with Runtime([agent()], store=store) as runtime:
        assert (await approve_all(runtime, first)).messages[0].images == (PICTURE,)
        assert (await runtime.outcome("b")).messages == second.messages
        assert (await store.verify()).problems == []
    assert sql(store_address, "SELECT DISTINCT holder FROM checkrein_parts") == [("b",)]


async def test_a_wrapper_written_for_release_1_goes_on_with_a_run_in_parts(store_address):
    paused = await pause(store := open_store(store_address))
    async with aclosing(store), Runtime([agent()], store=Wrapper(store)) as runtime:
        outcome = await approve_all(runtime, paused)
        assert (outcome.output, outcome.messages[0].images) == ("done", (PICTURE,))
        assert (await store.verify()).problems == []


@pytest.mark.parametrize(
    ("edit", "problem"),
    [
        ("UPDATE checkrein_parts SET data = substr(data, 2) WHERE name = 'messages/0'", "parts"),
        ("DELETE FROM checkrein_parts WHERE substr(name, 1, 5) = 'file/'", "parts"),
        ("DELETE FROM checkrein_parts", "parts"),
        ("UPDATE checkrein_parts SET name = 'messages/99' WHERE name = 'messages/1'", "parts"),
        ("INSERT INTO checkrein_parts SELECT run_id, 'more', data FROM checkrein_runs", "parts"),
        ("INSERT INTO checkrein_parts SELECT 'none', 'more', data FROM checkrein_runs", "parts"),
        ("UPDATE checkrein_runs SET reference = 'T-2'", "differs from its first record"),
    ],
)
async def test_an_edit_is_found(store_address, edit, problem):
    async with aclosing(open_store(store_address)) as store:
        await pause(store)
        sql(store_address, edit)
        (found,) = (await store.verify()).problems
    assert problem in found
