"""Checks of what is listed, and in which order."""

import itertools
from collections import Counter
from typing import Any

from msgspec.structs import replace

from checkrein.stores import RunCount, RunRecord, Store
from checkrein.testing._store_checks_aids import (
    create,
    effect,
    expect,
    has,
    lines,
    only_if,
    record,
    write,
)

_IDS = sorted(
    [
        "a",
        "B",
        "a\x00",
        "a\x01",
        "a\x02",
        "a b",
        "ab",
        "_",
        "10",
        "9",
        "é",
        "\uffff",
        "😀",
        "\ud800",
    ]
)


async def _create_every_kind(store: Store) -> list[RunRecord]:
    statuses = "running", "paused", "ended", "expired"
    kinds = itertools.product(statuses, (None, "x", "y"), "ab", (1.0, 2.0, 3.0), (None, "o", "p"))
    records = [
        record(
            f"run{number}", status=status, reason=reason, agent=agent, started_at=at, owner=owner
        )
        for number, (status, reason, agent, at, owner) in enumerate(kinds)
    ]
    await create(store, *records)
    return sorted(records, key=lambda each: (each.started_at, each.run_id), reverse=True)


async def runs_are_filtered_and_newest_first(store: Store) -> None:
    records = await _create_every_kind(store)
    choices: dict[str, Any] = {"status": "paused", "reason": "x", "agent": "b", "owner": "o"}
    choices |= {"since": 2.0, "until": 3.0, "before": (2.0, "run3"), "limit": 3}
    for given in _subsets(choices):
        wanted = [each for each in records if _matches(each, given)][: given.get("limit", 100)]
        expect(await store.runs(**given), wanted, f"runs with {given}")
    wanted = [each for each in records if each.started_at < 2]
    expect(await store.runs(until=2.0, before=(3.0, "run3")), wanted, "the earlier of two bounds")


async def runs_are_counted_in_groups(store: Store) -> None:
    expect(await store.count(), [], "the count of an empty store")
    records = await _create_every_kind(store)
    choices = {"status": "ended", "agent": "b", "owner": "o", "since": 1.5, "until": 3.0}
    for given in _subsets(choices | {"bucket": 0.75}):
        start, width = given.get("since", 0), given.get("bucket", 9)
        groups = Counter(
            (int((run.started_at - start) / width), run.agent, run.status, run.reason)
            for run in records
            if _matches(run, given)
        )
        wanted = Counter(RunCount(*group, runs) for group, runs in groups.items())
        expect(Counter(await store.count(**given)), wanted, f"the count with {given}")


async def lists_leave_out_what_is_not_asked_for(store: Store) -> None:
    await write(store, record=(whole := record(data=b"checkpoint")), events=lines(0, 3))
    await write(store, first_event=3, events=lines(3, 6))
    expect(await store.runs(), [whole], "runs with their data")
    expect(await store.runs(data=False), [replace(whole, data=b"")], "runs without their data")
    for first, limit in itertools.product(range(8), repeat=2):
        wanted = lines(first, min(first + limit, 6))
        expect(await store.events("run", first, limit), wanted, f"{limit} events from {first}")


def _subsets(choices: dict[str, Any]) -> list[dict[str, Any]]:
    sizes = range(len(choices) + 1)
    return [dict(some) for size in sizes for some in itertools.combinations(choices.items(), size)]


def _matches(run: RunRecord, given: dict[str, Any]) -> bool:
    exact = {"status", "reason", "agent", "owner"} & {*given}
    return (
        all(given[name] == getattr(run, name) for name in exact)
        and bool(given.get("since", 0) <= run.started_at < given.get("until", 9))
        and (run.started_at, run.run_id) < given.get("before", (9, ""))
    )


async def runs_are_paged_by_code_point(store: Store) -> None:
    await create(store, *map(record, _IDS))
    before = None
    for wanted in [*reversed(_IDS), None]:
        page = [each.run_id for each in await store.runs(before=before, limit=1)]
        expect(page, [wanted] if wanted else [], f"the page before {before!r}")
        before = (100.0, wanted or "")
    await create(store, *(record(f"run{number}") for number in range(100)))
    expect(len(await store.runs()), 100, "the default limit")
    expect(await store.runs(limit=0), [], "a limit of 0")


async def paused_runs_expire_soonest_first(store: Store) -> None:
    times = {"a": 30.5, "b": 4e9, "c": 10.25, "d": 20.0}
    await create(store, *(record(key, status="paused", expires_at=times[key]) for key in times))
    others = "running", "ended", "expired"
    await create(store, *(record(status, status=status, expires_at=1.0) for status in others))
    expect(await store.expiring(2), [(10.25, "c"), (20.0, "d")], "the soonest")
    await store.claim("d", 1, "next")
    expect(await store.expiring(9), [(10.25, "c"), (30.5, "a"), (4e9, "b")], "all that are paused")


async def orphans_are_paged_by_code_point(store: Store) -> None:
    await create(store, *map(record, _IDS))
    await create(store, *(record(name, status=name) for name in ("paused", "ended", "expired")))
    await create(store, record("held"), host="alive")
    await create(store, record("queued"), host="")
    await store.renew("alive", 3600)
    expect(await store.orphans("", 99), _IDS, "all orphans")
    for place, after in enumerate(_IDS, 1):
        expect(await store.orphans(after, 2), _IDS[place : place + 2], f"orphans after {after!r}")
    expect(await store.claim("queued", 1, "alive"), 2, "a claim on a queued run")


async def unknown_effects_of_ended_runs_are_listed(store: Store) -> None:
    ends = {"a": "ended", "b\x00": "expired", "c": "running", "d": "paused", "e": "ended"}
    wanted = []
    for run_id, status in ends.items():
        fields: dict[str, Any] = {"agent": run_id, "owner": status}
        fields["started_at"] = 9.0 if run_id == "a" else 1 / 3
        await create(store, record(run_id, **fields))
        calls = {"z": "2", "twice": "10", "again": "10", "done": "3", "failed": "4"}
        entries = {key: effect(run_id + key, run_id, call_id=call) for key, call in calls.items()}
        for entry in entries.values():
            await write(store, run_id, intent=entry)
        results = [replace(entries["done"], status="applied")]
        results += [replace(entries["failed"], status="failed")]
        last = record(run_id, 2, status, **fields)
        await write(store, run_id, record=replace(last, data=b"outcome"), results=results)
        wanted += [(last, entries["z"]), (last, entries["again"])] if last.is_over else []
    wanted = [wanted[place] for place in (0, 1, 4, 5, 2, 3)]
    expect(await store.unsettled(), wanted, "the unknown effects, each call once")
    expect(await store.unsettled(agent="e"), wanted[2:4], "those of an agent")
    expect(await store.unsettled(owner="expired"), wanted[4:], "those of an owner")
    for place, (run, entry) in enumerate(wanted, 1):
        page = await store.unsettled(before=(run.started_at, run.run_id, entry.call_id), limit=2)
        expect(page, wanted[place : place + 2], f"the page after {place} of them")
    await write(store, "a", results=[replace(wanted[0][1], status="applied")])
    expect(await store.unsettled(), wanted[1:], "after one is settled")


CHECKS = (
    runs_are_counted_in_groups,
    lists_leave_out_what_is_not_asked_for,
    runs_are_filtered_and_newest_first,
    runs_are_paged_by_code_point,
    paused_runs_expire_soonest_first,
    orphans_are_paged_by_code_point,
    only_if(unknown_effects_of_ended_runs_are_listed, lambda store: has(store, "unsettled")),
)
