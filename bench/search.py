"""How long it takes to find one run among a million.

Usage: python -m bench.search [URL] [--help]    (on PostgreSQL it makes a schema, and drops it)
"""

import argparse
import secrets
import sqlite3
import statistics
import tempfile
import time
from collections.abc import Callable
from contextlib import aclosing, closing

import anyio
import psycopg
from psycopg.conninfo import make_conninfo

from checkrein.stores import Search, Store
from checkrein_adapters.postgres import PostgresStore
from checkrein_adapters.sqlite import SQLiteStore

SAMPLES = 15
SENTENCE = "Please look into the parcel that never came, and tell the customer what you find. "
_SCATTER = 2_654_435_761
"""It is odd, so the runs' numbers times this are all different in their last 32 bits."""
_NUMBERS = """WITH RECURSIVE n(i) AS (
    SELECT CAST(1 AS bigint) UNION ALL SELECT i + 1 FROM n WHERE i < {})"""


def short_id(number: int) -> str:
    return f"{number * _SCATTER % 2**32:08x}"


def filling(runs: int, prompt_chars: int, *, on_postgres: bool) -> list[str]:
    """Ended runs, each with its first event. They are not chained, so they would not verify."""
    scattered = f"i * {_SCATTER} % {2**32}"
    head = f"lpad(to_hex({scattered}), 8, '0')" if on_postgres else f"printf('%08x', {scattered})"
    run_id = f"{head} || '{'0' * 24}'"
    text = (SENTENCE * (prompt_chars // len(SENTENCE) + 1))[:prompt_chars]
    prompt = f"CASE WHEN i > {runs - Search.RECENT_RUNS} THEN '{text}' ELSE '' END"
    event = f"""'{{"type":"run_started","prompt":"' || {prompt} || ' Order no' || i || '."}}'"""
    body = f"convert_to({event}, 'UTF8')" if on_postgres else f"CAST({event} AS BLOB)"
    return [
        f"""{_NUMBERS.format(runs)} INSERT INTO checkrein_runs (run_id, host, token, revision,
            status, agent, owner, started_at, updated_at, reason, data, reference, conversation)
        SELECT {run_id}, 'host', 1, 2, 'ended', 'agent-' || i % 10, 'owner-' || i % 100, i, i,
            'completed', '', CAST(i AS text), 'chat-' || i FROM n""",
        f"""{_NUMBERS.format(runs)} INSERT INTO checkrein_ledger
        SELECT i, 'record', {run_id}, 0, 1, '', '', {body} FROM n""",
    ]


async def create(store: Store) -> None:
    async with aclosing(store):
        await store.runs()


async def measure(store: Store, runs: int) -> None:
    async def timed(name: str, text: Callable[[int], str], first: int) -> None:
        times = []
        for number in range(first, runs + 1, max(1, (runs - first) // SAMPLES))[:SAMPLES]:
            began = time.perf_counter()
            found = await store.search(text(number))
            times.append(1000 * (time.perf_counter() - began))
            assert short_id(number) in [record.run_id[:8] for record in found]
        print(f"  {name}: median {statistics.median(times):.1f} ms, slowest {max(times):.1f} ms")

    async with aclosing(store):
        await store.runs()
        for name, text in (
            ("reference", str),
            ("short id", short_id),
            ("conversation", "chat-{}".format),
        ):
            await timed(name, text, 1)
        await timed("words", "ORDER no{}.".format, max(1, runs - Search.RECENT_RUNS + 1))


def on_sqlite(runs: int, prompt_chars: int) -> None:
    with tempfile.TemporaryDirectory() as directory:
        anyio.run(create, SQLiteStore(path := f"{directory}/runs.db"))
        with closing(sqlite3.connect(path, isolation_level=None)) as connection:
            connection.execute("PRAGMA cache_size = -500000")
            for statement in filling(runs, prompt_chars, on_postgres=False):
                connection.execute(statement)
        anyio.run(measure, SQLiteStore(path), runs)


def on_postgres(server: str, runs: int, prompt_chars: int) -> None:
    schema = f"bench_{secrets.token_hex(8)}"
    url = make_conninfo(server, options=f"-csearch_path={schema}")
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(f"CREATE SCHEMA {schema}")
        try:
            anyio.run(create, PostgresStore(url))
            for statement in filling(runs, prompt_chars, on_postgres=True):
                connection.execute(statement)
            connection.execute("VACUUM ANALYZE checkrein_runs, checkrein_ledger")
            anyio.run(measure, PostgresStore(url), runs)
        finally:
            connection.execute(f"DROP SCHEMA {schema} CASCADE")


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.search", description=__doc__.split("\n")[0])
    parser.add_argument("url", nargs="?", help="of a PostgreSQL server; default: a SQLite file")
    parser.add_argument("--runs", type=int, default=1_000_000)
    parser.add_argument("--prompt", type=int, default=500, help="characters in each recent prompt")
    options = parser.parse_args()
    print(f"{options.runs:,} runs, with prompts of {options.prompt:,} characters", flush=True)
    if options.url:
        on_postgres(options.url, options.runs, options.prompt)
    else:
        on_sqlite(options.runs, options.prompt)


if __name__ == "__main__":
    main()
