"""Reading a run's checkpoint whole, a slice at a time, and which form a store is given."""

from checkrein._loop import checkpoint, parts
from checkrein._loop.machine import Parts
from checkrein._workers.slices import in_slices
from checkrein._workers.waiting import timely
from checkrein.stores import RunRecord, Store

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


async def complete(store: Store, record: RunRecord, contents: checkpoint.Contents) -> Parts | None:
    """Add to a head's state what is stored apart. `None` if the run has moved on from this record.

    Raises `ValueError`, naming the cause. A run that was stored whole stays so, since some of its
    hosts may read nothing else.
    """
    state, layout = contents.state, contents.layout
    if state is None or layout is None:
        return Parts(is_wanted=False)
    lines = await timely(store.events(record.run_id, 0, layout.events))
    if (found := await timely(store.parts(record.run_id, record.revision))) is None:
        return None
    joined = await in_slices(parts.joining(state, layout, found, lines))
    joined.is_wanted = keeps_parts(store)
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
