"""A store in PostgreSQL, for hosts on several machines. See docs/ledger.md."""

import os
import re
import selectors
import socket
import threading
from collections.abc import Awaitable, Callable, Collection, Generator, Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from typing import Any, ClassVar

from checkrein.stores import StoreError
from checkrein_adapters._extras import needing
from checkrein_adapters._sql import limits
from checkrein_adapters._sql.connection import Connection, Database, Row, Statement
from checkrein_adapters._sql.news import Listener, topic
from checkrein_adapters._sql.store import SQLStore
from checkrein_adapters._sql.transaction import read_head

with needing("postgres"):
    import psycopg
    from psycopg import sql as composing
    from psycopg.conninfo import conninfo_to_dict

__all__ = ["PostgresStore"]

_CREATION_LOCK = int.from_bytes(b"ckrn")
_FROZEN_SECONDS = 5
"""The server ends a transaction that is silent for this long, so a frozen host frees the lock."""
_DEFAULTS = {
    "fallback_application_name": "checkrein",
    "keepalives_idle": "10",
    "keepalives_interval": "5",
    "keepalives_count": "3",
    "tcp_user_timeout": "25000",
}
_PARAMETERS = 65_535
"""In one statement."""
_TOPICS = 800
"""In one notification, which holds 8,000 bytes."""
_BAD_VALUES = ("22", "23", "54")
"""The classes of SQLSTATE for bad data, a broken constraint and a value too large."""
_LOST = ("08", "57P", "25P03", "25006")
"""The connection is gone, or its server no longer takes writes."""
_PASSING = (*_LOST, "40", "53000", "53100", "53200", "53300", "55P03", "57014")
"""Also a conflict, no disk, memory or connection to spare, and a timeout of a lock or statement."""
_TURNED_AWAY = re.compile(
    r"authentication failed|no password supplied|pg_hba\.conf|not permitted to log in"
    r'|(database|role) ".*" does not exist|no such (database|user)|permission denied'
    r"|certificate|does not support SSL|invalid .*(value|option)|unrecognized configuration",
    re.IGNORECASE,
)
"""Refusals that waiting does not cure. libpq gives no SQLSTATE for a failure to connect."""


class PostgresStore(SQLStore):
    """Keeps runs, their ledger and the effect journal in tables that it makes on first use.

    `url` is any libpq connection string. With a `key` of 16 bytes or more, the ledger cannot be
    rewritten unnoticed without that key. With `migrate=False`, a store that 0.1 wrote is left as
    it is, and can be read only by `runs`, `count`, `events` and `effects`.
    """

    def __init__(self, url: str, *, key: str | bytes | None = None, migrate: bool = True) -> None:
        super().__init__(_Server(url, migrates=migrate), key)
        self._listener = Listener(self._new_link, _listen)

    def news(self, subject: str) -> AbstractContextManager[Callable[[], Awaitable[None]]]:
        return self._listener.news(subject)

    async def aclose(self) -> None:
        try:
            await super().aclose()
        finally:
            await self._listener.close()


class _Server(Database):
    def __init__(self, url: str, *, migrates: bool = True) -> None:
        super().__init__(migrates=migrates)
        given = _parse(url)
        if given is None:
            raise ValueError(
                "the PostgreSQL URL is malformed: expected postgresql://user:password@host:port/"
                "database, with any of @ / % in the password percent-encoded"
            )
        timeout = os.environ.get("PGCONNECT_TIMEOUT", "10")
        self._settings: dict[str, Any] = (
            _DEFAULTS | {"connect_timeout": timeout} | given | {"client_encoding": "UTF8"}
        )
        if "," in given.get("host", "") and "PGTARGETSESSIONATTRS" not in os.environ:
            self._settings.setdefault("target_session_attrs", "read-write")
        place = ":".join(given[part] for part in ("host", "port") if part in given)
        self.name = f"PostgreSQL store {place}/{given.get('dbname', '')}"

    def connect(self) -> Connection:
        return _Connection(
            psycopg.connect(autocommit=True, prepare_threshold=None, **self._settings)
        )

    def explain(self, error: Exception) -> str:
        text = str(error)
        if isinstance(error, psycopg.errors.LockNotAvailable):
            text = f"another process has kept it locked for {limits.LOCK_SECONDS:g} s"
        elif isinstance(error, psycopg.Error):  # the details can quote a row
            text = error.diag.message_primary or text
        for secret in ("password", "sslpassword"):
            if self._settings.get(secret):
                text = text.replace(self._settings[secret], "***")
        return " ".join(text.split())

    def is_outage(self, error: Exception) -> bool:
        if isinstance(error, psycopg.Error) and error.sqlstate:
            return not error.sqlstate.startswith(_BAD_VALUES)
        return isinstance(error, psycopg.OperationalError | psycopg.InterfaceError)

    def is_transient(self, error: Exception) -> bool:
        if state := getattr(error, "sqlstate", None):
            return bool(state.startswith(_PASSING))
        return self.is_outage(error) and not _TURNED_AWAY.search(str(error))

    def is_disconnection(self, error: Exception) -> bool:
        state = getattr(error, "sqlstate", None)
        return self.is_outage(error) and (not state or state.startswith(_LOST))


class _Connection(Connection):
    TYPES: ClassVar = {
        "int": "bigint",
        "real": "double precision",
        "text": 'text COLLATE "C"',
        "bytes": "bytea",
    }
    NOW = "date_part('epoch', statement_timestamp())"
    ROWS_AS_JSON = "json_agg(json_build_array({}))::text"
    JOINED = "string_agg({}, '')"
    FLOOR = "floor({})"
    BEGIN_WRITE = "BEGIN ISOLATION LEVEL READ COMMITTED"
    BEGIN_SNAPSHOT = """BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY;
        SET LOCAL statement_timeout = 0; SET LOCAL idle_in_transaction_session_timeout = '10min'"""
    TAKE_TIME = ("SET LOCAL statement_timeout = 0",)
    LOCK_ROW = "FOR UPDATE"

    def __init__(self, driver: psycopg.Connection[Any]) -> None:
        self._driver = driver
        try:  # the driver closes its descriptor when it likes, so `abort` needs one of its own
            self._socket = socket.socket(fileno=socket.dup(driver.fileno()))
        except OSError:
            driver.close()
            raise
        self._closing = threading.Lock()
        self._deferred: list[str] = []
        self._values: list[Any] = []

    def query(self, sql: str, parameters: Row = ()) -> Sequence[Row]:
        if sql == "ROLLBACK":
            self._deferred, self._values = [], []
        self.catch_up()
        with psycopg.RawCursor(self._driver) as cursor:  # the usual one parses long SQL slowly
            numbered = sql.replace("?", "$%d") % (*range(1, len(parameters) + 1),)
            cursor.execute(numbered, parameters or None)
            return cursor.fetchall() if cursor.description else ()

    def query_all(self, statements: Sequence[Statement]) -> list[Sequence[Row]]:
        """The server binds values only for a single statement, so the driver quotes these."""
        self.catch_up()
        script = ";".join(sql for sql, _ in statements).replace("?", "%s")
        with psycopg.ClientCursor(self._driver) as cursor:
            cursor.execute(script, [value for _, values in statements for value in values])
            found: list[Sequence[Row]] = [cursor.fetchall()]
            while cursor.nextset():
                found.append(cursor.fetchall())
            return found

    def defer(self, sql: str, parameters: Row) -> None:
        if len(self._values) + len(parameters) > _PARAMETERS:
            self.catch_up()
        self._deferred.append(sql)
        self._values += parameters

    def catch_up(self) -> None:
        """As one statement. In a pipeline, the server would not time out a host that froze."""
        if self._deferred:
            (*earlier, last), values = self._deferred, self._values
            self._deferred, self._values = [], []
            named = ", ".join(f"s{number} AS ({sql})" for number, sql in enumerate(earlier))
            self.query(f"WITH {named} {last}" if earlier else last, values)

    def stream(self, sql: str, parameters: Row = ()) -> Generator[Row, None, None]:
        self.catch_up()
        with self._driver.cursor("checkrein") as cursor:
            yield from cursor.execute(sql.replace("?", "%s"), parameters or None)

    def set_up(self, schema: Sequence[tuple[str, Row]]) -> None:
        encoding = self._driver.info.parameter_status("server_encoding")
        if encoding not in ("UTF8", "SQL_ASCII"):
            raise StoreError(f"the database's encoding is {encoding}, and must be UTF8")
        settings = {
            "lock_timeout": int(limits.LOCK_SECONDS * 1000),
            "statement_timeout": int(limits.ANSWER_SECONDS * 1000),
            "idle_in_transaction_session_timeout": _FROZEN_SECONDS * 1000,
            "extra_float_digits": 3,
            "jit": "off",
        }
        ((commits, self.is_standby),) = self.query(
            "SELECT current_setting('synchronous_commit'), pg_is_in_recovery()"
        )
        if commits == "off":
            settings["synchronous_commit"] = "on"
        self.query(
            "SELECT " + ", ".join(["set_config(?, ?, false)"] * len(settings)),
            [str(part) for setting in settings.items() for part in setting],
        )
        if self._is_new():
            with self.transaction(self.BEGIN_WRITE):
                self.query("SELECT pg_advisory_xact_lock(?)", (_CREATION_LOCK,))
                if self._is_new():
                    for statement in schema:
                        self.query(*statement)

    def reclaim(self) -> None:
        self.query("SET statement_timeout = 0")
        self.query(
            """VACUUM (SKIP_LOCKED) checkrein_ledger, checkrein_runs, checkrein_parts,
            checkrein_effects, checkrein_conversations, checkrein_tells, checkrein_accounts,
            checkrein_halts"""
        )

    def close(self) -> None:
        with self._closing, self._socket:
            self._driver.close()

    def abort(self) -> None:
        with self._closing, suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def announce(self, ledger: str, subjects: Collection[str]) -> None:
        topics = list(map(topic, subjects))
        payloads = [" ".join(topics[at : at + _TOPICS]) for at in range(0, len(topics), _TOPICS)]
        self.defer(
            "SELECT pg_notify(?, payload) FROM unnest(?::text[]) AS payload",
            (_channel(ledger), payloads),
        )
        self.catch_up()  # a `SELECT` is sure to run only if it comes last

    def _is_new(self) -> bool:
        return not self.query(
            """SELECT 1 FROM pg_catalog.pg_tables
            WHERE schemaname = current_schema() AND tablename = 'checkrein_meta'"""
        )


def _channel(ledger: str) -> str:
    """Channels belong to the database, and each of its schemas has a ledger of its own."""
    return f"checkrein_{ledger}"


def _listen(connection: Connection, stop: socket.socket) -> Iterator[list[str]]:
    assert isinstance(connection, _Connection)
    driver, channel = connection._driver, _channel(read_head(connection).ledger)
    driver.execute(composing.SQL("LISTEN {}").format(composing.Identifier(channel)))
    with selectors.DefaultSelector() as selector:
        selector.register(driver.fileno(), selectors.EVENT_READ)
        selector.register(stop, selectors.EVENT_READ)
        while True:
            yield [each for note in driver.notifies(timeout=0) for each in note.payload.split()]
            if any(key.fileobj is stop for key, _ in selector.select(limits.WATCH_SECONDS)):
                return


def _parse(url: str) -> dict[str, str] | None:
    """`None` if it is malformed. libpq's complaint could quote the password."""
    try:
        given = {name: str(value) for name, value in conninfo_to_dict(url).items()}
    except (psycopg.Error, UnicodeError):
        return None
    spilled = "@" in given.get("host", "")[1:] or ("://" in url and "@" in given.get("dbname", ""))
    return given if not spilled and re.fullmatch(r"[\d,]*", given.get("port", "")) else None
