"""Fixtures that give a test an empty store. Import both, as `store_address` uses the other."""

import os
import secrets
import sqlite3
import subprocess
from contextlib import closing, contextmanager
from pathlib import Path
from urllib.parse import quote

import psycopg
import pytest

from checkrein_adapters.postgres import PostgresStore
from checkrein_adapters.sqlite import SQLiteStore

SERVER = "CHECKREIN_TEST_POSTGRES_URL"
BINARIES = "CHECKREIN_TEST_POSTGRES_BIN"


@pytest.fixture
def postgres_url():
    """The URL of an empty schema, which is dropped afterwards."""
    server = os.environ.get(SERVER)
    if not server:
        pytest.skip(f"needs a PostgreSQL server: set {SERVER}")
    with new_schema(server) as url:
        yield url


@contextmanager
def new_schema(server):
    schema = f"test_{secrets.token_hex(8)}"
    with psycopg.connect(server, autocommit=True) as connection:
        connection.execute(f"CREATE SCHEMA {schema}")
    options = quote(f"-csearch_path={schema}")
    yield f"{server}{'&' if '?' in server else '?'}options={options}&application_name={schema}"
    with psycopg.connect(server, autocommit=True) as connection:
        connection.execute(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = %s",
            (schema,),
        )
        connection.execute(f"DROP SCHEMA {schema} CASCADE")


@pytest.fixture(params=["sqlite", "postgres"])
def store_address(request, tmp_path):
    """As text: the path of a SQLite file that does not exist yet, or a PostgreSQL URL."""
    if request.param == "sqlite":
        return str(tmp_path / "runs.db")
    return request.getfixturevalue("postgres_url")


def is_postgres(address):
    return str(address).startswith(("postgres://", "postgresql://"))


def open_store(address, **options):
    return (PostgresStore if is_postgres(address) else SQLiteStore)(address, **options)


@contextmanager
def connect(address):
    """A plain connection to a store's database, which commits each statement."""
    if is_postgres(address):
        connection = psycopg.connect(address, autocommit=True)
    else:
        connection = sqlite3.connect(address, isolation_level=None)
    with closing(connection):
        yield connection


def sql(address, statement, *parameters):
    """Run a statement behind the store's back, and give its rows. Parameters are marked `?`."""
    with connect(address) as connection:
        if is_postgres(address):
            cursor = connection.execute(statement.replace("?", "%s"), parameters or None)
        else:
            cursor = connection.execute(statement, parameters)
        return cursor.fetchall() if cursor.description else []


def everything(address):
    """SQLite's files, or PostgreSQL's tables.

    Another process reads the files, since closing one would drop this process's locks on it.
    """
    if not is_postgres(address):
        return subprocess.check_output(["cat", *Path(address).parent.iterdir()])
    names = "ledger runs parts effects tells accounts holds conversations erased halts leases meta"
    return repr([sql(address, f"SELECT * FROM checkrein_{n}") for n in names.split()]).encode()
