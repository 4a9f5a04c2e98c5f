"""The exceptions that users raise or catch."""

from typing import Literal

WhyNot = Literal[
    "unknown",
    "claimed",
    "ended",
    "expired",
    "wrong_call",
    "wrong_owner",
    "not_allowed",
    "incompatible",
]


class ConversationBusy(RuntimeError):
    """Another run of the conversation, `run_id`, is running or paused. Nothing was started."""

    def __init__(self, conversation: str, run_id: str) -> None:
        super().__init__(conversation, run_id)
        self.run_id = run_id

    def __str__(self) -> str:
        return (
            f"Conversation {self.args[0]!r} is busy with run {self.run_id}. "
            "Wait for that run, resume it or cancel it"
        )


class NotApplied(Exception):
    """Raised by an effect tool to say that nothing changed, so the call may be tried again."""


class NotResumable(Exception):
    """The run cannot be resumed, and no decision was recorded. `why` names the cause."""

    def __init__(self, why: WhyNot, message: str) -> None:
        super().__init__(why, message)
        self.why: WhyNot = why

    def __str__(self) -> str:
        return str(self.args[1])


class NotRunning(RuntimeError):
    """The run has paused or ended, so it cannot be told anything."""


class Overloaded(RuntimeError):
    """A limit on admission was reached. Nothing was started; try again later."""


class RunExists(ValueError):
    """The `run_id` given to `start` is taken. Nothing was started."""


class UnknownRun(LookupError):
    """No live run has this id, and the store has no record of it."""


def describe(error: BaseException) -> str:
    """One line about an exception, however badly it behaves."""
    if isinstance(error, BaseExceptionGroup):
        return "; ".join(map(describe, error.exceptions))
    try:
        text = str(error)
    except Exception:
        text = ""
    return f"{type(error).__name__}: {text}" if text else type(error).__name__
