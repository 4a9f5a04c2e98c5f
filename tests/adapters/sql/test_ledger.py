"""Verification finds each kind of tampering, and pruning leaves a ledger that verifies."""
# ruff: noqa: F811

import hashlib
import hmac
import os
from contextlib import aclosing
from pathlib import Path

import anyio
import pytest

from checkrein.stores import CancelRequest, EffectRecord, RunRecord, StoreError, Write
from checkrein_adapters._sql import limits, rows
from checkrein_adapters._sql.chain import Chain, Head, Record
from support.databases import is_postgres, open_store, postgres_url, sql, store_address  # noqa: F401

pytestmark = [pytest.mark.anyio, pytest.mark.parametrize("anyio_backend", ["asyncio"])]
KEY = "the key of these tests"
with_and_without_key = pytest.mark.parametrize("key", [KEY, None], ids=["keyed", "unkeyed"])


@pytest.fixture
def key():
    return KEY


@pytest.fixture
async def store(store_address, key):
    async with aclosing(open_store(store_address, key=key)) as store:
        yield store


def life(run_id, status="ended", at=10.0, text="text", effect=None, shared=False):
    """The two writes of a run, each of which becomes one record."""
    events = [b'{"text":"%s"}' % text.encode()]
    first = RunRecord(run_id, 1, "running", "agent", None, 1.0, 1.0)
    last = RunRecord(run_id, 2, status, "agent", None, 1.0, at, "why", None, text.encode())
    intent, results = None, []
    if effect:
        intent = EffectRecord(f"key-{run_id}", run_id, "c", "t", text, "unknown", "", shared)
        results = [EffectRecord(intent.key, run_id, "c", "t", text, effect, text)]
    return [
        Write(run_id, "host", 1, first, 0, events, intent),
        Write(run_id, "host", 1, last, 1, events, None, results),
    ]


async def fill(store, run_ids="abc", **options):
    await store.write([write for run_id in run_ids for write in life(run_id, **options)])


def records(address):
    found = sql(address, f"SELECT {rows.LEDGER} FROM checkrein_ledger ORDER BY seq")
    return [Record(*row) for row in found]


def put(address, record):
    sql(address, "DELETE FROM checkrein_ledger WHERE seq = ?", record.seq)
    sql(address, f"INSERT INTO checkrein_ledger ({rows.LEDGER}) VALUES (?,?,?,?,?,?,?,?)", *record)


def rehash(address, downgrade=False):
    """All that somebody without the key can do to make the chain whole again."""
    chain, head = Chain(None), Head(*sql(address, "SELECT * FROM checkrein_meta")[0][1:])
    seq, link = head.base, head.base_hash
    for record in records(address):
        seq, link = record.seq, chain.link(link, record.seq, record.content())
        put(address, record._replace(hash=link))
    seal = chain.sealed(head._replace(seq=seq, hash=link)).seal
    sql(address, "UPDATE checkrein_meta SET seq = ?, hash = ?, seal = ?", seq, link, seal)
    if downgrade:
        sql(address, "UPDATE checkrein_meta SET key_check = NULL")


async def problems(store, head=None):
    found = await store.verify(head)
    assert found.ok == (not found.problems)
    return "\n".join(found.problems)


@with_and_without_key
async def test_a_sound_ledger_verifies_against_every_head_it_had(store):
    heads = [await store.head()]
    await fill(store, status="paused")
    heads.append(await store.head())
    await store.claim("a", 2, "next")
    await store.request_cancel(CancelRequest("a", "me", "", "batch"))
    await store.write([Write("a", "next", 2, None, 2, [b"{}"])])
    for head in [None, *heads, await store.head() + "\n"]:
        found = await store.verify(head)
        assert (found.problems, found.records, found.runs) == ([], 8, 3)
        assert found.head == await store.head()


LEDGER, RUNS = "checkrein_ledger", "checkrein_runs"
EDITED = "record 3 of run 'b' does not match its hash"
TAMPERING = {
    "edited events": (f"UPDATE {LEDGER} SET body = '[]' WHERE seq = 3", EDITED),
    "edited note": (f"UPDATE {LEDGER} SET note = 'x' WHERE seq = 3", EDITED),
    "edited count": (f"UPDATE {LEDGER} SET events = 0 WHERE seq = 3", EDITED),
    "edited hash": (f"UPDATE {LEDGER} SET hash = 'x' WHERE seq = 3", EDITED),
    "moved to another run": (f"UPDATE {LEDGER} SET run_id = 'b' WHERE seq = 1", "record 1 of"),
    "removed first": (f"DELETE FROM {LEDGER} WHERE seq = 1", "record 1 is missing before record 2"),
    "removed": (f"DELETE FROM {LEDGER} WHERE seq = 3", "3 is missing before record 4 of run 'b'"),
    "reordered": (
        f"UPDATE {LEDGER} SET seq = -seq WHERE seq IN (3, 4);"
        f"UPDATE {LEDGER} SET seq = 7 + seq WHERE seq < 0",
        EDITED,
    ),
    "truncated": (f"DELETE FROM {LEDGER} WHERE seq > 4", "records 5-6 are missing at the end"),
    "truncated with its head and run": (
        f"DELETE FROM {LEDGER} WHERE seq > 4; DELETE FROM {RUNS} WHERE run_id = 'c';"
        f"UPDATE checkrein_meta SET seq = 4, hash = (SELECT hash FROM {LEDGER} WHERE seq = 4)",
        "the stored head, at record 4, has been altered",
    ),
    "added": (
        f"INSERT INTO {LEDGER} SELECT 7, kind, run_id, 2, events, note, hash, body "
        f"FROM {LEDGER} WHERE seq = 6",
        "record 7 of run 'c' lies outside the chain",
    ),
    "run removed from the table": (
        f"DELETE FROM {RUNS} WHERE run_id = 'b'",
        "run 'b' of record 3 is missing from the runs table",
    ),
    "run removed from the ledger": (
        f"DELETE FROM {LEDGER} WHERE run_id = 'b'",
        "run 'b' is in the runs table but missing from the ledger",
    ),
    "run removed from both": (
        f"DELETE FROM {LEDGER} WHERE run_id = 'b'; DELETE FROM {RUNS} WHERE run_id = 'b'",
        "records 3-4 are missing",
    ),
    "edited reason": (
        f"UPDATE {RUNS} SET reason = 'completed' WHERE run_id = 'b'",
        "run 'b' in the runs table differs from record 4",
    ),
    "edited checkpoint": (
        f"UPDATE {RUNS} SET data = '[]' WHERE run_id = 'b'",
        "run 'b' in the runs table differs from record 4",
    ),
}


@with_and_without_key
@pytest.mark.parametrize("kind", TAMPERING)
async def test_tampering_is_found(store, store_address, kind):
    statements, finding = TAMPERING[kind]
    await fill(store)
    for statement in statements.split(";"):
        sql(store_address, statement)
    assert finding in await problems(store)


async def test_a_claim_does_not_hide_an_edited_checkpoint(store, store_address):
    await fill(store, status="paused")
    sql(store_address, f"UPDATE {RUNS} SET owner = 'thief' WHERE run_id = 'b'")
    await store.claim("b", 2, "next")
    assert "run 'b' in the runs table differs" in await problems(store)


async def test_an_altered_head_is_not_sealed_by_the_next_write(store, store_address):
    await fill(store)
    sql(store_address, "UPDATE checkrein_meta SET seq = 4")
    with pytest.raises(StoreError, match="head of its ledger has been altered"):
        await fill(store, "d")
    sql(store_address, "DELETE FROM checkrein_meta")
    with pytest.raises(StoreError, match="tampered with"):
        await store.verify()


async def test_problems_are_bounded(store, store_address):
    await fill(store, map(str, range(75)))
    sql(store_address, f"UPDATE {LEDGER} SET events = 9")
    found = await store.verify()
    assert found.problems[100:] == ["and 50 more problems"]


@with_and_without_key
async def test_a_rewrite_is_found_by_the_key_or_by_an_exported_head(store, store_address, key):
    await fill(store)
    head = await store.head()
    put(store_address, records(store_address)[2]._replace(body=b"{}"))
    rehash(store_address)
    assert bool(await problems(store)) == bool(key)
    assert "has been rewritten" in await problems(store, head)


async def test_a_downgrade_to_unkeyed_is_found(store, store_address):
    await fill(store)
    rehash(store_address, downgrade=True)
    for attempt in store.verify, lambda: fill(store, "d"):
        with pytest.raises(StoreError, match=r"not keyed.*rewritten"):
            await attempt()


async def test_a_rollback_is_found_only_by_an_exported_head(store, store_address):
    await fill(store, "ab")
    (earlier,) = sql(store_address, "SELECT seq, hash, seal FROM checkrein_meta")
    await fill(store, "c")
    head = await store.head()
    sql(store_address, "UPDATE checkrein_meta SET seq = ?, hash = ?, seal = ?", *earlier)
    for table in LEDGER, RUNS:
        sql(store_address, f"DELETE FROM {table} WHERE run_id = 'c'")
    assert await problems(store) == ""
    assert "rolled back" in await problems(store, head)
    await fill(store, "de")
    assert "rewritten" in await problems(store, head)


async def test_a_head_of_something_else(store, tmp_path):
    async with aclosing(open_store(tmp_path / "other.db")) as other:
        assert "the given head is of ledger" in await problems(store, await other.head())
    with pytest.raises(StoreError, match="not of the form"):
        await store.verify("")


@pytest.mark.parametrize(
    ("key", "given", "cause"),
    [
        (KEY, None, "no key was given"),
        (KEY, b"another key altogether", "the key is wrong"),
        (None, KEY, "not keyed"),
    ],
)
async def test_the_wrong_key_can_read_and_nothing_else(store, store_address, given, cause):
    await fill(store, status="paused")
    async with aclosing(open_store(store_address, key=given)) as other:
        assert len(await other.runs()) == 3
        for attempt in (
            other.verify,
            lambda: fill(other, "d"),
            lambda: other.claim("a", 2, "next"),
            lambda: other.prune(99),
        ):
            with pytest.raises(StoreError, match=cause):
                await attempt()
    assert (await store.verify()).records == 6


@with_and_without_key
async def test_pruning_removes_only_what_is_over(store):
    await store.write(
        [
            *life("ended", effect="applied"),
            *life("paused", "paused"),
            *life("expired", "expired"),
            *life("running", "running"),
            *life("recent", at=20.0),
            *life("unsettled", effect="unknown"),
            *life("business", effect="applied", shared=True),
        ]
    )
    head = await store.head()
    assert [await store.prune(20), await store.prune(20)] == [3, 0]
    kept = {run.run_id for run in await store.runs()}
    assert kept == {"paused", "running", "recent", "unsettled"}
    assert [await store.load("ended"), await store.events("ended")] == [None, []]
    found = await store.verify(head)
    assert (found.problems, found.records, found.runs, found.head) == ([], 8, 4, head)
    for run_id, remembered in ("ended", False), ("business", True):
        (receipt,) = await store.write(life(run_id, effect="applied")[:1])
        assert (receipt.accepted, receipt.earlier is not None) == (True, remembered)
        assert len(await store.effects(run_id)) == (not remembered)
    assert await problems(store, head) == ""


async def test_a_head_stays_checkable_until_all_after_it_begins_to_go(store, store_address):
    await fill(store, "a")
    first = await store.head()
    await fill(store, "b", at=20.0)
    second = await store.head()
    await store.prune(15)
    assert await problems(store, first) == ""
    await store.prune(25)
    assert records(store_address) == []
    assert "cannot be checked: it is record 2, and all up to 4" in await problems(store, first)
    await fill(store, "c")
    assert await problems(store, second) == ""


async def test_pruning_frees_space_and_leaves_no_trace(store, store_address):
    def size():
        if is_postgres(store_address):
            return sql(store_address, f"SELECT pg_table_size('{LEDGER}')")[0][0]
        return len(files())

    def files():
        return b"".join(path.read_bytes() for path in Path(store_address).parent.iterdir())

    count = 3 * limits.PRUNED_RUNS + 1
    await fill(
        store, map(str, range(count)), text="secret" + os.urandom(700).hex(), effect="applied"
    )
    full = size()
    assert await store.prune(99) == count
    if not is_postgres(store_address):  # there, any open snapshot on the server defers it
        assert size() < full / 10
        assert b"secret" not in files()
    assert records(store_address) == []
    assert await problems(store) == ""


async def test_removal_disguised_as_pruning_is_found(store, store_address):
    await fill(store)
    for record in records(store_address)[:2]:
        put(store_address, Chain(None).stub(record))
    sql(store_address, f"DELETE FROM {RUNS} WHERE run_id = 'a'")
    finding = "record 1 was removed, and not by pruning"
    assert finding in await problems(store)
    assert await store.prune(99) == 2
    assert finding in await problems(store)


async def test_removal_disguised_as_a_pruned_start_is_found(store, store_address):
    await fill(store)
    link = records(store_address)[1].hash
    sql(store_address, "UPDATE checkrein_meta SET base = 2, base_hash = ?", link)
    for table in LEDGER, RUNS:
        sql(store_address, f"DELETE FROM {table} WHERE run_id = 'a'")
    assert "has been altered" in await problems(store)


async def test_pruning_does_not_destroy_evidence_of_tampering(store, store_address):
    await fill(store, "ab", at=50.0)
    await fill(store, "c", status="paused")
    await fill(store, "d")
    sql(store_address, f"UPDATE {RUNS} SET updated_at = 1 WHERE run_id = 'a'")
    sql(store_address, f"UPDATE {RUNS} SET status = 'ended' WHERE run_id = 'c'")
    sql(store_address, f"UPDATE {LEDGER} SET events = 0 WHERE seq = 7")
    before = await problems(store)
    assert await store.prune(20) == 0
    assert await problems(store) == before != ""


async def test_verifying_while_others_write_and_prune(store, store_address):
    async def work(name):
        async with aclosing(open_store(store_address, key=KEY)) as other:
            for number in range(30):
                for write in life(f"{name}{number}"):
                    await other.write([write])
                if number % 10 == 5:
                    await other.prune(99)
        busy.remove(name)

    busy = ["a", "b"]
    async with anyio.create_task_group() as group:
        for name in busy:
            group.start_soon(work, name)
        while busy:
            assert await problems(store) == ""
    assert (await store.head()).split(":")[2] == "120"


async def test_the_hashes_are_as_the_manual_defines_them(store, store_address):
    def joined(parts):
        return b"\0".join(part if isinstance(part, bytes) else str(part).encode() for part in parts)

    def sha(*parts):
        return hashlib.sha256(joined(parts)).hexdigest()

    def sign(*parts):
        return hmac.new(KEY.encode(), joined(parts), "sha256").hexdigest()

    await fill(store, "a", text="long" * 2000)
    ((_, ledger, key_check, *ends, seal),) = sql(store_address, "SELECT * FROM checkrein_meta")
    link = sign("start", ledger)
    for seq, *fields, stored, body in records(store_address):
        link = sign("link", link, seq, sha(*fields, body))
        assert stored == link
    assert (key_check, seal) == (sign("key", ledger), sign("head", ledger, *ends))
    assert sha("agent", "", (1.0).hex(), (10.0).hex(), "", "long" * 2000) in fields[-1]
    assert await store.head() == f"checkrein-1:{ledger}:2:{link}"
