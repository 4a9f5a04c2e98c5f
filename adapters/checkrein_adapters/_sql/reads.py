"""The queries. Each is one statement, and has an index that fits it."""

from typing import Any, get_args

import msgspec

from checkrein.stores import CancelRequest, EffectRecord, RunCount, RunRecord, StoredRun
from checkrein_adapters._sql import rows
from checkrein_adapters._sql.connection import Connection
from checkrein_adapters._sql.text import escape, unescape

_STATUSES = get_args(RunRecord.__annotations__["status"])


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


def runs(
    status: str | None,
    reason: str | None,
    agent: str | None,
    since: float | None,
    until: float | None,
    before: tuple[float, str] | None,
    limit: int,
    connection: Connection,
    owner: str | None = None,
    data: bool = True,
) -> list[RunRecord]:
    """Every index begins with the status, so without one this merges a page of each."""
    if before is not None and until is not None:  # an index is entered at only one upper bound
        before, until = min(before, (until, "")), None
    where, values = _matching(reason, agent, owner, since, until, before)
    columns = rows.RECORD if data else f"{rows.RECORD_WITHOUT_DATA}, NULL"
    newest, limit = "ORDER BY started_at DESC, run_id DESC LIMIT ?", _count(limit)
    page = f"SELECT run_id, {columns} FROM checkrein_runs WHERE {where} {newest}"
    if status is not None:
        found = connection.query(page, (*values, escape(status), limit))
    else:
        pages = " UNION ALL ".join([f"SELECT * FROM ({page}) AS page"] * len(_STATUSES))
        parameters = [value for each in _STATUSES for value in (*values, each, limit)]
        found = connection.query(f"{pages} {newest}", (*parameters, limit))
    return [rows.record_from(row[0], (*row[1:-1], row[-1] or b"")) for row in found]


def count(
    status: str | None,
    agent: str | None,
    owner: str | None,
    since: float | None,
    until: float | None,
    bucket: float | None,
    connection: Connection,
) -> list[RunCount]:
    where, values = _matching(None, agent, owner, since, until, None)
    place = connection.FLOOR.format("(started_at - ?) / ?") if bucket else "0"
    values = [float(since or 0), float(bucket), *values] if bucket else values
    part = f"""SELECT {place} AS place, agent, status, reason, COUNT(*) AS runs
        FROM checkrein_runs WHERE {where} GROUP BY 1, 2, 3, 4"""
    statuses = _STATUSES if status is None else [escape(status)]
    ((found,),) = connection.query(
        f"""SELECT {connection.ROWS_AS_JSON.format("place, agent, status, reason, runs")}
        FROM ({" UNION ALL ".join([part] * len(statuses))}) AS counted""",
        [value for each in statuses for value in (*values, each)],
    )
    return [
        RunCount(int(place), unescape(agent), status, unescape(reason), runs)
        for place, agent, status, reason, runs in msgspec.json.decode(found or "[]")
    ]


def _matching(
    reason: str | None,
    agent: str | None,
    owner: str | None,
    since: float | None,
    until: float | None,
    before: tuple[float, str] | None,
) -> tuple[str, list[Any]]:
    """A condition, and its parameters but the last, which is a status."""
    filters: dict[str, tuple[Any, ...]] = {
        "reason = ?": (escape(reason),),
        "agent = ?": (escape(agent),),
        "owner = ?": (escape(owner),),
        "started_at >= ?": (since,),
        "started_at < ?": (until,),
        "(started_at, run_id) < (?, ?)": (before[0], escape(before[1])) if before else (None,),
    }
    return _given(filters, "status = ?")


def _given(filters: dict[str, tuple[Any, ...]], last: str) -> tuple[str, list[Any]]:
    """Those of the conditions that have a value, and then `last`."""
    filters = {sql: values for sql, values in filters.items() if values[0] is not None}
    values = [value for group in filters.values() for value in group]
    return " AND ".join([*filters, last]), values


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
        (_count(limit),),
    )
    return [(float(at), unescape(run_id)) for at, run_id in found]


def orphans(after: str, limit: int, connection: Connection) -> list[str]:
    found = connection.query(
        f"""SELECT run_id FROM checkrein_runs r
        WHERE {rows.orphaned(connection.NOW)} AND host <> '' AND run_id > ?
        ORDER BY run_id LIMIT ?""",
        (escape(after), _count(limit)),
    )
    return [unescape(run_id) for (run_id,) in found]


def events(run_id: str, first: int, limit: int | None, connection: Connection) -> list[bytes]:
    stop = _count(1 << 62 if limit is None else first + limit)
    found = connection.query(
        """SELECT first_event, body FROM checkrein_ledger
        WHERE run_id = ? AND events > 0 AND first_event + events > ? AND first_event < ?
        ORDER BY seq""",
        (escape(run_id), _count(first), stop),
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
    """The cross join has SQLite start from the index of unknown entries, which are few."""
    place = (before[0], escape(before[1]), escape(before[2])) if before else (None,)
    where, values = _given(
        {
            "r.agent = ?": (escape(agent),),
            "r.owner = ?": (escape(owner),),
            "(r.started_at, r.run_id, e.call_id) < (?, ?, ?)": place,
        },
        "r.status IN ('ended', 'expired')",
    )
    found = connection.query(
        f"""SELECT {_of("e", rows.EFFECT)}, {_of("r", rows.RECORD_WITHOUT_DATA)}
        FROM checkrein_effects e CROSS JOIN checkrein_runs r
        WHERE e.status = 'unknown' AND e.seq IS NOT NULL AND r.run_id = e.run_id AND {where}
        AND NOT EXISTS (SELECT 1 FROM checkrein_effects l WHERE l.run_id = e.run_id
            AND l.seq > e.seq AND l.call_id = e.call_id AND l.status = 'unknown')
        ORDER BY r.started_at DESC, r.run_id DESC, e.call_id DESC LIMIT ?""",
        (*values, _count(limit)),
    )
    return [(rows.record_from(row[1], (*row[8:], b"")), rows.effect_from(row[:8])) for row in found]


def _of(table: str, columns: str) -> str:
    return ", ".join(f"{table}.{column}" for column in columns.split(", "))


def _count(number: int) -> int:
    return max(0, min(number, 1 << 62))
