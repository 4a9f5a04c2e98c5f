"""The first look at a call, before any hook's: is it permitted, known and well formed?"""

from collections.abc import Callable
from hashlib import blake2b

import msgspec

from checkrein._loop import arguments
from checkrein._loop.protocol import Ruling, Vault
from checkrein._loop.redaction import restore
from checkrein._loop.state import Rules
from checkrein._vocabulary.errors import describe
from checkrein.hooks._verdicts import Deny


def rule(rules: Rules, name: str, text: str, problem: str | None, vault: Vault | None) -> Ruling:
    """This may run code of the user's, such as a type's own checks."""
    ask = None
    if name in rules.modes:
        if isinstance(verdict := rules.modes[name][1], Deny):
            return Ruling(name, text, veto=verdict)
        ask = verdict.reason
    if (traits := rules.tools.get(name)) is None:
        problem = f"there is no tool {name!r}. The tools are: {', '.join(rules.tools) or 'none'}"
    if traits is None or problem is not None:
        return Ruling(name, text, problem=problem)
    try:
        real = text if vault is None or name in rules.children else restore(name, text, vault)
        fingerprint = traits.fingerprint(real)
    except Exception as error:
        return Ruling(name, text, problem=f"invalid arguments for {name}: {why(error)}")
    if traits.key is None:
        return Ruling(name, text, fingerprint, None, ask)
    key = traits.key(arguments.as_dict(real))
    if not isinstance(key, str) or not key:
        raise TypeError(f"a business key must be non-empty text, not {type(key).__name__}")
    digest = blake2b(f"{name} {key}".encode(), digest_size=16).hexdigest()
    return Ruling(name, text, fingerprint, digest, ask)


def gate(ruling: Ruling, needs_approval: Callable[[str], object], vault: Vault | None) -> Ruling:
    """Only `False` spares the call a person's decision."""
    reason = f"{ruling.tool} needs approval"
    try:
        if needs_approval(restore(ruling.tool, ruling.arguments, vault)) is False:
            return ruling
    except Exception as error:
        reason += f", since its approval function raised {describe(error)}"
    return msgspec.structs.replace(ruling, ask=reason)


def why(error: Exception) -> str:
    """A type's own checks may raise anything."""
    return str(error) if isinstance(error, msgspec.DecodeError | ValueError) else describe(error)
