"""The first look at a call, before any hook's: is it permitted, known and well formed?"""

from collections.abc import Callable

import msgspec

from checkrein._loop import arguments
from checkrein._loop.plan import Plan
from checkrein._loop.protocol import Assessment
from checkrein._loop.redaction import restore
from checkrein._loop.state import Vault
from checkrein._vocabulary.errors import describe
from checkrein._workers.business_keys import journal_key
from checkrein.hooks._verdicts import Deny


def assess(
    plan: Plan, owner: str | None, name: str, text: str, problem: str | None, vault: Vault | None
) -> Assessment:
    """This may run code of the user's, such as a type's own checks."""
    ask = None
    if name in plan.modes:
        if isinstance(verdict := plan.modes[name][1], Deny):
            return Assessment(name, text, veto=verdict)
        ask = verdict.reason
    if (traits := None if name in plan.disabled else plan.tools.get(name)) is None:
        declared = ", ".join(spec.name for spec in plan.specs)
        problem = f"there is no tool {name!r}. The tools are: {declared or 'none'}"
    if traits is None or problem is not None:
        return Assessment(name, text, problem=problem)
    try:
        real = text if vault is None or name in plan.children else restore(name, text, vault)
        fingerprint = traits.fingerprint(real)
    except Exception as error:
        return Assessment(name, text, problem=f"invalid arguments for {name}: {why(error)}")
    if traits.key is None:
        return Assessment(name, text, fingerprint, None, ask)
    key = traits.key(arguments.as_dict(real))
    if not isinstance(key, str) or not key:
        raise TypeError(f"a business key must be non-empty text, not {type(key).__name__}")
    digest = journal_key(name, key, per_owner=traits.key_scope == "owner", owner=owner)
    return Assessment(name, text, fingerprint, digest, ask)


def gate(
    assessment: Assessment, needs_approval: Callable[[str], object], vault: Vault | None
) -> Assessment:
    """Only `False` spares the call a person's decision."""
    reason = f"{assessment.tool} needs approval"
    try:
        if needs_approval(restore(assessment.tool, assessment.arguments, vault)) is False:
            return assessment
    except Exception as error:
        reason += f", since its approval function raised {describe(error)}"
    return msgspec.structs.replace(assessment, ask=reason)


def why(error: Exception) -> str:
    """A type's own checks may raise anything."""
    return str(error) if isinstance(error, msgspec.DecodeError | ValueError) else describe(error)
