"""`Agent`: a model, its tools and its policy. It holds no conversation."""

import os
import re
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import partial
from hashlib import blake2b
from typing import Annotated, Any, Generic, Literal

import anyio
import anyio.lowlevel
import msgspec

from checkrein._loop import rescan
from checkrein._loop.plan import Candidate, Plan, Tailoring, marks_of
from checkrein._loop.redaction import blank_out, blank_out_schema, blank_out_spec
from checkrein._loop.transcript import estimate
from checkrein._outcome import Outcome, Output
from checkrein._tools.output import OutputType
from checkrein._tools.tool import Enabled, NeedsApproval, Tool
from checkrein._vocabulary.budget import Budget, LoopGuard, SpendLimit, require_amount
from checkrein._vocabulary.context import Context
from checkrein._vocabulary.conversation import Document, Image, Message
from checkrein.approvers import Rule
from checkrein.hooks._modes import Mode, verdicts_by_tool
from checkrein.hooks._points import FunctionHook, Hook, Point
from checkrein.hooks._redaction import Redaction
from checkrein.hooks._verdicts import Ask
from checkrein.models import Fallback, Model, ModelError, ModelRequest, Price, Reply

_BUDGET = Budget()
_LOOP_GUARD = LoopGuard()


class _NoModel(Model):
    name, price = "none", Price(0, 0)

    async def reply(self, request: ModelRequest, on_text: Callable[[str], None]) -> Reply:
        raise ModelError("The run's agent has no model in this runtime")


_NO_MODEL = _NoModel()


@dataclass(frozen=True, eq=False)
class Agent(Generic[Output]):
    """Immutable, and safe to share between any number of runs and runtimes."""

    name: str
    _: KW_ONLY
    model: Model = _NO_MODEL
    """An agent that is used only through `Runtime.call` needs none."""
    instructions: str | Callable[[Context[Any]], str | Awaitable[str]] = field(
        default="", repr=False
    )
    """Text, or a function of `ctx` that gives it once, at the start of each run."""
    tools: Sequence[Callable[..., Any]] = ()
    hooks: Sequence[Hook] = field(default=(), repr=False)
    budget: Budget = _BUDGET
    loop_guard: LoopGuard | None = _LOOP_GUARD
    output: type[Output] | None = None
    """The type of its answer, if that is not plain text."""
    approvers: Sequence[Rule] = field(default=(), repr=False)
    """Who may decide on its pending calls. By default, anybody who gives a name."""
    spend_limit: SpendLimit | None = None
    """Shared by all the runs of one owner."""
    durable: bool = False
    """Checkpoint every step, so that another host can go on if this one is lost."""
    compact: bool = True
    """Shorten a conversation that outgrows the model's context, instead of failing."""
    observe: Budget | None = None
    """A budget on trial: it stops nothing, and the trace notes where it would have."""
    notices: bool = True
    """Tell the model its limits, and when they run low. They hold either way."""

    _inherited: tuple[Hook, ...] = field(default=(), repr=False)
    _id: str = field(init=False, repr=False)
    _tools: dict[str, Tool[..., Any]] = field(init=False, repr=False)
    _children: "dict[str, Agent[Any]]" = field(init=False, repr=False)
    _models: tuple[Model, ...] = field(init=False, repr=False)
    _plan: Plan = field(init=False, repr=False)

    def __post_init__(self) -> None:
        assign = partial(object.__setattr__, self)
        assign("_id", os.urandom(16).hex())
        assign("hooks", tuple(self.hooks))
        assign("approvers", tuple(self.approvers))
        assign("_tools", tools := _index(self.tools))
        assign("tools", tuple(tools.values()))
        self._check_types()
        policy = (*self._inherited, *self.hooks)
        assign("_models", self.model.models if isinstance(self.model, Fallback) else (self.model,))
        assign(
            "_children", {n: self._adopt(t._agent, policy) for n, t in tools.items() if t._agent}
        )
        self._check_consistency()
        assign("_plan", self._as_plan(policy))

    @property
    def digest(self) -> str:
        """Of its instructions and tools, and its sub-agents'. Each run records it."""
        return self._plan.digest

    def as_tool(
        self,
        *,
        name: str | None = None,
        description: str | None = None,
        approval: NeedsApproval = False,
        max_calls: int | None = None,
        enabled: Enabled | None = None,
        handoff: bool = False,
    ) -> Tool[..., Any]:
        """A tool that hands this agent a task, within the caller's budget, deadline and policy.

        With `handoff` it is handed the whole conversation, and its answer is the caller's.
        """

        def delegate(task: Annotated[str, "What to do, with all that is needed to do it."]) -> str:
            raise RuntimeError("A sub-agent runs only when another agent calls it")

        def take_over(task: Annotated[str, "A note for it. It sees the conversation."] = "") -> str:
            return delegate(task)

        self._require_model()
        require_type("handoff", handoff, bool)
        function, what = (take_over, "the conversation over") if handoff else (delegate, "a task")
        function.__doc__ = description or f"Hand {what} to the {self.name} agent."
        made = Tool(
            function,
            name=name or self.name,
            approval=approval,
            max_calls=max_calls,
            enabled=enabled,
        )
        has_effects = any(traits.alone for traits in self._plan.tools.values())
        made._traits = msgspec.structs.replace(made._traits, alone=has_effects, handoff=handoff)
        made._agent = self
        return made

    def run_sync(
        self,
        prompt: str,
        *,
        images: Sequence[Image] = (),
        documents: Sequence[Document] = (),
        history: Sequence[Message] = (),
        deps: object = None,
        budget: Budget | None = None,
    ) -> Outcome[Output]:
        """For scripts: one run in a runtime of its own. A pause cannot be resumed."""
        from checkrein._api.runtime import Runtime

        with suppress(anyio.NoEventLoopError):
            anyio.lowlevel.current_token()
            raise RuntimeError(
                "run_sync cannot be called where an event loop is running, as in a notebook or an "
                "async function. Write this instead:\n"
                "    async with checkrein.Runtime() as runtime:\n"
                "        outcome = await runtime.run(agent, prompt)"
            )

        async def main() -> Outcome[Output]:
            async with Runtime() as runtime:
                return await runtime.run(
                    self,
                    prompt,
                    images=images,
                    documents=documents,
                    history=history,
                    deps=deps,
                    budget=budget,
                )

        return anyio.run(main)

    def redact(self, text: str) -> str:
        """The text with `[redacted]` for each match of its own or its sub-agents' patterns."""
        return blank_out([rule for agent in self._tree() for rule in agent._plan.redactions], text)

    def approval_of(self, tool: str) -> Literal["always", "sometimes", "never"]:
        """Whether a call to its tool of that name needs approval. `KeyError` if it has none."""
        plan, traits = self._plan, self._plan.tools[tool]
        if traits.approval or (tool in plan.modes and isinstance(plan.modes[tool][1], Ask)):
            return "always"
        may_ask = traits.needs_approval or "before_tool" in plan.hooks or tool in plan.children
        quota = self._tools[tool]._quota
        return "sometimes" if may_ask or (quota and quota.over == "ask") else "never"

    def _adopt(self, child: "Agent[Any]", policy: tuple[Hook, ...]) -> "Agent[Any]":
        """The child under this agent's policy. Hooks on state changes stay with their own run."""
        if self.spend_limit and child.spend_limit not in (None, self.spend_limit):
            raise ValueError(
                f"The sub-agent {child.name!r} has another spend limit than its parent"
            )
        handed_down = tuple(
            hook
            for hook in policy
            if hook not in child.hooks and not getattr(hook, "point", "").endswith("state_change")
        )
        limit = self.spend_limit or child.spend_limit
        return replace(child, spend_limit=limit, _inherited=handed_down)

    def _as_plan(self, policy: tuple[Hook, ...]) -> Plan:
        by_point: dict[Point, list[FunctionHook]] = {}
        for hook in policy:
            if isinstance(hook, FunctionHook):
                by_point.setdefault(hook.point, []).append(hook)
        output = None if self.output in (None, str) else OutputType(self.output)
        redactions = tuple(hook for hook in policy if isinstance(hook, Redaction))
        effects = {name: tool._traits.repeat is not None for name, tool in self._tools.items()}
        specs = tuple(blank_out_spec(redactions, tool.spec) for tool in self._tools.values())
        modes = verdicts_by_tool([hook for hook in policy if isinstance(hook, Mode)], effects)
        children = {name: child._plan for name, child in self._children.items()}
        hides = bool(redactions) or any(child.hides for child in children.values())
        routine = {
            name: traits.fingerprint
            for name, tool in self._tools.items()
            if (traits := tool._traits).plain
            and not (traits.alone or traits.approval or traits.max_calls or traits.cost)
            and traits.needs_approval is None
            and not traits.needs_clearance
            and not (tool._agent or name in modes or hides or "before_tool" in by_point)
        }
        given = self.instructions
        text, function = (given, None) if isinstance(given, str) else ("", given)
        enabled = {name: t._enabled for name, t in self._tools.items() if t._enabled is not None}
        is_tailored = function is not None or enabled
        return Plan(
            name=self.name,
            digest=self._digest(),
            budget=self.budget,
            instructions=text,
            tools={name: tool._traits for name, tool in self._tools.items()},
            specs=specs,
            fixed_tokens=estimate(text, msgspec.json.encode(specs).decode()),
            implementations=self._tools,
            hooks=by_point,
            approvers=tuple(self.approvers),
            spend_limit=self.spend_limit,
            marks=marks_of(self.budget),
            output=output,
            modes=modes,
            routine=routine,
            redactions=redactions,
            hides=hides,
            patterns=rescan.digest(redactions, children),
            loop_guard=self.loop_guard,
            models=tuple(
                Candidate(m, m.name, m.provider, m.price, m.retries, m.context_window, place)
                for place, m in enumerate(self._models)
            ),
            durable=self.durable,
            observe=self.observe,
            output_schema=blank_out_schema(redactions, output and output.schema),
            compact=self.compact,
            notices=self.notices,
            children=children,
            tailoring=Tailoring(function, {**enabled}) if is_tailored else None,
        )

    def _digest(self) -> str:
        """A function counts by its name, since its code has no stable form."""
        told = self.instructions
        text = told if isinstance(told, str) else getattr(told, "__qualname__", "function")
        tools = [
            (tool.spec, tool._traits.repeat, tool._traits.approval, child and child.digest)
            for name, tool in sorted(self._tools.items())
            for child in [self._children.get(name)]
        ]
        data = msgspec.json.encode([ascii(text), tools], order="sorted")
        return blake2b(data, digest_size=6).hexdigest()

    def _require_model(self) -> None:
        if self.model is _NO_MODEL:
            raise ValueError(
                f"Agent {self.name!r} has no model. Give it model=, or use only Runtime.call"
            )

    def _check_types(self) -> None:
        require_id("An agent's name", self.name)
        if not isinstance(self.model, Model):
            raise TypeError(
                f"model must be a Model, not {type(self.model).__name__}. Use an adapter, "
                "such as OpenAIChat(name) from checkrein_adapters.openai"
            )
        if not (isinstance(self.instructions, str) or callable(self.instructions)):
            kind_given = type(self.instructions).__name__
            raise TypeError(f"instructions must be a str or a function of ctx, not {kind_given}")
        for name, kind in ("loop_guard", LoopGuard), ("spend_limit", SpendLimit):
            if (value := getattr(self, name)) is not None:
                require_type(name, value, kind)
        if not all(map(callable, self.approvers)):
            raise TypeError("approvers must be rules, such as approvers.role('supervisor')")
        for hook in self.hooks:
            if isinstance(hook, re.Pattern):
                raise TypeError("A pattern is not a hook; write hooks.redact(pattern)")
            if not isinstance(hook, Mode | Redaction | FunctionHook):
                raise TypeError(f"{hook!r} is not a hook; mark it, as with @hooks.before_tool")

    def _check_consistency(self) -> None:
        self._check_budget(self.budget)
        if self.observe is not None:
            self._check_budget(self.observe)
        if self.spend_limit is not None:
            self._require_prices("a spend limit")
        for model in self._models:
            if model.context_window is not None:
                require_amount("context_window", model.context_window, whole=True, least=256)
        for name, child in self._children.items():
            ours, theirs = self.output or str, child.output or str
            if self._tools[name]._traits.handoff and ours != theirs:
                raise ValueError(
                    f"Agent {self.name!r} hands off to {child.name!r}, so their output types must "
                    f"match, but they are {ours!r} and {theirs!r}"
                )
        known: dict[str, object] = {}
        for tool in (tool for agent in self._tree() for tool in agent._tools.values()):
            identity = tool._agent or tool._identity
            is_counted = tool._traits.repeat or tool._traits.max_calls
            if is_counted and known.setdefault(tool.name, identity) != identity:
                raise ValueError(
                    f"Agent {self.name!r} and its sub-agents have two tools named {tool.name!r}. "
                    "Effects and max_calls are counted by name, so rename one with tool(name=...)"
                )
        named = {name for h in self.hooks if isinstance(h, Redaction) for name in h.restore_for}
        if unknown := named.difference(*(agent._tools for agent in self._tree())):
            raise ValueError(f"restore_for names no tool of this agent: {sorted(unknown)}")

    def _check_budget(self, budget: Budget) -> None:
        require_type("budget", budget, Budget)
        if budget.cost is not None:
            self._require_prices("a cost budget")

    def _require_prices(self, what: str) -> None:
        if (unpriced := self._unpriced()) is not None:
            raise ValueError(
                f"Agent {self.name!r} has {what}, but its model {unpriced!r} has no price. "
                "Give the model price=Price(input, output)"
            )

    def _unpriced(self) -> str | None:
        models = (model for agent in self._tree() for model in agent._models)
        return next((model.name for model in models if model.price is None), None)

    def _tree(self) -> "Iterator[Agent[Any]]":
        yield self
        for child in self._children.values():
            yield from child._tree()


def require_type(name: str, value: object, kind: type) -> None:
    if not isinstance(value, kind):
        wanted = f"{'an' if kind.__name__[0] in 'AEIOaeio' else 'a'} {kind.__name__}"
        raise TypeError(f"{name} must be {wanted}, not {type(value).__name__}")


def require_id(name: str, value: str) -> None:
    require_type(name, value, str)
    if not 0 < len(value) <= 200 or not value.isprintable():
        raise ValueError(f"{name} must be 1 to 200 printable characters, not {value[:200]!r}")


def stand_in(name: str) -> Agent:
    """Enough of an agent to end a paused run in a runtime that lacks the real one."""
    return Agent(name)


def _index(functions: Iterable[Callable[..., Any]]) -> dict[str, Tool[..., Any]]:
    tools: dict[str, Tool[..., Any]] = {}
    if callable(functions) and not isinstance(functions, Iterable):
        raise TypeError("tools takes a list; write tools=[...]")
    for function in functions:
        if isinstance(function, Agent):
            raise TypeError(f"To use the agent {function.name!r} as a tool, pass agent.as_tool()")
        tool = function if isinstance(function, Tool) else Tool(function)
        if tool._unbound:
            raise TypeError(f"Tool {tool.name!r} is a method; take it from an instance")
        if tool.name in tools:
            raise ValueError(f"Two tools are named {tool.name!r}; rename one with tool(name=...)")
        tools[tool.name] = tool
    return tools
