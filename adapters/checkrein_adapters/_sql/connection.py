"""What differs between the databases."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Collection, Generator, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain
from typing import Any, ClassVar, TypeVar

from checkrein_adapters._sql import limits

Row = Sequence[Any]
Statement = tuple[str, Row]
_Item = TypeVar("_Item")


class Connection(ABC):
    """One thread's connection. Statements mark their parameters with `?`."""

    TYPES: ClassVar[dict[str, str]]
    """This database's names for the column types in the schema."""
    NOW: ClassVar[str]
    """An expression for the Unix time."""
    ROWS_AS_JSON: ClassVar[str]
    """An aggregate of the columns `{}` into the text of a JSON array of arrays."""
    JOINED: ClassVar[str]
    """An aggregate of the bytes `{}`, end to end."""
    FLOOR: ClassVar[str]
    """The whole part of `{}`, which is not negative."""
    BEGIN_WRITE: ClassVar[str]
    BEGIN_SNAPSHOT: ClassVar[str]
    TAKE_TIME: ClassVar[Sequence[str]] = ()
    """Statements that lift the limits on how long the present transaction may take."""
    LOCK_ROW: ClassVar[str]
    """Ends a `SELECT` in a transaction, to keep out other writers until the commit."""

    in_doubt = False
    """A commit was sent and has not been answered."""
    is_standby = False
    """It leads to a copy of the database, which may be behind."""

    @abstractmethod
    def query(self, sql: str, parameters: Row = ()) -> Sequence[Row]:
        """Run a statement and give its rows, if any."""

    def query_all(self, statements: Sequence[Statement]) -> list[Sequence[Row]]:
        """One after another, but in one round trip if there is a server."""
        return [self.query(*statement) for statement in statements]

    def defer(self, sql: str, parameters: Row) -> None:
        """Run a statement of a transaction, at the latest before the next query or the commit.

        Those that wait together do not see each other's changes, so they must touch different rows.
        """
        self.query(sql, parameters)

    def catch_up(self) -> None:  # noqa: B027
        """Run what has been deferred."""

    @abstractmethod
    def stream(self, sql: str, parameters: Row = ()) -> Generator[Row, None, None]:
        """Give the rows of a query a few at a time. Needs a transaction."""

    @abstractmethod
    def set_up(self, schema: Sequence[tuple[str, Row]]) -> None:
        """Run these statements if the store does not exist yet, whoever else is trying to."""

    @abstractmethod
    def reclaim(self) -> None:
        """Free the space of deleted rows."""

    def scrub(self) -> None:
        """Leave as little of deleted rows in the database's files as it allows."""
        self.reclaim()

    @abstractmethod
    def close(self) -> None: ...

    def abort(self) -> None:  # noqa: B027
        """From another thread, make the statement in progress fail, if it waits for a server."""

    def announce(self, ledger: str, subjects: Collection[str]) -> None:  # noqa: B027
        """Have the commit wake those who wait for news of these, if the database can."""

    @contextmanager
    def transaction(self, begin: str) -> Iterator[None]:
        self.in_doubt = False
        self.query(begin)
        try:
            yield
            self.catch_up()
        except BaseException:
            with suppress(Exception):  # the database may have rolled back, or gone
                self.query("ROLLBACK")
            raise
        self.in_doubt = True
        self.query("COMMIT")
        self.in_doubt = False

    def insert(self, into: str, rows: Sequence[Row], on_conflict: str = "") -> None:
        """It is deferred."""
        for chunk in chunks(rows) if rows else ():
            values = ",".join([marks(chunk[0])] * len(chunk))
            parameters = [*chain.from_iterable(chunk)]
            self.defer(f"INSERT INTO {into} VALUES {values} {on_conflict}", parameters)


class Database(ABC):
    """Where a store is, and what its driver's errors mean."""

    name: str
    """For messages. It holds no secret."""
    is_written = False
    """This process writes to it, and so must read what it wrote."""
    migrated_at = -math.inf

    def __init__(self, *, migrates: bool = True) -> None:
        self.migrates = migrates
        """Otherwise it is left at version 1, if it has that."""
        self.migrations: set[Connection] = set()
        """The connections that are migrating it, or waiting for one that is."""

    @property
    def is_migrating(self) -> bool:
        """It stays so for a moment, in which the calls that waited can be answered or repeated."""
        return bool(self.migrations) or time.monotonic() < self.migrated_at + limits.SETTLE_SECONDS

    @abstractmethod
    def connect(self) -> Connection: ...

    @abstractmethod
    def explain(self, error: Exception) -> str: ...

    @abstractmethod
    def is_outage(self, error: Exception) -> bool:
        """Whether the driver's error would have met any statement, whatever its values."""

    @abstractmethod
    def is_transient(self, error: Exception) -> bool:
        """Whether waiting can cure it."""

    def is_disconnection(self, error: Exception) -> bool:
        return False


def marks(values: Row) -> str:
    return f"({','.join('?' * len(values))})"


def chunks(items: Sequence[_Item]) -> Sequence[Sequence[_Item]]:
    if len(items) <= (most := limits.STATEMENT_ROWS):
        return (items,) if items else ()
    return [items[start : start + most] for start in range(0, len(items), most)]
