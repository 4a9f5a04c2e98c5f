"""From a server's list and the user's settings to tools."""

import math
from collections.abc import Awaitable, Callable, Collection, Mapping
from typing import Any

import msgspec
from mcp import types
from mcp.shared.dispatcher import ProgressFnT

from checkrein import Context, NotApplied, Tool
from checkrein_adapters._http.settings import require_type
from checkrein_adapters.mcp import _limits as limits
from checkrein_adapters.mcp._line import Address, Failed, Unknown
from checkrein_adapters.mcp._results import came_after_the_work, content
from checkrein_adapters.mcp._schemas import portable_name, portable_schema, validator

Vet = Callable[[types.Tool | None], None]
Send = Callable[[str, dict[str, Any], Vet, float, ProgressFnT], Awaitable[types.CallToolResult]]

_RISK = (None, "safe", "allowed", "never")
_PATIENCE = 0.8
"""The share of its timeout that a call may wait to be sent. A timeout would count as unknown."""


class ToolError(Exception):
    """The model is shown this name."""


def make_tools(
    address: Address,
    send: Send,
    listed: Mapping[str, types.Tool],
    include: Collection[str] | None,
    exclude: Collection[str],
    prefix: str,
    each: Mapping[str, Mapping[str, Any]],
    shared: Mapping[str, Any],
) -> list[Tool[..., Any]]:
    require_type("prefix", prefix, str)
    require_type("each", each, Mapping)

    def known(label: str, names: Collection[str]) -> set[str]:
        if isinstance(names, str):
            raise TypeError(f"{label} must be a list of names, not one text")
        chosen = set(names)
        if unknown := sorted(chosen - listed.keys()):
            raise ValueError(
                f"{label} names {unknown}, which MCP server {address.name} does not have. "
                f"It has {list(listed)}"
            )
        return chosen

    known("each", each)
    wanted = known("include", listed if include is None else include) - known("exclude", exclude)
    tools: dict[str, Tool[..., Any]] = {}
    for name, offer in listed.items():
        if name not in wanted:
            continue
        own = each.get(name, {})
        require_type(f"each[{name!r}]", own, Mapping)
        try:
            tool = _make(address, send, offer, prefix, shared, own)
            if tool.name in tools:
                raise ValueError(f"another is named {tool.name!r} too; give one a name in each=")
        except (TypeError, ValueError) as error:
            kind = TypeError if isinstance(error, TypeError) else ValueError
            raise kind(f"Tool {name!r} of MCP server {address.name}: {error}") from None
        tools[tool.name] = tool
    return list(tools.values())


def _options(
    offer: types.Tool, shared: Mapping[str, Any], own: Mapping[str, Any]
) -> dict[str, Any]:
    """The tool's own settings outrank the shared ones, which outrank the server's hints."""
    hints = offer.annotations or types.ToolAnnotations()
    for_effects = ("repeat", "key", "verify")
    insists = any(own.get(option) is not None for option in for_effects)
    options = {"effect": not hints.read_only_hint, **shared}
    options["effect"] = own.get("effect", options["effect"] or insists)
    if not options["effect"]:
        return {name: value for name, value in options.items() if name not in for_effects} | {**own}
    options |= own
    if options.get("repeat") is None:
        hinted = "safe" if hints.idempotent_hint else "allowed"
        options["repeat"] = "never" if options.get("key") else hinted
    return options


def _make(
    address: Address,
    send: Send,
    offer: types.Tool,
    prefix: str,
    shared: Mapping[str, Any],
    own: Mapping[str, Any],
) -> Tool[..., Any]:
    options: dict[str, Any] = {
        "name": portable_name(prefix, offer.name),
        "description": offer.description or offer.title or "",
    } | _options(offer, shared, own)
    if options.get("isolation"):
        raise TypeError("isolation does not apply; the server is a process of its own")
    if len(msgspec.json.encode([offer.input_schema, options["description"]])) > limits.SCHEMA_BYTES:
        raise ValueError(f"it is described in over {limits.SCHEMA_BYTES} bytes; use exclude=")
    try:
        validate = validator(offer.input_schema)
    except ValueError as error:
        raise ValueError(f"its schema cannot be used ({error}); use exclude=") from None
    failed = NotApplied if options["effect"] else ToolError
    secrets = address.secrets

    async def function(arguments: dict[str, Any], ctx: Context[Any]) -> object:
        def vet(now: types.Tool | None) -> None:
            """Hooks and approvers judged the call by the tool as it was first listed."""
            if ctx.stopping or ctx.cancelled:
                raise Failed("the run stopped first")
            if now is None:
                raise Failed("it no longer has this tool")
            repeat = _options(now, shared, own).get("repeat")
            if _RISK.index(repeat) > _RISK.index(options.get("repeat")):
                raise Failed("it no longer marks this tool as read-only or idempotent")
            if now is not offer and now.input_schema != offer.input_schema:
                try:
                    validator(now.input_schema)(arguments)
                except ValueError as error:
                    raise Failed(f"it has changed this tool's parameters: {error}") from None

        async def on_progress(progress: float, total: float | None, message: str | None) -> None:
            amount = f"{progress:.10g}" + (f" of {total:.10g}" if total else "")
            ctx.progress(f"{secrets.scrub_error(message)} ({amount})" if message else amount)

        patience = (options.get("timeout") or math.inf) * _PATIENCE
        try:
            result = await send(offer.name, arguments, vet, patience, on_progress)
        except Failed as error:
            text = f"MCP server {address.name} did not run the call: {error}"
            raise failed(secrets.scrub_error(text)) from None
        except Unknown as error:
            text = f"MCP server {address.name} gave no result: {error}"
            raise ToolError(secrets.scrub_error(text)) from None
        if result.is_error:
            kind = ToolError if came_after_the_work(str(content(result, str))) else failed
            raise kind(content(result, secrets.scrub_error) or "the server gave no reason")
        return content(result, secrets.scrub_reply)

    schema = portable_schema(offer.input_schema)
    return Tool.from_schema(function, schema=schema, validate=validate, **options)
