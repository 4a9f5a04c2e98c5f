"""What a load test was asked to do."""

from typing import Literal

from msgspec import Struct


class Settings(Struct, frozen=True, kw_only=True):
    prompts: tuple[str, ...]
    rate: float | None
    """Runs started a second. Without it, `concurrency` runs are kept live."""
    concurrency: int | None
    seconds: float
    runs: int | None
    """The most that the whole test may start."""
    step_up: bool
    cancel_percent: float
    hang_percent: float
    fail_percent: float
    deadline: float | None
    approvals: Literal["approve", "decline"]
    by: str
    roles: tuple[str, ...]
    max_running: int
    loop: str
    seed: int
