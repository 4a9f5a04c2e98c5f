"""What a tool or hook may know about the run that called it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Generic

from checkrein._vocabulary.budget import Budget

if TYPE_CHECKING:
    from typing_extensions import TypeVar

    Deps = TypeVar("Deps", default=Any)
else:
    from typing import TypeVar

    Deps = TypeVar("Deps")


@dataclass(frozen=True, kw_only=True)
class Context(Generic[Deps]):
    """Given to every hook, and to a tool that has a parameter of this type."""

    deps: Deps
    """What the caller passed to `start` or `resume`."""
    run_id: str = ""
    agent: str = ""
    owner: str | None = None
    remaining: Budget = field(default_factory=Budget)
    """What was left of each budget when this action was dispatched."""
    idempotency_key: str = ""
    """For tools: the same for every try of one effect. Pass it to services that deduplicate."""
    call_id: str = ""
    """For tools: the id by which an `Answer` names this call, if it returns `Wait`."""
    _cancelled: Callable[[], bool] = field(default=bool, repr=False)
    _stopping: Callable[[], bool] = field(default=bool, repr=False)
    _progress: Callable[[str], object] = field(default=bool, repr=False)

    @property
    def cancelled(self) -> bool:
        """Whether this action was asked to stop. Code in a thread should poll it."""
        return self._cancelled()

    @property
    def stopping(self) -> bool:
        """Whether the run is stopping. An effect may finish then, but should not begin its work."""
        return self._stopping()

    def progress(self, text: str) -> None:
        """For tools: tell those who watch the run how far the call has got. From any thread."""
        if not isinstance(text, str):
            raise TypeError(f"progress takes a str, not {type(text).__name__}")
        self._progress(text)
