"""What the runtime needs from a store."""

from abc import ABC, abstractmethod
from typing import Literal

from msgspec import Struct

from checkrein._vocabulary.outcome import EffectStatus


class RunRecord(Struct, frozen=True, gc=False):
    """The latest saved word on one run. `data` is the runtime's own, versioned encoding."""

    run_id: str
    revision: int
    status: Literal["paused", "claimed", "ended", "expired"]
    agent: str
    owner: str | None
    expires_at: float | None
    """When a paused run stops waiting, in Unix time."""
    data: bytes


class EffectRecord(Struct, frozen=True, gc=False):
    """One entry in the effect journal. It is written as `unknown` before the tool starts."""

    key: str
    run_id: str
    call_id: str
    tool: str
    status: EffectStatus
    result: str


class Store(ABC):
    """Each method is atomic, returns once its write is safe, and never blocks the event loop."""

    @abstractmethod
    async def load(self, run_id: str) -> RunRecord | None:
        """The run's record, if it has one."""

    @abstractmethod
    async def save(self, record: RunRecord) -> bool:
        """Replace the run's record only if that has a lower `revision`. Say whether it did.

        This is the compare-and-set on which claims rest: of all who read revision 3 and write
        revision 4, one succeeds.
        """

    @abstractmethod
    async def paused(self, limit: int) -> list[RunRecord]:
        """Up to `limit` paused runs, those that expire first coming first."""

    @abstractmethod
    async def begin_effect(self, record: EffectRecord, *, shared: bool) -> EffectRecord | None:
        """Write an intent, unless its key has an entry that is not `failed`: return that one.

        A `shared` key is a business key, so its entry must outlive the run's record.
        """

    @abstractmethod
    async def finish_effect(self, record: EffectRecord) -> None:
        """Update the entry with this key, only if it has the same `run_id` and `call_id`."""
