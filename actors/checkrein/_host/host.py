"""The actors that an open runtime has one of."""

import math

import anyio

from checkrein._host.approval_gate import ApprovalGate, Sweep
from checkrein._host.directory import AgentDirectory
from checkrein._host.forsaken import ForsakenRuns
from checkrein._host.halts import HaltBoard
from checkrein._host.lease_keeper import LeaseKeeper
from checkrein._host.ledger_writer import LedgerWriter
from checkrein._host.loading import keeps_parts
from checkrein._host.slicing import SliceScheduler
from checkrein._host.supervisor import Supervisor
from checkrein._kernel.kernel import Kernel
from checkrein.observers import Observer
from checkrein.stores import MemoryStore, Store


class Host:
    """With a `lease` of `None` the store is this runtime's alone and dies with it, so that there
    is no point in a ledger, a checkpoint against crashes, or a watch for other hosts."""

    def __init__(
        self,
        kernel: Kernel,
        supervisor: Supervisor,
        store: Store,
        agents: AgentDirectory,
        *,
        lease: float | None,
        patience: float,
        observers: tuple[Observer, ...],
    ) -> None:
        self.kernel, self.supervisor = kernel, supervisor
        self.store, self.patience = store, patience
        self.agents, self.observers = agents, observers
        self.is_shared = lease is not None
        self.keeps_parts = self.is_shared and keeps_parts(store)
        self.own_store = store if lease is None and isinstance(store, MemoryStore) else None
        self.halts = HaltBoard(kernel, supervisor, store)
        self.lease = LeaseKeeper(kernel, supervisor, store, self.halts, lease or math.inf)
        self.ledger = LedgerWriter(kernel, store)
        self.gate = ApprovalGate(self)
        self.forsaken = ForsakenRuns(kernel)
        self.slices = SliceScheduler(kernel)

    def now(self) -> float:
        return self.kernel.backend.unix_time()

    async def open(self) -> None:
        await self.lease.acquire()
        self.gate.post(Sweep())

    async def close(self) -> None:
        """After the supervisor has shut down."""
        with anyio.move_on_after(1, shield=True):
            await self.ledger.flush()
        with anyio.CancelScope(shield=True):
            await self.lease.give_up()
            with anyio.move_on_after(2):
                await self.store.aclose()
