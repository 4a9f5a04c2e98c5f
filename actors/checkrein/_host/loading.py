"""Reading a run's checkpoint whole, a slice at a time, and which form a store is given."""

from checkrein._loop import checkpoint, conversations, parts
from checkrein._loop.machine import Conversation, Parts
from checkrein._workers.slices import in_slices
from checkrein._workers.waiting import timely
from checkrein.stores import RunRecord, Store, StoredConversation, StoredRun

_SEE_RECORDS = ("write", "load", "runs")


def keeps_parts(store: Store) -> bool:
    """Whether `parts` comes from the class that handles the store's records, or from one below it.

    A subclass or wrapper that knows only whole checkpoints might copy or encrypt them, and would
    miss the parts that its base class keeps.
    """
    for names in (getattr(store, "__dict__", {}), *map(vars, type(store).__mro__)):
        if "parts" in names:
            return names["parts"] is not Store.parts
        if any(name in names for name in _SEE_RECORDS):
            break
    return False


async def complete(store: Store, stored: StoredRun, contents: checkpoint.Contents) -> Parts | None:
    """Add to a head's state what is stored apart. `None` if the run has moved on from this record.

    Raises `ValueError`, naming the cause. A run that was stored whole stays so, since some of its
    hosts may read nothing else.
    """
    record, state, layout = stored.record, contents.state, contents.layout
    joined = Parts(is_wanted=layout is not None and keeps_parts(store))
    if stored.labels and (name := stored.labels.conversation) is not None:
        joined.conversation = await opened(await timely(store.conversation(name, record.owner)))
    if state is None or layout is None:
        return joined
    lines = await timely(store.events(record.run_id, 0, layout.events))
    if (found := await timely(store.parts(record.run_id, record.revision))) is None:
        return None
    await in_slices(parts.joining(joined, state, layout, found, lines))
    return joined


async def skim(store: Store, record: RunRecord, contents: checkpoint.Contents, last: int) -> bool:
    """Add to a head's state only its first event and the `last` ones. Says if that will do.

    It will not if a later redaction has changed events, since the ledger still has their old text.
    """
    state, layout = contents.state, contents.layout
    if state is None or layout is None or not last:
        return True
    if parts.AMENDED in layout.lists:
        return False
    first = max(1, layout.events - last)
    opening = await timely(store.events(record.run_id, 0, 1))
    lines = opening + await timely(store.events(record.run_id, first, layout.events - first))
    try:
        state.trace = await in_slices(parts.reading_events(lines))
    except (ValueError, RecursionError):  # `complete` says what is wrong
        return False
    return True


async def opened(found: StoredConversation | None) -> Conversation:
    """Raises `ValueError`, naming the cause."""
    if found is None:
        return Conversation(0, Parts())
    return await in_slices(conversations.reading(found.parts, found.revision))
