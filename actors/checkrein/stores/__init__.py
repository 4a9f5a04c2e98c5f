"""Where runs, their ledger and the effect journal are kept. See docs/stores.md."""

from checkrein.stores._interface import (
    CancelRequest,
    EffectRecord,
    Receipt,
    RunRecord,
    RunStatus,
    Store,
    StoredRun,
    StoreError,
    Write,
)
from checkrein.stores._memory import MemoryStore

__all__ = [
    "CancelRequest",
    "EffectRecord",
    "MemoryStore",
    "Receipt",
    "RunRecord",
    "RunStatus",
    "Store",
    "StoreError",
    "StoredRun",
    "Write",
]
