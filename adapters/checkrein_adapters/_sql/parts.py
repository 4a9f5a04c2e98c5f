"""The parts of checkpoints and conversations. The note of each write has their digests."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import groupby
from operator import itemgetter

import msgspec

from checkrein_adapters._sql import rows
from checkrein_adapters._sql.chain import digest
from checkrein_adapters._sql.connection import Connection, Row, chunks, marks
from checkrein_adapters._sql.text import escape, unescape

_NOTES = """SELECT l.run_id, l.note FROM checkrein_ledger l JOIN (
    SELECT run_id AS holder FROM checkrein_runs WHERE status IN ('running', 'paused')
    UNION ALL SELECT holder FROM checkrein_conversations) AS h ON l.run_id = h.holder
    WHERE l.kind IN ('record', 'conversation') ORDER BY l.run_id, l.seq"""
_PARTS = "SELECT holder, name, data FROM checkrein_parts ORDER BY holder, name"


class Changes:
    """What one transaction does to parts. Holders are escaped already."""

    def __init__(self) -> None:
        self._changed: dict[str, dict[str, bytes | None]] = {}
        self._emptied: list[str] = []

    def change(self, holder: str, parts: Mapping[str, bytes | None]) -> dict[str, str | None]:
        """Gives `Note.parts`."""
        escaped = {escape(name): data for name, data in parts.items()}
        self._changed.setdefault(holder, {}).update(escaped)
        return {name: None if data is None else digest(data) for name, data in escaped.items()}

    def remove_all(self, holder: str, *, has_any: bool) -> None:
        self._changed.pop(holder, None)
        if has_any:
            self._emptied.append(holder)

    def store(self, connection: Connection) -> None:
        for chunk in chunks(self._emptied):
            connection.defer(f"DELETE FROM checkrein_parts WHERE holder IN {marks(chunk)}", chunk)
        changes = [(key, *part) for key, parts in self._changed.items() for part in parts.items()]
        for gone in chunks([row[:2] for row in changes if row[2] is None]):
            connection.defer(
                f"""DELETE FROM checkrein_parts WHERE (holder, name) IN (
                SELECT column1, column2 FROM (VALUES {",".join(map(marks, gone))}) AS gone)""",
                [value for row in gone for value in row],
            )
        connection.insert(
            "checkrein_parts (holder, name, data)",
            [row for row in changes if row[2] is not None],
            "ON CONFLICT (holder, name) DO UPDATE SET data = excluded.data",
        )


def read(run_id: str, revision: int, connection: Connection) -> dict[str, bytes] | None:
    found = connection.query(
        """SELECT p.name, p.data FROM checkrein_runs r
        LEFT JOIN checkrein_parts p ON p.holder = r.run_id WHERE r.run_id = ? AND r.revision = ?""",
        (escape(run_id), rows.whole(revision)),
    )
    return {unescape(name): data for name, data in found if name is not None} if found else None


def unsound(stream: Callable[[str], Iterator[Row]]) -> Iterator[str]:
    """The holders whose parts are not those that the ledger has left them with."""
    expected: dict[str, str] = {}
    for holder, notes in groupby(stream(_NOTES), itemgetter(0)):
        digests: dict[str, str | None] = {}
        for _, note in notes:
            with suppress(TypeError, msgspec.DecodeError):  # which the chain's check reports
                digests |= msgspec.json.decode(note, type=rows.Note).parts or {}
        if kept := [(name, each) for name, each in digests.items() if each is not None]:
            expected[holder] = _summary(kept)
    for holder, found in groupby(stream(_PARTS), itemgetter(0)):
        kept = [(str(name), digest(data) if type(data) is bytes else "") for _, name, data in found]
        if expected.pop(holder, None) != _summary(kept):
            yield holder
    yield from expected


def _summary(digests: Iterable[tuple[str, str]]) -> str:
    return digest(msgspec.json.encode(sorted(digests)))
