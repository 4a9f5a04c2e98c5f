"""`tool`: a function, its description and the rules for running it."""

import copy
import inspect
import re
from collections.abc import Awaitable, Callable
from functools import cache, partial
from types import MethodType
from typing import Any, Generic, Literal, ParamSpec, TypedDict, TypeVar, Unpack, overload

from msgspec import Struct

from checkrein._tools.defaults import defaults_of
from checkrein._tools.docstrings import read_docstring
from checkrein._tools.processes import require_portable
from checkrein._tools.signature import GivenSchema, Signature, is_async, origin, underlying
from checkrein._tools.slips import mended_call
from checkrein._vocabulary.budget import require_amount
from checkrein._vocabulary.context import Context
from checkrein._vocabulary.conversation import ToolCall
from checkrein._vocabulary.quotas import Quota
from checkrein.models import ToolSpec

P = ParamSpec("P")
R = TypeVar("R", covariant=True)
Repeat = Literal["never", "allowed", "safe"]
KeyScope = Literal["store", "owner"]
Enabled = Callable[[Context[Any]], bool | Awaitable[bool]]
Verify = Callable[[ToolCall, Context[Any]], bool | Awaitable[bool | None] | None]
Preview = Callable[[ToolCall, Context[Any]], str | Awaitable[str]]
NeedsApproval = bool | Callable[[dict[str, Any]], bool]

TOOL_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
_INSTEAD = {
    str: "To name a tool, write @tool(name=...)",
    dict: "For a JSON Schema, use Tool.from_schema",
    list: "Unpack it, as in tools=[*some, *others]",
}


class Traits(Struct, frozen=True):
    """All that the loop knows about a tool."""

    fingerprint: Callable[[str], str]
    """Validates arguments, and hashes them."""
    key: Callable[[dict[str, Any]], str] | None
    plain: bool
    """Neither of those runs any code of the user's."""
    repeat: Repeat | None = None
    """`None` for a tool that is not an effect."""
    approval: bool = False
    """Each call needs it."""
    polling: bool = False
    timeout: float | None = None
    retries: int | None = None
    cost: float = 0
    verifiable: bool = False
    wants_context: bool = False
    max_calls: int | None = None
    alone: bool = False
    """It is an effect, or a sub-agent that has one."""
    needs_approval: Callable[[str], object] | None = None
    """Decides for one call, given its arguments."""
    defaults: Callable[[], dict[str, str]] = dict
    """See `defaults_of`."""
    mend: Callable[[dict[str, Any]], dict[str, Any]] = dict
    """The arguments without a model's slips. Only if it finds one does it call `fingerprint`."""
    key_scope: KeyScope = "store"
    handoff: bool = False
    """It is a sub-agent that takes the conversation over."""
    needs_clearance: bool = False
    """It has a quota or a preview; see _loop/clearance.py."""


class _Rules(TypedDict, total=False):
    effect: bool
    repeat: Repeat | None
    key: Callable[[dict[str, Any]], str] | None
    key_scope: KeyScope
    verify: Verify | None
    enabled: Enabled | None
    approval: NeedsApproval
    polling: bool
    timeout: float | None
    retries: int | None
    cost: float
    max_calls: int | None
    concurrency: int | None
    quota: Quota | None
    preview: Preview | None


class _Options(_Rules, total=False):
    name: str | None
    isolation: Literal["process"] | None


class Tool(Generic[P, R]):
    """What `tool` returns. Calling it calls the function directly, with no controls."""

    def __init__(
        self,
        function: Callable[P, R],
        *,
        name: str | None = None,
        effect: bool = False,
        repeat: Repeat | None = None,
        key: Callable[[dict[str, Any]], str] | None = None,
        verify: Verify | None = None,
        approval: NeedsApproval = False,
        polling: bool = False,
        timeout: float | None = None,
        retries: int | None = None,
        cost: float = 0,
        max_calls: int | None = None,
        concurrency: int | None = None,
        isolation: Literal["process"] | None = None,
        key_scope: KeyScope = "store",
        enabled: Enabled | None = None,
        quota: Quota | None = None,
        preview: Preview | None = None,
        _schema: GivenSchema | None = None,
    ) -> None:
        if isinstance(function, Tool):
            raise TypeError(f"{function.name!r} is a tool already; wrap the plain function")
        if not callable(function):
            advice = _INSTEAD.get(type(function), "Pass the function itself")
            raise TypeError(f"A tool must be callable, not {function!r}. {advice}")
        target = underlying(function)
        name = name if name is not None else getattr(target, "__name__", type(target).__name__)
        if not TOOL_NAME.fullmatch(name):
            raise ValueError(f"Tool name {name!r} must match {TOOL_NAME.pattern}; pass name=")
        if isinstance(target, Tool):
            raise TypeError(f"Wrapping the tool {name!r} would drop its rules; wrap its function")
        if inspect.isgeneratorfunction(target) or inspect.isasyncgenfunction(target):
            raise TypeError(f"Tool {name!r} is a generator; return a list instead of yielding")
        _check_effect(name, effect, repeat, key, verify)
        _check_key_scope(name, key, key_scope)
        if enabled is not None and not callable(enabled):
            raise TypeError(f"enabled of tool {name!r} must be a function of ctx, not {enabled!r}")
        _check_controls(name, quota, preview)
        for label, amount in ("timeout", timeout), ("retries", retries), ("cost", cost):
            if amount is not None:
                require_amount(f"{label} of tool {name!r}", amount, whole=label == "retries")
        for label, amount in ("max_calls", max_calls), ("concurrency", concurrency):
            if amount is not None:
                require_amount(f"{label} of tool {name!r}", amount, whole=True, least=1)
        if callable(approval) and is_async(approval):
            raise TypeError(f"approval of tool {name!r} must not be async; use a before_tool hook")
        if isolation not in (None, "process"):
            raise ValueError(f"isolation of tool {name!r} must be 'process' or None")

        self.__doc__ = _docstring(target)
        description, about = read_docstring(self.__doc__)
        self._function: Callable[..., Any] = function
        self._identity: object = function
        self._origin = origin(function), concurrency
        self._concurrency = concurrency
        self._is_async = is_async(function)
        self._unbound = _schema is None and _is_unbound_method(function)
        self._signature = _schema or Signature(name, function, about, skip_self=self._unbound)
        self._isolated = isolation == "process"
        self._agent: Any = None
        """The agent behind `Agent.as_tool`."""
        self._verify, self._enabled = verify, enabled
        self._quota, self._preview = quota, preview
        plain = self._signature.is_plain and key is None
        fingerprint = self._signature.fingerprint
        self._traits = Traits(
            partial(fingerprint, careful=True) if effect and not plain else fingerprint,
            key,
            plain,
            (repeat or "never") if effect else None,
            bool(approval) and not callable(approval),
            polling,
            timeout,
            retries,
            cost,
            verify is not None,
            self._signature.context is not None,
            max_calls,
            effect,
            partial(_ask, approval, self._signature) if callable(approval) else None,
            cache(partial(defaults_of, function, self._signature.schema)),
            partial(mended_call, self._signature.schema, self._signature.fingerprint),
            key_scope,
            needs_clearance=quota is not None or preview is not None,
        )
        self.name: str = name
        self.spec = ToolSpec(name, description, self._signature.schema)
        if self._isolated:
            require_portable(name, function)

    @staticmethod
    def from_schema(
        function: Callable[[dict[str, Any], Context[Any]], object],
        *,
        name: str,
        description: str,
        schema: dict[str, Any],
        validate: Callable[[dict[str, Any]], object],
        **options: Unpack[_Rules],
    ) -> "Tool[..., Any]":
        """A tool whose parameters are known only as a JSON Schema, with the options of `tool`.

        `function(arguments, ctx)` makes the call. `validate(arguments)` raises `ValueError` for
        arguments that the schema forbids; it runs on the event loop, before any hook.
        """
        if not (isinstance(description, str) and isinstance(schema, dict) and callable(validate)):
            raise TypeError(f"Tool {name!r} needs a description, a dict as schema, and validate")
        made = Tool(function, name=name, _schema=GivenSchema(name, schema, validate), **options)
        made.spec = ToolSpec(name, description, made.spec.parameters)
        return made

    @property
    def effect(self) -> bool:
        """Whether it changes the world: by itself or, for a sub-agent, through its tools."""
        return self._traits.alone

    @property
    def repeat(self) -> Repeat | None:
        """For an effect, its `repeat`. For any other tool, and for a sub-agent, `None`."""
        return self._traits.repeat

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        result: R = self._function(*args, **kwargs)
        return result

    def __get__(self, instance: object, owner: type | None = None) -> "Tool[..., R]":
        if instance is None or not self._unbound:
            return self
        bound = copy.copy(self)
        bound._function, bound._unbound = MethodType(self._function, instance), False
        bound._identity = bound._function
        return bound

    def __repr__(self) -> str:
        return f"<Tool {self.name}>"


@overload
def tool(function: Callable[P, R], /, **options: Unpack[_Options]) -> Tool[P, R]: ...
@overload
def tool(**options: Unpack[_Options]) -> Callable[[Callable[P, R]], Tool[P, R]]: ...
def tool(function: Any = None, /, **options: Unpack[_Options]) -> Any:
    """Make a tool from a function, method, partial or callable object.

    Args:
        name: What the model calls it. By default, the function's name.
        effect: It changes the world. It runs alone, and is journalled and listed in the outcome.
        repeat: For effects. "never" (the default) applies the same arguments at most once;
            "allowed" makes each request a new effect; "safe" may also retry an unknown result.
        key: For "never" effects. Maps the arguments to a business key that holds across runs.
        key_scope: Where that key holds: in the whole "store" (the default), or for one "owner".
        verify: For effects. `verify(call, ctx)` finds out whether an unknown one was applied.
        enabled: `enabled(ctx)`, sync or async, is asked at the start of each stretch. If false,
            the tool is neither declared nor callable.
        approval: A person must approve each call, or those for which `approval(arguments)`
            gives anything but `False`.
        preview: `preview(call, ctx)`, sync or async, tells the approver what the call would do.
            If it says something else just before the call, they are asked again.
        quota: A cap on what the calls of all of one owner's runs add up to.
        polling: The loop guard ignores it.
        timeout: Seconds for one call.
        retries: Outranks `Budget.tool_retries`.
        cost: Charged to `Budget.cost` for each call.
        max_calls: Calls to it that one run may make. Further ones are refused.
        concurrency: Calls to it that may be under way at once in a runtime. Further ones wait.
        isolation: "process" runs each call in a process of its own, which can be killed.
    """
    return partial(Tool, **options) if function is None else Tool(function, **options)


def _ask(
    approval: Callable[[dict[str, Any]], bool], signature: Signature | GivenSchema, arguments: str
) -> object:
    return approval(signature.with_defaults(arguments))


def _check_effect(name: str, effect: bool, repeat: object, key: object, verify: object) -> None:
    if repeat not in (None, "never", "allowed", "safe"):
        raise ValueError(f"repeat of tool {name!r} must be 'never', 'allowed' or 'safe'")
    for label, value in ("repeat", repeat), ("key", key), ("verify", verify):
        if value is not None and not effect:
            raise ValueError(f"Tool {name!r} sets {label}, which needs effect=True")
        if value is not None and label != "repeat" and not callable(value):
            raise TypeError(f"{label} of tool {name!r} must be a function")
    if key is not None and repeat not in (None, "never"):
        raise ValueError(f"Tool {name!r} sets key, which needs repeat='never'")


def _check_key_scope(name: str, key: object, scope: object) -> None:
    if scope not in ("store", "owner"):
        raise ValueError(f"key_scope of tool {name!r} must be 'store' or 'owner', not {scope!r}")
    if scope == "owner" and key is None:
        raise ValueError(f"Tool {name!r} sets key_scope, which needs key=")


def _check_controls(name: str, quota: Quota | None, preview: object) -> None:
    if not (quota is None or isinstance(quota, Quota)):
        raise TypeError(f"quota of tool {name!r} must be a Quota, not {type(quota).__name__}")
    if quota is not None and any(map(is_async, filter(None, (quota.amount, quota.per)))):
        raise TypeError(f"The functions in the quota of tool {name!r} must not be async")
    if not (preview is None or callable(preview)):
        raise TypeError(f"preview of tool {name!r} must be a function of the call and ctx")


def _docstring(target: Any) -> str:
    if inspect.isroutine(target) or inspect.isclass(target):
        return inspect.getdoc(target) or ""
    return inspect.cleandoc(type(target).__call__.__doc__ or type(target).__doc__ or "")


def _is_unbound_method(function: Callable[..., Any]) -> bool:
    return inspect.isfunction(function) and [*inspect.signature(function).parameters][:1] == [
        "self"
    ]
