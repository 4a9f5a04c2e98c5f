"""`Run`: the caller's handle on a run."""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from typing import Generic, Literal

from checkrein._agent import Agent, require_type
from checkrein._loop.protocol import Cancel, Finish
from checkrein._outcome import Outcome, Output
from checkrein._run.actor import RunActor
from checkrein._run.feed import Reader
from checkrein._vocabulary import limits
from checkrein._vocabulary.budget import Budget, Usage, require_amount
from checkrein.events import Event


class Run(Generic[Output]):
    """One stretch of a run, up to its next stop or pause. Get one from a `Runtime`."""

    __slots__ = ("_actor",)

    def __init__(self, _actor: RunActor) -> None:
        self._actor = _actor

    @property
    def id(self) -> str:
        return self._actor.id

    @property
    def agent(self) -> Agent[Output]:
        return self._actor.agent

    @property
    def owner(self) -> str | None:
        return self._actor.owner

    @property
    def started_at(self) -> float:
        """When the run's first stretch began, in Unix time."""
        return self._actor.state.started_at

    @property
    def budget(self) -> Budget:
        return self._actor.state.budget

    @property
    def usage(self) -> Usage:
        """What the run has spent so far."""
        return self._actor.usage

    def cancel(
        self,
        *,
        by: str = "",
        reason: str = "",
        finish: Literal["batch", "effects", "nothing"] = "effects",
    ) -> None:
        """End the run, from any thread, even if it has just paused. Nothing starts afterwards.

        `finish` says which tools in flight may finish. Calling again can only make it stricter.
        """
        self._actor.cancel(cancel_message(by, reason, finish))

    def tell(self, text: str) -> None:
        """Add a user message before the next model call. Raises `NotRunning` if it is too late."""
        require_prompt("text", text)
        self._actor.tell(text)

    async def wait(self) -> Outcome[Output]:
        """The outcome. Giving up the wait does not cancel the run."""
        return await self._actor.wait()

    def events(
        self, *, first: int | None = None
    ) -> AbstractAsyncContextManager[AsyncIterator[Event]]:
        """Read the events up to this stretch's last one. Leaving does not cancel the run.

        They begin with the stretch's first, or with number `first` of the whole trace.
        """
        if first is not None:
            require_amount("first", first, whole=True)
        return _Events(self._actor.reading(first))

    def __repr__(self) -> str:
        return f"<Run {self.id}>"


class _Events(AbstractAsyncContextManager[AsyncIterator[Event]]):
    def __init__(self, reading: AbstractContextManager[Reader]) -> None:
        self._reading = reading

    async def __aenter__(self) -> Reader:
        return self._reading.__enter__()

    async def __aexit__(self, *_: object) -> None:
        self._reading.__exit__(None, None, None)


def cancel_message(by: str, reason: str, finish: Finish) -> Cancel:
    require_type("by", by, str)
    require_type("reason", reason, str)
    if finish not in ("batch", "effects", "nothing"):
        raise ValueError(f"finish must be 'batch', 'effects' or 'nothing', not {finish!r}")
    return Cancel(by.encode(errors="replace").decode(), reason, finish)


def require_prompt(name: str, text: str) -> None:
    require_type(name, text, str)
    if len(text) > limits.PROMPT_CHARS:
        raise ValueError(f"{name} has {len(text)} characters; the limit is {limits.PROMPT_CHARS}")
