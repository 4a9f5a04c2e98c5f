"""Taking over the runs of lost hosts, for as long as the service is open."""

import logging

import anyio

from checkrein.stores import StoreError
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
        except Exception as error:  # only a StoreError is known to hold no text from a run
            cause = error if isinstance(error, StoreError) else type(error).__name__
            _log.error("Could not look for lost runs: %s", cause)
        await anyio.sleep(seconds)
