"""Checks of parts and labels. A store that is sent whole checkpoints has no use for them."""

from collections.abc import Awaitable, Callable
from functools import wraps

from checkrein._host.loading import keeps_parts
from checkrein.stores import Labels, Store, StoredRun, Write
from checkrein.testing._store_checks_aids import (
    ACCEPTED,
    HOST,
    REFUSED,
    expect,
    lines,
    race,
    record,
    write,
)

_Check = Callable[[Store], Awaitable[None]]


async def parts_are_set_replaced_and_removed(store: Store) -> None:
    expect(await store.parts("run", 1), None, "the parts of an unknown run")
    await write(store, record=record())
    expect(await store.parts("run", 1), {}, "the parts of a run that has none")
    odd, large = "\x00'?%s\ud800", bytes(range(256)) * 9_999
    await write(store, record=record(revision=2), parts={"a": b"1", "b": b"", odd: large})
    await write(store, "other", record=record("other"), parts={"a": b"other's", odd: b"too"})
    expect(await store.parts("run", 2), {"a": b"1", "b": b"", odd: large}, "new parts")
    changes = {"a": b"2", odd: None, "never there": None}
    await write(store, record=record(revision=3, status="paused"), parts=changes)
    expect(await store.parts("run", 3), {"a": b"2", "b": b""}, "changed parts")
    expect(await store.parts("run", 2), None, "the parts of an earlier revision")
    await store.claim("run", 3, "next")
    expect(await store.parts("run", 4), {"a": b"2", "b": b""}, "parts after a claim")
    expect(await store.parts("other", 1), {"a": b"other's", odd: b"too"}, "another run's parts")


async def parts_change_only_with_their_record(store: Store) -> None:
    await write(store, record=record(revision=2), parts={"a": b"1", "b": b"1"})
    changes = {"a": b"2", "b": None, "c": b"2"}
    for token, revision in (1, 2), (2, 3):
        receipt = await write(store, token=token, record=record(revision=revision), parts=changes)
        expect(receipt, REFUSED, "parts do not excuse a stale write")
    expect(await write(store, events=lines(0, 1), parts=changes), ACCEPTED, "events beside parts")
    expect(await store.parts("run", 2), {"a": b"1", "b": b"1"}, "parts without a new record")


async def parts_of_one_batch_apply_in_order(store: Store) -> None:
    many = {f"many/{number}": b"%d" % number for number in range(2_500)}
    steps: list[dict[str, bytes | None]] = [{"a": b"1", "b": b"1", **many}, {"a": None, "b": None}]
    steps.append({"b": b"3"})
    await store.write(
        [Write("run", HOST, 1, record(revision=n), parts=each) for n, each in enumerate(steps, 1)]
    )
    expect(await store.parts("run", 3), {"b": b"3", **many}, "parts after three writes at once")
    await write(store, record=record(revision=4), parts=dict.fromkeys(many))
    expect(await store.parts("run", 4), {"b": b"3"}, "parts after many were removed")


async def parts_go_when_their_run_is_over(store: Store) -> None:
    for status in "ended", "expired":
        await write(store, status, record=record(status), parts={"a": b"1"})
        await write(store, status, record=record(status, 2, status), parts={"b": b"2"})
        expect(await store.parts(status, 2), {}, f"the parts of an {status} run")
    first = Write("run", HOST, 1, record(), parts={"a": b"1"})
    await store.write([first, Write("run", HOST, 1, record(revision=2, status="ended"))])
    expect(await store.parts("run", 2), {}, "the parts of a run that began and ended at once")


async def parts_are_read_with_their_revision(store: Store) -> None:
    async def write_or_read(number: int) -> None:
        for revision in range(1, 20):
            if number == 0:
                new = dict.fromkeys("ab", b"%d" % revision)
                await write(store, record=record(revision=revision), parts=new)
                continue
            stored = await store.load("run")
            seen = stored.record.revision if stored else 0
            if (parts := await store.parts("run", seen)) is not None:
                found.append((parts, dict.fromkeys("ab", b"%d" % seen)))

    found: list[tuple[object, object]] = []
    await race(write_or_read, 3)
    for parts, wanted in found:
        expect(parts, wanted, "parts that are read while they are written")


async def labels_are_those_of_the_first_write(store: Store) -> None:
    labels = Labels("\x00'?%s\ud800", "", "chat")
    await write(store, record=record(), labels=labels)
    await write(store, "plain", record=record("plain"))
    for run_id, kept in ("run", labels), ("plain", None):
        await write(store, run_id, record=(last := record(run_id, 2, "ended")), labels=Labels("x"))
        expect(await store.load(run_id), StoredRun(last, HOST, 1, 0, labels=kept), "a run's labels")


def _if_kept(check: _Check) -> _Check:
    @wraps(check)
    async def checking(store: Store) -> None:
        if keeps_parts(store):
            await check(store)

    return checking


CHECKS = (
    _if_kept(parts_are_set_replaced_and_removed),
    _if_kept(parts_change_only_with_their_record),
    _if_kept(parts_of_one_batch_apply_in_order),
    _if_kept(parts_go_when_their_run_is_over),
    _if_kept(parts_are_read_with_their_revision),
    _if_kept(labels_are_those_of_the_first_write),
)
