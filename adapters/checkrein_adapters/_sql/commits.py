"""Group commit: everything that is waiting goes into one transaction."""

import logging
from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice
from typing import Any

from checkrein.stores import StoreError, Write
from checkrein_adapters._sql import spending, writes
from checkrein_adapters._sql.chain import Chain, Head
from checkrein_adapters._sql.connection import Connection, Database
from checkrein_adapters._sql.lane import Call
from checkrein_adapters._sql.link import Link, Unstorable
from checkrein_adapters._sql.transaction import Transaction, writing

_log = logging.getLogger("checkrein")

_Change = Write | spending.Entry | Callable[[Transaction], Any]


class Committer:
    """Serves a store's writing lane."""

    def __init__(self, database: Database, chain: Chain) -> None:
        self._database, self._chain = database, chain
        self._serves_host = False
        self._last: tuple[Head, Connection] | None = None
        """The head after the latest commit, and the connection that made it."""

    def serve(self, link: Link, calls: Sequence[Call]) -> None:
        """A call's work is a list of writes, an account's entry, or a function of the transaction.

        Writes and charges are made even if their caller has left. A claim or the like is dropped.
        """
        self._database.is_written = True
        lists = [call for call in calls if isinstance(call.work, list)]
        kept = [c for c in calls if not c.abandoned or isinstance(c.work, spending.Charge)]
        others = [call for call in kept if isinstance(call.work, spending.Entry)]
        others += [call for call in kept if callable(call.work)]
        changes = [write for call in lists for write in call.work] + [call.work for call in others]
        results = iter(self._commit(link, changes) if changes else ())
        for call in lists:
            call.result = _receipts(call.work, list(islice(results, len(call.work))))
        for call in others:
            call.result = next(results)

    def serve_host(self, serves: bool) -> None:
        """A host acts on what was acknowledged, so meanwhile the database must not go back."""
        self._serves_host = serves
        if not serves:
            self._last = None

    def _commit(self, link: Link, changes: Sequence[_Change]) -> list[Any]:
        """A result or an error for each. One that cannot be stored is singled out by halving."""
        try:
            return link.use(partial(self._transact, changes))
        except StoreError as error:
            if len(changes) == 1 or not isinstance(error, Unstorable):
                return [error] * len(changes)
        half = len(changes) // 2
        return self._commit(link, changes[:half]) + self._commit(link, changes[half:])

    def _transact(self, changes: Sequence[_Change], connection: Connection) -> list[Any]:
        batch = [change for change in changes if isinstance(change, Write)]
        with writing(connection, self._chain, *writes.look_ups(batch)) as transaction:
            self._require_last_commit(transaction.head, connection)
            results: list[Any] = [
                *writes.apply(transaction, batch),
                *spending.apply(transaction, [c for c in changes if isinstance(c, spending.Entry)]),
            ]
            for change in changes:
                if callable(change):
                    transaction.flush()
                    connection.catch_up()
                    results.append(change(transaction))
        if self._serves_host:
            self._last = transaction.head, connection
        return results

    def _require_last_commit(self, head: Head, connection: Connection) -> None:
        """Otherwise effects and approvals could repeat."""
        if (remembered := self._last) is None:
            return
        last, made_by = remembered
        is_kept = head.ledger == last.ledger and head.seq >= last.seq
        if is_kept and connection is not made_by and last.seq > head.base:
            found = connection.query("SELECT hash FROM checkrein_ledger WHERE seq = ?", (last.seq,))
            is_kept = [last.hash] == [link for (link,) in found]
        if not is_kept:
            raise StoreError(
                "it has lost writes that it acknowledged: it was replaced, restored, or failed "
                "over to a copy that was behind; check the latest effects, then restart this host"
            )


def _receipts(batch: list[Write], results: list[Any]) -> list[Any] | StoreError:
    """A call fails if none of its writes can be stored. Otherwise those few are refused."""
    errors = [result for result in results if isinstance(result, StoreError)]
    for error in errors:
        if len(errors) == len(results) or not isinstance(error, Unstorable):
            return error
    for place, result in enumerate(results if errors else ()):
        if isinstance(result, StoreError):
            _log.error("A write for run %.100r was refused: %s", batch[place].run_id, result)
            results[place] = writes.REFUSED
    return results
