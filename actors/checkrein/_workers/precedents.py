"""Knowing a call again after a deploy, when its tool's signature, and so its fingerprint, differ.

The earlier call is read as today's tool would read it. If that tool no longer accepts it, the two
calls are compared value by value, and a doubt counts as a repeat (G6).
"""

from collections.abc import Iterable
from typing import Any

from msgspec.structs import replace

from checkrein._loop import arguments
from checkrein._loop.protocol import Assessment, Past
from checkrein._loop.redaction import restore
from checkrein._loop.state import Vault
from checkrein._outcome import Effect
from checkrein._tools.tool import Traits
from checkrein._vocabulary.conversation import ToolCall


def recognise(
    assessment: Assessment, traits: Traits, past: Past, vault: Vault | None
) -> Assessment:
    def is_same(earlier: Effect | ToolCall) -> bool:
        if earlier.tool != assessment.tool:
            return False
        try:
            real = restore(assessment.tool, arguments.as_text(earlier.arguments), vault)
            return traits.fingerprint(real) == assessment.fingerprint
        except Exception:
            return _is_alike(earlier.arguments, assessment.arguments, traits.defaults())

    known_as = None
    if traits.repeat in ("never", "safe"):
        known_as = _key(filter(is_same, past.effects), traits, assessment)
    return replace(assessment, known_as=known_as, declined=any(map(is_same, past.declined)))


def _key(tries: Iterable[Effect], traits: Traits, assessment: Assessment) -> str | None:
    """The entry that stands in a repeat's way, or else the idempotency key of earlier tries."""
    key = None
    for effect in tries:
        if traits.repeat == "never" and effect.status != "failed":
            return effect.key
        key = key or effect.key.partition(" ")[0]
    return None if assessment.business_key else key


def _is_alike(earlier: dict[str, Any], text: str, defaults: dict[str, str]) -> bool:
    """Parameters may have been added, removed, renamed or retyped."""
    old, new = _spelled(earlier), _spelled(arguments.as_dict(text))
    filled = {name: value.strip('"') for name, value in defaults.items()} | new
    if any(filled[name] != value for name, value in old.items() if name in filled):
        return False
    gone = {value for name, value in old.items() if name not in filled}
    added = {value for name, value in new.items() if name not in old}
    return gone <= added or added <= gone


def _spelled(values: dict[str, Any]) -> dict[str, str]:
    """`1042`, `1042.0` and `"1042"` are one order."""
    return {
        name: arguments.as_text(value).strip('"').removesuffix(".0")
        for name, value in values.items()
    }
