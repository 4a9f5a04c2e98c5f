"""From version 1 to 2, in one transaction. It changes no record, so every hash stays as it was."""

import logging
import math
import time
from collections.abc import Sequence
from contextlib import suppress

import msgspec

from checkrein.stores import StoreError
from checkrein_adapters._sql import limits
from checkrein_adapters._sql.connection import Connection, Database, Row, marks
from checkrein_adapters._sql.text import escape

_log = logging.getLogger("checkrein")


class _Opening(msgspec.Struct):
    """The part of a run's first event that becomes its labels."""

    requester: str | None = None
    reference: str | None = None


def migrate(connection: Connection, statements: Sequence[str], database: Database) -> object:
    """Gives the version that the store then has. Another process may have been quicker."""
    database.migrations.add(connection)
    try:
        return _migrate(connection, statements, database.name)
    finally:
        database.migrated_at = time.monotonic()
        database.migrations.discard(connection)


def _migrate(connection: Connection, statements: Sequence[str], name: str) -> object:
    with connection.transaction(connection.BEGIN_WRITE):
        for sql in connection.TAKE_TIME:
            connection.query(sql)
        ((version,),) = connection.query(
            f"SELECT version FROM checkrein_meta {connection.LOCK_ROW}"
        )
        if version != 1:
            return version
        _require_drained(connection)
        progress = _Progress(name, connection.query("SELECT COUNT(*) FROM checkrein_runs")[0][0])
        for sql in statements:
            connection.query(sql)
        _label_runs(connection, progress)
        connection.query("UPDATE checkrein_meta SET version = 2")
    progress.say("done")
    return 2


def _require_drained(connection: Connection) -> None:
    """Such a host checks the version at every write, so its runs would crash."""
    now = connection.NOW
    ((hosts, seconds),) = connection.query(
        f"SELECT COUNT(*), MAX(expires_at) - {now} FROM checkrein_leases WHERE expires_at > {now}"
    )
    if hosts:
        raise StoreError(
            f"it has format version 1, and cannot be migrated while checkrein 0.1 uses it ({hosts} "
            "with a live lease): drain and stop those hosts, then try again. The lease of one that "
            f"was killed lapses within {math.ceil(seconds)} s"
        )


def _label_runs(connection: Connection, progress: "_Progress") -> None:
    after: Row = ()
    while page := connection.query(
        f"""SELECT run_id, (SELECT body FROM checkrein_ledger l
            WHERE l.run_id = r.run_id AND l.events > 0 ORDER BY l.seq LIMIT 1)
        FROM checkrein_runs r {"WHERE run_id > ?" if after else ""} ORDER BY run_id LIMIT ?""",
        (*after, limits.MIGRATED_RUNS),
    ):
        after = page[-1][:1]
        if found := [(run_id, *labels) for run_id, body in page if (labels := _labels(body))]:
            connection.query(
                f"""UPDATE checkrein_runs SET requester = found.column2, reference = found.column3
                FROM (VALUES {",".join(map(marks, found))}) AS found
                WHERE run_id = found.column1""",
                [value for row in found for value in row],
            )
        progress.advance(len(page))


def _labels(body: object) -> Row:
    with suppress(ValueError, RecursionError):  # `verify` says what is wrong with it
        if isinstance(body, bytes):
            first = msgspec.json.decode(body.partition(b"\n")[0], type=_Opening)
            if first != _Opening():
                return escape(first.requester), escape(first.reference)
    return ()


class _Progress:
    """A warning reaches the terminal even where logging is not set up. A small store makes none."""

    def __init__(self, name: str, runs: int) -> None:
        self._name, self._runs, self._done = name, runs, 0
        self._level = logging.WARNING if runs >= limits.MIGRATED_LOUDLY else logging.INFO
        self.say("begun")

    def advance(self, runs: int) -> None:
        before, self._done = self._done, self._done + runs
        has_passed_a_tenth = self._done * 10 // self._runs > before * 10 // self._runs
        if has_passed_a_tenth or time.monotonic() > self._said_at + limits.PROGRESS_SECONDS:
            self.say(f"{self._done * 100 // self._runs}%")

    def say(self, stage: str) -> None:
        self._said_at = time.monotonic()
        runs = f"{self._runs:,}"
        _log.log(self._level, "%s: migrating %s runs to format 2: %s", self._name, runs, stage)
