"""A store that lasts as long as its process."""

import heapq
import itertools
import math
from collections import OrderedDict
from collections.abc import Sequence

import anyio
from msgspec import Struct
from msgspec.structs import replace

from checkrein._vocabulary.budget import require_amount
from checkrein.stores._interface import (
    CancelRequest,
    EffectRecord,
    Receipt,
    RunRecord,
    RunStatus,
    Store,
    StoredRun,
    Write,
)

_ACCEPTED, _REFUSED = Receipt(True), Receipt(False)
_OVER = ("ended", "expired")


class _Run(Struct, gc=False):
    record: RunRecord
    host: str
    token: int = 1
    cancel: CancelRequest | None = None
    events: tuple[bytes, ...] = ()
    keys: tuple[str, ...] = ()


class MemoryStore(Store):
    """Keeps live and paused runs, business keys, and the last `keep` runs that ended.

    The runtimes of one event loop can share it. Its leases follow that loop's clock.
    """

    def __init__(self, *, keep: int = 10_000) -> None:
        require_amount("keep", keep, whole=True, least=1)
        self._keep = keep
        self._open: dict[str, _Run] = {}
        self._ended: OrderedDict[str, _Run] = OrderedDict()
        self._effects: dict[str, EffectRecord] = {}
        self._leases: dict[str, float] = {}

    async def write(self, writes: Sequence[Write]) -> list[Receipt]:
        return [self._apply(write) for write in writes]

    async def claim(self, run_id: str, revision: int, host: str) -> int | None:
        run = self._open.get(run_id)
        if run is None or run.record.revision != revision:
            return None
        if run.record.status != "paused" and not self._is_orphaned(run):
            return None
        run.record = replace(run.record, revision=revision + 1, status="running", reason=None)
        run.host = host
        run.token += 1
        return run.token

    async def renew(self, host: str, seconds: float) -> bool:
        now = anyio.current_time()
        was_valid = self._leases.pop(host, -math.inf) > now
        if seconds:
            self._leases[host] = now + seconds
        return was_valid

    async def request_cancel(self, request: CancelRequest) -> bool:
        run = self._open.get(request.run_id)
        if run is None or run.record.status != "running":
            return False
        run.cancel = request
        return True

    async def cancels(self, host: str) -> list[CancelRequest]:
        return [
            run.cancel
            for run in self._open.values()
            if run.cancel and run.host == host and run.record.status == "running"
        ]

    async def load(self, run_id: str) -> StoredRun | None:
        if (run := self._find(run_id)) is None:
            return None
        orphaned = self._is_orphaned(run)
        return StoredRun(run.record, run.host, run.token, len(run.events), orphaned, run.cancel)

    async def runs(
        self,
        *,
        status: RunStatus | None = None,
        reason: str | None = None,
        agent: str | None = None,
        since: float | None = None,
        until: float | None = None,
        before: tuple[float, str] | None = None,
        limit: int = 100,
    ) -> list[RunRecord]:
        records = (run.record for run in itertools.chain(self._open.values(), self._ended.values()))
        matching = (
            record
            for record in records
            if status in (None, record.status)
            and reason in (None, record.reason)
            and agent in (None, record.agent)
            and (since is None or record.started_at >= since)
            and (until is None or record.started_at < until)
            and (before is None or (record.started_at, record.run_id) < before)
        )
        return heapq.nlargest(limit, matching, key=lambda r: (r.started_at, r.run_id))

    async def expiring(self, limit: int) -> list[tuple[float, str]]:
        records = (run.record for run in self._open.values() if run.record.status == "paused")
        return heapq.nsmallest(limit, ((r.expires_at or 0.0, r.run_id) for r in records))

    async def orphans(self, after: str, limit: int) -> list[str]:
        found = (key for key, run in self._open.items() if key > after and self._is_orphaned(run))
        return heapq.nsmallest(limit, found)

    async def events(self, run_id: str, first: int = 0) -> list[bytes]:
        run = self._find(run_id)
        return list(run.events[first:]) if run else []

    async def effects(self, run_id: str) -> list[EffectRecord]:
        run = self._find(run_id)
        entries = [self._effects.get(key) for key in run.keys] if run else []
        return [entry for entry in entries if entry and entry.run_id == run_id]

    def _find(self, run_id: str) -> _Run | None:
        return self._open.get(run_id) or self._ended.get(run_id)

    def _is_orphaned(self, run: _Run) -> bool:
        lease = self._leases.get(run.host, -math.inf)
        return run.record.status == "running" and lease <= anyio.current_time()

    def _apply(self, write: Write) -> Receipt:
        run, record = self._find(write.run_id), write.record
        if run is None:
            if record is None or write.token != 1 or (write.events and write.first_event):
                return _REFUSED
            if write.intent and record.status != "running":
                return _REFUSED
            run = self._open[write.run_id] = _Run(record, write.host)
        elif not _is_allowed(write, run):
            return _REFUSED
        if write.events:
            run.events += tuple(write.events[len(run.events) - write.first_event :])
        for result in write.results:
            entry = self._effects.get(result.key)
            if entry and (entry.run_id, entry.call_id) == (result.run_id, result.call_id):
                self._effects[entry.key] = replace(
                    entry, status=result.status, result=result.result
                )
        earlier = self._intend(run, write.intent) if write.intent and not run.cancel else None
        if record is not None:
            run.record = record
            if record.status in _OVER:
                self._retire(run)
        return Receipt(True, run.cancel, earlier) if run.cancel or earlier else _ACCEPTED

    def _intend(self, run: _Run, intent: EffectRecord) -> EffectRecord | None:
        earlier = self._effects.get(intent.key)
        if earlier is not None and earlier.status != "failed":
            return earlier
        self._effects[intent.key] = intent
        run.keys = (*(key for key in run.keys if key != intent.key), intent.key)
        return None

    def _retire(self, run: _Run) -> None:
        self._open.pop(run.record.run_id, None)
        self._ended[run.record.run_id] = run
        if len(self._ended) > self._keep:
            for key in self._ended.popitem(last=False)[1].keys:
                if key in self._effects and not self._effects[key].shared:
                    del self._effects[key]


def _is_allowed(write: Write, run: _Run) -> bool:
    new, old = write.record, run.record
    if new and (new.revision <= old.revision or (old.status in _OVER and new.status not in _OVER)):
        return False
    return (
        (write.host, write.token) == (run.host, run.token)
        and (write.intent is None or old.status == "running")
        and (not write.events or write.first_event <= len(run.events))
    )
