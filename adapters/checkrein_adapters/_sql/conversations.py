"""Conversations. Each has parts and ledger records of its own, since it outlives its runs."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import astuple, dataclass

import msgspec

from checkrein.stores import RunRecord, StoredConversation
from checkrein_adapters._sql import parts, rows
from checkrein_adapters._sql.chain import digest
from checkrein_adapters._sql.connection import Connection, Row, chunks, marks
from checkrein_adapters._sql.text import escape, unescape
from checkrein_adapters._sql.transaction import Transaction

COLUMNS = "name, owner, requesters, updated_at, run_id, is_busy, revision"
_REPLACING = rows.replacing("holder", "requesters, updated_at, run_id, is_busy, revision")


@dataclass(slots=True)
class _Conversation:
    """Texts are as in the table."""

    name: str
    owner: str | None
    requesters: str = "[]"
    """Those of its runs, in JSON, from the first on."""
    updated_at: float = 0
    run_id: str = ""
    is_busy: int = 0
    revision: int = 0
    """The number of its latest record in the ledger."""


def holder_of(name: str, owner: str | None) -> str:
    """What its parts and records have in place of a run's id. No escaped text begins so."""
    return f"\x01c{rows.digest_of_labels((name, owner))}"


def state_of(row: Row) -> str:
    """The digest of the columns that decide who may read it, and when it is removed."""
    name, owner, requesters, updated_at, *_ = row
    first = msgspec.json.decode(requesters)[0]
    return digest(msgspec.json.encode((name, owner, first, float.hex(float(updated_at)))))


class Changes:
    """What one transaction does to conversations. Names and owners are escaped already."""

    def __init__(
        self,
        transaction: Transaction,
        their_parts: parts.Changes,
        wanted: Iterable[tuple[str, str | None]],
    ) -> None:
        self._transaction, self._parts = transaction, their_parts
        holders = list({holder_of(*each) for each in wanted})
        select = f"SELECT holder, {COLUMNS} FROM checkrein_conversations WHERE holder IN"
        self._found = {  # not by `look_up`, which rounds times
            row[0]: _Conversation(*row[1:])
            for chunk in chunks(holders)
            for row in transaction.connection.query(f"{select} {marks(chunk)}", chunk)
        }
        self._changed: dict[str, _Conversation] = {}

    def take(self, name: str, requester: str | None, record: RunRecord, follows: int) -> bool:
        """Say whether the run may be created."""
        holder = holder_of(name, owner := escape(record.owner))
        found = self._found.get(holder) or _Conversation(name, owner)
        if found.is_busy or found.revision != follows:
            return False
        self._found[holder] = self._changed[holder] = found
        found.run_id, found.is_busy = escape(record.run_id), 1
        if requester not in (requesters := msgspec.json.decode(found.requesters)):
            found.requesters = msgspec.json.encode([*requesters, requester]).decode()
        return True

    def release(self, name: str, record: RunRecord, changes: Mapping[str, bytes | None]) -> None:
        holder = holder_of(name, escape(record.owner))
        if (found := self._found.get(holder)) is not None:
            self._changed[holder], found.is_busy = found, 0
            found.updated_at = record.updated_at
            note = rows.Note("", 0, state=state_of(astuple(found)))
            note.parts = self._parts.change(holder, changes)
            found.revision = self._transaction.append("conversation", holder, note, 0)

    def store(self) -> None:
        changed = [(holder, *astuple(each)) for holder, each in self._changed.items()]
        into = f"checkrein_conversations (holder, {COLUMNS})"
        self._transaction.connection.insert(into, changed, _REPLACING)


def read(
    name: str, owner: str | None, with_parts: bool, connection: Connection
) -> StoredConversation | None:
    holder = holder_of(escape(name), escape(owner))
    found = connection.query(
        """SELECT revision, run_id, is_busy, requesters, NULL, NULL
        FROM checkrein_conversations WHERE holder = ? UNION ALL
        SELECT NULL, NULL, NULL, NULL, name, data FROM checkrein_parts WHERE holder = ?""",
        (holder, holder if with_parts else ""),
    )
    if (own := next((row for row in found if row[0] is not None), None)) is None:
        return None
    revision, run_id, is_busy, requesters, _, _ = own
    people = tuple(map(unescape, msgspec.json.decode(requesters)))
    kept = {unescape(row[4]): row[5] for row in found if row is not own}
    return StoredConversation(revision, unescape(run_id), bool(is_busy), people, kept)


def remove(holders: Sequence[str], connection: Connection) -> None:
    """All but their records in the ledger."""
    for table in ("checkrein_conversations", "checkrein_parts"):
        connection.query(f"DELETE FROM {table} WHERE holder IN {marks(holders)}", holders)
