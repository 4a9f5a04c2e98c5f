"""Another process: an unreliable model server, and a rival for SQLite's write lock.

It prints its URL, notes in a file what it does and finds, and ends when its input does.
"""

import json
import random
import re
import sqlite3
import sys
import threading
import time
from contextlib import closing, suppress
from pathlib import Path

from soak.tools import SECRET, append
from support.mock_formats import Call, Reply, format_of
from support.mock_openai import DROP, HANG, MockOpenAI, Request, Response, error


class Provider(MockOpenAI):
    """Follows the plan in the prompt: one tool a turn, or several joined by `+`."""

    def __init__(self, notes: Path) -> None:
        super().__init__()
        self.notes = notes

    def answer(self, request: Request) -> Response:
        format, text = format_of(request), json.dumps(request.body)
        if SECRET in text:
            append(self.notes, "problem: a secret reached the model")
        for fault in format.faults(request.body):
            append(self.notes, f"problem: a {format.name} request was not valid: {fault}")
        made = sum(isinstance(part, Call) for part in format.said(request.body))
        pieces = _step(re.search(r"plan=(\S+);", text)[1], made)(request).pieces
        some = pieces[: random.randrange(len(pieces))]
        faults = {
            "dropped reply": Response([*some, DROP]),
            "dropped request": Response([DROP], status=None),
            "stalled reply": Response([*some, HANG]),
            "HTTP 503": error(503, f"No room for {request.headers}"),
        }
        if random.random() > 0.08:
            return Response(pieces)
        append(self.notes, name := random.choice(list(faults)))
        return faults[name]


def _step(plan: str, made: int) -> Reply:
    before = 0
    for step in plan.split(","):
        names = step.split("+")
        if before >= made:
            calls = [_call(name, before + n) for n, name in enumerate(names)]
            return Reply("Working. ", *calls, end="calls")
        before += len(names)
    return Reply(f"{SECRET}9999 ok")


def _call(name: str, step: int) -> Call:
    arguments = {} if name.startswith("pay") else {"step": step}
    if name == "helper":
        arguments = {"task": "plan=read,pay_if_approved,pay;"}
    return Call(json.dumps(arguments), id=f"c{step}", name=name)


def contend(database: Path, notes: Path) -> None:
    """Now and then it keeps the lock for longer than a runtime waits for its store."""
    for turn in range(1, sys.maxsize):
        time.sleep(min(turn, 8) * random.random())
        with suppress(FileNotFoundError):  # The log has what is later overwritten.
            if SECRET.encode() in Path(f"{database}-wal").read_bytes():
                append(notes, "problem: a secret is in the store's log")
        with closing(sqlite3.connect(database, timeout=60, isolation_level=None)) as rival:
            rival.execute("BEGIN IMMEDIATE")
            append(notes, "short lock" if turn % 50 else "long lock")
            time.sleep(random.random() / 2 if turn % 50 else 12)


if __name__ == "__main__":
    database, notes = map(Path, sys.argv[1:])
    with Provider(notes) as provider:
        threading.Thread(target=contend, args=(database, notes), daemon=True).start()
        print(provider.url, flush=True)
        sys.stdin.read()
