"""`Runtime`: the host of many runs."""

from collections.abc import AsyncIterable, AsyncIterator, Iterable, Iterator, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import partial
from types import MappingProxyType, TracebackType
from typing import Any, Literal, Self, Unpack, overload

import anyio

from checkrein._agent import Agent, require_id, require_type
from checkrein._api import (
    calling,
    claiming,
    conversations,
    erasure,
    halting,
    listing,
    mapping,
    records,
    starting,
)
from checkrein._api.handle import Run, cancel_message, require_prompt
from checkrein._api.starting import StartOptions
from checkrein._host import telling
from checkrein._host.directory import AgentDirectory, AgentFor
from checkrein._host.host import Host
from checkrein._host.supervisor import Shutdown, Supervisor
from checkrein._kernel.kernel import Kernel
from checkrein._loop import checkpoint
from checkrein._outcome import Outcome, Output, UnsettledEffect
from checkrein._run.actor import RunActor
from checkrein._vocabulary.budget import SpendLimit, require_amount
from checkrein._vocabulary.conversation import Message
from checkrein._vocabulary.decisions import Approve, Decline, require_name
from checkrein._vocabulary.errors import UnknownRun
from checkrein._vocabulary.halts import Halt
from checkrein._vocabulary.waiting import Answer
from checkrein._workers.waiting import timely
from checkrein.models import ToolSpec
from checkrein.observers import Observer
from checkrein.stores import Erasure, MemoryStore, Store

_WEEK = 7 * 24 * 3600


class Runtime:
    """Hosts runs while its `async with` block is open, and may be used from any task meanwhile.

    Leaving the block cancels live runs, and keeps paused and durable ones.

    Args:
        agents: Those whose stored runs it may resume and recover, whoever owns them.
        agent_for: `agent_for(name, owner)`, sync or async, gives the agent of a stored run, or
            `None`. It is asked before `agents`, unless this runtime still has the run's own agent.
        store: Where runs, their ledger and their effects are kept. With none, pauses and outcomes
            stay in memory and there is no ledger.
        observers: They are shown every run, as `checkrein_adapters.otel` is.
        lease: Seconds of silence after which other hosts may take over this one's runs.
        max_running: Runs that may act at once.
        max_queued: Runs that may wait for a place. Past both limits, `Overloaded` is raised.
        approval_timeout: Seconds that a paused run waits for its decisions and answers.
        cleanup: Seconds that a cancelled tool, hook or model has to unwind.
        shutdown_timeout: Seconds that leaving the block waits for effects, clean-up and writes.
    """

    def __init__(
        self,
        agents: Iterable[Agent[Any]] = (),
        *,
        agent_for: AgentFor | None = None,
        store: Store | None = None,
        observers: Iterable[Observer] = (),
        lease: float = 30,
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
        require_amount("lease", lease, least=0.1)
        self._lease = None if store is None else lease
        self._store = MemoryStore() if store is None else store
        require_type("store", self._store, Store)
        self._agents = AgentDirectory(agents, agent_for, bounded=store is not None)
        self._observers = tuple(observers)
        for observer in self._observers:
            require_type("Each of observers", observer, Observer)
        self._new_supervisor = partial(
            Supervisor,
            max_running=max_running,
            max_queued=max_queued,
            shutdown_timeout=shutdown_timeout,
        )
        self._patience, self._cleanup = approval_timeout, cleanup
        self._open_host: Host | None = None
        self._block: AbstractAsyncContextManager[None] | None = None

    async def __aenter__(self) -> Self:
        if self._block is not None:
            raise RuntimeError("This Runtime is open already")
        self._block = self._supervised()
        try:
            await self._block.__aenter__()
        except BaseException:
            self._block = None
            raise
        return self

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        assert self._block is not None
        try:
            self._host.supervisor.post(Shutdown())
            self._host.forsaken.close(interrupted=not isinstance(error, Exception | None))
            await self._block.__aexit__(None, None, None)
        finally:
            self._block = self._open_host = None

    @asynccontextmanager
    async def _supervised(self) -> AsyncIterator[None]:
        """The block's own exception never enters the task group, so it is not wrapped in one."""
        supervisor = self._new_supervisor(kernel := Kernel(self._cleanup))
        host = Host(
            kernel,
            supervisor,
            self._store,
            self._agents,
            lease=self._lease,
            patience=self._patience,
            observers=self._observers,
        )
        try:
            await host.open()
            async with anyio.create_task_group() as group:
                supervisor.block_scope = group.cancel_scope
                group.start_soon(supervisor.serve, name="checkrein supervisor")
                self._open_host = host
                try:
                    yield
                finally:
                    supervisor.post(Shutdown())
        finally:
            await host.close()
        if supervisor.escalated is not None:
            raise supervisor.escalated from None

    @property
    def store(self) -> Store:
        return self._store

    @property
    def agents(self) -> Mapping[str, Agent[Any]]:
        """By name, those it was given or has started. For a stored run's agent, use `agent_of`."""
        return MappingProxyType(self._agents.by_name())

    async def agent_of(self, run_id: str) -> Agent[Any] | None:
        """The agent that a run has, or would go on under here, if any. Raises `UnknownRun`."""
        require_type("run_id", run_id, str)
        if (run := self.live(run_id)) is not None:
            return run.agent
        if (stored := await timely(self._store.load(run_id))) is None:
            raise UnknownRun(f"There is no run {run_id!r}")
        return await self._agents.find(stored.record)

    @property
    def accepting(self) -> bool:
        """Whether `start` would find room now."""
        return self._open_host is not None and self._open_host.supervisor.has_room()

    def live(self, run_id: str) -> Run[Any] | None:
        """The run's present stretch, if it is under way in this runtime."""
        run = self._open_host.supervisor.live(run_id) if self._open_host else None
        return Run(run) if run is not None and _is_under_way(run) else None

    def live_runs(self) -> list[Run[Any]]:
        """Every stretch that is under way in this runtime, the oldest first."""
        runs = self._open_host.supervisor.runs() if self._open_host else []
        return [Run(run) for run in runs if _is_under_way(run)]

    async def start(
        self,
        agent: Agent[Output],
        prompt: str,
        *,
        deps: object = None,
        **options: Unpack[StartOptions],
    ) -> Run[Output]:
        """Start a run, with the caller's context variables, or raise `Overloaded` or `Halted`.

        Args:
            deps: Given to tools and hooks as `ctx.deps`. It is not stored.
            images: Shown after the prompt.
            documents: PDFs that come with the prompt.
            history: The `messages` of an earlier outcome, to go on from.
            budget: Replaces the agent's.
            owner: Whose run it is. `resume` must name the same owner.
            requester: Who asked for it, if not the owner; see `approvers.not_requester`.
            reference: Your own, such as a ticket's number. It is kept in the `RunStarted` event.
            run_id: Raises `RunExists` if it is taken. A run with an id of your own, like a
                durable one, is in the store when this returns.
            conversation: The id of a stored conversation of that owner, which the run begins with
                and adds to. Raises `ConversationBusy` while another run of it is open.
            private: Raises `PermissionError` if another requester began that conversation.
            fingerprint: A digest of your request, kept in the `RunStarted` event, by which you can
                tell a repeat of it from another that has the same `run_id`.
        """
        host = self._host
        state, start = await starting.prepare(host, agent, prompt, **options)
        is_named = options.get("run_id") is not None
        agent._require_model()
        await starting.require_startable(host, state, is_named)
        if start.conversation is None:
            return Run(await starting.launch(host, agent, state, deps, is_named, start))
        launch = partial(starting.launch, host, agent, state, deps, is_named)
        private = options.get("private", False)
        return Run(await conversations.take_turn(host, agent, state, start, deps, launch, private))

    async def enqueue(self, agent: Agent[Any], prompt: str, **options: Unpack[StartOptions]) -> str:
        """Store a run of a durable agent, redacted, without starting it. Returns its id.

        For a queue of your own: it begins in whichever runtime calls `recover` with that id.
        """
        host = self._host
        state, start = await starting.prepare(host, agent, prompt, **options)
        if not (agent.durable and host.is_shared):
            raise ValueError("enqueue needs a Runtime with a store, and Agent(durable=True)")
        agent._require_model()
        await starting.require_startable(host, state, is_named=True)
        store = partial(starting.enqueue, host, agent, state, options.get("run_id") is not None)
        if start.conversation is None:
            await store(start)
        else:
            deps, private = conversations.ELSEWHERE, options.get("private", False)
            await conversations.take_turn(host, agent, state, start, deps, store, private)
        return state.run_id

    async def run(
        self,
        agent: Agent[Output],
        prompt: str,
        *,
        deps: object = None,
        **options: Unpack[StartOptions],
    ) -> Outcome[Output]:
        """`start`, then wait. If the caller is cancelled, so is the run.

        A durable run is kept instead if that cancellation also ends the runtime, as Ctrl-C does.
        """
        host, run = self._host, (await self.start(agent, prompt, deps=deps, **options))._actor
        try:
            return await run.wait()
        except BaseException:
            host.forsaken.add(run)
            raise

    async def call(
        self,
        agent: Agent[Any],
        tool: str,
        arguments: dict[str, Any],
        *,
        deps: object = None,
        **options: Unpack[calling.CallOptions],
    ) -> Outcome[str]:
        """A run of one call to one of the agent's tools, under all of its controls, with no model.

        The outcome's `output` is the text that a model would get. The run is durable, and goes on
        if its caller is cancelled. If the same call has taken `run_id`, nothing runs again: this
        waits for that run, on any host, and gives its outcome. Any other raises `RunExists`.

        Args:
            options: `owner`, `requester`, `reference` and `run_id`, as for `start`.
        """
        host = self._host
        state, start = await calling.prepare(host, agent, tool, arguments, options)
        return await calling.call(
            host, agent, state, start, deps, options.get("run_id") is not None
        )

    async def start_call(
        self,
        agent: Agent[Any],
        tool: str,
        arguments: dict[str, Any],
        *,
        deps: object = None,
        **options: Unpack[calling.CallOptions],
    ) -> Run[str]:
        """Begin a `call` without waiting for it. Like `start`, it refuses any id that is taken."""
        host = self._host
        state, start = await calling.prepare(host, agent, tool, arguments, options)
        is_named = options.get("run_id") is not None
        return Run(await calling.begin(host, agent, state, start, deps, is_named))

    def map(
        self,
        agent: Agent[Output],
        prompts: Iterable[str] | AsyncIterable[str],
        *,
        concurrency: int = 100,
        deps: object = None,
        **options: Unpack[StartOptions],
    ) -> AbstractAsyncContextManager[AsyncIterator[tuple[int, Outcome[Output]]]]:
        """Run each prompt, and yield `(index, outcome)` as runs stop. Leaving cancels the rest.

        A prompt is read only while fewer than `concurrency` runs are under way or unread. If one
        cannot be read or started, the error is raised after the outcomes of those that were.
        """
        require_type("agent", agent, Agent)
        require_amount("concurrency", concurrency, whole=True, least=1)
        if options.get("run_id") is not None:
            raise TypeError("map takes no run_id, since each of its runs needs its own")
        if options.get("conversation") is not None:
            raise TypeError("map takes no conversation, which has only one run at a time")
        shared: dict[str, Any] = {  # an iterator would be used up by the first run
            name: tuple(value) if isinstance(value, Iterator) else value
            for name, value in options.items()
        }
        start = partial(self.start, agent, deps=deps, **shared)
        return mapping.results(self._host, start, prompts, concurrency)

    async def tools(
        self, agent: Agent[Any], *, owner: str | None = None, deps: object = None
    ) -> list[ToolSpec]:
        """The tools that a run would declare to its model: those that are enabled, redacted.

        It raises what an `enabled` function raises, or `TimeoutError` past the agent's `seconds`.
        """
        require_type("agent", agent, Agent)
        return await listing.declared(agent, owner, deps)

    async def resume(
        self,
        run_id: str,
        *decisions: Approve | Decline | Answer,
        deps: object = None,
        owner: str | None = None,
    ) -> Run[Any]:
        """Give a paused run its decisions and answers, or raise `NotResumable` or `Halted`.

        `owner` must be the run's. If the run is busy with another call, this waits up to 10 seconds
        for it to pause.
        """
        require_type("run_id", run_id, str)
        return Run(await claiming.resume(self._host, run_id, decisions, owner, deps))

    async def enqueue_answers(
        self, run_id: str, *answers: Answer, owner: str | None = None
    ) -> None:
        """Store answers as `resume` does, without going on with the run.

        For a queue of your own: it goes on in whichever runtime calls `recover` with that id.
        """
        require_type("run_id", run_id, str)
        for answer in answers:
            require_type("Each answer", answer, Answer)
        if not (host := self._host).is_shared:
            raise ValueError("enqueue_answers needs a Runtime with a store")
        await claiming.enqueue_answers(host, run_id, answers, owner)

    async def recover(self, *run_ids: str, deps: object = None) -> list[Run[Any]]:
        """Take over the runs of lost hosts, and those whose timer is due: all, or just those named.

        Those with a checkpoint go on, if this runtime has their agent and room for them; else they
        are left for another call. Those without one are ended. Returns the runs that it took.
        """
        for run_id in run_ids:
            require_type("run_id", run_id, str)
        if run_ids:
            return [Run(run) for run in await claiming.recover(self._host, run_ids, deps)]
        return [Run(run) for run in await claiming.recover_all(self._host, deps)]

    async def cancel(
        self,
        run_id: str,
        *,
        by: str = "",
        reason: str = "",
        finish: Literal["batch", "effects", "nothing"] = "effects",
    ) -> Run[Any] | None:
        """End a running or paused run, as `Run.cancel` does, or raise `UnknownRun`.

        Returns the stretch in which it ends, or `None` if it had ended already or runs on another
        host. That host hears within a second, and records no new effect once this has returned.
        """
        require_type("run_id", run_id, str)
        run = await claiming.cancel(self._host, run_id, cancel_message(by, reason, finish))
        return None if run is None else Run(run)

    async def tell(self, run_id: str, text: str) -> None:
        """As `Run.tell`, by id, for a run on any host that shares the store."""
        require_type("run_id", run_id, str)
        require_prompt("text", text)
        if (run := self.live(run_id)) is not None:
            return run.tell(text)
        return await telling.tell(self._host, run_id, text)

    @overload
    async def outcome(
        self, run_id: str, *, output: None = None, last_events: int | None = None
    ) -> Outcome[Any] | None: ...
    @overload
    async def outcome(
        self, run_id: str, *, output: type[Output], last_events: int | None = None
    ) -> Outcome[Output] | None: ...
    async def outcome(
        self, run_id: str, *, output: type[Any] | None = None, last_events: int | None = None
    ) -> Outcome[Any] | None:
        """How the run stopped, or `None` while it runs. Raises `UnknownRun`.

        Of an ended run the store keeps no messages, and of its trace only who decided what.
        A typed answer is plain JSON values, unless `output` gives its type.
        `last_events` is for lists, and spares reading a paused run whole. Its `messages` and
        `effects` may then be empty, and its `trace` only the first event and so many of the last.
        """
        if last_events is not None and (type(last_events) is not int or last_events < 0):
            raise ValueError(f"last_events must be a whole number, 0 or more, not {last_events!r}")
        require_type("run_id", run_id, str)
        live = self._open_host.supervisor.live(run_id) if self._open_host else None
        if live is not None and live.outcome is not None:  # delivered, and about to be saved
            if output is None:
                return live.outcome
            plain = checkpoint.outcome_of(live.state, persisted=live.outcome.persisted)
            return records.typed(plain, output)
        stored = await timely(self._store.load(run_id))
        if stored is None and live is None:
            raise UnknownRun(f"There is no run {run_id!r}")
        found = await records.outcome(self._store, stored, last_events) if stored else None
        return found if found is None or output is None else records.typed(found, output)

    async def messages(self, conversation: str, *, owner: str | None = None) -> list[Message]:
        """What the ended runs of an owner's conversation have left in it, if anything."""
        require_id("conversation", conversation)
        if owner is not None:
            require_id("owner", owner)
        return await conversations.messages(self._store, conversation, owner)

    async def erase(self, owner: str, requester: str | None = None, *, by: str) -> Erasure:
        """Cancel the runs of an owner, or of one person in it, and remove all that they stored."""
        require_id("owner", owner)
        if requester is not None:
            require_id("requester", requester)
        require_name(by)
        cancel = partial(self.cancel, by=by, reason="its data is being erased")
        return await erasure.erase(self._host, cancel, owner, requester, by)

    async def halt(
        self,
        *,
        agent: str | None = None,
        owner: str | None = None,
        tool: str | None = None,
        everything: bool = False,
        by: str,
        reason: str = "",
    ) -> Halt:
        """Stop what matches all of these names, on every host, until the halt is lifted.

        Running runs are cancelled, paused ones are kept, and none may begin or resume. With `tool`,
        or where `agent` is a sub-agent, only the calls are refused.
        """
        host = self._host
        wanted = Halt("", agent, owner, tool, by, reason, host.now())
        await halting.make(host, halt := halting.checked(wanted, everything, self.agents.values()))
        return halt

    async def lift(self, halt_id: str, *, by: str) -> bool:
        """End a halt, on every host. Says whether it was in force."""
        require_id("halt_id", halt_id)
        require_name(by)
        return await halting.lift(self._host, halt_id, by)

    async def halts(self) -> list[Halt]:
        """Those in force, the oldest first."""
        return await timely(self._store.halts())

    async def unsettled(
        self,
        *,
        agent: str | None = None,
        owner: str | None = None,
        limit: int = 100,
        before: UnsettledEffect | None = None,
    ) -> list[UnsettledEffect]:
        """The effects that ended runs left unknown, the newest run first.

        For the next page, pass the last of this one as `before`.
        """
        require_amount("limit", limit, whole=True, least=1)
        if before is not None:
            require_type("before", before, UnsettledEffect)
        return await timely(records.unsettled(self._store, agent, owner, limit, before))

    async def settle(self, run_id: str, call_id: str, *, applied: bool, by: str) -> Outcome[Any]:
        """Record what a person found out about an unknown effect of an ended run."""
        require_name(by)
        require_type("applied", applied, bool)
        now = self._host.now()
        return await timely(records.settle(self._store, run_id, call_id, applied, by, now))

    async def spent(self, limit: SpendLimit, owner: str | None = None) -> float:
        """What an owner has spent of a limit in its present period, calls under way left out."""
        require_type("limit", limit, SpendLimit)
        if owner is not None:
            require_id("owner", owner)
        account = limit._account(owner, self._host.now())
        return (await timely(self._store.reserve(account, "read", 0, 0, 1))).spent

    async def drain(self, seconds: float) -> None:
        """Admit no more runs, and give the live ones up to `seconds` to stop by themselves."""
        require_amount("seconds", seconds)
        supervisor = self._host.supervisor
        supervisor.draining = True
        with anyio.move_on_after(seconds):
            for run in supervisor.runs():
                await run.wait()

    @property
    def _host(self) -> Host:
        if self._open_host is None:
            raise RuntimeError("This Runtime is not open; use `async with Runtime() as runtime`")
        return self._open_host


def _is_under_way(run: RunActor) -> bool:
    return run.outcome is None and not run.is_parked
