"""The queries. Each is one statement, and has an index that fits it."""

from typing import Any, NamedTuple, get_args

import msgspec

from checkrein.stores import CancelRequest, EffectRecord, RunCount, RunRecord, StoredRun
from checkrein_adapters._sql import rows
from checkrein_adapters._sql.connection import Connection, Statement
from checkrein_adapters._sql.text import escape, unescape

_STATUSES = get_args(RunRecord.__annotations__["status"])
NEWEST = "ORDER BY started_at DESC, run_id DESC LIMIT ?"


class Filters(NamedTuple):
    """Those of `Store.runs`."""

    status: str | None = None
    reason: str | None = None
    agent: str | None = None
    owner: str | None = None
    since: float | None = None
    until: float | None = None
    before: tuple[float, str] | None = None

    def condition(self, *, status: str = "status") -> Statement:
        before, until = self.before, self.until
        if before is not None and until is not None:  # an index is entered at only one upper bound
            before, until = min(before, (until, "")), None
        tests: dict[str, tuple[Any, ...]] = {
            f"{status} = ?": (escape(self.status),),
            "reason = ?": (escape(self.reason),),
            "agent = ?": (escape(self.agent),),
            "owner = ?": (escape(self.owner),),
            "started_at >= ?": (self.since,),
            "started_at < ?": (until,),
            "(started_at, run_id) < (?, ?)": (before[0], escape(before[1])) if before else (None,),
        }
        given = {sql: values for sql, values in tests.items() if values[0] is not None}
        return " AND ".join(given) or "TRUE", [value for own in given.values() for value in own]

    def for_each_status(self) -> list[Statement]:
        statuses = _STATUSES if self.status is None else [self.status]
        return [self._replace(status=each).condition() for each in statuses]


def load(run_id: str, connection: Connection) -> StoredRun | None:
    found = connection.query(
        f"""SELECT run_id, host, token, {rows.EVENT_COUNT}, {rows.orphaned(connection.NOW)},
        cancel, {rows.LABELS}, {rows.RECORD} FROM checkrein_runs r WHERE run_id = ?""",
        (escape(run_id),),
    )
    if not found:
        return None
    run_id, host, token, count, orphaned, cancel, *rest = found[0]
    request = rows.cancel_from(run_id, cancel) if cancel else None
    labels, record = rows.labels_from(rest[:3]), rows.record_from(run_id, rest[3:])
    return StoredRun(record, unescape(host), token, count, bool(orphaned), request, labels)


def page(columns: str, filters: Filters, limit: int) -> Statement:
    """Every index begins with the status, so without one this merges a page of each."""
    conditions, limit = filters.for_each_status(), bounded(limit)
    pages = [f"SELECT {columns} FROM checkrein_runs WHERE {sql} {NEWEST}" for sql, _ in conditions]
    values = [value for _, own in conditions for value in (*own, limit)]
    if len(pages) == 1:
        return pages[0], values
    merged = " UNION ALL ".join(f"SELECT * FROM ({each}) AS page" for each in pages)
    return f"{merged} {NEWEST}", [*values, limit]


def runs(filters: Filters, limit: int, data: bool, connection: Connection) -> list[RunRecord]:
    columns = f"run_id, {rows.RECORD_WITHOUT_DATA}, {'data' if data else 'NULL'}"
    found = connection.query(*page(columns, filters, limit))
    return [rows.record_from(row[0], (*row[1:-1], row[-1] or b"")) for row in found]


def count(filters: Filters, bucket: float | None, connection: Connection) -> list[RunCount]:
    place = connection.FLOOR.format("(started_at - ?) / ?") if bucket else "0"
    scale = [float(filters.since or 0), float(bucket)] if bucket else []
    conditions = filters.for_each_status()
    parts = (
        f"""SELECT {place} AS place, agent, status, reason, COUNT(*) AS runs
        FROM checkrein_runs WHERE {where} GROUP BY 1, 2, 3, 4"""
        for where, _ in conditions
    )
    ((found,),) = connection.query(
        f"""SELECT {connection.ROWS_AS_JSON.format("place, agent, status, reason, runs")}
        FROM ({" UNION ALL ".join(parts)}) AS counted""",
        [value for _, own in conditions for value in (*scale, *own)],
    )
    return [
        RunCount(int(place), unescape(agent), status, unescape(reason), runs)
        for place, agent, status, reason, runs in msgspec.json.decode(found or "[]")
    ]


def cancels(host: str, connection: Connection) -> list[CancelRequest]:
    found = connection.query(
        """SELECT run_id, cancel FROM checkrein_runs
        WHERE status = 'running' AND cancel IS NOT NULL AND host = ?""",
        (escape(host),),
    )
    return [rows.cancel_from(*row) for row in found]


def expiring(limit: int, connection: Connection) -> list[tuple[float, str]]:
    found = connection.query(
        """SELECT COALESCE(expires_at, 0), run_id FROM checkrein_runs WHERE status = 'paused'
        ORDER BY COALESCE(expires_at, 0), run_id LIMIT ?""",
        (bounded(limit),),
    )
    return [(float(at), unescape(run_id)) for at, run_id in found]


def orphans(after: str, limit: int, connection: Connection) -> list[str]:
    found = connection.query(
        f"""SELECT run_id FROM checkrein_runs r
        WHERE {rows.orphaned(connection.NOW)} AND host <> '' AND run_id > ?
        ORDER BY run_id LIMIT ?""",
        (escape(after), bounded(limit)),
    )
    return [unescape(run_id) for (run_id,) in found]


def events(run_id: str, first: int, limit: int | None, connection: Connection) -> list[bytes]:
    stop = bounded(1 << 62 if limit is None else first + limit)
    found = connection.query(
        """SELECT first_event, body FROM checkrein_ledger
        WHERE run_id = ? AND events > 0 AND first_event + events > ? AND first_event < ?
        ORDER BY seq""",
        (escape(run_id), bounded(first), stop),
    )
    return [
        line
        for start, body in found
        for line in body.split(b"\n")[max(0, first - start) : stop - start]
    ]


def effects(run_id: str, connection: Connection) -> list[EffectRecord]:
    found = connection.query(
        f"""SELECT {rows.EFFECT} FROM checkrein_effects
        WHERE run_id = ? AND seq IS NOT NULL ORDER BY seq""",
        (escape(run_id),),
    )
    return [rows.effect_from(row) for row in found]


def unsettled(
    agent: str | None,
    owner: str | None,
    before: tuple[float, str, str] | None,
    limit: int,
    connection: Connection,
) -> list[tuple[RunRecord, EffectRecord]]:
    """The filters come last, so that it starts from the index of unknown entries, which are few."""
    where, values = Filters(agent=agent, owner=owner).condition()
    if before is not None:
        where += " AND (r.started_at, r.run_id, e.call_id) < (?, ?, ?)"
        values = (*values, before[0], escape(before[1]), escape(before[2]))
    found = connection.query(
        f"""WITH r AS MATERIALIZED (SELECT run_id, {rows.RECORD_WITHOUT_DATA} FROM checkrein_runs
            WHERE run_id IN (SELECT run_id FROM checkrein_effects WHERE status = 'unknown'))
        SELECT {_of("e", rows.EFFECT)}, {_of("r", rows.RECORD_WITHOUT_DATA)}
        FROM r CROSS JOIN checkrein_effects e
        WHERE e.status = 'unknown' AND e.seq IS NOT NULL AND r.run_id = e.run_id
        AND r.status IN ('ended', 'expired') AND {where}
        AND NOT EXISTS (SELECT 1 FROM checkrein_effects l WHERE l.run_id = e.run_id
            AND l.seq > e.seq AND l.call_id = e.call_id AND l.status = 'unknown')
        ORDER BY r.started_at DESC, r.run_id DESC, e.call_id DESC LIMIT ?""",
        (*values, bounded(limit)),
    )
    return [(rows.record_from(row[1], (*row[8:], b"")), rows.effect_from(row[:8])) for row in found]


def _of(table: str, columns: str) -> str:
    return ", ".join(f"{table}.{column}" for column in columns.split(", "))


def bounded(number: int) -> int:
    return max(0, min(number, 1 << 62))
