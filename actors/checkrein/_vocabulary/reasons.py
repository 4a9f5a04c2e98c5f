"""Why a run stops."""

from enum import StrEnum


class StopReason(StrEnum):
    """Why a run stopped. Only a pause can be resumed."""

    COMPLETED = "completed"
    AWAITING_APPROVAL = "awaiting_approval"
    ESCALATED_TO_PERSON = "escalated_to_person"
    POLICY_DENIED = "policy_denied"
    BUDGET_EXHAUSTED = "budget_exhausted"
    TOOL_FAILED = "tool_failed"
    LOOP_DETECTED = "loop_detected"
    EFFECT_ALREADY_APPLIED = "effect_already_applied"
    EFFECT_UNKNOWN = "effect_unknown"
    MODEL_FAILED = "model_failed"
    CANCELLED = "cancelled"
    CRASHED = "crashed"
    AWAITING_INPUT = "awaiting_input"

    @property
    def is_pause(self) -> bool:
        """Whether the run waits, for approval or for input, and has not ended."""
        return self in PAUSES


PAUSES = StopReason.AWAITING_APPROVAL, StopReason.AWAITING_INPUT
