"""The interface's structs as rows, and back."""

import math
from typing import Any

import msgspec

from checkrein.stores import CancelRequest, EffectRecord, Labels, RunRecord
from checkrein_adapters._sql.chain import digest
from checkrein_adapters._sql.connection import Row
from checkrein_adapters._sql.text import escape, unescape

RECORD_WITHOUT_DATA = "revision, status, agent, owner, started_at, updated_at, reason, expires_at"
RECORD = f"{RECORD_WITHOUT_DATA}, data"
LABELS = "requester, reference, conversation"
NO_LABELS = (None, None, None)
EFFECT = "key, run_id, call_id, tool, arguments, status, result, shared"
LEDGER = "seq, kind, run_id, first_event, events, note, hash, body"

EVENT_COUNT = """COALESCE((
    SELECT l.first_event + l.events FROM checkrein_ledger l
    WHERE l.run_id = r.run_id ORDER BY l.seq DESC LIMIT 1), 0)"""
"""How many events the run `r` has."""


class Note(msgspec.Struct, omit_defaults=True, gc=False):
    """What a ledger record says besides its events. Texts are as in the tables."""

    host: str
    token: int
    revision: int | None = None
    status: str | None = None
    reason: str | None = None
    state: str | None = None
    intent: str | None = None
    parts: dict[str, str | None] | None = None
    """The digest of each part that it set, and `None` for each that it removed."""
    labels: str | None = None


def replacing(key: str, columns: str) -> str:
    changes = ", ".join(f"{column} = excluded.{column}" for column in columns.split(", "))
    return f"ON CONFLICT ({key}) DO UPDATE SET {changes}"


def orphaned(now: str) -> str:
    """Whether the run `r` is."""
    return f"""(r.status = 'running' AND NOT EXISTS (
        SELECT 1 FROM checkrein_leases h WHERE h.host = r.host AND h.expires_at > {now}))"""


def record_row(record: RunRecord) -> Row:
    return (
        whole(record.revision),
        escape(record.status),
        escape(record.agent),
        escape(record.owner),
        _time(record.started_at),
        _time(record.updated_at),
        escape(record.reason),
        None if record.expires_at is None else _time(record.expires_at),
        record.data,
    )


def record_from(run_id: str, row: Row) -> RunRecord:
    revision, status, agent, owner, started_at, updated_at, reason, expires_at, data = row
    return RunRecord(
        unescape(run_id),
        revision,
        status,
        unescape(agent),
        unescape(owner),
        started_at,
        updated_at,
        unescape(reason),
        expires_at,
        data,
    )


def state_of(row: Row) -> str:
    """The digest of those columns of a record that a claim leaves alone."""
    _, _, agent, owner, started_at, updated_at, _, expires_at, data = row
    times = ["" if at is None else float.hex(at) for at in (started_at, updated_at, expires_at)]
    fields = [agent, "" if owner is None else "=" + owner, *times, ""]
    return digest("\0".join(fields).encode() + data)


def indexed_of(row: Row) -> str:
    """Tells whether a record differs from the last in its indexed columns, but for a claim's."""
    _, _, agent, owner, started_at, _, _, expires_at, _ = row
    return digest(repr((agent, owner, started_at, expires_at)).encode())[:24]


def labels_row(labels: Labels | None) -> Row:
    return (*map(escape, msgspec.structs.astuple(labels)),) if labels else NO_LABELS


def labels_from(row: Row) -> Labels | None:
    return Labels(*map(unescape, row)) if any(label is not None for label in row) else None


def digest_of_labels(row: Row) -> str:
    return digest("\0".join("" if label is None else f"={label}" for label in row).encode())


def effect_id(key: str) -> str:
    """Keys can be longer than PostgreSQL will index."""
    return digest(escape(key).encode())


def effect_row(entry: EffectRecord) -> Row:
    return (*map(escape, msgspec.structs.astuple(entry)[:-1]), int(entry.shared))


def effect_from(row: Row) -> EffectRecord:
    fields: list[Any] = [*map(unescape, row[:-1]), bool(row[-1])]
    return EffectRecord(*fields)


def cancel_text(request: CancelRequest) -> str:
    fields = {"by": escape(request.by), "reason": escape(request.reason), "finish": request.finish}
    return msgspec.json.encode(fields).decode()


def cancel_from(run_id: str, text: str) -> CancelRequest:
    fields = msgspec.json.decode(text)
    by, reason = unescape(fields["by"]), unescape(fields["reason"])
    return CancelRequest(unescape(run_id), by, reason, fields["finish"])


def whole(number: int) -> int:
    if type(number) is not int or abs(number) >= 1 << 62:
        raise ValueError(f"{number!r} is not a whole number that can be stored")
    return number


def _time(at: float) -> float:
    if math.isnan(at):
        raise ValueError("a time is not a number")
    return at + 0.0  # as it will be read back: a float, and no negative zero
