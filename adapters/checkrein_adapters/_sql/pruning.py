"""Retention. A pruned record leaves a stub, until every record before it has been pruned too."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing

import msgspec

from checkrein_adapters._sql import limits, rows
from checkrein_adapters._sql.chain import Record
from checkrein_adapters._sql.connection import Connection, Row, marks
from checkrein_adapters._sql.transaction import Transaction

_PRUNABLE = """status = ? AND updated_at < ? AND NOT EXISTS (
    SELECT 1 FROM checkrein_effects e WHERE e.run_id = r.run_id AND e.status = 'unknown')"""
_BLANK = "arguments = '', result = ''"


def candidates(status: str, before: float, after: Row, connection: Connection) -> Sequence[Row]:
    """The next page of `(started_at, run_id)`. It takes no lock, so `remove` looks again."""
    return connection.query(
        f"""SELECT started_at, run_id FROM checkrein_runs r
        WHERE {_PRUNABLE} {"AND (started_at, run_id) > (?, ?)" if after else ""}
        ORDER BY started_at, run_id LIMIT ?""",
        (status, before, *after, limits.PRUNED_RUNS),
    )


def remove(status: str, before: float, run_ids: Sequence[str], transaction: Transaction) -> int:
    connection = transaction.connection
    found = connection.query(
        f"""WITH chosen AS MATERIALIZED (
            SELECT * FROM checkrein_runs WHERE run_id IN {marks(run_ids)})
        SELECT run_id, {rows.RECORD} FROM chosen r WHERE {_PRUNABLE}""",
        (*run_ids, status, before),
    )
    states = {row[0]: (status, _state(row[1:])) for row in found}
    stubs = _stubs(transaction, states) if states else {}
    if not stubs:
        return 0
    run_ids = list(stubs)
    theirs = f"run_id IN {marks(run_ids)}"
    connection.query(f"DELETE FROM checkrein_runs WHERE {theirs}", run_ids)
    connection.query(f"DELETE FROM checkrein_effects WHERE {theirs} AND shared = 0", run_ids)
    connection.query(f"UPDATE checkrein_effects SET seq = NULL, {_BLANK} WHERE {theirs}", run_ids)
    connection.query(f"DELETE FROM checkrein_ledger WHERE {theirs}", run_ids)
    connection.insert(
        f"checkrein_ledger ({rows.LEDGER})", [stub for each in stubs.values() for stub in each]
    )
    return len(run_ids)


def left_with_text(after: str, connection: Connection) -> list[str]:
    """The next page of ids of business keys whose runs were pruned by 0.1, which kept the text."""
    found = connection.query(
        """SELECT id FROM checkrein_effects
        WHERE id > ? AND seq IS NULL AND (arguments <> '' OR result <> '') ORDER BY id LIMIT ?""",
        (after, limits.STATEMENT_ROWS),
    )
    return [key for (key,) in found]


def blank(ids: Sequence[str], transaction: Transaction) -> None:
    transaction.connection.query(
        f"UPDATE checkrein_effects SET {_BLANK} WHERE seq IS NULL AND id IN {marks(ids)}", ids
    )


def shorten(transaction: Transaction) -> bool:
    """Drop some of the sound stubs at the start of the chain. Say if there were any."""
    connection, chain, head = transaction.connection, transaction.chain, transaction.head
    seq, link = head.base, head.base_hash
    for row in connection.query(
        f"""SELECT {rows.LEDGER} FROM checkrein_ledger
        WHERE seq > ? AND seq <= ? AND kind = 'pruned' ORDER BY seq""",
        (seq, seq + limits.STATEMENT_ROWS),
    ):
        stub = Record(*row)
        if stub.seq != seq + 1 or not chain.follows(link, stub) or stub != chain.stub(stub):
            break
        seq, link = stub.seq, stub.hash
    connection.query("DELETE FROM checkrein_ledger WHERE seq > ? AND seq <= ?", (head.base, seq))
    transaction.head = head._replace(base=seq, base_hash=link)
    return seq > head.base


def _stubs(
    transaction: Transaction, states: dict[str, tuple[str, str | None]]
) -> dict[str, list[Record]]:
    """For those runs whose records are sound and bear out the runs table.

    Otherwise an edit there would get a run removed by the key's holder, and the evidence with it.
    """
    chain, head = transaction.chain, transaction.head
    stubs: defaultdict[str, list[Record]] = defaultdict(list)
    saved: dict[str, tuple[str | None, str | None]] = {}
    unsound: set[str] = set()
    found = transaction.connection.stream(
        f"""SELECT (SELECT p.hash FROM checkrein_ledger p WHERE p.seq = l.seq - 1), {rows.LEDGER}
        FROM checkrein_ledger l WHERE run_id IN {marks(list(states))} ORDER BY run_id, seq""",
        list(states),
    )
    with closing(found):
        for previous, *row in found:
            record, run_id = Record(*row), row[2]
            link = head.base_hash if record.seq == head.base + 1 else previous
            if record.kind == "pruned" or not chain.follows(link, record):
                unsound.add(run_id)
                continue
            stubs[run_id].append(chain.stub(record))
            if record.kind == "record":
                note = msgspec.json.decode(record.note, type=rows.Note)
                saved[run_id] = (note.status, note.state)
    sound = (run_id for run_id in states if run_id not in unsound)
    return {run_id: stubs[run_id] for run_id in sound if saved.get(run_id) == states[run_id]}


def _state(record: Row) -> str | None:
    try:
        return rows.state_of(record)
    except (TypeError, ValueError):
        return None
