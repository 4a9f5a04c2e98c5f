"""The `Store` interface over a database: one connection writes, and others read."""

import math
import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar, cast

from msgspec import msgpack

from checkrein import Halt
from checkrein.stores import (
    Balance,
    CancelRequest,
    EffectRecord,
    Erasure,
    Receipt,
    RunCount,
    RunRecord,
    Search,
    Store,
    StoredConversation,
    StoredRun,
    TellRequest,
    Write,
)
from checkrein_adapters._sql import (
    commits,
    conversations,
    erasure,
    halts,
    holding,
    limits,
    parts,
    pruning,
    reads,
    searching,
    spending,
    tells,
    verification,
)
from checkrein_adapters._sql.chain import Chain
from checkrein_adapters._sql.connection import Connection, Database, Row
from checkrein_adapters._sql.lane import Call, Lane
from checkrein_adapters._sql.link import Link
from checkrein_adapters._sql.text import escape
from checkrein_adapters._sql.transaction import Transaction, read_head
from checkrein_adapters._sql.writes import OVER
from checkrein_adapters.ledger import Verification

_Result = TypeVar("_Result")
_FOR_PARTS = re.compile(r"parts\n(\d+)\n(.+)")
"""See `Store.parts`."""


class SQLStore(Store):
    def __init__(self, database: Database, key: str | bytes | None) -> None:
        self._database, self._name = database, database.name
        self._chain = Chain(key)
        self._new_link = partial(Link, database, self._chain)
        lane = partial(Lane, database, self._new_link)
        self._committer = commits.Committer(database, self._chain)
        self._writer = lane(self._committer.serve, limits.HUNG_SECONDS, limits.BATCH_CALLS)
        self._readers = [lane(_serve_read, limits.HUNG_READ_SECONDS) for _ in range(2)]
        self._chores = lane(_serve_chore, limits.HUNG_READ_SECONDS)
        self._unreported: dict[tuple[str, str | None], list[Erasure]] = {}
        """What an `erase` had removed before it raised, for the next to report."""

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self._name}>"

    @property
    def is_migrating(self) -> bool:
        return self._database.is_migrating

    async def write(self, writes: Sequence[Write]) -> list[Receipt]:
        return cast(list[Receipt], await self._writer.call(list(writes)))

    async def claim(self, run_id: str, revision: int, host: str) -> int | None:
        return await self._change(partial(holding.claim, run_id, revision, host))

    async def renew(self, host: str, seconds: float) -> bool:
        self._committer.serve_host(True)
        return await self._change(partial(holding.renew, host, seconds))

    async def request_cancel(self, request: CancelRequest) -> bool:
        return await self._change(partial(holding.request_cancel, request))

    async def cancels(self, host: str) -> list[CancelRequest]:
        return await self._read(partial(reads.cancels, host))

    async def request_tell(self, request: TellRequest) -> bool:
        return await self._change(partial(tells.request, request))

    async def tells(self, host: str) -> list[TellRequest]:
        return await self._read(partial(tells.waiting, host))

    async def answer_tell(self, key: str, answer: str | None = None) -> str | None:
        if answer is None:
            return await self._read(partial(tells.answer, key))
        return await self._change(partial(tells.give_answer, key, answer))

    async def reserve(
        self, account: str, key: str, amount: float, limit: float, seconds: float
    ) -> Balance:
        entry = spending.Reservation(account, key, amount, limit, seconds)
        return cast(Balance, await self._writer.call(entry))

    async def charge(self, account: str, key: str, cost: float) -> None:
        await self._writer.call(spending.Charge(account, key, cost))

    async def load(self, run_id: str) -> StoredRun | None:
        return await self._read(partial(reads.load, run_id))

    async def parts(self, run_id: str, revision: int) -> dict[str, bytes] | None:
        return await self._read(partial(parts.read, run_id, revision))

    async def conversation(
        self, name: str, owner: str | None, *, parts: bool = True
    ) -> StoredConversation | None:
        return await self._read(partial(conversations.read, name, owner, parts))

    async def erase(self, owner: str, requester: str | None, *, by: str, at: float) -> Erasure:
        """Runs are listed first, so that each one's conversation is in the second list."""
        await self._change(partial(erasure.begin, owner, requester, by, at))
        run_ids = await self._read(partial(erasure.list_runs, owner, requester))
        names = await self._read(partial(erasure.list_conversations, owner, requester))
        for remove, found in (erasure.remove_conversations, names), (erasure.remove_runs, run_ids):
            for first in range(0, len(found), limits.PRUNED_RUNS):
                keys = found[first : first + limits.PRUNED_RUNS]
                page = await self._change(partial(remove, owner, keys))
                self._unreported.setdefault((owner, requester), []).append(page)
        if requester is None:
            await self._change(partial(erasure.remove_lifted_halts, owner))
        await self._in_pages(pruning.left_with_text, pruning.blank)
        await self._chores.call(lambda _, connection: connection.scrub(), patient=True)
        return erasure.total(self._unreported.pop((owner, requester), []))

    async def halt(self, halt: Halt) -> None:
        await self._change(partial(halts.make, halt))

    async def lift(self, halt_id: str, *, by: str, at: float) -> bool:
        return await self._change(partial(halts.lift, halt_id, by, at))

    async def halts(self) -> list[Halt]:
        return await self._read(halts.read)

    async def unsettled(
        self,
        *,
        agent: str | None = None,
        owner: str | None = None,
        before: tuple[float, str, str] | None = None,
        limit: int = 100,
    ) -> list[tuple[RunRecord, EffectRecord]]:
        return await self._read(partial(reads.unsettled, agent, owner, before, limit))

    async def runs(
        self,
        *,
        status: str | None = None,
        reason: str | None = None,
        agent: str | None = None,
        owner: str | None = None,
        since: float | None = None,
        until: float | None = None,
        before: tuple[float, str] | None = None,
        limit: int = 100,
        data: bool = True,
    ) -> list[RunRecord]:
        filters = reads.Filters(status, reason, agent, owner, since, until, before)
        return await self._read(partial(reads.runs, filters, limit, data))

    async def search(
        self,
        text: str,
        *,
        status: str | None = None,
        reason: str | None = None,
        agent: str | None = None,
        owner: str | None = None,
        since: float | None = None,
        until: float | None = None,
        before: tuple[float, str] | None = None,
        limit: int = 100,
        words: bool = True,
    ) -> list[RunRecord]:
        """Each batch of prompts is a read of its own, so that hosts' reads can go in between."""
        search, run_ids = Search(text), list[str]()
        filters = reads.Filters(status, reason, agent, owner, since, until, before)
        if not search.text:
            return await self.runs(**filters._asdict(), limit=limit, data=False)
        if words:
            unpaged = filters._replace(before=None)
            words = not await self._read(partial(searching.records, search, [], unpaged, 1))
        if words and type(self).events is not SQLStore.events:  # it may be decrypting them
            found = await super().search(text, **filters._asdict(), limit=limit)
            run_ids = [escape(record.run_id) for record in found]
        elif words:
            for batch in await self._read(partial(searching.recent, filters)):
                run_ids += await self._read(partial(searching.with_words, search, batch))
                if len(run_ids) >= limit:
                    break
        return await self._read(partial(searching.records, search, run_ids, filters, limit))

    async def count(
        self,
        *,
        status: str | None = None,
        agent: str | None = None,
        owner: str | None = None,
        since: float | None = None,
        until: float | None = None,
        bucket: float | None = None,
    ) -> list[RunCount]:
        filters = reads.Filters(status, None, agent, owner, since, until)
        return await self._read(partial(reads.count, filters, bucket))

    async def expiring(self, limit: int) -> list[tuple[float, str]]:
        return await self._read(partial(reads.expiring, limit))

    async def orphans(self, after: str, limit: int) -> list[str]:
        return await self._read(partial(reads.orphans, after, limit))

    async def events(self, run_id: str, first: int = 0, limit: int | None = None) -> list[bytes]:
        if asked := _FOR_PARTS.fullmatch(run_id):
            return [msgpack.encode(await SQLStore.parts(self, asked[2], int(asked[1])))]
        return await self._read(partial(reads.events, run_id, first, limit))

    async def effects(self, run_id: str) -> list[EffectRecord]:
        return await self._read(partial(reads.effects, run_id))

    async def head(self) -> str:
        """One line that pins the ledger so far. Keep it elsewhere, to give to `verify` later."""
        return (await self._read(read_head)).export()

    async def verify(self, head: str | None = None) -> Verification:
        """Check the whole ledger, and that it still has `head`. Others may write meanwhile."""
        work = partial(verification.verify, self._chain, head)
        return cast(Verification, await self._chores.call(work, patient=True))

    async def prune(self, before: float) -> int:
        """Remove the runs that are over and were last updated before this Unix time. Say how many.

        Conversations whose last run ended before it go too, and halts lifted before it. Business
        keys stay, without their arguments and results. So do spend accounts, and runs with an
        unknown effect or altered records.
        """
        if math.isnan(before):
            raise ValueError("before must be a Unix time, not NaN")
        before, removed = float(before), 0
        for status in OVER:
            after: Row = ()
            while page := await self._read(partial(pruning.candidates, status, before, after)):
                after, run_ids = page[-1], [run_id for _, run_id in page]
                removed += await self._change(partial(pruning.remove, status, before, run_ids))
        await self._in_pages(pruning.left_with_text, pruning.blank)
        for find, remove in (
            (pruning.old_conversations, pruning.remove_conversations),
            (pruning.old_erasures, pruning.remove_erasures),
            (pruning.old_halts, pruning.remove_halts),
        ):
            await self._in_pages(partial(find, before), partial(remove, before))
        while await self._change(pruning.shorten):
            pass
        await self._chores.call(lambda _, connection: connection.reclaim(), patient=True)
        return removed

    async def aclose(self) -> None:
        """Finish writing and close the connections. The next call opens them again."""
        await _close(*self._readers, self._writer)
        self._committer.serve_host(False)

    async def _in_pages(
        self,
        find: Callable[[str, Connection], list[str]],
        change: Callable[[Sequence[str], Transaction], None],
    ) -> None:
        """`find` gives the keys after the last, in order."""
        last = ""
        while keys := await self._read(partial(find, last)):
            last = keys[-1]
            await self._change(partial(change, keys))

    async def _read(self, query: Callable[[Connection], _Result]) -> _Result:
        first, second = self._readers
        return cast(_Result, await (second if second.load < first.load else first).call(query))

    async def _change(self, change: Callable[[Transaction], _Result]) -> _Result:
        return cast(_Result, await self._writer.call(change))


async def _close(first: Lane, *rest: Lane) -> None:
    """All are told to close, even if the caller is cancelled."""
    try:
        await first.close()
    finally:
        if rest:
            await _close(*rest)


def _serve_read(link: Link, calls: Sequence[Call]) -> None:
    (call,) = calls
    if not call.abandoned:
        call.result = link.use(call.work)


def _serve_chore(link: Link, calls: Sequence[Call]) -> None:
    """Long work has a connection for just that long, so `aclose` need not wait for it."""
    (call,) = calls
    try:
        call.result = link.use(partial(call.work, lambda: call.abandoned))
    finally:
        link.close()
