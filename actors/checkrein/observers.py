"""Watching every run of a runtime, as telemetry does. See `Runtime(observers=...)`."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from msgspec import Struct

from checkrein._agent import Agent
from checkrein._outcome import Outcome
from checkrein.events import Event

__all__ = ["Observer", "Stretch", "Watcher"]


class Watcher:
    """Follows one stretch. Its methods run on the event loop, so they must be quick."""

    def event(self, event: Event) -> None:
        """The next event of the trace."""

    def around(self, call_id: str | None) -> AbstractContextManager[object]:
        """Entered around a tool call, or for `None` a model call, in the task that makes it."""
        return nullcontext()

    def close(self, outcome: Outcome[Any]) -> None:
        """The stretch has stopped. No event follows."""


class Stretch(Struct, frozen=True):
    """A run from its start, a resume or a recovery up to its next stop."""

    run_id: str
    agent: Agent[Any]
    owner: str | None
    notes: dict[str, str]
    """Yours to write in. It is kept in the checkpoint, for later stretches to read."""
    parent: Watcher | None = None
    """For a sub-agent, this observer's watcher of the stretch that called it."""
    call_id: str | None = None
    """For a sub-agent, the call that it answers."""
    tool: str | None = None
    """For a sub-agent, the name by which it was called."""


class Observer(ABC):
    """What an observer or its watchers raise is logged, and never reaches a run."""

    @abstractmethod
    def watch(self, stretch: Stretch) -> Watcher:
        """A stretch opens. This runs with the context variables of whoever opened it."""
