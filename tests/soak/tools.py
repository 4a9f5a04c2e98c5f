"""The tools. Each payment is a line in a real file, which the runtime knows nothing about."""

import os
import random
import signal
import threading
import time
from pathlib import Path

import anyio

from checkrein import Context, NotApplied, tool

SECRET = "sk-soak-"
"""Every secret starts so, and the API key too."""


def append(path: Path, line: str) -> None:
    with path.open("a") as file:
        file.write(line + "\n")


def _pay(name: str, ctx: Context) -> str:
    append(Path(os.environ["SOAK_FOLDER"], "payments"), f"{ctx.run_id} {name}")
    return f"paid with {SECRET}1234"


async def read(step: int) -> str:
    await anyio.sleep(random.random() / 20)
    return f"the key is {SECRET}{step:04} " * 20


def block(step: int) -> str:
    time.sleep(random.random() / 20)
    return "done"


def fail(step: int) -> str:
    raise ConnectionError(f"{SECRET}4321 was refused")


def hang(step: int, ctx: Context[threading.Event]) -> str:
    ctx.deps.wait()
    return f"late, with {SECRET}5678"


@tool(isolation="process", timeout=2, retries=0)
def hang_in_process(step: int) -> None:
    time.sleep(3600)


@tool(effect=True, retries=10)
def pay(ctx: Context) -> str:
    time.sleep(random.random() / 20)
    if random.random() < 0.1:
        raise NotApplied("the bank is busy")
    return _pay("pay", ctx)


@tool(effect=True, approval=True)
def pay_if_approved(ctx: Context) -> str:
    return _pay("pay_if_approved", ctx)


@tool(effect=True, timeout=0.2)
def pay_late(ctx: Context[threading.Event]) -> str:
    ctx.deps.wait()
    return _pay("pay_late", ctx)


@tool(effect=True, isolation="process")
def pay_and_be_killed(ctx: Context) -> None:
    _pay("pay_and_be_killed", ctx)
    os.kill(os.getpid(), signal.SIGKILL)


ALL = (read, block, fail, hang, hang_in_process, pay, pay_if_approved, pay_late, pay_and_be_killed)
