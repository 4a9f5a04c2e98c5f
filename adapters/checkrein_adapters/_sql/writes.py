"""Applies any number of `Write`s with a fixed number of statements: read, decide, store."""

from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from checkrein import Halt
from checkrein.stores import EffectRecord, Receipt, RunRecord, Write
from checkrein_adapters._sql import conversations, erasure, halts, parts, rows
from checkrein_adapters._sql.connection import Row
from checkrein_adapters._sql.text import escape, unescape
from checkrein_adapters._sql.transaction import LookUp, Transaction

OVER = ("ended", "expired")
REFUSED = Receipt(False)
_RUN = f"""run_id, host, token, revision, status, agent, owner, conversation, cancel,
    {rows.EVENT_COUNT}, reason, indexed,
    EXISTS (SELECT 1 FROM checkrein_parts p WHERE p.holder = r.run_id)"""
_RUNS = f"checkrein_runs (run_id, host, token, indexed, {rows.RECORD}, {rows.LABELS})"
_REPLACING_RUN = rows.replacing("run_id", f"indexed, {rows.RECORD}")
_ADVANCING_RUN = rows.replacing("run_id", "revision, updated_at, data")
"""SQLite rewrites the indexes of every column that is set, even to the value that it had."""
_REPLACING_EFFECT = rows.replacing("id", f"seq, {rows.EFFECT}")


@dataclass(slots=True)
class _Run:
    host: str
    token: int
    revision: int
    status: str
    agent: str
    owner: str | None
    conversation: str | None
    cancel: str | None = None
    events: int = 0
    reason: str | None = None
    indexed: str | None = None
    has_parts: bool = False
    labels: Row = rows.NO_LABELS
    is_new: bool = False
    has_moved: bool = False
    """In any index."""


@dataclass(slots=True)
class _Entry:
    seq: int | None
    effect: EffectRecord
    changed: bool = False


def look_ups(writes: Sequence[Write]) -> tuple[LookUp, ...]:
    keys = {effect.key for w in writes for effect in (w.intent, *w.results) if effect}
    keys |= {write.twin for write in writes if write.twin}
    return (
        LookUp(f"seq, {rows.EFFECT}", "checkrein_effects", "id", [*map(rows.effect_id, keys)]),
        LookUp(_RUN, "checkrein_runs r", "run_id", [*{escape(write.run_id) for write in writes}]),
        erasure.look_up([*filter(_is_first, writes)]),
        halts.look_up(is_needed=any(write.intent for write in writes)),
    )


def apply(transaction: Transaction, writes: Sequence[Write]) -> list[Receipt]:
    """The transaction must have begun with their `look_ups`."""
    batch = _Batch(transaction, writes)
    receipts = [batch.apply(write) for write in writes]
    batch.store()
    return receipts


class _Batch:
    def __init__(self, transaction: Transaction, writes: Sequence[Write]) -> None:
        self._transaction = transaction
        self._records: dict[str, Row] = {}
        self._parts = parts.Changes()
        effects, runs, erased, in_force = transaction.found
        self._halts = halts.from_rows(in_force)
        entries = (_Entry(row[0], rows.effect_from(row[1:])) for row in effects)
        self._journal = {entry.effect.key: entry for entry in entries}
        twins = (self._journal.get(write.twin) for write in writes if write.twin)
        if makers := {escape(entry.effect.run_id) for entry in twins if entry}:
            runs += transaction.look_up(_RUN, "checkrein_runs r", "run_id", [*makers])
        self._runs = {row[0]: _Run(*row[1:]) for row in runs}
        with_records = [(w, w.record, self._runs.get(escape(w.run_id))) for w in writes if w.record]
        creating = [write for write, _, run in with_records if not run]
        unforeseen = erasure.look_up([write for write in creating if not _is_first(write)])
        erased += unforeseen.fetch(transaction.connection)
        self._erased = erasure.ruled_out(erased, creating)
        wanted = [
            (name, escape(record.owner))
            for write, record, run in with_records
            if not run or record.is_over
            if (name := run.conversation if run else rows.labels_row(write.labels)[2]) is not None
        ]
        self._conversations = conversations.Changes(transaction, self._parts, wanted)

    def apply(self, write: Write) -> Receipt:
        run_id, host, record = escape(write.run_id), escape(write.host), write.record
        run = self._runs.get(run_id)
        is_open = run is None or run.status not in OVER
        if run is None:
            run = self._create(write, record) if record is not None else None
        elif run.host != host or not _is_allowed(write, run):
            run = None
        if run is None:
            return REFUSED
        self._runs[run_id] = run
        for result in write.results:
            self._settle(result)
        intent, earlier = None if run.cancel else write.intent, None
        halt = self._refusing(run, write.sub_agents, intent.tool) if intent else None
        if halt or (intent and (earlier := self._in_the_way(run, intent.key, write.twin))):
            intent = None
        events = write.events[run.events - write.first_event :] if write.events else ()
        note = rows.Note(host, run.token, intent=rows.effect_id(intent.key) if intent else None)
        if record is not None:
            self._replace_record(run_id, run, record, note)
            if record.is_over:
                self._parts.remove_all(run_id, has_any=run.has_parts)
                if run.conversation is not None and is_open:
                    self._conversations.release(run.conversation, record, write.parts or {})
            elif write.parts:
                note.parts = self._parts.change(run_id, write.parts)
        if record or events or intent:
            kind = "record" if record else "events"
            seq = self._transaction.append(kind, run_id, note, run.events, events)
            run.events += len(events)
            if intent:
                self._journal[intent.key] = _Entry(seq, intent, changed=True)
        cancel = rows.cancel_from(run_id, run.cancel) if run.cancel else None
        return Receipt(True, cancel, earlier, bool(write.twin), halt)

    def store(self) -> None:
        insert = self._transaction.connection.insert
        moved: list[Row] = []
        advanced: list[Row] = []
        for run_id, row in self._records.items():
            (moved if self._runs[run_id].has_moved else advanced).append(row)
        insert(_RUNS, moved, _REPLACING_RUN)
        insert(_RUNS, advanced, _ADVANCING_RUN)
        self._parts.store(self._transaction.connection)
        self._conversations.store()
        entries = [
            (rows.effect_id(key), entry.seq, *rows.effect_row(entry.effect))
            for key, entry in self._journal.items()
            if entry.changed
        ]
        insert(f"checkrein_effects (id, seq, {rows.EFFECT})", entries, _REPLACING_EFFECT)

    def _create(self, write: Write, record: RunRecord) -> _Run | None:
        requester, _, name = labels = rows.labels_row(write.labels)
        origin = escape(write.host), 1, record.revision - 1, record.status
        run = _Run(
            *origin, escape(record.agent), escape(record.owner), name, labels=labels, is_new=True
        )
        if write.run_id in self._erased or not _is_allowed(write, run):
            return None
        is_free = name is None or self._conversations.take(name, requester, record, write.follows)
        return run if is_free else None

    def _refusing(self, run: _Run, sub_agents: Sequence[str], tool: str) -> Halt | None:
        call = (unescape(run.agent), *sub_agents), unescape(run.owner), tool
        return next((halt for halt in self._halts if halt.refuses(*call)), None)

    def _in_the_way(self, run: _Run, key: str, twin: str | None) -> EffectRecord | None:
        if (entry := self._journal.get(key)) and entry.effect.status != "failed":
            return entry.effect
        if not (twin and (entry := self._journal.get(twin)) and entry.effect.status != "failed"):
            return None
        is_pruned = entry.seq is None  # its run's id may be another run's by now
        maker = None if is_pruned else self._runs.get(escape(entry.effect.run_id))
        return None if maker and maker.owner != run.owner else entry.effect

    def _replace_record(self, run_id: str, run: _Run, record: RunRecord, note: rows.Note) -> None:
        row, before = rows.record_row(record), (run.status, run.reason, run.indexed)
        note.revision = run.revision = record.revision
        note.status, note.reason = run.status, run.reason = record.status, escape(record.reason)
        note.state = rows.state_of(row)
        run.indexed = rows.indexed_of(row) if record.status == "running" else None
        if run.is_new and run_id not in self._records and run.labels != rows.NO_LABELS:
            note.labels = rows.digest_of_labels(run.labels)
        run.has_moved |= run.indexed is None or before != (run.status, run.reason, run.indexed)
        self._records[run_id] = (run_id, run.host, run.token, run.indexed, *row, *run.labels)

    def _settle(self, result: EffectRecord) -> None:
        entry = self._journal.get(result.key)
        if entry and (entry.effect.run_id, entry.effect.call_id) == (result.run_id, result.call_id):
            entry.effect = replace(entry.effect, status=result.status, result=result.result)
            entry.changed = True


def _is_first(write: Write) -> bool:
    return write.record is not None and write.record.revision == 1


def _is_allowed(write: Write, run: _Run) -> bool:
    new = write.record
    if new and (new.revision <= run.revision or (run.status in OVER and new.status not in OVER)):
        return False
    return (
        write.token == run.token
        and (write.intent is None or run.status == "running")
        and (not write.events or write.first_event <= run.events)
    )
