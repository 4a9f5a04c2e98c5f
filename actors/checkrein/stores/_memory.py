"""A store that lasts as long as its process."""

import heapq
import itertools
import math
import re
from collections import Counter, OrderedDict
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import anyio
from msgspec import Struct, msgpack
from msgspec.structs import replace

from checkrein._vocabulary.budget import require_amount
from checkrein._vocabulary.halts import Halt
from checkrein.stores._accounts import Account
from checkrein.stores._conversations import Conversations, change_parts
from checkrein.stores._interface import (
    Balance,
    CancelRequest,
    EffectRecord,
    Erasure,
    Labels,
    Receipt,
    RunCount,
    RunRecord,
    RunStatus,
    Store,
    StoredConversation,
    StoredRun,
    TellRequest,
    Write,
)
from checkrein.stores._search import Search, matches_id

_ACCEPTED, _REFUSED = Receipt(True), Receipt(False)
_FOR_PARTS = re.compile(r"parts\n(\d+)\n(.+)")
"""See `Store.parts`."""
_TELL_SECONDS = 60
_NEWS_SECONDS = 5


class _Run(Struct, gc=False):
    record: RunRecord
    host: str
    labels: Labels | None
    token: int = 1
    cancel: CancelRequest | None = None
    events: list[bytes] | None = None
    parts: dict[str, bytes] | None = None
    keys: tuple[str, ...] = ()

    @property
    def requester(self) -> str | None:
        return self.labels.requester if self.labels else None

    @property
    def conversation(self) -> str | None:
        return self.labels.conversation if self.labels else None

    def is_named_by(self, search: Search) -> bool:
        if matches_id(search, self.record.run_id):
            return True
        if self.labels is not None:
            return search.text in (self.labels.reference, self.labels.conversation)
        return bool(self.events and search.match_event(self.events[0]) == "name")


class _Tell(Struct, gc=False):
    request: TellRequest | None
    host: str
    left_at: float
    answer: str | None = None


class _Waiter:
    def __init__(self) -> None:
        self.news = anyio.Event()

    async def wait(self) -> None:
        with anyio.move_on_after(_NEWS_SECONDS):
            await self.news.wait()
            self.news = anyio.Event()


class MemoryStore(Store):
    """Keeps open runs, business keys, spend accounts and the last `keep` runs that ended.

    A conversation is kept for as long as its latest run is.
    The runtimes of one event loop can share it. Its leases follow that loop's clock.
    """

    def __init__(self, *, keep: int = 10_000) -> None:
        require_amount("keep", keep, whole=True, least=1)
        self._keep = keep
        self._open: dict[str, _Run] = {}
        self._ended: OrderedDict[str, _Run] = OrderedDict()
        self._effects: dict[str, EffectRecord] = {}
        self._leases: dict[str, float] = {}
        self._tells: dict[str, _Tell] = {}
        self._accounts: dict[str, Account] = {}
        self._waiters: dict[str, set[_Waiter]] = {}
        self._conversations = Conversations()
        self._halts: dict[str, Halt] = {}
        self._lifted: set[str] = set()
        self._erased_runs: set[str] = set()
        self._erased_at: dict[tuple[str | None, str | None], float] = {}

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
        self._announce(run_id)
        return run.token

    async def renew(self, host: str, seconds: float) -> bool:
        now = anyio.current_time()
        was_valid = self._leases.pop(host, -math.inf) > now
        if seconds:
            self._leases[host] = now + seconds
        self._tells = {k: t for k, t in self._tells.items() if t.left_at > now - _TELL_SECONDS}
        return was_valid

    async def request_cancel(self, request: CancelRequest) -> bool:
        run = self._open.get(request.run_id)
        if run is None or run.record.status != "running":
            return False
        run.cancel = request
        self._announce(run.host)
        return True

    async def cancels(self, host: str) -> list[CancelRequest]:
        return [
            run.cancel
            for run in self._open.values()
            if run.cancel and run.host == host and run.record.status == "running"
        ]

    async def request_tell(self, request: TellRequest) -> bool:
        run = self._open.get(request.run_id)
        if run is None or run.record.status != "running" or run.token != request.token:
            return False
        self._tells[request.key] = _Tell(request, run.host, anyio.current_time())
        self._announce(run.host)
        return True

    async def tells(self, host: str) -> list[TellRequest]:
        return [tell.request for tell in self._tells.values() if tell.request and tell.host == host]

    async def answer_tell(self, key: str, answer: str | None = None) -> str | None:
        if (tell := self._tells.get(key)) is None:
            return None
        if answer is not None and tell.answer is None:
            tell.request, tell.answer = None, answer
            self._announce(key)
        return tell.answer

    async def reserve(
        self, account: str, key: str, amount: float, limit: float, seconds: float
    ) -> Balance:
        require_amount("amount", amount)
        books = self._accounts.get(account) or Account()
        balance = books.reserve(key, amount, limit, seconds)
        if not books.is_blank:
            self._accounts[account] = books
        return balance

    async def charge(self, account: str, key: str, cost: float) -> None:
        require_amount("cost", cost)
        if account in self._accounts:
            self._accounts[account].charge(key, cost)

    async def load(self, run_id: str) -> StoredRun | None:
        if (run := self._find(run_id)) is None:
            return None
        events, orphaned = len(run.events or ()), self._is_orphaned(run)
        return StoredRun(run.record, run.host, run.token, events, orphaned, run.cancel, run.labels)

    async def parts(self, run_id: str, revision: int) -> dict[str, bytes] | None:
        run = self._find(run_id)
        return dict(run.parts or {}) if run and run.record.revision == revision else None

    async def conversation(
        self, name: str, owner: str | None, *, parts: bool = True
    ) -> StoredConversation | None:
        return self._conversations.read(name, owner, parts=parts)

    async def erase(self, owner: str, requester: str | None, *, by: str, at: float) -> Erasure:
        self._erased_at[owner, requester] = max(at, self._erased_at.get((owner, requester), at))
        names, unknown = self._conversations.erase(owner, requester), []
        theirs = {
            run_id: run
            for run_id, run in (self._open | self._ended).items()
            if run.record.owner == owner
            and (requester in (None, run.requester) or run.conversation in names)
        }
        for run_id, run in theirs.items():
            for entry in self._entries(run):
                unknown += [entry] if entry.status == "unknown" else []
                del self._effects[entry.key]
                if entry.shared:
                    self._effects[entry.key] = EffectRecord(
                        entry.key, "", "", entry.tool, "", entry.status, shared=True
                    )
            del (self._open if run_id in self._open else self._ended)[run_id]
            self._announce(run_id)
        self._erased_runs.update(theirs)
        for tell in self._tells.values():
            if tell.request and tell.request.run_id in theirs:
                tell.request = None
        return Erasure(len(theirs), len(names), unknown)

    async def halt(self, halt: Halt) -> None:
        if halt.id in self._halts or halt.id in self._lifted:
            return
        self._halts[halt.id] = halt
        for run_id, run in self._open.items():
            record = run.record
            if record.status == "running" and halt.stops(record.agent, record.owner):
                run.cancel = run.cancel or CancelRequest(
                    run_id, halt.by, f"halt {halt.id}", "effects"
                )
                self._announce(run.host)

    async def lift(self, halt_id: str, *, by: str, at: float) -> bool:
        if was_in_force := self._halts.pop(halt_id, None) is not None:
            self._lifted.add(halt_id)
        return was_in_force

    async def halts(self) -> list[Halt]:
        return sorted(self._halts.values(), key=lambda halt: (halt.at, halt.id))

    async def unsettled(
        self,
        *,
        agent: str | None = None,
        owner: str | None = None,
        before: tuple[float, str, str] | None = None,
        limit: int = 100,
    ) -> list[tuple[RunRecord, EffectRecord]]:
        found = {
            (record.started_at, record.run_id, entry.call_id): (replace(record, data=b""), entry)
            for record in self._records(None, agent, owner, None, None)
            if record.is_over
            for entry in self._entries(self._ended[record.run_id])
            if entry.status == "unknown"
        }
        places = (place for place in found if before is None or place < before)
        return [found[place] for place in heapq.nlargest(limit, places)]

    async def runs(
        self,
        *,
        status: RunStatus | None = None,
        reason: str | None = None,
        agent: str | None = None,
        owner: str | None = None,
        since: float | None = None,
        until: float | None = None,
        before: tuple[float, str] | None = None,
        limit: int = 100,
        data: bool = True,
    ) -> list[RunRecord]:
        matching = (
            record
            for record in self._records(status, agent, owner, since, until)
            if reason in (None, record.reason) and (before is None or _place(record) < before)
        )
        page = heapq.nlargest(limit, matching, key=_place)
        return page if data else [replace(record, data=b"") for record in page]

    async def search(
        self,
        text: str,
        *,
        status: RunStatus | None = None,
        reason: str | None = None,
        agent: str | None = None,
        owner: str | None = None,
        since: float | None = None,
        until: float | None = None,
        before: tuple[float, str] | None = None,
        limit: int = 100,
        words: bool = True,
    ) -> list[RunRecord]:
        search = Search(text)
        named = [
            replace(record, data=b"")
            for record in self._records(status, agent, owner, since, until)
            if reason in (None, record.reason)
            if (run := self._find(record.run_id)) and run.is_named_by(search)
        ]
        if not search.text or (words and not named):
            filters: dict[str, Any] = {"status": status, "reason": reason, "agent": agent}
            filters |= {"owner": owner, "since": since, "until": until, "before": before}
            return await super().search(text, **filters, limit=limit)
        found = [record for record in named if before is None or _place(record) < before]
        return heapq.nlargest(limit, found, key=_place)

    async def count(
        self,
        *,
        status: RunStatus | None = None,
        agent: str | None = None,
        owner: str | None = None,
        since: float | None = None,
        until: float | None = None,
        bucket: float | None = None,
    ) -> list[RunCount]:
        start, width = since or 0, bucket or math.inf
        groups = Counter(
            (int((r.started_at - start) / width), r.agent, r.status, r.reason)
            for r in self._records(status, agent, owner, since, until)
        )
        return [RunCount(*group, runs) for group, runs in groups.items()]

    async def expiring(self, limit: int) -> list[tuple[float, str]]:
        records = (run.record for run in self._open.values() if run.record.status == "paused")
        return heapq.nsmallest(limit, ((r.expires_at or 0.0, r.run_id) for r in records))

    async def orphans(self, after: str, limit: int) -> list[str]:
        hosted = ((key, run) for key, run in self._open.items() if run.host)
        found = (key for key, run in hosted if key > after and self._is_orphaned(run))
        return heapq.nsmallest(limit, found)

    async def events(self, run_id: str, first: int = 0, limit: int | None = None) -> list[bytes]:
        if asked := _FOR_PARTS.fullmatch(run_id):
            return [msgpack.encode(await MemoryStore.parts(self, asked[2], int(asked[1])))]
        run = self._find(run_id)
        return run.events[first:][:limit] if run and run.events else []

    async def effects(self, run_id: str) -> list[EffectRecord]:
        return self._entries(run) if (run := self._find(run_id)) else []

    @contextmanager
    def news(self, subject: str) -> Iterator[Callable[[], Awaitable[None]]]:
        waiters, waiter = self._waiters.setdefault(subject, set()), _Waiter()
        waiters.add(waiter)
        try:
            yield waiter.wait
        finally:
            waiters.remove(waiter)
            if not waiters:
                del self._waiters[subject]

    def _announce(self, subject: str) -> None:
        for waiter in self._waiters.get(subject, ()):
            waiter.news.set()

    def _records(
        self,
        status: RunStatus | None,
        agent: str | None,
        owner: str | None,
        since: float | None,
        until: float | None,
    ) -> Iterator[RunRecord]:
        records = (run.record for run in itertools.chain(self._open.values(), self._ended.values()))
        return (
            record
            for record in records
            if status in (None, record.status)
            and agent in (None, record.agent)
            and owner in (None, record.owner)
            and (since is None or record.started_at >= since)
            and (until is None or record.started_at < until)
        )

    def _find(self, run_id: str) -> _Run | None:
        return self._open.get(run_id) or self._ended.get(run_id)

    def _entries(self, run: _Run) -> list[EffectRecord]:
        entries = map(self._effects.get, run.keys)
        return [entry for entry in entries if entry and entry.run_id == run.record.run_id]

    def _is_erased(self, run: _Run) -> bool:
        record = run.record
        return record.run_id in self._erased_runs or any(
            record.started_at < self._erased_at.get((record.owner, requester), -math.inf)
            for requester in (None, run.requester)
        )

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
            run = _Run(record, write.host, write.labels)
            if self._erased_at and self._is_erased(run):
                return _REFUSED
            if write.labels and not self._conversations.take(record, write.labels, write.follows):
                return _REFUSED
            self._open[write.run_id] = run
        elif not _is_allowed(write, run):
            return _REFUSED
        if write.events:
            events = run.events = run.events or []
            events += write.events[len(events) - write.first_event :]
        for result in write.results:
            entry = self._effects.get(result.key)
            if entry and (entry.run_id, entry.call_id) == (result.run_id, result.call_id):
                self._effects[entry.key] = replace(
                    entry, status=result.status, result=result.result
                )
        intent = None if run.cancel else write.intent
        halt = self._refusing(write, run.record) if self._halts and intent else None
        earlier = self._intend(run, intent, write.twin) if intent and not halt else None
        if record is not None:
            run.record = record
            if record.is_over:
                if run.labels and write.run_id in self._open:
                    self._conversations.release(record, run.labels, write.parts or {})
                self._retire(run)
            elif write.parts:
                run.parts = change_parts(run.parts or {}, write.parts)
        if self._waiters:
            self._announce(write.run_id)
        if run.cancel or earlier or write.twin or halt:
            return Receipt(True, run.cancel, earlier, bool(write.twin), halt)
        return _ACCEPTED

    def _refusing(self, write: Write, record: RunRecord) -> Halt | None:
        assert write.intent is not None
        call = (record.agent, *write.sub_agents), record.owner, write.intent.tool
        return next((halt for halt in self._halts.values() if halt.refuses(*call)), None)

    def _intend(self, run: _Run, intent: EffectRecord, twin: str | None) -> EffectRecord | None:
        earlier = self._effects.get(intent.key)
        if earlier is not None and earlier.status != "failed":
            return earlier
        if twin and (earlier := self._effects.get(twin)) and earlier.status != "failed":
            maker = self._find(earlier.run_id)
            if not (maker and twin in maker.keys and maker.record.owner != run.record.owner):
                return earlier
        self._effects[intent.key] = intent
        run.keys = (*(key for key in run.keys if key != intent.key), intent.key)
        return None

    def _retire(self, run: _Run) -> None:
        run.parts = None
        self._open.pop(run.record.run_id, None)
        self._ended[run.record.run_id] = run
        if len(self._ended) > self._keep:
            self._forget(self._ended.popitem(last=False)[1])

    def _forget(self, run: _Run) -> None:
        if run.labels:
            self._conversations.forget(run.record, run.labels)
        for entry in self._entries(run) if run.keys else ():
            if entry.shared:
                self._effects[entry.key] = replace(entry, arguments="", result="")
            else:
                del self._effects[entry.key]


def _place(record: RunRecord) -> tuple[float, str]:
    return record.started_at, record.run_id


def _is_allowed(write: Write, run: _Run) -> bool:
    new, old = write.record, run.record
    if new and (new.revision <= old.revision or (old.is_over and not new.is_over)):
        return False
    return (
        (write.host, write.token) == (run.host, run.token)
        and (write.intent is None or old.status == "running")
        and (not write.events or write.first_event <= len(run.events or ()))
    )
