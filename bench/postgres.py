"""What a run writes to PostgreSQL, and how many writes one database takes.

Usage: python -m bench.postgres URL [--help]    (it makes a schema there, and drops it)
"""

import argparse
import multiprocessing
import secrets
import time
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import aclosing

import anyio
import psycopg
from psycopg.conninfo import make_conninfo

from bench.distance import relay
from checkrein import Agent, Budget, Runtime
from checkrein.models import ModelRequest
from checkrein.stores import Receipt, RunRecord, Write
from checkrein.testing import ScriptedModel, call
from checkrein_adapters.postgres import PostgresStore

AT_ONCE, SLOW_SECONDS = 200, 0.6
PROMPT, RESULT, ANSWER = "p" * 1_000, "r" * 1_000, "a" * 1_000


class CountingStore(PostgresStore):
    parts = PostgresStore.parts
    writes = sent = 0

    async def write(self, writes: Sequence[Write]) -> list[Receipt]:
        self.writes += len(writes)
        for write in writes:
            data = write.record and write.record.data
            self.sent += sum(map(len, filter(None, [data, *write.events])))
            self.sent += sum(map(len, filter(None, (write.parts or {}).values())))
        return await super().write(writes)


async def look_up(key: int) -> str:
    """Look up a key."""
    return RESULT


async def host(url: str, durable: bool, wait: float, seconds: float) -> tuple[int, int, int, float]:
    """Runs of 4 turns and 3 tool calls: how many, their writes and bytes, and the time taken."""
    steps = [*(call("look_up", key=key) for key in range(3)), ANSWER]

    async def reply(request: ModelRequest) -> object:
        await anyio.sleep(wait)
        return steps[request.turn - 1]

    async def work() -> None:
        nonlocal runs
        while time.monotonic() < began + seconds:
            outcome = await runtime.run(agent, PROMPT)
            assert (outcome.output, outcome.persisted) == (ANSWER, True), outcome.detail
            runs += 1

    agent = Agent("bench", model=ScriptedModel(reply), tools=[look_up], durable=durable)
    store, runs = CountingStore(url), 0
    async with Runtime(store=store) as runtime, anyio.create_task_group() as group:
        began = time.monotonic()
        for _ in range(AT_ONCE):
            group.start_soon(work)
    return runs, store.writes, store.sent, time.monotonic() - began


async def writer(url: str, at_once: int, seconds: float) -> tuple[int, float]:
    """Steps of durable runs, with no runtime around them: how many, and the time taken."""

    async def work() -> None:
        nonlocal writes
        run_id, step = secrets.token_hex(16), 0
        while time.monotonic() < began + seconds:
            record = RunRecord(
                run_id, step + 1, "running", "bench", None, 0, step, data=b"h" * 1_000
            )
            parts = {f"messages/{step}": RESULT.encode()}
            write = Write(run_id, "host", 1, record, step, [b"e" * 200], parts=parts)
            assert await store.write([write]) == [Receipt(True)]
            step, writes = step + 1, writes + 1

    store, writes = PostgresStore(url), 0
    await store.renew("host", 0)  # connects
    async with aclosing(store), anyio.create_task_group() as group:
        began = time.monotonic()
        for _ in range(at_once):
            group.start_soon(work)
    return writes, time.monotonic() - began


async def growth(url: str) -> None:
    """The server's log is shared, so its figure needs a server that does nothing else."""

    def reply(request: ModelRequest) -> object:
        return call("read", page=request.turn) if request.turn < turns else ANSWER

    async def read(page: int) -> str:
        return secrets.token_urlsafe(3_750)

    def logged() -> int:
        return int(server.execute("SELECT pg_current_wal_lsn() - '0/0'").fetchone()[0])

    budget = Budget(turns=None, tool_calls=None, tokens=None, seconds=None)
    agent = Agent("bench", model=ScriptedModel(reply), tools=[read], budget=budget, durable=True)
    with psycopg.connect(url, autocommit=True) as server:
        async with Runtime(store=(store := CountingStore(url))) as runtime:
            for turns in 100, 1_000:
                before = time.process_time(), store.sent, logged()
                assert (await runtime.run(agent, PROMPT)).output == ANSWER
                after = time.process_time(), store.sent, logged()
                cpu, sent, log = ((b - a) / turns for a, b in zip(before, after, strict=True))
                print(
                    f"a turn of 5 KB among {turns:,}: {cpu * 1e3:.1f} ms of the host's CPU, "
                    f"{sent:,.0f} bytes sent, {log:,.0f} in the server's log"
                )


def measure_writes(url: str, hosts: int, seconds: float) -> None:
    with ProcessPoolExecutor(hosts, multiprocessing.get_context("spawn")) as pool:
        for at_once in 1, 20, AT_ONCE:
            started = [pool.submit(anyio.run, writer, url, at_once, seconds) for _ in range(hosts)]
            rate = sum(writes / took for writes, took in (each.result() for each in started))
            print(f"{at_once} writing at once on each host: {rate:,.0f} writes a second")


def measure_runs(url: str, hosts: int, seconds: float) -> None:
    with ProcessPoolExecutor(hosts, multiprocessing.get_context("spawn")) as pool:
        for name, durable in ("plain", False), ("durable", True):
            runs, writes, sent, _ = anyio.run(host, url, durable, SLOW_SECONDS, SLOW_SECONDS)
            print(f"{name}, slow model: {writes / runs:.1f} writes, {sent / runs:,.0f} bytes a run")
            started = [pool.submit(anyio.run, host, url, durable, 0, seconds) for _ in range(hosts)]
            found = [each.result() for each in started]
            runs, writes, sent = (sum(each[place] for each in found) for place in range(3))
            took = max(each[3] for each in found)
            print(
                f"{name}, instant model: {writes / runs:.1f} writes, {sent / runs:,.0f} bytes a "
                f"run; {runs / took:,.0f} runs and {writes / took:,.0f} writes a second"
            )


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.postgres", description=__doc__.split("\n")[0])
    parser.add_argument("url")
    parser.add_argument("--hosts", type=int, default=1, help="processes that share the database")
    parser.add_argument("--seconds", type=float, default=10)
    parser.add_argument("--delay-ms", type=float, default=0, help="added to each round trip")
    parser.add_argument("--measure", choices=("runs", "writes", "growth"), default="runs")
    options, schema = parser.parse_args(), f"bench_{secrets.token_hex(8)}"
    with psycopg.connect(options.url, autocommit=True) as connection:
        connection.execute(f"CREATE SCHEMA {schema}")
        try:
            url = make_conninfo(options.url, options=f"-csearch_path={schema}")
            if options.delay_ms:
                port = relay((connection.info.host, connection.info.port), options.delay_ms / 1e3)
                url = make_conninfo(url, host="127.0.0.1", port=port)
            if options.measure == "growth":
                anyio.run(growth, url)
            else:
                measure = measure_runs if options.measure == "runs" else measure_writes
                measure(url, options.hosts, options.seconds)
        finally:
            connection.execute(f"DROP SCHEMA {schema} CASCADE")


if __name__ == "__main__":
    main()
