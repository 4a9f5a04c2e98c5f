"""The store of a runtime that was given none."""

import heapq
from collections import OrderedDict

from checkrein._vocabulary.budget import require_amount
from checkrein.stores._interface import EffectRecord, RunRecord, Store


class MemoryStore(Store):
    """Keeps paused runs, business keys and the last `keep` endings, until the process exits.

    It may be shared by the runtimes of one thread.
    """

    def __init__(self, *, keep: int = 10_000) -> None:
        require_amount("keep", keep, whole=True, least=1)
        self._keep = keep
        self._open: dict[str, RunRecord] = {}
        self._ended: OrderedDict[str, RunRecord] = OrderedDict()
        self._effects: dict[str, EffectRecord] = {}
        self._keys_of_run: dict[str, list[str]] = {}

    async def load(self, run_id: str) -> RunRecord | None:
        return self._open.get(run_id) or self._ended.get(run_id)

    async def save(self, record: RunRecord) -> bool:
        run_id = record.run_id
        current = self._open.get(run_id) or self._ended.get(run_id)
        if current is not None and current.revision >= record.revision:
            return False
        if record.status in ("paused", "claimed"):
            self._open[run_id] = record
            return True
        self._open.pop(run_id, None)
        self._ended[run_id] = record
        if len(self._ended) > self._keep:
            oldest, _ = self._ended.popitem(last=False)
            for key in self._keys_of_run.pop(oldest, ()):
                self._effects.pop(key, None)
        return True

    async def paused(self, limit: int) -> list[RunRecord]:
        waiting = (record for record in self._open.values() if record.status == "paused")
        return heapq.nsmallest(limit, waiting, key=lambda record: record.expires_at or 0)

    async def begin_effect(self, record: EffectRecord, *, shared: bool) -> EffectRecord | None:
        earlier = self._effects.get(record.key)
        if earlier is not None and earlier.status != "failed":
            return earlier
        self._effects[record.key] = record
        if not shared:
            self._keys_of_run.setdefault(record.run_id, []).append(record.key)
        return None

    async def finish_effect(self, record: EffectRecord) -> None:
        entry = self._effects.get(record.key)
        if entry is not None and (entry.run_id, entry.call_id) == (record.run_id, record.call_id):
            self._effects[record.key] = record
