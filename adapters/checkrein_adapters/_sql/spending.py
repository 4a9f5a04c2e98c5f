"""Spend accounts. Any number of reservations and charges take a fixed number of statements."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from checkrein.stores import Balance
from checkrein_adapters._sql.chain import digest
from checkrein_adapters._sql.connection import chunks, marks
from checkrein_adapters._sql.text import escape
from checkrein_adapters._sql.transaction import Transaction

_HELD = "(SELECT COALESCE(SUM(h.amount), 0) FROM checkrein_holds h WHERE h.account = a.id)"
_ADDING = "ON CONFLICT (id) DO UPDATE SET spent = checkrein_accounts.spent + excluded.spent"


class Entry:
    """Names can be longer than PostgreSQL will index, so rows are found by digests."""

    def __init__(self, account: str, key: str, amount: float) -> None:
        if not 0 <= amount < math.inf:
            raise ValueError(f"an amount must be a finite number, 0 or more, not {amount!r}")
        self.name, self.amount = escape(account), float(amount)
        self.account = digest(self.name.encode())
        self.hold = digest(f"{self.name}\0{escape(key)}".encode())


class Charge(Entry):
    pass


class Reservation(Entry):
    def __init__(self, account: str, key: str, amount: float, limit: float, seconds: float) -> None:
        super().__init__(account, key, amount)
        self.limit, self.seconds = float(limit), float(seconds)


@dataclass(slots=True)
class _Account:
    name: str
    spent: float = 0.0
    held: float = 0.0
    added: float | None = None
    """To what the table says is spent. `None` if there is nothing to store."""


def apply(transaction: Transaction, entries: Sequence[Entry]) -> list[Balance | None]:
    if not entries:
        return []
    books = _Books(transaction, entries)
    results = [books.apply(entry) for entry in entries]
    books.store()
    return results


class _Books:
    def __init__(self, transaction: Transaction, entries: Sequence[Entry]) -> None:
        self._connection, look_up = transaction.connection, transaction.look_up
        self._now = float(self._connection.query(f"SELECT {self._connection.NOW}")[0][0])
        self._accounts = {entry.account: _Account(entry.name) for entry in entries}
        ids = list(self._accounts)
        for key, spent, held in look_up(f"id, spent, {_HELD}", "checkrein_accounts a", "id", ids):
            self._accounts[key].spent, self._accounts[key].held = float(spent), float(held)
        holds = list({entry.hold for entry in entries})
        self._holds = {
            k: float(v) for k, v in look_up("id, amount", "checkrein_holds", "id", holds)
        }
        self._lapsed: dict[str, list[tuple[str, float]]] = {}
        old = f"expires_at <= {self._now!r} AND account"
        for account, key, amount in look_up("account, id, amount", "checkrein_holds", old, ids):
            self._lapsed.setdefault(account, []).append((key, float(amount)))
        self._made: dict[str, tuple[str, str, float, float]] = {}
        self._removed: set[str] = set()

    def apply(self, entry: Entry) -> Balance | None:
        account = self._accounts[entry.account]
        if not isinstance(entry, Reservation):
            if entry.hold in self._holds:
                self._settle(account, entry.hold, self._holds[entry.hold], entry.amount)
            return None
        for key, amount in self._lapsed.pop(entry.account, ()):
            if key not in self._removed:
                self._settle(account, key, amount, amount)
        if entry.hold in self._holds:
            return Balance(True, account.spent, max(0.0, account.held - self._holds[entry.hold]))
        granted = account.spent + account.held + entry.amount <= entry.limit + 1e-9
        balance = Balance(granted, account.spent, account.held)
        if granted and entry.amount:
            self._holds[entry.hold], until = entry.amount, self._now + entry.seconds
            self._made[entry.hold] = (entry.hold, entry.account, entry.amount, until)
            account.held += entry.amount
            account.added = account.added or 0.0
        return balance

    def store(self) -> None:
        connection = self._connection
        for chunk in chunks(list(self._removed)):
            connection.query(f"DELETE FROM checkrein_holds WHERE id IN {marks(chunk)}", chunk)
        connection.insert("checkrein_holds", list(self._made.values()))
        changed = [(k, a.name, a.added) for k, a in self._accounts.items() if a.added is not None]
        connection.insert("checkrein_accounts", changed, _ADDING)

    def _settle(self, account: _Account, hold: str, amount: float, cost: float) -> None:
        self._holds.pop(hold, None)
        if self._made.pop(hold, None) is None:
            self._removed.add(hold)
        account.held = max(0.0, account.held - amount)
        account.spent += cost
        account.added = (account.added or 0.0) + cost
