"""Checks of what is listed, and in which order."""

import itertools
from typing import Any

from checkrein.stores import RunRecord, Store
from checkrein.testing._store_checks_aids import create, expect, record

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


async def runs_are_filtered_and_newest_first(store: Store) -> None:
    statuses = "running", "paused", "ended", "expired"
    kinds = itertools.product(statuses, (None, "x", "y"), "ab", (1.0, 2.0, 3.0))
    records = [
        record(f"run{number}", status=status, reason=reason, agent=agent, started_at=at)
        for number, (status, reason, agent, at) in enumerate(kinds)
    ]
    await create(store, *records)
    records.sort(key=lambda each: (each.started_at, each.run_id), reverse=True)
    choices: dict[str, Any] = {"status": "paused", "reason": "x", "agent": "b"}
    choices |= {"since": 2.0, "until": 3.0, "before": (2.0, "run3"), "limit": 3}
    for size in range(len(choices) + 1):
        for names in itertools.combinations(choices, size):
            given = {name: choices[name] for name in names}
            wanted = [each for each in records if _matches(each, given)][: given.get("limit")]
            expect(await store.runs(**given), wanted, f"runs with {given}")
    wanted = [each for each in records if each.started_at < 2]
    expect(await store.runs(until=2.0, before=(3.0, "run3")), wanted, "the earlier of two bounds")


def _matches(run: RunRecord, given: dict[str, Any]) -> bool:
    return (
        all(given[name] == getattr(run, name) for name in {"status", "reason", "agent"} & {*given})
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
    await store.renew("alive", 3600)
    expect(await store.orphans("", 99), _IDS, "all orphans")
    for place, after in enumerate(_IDS, 1):
        expect(await store.orphans(after, 2), _IDS[place : place + 2], f"orphans after {after!r}")


CHECKS = (
    runs_are_filtered_and_newest_first,
    runs_are_paged_by_code_point,
    paused_runs_expire_soonest_first,
    orphans_are_paged_by_code_point,
)
