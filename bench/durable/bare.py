"""The floor: two one-row appends a turn."""

import sqlite3
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from pathlib import Path

from bench.durable import Play, Script, next_page, read
from bench.script import ANSWER, PROMPT


@asynccontextmanager
async def opened(path: Path) -> AsyncIterator[Play]:
    async def play(script: Script) -> object:
        def keep(message: str | bytes) -> None:
            messages.append(message)
            database.execute("INSERT INTO messages VALUES (?)", (message,))

        messages: list[str | bytes] = []
        keep(script.image or PROMPT)
        while (page := next_page(messages, messages[-1])) is not None:
            keep(f"read {page}")
            keep(await read(page))
        keep(ANSWER)
        return messages[-1]

    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        database.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE messages (body)"
        )
        yield play
