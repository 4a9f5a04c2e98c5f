"""What a run writes to PostgreSQL, and how many writes one database takes.

Usage: python -m bench.postgres URL [--help]    (it makes a schema there, and drops it)
"""

import argparse
import multiprocessing
import secrets
import time
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor

import anyio
import psycopg
from psycopg.conninfo import make_conninfo

from checkrein import Agent, Runtime
from checkrein.models import ModelRequest
from checkrein.stores import Receipt, Write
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


def measure(url: str, hosts: int, seconds: float) -> None:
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
    options, schema = parser.parse_args(), f"bench_{secrets.token_hex(8)}"
    with psycopg.connect(options.url, autocommit=True) as connection:
        connection.execute(f"CREATE SCHEMA {schema}")
        try:
            url = make_conninfo(options.url, options=f"-csearch_path={schema}")
            measure(url, options.hosts, options.seconds)
        finally:
            connection.execute(f"DROP SCHEMA {schema} CASCADE")


if __name__ == "__main__":
    main()
