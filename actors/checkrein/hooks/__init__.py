"""Hooks: your policy, at six points in a run. See docs/hooks.md."""

from typing import TYPE_CHECKING

from checkrein.hooks._modes import allow, ask_before_effects, deny, read_only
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
)
from checkrein.hooks._redaction import redact
from checkrein.hooks._verdicts import Ask, Deny, HandOver, Redact, Replace, Retry, Rewrite, Verdict

if TYPE_CHECKING:
    from checkrein.hooks._patterns import EMAILS, PHONES, SECRETS
else:

    def __getattr__(name):
        """The ready patterns are slow to compile, so only those who use them pay for it."""
        if name not in ("EMAILS", "PHONES", "SECRETS"):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from checkrein.hooks import _patterns

        return getattr(_patterns, name)


__all__ = [
    "EMAILS",
    "PHONES",
    "SECRETS",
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
    "Verdict",
    "after_model",
    "after_state_change",
    "after_tool",
    "allow",
    "ask_before_effects",
    "before_model",
    "before_state_change",
    "before_tool",
    "deny",
    "read_only",
    "redact",
]
