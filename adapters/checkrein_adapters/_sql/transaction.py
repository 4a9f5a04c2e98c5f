"""A turn at writing. Every change to a store holds the lock on its head, so they form one order."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import msgspec

from checkrein.stores import StoreError
from checkrein_adapters._sql.chain import Chain, Head, Record, content
from checkrein_adapters._sql.connection import Connection, Row, chunks, marks
from checkrein_adapters._sql.rows import LEDGER, Note
from checkrein_adapters._sql.schema import require_version


class Transaction:
    def __init__(self, connection: Connection, chain: Chain, head: Head) -> None:
        self.connection = connection
        self.chain = chain
        self.head = head
        self.news: set[str] = set()
        """The subjects, escaped, whose waiters are to be woken at the commit."""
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
            self.head = self.head._replace(seq=last.seq, hash=last.hash)

    def look_up(self, columns: str, table: str, key: str, values: Sequence[str]) -> Iterator[Row]:
        """Rows of texts and numbers, fetched as one: sqlite3 gives up the GIL at each row."""
        select = f"SELECT {self.connection.ROWS_AS_JSON.format(columns)} FROM {table} WHERE {key}"
        for chunk in chunks(values):
            ((found,),) = self.connection.query(f"{select} IN {marks(chunk)}", chunk)
            yield from msgspec.json.decode(found or "[]")


def read_head(connection: Connection, lock: str = "") -> Head:
    found = connection.query(f"SELECT * FROM checkrein_meta {lock}")
    if len(found) != 1:
        raise StoreError(f"its ledger has been tampered with: it has {len(found)} heads, not one")
    require_version(found[0][0])
    return Head(*found[0][1:])


@contextmanager
def writing(connection: Connection, chain: Chain) -> Iterator[Transaction]:
    with connection.transaction(connection.BEGIN_WRITE):
        head = read_head(connection, connection.LOCK_ROW)
        chain.require_key(head)
        if head != chain.sealed(head):  # sealing it again would hide that
            raise StoreError("the head of its ledger has been altered, so nothing can be added")
        transaction = Transaction(connection, chain, head)
        yield transaction
        transaction.flush()
        if transaction.head != head:
            connection.query(
                "UPDATE checkrein_meta SET base = ?, base_hash = ?, seq = ?, hash = ?, seal = ?",
                chain.sealed(transaction.head)[2:],
            )
        if transaction.news:
            connection.announce(head.ledger, transaction.news)
