"""The watchers of one stretch. Nothing that they do reaches the run."""

import contextvars
import logging
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from msgspec.structs import replace

from checkrein._outcome import Outcome
from checkrein.events import Event
from checkrein.observers import Observer, Stretch, Watcher

T = TypeVar("T")
_log = logging.getLogger("checkrein")
_BLIND = Watcher()


class ObserverSet:
    __slots__ = ("_closed", "_complained", "_kept", "_notes", "_told", "_watchers")

    def __init__(
        self,
        observers: tuple[Observer, ...],
        stretch: Stretch,
        variables: contextvars.Context,
        told: int,
        parent: "ObserverSet | None",
    ) -> None:
        self._told, self._closed, self._complained = told, False, False
        self._watchers: list[Watcher] = []
        self._kept, self._notes = dict(stretch.notes), dict(stretch.notes)
        stretch = replace(stretch, notes=self._notes)
        for index, observer in enumerate(observers):
            own = replace(stretch, parent=parent._watchers[index]) if parent else stretch
            watcher = self._try(variables.copy().run, observer.watch, own)
            self._watchers.append(watcher if isinstance(watcher, Watcher) else _BLIND)

    def catch_up(self, trace: list[Event], outcome: Outcome[Any] | None) -> dict[str, str]:
        """Returns the notes that have changed, as far as a checkpoint can hold them."""
        if self._closed:
            return {}
        news, self._told, self._closed = trace[self._told :], len(trace), outcome is not None
        for watcher in self._watchers:
            for event in news:
                self._try(watcher.event, event)
            if outcome is not None:
                self._try(watcher.close, outcome)
        return self._new_notes() if self._notes else {}

    async def around(self, call_id: str | None, call: Awaitable[T]) -> T:
        """Watchers are not shown what the call raises, as its text is not yet redacted."""
        made = [self._try(watcher.around, call_id) for watcher in self._watchers]
        entered = [manager for manager in made if self._try(_enter, manager)]
        try:
            return await call
        finally:
            for manager in reversed(entered):
                self._try(manager.__exit__, None, None, None)

    def _new_notes(self) -> dict[str, str]:
        new = {
            key: note
            for key, note in self._notes.items()
            if type(key) is type(note) is str
            and self._kept.get(key) != note
            and (key + note).isprintable()
        }
        self._kept |= new
        return new

    def _try(self, function: Callable[..., Any], *args: object) -> Any:
        try:
            return function(*args)
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            if not self._complained:
                self._complained = True
                _log.warning("An observer raised %s", type(error).__name__)
            return None


def _enter(manager: Any) -> bool:
    manager.__enter__()
    return True
