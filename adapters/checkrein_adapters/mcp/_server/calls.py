"""One caller's request for a tool, and the wait for its run."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

import anyio

from checkrein import Agent, Outcome, Run, Runtime
from checkrein.events import ToolProgress

OnProgress = Callable[[str], Awaitable[None]]


@dataclass(frozen=True)
class Caller:
    runtime: Runtime
    agent: Agent[Any]
    owner: str | None
    requester: str
    deps: object
    hold: float
    """Seconds for which a request waits for a decision or an answer."""


@dataclass(frozen=True)
class Call:
    caller: Caller
    tool: str
    arguments: dict[str, Any]

    async def start(self, run_id: str) -> Run[Any]:
        """Raises `RunExists`. A client that leaves meanwhile does not end the run."""
        runtime, agent, options = self.caller.runtime, self.caller.agent, self._options
        with anyio.CancelScope(shield=True):
            run = await runtime.start_call(
                agent, self.tool, self.arguments, run_id=run_id, **options
            )
        return run

    async def result(
        self, run_id: str, started: Run[Any] | None, on_progress: OnProgress
    ) -> Outcome[Any]:
        """The run's ending, or its pause if that outlasts the hold."""
        until = anyio.current_time() + self.caller.hold
        with self.caller.runtime.store.news(run_id) as wait_for_news:
            if started is None:
                outcome = await self._join(run_id, on_progress)
            else:
                outcome = await _follow(started, on_progress)
            while outcome.reason.is_pause and anyio.current_time() < until:
                with anyio.CancelScope(deadline=until):
                    await wait_for_news()
                outcome = await self._join(run_id, on_progress)
        return outcome

    async def _join(self, run_id: str, on_progress: OnProgress) -> Outcome[Any]:
        """Only a run in this process has progress, and the images and PDFs of its result."""
        runtime, agent, options = self.caller.runtime, self.caller.agent, self._options
        live = await _follow(run, on_progress) if (run := runtime.live(run_id)) else None
        stored = await runtime.call(agent, self.tool, self.arguments, run_id=run_id, **options)
        return live if live and live.reason is stored.reason else stored

    @property
    def _options(self) -> dict[str, Any]:
        caller = self.caller
        return {"owner": caller.owner, "requester": caller.requester, "deps": caller.deps}


async def _follow(run: Run[Any], on_progress: OnProgress) -> Outcome[Any]:
    async with run.events() as events:
        async for event in events:
            if isinstance(event, ToolProgress):
                await on_progress(event.text)
    return await run.wait()
