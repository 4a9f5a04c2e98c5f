"""Databases as a release left them, by default release 1.

As a program, it opens the store at an address.
"""

import shutil
import sys

import anyio
import psycopg

from support.databases import is_postgres, open_store, sql
from support.paths import TESTS

FIXTURES = TESTS / "fixtures"


def restore(address, version=1):
    """Gives the head that was exported from it."""
    if is_postgres(address):
        with psycopg.connect(address, autocommit=True) as connection:
            connection.execute((FIXTURES / f"postgres-{version}.sql").read_text())
        return (FIXTURES / f"postgres-{version}.head").read_text().strip()
    shutil.copy(FIXTURES / f"sqlite-{version}.db", address)
    return (FIXTURES / f"sqlite-{version}.head").read_text().strip()


def crowd(address, count):
    """Add ended runs, each with a reference. They are not chained, so `verify` objects to them."""
    numbers = f"WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {count})"
    body = """'{"type":"run_started","reference":"T-' || i || '"}'"""
    body = f"convert_to({body}, 'UTF8')" if is_postgres(address) else f"CAST({body} AS BLOB)"
    sql(
        address,
        f"""{numbers} INSERT INTO checkrein_runs SELECT 'many-' || i, host, token, cancel, revision,
        status, agent, owner, started_at, updated_at, reason, expires_at, {body}
        FROM n, checkrein_runs WHERE run_id = 'approved'""",
    )
    sql(
        address,
        f"""{numbers} INSERT INTO checkrein_ledger
        SELECT 1000 + i, 'record', 'many-' || i, 0, 1, '', '', {body} FROM n""",
    )


if __name__ == "__main__":
    import logging

    class Halting(logging.StreamHandler):
        """Stands still half-way, for as long as its input is open."""

        def emit(self, record):
            super().emit(record)
            if record.getMessage().endswith(" 50%"):
                sys.stdin.read()

    logging.lastResort = Halting()
    logging.lastResort.setLevel(logging.WARNING)
    anyio.run(open_store(sys.argv[1]).load, "paused")
