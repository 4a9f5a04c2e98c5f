"""What a worker may know of the run that it works for."""

from collections.abc import Awaitable, Callable
from contextvars import Context
from typing import TYPE_CHECKING, Protocol, TypeVar

from checkrein._kernel.kernel import Kernel
from checkrein._loop import protocol as p
from checkrein._loop.plan import Plan
from checkrein._vocabulary.halts import Halt
from checkrein.stores import Receipt, Store, Write

if TYPE_CHECKING:
    from checkrein._workers.holds import Hold

T = TypeVar("T")
Deliver = Callable[[Write], Awaitable[Receipt]]


class StopFlag:
    """The one thing that a run's actors share, and that other threads may touch."""

    __slots__ = ("busy", "cancel", "is_set")

    def __init__(self) -> None:
        self.is_set = False
        self.cancel: p.Cancel | None = None
        self.busy = False
        """A worker is running just now, perhaps between its check and its call."""


class Observers(Protocol):
    async def around(self, call_id: str | None, call: Awaitable[T]) -> T: ...


class Client(Protocol):
    """_run/actor.py says what each of these does."""

    kernel: Kernel
    plan: Plan
    stop: StopFlag
    deadline: float
    deps: object
    holds: "dict[str, Hold] | None"

    @property
    def owner(self) -> str | None: ...
    @property
    def run_id(self) -> str: ...
    @property
    def store(self) -> Store: ...
    @property
    def observers(self) -> Observers | None: ...
    @property
    def is_watched(self) -> bool: ...
    @property
    def is_tree_watched(self) -> bool: ...
    @property
    def is_durable(self) -> bool: ...
    @property
    def is_aborted(self) -> bool: ...
    @property
    def waits_out_outages(self) -> bool: ...
    def post(self, message: p.RunMessage) -> None: ...
    def has_lease(self) -> bool: ...
    def halt_on(self, tool: str) -> Halt | None: ...
    def escalate(self, error: BaseException) -> None: ...
    def write_at_once(self, job: p.StoreJob) -> Receipt | None: ...
    async def write(self, job: p.StoreJob, deliver: Deliver) -> Receipt: ...
    def new_child(
        self, job: p.Delegate, variables: Context, on_close: Callable[[], object]
    ) -> "Child": ...


class Child(Protocol):
    job: p.Delegate

    def open(self, opening: p.RunMessage) -> None: ...
    def post(self, message: p.RunMessage) -> None: ...
