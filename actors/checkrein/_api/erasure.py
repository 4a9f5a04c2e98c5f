"""`Runtime.erase`: first stop a person's or a tenant's runs, then have the store remove them."""

from collections.abc import Awaitable, Callable
from contextlib import suppress

import anyio

from checkrein._host.host import Host
from checkrein._vocabulary.errors import NotResumable, UnknownRun
from checkrein._workers.waiting import timely
from checkrein.stores import Erasure, RunStatus, Store, StoreError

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
    here = [
        run
        for run in host.supervisor.runs()
        if run.owner == owner and requester in (None, run.state.requester)
    ]
    await _cancel_all(cancel, [run.id for run in here])
    for status in _OPEN:
        before = None
        while page := await timely(
            store.runs(status=status, owner=owner, before=before, limit=_PAGE, data=False)
        ):
            before = page[-1].started_at, page[-1].run_id
            theirs = [r.run_id for r in page if await _is_of(store, r.run_id, requester)]
            await _cancel_all(cancel, theirs)
    with anyio.move_on_after(host.kernel.cleanup):
        for run in here:
            await run.wait()
    return await store.erase(owner, requester, by=by, at=at)


async def _is_of(store: Store, run_id: str, requester: str | None) -> bool:
    if requester is None:
        return True
    stored = await timely(store.load(run_id))
    return bool(stored and stored.labels and stored.labels.requester == requester)


async def _cancel_all(cancel: _Cancel, run_ids: list[str]) -> None:
    async def one(run_id: str) -> None:
        with suppress(UnknownRun, NotResumable, StoreError):
            await cancel(run_id)

    async with anyio.create_task_group() as group:
        for run_id in run_ids:
            group.start_soon(one, run_id)
