"""Host thousands of LLM agent runs in one process, each bounded, cancellable and traced."""

from importlib import import_module
from typing import TYPE_CHECKING

from checkrein import approvers, events, hooks
from checkrein._agent import Agent
from checkrein._outcome import Effect, Outcome, PendingCall, UnsettledEffect
from checkrein._tools.tool import Tool, tool
from checkrein._vocabulary.budget import Budget, LoopGuard, SpendLimit, Usage
from checkrein._vocabulary.context import Context
from checkrein._vocabulary.conversation import Document, Image, Message, ToolCall
from checkrein._vocabulary.decisions import Approve, Decline
from checkrein._vocabulary.errors import (
    ConversationBusy,
    NotApplied,
    NotResumable,
    NotRunning,
    Overloaded,
    RunExists,
    UnknownRun,
)
from checkrein._vocabulary.halts import Halt, Halted
from checkrein._vocabulary.quotas import Quota
from checkrein._vocabulary.reasons import StopReason
from checkrein._vocabulary.waiting import Answer, Wait
from checkrein.models import Model
from checkrein.stores import Store

if TYPE_CHECKING:
    from checkrein._api.handle import Run
    from checkrein._api.runtime import Runtime
    from checkrein._api.starting import StartOptions
else:

    def __getattr__(name: str) -> object:
        """The runtime loads on first use. A tool's own process, for one, never needs it."""
        if name not in ("Run", "Runtime", "StartOptions"):
            raise AttributeError(f"module 'checkrein' has no attribute {name!r}")
        return getattr(import_module("checkrein._api.runtime"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


__all__ = [
    "Agent",
    "Answer",
    "Approve",
    "Budget",
    "Context",
    "ConversationBusy",
    "Decline",
    "Document",
    "Effect",
    "Halt",
    "Halted",
    "Image",
    "LoopGuard",
    "Message",
    "Model",
    "NotApplied",
    "NotResumable",
    "NotRunning",
    "Outcome",
    "Overloaded",
    "PendingCall",
    "Quota",
    "Run",
    "RunExists",
    "Runtime",
    "SpendLimit",
    "StartOptions",
    "StopReason",
    "Store",
    "Tool",
    "ToolCall",
    "UnknownRun",
    "UnsettledEffect",
    "Usage",
    "Wait",
    "approvers",
    "events",
    "hooks",
    "tool",
]
