"""Checks one snapshot of the ledger against itself, the runs and an exported head."""

import re
from collections.abc import Callable, Iterator
from contextlib import closing

import msgspec

from checkrein.stores import StoreError
from checkrein_adapters._sql import conversations, halts, limits, parts, rows
from checkrein_adapters._sql.chain import Chain, Head, Record
from checkrein_adapters._sql.connection import Connection, Row
from checkrein_adapters._sql.text import unescape
from checkrein_adapters._sql.transaction import read_head
from checkrein_adapters.ledger import Verification

_EXPORTED = re.compile(r"checkrein-1:([0-9a-f]{16}):([0-9]{1,18}):([0-9a-f]{64})")
_KINDS = {"\x01c": "conversation", "\x01e": "erasure", "\x01h": "halt"}
"""What else has records, by how its stand-in for a run's id begins."""
_LAST = """(SELECT l.{} FROM checkrein_ledger l WHERE l.run_id = r.run_id AND l.kind IN ({})
    ORDER BY l.seq DESC LIMIT 1)"""
_RUNS = f"""SELECT run_id, host, token, {_LAST.format("seq", "'record', 'claim'")},
    {_LAST.format("note", "'record', 'claim'")}, {_LAST.format("note", "'record'")},
    (SELECT l.note FROM checkrein_ledger l WHERE l.run_id = r.run_id ORDER BY l.seq LIMIT 1),
    {rows.LABELS}, {rows.RECORD}
    FROM checkrein_runs r"""
_MISSING_RUNS = """SELECT run_id, MIN(seq) FROM checkrein_ledger l
    WHERE run_id IS NOT NULL AND kind <> 'erasure'
    AND NOT EXISTS (SELECT 1 FROM checkrein_runs r WHERE r.run_id = l.run_id)
    AND NOT EXISTS (SELECT 1 FROM checkrein_conversations c WHERE c.holder = l.run_id)
    AND NOT EXISTS (SELECT 1 FROM checkrein_halts h WHERE h.holder = l.run_id)
    GROUP BY run_id"""
_CONVERSATIONS = f"""SELECT holder,
    (SELECT MAX(l.seq) FROM checkrein_ledger l WHERE l.run_id = c.holder),
    (SELECT l.note FROM checkrein_ledger l WHERE l.seq = c.revision),
    (SELECT COUNT(*) FROM checkrein_runs r
        WHERE r.run_id = c.run_id AND r.status IN ('running', 'paused')),
    {conversations.COLUMNS} FROM checkrein_conversations c"""


def verify(
    chain: Chain, exported: str | None, abandoned: Callable[[], bool], connection: Connection
) -> Verification:
    parts = None if exported is None else _EXPORTED.fullmatch(exported.strip())
    if exported is not None and parts is None:
        raise StoreError("the head to verify against is not of the form checkrein-1:ID:NUMBER:HASH")
    with connection.transaction(connection.BEGIN_SNAPSHOT):
        head = read_head(connection)
        chain.require_key(head)
        audit = _Audit(connection, chain, head, abandoned)
        if parts:
            audit.check_exported(parts[1], int(parts[2]), parts[3])
        records, runs = audit.check_chain(), audit.check_runs()
        audit.check_conversations()
        audit.check_parts()
        audit.check_halts()
    if audit.unlisted:
        audit.problems.append(f"and {audit.unlisted} more problems")
    return Verification(audit.problems, records, runs, head.export())


class _Audit:
    def __init__(
        self, connection: Connection, chain: Chain, head: Head, abandoned: Callable[[], bool]
    ) -> None:
        self.problems: list[str] = []
        self.unlisted = 0
        self._connection = connection
        self._chain = chain
        self._head = head
        self._abandoned = abandoned
        if not isinstance(head.base, int) or not isinstance(head.seq, int):
            raise StoreError("the head of its ledger has been altered beyond reading")

    def check_exported(self, ledger: str, seq: int, link: str) -> None:
        head = self._head
        found = self._connection.query("SELECT hash FROM checkrein_ledger WHERE seq = ?", (seq,))
        stored = head.base_hash if seq == head.base else found[0][0] if found else None
        if ledger != head.ledger:
            self._report(f"the given head is of ledger {ledger}, and this is ledger {head.ledger}")
        elif seq > head.seq:
            self._report(
                f"the given head is record {seq}, but the ledger ends at {head.seq}: "
                "it has been rolled back or truncated"
            )
        elif seq < head.base:
            self._report(
                f"the given head cannot be checked: it is record {seq}, and all up to {head.base} "
                "have been pruned; give a later head"
            )
        elif stored != link:
            self._report(f"record {seq} is not the given head: the ledger has been rewritten")

    def check_chain(self) -> int:
        chain, head, count = self._chain, self._head, 0
        if head != chain.sealed(head):
            self._report(f"the stored head, at record {head.seq}, has been altered")
        seq, link = head.base, head.base_hash
        for row in self._stream(f"SELECT {rows.LEDGER} FROM checkrein_ledger ORDER BY seq"):
            record = Record(*row)
            count += record.kind != "pruned"
            if not head.base < record.seq <= head.seq:
                self._report(f"{_name(record)} lies outside the chain: it has been added")
                continue
            if record.seq != seq + 1:
                self._report(f"{_missing(seq + 1, record.seq - 1)} before {_name(record)}")
            elif not chain.follows(link, record):
                self._report(f"{_name(record)} does not match its hash: edited or out of order")
            elif record.kind == "pruned" and record != chain.stub(record):
                self._report(f"{_name(record)} was removed, and not by pruning")
            seq, link = record.seq, record.hash
        if seq < head.seq:
            self._report(f"{_missing(seq + 1, head.seq)} at the end: the ledger is truncated")
        elif link != head.hash:
            self._report(f"record {seq} is the last, but is not the stored head")
        return count

    def check_runs(self) -> int:
        count = 0
        for run_id, host, token, seq, latest, saved, first, *rest in self._stream(_RUNS):
            labels, record = rest[:3], rest[3:]
            count += 1
            if saved is None:
                self._report(f"{_run(run_id)} is in the runs table but missing from the ledger")
            elif not _agrees(host, token, record, latest, saved):
                self._report(f"{_run(run_id)} in the runs table differs from record {seq}")
            elif not _has_labels(labels, first):
                self._report(f"{_run(run_id)} in the runs table differs from its first record")
        for run_id, seq in self._stream(_MISSING_RUNS):
            self._report(f"{_run(run_id)} of record {seq} is missing from {_table(run_id)}")
        return count

    def check_conversations(self) -> None:
        for holder, latest, note, open_runs, *row in self._stream(_CONVERSATIONS):
            is_busy, revision = row[-2:]
            is_sound = (is_busy, revision) == (open_runs, latest or 0) or (
                not is_busy and revision == latest  # its last run's id may be another's by now
            )
            if not (is_sound and _has_state(holder, row, note)):
                self._report(f"{_run(holder)} in {_table(holder)} differs from the ledger")

    def check_parts(self) -> None:
        for holder in parts.unsound(self._stream):
            self._report(f"{_run(holder)} has parts that are edited, missing or added")

    def check_halts(self) -> None:
        for row in self._stream(halts.WITH_NOTES):
            if not halts.is_sound(row):
                self._report(f"{_run(row[0])} in the halts table differs from the ledger")

    def _stream(self, sql: str) -> Iterator[Row]:
        with closing(self._connection.stream(sql)) as found:
            for row in found:
                if self._abandoned():
                    raise StoreError("the verification was cancelled")
                yield row

    def _report(self, problem: str) -> None:
        if len(self.problems) < limits.PROBLEMS:
            self.problems.append(problem)
        else:
            self.unlisted += 1


def _agrees(host: str, token: int, record: Row, latest: str, saved: str) -> bool:
    try:
        note = msgspec.json.decode(latest, type=rows.Note)
        if msgspec.json.decode(saved, type=rows.Note).state != rows.state_of(record):
            return False
    except (TypeError, ValueError, msgspec.DecodeError):
        return False
    stored = (host, token, record[0], record[1], record[6])
    return stored == (note.host, note.token, note.revision, note.status, note.reason)


def _has_labels(labels: Row, first: str) -> bool:
    """A run of version 1 got its labels from the migration, and no record has their digest."""
    try:
        note = msgspec.json.decode(first, type=rows.Note)
    except (TypeError, msgspec.DecodeError):
        return False
    return note.labels in (None, rows.digest_of_labels(labels))


def _has_state(holder: str, row: Row, note: str | None) -> bool:
    """A conversation has no record until its first run has ended."""
    try:
        state = note and msgspec.json.decode(note, type=rows.Note).state
        is_new = note is None and row[-2]
        is_named = holder == conversations.holder_of(*row[:2])
        return bool(is_named and (is_new or state == conversations.state_of(row)))
    except (TypeError, ValueError, LookupError):
        return False


def _table(holder: object) -> str:
    return f"the {_KINDS.get(str(holder)[:2], 'run')}s table"


def _run(run_id: object) -> str:
    if kind := _KINDS.get(str(run_id)[:2]):
        return f"{kind} {str(run_id)[2:66]!r}"
    return f"run {unescape(str(run_id))[:200]!r}"


def _name(record: Record) -> str:
    return f"record {record.seq}" + ("" if record.run_id is None else f" of {_run(record.run_id)}")


def _missing(first: int, last: int) -> str:
    return f"record {first} is missing" if first == last else f"records {first}-{last} are missing"
