"""The conformance suite for stores."""

from collections.abc import Awaitable, Callable, Sequence

from checkrein.stores import Store
from checkrein.testing import (
    _store_checks_accounts,
    _store_checks_conversations,
    _store_checks_halts,
    _store_checks_holding,
    _store_checks_lists,
    _store_checks_news,
    _store_checks_parts,
    _store_checks_search,
    _store_checks_writes,
)

store_checks: Sequence[Callable[[Store], Awaitable[None]]] = (
    *_store_checks_writes.CHECKS,
    *_store_checks_holding.CHECKS,
    *_store_checks_lists.CHECKS,
    *_store_checks_news.CHECKS,
    *_store_checks_accounts.CHECKS,
    *_store_checks_parts.CHECKS,
    *_store_checks_conversations.CHECKS,
    *_store_checks_halts.CHECKS,
    *_store_checks_search.CHECKS,
)
"""Named async functions. Give each a new, empty store, and close that afterwards.

One that finds a rule of `Store` broken raises `AssertionError`, naming the rule.
"""
