"""One trial: a fresh world, one run and at most one fault."""

import inspect
import logging
import os
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    AsyncExitStack,
    contextmanager,
    suppress,
)
from typing import Any

import anyio

from checkrein._agent import Agent, require_type
from checkrein._api.handle import Run
from checkrein._api.runtime import Runtime
from checkrein._outcome import Outcome, PendingCall
from checkrein._vocabulary.decisions import Approve, Decision
from checkrein._vocabulary.errors import UnknownRun
from checkrein._vocabulary.reasons import StopReason
from checkrein._vocabulary.waiting import Answer
from checkrein.stores import MemoryStore
from checkrein.testing._faults_probes import Bench, Fault, Host

_SHORTEST_SECRET = 6
_LEASE = 24 * 3600


def _agree(pending: PendingCall) -> Decision | Answer:
    if pending.kind == "input":
        return Answer(pending.id, "ok", by="check_faults")
    return Approve(pending.id, by="check_faults")


class Trial:
    """A run for `check_faults` to disturb, in a world made for it.

    Args:
        agent: The agent, or a function that builds it. Each host calls the function, so that what
            the agent keeps in memory is lost in a crash.
        prompt: What the run starts with.
        effects: A sync or async function that lists what has happened in the world. Two equal
            entries are a repeat, so leave out ids and times, and whatever may happen twice.
        secrets: Values that must not reach the model, trace, store, outcome or logs.
        decide: Answers a pending call. By default, each is approved, or answered with "ok".
        start: Further arguments for `Runtime.start`, such as `deps` and `owner`.
    """

    def __init__(
        self,
        agent: Agent[Any] | Callable[[], Agent[Any]],
        prompt: str,
        *,
        effects: Callable[[], Iterable[object] | Awaitable[Iterable[object]]] | None = None,
        secrets: Iterable[str] = (),
        decide: Callable[[PendingCall], Decision | Answer] = _agree,
        **start: Any,
    ) -> None:
        if effects is not None and not callable(effects):
            raise TypeError("effects must be a function that lists them, such as `lambda: sent`")
        self._secrets = [secrets] if isinstance(secrets, str) else list(secrets)
        for secret in self._secrets:
            require_type("Each of secrets", secret, str)
            if len(secret) < _SHORTEST_SECRET:
                raise ValueError(
                    f"A secret needs {_SHORTEST_SECRET} characters, or ids will hold it by chance"
                )
        self._agent, self._prompt, self._start = agent, prompt, start
        self._effects, self._decide = effects, decide


Setup = Callable[
    [],
    Trial | Awaitable[Trial] | AbstractContextManager[Trial] | AbstractAsyncContextManager[Trial],
]


class Played:
    """A trial, and all that it left behind."""

    def __init__(self, trial: Trial, fault: Fault | None) -> None:
        self.trial = trial
        self.bench = Bench(fault)
        self.outcomes: list[Outcome[Any]] = []
        self.effects: list[object] = []
        self.logs: list[str] = []
        self.stuck: str | None = None
        """Why the run did not end."""
        self._disk = MemoryStore()
        self._again = {key: trial._start.get(key) for key in ("deps", "owner")}

    async def play(self, seconds: float) -> None:
        if await self._effects():
            raise ValueError("The world has effects before the run; setup must make a fresh one")
        with _logged(self.logs):
            if await self._on_a_host(self._begin, seconds):
                await self._on_a_host(self._take_over, seconds)
        self.effects = await self._effects()

    async def _effects(self) -> list[object]:
        listed = self.trial._effects() if self.trial._effects else ()
        return list(await listed if inspect.isawaitable(listed) else listed)

    async def _on_a_host(
        self, work: Callable[[Host, Runtime, Agent[Any]], Awaitable[None]], seconds: float
    ) -> bool:
        """Says whether the host died."""
        given = self.trial._agent
        agent = given() if callable(given) else given
        require_type("agent", agent, Agent)
        host = Host(self.bench, self._disk)
        agent = host.probed(agent)
        async with Runtime([agent], store=host.store, lease=_LEASE) as runtime:
            with anyio.move_on_after(seconds) as limit:
                try:
                    await work(host, runtime, agent)
                except Exception:
                    if not host.dead:
                        raise
                await runtime.drain(seconds)  # the hooks that follow an ending
                while host.busy:  # threads, which may yet change the world
                    await anyio.sleep(0.001)
            if limit.cancelled_caught:
                self.stuck = f"time ran out {self._where(host)}"
                host.dead = True
                host.hold(self.bench.run)
        return host.dead and self.stuck is None

    def _where(self, host: Host) -> str:
        if host.busy:
            return f"in {host.busy[0]}"
        return f"at {self.bench.steps[-1] if self.bench.steps else 'the start'}"

    async def _begin(self, host: Host, runtime: Runtime, agent: Agent[Any]) -> None:
        start = {"run_id": os.urandom(16).hex(), **self.trial._start}
        self._run_id = start["run_id"]
        run = await runtime.start(agent, self.trial._prompt, **start)
        await self._see_through(host, runtime, await self._wait(host, run))

    async def _take_over(self, host: Host, runtime: Runtime, agent: Agent[Any]) -> None:
        for run in await runtime.recover(deps=self._again["deps"]):
            return await self._see_through(host, runtime, await self._wait(host, run))
        try:
            outcome = await runtime.outcome(self._run_id)
        except UnknownRun:  # the host died before `start` returned
            return None
        if outcome is None:
            self.stuck = "the second host could not take the run over"
            return None
        return await self._see_through(host, runtime, outcome)

    async def _wait(self, host: Host, run: Run) -> Outcome[Any]:
        host.hold(run)
        return await run.wait()

    async def _see_through(self, host: Host, runtime: Runtime, outcome: Outcome[Any]) -> None:
        while not host.dead:
            self.outcomes.append(outcome)
            if not outcome.reason.is_pause:
                return
            is_input = outcome.reason is StopReason.AWAITING_INPUT
            host.step(f"the wait for {'input' if is_input else 'approval'}")
            if host.dead:
                return
            if host.cancelled:
                while (ended := await runtime.outcome(self._run_id)) is None or ended.pending:
                    await anyio.sleep(0.001)
                outcome = ended
            else:
                decisions = map(self.trial._decide, outcome.pending)
                run = await runtime.resume(self._run_id, *decisions, **self._again)
                outcome = await self._wait(host, run)


async def play(setup: Setup, fault: Fault | None, seconds: float) -> Played:
    async with AsyncExitStack() as stack:
        trial: object = setup()
        if inspect.isawaitable(trial):
            trial = await trial
        elif isinstance(trial, AbstractAsyncContextManager):
            trial = await stack.enter_async_context(trial)
        elif isinstance(trial, AbstractContextManager):
            trial = stack.enter_context(trial)
        if not isinstance(trial, Trial):
            raise TypeError(f"setup must give a Trial, not {type(trial).__name__}")
        played = Played(trial, fault)
        await played.play(seconds)
    return played


class _Collector(logging.Handler):
    def __init__(self, lines: list[str]) -> None:
        super().__init__()
        self._lines = lines

    def emit(self, record: logging.LogRecord) -> None:
        with suppress(Exception):
            self._lines.append(f"{self.format(record)} {vars(record)}")


@contextmanager
def _logged(lines: list[str]) -> Iterator[None]:
    """Collect what reaches the root logger, at the most talkative level that a service may use."""
    root, collector = logging.getLogger(), _Collector(lines)
    level = root.level
    root.addHandler(collector)
    root.setLevel(logging.DEBUG)
    try:
        yield
    finally:
        root.setLevel(level)
        root.removeHandler(collector)
