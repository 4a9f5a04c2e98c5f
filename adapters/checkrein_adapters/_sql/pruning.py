"""Retention. A pruned record leaves a stub, until every record before it has been pruned too."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing

import msgspec

from checkrein_adapters._sql import conversations, halts, limits, rows
from checkrein_adapters._sql.chain import Record
from checkrein_adapters._sql.connection import Connection, Row, marks
from checkrein_adapters._sql.transaction import Transaction

_PRUNABLE = """status = ? AND updated_at < ? AND NOT EXISTS (
    SELECT 1 FROM checkrein_effects e WHERE e.run_id = r.run_id AND e.status = 'unknown')"""
_IDLE = "is_busy = 0 AND updated_at < ?"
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
    states = {row[0]: (status, _state(rows.state_of, row[1:])) for row in found}
    if not (run_ids := _remove_records(transaction, states)):
        return 0
    theirs = f"run_id IN {marks(run_ids)}"
    connection.query(f"DELETE FROM checkrein_runs WHERE {theirs}", run_ids)
    connection.query(f"DELETE FROM checkrein_effects WHERE {theirs} AND shared = 0", run_ids)
    connection.query(f"UPDATE checkrein_effects SET seq = NULL, {_BLANK} WHERE {theirs}", run_ids)
    return len(run_ids)


def old_conversations(before: float, after: str, connection: Connection) -> list[str]:
    found = connection.query(
        f"""SELECT holder FROM checkrein_conversations WHERE holder > ? AND {_IDLE}
        ORDER BY holder LIMIT ?""",
        (after, before, limits.PRUNED_RUNS),
    )
    return [holder for (holder,) in found]


def remove_conversations(before: float, holders: Sequence[str], transaction: Transaction) -> None:
    found = transaction.connection.query(
        f"""SELECT holder, {conversations.COLUMNS} FROM checkrein_conversations
        WHERE holder IN {marks(holders)} AND {_IDLE}""",
        (*holders, before),
    )
    states = {row[0]: (None, _state(conversations.state_of, row[1:])) for row in found}
    if holders := _remove_records(transaction, states):
        conversations.remove(holders, transaction.connection)


def old_erasures(before: float, after: str, connection: Connection) -> list[str]:
    found = connection.query(
        """SELECT id FROM checkrein_erased e WHERE id > ? AND id < ? AND at < ?
        AND EXISTS (SELECT 1 FROM checkrein_ledger l WHERE l.run_id = e.id) ORDER BY id LIMIT ?""",
        (after, "\x02", before, limits.PRUNED_RUNS),
    )
    return [subject for (subject,) in found]


def remove_erasures(before: float, subjects: Sequence[str], transaction: Transaction) -> None:
    """Their records go, and what keeps erased runs from returning stays."""
    found = transaction.connection.query(
        f"SELECT id, at FROM checkrein_erased WHERE id IN {marks(subjects)} AND at < ?",
        (*subjects, before),
    )
    _remove_records(transaction, {key: (None, float.hex(at)) for key, at in found})


def old_halts(before: float, after: str, connection: Connection) -> list[str]:
    found = connection.query(
        """SELECT holder FROM checkrein_halts WHERE status = ? AND holder > ? AND updated_at < ?
        ORDER BY holder LIMIT ?""",
        (halts.LIFTED, after, before, limits.PRUNED_RUNS),
    )
    return [holder for (holder,) in found]


def remove_halts(before: float, holders: Sequence[str], transaction: Transaction) -> None:
    found = transaction.connection.query(
        f"{halts.WITH_NOTES} WHERE holder IN {marks(holders)} AND updated_at < ?",
        (*holders, before),
    )
    states = {row[0]: (halts.LIFTED, float.hex(row[4])) for row in found if halts.is_sound(row)}
    if holders := _remove_records(transaction, states):
        halts.remove(holders, transaction.connection)


def leave_stubs(holders: Sequence[str], stubs: Sequence[Record], connection: Connection) -> None:
    connection.query(f"DELETE FROM checkrein_ledger WHERE run_id IN {marks(holders)}", holders)
    connection.insert(f"checkrein_ledger ({rows.LEDGER})", stubs)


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


def _remove_records(
    transaction: Transaction, states: Mapping[str, tuple[str | None, str | None]]
) -> list[str]:
    """Of those whose records are sound and bear out their table's status and state. Gives them.

    Otherwise an edit there would get a run removed by the key's holder, and the evidence with it.
    """
    if not states:
        return []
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
            if record.kind not in ("events", "claim"):
                note = msgspec.json.decode(record.note, type=rows.Note)
                saved[run_id] = (note.status, note.state)
    if sound := [key for key in states if key not in unsound and saved.get(key) == states[key]]:
        leave_stubs(sound, [stub for key in sound for stub in stubs[key]], transaction.connection)
    return sound


def _state(state_of: Callable[[Row], str], row: Row) -> str | None:
    try:
        return state_of(row)
    except (TypeError, ValueError, LookupError):
        return None
