"""What the store checks are written with."""

from collections.abc import Awaitable, Callable
from functools import wraps
from typing import Any, TypeVar

import anyio
from msgspec.structs import replace

from checkrein.stores import EffectRecord, Receipt, RunRecord, Store, Write

HOST = "host"
ACCEPTED, REFUSED = Receipt(True), Receipt(False)
RACERS = 8

Check = Callable[[Store], Awaitable[None]]
_Result = TypeVar("_Result")


def expect(found: object, wanted: object, rule: str) -> None:
    """Unlike `assert`, it shows both values without pytest and survives `python -O`."""
    if found != wanted:
        raise AssertionError(f"{rule}: expected {wanted!r:.500}, found {found!r:.500}")


def has(store: Store, *methods: str) -> bool:
    """Whether it has its own of these optional methods."""
    return all(getattr(type(store), name, None) is not getattr(Store, name) for name in methods)


def only_if(check: Check, applies: Callable[[Store], bool]) -> Check:
    @wraps(check)
    async def checking(store: Store) -> None:
        if applies(store):
            await check(store)

    return checking


def record(
    run_id: str = "run", revision: int = 1, status: Any = "running", **rest: Any
) -> RunRecord:
    return replace(RunRecord(run_id, revision, status, "agent", None, 100.0, 200.0), **rest)


def effect(key: str = "key", run_id: str = "run", **rest: Any) -> EffectRecord:
    return replace(EffectRecord(key, run_id, "call", "tool", "{}", "unknown"), **rest)


def lines(first: int, stop: int) -> list[bytes]:
    return [b'{"number":%d}' % number for number in range(first, stop)]


async def write(
    store: Store, run_id: str = "run", *, host: str = HOST, token: int = 1, **rest: Any
) -> Receipt:
    (receipt,) = await store.write([Write(run_id, host, token, **rest)])
    return receipt


async def create(store: Store, *records: RunRecord, host: str = HOST) -> None:
    receipts = await store.write([Write(each.run_id, host, 1, each) for each in records])
    expect(receipts, [ACCEPTED] * len(records), "a record with token 1 creates a run")


async def everything(store: Store, run_id: str = "run") -> object:
    return await store.load(run_id), await store.events(run_id), await store.effects(run_id)


async def race(racer: Callable[[int], Awaitable[_Result]], count: int = RACERS) -> list[_Result]:
    results: dict[int, _Result] = {}

    async def run(number: int) -> None:
        results[number] = await racer(number)

    async with anyio.create_task_group() as group:
        for number in range(count):
            group.start_soon(run, number)
    return [results[number] for number in range(count)]
