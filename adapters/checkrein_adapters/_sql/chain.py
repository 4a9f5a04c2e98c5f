"""The ledger's hashes. docs/ledger.md defines each of them."""

import hashlib
import hmac
import secrets
from typing import NamedTuple

from checkrein.stores import StoreError

_PIECE = 2047
"""hashlib lets go of the GIL for anything longer, and a busy event loop then keeps it for 5 ms."""
_LONG = 1 << 20
_SHORTEST_KEY = 16


class Head(NamedTuple):
    """Both ends of the chain. Records up to `base` have been pruned, and `seq` is the last."""

    ledger: str
    key_check: str | None
    base: int
    base_hash: str
    seq: int
    hash: str
    seal: str = ""

    def export(self) -> str:
        return f"checkrein-1:{self.ledger}:{self.seq}:{self.hash}"


class Record(NamedTuple):
    """A row of the ledger. What pruning leaves has the digest as its note, and a seal as body."""

    seq: int
    kind: str
    run_id: str | None
    first_event: int
    events: int
    note: str
    hash: str
    body: bytes

    def content(self) -> str:
        """The digest of what it says, or said before it was pruned."""
        if self.kind == "pruned":
            return self.note
        return content(self.kind, self.run_id, self.first_event, self.events, self.note, self.body)


def content(kind: str, run_id: str | None, first: int, events: int, note: str, body: bytes) -> str:
    return digest(f"{kind}\0{run_id}\0{first}\0{events}\0{note}\0".encode() + body)


def digest(data: bytes) -> str:
    if len(data) <= _PIECE or len(data) > _LONG:
        return hashlib.sha256(data).hexdigest()
    state = hashlib.sha256()
    for start in range(0, len(data), _PIECE):
        state.update(data[start : start + _PIECE])
    return state.hexdigest()


class Chain:
    """Makes and checks links and seals: HMAC-SHA-256 with a key, and SHA-256 without."""

    def __init__(self, key: str | bytes | None) -> None:
        if isinstance(key, str):
            key = key.encode("utf-8", "surrogateescape")
        if key is not None and not isinstance(key, bytes):
            raise TypeError(f"the ledger key must be str or bytes, not {type(key).__name__}")
        if key is not None and len(key) < _SHORTEST_KEY:
            raise ValueError(f"the ledger key must be at least {_SHORTEST_KEY} bytes long")
        self._keyed = None if key is None else hmac.new(key, digestmod="sha256")
        self._sealed: Head | None = None

    def begin(self) -> Head:
        ledger = secrets.token_hex(8)
        start = self._sign("start", ledger)
        key_check = self._sign("key", ledger) if self._keyed else None
        return self.sealed(Head(ledger, key_check, 0, start, 0, start))

    def require_key(self, head: Head) -> None:
        if self._keyed is None:
            if head.key_check is not None:
                raise StoreError("its ledger is keyed, and no key was given")
        elif head.key_check is None:
            raise StoreError(
                "a key was given, but its ledger is not keyed: either it was created without one, "
                "or somebody has rewritten it"
            )
        elif head.key_check != self._sign("key", head.ledger):
            raise StoreError(
                "the key is not its ledger's: either the key is wrong, or somebody has rewritten it"
            )

    def sealed(self, head: Head) -> Head:
        if head == self._sealed:  # a writer nearly always finds the head that it left
            return head
        seal = self._sign("head", head.ledger, head.base, head.base_hash, head.seq, head.hash)
        self._sealed = head = Head(*head[:-1], seal)
        return head

    def link(self, previous: str, seq: int, content: str) -> str:
        return self._sign(f"link\0{previous}\0{seq}\0{content}")

    def follows(self, previous: str, record: Record) -> bool:
        try:
            return record.hash == self.link(previous, record.seq, record.content())
        except (TypeError, ValueError):  # SQLite lets any column be given any type
            return False

    def stub(self, record: Record) -> Record:
        """What stands in for a pruned record."""
        seal = self._sign("pruned", record.seq, record.hash).encode()
        return Record(record.seq, "pruned", None, 0, 0, record.content(), record.hash, seal)

    def _sign(self, *parts: object) -> str:
        state = self._keyed.copy() if self._keyed else hashlib.sha256()
        state.update("\0".join(map(str, parts)).encode())
        return state.hexdigest()
