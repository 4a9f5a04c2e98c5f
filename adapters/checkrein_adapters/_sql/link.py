"""A connection that is opened when needed, and again when lost."""

from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from checkrein.stores import StoreError
from checkrein_adapters._sql import schema
from checkrein_adapters._sql.chain import Chain
from checkrein_adapters._sql.connection import Connection, Database

_Result = TypeVar("_Result")


class Unstorable(StoreError):
    """The fault lies in the values of one call, and nothing was changed."""


class Link:
    """Belongs to one thread."""

    def __init__(self, database: Database, chain: Chain) -> None:
        self._database = database
        self._chain = chain
        self._connection: Connection | None = None

    def use(self, work: Callable[[Connection], _Result]) -> _Result:
        """Raises only `StoreError`. Work that lost its connection before a commit is repeated."""
        database, may_repeat = self._database, self._connection is not None
        while True:
            connection = None
            try:
                connection = self._connection or self._open()
                return work(connection)
            except StoreError as error:
                raise StoreError(f"{database.name}: {error}") from None
            except Exception as error:
                message = f"{database.name}: {database.explain(error)}"
                in_doubt = connection is not None and connection.in_doubt
                if connection and not in_doubt and not database.is_outage(error):
                    raise Unstorable(message) from None
                self.close()
                if in_doubt:
                    message += " (while committing, so the change may or may not have been saved)"
                if in_doubt or not may_repeat or not database.is_disconnection(error):
                    raise StoreError(message) from None
                may_repeat = False

    def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            with suppress(Exception):  # whatever was acknowledged is safe already
                connection.close()

    def _open(self) -> Connection:
        self._connection = connection = self._database.connect()
        try:
            schema.prepare(connection, self._chain)
        except BaseException:
            self.close()
            raise
        return connection
