"""What differs by run: its instructions, asked for once, and its tools, asked for each stretch."""

import msgspec
from msgspec.structs import replace

from checkrein import events
from checkrein._loop import budgets, transcript, writes
from checkrein._loop.machine import Machine
from checkrein._loop.plan import Plan, Tailoring
from checkrein._loop.protocol import Replanned, Tailor, Tailored
from checkrein._loop.redaction import clean
from checkrein.models import ToolSpec

_REMEMBERED_TOOLSETS = 32


def ask(m: Machine, tailoring: Tailoring) -> None:
    lacks_text = tailoring.instructions is not None and not m.state.instructed
    m.send(Tailor(m.job_id(), lacks_text, budgets.remaining(m.state)))


def adopt(m: Machine, report: Tailored) -> None:
    """Make the answers the stretch's plan, before any call is vetted or any model asked."""
    state, plan, disabled = m.state, m.plan, report.disabled
    if report.instructions is not None:
        m.instructions = state.instructions = clean(m, report.instructions)
        state.instructed = True
        state.trace.append(events.Instructed(m.now, m.instructions))
        writes.note_change(m)
    specs, tokens = _declared(plan, disabled)
    m.plan = replace(
        plan,
        instructions=m.instructions,
        specs=specs,
        fixed_tokens=tokens + transcript.estimate(m.instructions),
        routine={name: each for name, each in plan.routine.items() if name not in disabled},
        disabled=disabled,
    )
    added = m.plan.fixed_tokens - plan.fixed_tokens
    state.context_tokens = max(state.context_tokens + added - state.tailored_tokens, 1)
    state.tailored_tokens = added
    m.commands.append(Replanned())


def _declared(plan: Plan, disabled: frozenset[str]) -> tuple[tuple[ToolSpec, ...], int]:
    assert plan.tailoring is not None
    known = plan.tailoring.declared
    if (found := known.get(disabled)) is None:
        if len(known) >= _REMEMBERED_TOOLSETS:
            known.clear()
        specs = tuple(spec for spec in plan.specs if spec.name not in disabled)
        found = known[disabled] = specs, transcript.estimate(msgspec.json.encode(specs).decode())
    return found
