"""Halts. They change under the lock that intents take, so no intent can slip past one."""

import math
from collections.abc import Iterable, Sequence
from operator import attrgetter
from typing import Any

import msgspec
from msgspec.structs import astuple

from checkrein import Halt
from checkrein.stores import CancelRequest
from checkrein_adapters._sql import rows
from checkrein_adapters._sql.chain import digest
from checkrein_adapters._sql.connection import Connection, Row, marks
from checkrein_adapters._sql.text import escape, unescape
from checkrein_adapters._sql.transaction import LookUp, Transaction

IN_FORCE, LIFTED = "in force", "lifted"
_NOTE = (
    "(SELECT l.note FROM checkrein_ledger l WHERE l.run_id = h.holder ORDER BY l.seq {} LIMIT 1)"
)
WITH_NOTES = f"""SELECT holder, owner, halt, status, updated_at,
    {_NOTE.format("ASC")}, {_NOTE.format("DESC")} FROM checkrein_halts h"""
"""Rows for `is_sound`."""


def make(halt: Halt, transaction: Transaction) -> None:
    connection, holder, at = transaction.connection, _holder_of(halt.id), _time(halt.at)
    if connection.query("SELECT 1 FROM checkrein_halts WHERE holder = ?", (holder,)):
        return
    fields = dict(zip(halt.__struct_fields__, (*map(escape, astuple(halt)[:-1]), at), strict=True))
    fixed = holder, escape(halt.owner), msgspec.json.encode(fields).decode()
    connection.query("INSERT INTO checkrein_halts VALUES (?, ?, ?, ?, ?)", (*fixed, IN_FORCE, at))
    note = rows.Note("", 0, status=IN_FORCE, state=at.hex(), labels=rows.digest_of_labels(fixed))
    transaction.append("halt", holder, note, 0, [msgspec.json.encode({"type": "halted"} | fields)])
    if halt.tool is None:
        _cancel_runs(halt, transaction)


def lift(halt_id: str, by: str, at: float, transaction: Transaction) -> bool:
    holder, at = _holder_of(halt_id), _time(at)
    found = transaction.connection.query(
        """UPDATE checkrein_halts SET status = ?, updated_at = ?
        WHERE holder = ? AND status = ? RETURNING 1""",
        (LIFTED, at, holder, IN_FORCE),
    )
    if found:
        event = {"type": "lifted", "id": escape(halt_id), "by": escape(by), "at": at}
        note = rows.Note("", 0, status=LIFTED, state=at.hex())
        transaction.append("lift", holder, note, 1, [msgspec.json.encode(event)])
    return bool(found)


def look_up(*, is_needed: bool) -> LookUp:
    return LookUp("halt", "checkrein_halts", "status", [IN_FORCE] if is_needed else [])


def from_rows(found: Iterable[Row]) -> list[Halt]:
    """Those that `look_up` found, in order."""
    return sorted((_halt_from(text) for (text,) in found), key=attrgetter("at", "id"))


def read(connection: Connection) -> list[Halt]:
    return from_rows(look_up(is_needed=True).fetch(connection))


def is_sound(row: Row) -> bool:
    """Whether it is as the ledger says. Lifting an edited halt does not hide the edit."""
    *fixed, status, updated_at, first, latest = row
    try:
        made, last = (msgspec.json.decode(note, type=rows.Note) for note in (first, latest))
        stored = rows.digest_of_labels(fixed), status, float.hex(updated_at)
    except (TypeError, msgspec.DecodeError):
        return False
    return stored == (made.labels, last.status, last.state)


def remove(holders: Sequence[str], connection: Connection) -> None:
    """All but their records in the ledger."""
    connection.query(f"DELETE FROM checkrein_halts WHERE holder IN {marks(holders)}", holders)


def _cancel_runs(halt: Halt, transaction: Transaction) -> None:
    query, filters = transaction.connection.query, {"agent": halt.agent, "owner": halt.owner}
    given = {f" AND {name} = ?": escape(text) for name, text in filters.items() if text is not None}
    where = "status = 'running' AND cancel IS NULL" + "".join(given)
    hosts = query(f"SELECT DISTINCT host FROM checkrein_runs WHERE {where}", [*given.values()])
    transaction.news.update(host for (host,) in hosts)
    cancel = rows.cancel_text(CancelRequest("", halt.by, f"halt {halt.id}", "effects"))
    query(f"UPDATE checkrein_runs SET cancel = ? WHERE {where}", (cancel, *given.values()))


def _halt_from(text: str) -> Halt:
    *texts, at = astuple(msgspec.json.decode(text, type=Halt))
    fields: list[Any] = [*map(unescape, texts), at]
    return Halt(*fields)


def _holder_of(halt_id: str) -> str:
    """What its records have in place of a run's id. No escaped text begins so."""
    return f"\x01h{digest(escape(halt_id).encode())}"


def _time(at: float) -> float:
    if not math.isfinite(at):
        raise ValueError(f"a halt's time must be a finite number, not {at!r}")
    return at + 0.0
