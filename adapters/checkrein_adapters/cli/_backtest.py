"""Replaying many stored runs under one agent, and keeping count of what would change."""

from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Callable
from typing import Any

import anyio
from msgspec import Struct

from checkrein import Agent, Store, UnknownRun, events
from checkrein.stores import RunRecord, StoreError
from checkrein.testing import replay
from checkrein_adapters.cli._comparison import STRICTER, Finding, Kind, compare
from checkrein_adapters.cli._errors import CHANGED, FAILURE, CommandError
from checkrein_adapters.cli._reading import decode_event

_RUNNING = Finding("not_replayed", "it is still running")
_GONE = Finding("not_replayed", "it was pruned or erased meanwhile")
_DETAIL_CHARS = 400
_AT_ONCE = 32


class Case(Struct, frozen=True, gc=False):
    """A run that did not come out unchanged."""

    run_id: str
    kind: Kind
    cause: str
    detail: str
    owner: str | None
    reference: str | None
    started_at: float
    reason: str | None
    """How it had stopped."""
    agent_digest: str


class Backtest:
    def __init__(self, agent: Agent[Any], deps: object) -> None:
        self.agent, self._deps = agent, deps
        self.counts: Counter[Kind] = Counter()
        self.by_digest: defaultdict[str, Counter[Kind]] = defaultdict(Counter)
        self.cases: list[Case] = []
        self._has_failed = False

    async def add_all(
        self, store: Store, records: AsyncIterator[RunRecord], on_each: Callable[[], object]
    ) -> None:
        """Several at a time, since each waits for the store and for the threads of its hooks."""
        places = anyio.Semaphore(_AT_ONCE)

        async def add(record: RunRecord) -> None:
            await self._add(store, record)
            on_each()
            places.release()

        try:
            async with anyio.create_task_group() as group:
                async for record in records:
                    await places.acquire()
                    group.start_soon(add, record)
        except* (StoreError, TimeoutError) as errors:
            raise errors.exceptions[0] from None
        self.cases.sort(key=lambda case: (case.started_at, case.run_id), reverse=True)

    async def _add(self, store: Store, record: RunRecord) -> None:
        trace: list[events.Event] = []
        try:
            trace = [decode_event(record.run_id, x) for x in await store.events(record.run_id)]
            finding = _RUNNING
            if record.status != "running":
                outcome = await replay(self.agent, store, record.run_id, deps=self._deps)
                finding = compare(trace, outcome)
        except UnknownRun:
            finding = _GONE
        except (CommandError, ValueError) as error:
            finding = Finding("not_replayed", "its events cannot be read", str(error))
        began = trace[0] if trace and isinstance(trace[0], events.RunStarted) else None
        digest, reference = (began.agent_digest, began.reference) if began else ("", None)
        self.counts[finding.kind] += 1
        self.by_digest[digest][finding.kind] += 1
        self._has_failed |= finding.kind == "not_replayed" and finding not in (_RUNNING, _GONE)
        if finding.kind != "unchanged":
            detail = self.agent.redact(finding.detail)[:_DETAIL_CHARS]
            origin = record.owner, reference, record.started_at, record.reason, digest
            self.cases.append(Case(record.run_id, finding.kind, finding.cause, detail, *origin))

    @property
    def exit_code(self) -> int:
        if any(self.counts[kind] for kind in STRICTER):
            return CHANGED
        return FAILURE if self._has_failed else 0
