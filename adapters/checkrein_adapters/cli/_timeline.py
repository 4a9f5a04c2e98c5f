"""A run's events and outcome, as lines for a person to read."""

from rich.cells import cell_len
from rich.text import Text

from checkrein import Outcome, StopReason, events
from checkrein_adapters.cli._screen import Screen
from checkrein_adapters.cli._text import as_json, count, prose, visible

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

    def __init__(self, screen: Screen) -> None:
        self._screen = screen
        self._origin: float | None = None
        self._at = 0.0
        self._column: int | None = None
        """Where the model's line has got to, while a reply is streaming."""
        self._streamed = False
        self._running: dict[str, str] = {}
        self._last_started = ""

    def show(self, event: events.Event) -> None:
        self._origin = event.at if self._origin is None else self._origin
        self._at = event.at - self._origin
        if isinstance(event, events.TextDelta):
            return self._stream(event.text)
        if isinstance(event, events.ModelReplied) and not self._streamed:
            self._stream(event.text)
        self._end_line()
        if isinstance(event, events.CancelRequested) and self._screen.output.isatty():
            self._screen.output.write("\r")  # back over the terminal's ^C
        if entry := self._describe(event):
            label, style, text = entry
            self._screen.say(text, "dim" if style == "dim" else "", lead=self._lead(label, style))
        if isinstance(event, events.ModelReplied | events.ModelFailed):
            self._streamed = False

    def summarise(self, outcome: Outcome) -> None:
        self._end_line()
        self._screen.say()
        limit = f" ({outcome.limit})" if outcome.limit else ""
        self._field("Outcome", outcome.reason + limit, f"bold {reason_style(outcome.reason)}")
        if outcome.detail:
            self._field("Detail", visible(outcome.detail))
        self._field("Used", _usage(outcome))
        for effect in outcome.effects:
            text = f"{effect.status}: {_call(effect.tool, effect.arguments)}"
            self._field("Effect", text, _EFFECT_STYLES[effect.status])
        if not outcome.effects:
            self._field("Effects", "none")
        for call in outcome.pending:
            self._field("Not run", _call(call.tool, call.arguments))
        if outcome.abandoned:
            self._field("Abandoned", visible(", ".join(outcome.abandoned)), "yellow")

    def _describe(self, event: events.Event) -> tuple[str, str, str] | None:
        match event:
            case events.RunStarted():
                return "start", "bold", _brief(f"{event.agent}: {event.prompt}")
            case events.Notice():
                return "notice", "dim", _brief(event.text)
            case events.Told():
                return "told", "bold", _brief(event.text)
            case events.ModelFailed() if self._streamed:
                return "discarded", "red", _brief(f"Ignore the text above: {event.error}")
            case events.ModelFailed():
                return "no reply", "red", _brief(event.error)
            case events.ToolStarted():
                self._running[event.call_id], self._last_started = event.tool, event.call_id
                label = "call" if event.attempt == 1 else "retry"
                return label, "cyan", _call(event.tool, event.arguments)
            case events.ToolFinished():
                alone = self._running.keys() == {event.call_id} == {self._last_started}
                self._running.pop(event.call_id, None)
                self._last_started = ""
                name = "" if alone else f"{event.tool}: "
                return *_STATUSES[event.status], _brief(name + event.result)
            case events.HookVerdict():
                detail = f": {event.detail}" if event.detail else ""
                return "verdict", "magenta", _brief(f"{event.verdict} from {event.hook}{detail}")
            case events.HookFailed():
                return "hook", "red", _brief(f"{event.hook} {event.error}")
            case events.RunStopped(reason=StopReason.AWAITING_APPROVAL):
                return "paused", "yellow", _brief(event.detail)
            case events.ApprovalDecided():
                return _decision(event)
            case events.RunResumed():
                return "resumed", "bold", "Every pending call has a decision"
            case events.EffectSettled():
                finding = "applied" if event.applied else "not applied"
                return "settled", "yellow", _brief(f"{event.tool} was {finding}, says {event.by}")
            case events.LoopStalled():
                text = f"{event.name} held the event loop for {event.seconds:.1f} s"
                return "stalled", "yellow", _brief(text)
            case events.CancelRequested():
                text = f"{event.reason or 'Requested'}{f' by {event.by}' if event.by else ''}."
                if self._running:
                    text += " Any effect in flight may finish; Ctrl-C again stops waiting for it."
                return "cancel", "yellow", _brief(text)
        return None

    def _stream(self, text: str) -> None:
        """Write at once. The rest of a word is not known yet, so lines break a little early."""
        if not self._streamed:
            if not (text := text.lstrip(" \n")):
                return
            self._streamed = True
        if self._column is None:
            self._screen.console.print(self._lead("model", "blue"), end="", soft_wrap=True)
            self._column = 0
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
        self._screen.write("".join(pieces))

    def _end_line(self) -> None:
        if self._column is not None:
            self._screen.write("\n")
            self._column = None

    def _lead(self, label: str, style: str) -> Text:
        seconds = f"{self._at:5.{2 if self._at < 99 else 0}f}s "
        return Text.assemble((seconds, "dim"), (f"{label:<10}", style))

    def _field(self, name: str, text: str, style: str = "") -> None:
        self._screen.say(text, style, lead=Text(f"{name:<10}", "bold"))


def reason_style(reason: StopReason) -> str:
    if reason is StopReason.COMPLETED:
        return "green"
    faults = StopReason.CRASHED, StopReason.MODEL_FAILED, StopReason.TOOL_FAILED
    return "red" if reason in faults else "yellow"


def _decision(event: events.ApprovalDecided) -> tuple[str, str, str]:
    text = f"{event.tool}, by {event.by}"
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
    return ", ".join(amounts)


def _call(tool: str, arguments: object) -> str:
    return _brief(f"{tool} {as_json(arguments)}")


def _brief(text: str) -> str:
    more = len(text) - _SHOWN_CHARS
    return visible(text[:_SHOWN_CHARS]) + (f"... ({more:,} more characters)" if more > 0 else "")
