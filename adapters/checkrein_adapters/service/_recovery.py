"""While the service is open: taking over the runs of lost hosts, and waking timers."""

import logging
import time

import anyio

from checkrein.stores import Store, StoreError
from checkrein_adapters.service import _limits
from checkrein_adapters.service._tasks import each
from checkrein_adapters.service._visit import Site

_log = logging.getLogger("checkrein")


async def keep_recovering(site: Site, seconds: float) -> None:
    async def recover(run_id: str) -> None:
        if (stored := await site.runtime.store.load(run_id)) is None:
            return
        try:
            deps = await site.deps_for(stored.record.owner)
        except Exception as error:
            _log.error("Run %r is not recovered: deps raised %s", run_id, type(error).__name__)
        else:
            await site.runtime.recover(run_id, deps=deps)

    while True:
        after = ""
        try:
            while orphans := await site.runtime.store.orphans(after, _limits.RUNS_PER_READ):
                await each(orphans, recover)
                after = orphans[-1]
            await each(await _due(site.runtime.store), recover)
        except Exception as error:  # only a StoreError is known to hold no text from a run
            cause = error if isinstance(error, StoreError) else type(error).__name__
            _log.error("Could not look for lost runs: %s", cause)
        await anyio.sleep(seconds)


async def _due(store: Store) -> list[str]:
    """All of them, so that runs which cannot go on here hold up no others."""
    now, limit = time.time(), _limits.RUNS_PER_READ
    while len(listed := await store.expiring(limit)) == limit and listed[-1][0] <= now:
        limit *= 10
    return [run_id for at, run_id in listed if at <= now]
