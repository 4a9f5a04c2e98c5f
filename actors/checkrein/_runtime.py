"""`Runtime`: the host of many runs."""

import contextvars
import os
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import partial
from types import TracebackType
from typing import Literal, Self

import anyio
import msgspec

from checkrein import _records
from checkrein._actors.approval_gate import ApprovalGate, timely
from checkrein._actors.mailbox import Answer
from checkrein._actors.run import RunActor
from checkrein._actors.supervisor import Supervisor
from checkrein._agent import Agent, require_id, require_type
from checkrein._loop import arguments
from checkrein._loop import protocol as p
from checkrein._loop.state import State
from checkrein._run import Run, cancel_message, require_prompt
from checkrein._vocabulary.budget import Budget, require_amount
from checkrein._vocabulary.conversation import Message, require_paired
from checkrein._vocabulary.decisions import Approve, Decline, require_name
from checkrein._vocabulary.errors import NotResumable, UnknownRun
from checkrein._vocabulary.outcome import Outcome
from checkrein.stores import MemoryStore, Store

_WEEK = 7 * 24 * 3600


class Runtime:
    """Hosts runs while its `async with` block is open, and may be used from any task meanwhile.

    Leaving the block cancels live runs and keeps paused ones.

    Args:
        agents: Those whose paused runs it may resume, besides those it started.
        store: Where pauses, outcomes and effects are kept. By default, in memory.
        max_running: Runs that may act at once.
        max_queued: Runs that may wait for a place. Past both limits, `Overloaded` is raised.
        approval_timeout: Seconds that a paused run waits for its decisions.
        cleanup: Seconds that a cancelled tool, hook or model has to unwind.
        shutdown_timeout: Seconds that leaving the block waits for effects, clean-up and writes.
    """

    def __init__(
        self,
        agents: Iterable[Agent] = (),
        *,
        store: Store | None = None,
        max_running: int = 10_000,
        max_queued: int = 0,
        approval_timeout: float = _WEEK,
        cleanup: float = 2,
        shutdown_timeout: float = 5,
    ) -> None:
        require_amount("max_running", max_running, whole=True, least=1)
        require_amount("max_queued", max_queued, whole=True)
        require_amount("approval_timeout", approval_timeout)
        require_amount("cleanup", cleanup)
        require_amount("shutdown_timeout", shutdown_timeout)
        self._store = MemoryStore() if store is None else store
        require_type("store", self._store, Store)
        self._agents: dict[str, Agent] = {}
        for agent in agents:
            require_type("Each of agents", agent, Agent)
            if self._agents.setdefault(agent.name, agent) is not agent:
                raise ValueError(f"Two agents are named {agent.name!r}")
        self._new_supervisor = partial(
            Supervisor,
            max_running=max_running,
            max_queued=max_queued,
            cleanup=cleanup,
            shutdown_timeout=shutdown_timeout,
        )
        self._patience = approval_timeout
        self._open_gate: ApprovalGate | None = None
        self._block: AbstractAsyncContextManager[None] | None = None

    async def __aenter__(self) -> Self:
        if self._block is not None:
            raise RuntimeError("This Runtime is open already")
        self._block = self._supervised()
        await self._block.__aenter__()
        return self

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        assert self._block is not None
        try:
            await self._block.__aexit__(None, None, None)
        finally:
            self._block = self._open_gate = None

    @asynccontextmanager
    async def _supervised(self) -> AsyncIterator[None]:
        """The block's own exception never enters the task group, so it is not wrapped in one."""
        supervisor = self._new_supervisor()
        async with anyio.create_task_group() as group:
            supervisor.host_scope = group.cancel_scope
            group.start_soon(supervisor.serve, name="checkrein supervisor")
            self._open_gate = ApprovalGate(supervisor, self._store, self._agents, self._patience)
            self._open_gate.post(p.Sweep())
            try:
                yield
            finally:
                supervisor.post(p.Shutdown())
        if supervisor.escalated is not None:
            raise supervisor.escalated from None

    async def start(
        self,
        agent: Agent,
        prompt: str,
        *,
        history: Sequence[Message] = (),
        deps: object = None,
        budget: Budget | None = None,
        owner: str | None = None,
        run_id: str | None = None,
    ) -> Run:
        """Start a run, or raise `Overloaded`. The caller's context variables go with it."""
        gate = self._gate
        require_type("agent", agent, Agent)
        require_prompt("prompt", prompt)
        history = tuple(history)
        if history:
            require_paired(history)
        if budget is not None:
            agent._check_budget(budget)
        if owner is not None:
            require_id("owner", owner)
        nonce = os.urandom(16).hex()
        if run_id is not None:
            require_id("run_id", run_id)
            stored = await timely(self._store.load(run_id))
            if stored is not None or gate.supervisor.live(run_id) is not None:
                raise ValueError(f"There is a run {run_id!r} already")
        gate.supervisor.check_room()
        state = State(run_id or nonce, agent.name, owner, budget or agent.budget, nonce[-10:])
        run = RunActor(gate, agent, state, deps=deps, variables=contextvars.copy_context())
        run.open(p.Start(prompt, history))
        return Run(run)

    async def run(
        self,
        agent: Agent,
        prompt: str,
        *,
        history: Sequence[Message] = (),
        deps: object = None,
        budget: Budget | None = None,
        owner: str | None = None,
        run_id: str | None = None,
    ) -> Outcome:
        """`start`, then wait. If the caller is cancelled, so is the run."""
        run = await self.start(
            agent, prompt, history=history, deps=deps, budget=budget, owner=owner, run_id=run_id
        )
        try:
            return await run.wait()
        except BaseException:
            run.cancel(reason="its caller was cancelled")
            raise

    async def resume(
        self,
        run_id: str,
        *decisions: Approve | Decline,
        deps: object = None,
        owner: str | None = None,
    ) -> Run:
        """Give a paused run its decisions, or raise `NotResumable`. `owner` must be the run's."""
        require_type("run_id", run_id, str)
        opening = p.Resume(tuple(map(_own_copy, decisions)))
        answer: Answer[RunActor] = Answer()
        self._gate.post(p.Claim(run_id, opening, answer, owner, deps, contextvars.copy_context()))
        return Run(await answer.take())

    async def cancel(
        self,
        run_id: str,
        *,
        by: str = "",
        reason: str = "",
        finish: Literal["batch", "effects", "nothing"] = "effects",
    ) -> Run | None:
        """End a running or paused run, as `Run.cancel` does, or raise `UnknownRun`.

        Returns the stretch in which it ends, or `None` if it had ended already.
        """
        require_type("run_id", run_id, str)
        gate, cancel = self._gate, cancel_message(by, reason, finish)
        if (live := gate.supervisor.live(run_id)) is not None and not live.is_paused:
            live.cancel(cancel)
            return Run(live)
        answer: Answer[RunActor] = Answer()
        gate.post(p.Claim(run_id, cancel, answer, variables=contextvars.copy_context()))
        try:
            run = await answer.take()
        except NotResumable as refusal:
            if refusal.why == "unknown":
                raise UnknownRun(str(refusal)) from None
            if refusal.why not in ("ended", "expired"):
                raise
            return None
        await run.wait()  # it was paused, so there is little to do but write its record
        return Run(run)

    async def outcome(self, run_id: str) -> Outcome | None:
        """How the run stopped, or `None` while it runs. Raises `UnknownRun`.

        Of an ended run the store keeps no messages, and of its trace only who decided what.
        """
        require_type("run_id", run_id, str)
        live = self._open_gate.supervisor.live(run_id) if self._open_gate else None
        if live is not None and live.outcome is not None:  # delivered, and about to be saved
            return live.outcome
        record = await timely(self._store.load(run_id))
        if record is None and live is None:
            raise UnknownRun(f"There is no run {run_id!r}")
        return None if record is None else _records.outcome(record)

    async def settle(self, run_id: str, call_id: str, *, applied: bool, by: str) -> Outcome:
        """Record what a person found out about an unknown effect of an ended run."""
        require_name(by)
        require_type("applied", applied, bool)
        supervisor = self._gate.supervisor
        now = supervisor.clock() + supervisor.backend.epoch
        return await timely(_records.settle(self._store, run_id, call_id, applied, by, now))

    async def drain(self, seconds: float) -> None:
        """Admit no more runs, and give the live ones up to `seconds` to stop by themselves."""
        require_amount("seconds", seconds)
        supervisor = self._gate.supervisor
        supervisor.draining = True
        with anyio.move_on_after(seconds):
            for run in supervisor.runs():
                await run.wait()

    @property
    def _gate(self) -> ApprovalGate:
        if self._open_gate is None:
            raise RuntimeError("This Runtime is not open; use `async with Runtime() as runtime`")
        return self._open_gate


def _own_copy(decision: Approve | Decline) -> Approve | Decline:
    """Edited arguments as JSON within the limits, which the caller can no longer change."""
    if not isinstance(decision, Approve | Decline):
        raise TypeError(f"A decision is an Approve or a Decline, not {type(decision).__name__}")
    if isinstance(decision, Decline) or decision.arguments is None:
        return decision
    copy = arguments.parse(arguments.as_text(decision.arguments))
    return msgspec.structs.replace(decision, arguments=copy)
