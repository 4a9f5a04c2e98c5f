"""The effect journal, as one run sees it: intent first, then what became of it (G6)."""

from hashlib import blake2b

from msgspec.structs import replace

from checkrein._loop import arguments, budgets, ending, transcript, writes
from checkrein._loop.machine import Machine
from checkrein._loop.redaction import clean, unnumbered
from checkrein._loop.state import Applied, Call
from checkrein._outcome import Effect, EffectStatus
from checkrein._vocabulary.reasons import StopReason
from checkrein.stores import EffectRecord


def idempotency_key(m: Machine, call: Call) -> str:
    if key := call.known_as or call.business_key:
        return key
    each_is_new = m.plan.tools[call.tool].repeat == "allowed"
    name = f"{m.state.run_id} {call.id if each_is_new else call.fingerprint}"
    return blake2b(name.encode(), digest_size=16).hexdigest()


def is_applied(m: Machine, call: Call) -> bool:
    """Whether this run knows the call to be a `"never"` effect that is in the world."""
    return bool(m.state.applied) and idempotency_key(m, call) in m.state.applied


def is_in_doubt(effect: Effect) -> bool:
    """Whether it is a `"never"` effect, the one kind whose key has no spaces, of unknown fate."""
    return effect.status == "unknown" and " " not in effect.key


def refuse_repeat(m: Machine, call: Call) -> None:
    """A repeat gets the earlier result. One more, after the model has seen that, ends the run."""
    applied = m.state.applied[key := idempotency_key(m, call)]
    call.running = False
    budgets.refuse(m, call, f"this was already applied. Its result was: {applied.result}")
    if 0 < applied.told_in_turn < m.state.turns:
        detail = f"The model keeps asking for {call.tool}, which was already applied"
        ending.stop(m, StopReason.EFFECT_ALREADY_APPLIED, detail)
    m.state.applied[key] = replace(applied, told_in_turn=m.state.turns)


def intend(m: Machine, call: Call) -> None:
    writes.intend(m, _record(m, call, _journal_key(m, call), "unknown"))


def found(m: Machine, call: Call, earlier: EffectRecord) -> None:
    """The journal has this effect already, from another run with the same business key."""
    if earlier.status == "applied":
        result = clean(m, unnumbered(earlier.result)) or "not available to this run."
        m.state.applied[idempotency_key(m, call)] = Applied(result)
        refuse_repeat(m, call)
    else:
        who = f"Run {earlier.run_id}" if earlier.run_id else "Another run"
        detail = f"{who} began this {call.tool}, and its result is not known"
        budgets.refuse(m, call, detail)
        ending.stop(m, StopReason.EFFECT_UNKNOWN, detail)


def begun(m: Machine, call: Call) -> None:
    shown = arguments.as_dict(call.arguments)
    m.state.effects.append(Effect(call.tool, "unknown", call.id, shown, _journal_key(m, call)))


def withdraw(m: Machine, call: Call) -> None:
    """The tool never began, so its intent must not stand in anybody's way."""
    effects = m.state.effects
    if effects and effects[-1].key == _journal_key(m, call) and effects[-1].status == "unknown":
        effects.pop()
    writes.journal(m, _record(m, call, _journal_key(m, call), "failed"))


def mark(m: Machine, call: Call, status: EffectStatus, result: str = "") -> None:
    """Record what became of the effect. Effects run alone, so it is the latest."""
    state, result = m.state, transcript.capped(result)
    state.effects[-1] = replace(state.effects[-1], status=status)
    traits = m.plan.tools.get(call.tool)  # it may have gone while the call waited
    if status == "applied" and traits is not None and traits.repeat == "never":
        state.applied[idempotency_key(m, call)] = Applied(result)
    writes.journal(m, _record(m, call, state.effects[-1].key, status, result))


def _journal_key(m: Machine, call: Call) -> str:
    key = idempotency_key(m, call)
    return key if m.plan.tools[call.tool].repeat == "never" else f"{key} {call.id} {call.attempt}"


def _record(
    m: Machine, call: Call, key: str, status: EffectStatus, result: str = ""
) -> EffectRecord:
    shared = call.business_key is not None
    return EffectRecord(
        key, m.state.run_id, call.id, call.tool, call.arguments, status, result, shared
    )
