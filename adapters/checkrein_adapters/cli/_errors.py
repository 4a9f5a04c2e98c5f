"""How the process ends. Scripts depend on these numbers, so they never change."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Final

from checkrein import Halted, StopReason
from checkrein_adapters.cli._halts import describe
from checkrein_adapters.cli._text import visible

LOG_FORMAT: Final = "%(asctime)s %(levelname)s %(name)s: %(message)s"
FAILURE: Final = 1
USAGE: Final = 2
REFUSED: Final = 3
UNVERIFIED: Final = 4
CHANGED: Final = 5
HALTED: Final = 6
EXIT_CODES: Final = {
    StopReason.COMPLETED: 0,
    StopReason.AWAITING_APPROVAL: 10,
    StopReason.ESCALATED_TO_PERSON: 11,
    StopReason.POLICY_DENIED: 12,
    StopReason.BUDGET_EXHAUSTED: 13,
    StopReason.TOOL_FAILED: 14,
    StopReason.LOOP_DETECTED: 15,
    StopReason.EFFECT_ALREADY_APPLIED: 16,
    StopReason.EFFECT_UNKNOWN: 17,
    StopReason.MODEL_FAILED: 18,
    StopReason.CRASHED: 19,
    StopReason.AWAITING_INPUT: 20,
    StopReason.CANCELLED: 130,
}


class CommandError(Exception):
    """The command ends with a message and no traceback; by default, as a usage error."""

    def __init__(self, message: str, code: int = USAGE) -> None:
        super().__init__(message)
        self.code = code


def explain(refusal: Halted) -> str:
    advice = f"`checkrein halts` lists the halts, and `checkrein lift {refusal.halt.id}` ends this."
    return f"Halted {describe(refusal.halt)}\n{visible(advice)}"


@contextmanager
def reporting(*kinds: type[Exception], code: int = USAGE) -> Iterator[None]:
    """These errors end the command with their own message."""
    try:
        yield
    except kinds as error:
        raise CommandError(str(error), code) from None
