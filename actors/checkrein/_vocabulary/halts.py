"""A stop that stays until somebody lifts it. See docs/controls.md."""

from collections.abc import Collection

from msgspec import Struct


class Halt(Struct, frozen=True, gc=False):
    """It applies to what matches all of `agent`, `owner` and `tool`. `None` matches anything."""

    id: str
    agent: str | None
    owner: str | None
    tool: str | None
    by: str
    reason: str
    at: float
    """When it was made, in Unix time."""

    def stops(self, agent: str, owner: str | None) -> bool:
        """Whether it stops that owner's runs of that agent altogether."""
        return self.tool is None and self.agent in (None, agent) and self.owner in (None, owner)

    def refuses(self, agents: Collection[str], owner: str | None, tool: str) -> bool:
        """Whether it refuses a call. `agents` are the run's, and the sub-agents on the way."""
        is_theirs = self.owner in (None, owner) and (self.agent is None or self.agent in agents)
        return is_theirs and self.tool in (None, tool)


class Halted(RuntimeError):
    """The run may not begin or go on while `halt` is in force. Nothing was started or decided."""

    def __init__(self, halt: Halt) -> None:
        super().__init__(halt)
        self.halt = halt

    def __str__(self) -> str:
        """Without the reason, which is for operators. This reaches customers and models."""
        return f"Halted by {self.halt.by} until halt {self.halt.id} is lifted"
