"""Reserving, charging and announcing what a run may spend (G4)."""

import math
from functools import lru_cache

from checkrein._loop import transcript
from checkrein._loop.machine import Bill, Machine
from checkrein._loop.state import Call, State
from checkrein._vocabulary.budget import Budget, Limit, Usage
from checkrein._vocabulary.limits import CHARS_PER_TOKEN, REPORT_TOKENS
from checkrein._vocabulary.weight import weight
from checkrein.models import Price, Reply, Tokens

LIMITS, WARNING, USED_UP = "Limits for this task: ", "Budget warning: ", "The budget of "
"""How the notices begin. Stored histories hold these words, so they must stay."""
SHORTEST_REPLY = 16
"""Providers refuse a lower cap."""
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
    return f"{USED_UP}{_amount(getattr(state.budget, limit), limit)} ran out"


def reserve(m: Machine, call: Call, cost: float) -> Limit | None:
    """Take one tool call and its cost from the budget, or name the limit that is in the way."""
    state, budget = m.state, m.state.budget
    if budget.tool_calls is not None:
        promised = lent(state, "tool_calls") if m.plan.children else 0
        if state.tool_calls + promised >= budget.tool_calls:
            return "tool_calls"
    if cost:
        most = budget.cost
        if most is not None and state.cost + lent(state, "cost") + cost > most + _ROUNDING:
            return "cost"
        state.cost += cost
    state.tool_calls += 1
    call.reserved = cost
    return None


def lent(state: State, name: str) -> float:
    """What the sub-agents under way may still spend of a limit that this run has."""
    children = [call.child for call in state.batch if call.child and call.result is None]
    return sum(max(getattr(c.budget, name) - getattr(c.usage, name), 0) for c in children)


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
    if call.counted and call.child is None:
        counts = (m.root or m).state.calls_to
        counts[call.counted], call.counted = max(counts.get(call.counted, 0) - 1, 0), ""
    call.reserved = None
    transcript.answer(m, call, "not_run", f"Not run: {why}")


def take_call(m: Machine, call: Call, tool: str) -> bool:
    """Count a call against its tool's `max_calls`, or say that it has had them all."""
    if (most := m.plan.tools[tool].max_calls) is not None and call.counted != tool:
        counts = (m.root or m).state.calls_to
        if counts.get(tool, 0) >= most:
            return False
        counts[tool], call.counted = counts.get(tool, 0) + 1, tool
    return True


def length(reply: Reply) -> int:
    """Its weight. Only an estimate needs it, so a reply that was counted is not looked at."""
    if reply.tokens is not None and reply.tokens.input:
        return 0
    chars = weight(reply.text) if reply.text else 0
    for raw in reply.calls:
        chars += len(raw.tool) + weight(raw.arguments)
    return chars


def bill(price: Price | None, tokens: Tokens | None, input_guess: int, output_chars: int) -> Bill:
    """What an attempt costs. Counts that the provider left out are estimated, never free."""
    if tokens is not None and tokens.input:
        cost = price.of(tokens) if price else 0.0
        total = tokens.input + tokens.output
        return Bill(total, cost, tokens.input, tokens.cached, tokens.cache_written)
    written, cost = -(-output_chars // CHARS_PER_TOKEN), 0.0
    if tokens is not None:
        written = max(written, tokens.output)
    if price is not None:
        per_input, per_output = rates(price, input_guess)
        cost = (input_guess * per_input + written * per_output) / 1e6
    return Bill(input_guess + written, cost, input_guess, estimated=True)


def rates(price: Price, input_tokens: int) -> tuple[float, float]:
    """The most that a million tokens in, and out, can cost in a call with this much input."""
    while price.above is not None and input_tokens > price.above[0]:
        price = price.above[1]
    written = price.cache_written
    return written if written and written > price.input else price.input, price.output


def next_input(m: Machine) -> int:
    """The estimated input of the next model call."""
    if m.phase != "summarising":
        return m.state.context_tokens
    return transcript.size([m.excerpt]) + REPORT_TOKENS


def charge(m: Machine, tokens: Tokens | None, output_chars: int) -> Bill:
    """Pay for one attempt at a model call."""
    state = m.state
    if m.phase != "summarising":
        paid = bill(m.model.price, tokens, state.context_tokens, output_chars)
        state.context_tokens = paid.input_tokens
    else:
        paid = bill(m.model.price, tokens, next_input(m), output_chars)
    if paid.estimated:
        state.estimated = True
    state.tokens += paid.tokens
    state.cost += paid.cost
    return paid


def room(m: Machine, read: int, kept: int = 0) -> tuple[float, Limit]:
    """The longest reply that is paid for after `read` tokens in, and the limit that sets it."""
    state, budget = m.state, m.state.budget
    by_tokens = math.inf if budget.tokens is None else budget.tokens - state.tokens - read - kept
    if budget.cost is None or (price := m.model.price) is None:
        return by_tokens, "tokens"
    per_input, per_output = rates(price, next_input(m))
    left = (budget.cost + _ROUNDING - state.cost) * 1e6 - read * per_input
    by_cost = left / per_output - kept if per_output else math.copysign(math.inf, left)
    return (by_cost, "cost") if by_cost < by_tokens else (by_tokens, "tokens")


def last_turn(m: Machine) -> Limit | None:
    """The limit, if any, that leaves no room for a report after one more turn."""
    length, limit = room(m, 2 * m.state.context_tokens, REPORT_TOKENS)
    if length < SHORTEST_REPLY:
        return limit
    return "turns" if m.state.turns + 1 == m.state.budget.turns else None


@lru_cache(maxsize=256)
def opening_notice(budget: Budget, has_tools: bool) -> str:
    amounts = [
        _amount(most, name)
        for name in _UNITS
        if (most := getattr(budget, name)) is not None and (has_tools or name != "tool_calls")
    ]
    return f"{LIMITS}{', '.join(amounts)}." if amounts else ""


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
        m.state.warned += (limit,)
        left = _amount(getattr(remaining(m.state), limit), limit)
        transcript.notify(m, "warning", f"{WARNING}only {left} remaining. Finish soon.")


def _amount(number: float, limit: Limit) -> str:
    unit = _UNITS[limit].replace("s of", " of").removesuffix("s") if number == 1 else _UNITS[limit]
    return f"{int(number) if number == int(number) else f'{number:.4g}'} {unit}"
