"""What a running run has used and is doing, read from its ledger, which every host can see."""

from typing import Literal

import msgspec
from msgspec import Struct

from checkrein import Usage
from checkrein_adapters.service._wire import Step

_AFTER_A_GAP = "approval_decided", "input_received", "run_recovered"
_BOUNDARIES = "model_called", "run_resumed", "run_recovered", "run_stopped"
"""Nothing that an agent began before one of these is still under way."""
_NO_PROGRESS = "told", "cancel_requested", "loop_stalled"


class _Line(Struct):
    """The part of any event that counts here."""

    type: str
    at: float
    attempt: int = 1
    tokens: int = 0
    cost: float = 0.0
    estimated: bool = False
    usage: Usage | None = None
    event: "_Line | None" = None
    call_id: str | None = None
    agent: str = ""
    tool: str = ""
    model: str = ""
    effect: bool = False


class Tally:
    """The sum of a run's first `events` events, of which the last came at the time `at`."""

    def __init__(self, started_at: float) -> None:
        self.events, self.at, self.usage, self.is_stopping = 0, 0.0, Usage(), False
        self._latest = Step("other", "", (), started_at)
        self._open: dict[tuple[str, ...], Step] = {}
        """By the ids of the calls that lead to each, from the outermost in."""

    @property
    def step(self) -> Step:
        """Of parallel steps, the one that began first. Its `since` only ever grows."""
        return next(iter(self._open.values()), self._latest)

    def add(self, first: int, lines: list[bytes]) -> None:
        """Another request may have added some of them already. Raises `DecodeError`."""
        for text in lines[self.events - first :]:
            line = inner = msgspec.json.decode(text, type=_Line)
            calls: tuple[str, ...] = ()
            agents: tuple[str, ...] = ()
            while inner.event is not None:
                calls, agents = (*calls, inner.call_id or ""), (*agents, inner.agent)
                inner = inner.event
            self._count(line, inner)
            self._follow(inner, calls, agents)
            self.is_stopping |= line.type == "cancel_requested"
            self.events, self.at = self.events + 1, line.at

    def _count(self, line: _Line, inner: _Line) -> None:
        usage, first = self.usage, inner.attempt == 1
        was_idle = not (usage.turns or usage.tool_calls) or line.type in _AFTER_A_GAP
        self.usage = line.usage or Usage(
            usage.turns + (first and inner.type == "model_called"),
            usage.tool_calls + (first and inner.type == "tool_started"),
            usage.tokens + inner.tokens,
            usage.cost + inner.cost,
            usage.seconds + (0 if was_idle else max(0.0, line.at - self.at)),
            usage.estimated or inner.estimated,
        )

    def _follow(self, line: _Line, calls: tuple[str, ...], agents: tuple[str, ...]) -> None:
        if line.type in _NO_PROGRESS:
            return
        self._latest = Step("other", "", agents, line.at)
        if line.type in _BOUNDARIES or line.type in ("model_replied", "model_failed"):
            self._open = {k: s for k, s in self._open.items() if k[: len(calls)] != calls}
        elif line.type in ("tool_finished", "input_requested"):
            self._open = {k: s for k, s in self._open.items() if line.call_id not in k}
        if line.type == "model_called":
            self._open[calls] = Step("model", line.model, agents, line.at)
        elif line.type == "tool_started":
            self._open.pop(calls, None)  # a sub-agent's step stands for the call to it
            kind: Literal["tool", "effect"] = "effect" if line.effect else "tool"
            self._open[*calls, line.call_id or ""] = Step(kind, line.tool, agents, line.at)
