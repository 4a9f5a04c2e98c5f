"""Reading a paused run's record."""

from checkrein import Outcome
from checkrein.stores import RunRecord


def expiry(record: RunRecord, outcome: Outcome[object]) -> float | None:
    """When the pause expires. `None` if a timer is due before that: the record has its time."""
    until = record.expires_at
    if until is None or any(c.due_at is not None and c.due_at <= until for c in outcome.pending):
        return None
    return until
