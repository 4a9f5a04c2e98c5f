"""Reserving, charging and announcing what a run may spend (G4)."""

import math
from functools import lru_cache

from checkrein._loop import transcript
from checkrein._loop.state import Call, Machine, State
from checkrein._vocabulary.budget import Budget, Limit, Usage
from checkrein.models import Tokens

SHORTEST_REPLY = 16
"""Providers refuse a lower cap."""
_REPORT_TOKENS = 150
"""What to keep back for the request for a report and a short answer to it."""
_ROUNDING = 1e-9
_UNITS: dict[Limit, str] = {
    "turns": "turns",
    "tool_calls": "tool calls",
    "tokens": "tokens",
    "cost": "units of cost",
    "seconds": "seconds",
}


def usage(state: State) -> Usage:
    return Usage(
        state.turns, state.tool_calls, state.tokens, state.cost, state.seconds, state.estimated
    )


def remaining(state: State) -> Budget:
    left = {
        name: None if (most := getattr(state.budget, name)) is None else max(most - used, 0)
        for name in _UNITS
        for used in [getattr(state, name)]
    }
    return Budget(**left, tool_retries=state.budget.tool_retries)


def used_up(state: State, limit: Limit) -> str:
    return f"The budget of {_amount(getattr(state.budget, limit), limit)} ran out"


def reserve(m: Machine, call: Call, cost: float) -> Limit | None:
    """Take one tool call and its cost from the budget, or name the limit that is in the way."""
    state, budget = m.state, m.state.budget
    if budget.tool_calls is not None and state.tool_calls >= budget.tool_calls:
        return "tool_calls"
    if cost and budget.cost is not None and state.cost + cost > budget.cost + _ROUNDING:
        return "cost"
    state.tool_calls += 1
    state.cost += cost
    call.reserved = cost
    return None


def release(state: State, call: Call) -> None:
    """Give back what a call that never started had reserved."""
    if call.reserved is not None:
        state.tool_calls -= 1
        state.cost = max(state.cost - call.reserved, 0.0)
        call.reserved = None


def refuse(m: Machine, call: Call, why: str) -> None:
    """Answer a call without running it. It still counts as a call, but costs nothing."""
    if call.reserved:
        m.state.cost = max(m.state.cost - call.reserved, 0.0)
    call.reserved = None
    transcript.answer(m, call, "not_run", f"Not run: {why}")


def charge(m: Machine, tokens: Tokens | None, output_chars: int) -> tuple[int, float]:
    """Pay for one attempt at a model call. Returns its tokens and cost."""
    state, price = m.state, m.rules.price
    if tokens is None or not tokens.input:
        state.estimated = True
        read, written = state.context_tokens, transcript.estimate(output_chars)
        written = max(written, tokens.output) if tokens else written
    else:
        read, written = tokens.input, tokens.output
        state.context_tokens = read
    cost = (read * price.input + written * price.output) / 1e6 if price else 0.0
    state.tokens += read + written
    state.cost += cost
    return read + written, cost


def room(m: Machine, *, keep_report: bool = False) -> tuple[float, Limit]:
    """The longest reply that the next call can pay for, and the limit that sets it."""
    state, budget, price = m.state, m.state.budget, m.rules.price
    read = state.context_tokens
    kept = 0
    if keep_report:
        read, kept = 2 * read, _REPORT_TOKENS
    by_tokens = math.inf if budget.tokens is None else budget.tokens - state.tokens - read - kept
    if budget.cost is None or price is None:
        return by_tokens, "tokens"
    left = (budget.cost + _ROUNDING - state.cost) * 1e6 - read * price.input
    by_cost = left / price.output - kept if price.output else math.copysign(math.inf, left)
    return (by_cost, "cost") if by_cost < by_tokens else (by_tokens, "tokens")


@lru_cache(maxsize=256)
def opening_notice(budget: Budget, has_tools: bool) -> str:
    amounts = [
        _amount(most, name)
        for name in _UNITS
        if (most := getattr(budget, name)) is not None and (has_tools or name != "tool_calls")
    ]
    return f"Limits for this task: {', '.join(amounts)}." if amounts else ""


def warn(m: Machine) -> None:
    """Tell the model what remains of each budget, once, when 80% of it is gone."""
    state, budget = m.state, m.state.budget
    if budget.turns and state.turns and state.turns >= budget.turns * 4 // 5:
        _warn(m, "turns")
    if budget.tool_calls and state.tool_calls * 5 >= budget.tool_calls * 4:
        _warn(m, "tool_calls")
    if budget.tokens and state.tokens * 5 >= budget.tokens * 4:
        _warn(m, "tokens")
    if budget.cost and state.cost + _ROUNDING >= budget.cost * 0.8:
        _warn(m, "cost")
    if budget.seconds and state.seconds >= budget.seconds * 0.8:
        _warn(m, "seconds")


def _warn(m: Machine, limit: Limit) -> None:
    if limit not in m.state.warned:
        m.state.warned.append(limit)
        left = _amount(getattr(remaining(m.state), limit), limit)
        transcript.notify(m, "warning", f"Budget warning: only {left} remaining. Finish soon.")


def _amount(number: float, limit: Limit) -> str:
    unit = _UNITS[limit].replace("s of", " of").removesuffix("s") if number == 1 else _UNITS[limit]
    return f"{int(number) if number == int(number) else f'{number:.4g}'} {unit}"
