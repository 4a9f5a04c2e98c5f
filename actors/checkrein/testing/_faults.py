"""`check_faults`: every fault at every step of a user's run, and a report of what broke."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Struct

from checkrein._loop.scanning import at_once
from checkrein._vocabulary.budget import require_amount
from checkrein._vocabulary.conversation import checking_history
from checkrein._vocabulary.reasons import StopReason
from checkrein.stores import Write
from checkrein.testing._faults_probes import Fault
from checkrein.testing._faults_trial import Played, Setup, play

_TRIALS_SHOWN = 5
_HANGS = 3


async def check_faults(setup: Setup, *, seconds: float = 10) -> str:
    """Play a run undisturbed, then with a cancel and with a crash at each of its steps, and with a
    timeout at the end of each tool call.

    Raises `AssertionError`, with the report, if an effect is repeated, a secret leaks, a history is
    left unpaired or a run does not end. Otherwise returns the report.

    Args:
        setup: Called for each trial to give a `Trial` in a fresh world. It may be sync or async,
            or a context manager of either kind.
        seconds: How long a host may take before its run counts as never ending.
    """
    __tracebackhide__ = True
    if not callable(setup):
        raise TypeError("setup must be a function that gives a new Trial each time")
    require_amount("seconds", seconds)
    calm = await play(setup, None, seconds)
    known, leaks = list(_flaws(calm, {})), _leaks(calm)
    found = {flaw: [f"no fault{_culprits(flaw, calm, None)}"] for flaw in known}
    trials, hangs = [], 0
    for fault in [] if calm.stuck else _faults(calm):
        trials.append(played := await play(setup, fault, seconds))
        for flaw in _flaws(played, leaks):
            if flaw not in known:
                found.setdefault(flaw, []).append(f"{fault}{_culprits(flaw, played, calm)}")
        if (hangs := hangs + bool(played.stuck)) == _HANGS:
            break
    if not found:
        _require_substance(calm)
    report = _report(trials, found)
    if found:
        raise AssertionError(report)
    return report


def _faults(calm: Played) -> Iterator[Fault]:
    for step in calm.bench.steps:
        yield Fault("cancel", step)
        yield Fault("crash", step)
        if step.ends_tool:
            yield Fault("timeout", step)


def _require_substance(calm: Played) -> None:
    """A run that does nothing would pass every trial."""
    last = calm.outcomes[-1]
    if last.reason in (StopReason.CRASHED, StopReason.MODEL_FAILED):
        raise AssertionError(f"With no fault at all, the run ended {last.reason}: {last.detail}")
    if calm.trial._effects is not None and not calm.effects:
        results = [message.content for message in last.messages if message.failed]
        raise AssertionError(
            f"With no fault at all, `effects` listed nothing, so no repeat could show. The run "
            f"ended {last.reason}" + (f", and a call failed: {results[0]}" if results else "")
        )


def _flaws(played: Played, usual_leaks: dict[str, list[str]]) -> Iterator[str]:
    effects = played.effects
    for index, effect in enumerate(effects):
        if effects[:index].count(effect) == 1:
            yield f"Repeated effect: {effect!r}"
    for secret, places in _leaks(played).items():
        if reached := [place for place in places if place not in usual_leaks.get(secret, ())]:
            yield f"Leaked secret: {secret!r} reached {', '.join(reached)}"
    histories = [request.messages for request in played.bench.requests]
    histories += [outcome.messages for outcome in played.outcomes if not outcome.pending]
    try:
        for messages in histories:
            at_once(checking_history(messages))
    except ValueError:
        yield "Unpaired history: a tool call and its result do not match up"
    if played.stuck:
        yield f"Never ended: {played.stuck}"


def _leaks(played: Played) -> dict[str, list[str]]:
    if not played.trial._secrets:
        return {}
    places = {
        "the model": played.bench.requests,
        "the trace": [outcome.trace for outcome in played.outcomes],
        "the store": played.bench.writes,
        "the outcome": [msgspec.structs.replace(outcome, trace=[]) for outcome in played.outcomes],
        "the logs": played.logs,
    }
    texts = {place: _text(value) for place, value in places.items()}
    return {
        secret: [place for place, text in texts.items() if _holds(text, secret)]
        for secret in played.trial._secrets
    }


def _culprits(flaw: str, played: Played, calm: Played | None) -> str:
    if not flaw.startswith("Repeated"):
        return ""
    usual = calm.bench.ran if calm else Counter(played.bench.ran.keys())
    again = sorted(played.bench.ran - usual, key=lambda code: not code.startswith("tool"))
    return f"; ran again: {', '.join(again)}" if again else ""


def _text(value: object) -> str:
    """Each string and whole number in a value, and in the JSON that a store is given."""
    found, unread = set[str](), [value]
    while unread:
        item = unread.pop()
        if isinstance(item, (str, int)):
            found.add(str(item))
        elif isinstance(item, (list, tuple)):
            unread += item
        elif isinstance(item, dict):
            unread += item.keys()
            unread += _without_vault(item).values()
        elif isinstance(item, Write):
            stored = [item.record.data, *item.events] if item.record else item.events
            parts = (item.parts or {}).items()
            texts = [data for name, data in parts if data and not name.startswith("file/")]
            unread += [item.intent, item.results, *map(msgspec.json.decode, [*stored, *texts])]
        elif isinstance(item, Struct):
            unread += msgspec.structs.astuple(item)
    return "\0".join(found)


def _without_vault(fields: dict[str, Any]) -> dict[str, Any]:
    """`restore_for` keeps real values in a checkpoint on purpose, and in a sub-agent's too."""
    if "nonce" in fields and "budget" in fields:
        inner = msgspec.json.decode(fields.get("checkpoint") or "null")
        return {**fields, "vault": None, "checkpoint": inner}
    return fields


def _holds(text: str, secret: str) -> bool:
    """As it is, or escaped by JSON or `repr`."""
    forms = secret, msgspec.json.encode(secret).decode()[1:-1], repr(secret)[1:-1]
    return any(form in text for form in forms)


def _ending(played: Played) -> str:
    if played.stuck:
        return "never ended"
    return played.outcomes[-1].reason if played.outcomes else "never started"


def _report(trials: list[Played], found: dict[str, list[str]]) -> str:
    struck = sum(played.bench.struck for played in trials)
    lines = [f"{len(found) or 'No'} flaw{'s' * (len(found) != 1)} in {struck} trials with a fault."]
    for flaw, causes in found.items():
        lines += ["", flaw, *(f"  with {cause}" for cause in causes[:_TRIALS_SHOWN])]
        if len(causes) > _TRIALS_SHOWN:
            lines.append(f"  and in {len(causes) - _TRIALS_SHOWN} more trials")
    if missed := [played.bench.fault for played in trials if not played.bench.struck]:
        lines += ["", f"The run varies: {len(missed)} faults never struck, such as {missed[0]}."]
    endings = Counter(map(_ending, trials))
    if endings:
        lines += ["", "Endings: " + ", ".join(f"{n} {why}" for why, n in endings.most_common())]
    return "\n".join(lines)
