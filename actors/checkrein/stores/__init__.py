"""Where paused runs, outcomes and the effect journal are kept."""

from checkrein.stores._interface import EffectRecord, RunRecord, Store
from checkrein.stores._memory import MemoryStore

__all__ = ["EffectRecord", "MemoryStore", "RunRecord", "Store"]
