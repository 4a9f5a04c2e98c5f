"""The actors that an open runtime has one of."""

import math

import anyio

from checkrein._actors.approval_gate import ApprovalGate
from checkrein._actors.directory import AgentDirectory
from checkrein._actors.forsaken import ForsakenRuns
from checkrein._actors.lease_keeper import LeaseKeeper
from checkrein._actors.ledger_writer import LedgerWriter
from checkrein._actors.sieve import Shaker
from checkrein._actors.supervisor import Supervisor
from checkrein._loop import protocol as p
from checkrein.observers import Observer
from checkrein.stores import MemoryStore, Store, Write


class Host:
    """With a `lease` of `None` the store is this runtime's alone and dies with it, so that there
    is no point in a ledger, a checkpoint against crashes, or a watch for other hosts."""

    def __init__(
        self,
        supervisor: Supervisor,
        store: Store,
        agents: AgentDirectory,
        *,
        lease: float | None,
        patience: float,
        observers: tuple[Observer, ...],
    ) -> None:
        self.supervisor, self.store, self.patience = supervisor, store, patience
        self.agents, self.observers = agents, observers
        self.is_shared = lease is not None
        self.own_store = store if lease is None and isinstance(store, MemoryStore) else None
        self.cancelled: dict[str, p.Cancel] = {}
        """Runs whose `cancel` has returned and whose ending is not stored yet. None may go on."""
        self.unstored: set[str] = set()
        """Runs that have ended here, which the store may not know yet."""
        self.unopened: set[str] = set()
        """Runs that this host may have claimed, and failed to open a stretch for."""
        self.lease = LeaseKeeper(supervisor, store, lease or math.inf)
        self.ledger = LedgerWriter(supervisor, store, self.unstored)
        self.gate = ApprovalGate(self)
        self.forsaken = ForsakenRuns(supervisor)
        self.shaker = Shaker(supervisor.spawn)

    def now(self) -> float:
        return self.supervisor.backend.unix_time()

    def keep(self, ending: Write) -> None:
        if self.own_store is not None:
            self.own_store._apply(ending)
        else:
            self.unstored.add(ending.run_id)
            self.ledger.post(p.WriteAgain(ending))

    async def open(self) -> None:
        await self.lease.acquire()
        self.gate.post(p.Sweep())

    async def close(self) -> None:
        """After the supervisor has shut down."""
        with anyio.move_on_after(1, shield=True):
            await self.ledger.flush()
        with anyio.CancelScope(shield=True):
            await self.lease.give_up()
            with anyio.move_on_after(2):
                await self.store.aclose()
