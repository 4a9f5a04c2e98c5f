"""Where runs, their ledger and the effect journal are kept. See docs/stores.md."""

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
    StoreError,
    StoreUnavailable,
    TellRequest,
    Write,
)
from checkrein.stores._memory import MemoryStore
from checkrein.stores._search import Search

__all__ = [
    "Balance",
    "CancelRequest",
    "EffectRecord",
    "Erasure",
    "Labels",
    "MemoryStore",
    "Receipt",
    "RunCount",
    "RunRecord",
    "RunStatus",
    "Search",
    "Store",
    "StoreError",
    "StoreUnavailable",
    "StoredConversation",
    "StoredRun",
    "TellRequest",
    "Write",
]
