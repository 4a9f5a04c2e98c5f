"""What only live readers get: a reply's text and reasoning as they stream, and tools' progress."""

from checkrein import events
from checkrein._loop import redaction
from checkrein._loop.machine import Machine
from checkrein._loop.protocol import Channel, Execute, Progressed, Publish, Streamed
from checkrein._vocabulary import limits


def streamed(m: Machine, piece: Streamed) -> None:
    if piece.job in m.jobs and is_streaming(m):
        if piece.channel == "text" and "reasoning" in m.unreleased:
            show(m, redaction.flush(m, "reasoning"), "reasoning")
        show(m, redaction.clean_piece(m, piece.text, piece.channel), piece.channel)


def is_streaming(m: Machine) -> bool:
    """Text waits for `after_model` hooks. They do not judge reasoning, so that is never shown."""
    return m.state.ending is None and "after_model" not in m.plan.hooks


def flush(m: Machine) -> None:
    """The reply is whole, so nothing can complete a match any more."""
    for channel in sorted(m.unreleased):
        show(m, redaction.flush(m, channel), channel)


def show(m: Machine, text: str, channel: Channel = "text") -> None:
    if text and m.phase != "summarising":
        kind = events.TextDelta if channel == "text" else events.ReasoningDelta
        m.commands.append(Publish(kind(m.now, m.state.turn, m.state.attempt, text)))


def progressed(m: Machine, report: Progressed) -> None:
    """An effect that is finishing after a cancel is still heard."""
    if isinstance(job := m.jobs.get(report.job), Execute) and m.stage in ("active", "draining"):
        text = redaction.clean_live(m, report.text)
        if len(text) > limits.PROGRESS_CHARS:  # cutting can make a match
            text = redaction.clean_live(m, f"{text[: limits.PROGRESS_CHARS - 3]}...")
        m.commands.append(Publish(events.ToolProgress(m.now, job.call_id, job.tool, text)))
