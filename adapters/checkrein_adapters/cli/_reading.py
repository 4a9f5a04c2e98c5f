"""Reading a store without opening a `Runtime`, which would write to it."""

from collections.abc import AsyncGenerator
from functools import partial
from typing import Literal

import msgspec

from checkrein import Outcome, Runtime, Store, UnknownRun, events
from checkrein.stores import RunRecord, StoredRun
from checkrein_adapters.cli._errors import FAILURE, REFUSED, CommandError

_PAGE = 200
_decode = msgspec.json.Decoder(events.Event).decode


async def load(store: Store, run_id: str) -> StoredRun:
    if (stored := await store.load(run_id)) is None:
        raise CommandError(f"There is no run {run_id!r}", REFUSED)
    return stored


async def outcome_of(
    store: Store, run_id: str, *, last_events: int | None = None
) -> Outcome | None:
    """How the run stopped, or `None` while it runs."""
    try:
        return await Runtime(store=store).outcome(run_id, last_events=last_events)
    except UnknownRun as error:
        raise CommandError(str(error), REFUSED) from None
    except ValueError as error:
        raise CommandError(str(error), FAILURE) from None


async def records(
    store: Store,
    text: str = "",
    *,
    status: Literal["running", "paused"] | None = None,
    reason: str | None = None,
    agent: str | None = None,
    owner: str | None = None,
    since: float | None = None,
    until: float | None = None,
    after: str | None = None,
) -> AsyncGenerator[RunRecord, None]:
    """Every matching record, the newest first, without its data and with one page in memory."""
    last = None if after is None else (await load(store, after)).record
    find = partial(store.search, text) if text else partial(store.runs, data=False)
    while True:
        page = await find(
            status=status,
            reason=reason,
            agent=agent,
            owner=owner,
            since=since,
            until=until,
            before=None if last is None else (last.started_at, last.run_id),
            limit=_PAGE,
        )
        for last in page:
            yield last
        if len(page) < _PAGE:
            return


def decode_event(run_id: str, line: bytes) -> events.Event:
    try:
        event: events.Event = _decode(line)
    except ValueError as error:
        problem = f"An event of run {run_id!r} cannot be read: {error}"
        raise CommandError(
            f"{problem}\nCheck the ledger with `checkrein verify`.", FAILURE
        ) from None
    return event
