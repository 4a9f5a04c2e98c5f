"""Hooks: your policy, at six points in a run. See docs/hooks.md."""

from checkrein.hooks._points import (
    Hook,
    StateChange,
    ToolResult,
    after_model,
    after_state_change,
    after_tool,
    before_model,
    before_state_change,
    before_tool,
    deny,
)
from checkrein.hooks._redaction import redact
from checkrein.hooks._verdicts import Ask, Deny, HandOver, Redact, Replace, Retry, Rewrite

__all__ = [
    "Ask",
    "Deny",
    "HandOver",
    "Hook",
    "Redact",
    "Replace",
    "Retry",
    "Rewrite",
    "StateChange",
    "ToolResult",
    "after_model",
    "after_state_change",
    "after_tool",
    "before_model",
    "before_state_change",
    "before_tool",
    "deny",
    "redact",
]
