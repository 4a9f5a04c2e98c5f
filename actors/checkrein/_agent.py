"""`Agent`: a model, its tools and its policy. It holds no conversation."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import partial
from typing import Any, Generic

import anyio
import msgspec

from checkrein._loop.redaction import blank_out_spec
from checkrein._loop.state import Candidate, Rules
from checkrein._loop.transcript import estimate
from checkrein._tools.tool import Tool
from checkrein._vocabulary.budget import Budget, LoopGuard
from checkrein._vocabulary.conversation import Image, Message
from checkrein._vocabulary.outcome import Outcome, Output
from checkrein.approvers import Rule
from checkrein.hooks._modes import Mode, rulings
from checkrein.hooks._points import FunctionHook, Hook, Point
from checkrein.hooks._redaction import Redaction
from checkrein.hooks._verdicts import Ask, Deny
from checkrein.models import Fallback, Model, ModelError, ModelRequest, Reply

_BUDGET = Budget()
_LOOP_GUARD = LoopGuard()


@dataclass(frozen=True, eq=False)
class Agent(Generic[Output]):
    """Immutable, and safe to share between any number of runs and runtimes."""

    name: str
    _: KW_ONLY
    model: Model
    instructions: str = field(default="", repr=False)
    tools: Sequence[Callable[..., Any]] = ()
    hooks: Sequence[Hook] = field(default=(), repr=False)
    budget: Budget = _BUDGET
    loop_guard: LoopGuard | None = _LOOP_GUARD
    approvers: Sequence[Rule] = field(default=(), repr=False)
    """Who may decide on its pending calls. By default, anybody who gives a name."""
    durable: bool = False
    """Checkpoint every step, so that another host can go on if this one is lost."""
    observe: Budget | None = None
    """A budget on trial: it stops nothing, and the trace notes where it would have."""

    _tools: dict[str, Tool[..., Any]] = field(init=False, repr=False)
    _hooks: dict[Point, list[FunctionHook]] = field(init=False, repr=False)
    _modes: dict[str, tuple[str, Deny | Ask]] = field(init=False, repr=False)
    _models: tuple[Model, ...] = field(init=False, repr=False)
    _rules: Rules = field(init=False, repr=False)

    def __post_init__(self) -> None:
        require_id("An agent's name", self.name)
        require_type("model", self.model, Model)
        require_type("instructions", self.instructions, str)
        if self.loop_guard is not None:
            require_type("loop_guard", self.loop_guard, LoopGuard)
        settle = partial(object.__setattr__, self)
        settle("_models", self.model.models if isinstance(self.model, Fallback) else (self.model,))
        self._check_budget(self.budget)
        if self.observe is not None:
            self._check_budget(self.observe)
        approvers = tuple(self.approvers)
        if not all(map(callable, approvers)):
            raise TypeError("approvers must be rules, such as approvers.role('supervisor')")
        tools, hooks = _index(self.tools), tuple(self.hooks)
        by_point: dict[Point, list[FunctionHook]] = {}
        for hook in hooks:
            if not isinstance(hook, Mode | Redaction | FunctionHook):
                raise TypeError(f"{hook!r} is not a hook; mark it, as with @hooks.before_tool")
            if isinstance(hook, FunctionHook):
                by_point.setdefault(hook.point, []).append(hook)
        redactions = tuple(hook for hook in hooks if isinstance(hook, Redaction))
        if unknown := {name for rule in redactions for name in rule.restore_for} - tools.keys():
            raise ValueError(f"restore_for names no tool of this agent: {sorted(unknown)}")
        specs = tuple(blank_out_spec(redactions, tool.spec) for tool in tools.values())
        settle("tools", tuple(tools.values()))
        settle("hooks", hooks)
        settle("approvers", approvers)
        settle("_tools", tools)
        settle("_hooks", by_point)
        effects = {name: tool._traits.repeat is not None for name, tool in tools.items()}
        settle("_modes", rulings([hook for hook in hooks if isinstance(hook, Mode)], effects))
        settle(
            "_rules",
            Rules(
                instructions=self.instructions,
                tools={name: tool._traits for name, tool in tools.items()},
                specs=specs,
                fixed_tokens=estimate(len(self.instructions) + len(msgspec.json.encode(specs))),
                points=frozenset(by_point),
                redactions=redactions,
                loop_guard=self.loop_guard,
                models=tuple(
                    Candidate(m.name, m.provider, m.price, m.retries, m.context_window)
                    for m in self._models
                ),
                durable=self.durable,
                observe=self.observe,
            ),
        )

    def run_sync(
        self,
        prompt: str,
        *,
        images: Sequence[Image] = (),
        history: Sequence[Message] = (),
        deps: object = None,
        budget: Budget | None = None,
    ) -> Outcome[Output]:
        """For scripts: one run in a runtime of its own. A pause for approval cannot be resumed."""
        from checkrein._runtime import Runtime

        async def main() -> Outcome[Output]:
            async with Runtime() as runtime:
                return await runtime.run(
                    self, prompt, images=images, history=history, deps=deps, budget=budget
                )

        return anyio.run(main)

    def _check_budget(self, budget: Budget) -> None:
        require_type("budget", budget, Budget)
        if budget.cost is not None and (unpriced := self._unpriced()):
            raise ValueError(
                f"Agent {self.name!r} has a cost budget, but its model {unpriced!r} has no "
                "price. Give the model price=Price(input, output)"
            )

    def _unpriced(self) -> str | None:
        return next((model.name for model in self._models if model.price is None), None)


def require_type(name: str, value: object, kind: type) -> None:
    if not isinstance(value, kind):
        raise TypeError(f"{name} must be a {kind.__name__}, not {type(value).__name__}")


def require_id(name: str, value: str) -> None:
    require_type(name, value, str)
    if not 0 < len(value) <= 200 or not value.isprintable():
        raise ValueError(f"{name} must be 1 to 200 printable characters, not {value[:200]!r}")


def stand_in(name: str) -> Agent:
    """Enough of an agent to end a paused run in a runtime that lacks the real one."""
    return Agent(name, model=_NoModel())


class _NoModel(Model):
    async def reply(self, request: ModelRequest, on_text: Callable[[str], None]) -> Reply:
        raise ModelError("This runtime does not have the run's agent")


def _index(functions: Iterable[Callable[..., Any]]) -> dict[str, Tool[..., Any]]:
    tools: dict[str, Tool[..., Any]] = {}
    for function in functions:
        tool = function if isinstance(function, Tool) else Tool(function)
        if tool._unbound:
            raise TypeError(f"Tool {tool.name!r} is a method; take it from an instance")
        if tool.name in tools:
            raise ValueError(f"Two tools are named {tool.name!r}; rename one with tool(name=...)")
        tools[tool.name] = tool
    return tools
