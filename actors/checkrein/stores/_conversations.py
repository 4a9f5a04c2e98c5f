"""The conversations of a store in memory."""

from collections.abc import Mapping

from msgspec import Struct

from checkrein.stores._interface import Labels, RunRecord, StoredConversation


class _Conversation(Struct):
    requesters: list[str | None] = []
    revision: int = 0
    run_id: str = ""
    is_busy: bool = False
    parts: dict[str, bytes] = {}


class Conversations:
    """Each method leaves a run alone that has no conversation in its labels."""

    def __init__(self) -> None:
        self._all: dict[tuple[str | None, str | None], _Conversation] = {}
        self._revisions = 0

    def read(self, name: str, owner: str | None, *, parts: bool) -> StoredConversation | None:
        if (found := self._all.get((name, owner))) is None:
            return None
        state = found.revision, found.run_id, found.is_busy, tuple(found.requesters)
        return StoredConversation(*state, dict(found.parts) if parts else {})

    def take(self, record: RunRecord, labels: Labels, follows: int) -> bool:
        """Say whether the run may be created."""
        if labels.conversation is None:
            return True
        found = self._all.get(key := (labels.conversation, record.owner)) or _Conversation()
        if found.is_busy or found.revision != follows:
            return False
        self._all[key], found.run_id, found.is_busy = found, record.run_id, True
        if labels.requester not in found.requesters:
            found.requesters.append(labels.requester)
        return True

    def release(self, record: RunRecord, labels: Labels, parts: Mapping[str, bytes | None]) -> None:
        if found := self._all.get((labels.conversation, record.owner)):
            found.revision = self._revisions = self._revisions + 1
            found.is_busy = False
            change_parts(found.parts, parts)

    def forget(self, record: RunRecord, labels: Labels) -> None:
        found = self._all.get(key := (labels.conversation, record.owner))
        if found and found.run_id == record.run_id:
            del self._all[key]

    def erase(self, owner: str, requester: str | None) -> set[str | None]:
        """Gives their names."""
        names = {
            name
            for (name, its_owner), found in self._all.items()
            if its_owner == owner and (requester is None or requester in found.requesters)
        }
        for name in names:
            del self._all[name, owner]
        return names


def change_parts(parts: dict[str, bytes], changes: Mapping[str, bytes | None]) -> dict[str, bytes]:
    for name, data in changes.items():
        if data is None:
            parts.pop(name, None)
        else:
            parts[name] = data
    return parts
