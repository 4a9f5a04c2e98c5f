"""Which runs are on a page of a list."""

from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from functools import partial
from typing import Any

import msgspec
from msgspec import UNSET
from msgspec.structs import replace

from checkrein.stores import Labels, RunRecord
from checkrein_adapters.service import _limits, _wire
from checkrein_adapters.service._paging import cursor_at, place_of
from checkrein_adapters.service._problems import Refusal
from checkrein_adapters.service._tasks import each
from checkrein_adapters.service._views import Opening
from checkrein_adapters.service._visit import Visit

_Place = tuple[float, str]
_Page = tuple[list[RunRecord], str | None]


async def find(visit: Visit, query: _wire.RunsQuery) -> _Page:
    """The records that the caller may see, and the cursor of the next page."""
    if query.search and query.reference:
        raise Refusal("invalid", "Give `search` or `reference`, not both")
    if (query.search or query.reference or "").isspace():  # the store would give every run
        raise Refusal("invalid", "`search` and `reference` must have more than spaces")
    after = place_of(query.cursor, tuple[float, str])
    if query.sort == "step":
        return await _longest_in_their_steps(visit, query, after)
    if query.search or query.reference:
        page, cursor = await _found(visit, query, after)
        if query.search and not page and not visit.is_staff:
            # The text may have named only hidden runs. With empty quotes before it, it names none.
            return await _found(visit, replace(query, search=f'"" {query.search}'), after)
        return page, cursor
    records = await _reader(visit, query)(before=after, limit=query.limit + 1)
    page, cursor = _cut([(_place(record), record) for record in records], query.limit)
    return await _wanted(visit, query, page), cursor


async def _found(visit: Visit, query: _wire.RunsQuery, after: _Place | None) -> _Page:
    """A full page. The cursor of a short one would tell of a match in a run that is hidden."""
    found: list[RunRecord] = []
    async with aclosing(_batches(visit, query, after, query.limit + 1)) as batches:
        async for batch in batches:
            if len(found := found + batch) > query.limit:
                break
    return _cut([(_place(record), record) for record in found], query.limit)


async def _longest_in_their_steps(
    visit: Visit, query: _wire.RunsQuery, after: _Place | None
) -> _Page:
    """A step's start only ever grows, so a run's last known one says if it need be read again."""
    if query.status != "running":
        raise Refusal("invalid", "`sort=step` needs `status=running`")
    views = visit.site.views
    running = [
        ((views.known_step(record).since, record.run_id), record)
        async for batch in _batches(visit, query, None, _limits.RUNS_PER_READ)
        for record in batch
    ]
    running.sort(key=lambda pair: pair[0])

    async def placed(pair: tuple[_Place, RunRecord]) -> tuple[_Place, RunRecord]:
        await views.tally(record := pair[1])
        return (views.known_step(record).since, record.run_id), record

    best: list[tuple[_Place, RunRecord]] = []
    for first in range(0, len(running), _limits.CALLS_AT_ONCE):
        if len(best) > query.limit and best[-1][0] < running[first][0]:
            break
        read = await each(running[first : first + _limits.CALLS_AT_ONCE], placed)
        best += [pair for pair in read if after is None or pair[0] > after]
        best = sorted(best, key=lambda pair: pair[0])[: query.limit + 1]
    return _cut(best, query.limit)


async def _batches(
    visit: Visit, query: _wire.RunsQuery, before: _Place | None, size: int
) -> AsyncGenerator[list[RunRecord], None]:
    read = _reader(visit, query)
    while records := await read(before=before, limit=size):
        yield await _wanted(visit, query, records)
        if len(records) < size:
            return
        before, size = _place(records[-1]), _limits.RUNS_PER_READ


def _reader(visit: Visit, query: _wire.RunsQuery) -> Callable[..., Awaitable[list[RunRecord]]]:
    names = "status", "reason", "agent", "since", "until"
    given = {name: value for name in names if (value := getattr(query, name)) is not UNSET}
    filters: dict[str, Any] = msgspec.to_builtins(given) | {"owner": visit.owner(query.owner)}
    store = visit.site.runtime.store
    if query.search:
        return partial(store.search, query.search, **filters)
    if query.reference:
        visit.site.require_of_store("search")  # its default would miss all but the newest runs
        return partial(store.search, query.reference, words=False, **filters)
    return partial(store.runs, data=False, **filters)


async def _wanted(
    visit: Visit, query: _wire.RunsQuery, records: list[RunRecord]
) -> list[RunRecord]:
    """Without the runs of other people's conversations, or those with another reference."""

    async def if_wanted(record: RunRecord) -> RunRecord | None:
        labels: Opening | Labels = await visit.site.views.opening(record)
        if labels == Opening():  # its first event is not stored yet, or cannot be read
            if (stored := await visit.site.runtime.store.load(record.run_id)) is None:
                return None
            labels = stored.labels or Labels()
        if query.reference not in (UNSET, labels.reference):
            return None
        return record if await visit.sees_run(record.owner, labels) else None

    if visit.is_staff and query.reference is UNSET:
        return records
    return [record for record in await each(records, if_wanted) if record]


def _place(record: RunRecord) -> _Place:
    return record.started_at, record.run_id


def _cut(placed: list[tuple[_Place, RunRecord]], limit: int) -> _Page:
    cursor = cursor_at(placed[limit - 1][0]) if len(placed) > limit else None
    return [record for _, record in placed[:limit]], cursor
