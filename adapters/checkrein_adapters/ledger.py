"""What verifying a store's ledger finds. See docs/ledger.md."""

from msgspec import Struct

__all__ = ["Verification"]


class Verification(Struct, frozen=True):
    """The result of `await store.verify()`, true of one moment."""

    problems: list[str]
    """The first hundred problems, and then a line that counts the rest."""
    records: int
    """How many records the ledger has, without those pruned."""
    runs: int
    head: str
    """What `store.head()` would have given at that moment."""

    @property
    def ok(self) -> bool:
        return not self.problems
