"""A connection that is opened when needed, and again when lost."""

import errno
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from checkrein.stores import StoreError, StoreUnavailable
from checkrein_adapters._sql import schema
from checkrein_adapters._sql.chain import Chain
from checkrein_adapters._sql.connection import Connection, Database

_Result = TypeVar("_Result")
_SHORTAGES = (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ENOSPC, errno.EDQUOT, errno.ENOLCK)


class Unstorable(StoreError):
    """The fault lies in the values of one call, and nothing was changed."""


class Unreachable(StoreUnavailable):
    """No connection could be made, so the calls that waited meanwhile need not try."""


class Link:
    """Belongs to one thread, but for `abort`."""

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
                connection = self._connected()
                return work(connection)
            except StoreError as error:
                raise type(error)(f"{database.name}: {error}") from None
            except Exception as error:
                message = f"{database.name}: {database.explain(error)}"
                in_doubt = connection is not None and connection.in_doubt
                is_shortage = isinstance(error, OSError) and error.errno in _SHORTAGES
                if connection and not (in_doubt or is_shortage or database.is_outage(error)):
                    raise Unstorable(message) from None
                self.close()
                if in_doubt:
                    message += " (while committing, so the change may or may not have been saved)"
                if not (is_shortage or database.is_transient(error)):
                    raise StoreError(message) from None
                if in_doubt or not may_repeat or not database.is_disconnection(error):
                    raise (StoreUnavailable if connection else Unreachable)(message) from None
                may_repeat = False

    def abort(self) -> None:
        if (connection := self._connection) is not None:
            connection.abort()

    def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            with suppress(Exception):  # whatever was acknowledged is safe already
                connection.close()

    def _connected(self) -> Connection:
        connection = self._connection or self._open()
        if connection.is_standby and self._database.is_written:
            self.close()
            raise Unreachable("the server is a read-only standby")
        return connection

    def _open(self) -> Connection:
        self._connection = connection = self._database.connect()
        try:
            schema.prepare(connection, self._chain, self._database)
        except BaseException:
            self.close()
            raise
        return connection
