"""`Runtime.erase`: first stop a person's or a tenant's runs, then have the store remove them."""

from collections.abc import Awaitable, Callable
from contextlib import suppress

import anyio

from checkrein._host.host import Host
from checkrein._workers.waiting import timely
from checkrein.stores import Erasure, RunStatus, Store

_Cancel = Callable[[str], Awaitable[object]]
_OPEN: tuple[RunStatus, ...] = ("running", "paused")
_PAGE = 100


async def erase(host: Host, cancel: _Cancel, owner: str, requester: str | None, by: str) -> Erasure:
    """The cancels let hooks hear of the end, and effects in flight record how they went.

    A run that does not stop in time is fenced off by the store, which refuses its next write.
    """
    store, at = host.store, host.now()
    if type(store).erase is Store.erase:  # which refuses, before any run has been cancelled
        await store.erase(owner, requester, by=by, at=at)
    cancelled = [
        run.id
        for run in host.supervisor.runs()
        if run.owner == owner and requester in (None, run.state.requester)
    ]
    await _cancel_all(cancel, cancelled)
    for status in _OPEN:
        before = None
        while page := await timely(
            store.runs(status=status, owner=owner, before=before, limit=_PAGE, data=False)
        ):
            before = page[-1].started_at, page[-1].run_id
            theirs = [r.run_id for r in page if await _goes_with(store, r.run_id, requester)]
            await _cancel_all(cancel, theirs)
            cancelled += theirs
    with anyio.move_on_after(host.kernel.cleanup):
        for run in filter(None, map(host.supervisor.live, cancelled)):
            await run.wait()
    erased = await store.erase(owner, requester, by=by, at=at)
    await _cancel_latecomers(host, cancel, owner)
    return erased


async def _goes_with(store: Store, run_id: str, requester: str | None) -> bool:
    """A run of the owner goes if it is the requester's, or is in one of their conversations."""
    if requester is None:
        return True
    if (stored := await timely(store.load(run_id))) is None or (labels := stored.labels) is None:
        return False
    if labels.requester == requester or labels.conversation is None:
        return labels.requester == requester
    found = await timely(store.conversation(labels.conversation, stored.record.owner, parts=False))
    return found is not None and requester in found.requesters


async def _cancel_latecomers(host: Host, cancel: _Cancel, owner: str) -> None:
    """Those that began here meanwhile, and went too. No error may cost the caller its report."""
    with suppress(Exception):
        for run in host.supervisor.runs():
            is_open = run.owner == owner and run.cursor.is_stored and not run.stop.is_set
            if is_open and await timely(host.store.load(run.id)) is None:
                await cancel(run.id)


async def _cancel_all(cancel: _Cancel, run_ids: list[str]) -> None:
    async def one(run_id: str) -> None:
        with suppress(Exception):  # whatever the store raises, the run is fenced off all the same
            await cancel(run_id)

    async with anyio.create_task_group() as group:
        for run_id in run_ids:
            group.start_soon(one, run_id)
