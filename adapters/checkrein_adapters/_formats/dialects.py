"""What one model's server demands of a conversation, beyond the rules of its format.

A gateway hides the host, so the first guess goes by the model's name. A rejection corrects it.
"""

import re
from collections.abc import Iterator
from itertools import count
from typing import Literal

from msgspec import Struct

_MISTRAL = re.compile(r"(mis|mix|minis|magis|devs|codes|pix|vox)tral")
_KIMI = re.compile(r"kimi|moonshot")
_CLOSED = re.compile(r"claude|gemini|gpt|(^|/)o\d")
"""These models are served by their makers' rules, not by a chat template."""
_ANY_ORDER = re.compile(rf"{_CLOSED.pattern}|{_KIMI.pattern}|deepseek")

_PLAIN_ID = r"[A-Za-z0-9_-]{1,40}"
_KIMI_ID = re.compile(r"functions\.[A-Za-z0-9_.-]{1,64}:[0-9]{1,9}")
_USABLE_ID = {
    "plain": re.compile(_PLAIN_ID),
    "plain or kimi": re.compile(f"{_PLAIN_ID}|{_KIMI_ID.pattern}"),
    "kimi": re.compile(rf"{_KIMI_ID.pattern}|[A-Za-z0-9_-]{{1,64}}:[0-9]{{1,9}}"),
    "nine": re.compile(r"[A-Za-z0-9]{9}"),
}

_BAD_ORDER = re.compile(r"roles must alternate|role .?user.? after role .?tool", re.IGNORECASE)
_BAD_ID = re.compile(
    r"(call|calls\W\d+\W?|tool_?use)[ ._]?ids?\b.{0,120}(length|pattern|alphanumeric|too long)",
    re.IGNORECASE,
)
_REASONING = r"\breasoning(_content|_details)?\b"
_UNWANTED = r"(unsupported|not (permitted|allowed|supported)|unknown|unrecognized|unexpected)"
_BAD_REASONING = re.compile(
    rf"^(?=.*\bmessages\W+\d).*({_REASONING}.{{0,40}}{_UNWANTED}|{_UNWANTED}.{{0,40}}{_REASONING})",
    re.IGNORECASE,
)


class Dialect(Struct, frozen=True):
    ids: Literal["plain", "plain or kimi", "kimi", "nine"]
    """The call ids that it takes. Nine letters and digits suit every server."""
    alternates: bool
    """A user message may not follow a tool result. Chat templates that check the order of roles
    skip calls and results, so they would see two user messages in a row."""
    echo_reasoning: bool

    @classmethod
    def guess(cls, model: str, results_have_a_role: bool, echo_reasoning: bool) -> "Dialect":
        name = model.lower()
        if _MISTRAL.search(name):
            return cls("nine", True, echo_reasoning)
        alternates = results_have_a_role and not _ANY_ORDER.search(name)
        if _KIMI.search(name):
            return cls("kimi", alternates, echo_reasoning)
        return cls("plain" if _CLOSED.search(name) else "plain or kimi", alternates, echo_reasoning)

    def after(self, rejection: str) -> "Dialect":
        """The dialect of a server that gave this reason for rejecting a request."""
        return Dialect(
            "nine" if _BAD_ID.search(rejection) else self.ids,
            self.alternates or bool(_BAD_ORDER.search(rejection)),
            self.echo_reasoning and not _BAD_REASONING.search(rejection),
        )

    def ids_for(self, tool: str, theirs: str, ours: str, number: int) -> Iterator[str]:
        """Ids for the `number`th call of a conversation, best first and without end.

        Kimi reads the tool's name from the id, and imitates the ids that it is shown.
        """
        usable = _USABLE_ID[self.ids].fullmatch
        if usable(theirs):
            yield theirs
        if self.ids == "kimi" or (usable(theirs) and _KIMI_ID.fullmatch(theirs)):
            yield from (f"functions.{tool}:{each}" for each in count(number))
        if usable(ours):
            yield ours
        yield from (f"call{each:05}" for each in count(number + 1))
