"""A turn at writing. Every change to a store holds the lock on its head, so they form one order."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import NamedTuple

import msgspec

from checkrein.stores import StoreError
from checkrein_adapters._sql.chain import Chain, Head, Record, content
from checkrein_adapters._sql.connection import Connection, Row, Statement, chunks, marks
from checkrein_adapters._sql.rows import LEDGER, Note
from checkrein_adapters._sql.schema import require_version

_HEAD = "SELECT * FROM checkrein_meta"


class LookUp(NamedTuple):
    """The rows whose key has one of these values."""

    columns: str
    table: str
    key: str
    values: Sequence[str]
    is_exact: bool = False
    """Otherwise they come as one JSON text, which rounds times and holds no bytes. That is quicker,
    as sqlite3 gives up the GIL at each row."""

    def statements(self, connection: Connection) -> list[Statement]:
        if not self.values:
            return []
        columns = self.columns if self.is_exact else connection.ROWS_AS_JSON.format(self.columns)
        select = f"SELECT {columns} FROM {self.table} WHERE {self.key} IN"
        return [(f"{select} {marks(each)}", each) for each in chunks(self.values)]

    def rows(self, answers: Iterable[Sequence[Row]]) -> list[Row]:
        if self.is_exact:
            return [row for found in answers for row in found]
        return [row for ((found,),) in answers for row in msgspec.json.decode(found or "[]")]

    def fetch(self, connection: Connection) -> list[Row]:
        return self.rows(connection.query(*each) for each in self.statements(connection))


class Transaction:
    def __init__(self, connection: Connection, chain: Chain, head: Head) -> None:
        self.connection = connection
        self.chain = chain
        self.head = head
        self.news: set[str] = set()
        """The subjects, escaped, whose waiters are to be woken at the commit."""
        self.found: list[list[Row]] = []
        """The rows for each look-up that it began with."""
        self._appended: list[Record] = []

    def append(
        self, kind: str, run_id: str, note: Note, first_event: int, events: Sequence[bytes] = ()
    ) -> int:
        """Add a record to the ledger, and give its number."""
        body = b"\n".join(events)
        if events and body.count(b"\n") >= len(events):
            raise ValueError("an event is more than one line")
        last = self._appended[-1] if self._appended else self.head
        text = msgspec.json.encode(note).decode()
        seq, fields = last.seq + 1, (kind, run_id, first_event, len(events), text)
        link = self.chain.link(last.hash, seq, content(*fields, body))
        self._appended.append(Record(seq, *fields, link, body))
        self.news.add(run_id)
        return seq

    def flush(self) -> None:
        """Make the appended records visible to this transaction's next statements."""
        if self._appended:
            self.connection.insert(f"checkrein_ledger ({LEDGER})", self._appended)
            last, self._appended = self._appended[-1], []
            self.head = Head(*self.head[:4], last.seq, last.hash)

    def look_up(self, columns: str, table: str, key: str, values: Sequence[str]) -> list[Row]:
        return LookUp(columns, table, key, values).fetch(self.connection)


def read_head(connection: Connection) -> Head:
    return _head(connection.query(_HEAD))


def _head(found: Sequence[Row]) -> Head:
    if len(found) != 1:
        raise StoreError(f"its ledger has been tampered with: it has {len(found)} heads, not one")
    require_version(found[0][0])
    return Head(*found[0][1:])


@contextmanager
def writing(connection: Connection, chain: Chain, *wanted: LookUp) -> Iterator[Transaction]:
    """The lock is held briefly: the look-ups go with the request for it, the changes as one."""
    asked = [each.statements(connection) for each in wanted]
    locking = f"{_HEAD} {connection.LOCK_ROW}", ()
    with connection.transaction(connection.BEGIN_WRITE):
        answers = iter(connection.query_all([locking, *(one for each in asked for one in each)]))
        head = _head(next(answers))
        chain.require_key(head)
        if head != chain.sealed(head):  # sealing it again would hide that
            raise StoreError("the head of its ledger has been altered, so nothing can be added")
        transaction = Transaction(connection, chain, head)
        for look_up, statements in zip(wanted, asked, strict=True):
            transaction.found.append(look_up.rows(islice(answers, len(statements))))
        yield transaction
        transaction.flush()
        if transaction.head != head:
            connection.defer(
                "UPDATE checkrein_meta SET base = ?, base_hash = ?, seq = ?, hash = ?, seal = ?",
                chain.sealed(transaction.head)[2:],
            )
        if transaction.news:
            connection.announce(head.ledger, transaction.news)
