"""`Plan`: all that one stretch may do, and under which policy. The core and the workers read it."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from checkrein._tools.output import OutputType
from checkrein._tools.tool import Tool, Traits
from checkrein._vocabulary import limits
from checkrein._vocabulary.budget import Budget, LoopGuard, SpendLimit
from checkrein._vocabulary.context import Context
from checkrein.approvers import Rule
from checkrein.hooks._points import FunctionHook, Point
from checkrein.hooks._redaction import Redaction
from checkrein.hooks._verdicts import Ask, Deny
from checkrein.models import Model, Price, ToolSpec


class Candidate(Struct, frozen=True, eq=False):
    """A model, with its settings as they were when the agent was made."""

    model: Model
    name: str
    provider: str
    price: Price | None
    retries: int
    context_window: int | None
    place: int


OfRun = Callable[[Context[Any]], object]


class Tailoring(Struct, frozen=True, eq=False):
    """The user's functions that make a plan differ by run. See tailoring.py."""

    instructions: OfRun | None
    enabled: dict[str, OfRun]
    """By tool name."""
    declared: dict[frozenset[str], tuple[tuple[ToolSpec, ...], int]] = {}
    """By the disabled tools, the others' specs and tokens. Models cache by a tuple's identity."""


class Plan(Struct, frozen=True, eq=False):
    """An agent makes one, and each stretch binds it to its run."""

    name: str
    digest: str
    budget: Budget
    marks: tuple[float, ...]
    """See `marks_of`."""
    observe: Budget | None
    spend_limit: SpendLimit | None
    durable: bool

    models: tuple[Candidate, ...]
    """More than one for a `Fallback`."""
    instructions: str
    specs: tuple[ToolSpec, ...]
    fixed_tokens: int
    """The estimate for the instructions and tool definitions, which go with every request."""
    output: OutputType | None
    output_schema: dict[str, Any] | None
    """As the model is shown it."""
    compact: bool
    notices: bool

    tools: dict[str, Traits]
    implementations: dict[str, Tool[..., Any]]
    routine: dict[str, Callable[[str], str]]
    """The `fingerprint` of each tool that no policy bears on, and that runs no code to validate."""
    children: "dict[str, Plan]"
    """By tool name, the sub-agents, with the policy that they inherit."""
    loop_guard: LoopGuard | None

    hooks: dict[Point, list[FunctionHook]]
    """Only the points that have some."""
    modes: dict[str, tuple[str, Deny | Ask]]
    """By tool name, the verdict of the ready policies and which of them gave it."""
    approvers: tuple[Rule, ...]
    redactions: tuple[Redaction, ...]
    hides: bool
    """It or a sub-agent redacts, so that there are placeholders about."""
    patterns: str
    """A digest of those redactions."""

    tailoring: Tailoring | None = None
    disabled: frozenset[str] = frozenset()
    """Tools that are not declared, and cannot be called, in this stretch. They stay in `tools`,
    for the calls that earlier stretches began."""

    def bind(self, budget: Budget, durable: bool) -> "Plan":
        """With what differs by run. Runs that differ in nothing share their agent's plan."""
        if durable == self.durable and budget == self.budget:
            return self
        return replace(self, budget=budget, marks=marks_of(budget), durable=durable)


@lru_cache(maxsize=256)
def marks_of(budget: Budget) -> tuple[float, ...]:
    """The turns, tool calls, tokens and seconds below which no warning or report is due."""
    turns, calls, tokens, seconds = (
        math.inf if most is None else most
        for most in (budget.turns, budget.tool_calls, budget.tokens, budget.seconds)
    )
    if budget.cost is not None:
        return 0, 0, 0, 0
    return turns * 0.8 - 1, calls * 0.79, tokens * 0.79 - 2 * limits.REPORT_TOKENS, seconds * 0.79
