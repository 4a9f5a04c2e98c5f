"""Search. Ids and labels have indexes, and prompts are read from the ledger, a batch at a time."""

from collections.abc import Iterator, Sequence
from io import BytesIO

import msgspec

from checkrein.stores import RunRecord, Search
from checkrein_adapters._sql import limits, reads, rows
from checkrein_adapters._sql.connection import Connection, marks
from checkrein_adapters._sql.text import escape

_OPENING = """(SELECT {} FROM checkrein_ledger l
    WHERE l.run_id = r.run_id AND l.events > 0 ORDER BY l.seq LIMIT 1)"""
"""Of the record that has the first event of the run `r`."""


def recent(filters: reads.Filters, connection: Connection) -> list[list[int]]:
    """The numbers of the records with the newest runs' prompts, in batches, the newest first."""
    newest, values = reads.page(
        "run_id, started_at", filters._replace(before=None), Search.RECENT_RUNS
    )
    where, place = reads.Filters(before=filters.before).condition()
    columns = f"{_OPENING.format('seq')}, {_OPENING.format('length(body)')}"
    ((found,),) = connection.query(
        f"SELECT {connection.ROWS_AS_JSON.format(columns)} FROM ({newest}) AS r WHERE {where}",
        (*values, *place),
    )
    return list(_batches(msgspec.json.decode(found or "[]")))


def with_words(search: Search, batch: Sequence[int], connection: Connection) -> list[str]:
    """The escaped ids of the runs that match. The records come as one row, as for a `LookUp`."""
    ((found, joined),) = connection.query(
        f"""SELECT {connection.ROWS_AS_JSON.format("run_id, length(body)")},
        {connection.JOINED.format("body")} FROM checkrein_ledger
        WHERE seq IN ({",".join(map(str, batch))}) AND run_id IS NOT NULL"""
    )
    bodies = BytesIO(joined or b"")
    return [
        run_id
        for run_id, size in msgspec.json.decode(found or "[]")
        if search.match_event(bodies.read(size).partition(b"\n")[0])
    ]


def records(
    search: Search,
    run_ids: Sequence[str],
    filters: reads.Filters,
    limit: int,
    connection: Connection,
) -> list[RunRecord]:
    """The newest of those runs, and of the ones that have the text as a label or an id."""
    text, limit = escape(search.text), reads.bounded(limit)
    ways: dict[str, Sequence[str]] = {
        "reference = ?": [text],
        "conversation = ?": [text],
        "run_id BETWEEN ? AND ?": [text, text + "\U0010ffff" * search.is_prefix],
    }
    if run_ids:
        ways[f"run_id IN {marks(run_ids)}"] = run_ids
    where, values = filters.condition(status="status || ''")  # rules out the indexes for lists
    select = f"SELECT run_id, {rows.RECORD_WITHOUT_DATA} FROM checkrein_runs WHERE {where}"
    pages = (f"SELECT * FROM ({select} AND {way} {reads.NEWEST}) AS page" for way in ways)
    found = connection.query(
        f"{' UNION '.join(pages)} {reads.NEWEST}",
        [*(value for own in ways.values() for value in (*values, *own, limit)), limit],
    )
    return [rows.record_from(run_id, (*row, b"")) for run_id, *row in found]


def _batches(sizes: Sequence[tuple[int | None, int]]) -> Iterator[list[int]]:
    batch: list[int] = []
    total = 0
    for seq, size in sizes:
        if seq is not None:
            batch.append(seq)
            total += size
        if len(batch) >= limits.STATEMENT_ROWS or total >= limits.SEARCHED_BYTES:
            yield batch
            batch, total = [], 0
    if batch:
        yield batch
