"""Group commit: everything that is waiting goes into one transaction."""

import logging
from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice
from typing import Any

from checkrein.stores import StoreError, Write
from checkrein_adapters._sql import spending, writes
from checkrein_adapters._sql.chain import Chain
from checkrein_adapters._sql.connection import Connection
from checkrein_adapters._sql.lane import Call
from checkrein_adapters._sql.link import Link, Unstorable
from checkrein_adapters._sql.transaction import Transaction, writing

_log = logging.getLogger("checkrein")

_Change = Write | spending.Entry | Callable[[Transaction], Any]


def serve(chain: Chain, link: Link, calls: Sequence[Call]) -> None:
    """A call's work is a list of writes, an entry in an account, or a function of the transaction.

    Writes and charges are made even if their caller has left. A claim or the like is then dropped.
    """
    lists = [call for call in calls if isinstance(call.work, list)]
    kept = [call for call in calls if not call.abandoned or isinstance(call.work, spending.Charge)]
    others = [call for call in kept if isinstance(call.work, spending.Entry)]
    others += [call for call in kept if callable(call.work)]
    changes = [write for call in lists for write in call.work] + [call.work for call in others]
    results = iter(_commit(chain, link, changes) if changes else ())
    for call in lists:
        call.result = _receipts(call.work, list(islice(results, len(call.work))))
    for call in others:
        call.result = next(results)


def _commit(chain: Chain, link: Link, changes: Sequence[_Change]) -> list[Any]:
    """A result or an error for each. A change that cannot be stored is singled out by halving."""
    try:
        return link.use(partial(_transact, chain, changes))
    except StoreError as error:
        if len(changes) == 1 or not isinstance(error, Unstorable):
            return [error] * len(changes)
    half = len(changes) // 2
    return _commit(chain, link, changes[:half]) + _commit(chain, link, changes[half:])


def _transact(chain: Chain, changes: Sequence[_Change], connection: Connection) -> list[Any]:
    with writing(connection, chain) as transaction:
        results: list[Any] = writes.apply(transaction, [c for c in changes if isinstance(c, Write)])
        results += spending.apply(
            transaction, [c for c in changes if isinstance(c, spending.Entry)]
        )
        for change in changes:
            if callable(change):
                transaction.flush()
                results.append(change(transaction))
    return results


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
