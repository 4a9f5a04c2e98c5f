"""A run's events and outcome, as lines for a person to read."""

import signal
from collections.abc import Sequence

from rich.cells import cell_len
from rich.text import Text

from checkrein import Effect, Outcome, StopReason, ToolCall, events
from checkrein_adapters.cli._calls import reached, show_preview
from checkrein_adapters.cli._screen import Screen
from checkrein_adapters.cli._text import as_json, count, prose, visible
from checkrein_adapters.cli._times import moment, span

_INDENT = 17
_SHOWN_CHARS = 400
_LONG_WORD = 10
_STATUSES = {
    "ok": ("result", "green"),
    "failed": ("failed", "red"),
    "unknown": ("unknown", "yellow"),
    "not_run": ("not run", "yellow"),
}
_EFFECT_STYLES = {"applied": "green", "failed": "red", "unknown": "bold yellow"}


class Timeline:
    """Only the timeline writes in the left margin, so no model or tool can forge an entry."""

    def __init__(self, screen: Screen, *, stored: bool = False) -> None:
        """A `stored` run is read as evidence: its approvals and effects get ids and times."""
        self._screen = screen
        self._stored = stored
        self._origin: float | None = None
        self._at = 0.0
        self._column: int | None = None
        """Where the model's line has got to, while a reply is streaming."""
        self._is_reasoning = False
        """Whether that line holds reasoning."""
        self._streamed = False
        self._running: dict[str, bool] = {}
        """Whether each call in flight is an effect."""
        self._last_started = ""

    def show(self, event: events.Event) -> None:
        self._origin = event.at if self._origin is None else self._origin
        self._at = event.at - self._origin
        if isinstance(event, events.TextDelta):
            return self._stream(event.text)
        if isinstance(event, events.ReasoningDelta):
            return self._stream(event.text, is_reasoning=True)
        if isinstance(event, events.ModelReplied) and not self._streamed:
            self._stream(event.text)
        self._end_line()
        if self._is_signal(event) and self._screen.output.isatty():
            self._screen.output.write("\r")  # back over the terminal's ^C
        if entry := self._describe(event):
            label, style, text = entry
            self._screen.say(text, "dim" if style == "dim" else "", lead=self._lead(label, style))
        if isinstance(event, events.ModelReplied | events.ModelFailed):
            self._streamed = False

    def summarise(self, outcome: Outcome, *, gap: bool = True) -> None:
        self._end_line()
        if gap:
            self._screen.say()
        limit = f" ({outcome.limit})" if outcome.limit else ""
        self._screen.field(
            "Outcome", outcome.reason + limit, f"bold {reason_style(outcome.reason)}"
        )
        if outcome.detail:
            self._screen.field("Detail", visible(outcome.detail))
        self._screen.field("Used", _usage(outcome))
        self.list_effects(outcome.effects)
        for call in outcome.pending:
            text = f"{_call(reached(call), call.arguments)}\n{visible(call.id)}"
            self._screen.field("Pending", text)
            if call.preview is not None:
                show_preview(self._screen, call.preview)
        if outcome.abandoned:
            self._screen.field("Abandoned", visible(", ".join(outcome.abandoned)), "yellow")

    def list_effects(self, effects: Sequence[Effect]) -> None:
        for effect in effects:
            text = f"{effect.status}: {_call(effect.tool, effect.arguments)}"
            if self._stored or effect.status == "unknown":
                text += f"\n{visible(effect.call_id)}"
            self._screen.field("Effect", text, _EFFECT_STYLES[effect.status])
        if not effects:
            self._screen.field("Effects", "none")

    def _describe(self, event: events.Event) -> tuple[str, str, str] | None:
        match event:
            case events.RunStarted(call=ToolCall() as call):
                text = f"{visible(event.agent)}, with no model: {_call(call.tool, call.arguments)}"
                return "start", "bold", text
            case events.RunStarted():
                return "start", "bold", _brief(f"{event.agent}: {event.prompt}")
            case events.SubAgentEvent():
                return self._delegated(event)
            case events.Compacted():
                return "compacted", "dim", _compaction(event)
            case events.Notice():
                return "notice", "dim", _brief(event.text)
            case events.Instructed():
                return "instructed", "dim", _brief(event.text)
            case events.Told():
                return "told", "bold", _brief(event.text)
            case events.ModelFailed() if self._streamed:
                return "discarded", "red", _brief(f"Ignore the text above: {event.error}")
            case events.ModelFailed():
                return "no reply", "red", _brief(event.error)
            case events.ToolStarted():
                self._running[event.call_id], self._last_started = event.effect, event.call_id
                label = "call" if event.attempt == 1 else "retry"
                text = _call(event.tool, event.arguments)
                if self._stored and event.effect:
                    return "effect", "bold cyan", text + self._evidence(event.call_id, event.at)
                return label, "cyan", text
            case events.ToolProgress():
                name = "" if self._is_alone(event.call_id) else f"{event.tool}: "
                return "progress", "dim", _brief(name + event.text)
            case events.ToolFinished():
                alone = self._is_alone(event.call_id)
                self._running.pop(event.call_id, None)
                self._last_started = ""
                name = "" if alone else f"{event.tool}: "
                return *_STATUSES[event.status], _brief(name + event.result)
            case events.HookVerdict():
                detail = f": {event.detail}" if event.detail else ""
                return "verdict", "magenta", _brief(f"{event.verdict} from {event.hook}{detail}")
            case events.HookFailed():
                return "hook", "red", _brief(f"{event.hook} {event.error}")
            case events.RunStopped() if event.reason.is_pause:
                return "paused", "yellow", _brief(event.detail)
            case events.RunStopped() if self._stored:
                return _ending(event)
            case events.ApprovalRequested() if self._stored:
                text = f"{_call(event.tool, event.arguments)}\n{_brief(event.reason)}"
                if event.preview is not None:
                    text += "".join(f"\n> {line}" for line in _brief_lines(event.preview))
                return "asked", "yellow", text + self._evidence(event.call_id, event.at)
            case events.ApprovalDecided():
                label, style, text = _decision(event)
                return label, style, text + self._evidence(event.call_id, event.at)
            case events.InputRequested():
                self._running.pop(event.call_id, None)
                text = _brief(f"{event.tool}: {event.reason}" if event.reason else event.tool)
                if event.due_at is not None:
                    text += f", until {moment(event.due_at)}"
                return "waits", "yellow", text + self._evidence(event.call_id, event.at)
            case events.InputReceived():
                evidence = self._evidence(event.call_id, event.at)
                if event.by is None:
                    return "time up", "yellow", _brief(event.tool) + evidence
                return "answered", "green", _brief(f"{event.tool}, by {event.by}") + evidence
            case events.RunRecovered():
                self._running.clear()
                return "recovered", "yellow", "Its host was lost, and another took over"
            case events.BudgetExceeded():
                text = (
                    f"The observe-only {event.limit}={event.allowed:.10g} would stop the run here"
                )
                return "observed", "yellow", text
            case events.RunResumed():
                return "resumed", "bold", "Every pending call has a decision or an answer"
            case events.EffectSettled():
                finding = "applied" if event.applied else "not applied"
                text = _brief(f"{event.tool} was {finding}, says {event.by}")
                return "settled", "yellow", text + self._evidence(event.call_id, event.at)
            case events.ModelWaited():
                cause = "after a refusal by" if event.rate_limited else "for a turn at"
                return "waited", "yellow", _brief(f"{event.seconds:.1f} s {cause} {event.model}")
            case events.LoopStalled():
                text = f"{event.name} held the event loop for {event.seconds:.1f} s"
                return "stalled", "yellow", _brief(text)
            case events.CancelRequested():
                text = f"{event.reason or 'Requested'}{f' by {event.by}' if event.by else ''}."
                if any(self._running.values()) and self._is_signal(event):
                    text += " The effect in flight may finish; Ctrl-C again stops waiting for it."
                return "cancel", "yellow", _brief(text)
        return None

    def _delegated(self, wrapped: events.SubAgentEvent) -> tuple[str, str, str] | None:
        """Sub-agents run side by side, so each entry names its own, and none of them streams."""
        agents, event = [wrapped.agent], wrapped.event
        while isinstance(event, events.SubAgentEvent):
            agents, event = [*agents, event.agent], event.event
        entry: tuple[str, str, str] | None
        match event:
            case events.RunResumed() | events.CancelRequested():
                return None  # the run's own entry says it
            case events.RunStopped() if event.reason.is_pause:
                return None
            case events.RunStopped():
                entry = _ending(event)
            case events.RunStarted():
                entry = "start", "bold", _brief(event.prompt)
            case events.ModelReplied() if event.text.strip():
                entry = "model", "blue", _brief(event.text.strip())
            case _:
                entry = self._describe(event)
        if entry is None:
            return None
        label, style, text = entry
        return f"> {label}", style, f"{visible(' > '.join(agents))}: {text}"

    def _is_alone(self, call_id: str) -> bool:
        return self._running.keys() == {call_id} == {self._last_started}

    def _is_signal(self, event: events.Event) -> bool:
        if self._stored or not isinstance(event, events.CancelRequested):
            return False
        return event.reason in signal.Signals.__members__

    def _stream(self, text: str, *, is_reasoning: bool = False) -> None:
        """Write at once. The rest of a word is not known yet, so lines break a little early."""
        if self._column is None or is_reasoning != self._is_reasoning:
            if (is_reasoning or not self._streamed) and not (text := text.lstrip(" \n")):
                return
            self._end_line()
            lead = self._lead("thinking", "dim") if is_reasoning else self._lead("model", "blue")
            self._screen.console.print(lead, end="", soft_wrap=True)
            self._column, self._is_reasoning = 0, is_reasoning
            self._streamed |= not is_reasoning
        room, pieces = self._screen.width - _INDENT, []
        for character in prose(text):
            size = cell_len(character)
            breaks = character == "\n" or (character == " " and self._column >= room - _LONG_WORD)
            if breaks or self._column + size > room:
                pieces.append("\n" + " " * _INDENT)
                self._column = 0
            if not breaks:
                pieces.append(character)
                self._column += size
        self._screen.write(("".join(pieces), "dim" if is_reasoning else ""))

    def _end_line(self) -> None:
        if self._column is not None:
            self._screen.write("\n")
            self._column = None

    def _lead(self, label: str, style: str) -> Text:
        elapsed = f"{self._at:.2f}s" if self._at < 99 else span(self._at)
        return Text.assemble((f"{elapsed:>6} ", "dim"), (f"{label:<9} ", style))

    def _evidence(self, call_id: str, at: float) -> str:
        return f"\n{visible(call_id)}, at {moment(at)}" if self._stored else ""


class TurnTimeline(Timeline):
    """One turn of a chat: without what the person has just typed, or what is only for the model."""

    def __init__(self, screen: Screen) -> None:
        super().__init__(screen)
        self._handed_back = ""
        """The latest reply of a sub-agent, unless it was streamed."""

    def show(self, event: events.Event) -> None:
        """A sub-agent streams only after a hand-off, and then it speaks for the run."""
        inner = event
        while isinstance(inner, events.SubAgentEvent):
            inner = inner.event
        if isinstance(inner, events.ModelReplied):
            self._handed_back = "" if self._streamed else inner.text.strip()
        ends_stream = self._streamed and isinstance(inner, events.ModelReplied | events.ModelFailed)
        super().show(inner if ends_stream or isinstance(inner, events.TextDelta) else event)

    def conclude(self, outcome: Outcome, agent: str) -> None:
        if outcome.reason is not StopReason.COMPLETED:
            return self.summarise(outcome)
        if outcome.agent != agent and len(self._handed_back) > _SHOWN_CHARS:
            self._stream(self._handed_back)  # after a hand-off it is the answer, so it is not cut
        return self._end_line()

    def _describe(self, event: events.Event) -> tuple[str, str, str] | None:
        unsaid = events.RunStarted, events.Notice, events.Instructed, events.RunResumed
        return None if isinstance(event, unsaid) else super()._describe(event)


def reason_style(reason: StopReason) -> str:
    if reason is StopReason.COMPLETED:
        return "green"
    faults = StopReason.CRASHED, StopReason.MODEL_FAILED, StopReason.TOOL_FAILED
    return "red" if reason in faults else "yellow"


def _ending(event: events.RunStopped) -> tuple[str, str, str]:
    limit = f" ({event.limit})" if event.limit else ""
    return "end", reason_style(event.reason), event.reason + limit


def _compaction(event: events.Compacted) -> str:
    if event.summarised:
        return f"The summary above took the place of {count(event.summarised, 'message')}"
    return f"Cleared or cut {count(event.cleared, 'tool result')}, to fit the model's context"


def _decision(event: events.ApprovalDecided) -> tuple[str, str, str]:
    text = f"{event.tool}, by {event.by}" + (f" ({', '.join(event.roles)})" if event.roles else "")
    if not event.approved:
        return "declined", "red", _brief(f"{text}: {event.reason}" if event.reason else text)
    edit = "" if event.edited is None else f", edited to {as_json(event.edited)}"
    return "approved", "green", _brief(text + edit)


def _usage(outcome: Outcome) -> str:
    usage = outcome.usage
    amounts = [
        count(usage.turns, "turn"),
        count(usage.tool_calls, "tool call"),
        ("about " if usage.estimated else "") + count(usage.tokens, "token"),
        *([f"cost {usage.cost:.4g}"] if usage.cost else []),
        f"{usage.seconds:.2f} s",
    ]
    if not usage.turns and outcome.trace and getattr(outcome.trace[0], "call", None):
        del amounts[2], amounts[0]  # it had no model
    return ", ".join(amounts)


def _call(tool: str, arguments: object) -> str:
    return _brief(f"{tool} {as_json(arguments)}")


def _brief_lines(text: str) -> list[str]:
    lines = [*map(visible, text[:_SHOWN_CHARS].removesuffix("\n").split("\n"))]
    more = len(text) - _SHOWN_CHARS
    return [*lines, f"... ({more:,} more characters)"] if more > 0 else lines


def _brief(text: str) -> str:
    more = len(text) - _SHOWN_CHARS
    return visible(text[:_SHOWN_CHARS]) + (f"... ({more:,} more characters)" if more > 0 else "")
