"""What a run needs of its host, and the messages that it sends the host's actors."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol

from msgspec import Struct

from checkrein._agent import Agent
from checkrein._kernel.kernel import Kernel
from checkrein._kernel.mailbox import Actor
from checkrein._loop.protocol import Cancel
from checkrein._vocabulary.halts import Halt
from checkrein.observers import Observer
from checkrein.stores import MemoryStore, Store, Write

if TYPE_CHECKING:
    from checkrein._run.actor import RunActor


class Admit(Struct, frozen=True):
    """Watch this run. One that is only being ended needs no place."""

    run: "RunActor"
    needs_place: bool


class Release(Struct, frozen=True):
    """The run gives up its place. Once it is `closed`, it needs no watching either."""

    run: "RunActor"
    closed: bool


class Escalate(Struct, frozen=True):
    """A worker met an exception that must reach the application."""

    error: BaseException


class Supervisor(Protocol):
    def post(self, message: Admit | Release | Escalate) -> None: ...
    def live(self, run_id: str) -> "RunActor | None": ...


class Paused(Struct, frozen=True):
    run_id: str
    expires_at: float
    agent: Agent[Any]


class CancelStored(Struct, frozen=True):
    """The run is the store's, or another host's, so its cancel must follow it there."""

    run_id: str
    cancel: Cancel


class CancelDone(Struct, frozen=True):
    run_id: str


class Gate(Protocol):
    @property
    def cancelled(self) -> Mapping[str, Cancel]: ...
    def note_cancel(self, run_id: str, cancel: Cancel) -> None: ...
    def post(self, message: Paused | CancelStored | CancelDone) -> None: ...


class Unwritten(Struct, frozen=True):
    """The run has events that the ledger lacks."""

    run: "RunActor"


class Ended(Struct, frozen=True):
    """The run is about to write its ending or, if it `is_stored`, has done so."""

    run_id: str
    is_stored: bool


class WriteLater(Struct, frozen=True):
    """An ending for which nobody waits. It stays true however late it lands."""

    write: Write


class Lease(Protocol):
    holder: str

    def is_held(self) -> bool: ...


class Halts(Protocol):
    in_force: Sequence[Halt]


def cancel_for(halt: Halt) -> Cancel:
    """As the store words it; see `Store.halt`."""
    return Cancel(halt.by, f"halt {halt.id}")


class Host(Protocol):
    kernel: Kernel
    store: Store
    own_store: MemoryStore | None
    is_shared: bool
    keeps_parts: bool
    patience: float
    observers: tuple[Observer, ...]

    @property
    def supervisor(self) -> Supervisor: ...
    @property
    def gate(self) -> Gate: ...
    @property
    def ledger(self) -> Actor[Unwritten | Ended | WriteLater]: ...
    @property
    def lease(self) -> Lease: ...
    @property
    def halts(self) -> Halts: ...
    @property
    def slices(self) -> Actor["RunActor"]: ...
