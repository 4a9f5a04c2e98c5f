"""The observe-only budget: it changes nothing, and notes where it would have stopped the run."""

from typing import Any

from checkrein import events
from checkrein._loop.machine import Machine
from checkrein._vocabulary.budget import Budget


def check(m: Machine, trial: Budget) -> None:
    if m.stage not in ("queued", "active", "draining"):
        return
    state = m.state
    used: dict[Any, float] = {
        "turns": state.turns + bool(m.plan.specs and state.turns),  # the last is for the report
        "tool_calls": state.tool_calls,
        "tokens": state.tokens,
        "cost": state.cost - 1e-9,
        "seconds": state.seconds,
        "tool_retries": max(
            (n for tool, n in state.failures.items() if _has_no_limit_of_its_own(m, tool)),
            default=0,
        ),
    }
    for limit, amount in used.items():
        allowed = getattr(trial, limit)
        if allowed is not None and amount > allowed and limit not in state.exceeded:
            state.exceeded += (limit,)
            state.trace.append(events.BudgetExceeded(m.now, limit, allowed))


def _has_no_limit_of_its_own(m: Machine, tool: str) -> bool:
    return tool in m.plan.tools and m.plan.tools[tool].retries is None
