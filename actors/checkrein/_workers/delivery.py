"""Getting one write into a store that may be down, or may lose its answer."""

from contextlib import suppress

from msgspec.structs import replace

from checkrein._workers.waiting import timely
from checkrein.stores import EffectRecord, Receipt, Store, StoredRun, Write


class Delivery:
    """Call `attempt` until it returns. A try that raised may have landed, so later ones look."""

    def __init__(self, store: Store, write: Write) -> None:
        self._store, self._write = store, write
        self._is_in_doubt = False

    async def attempt(self) -> Receipt:
        write, again = self._write, self._is_in_doubt
        self._is_in_doubt = True
        (receipt,) = await self._store.write((write,))
        if not again:
            return receipt
        if not receipt.accepted and (stored := await self._store.load(write.run_id)):
            if _has_record(stored, write):
                (receipt,) = await self._store.write((replace(write, record=None),))
            elif _began_with(stored, write):
                return Receipt(True)
        return replace(receipt, earlier=None) if receipt.earlier == write.intent else receipt


def _has_record(stored: StoredRun, write: Write) -> bool:
    """Whether the write was refused only because its own record is there already."""
    return (
        write.record is not None
        and (stored.host, stored.token) == (write.host, write.token)
        and stored.record.revision == write.record.revision
    )


def _began_with(stored: StoredRun, write: Write) -> bool:
    """Whether this write made the run, which has since been taken over."""
    ours, theirs = write.record, stored.record
    return (
        ours is not None
        and ours.revision == 1
        and stored.token > write.token
        and (ours.agent, ours.owner) == (theirs.agent, theirs.owner)
        and ours.started_at == theirs.started_at
    )


async def fit_for(owner: str | None, entry: EffectRecord, store: Store) -> EffectRecord:
    """Of another owner's effect, a run learns only that it was begun or applied."""
    with suppress(Exception):
        stored = await timely(store.load(entry.run_id))
        if stored is not None and stored.record.owner == owner:
            return entry
    return replace(entry, run_id="", call_id="", arguments="{}", result="")
