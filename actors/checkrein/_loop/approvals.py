"""Asking a person about a call, and what their answer covers (G5)."""

from hashlib import blake2b

from msgspec.structs import replace

from checkrein import events
from checkrein._loop import arguments, transcript, waits
from checkrein._loop.machine import Machine
from checkrein._loop.protocol import Assessment
from checkrein._loop.redaction import clean, clean_result
from checkrein._loop.state import Call, Preview, Question


def ask(m: Machine, call: Call, reason: str, preview: Preview | None = None) -> None:
    """Without a new `preview`, that of an earlier question stands, unless the tool has none."""
    tool = m.plan.implementations.get(call.tool)
    if preview is not None:
        preview = replace(preview, text=transcript.capped(clean_result(m, preview.text, False)))
    elif (tool is None or tool._preview) and (earlier := waits.question_of(call)):
        preview = earlier.preview
    call.questions += 1
    question = call.id if call.questions == 1 else f"{call.id}_v{call.questions}"
    traits = m.plan.tools.get(call.tool)
    defaults = {path: _digest(text) for path, text in traits.defaults().items()} if traits else {}
    waits.ask(call, Question(question, reason, defaults, preview))
    shown, text = arguments.as_dict(call.arguments), preview.text if preview else None
    m.state.trace.append(events.ApprovalRequested(m.now, question, call.tool, shown, reason, text))


def what_changed(m: Machine, call: Call, question: Question, assessment: Assessment) -> str | None:
    """Why the call as it would run now is not the one that the person was asked about."""
    approved = call.wanted_arguments
    if not (assessment.tool == call.tool and arguments.same(approved, assessment.arguments)):
        return "The call was changed by a hook after it was approved"
    given, today = arguments.as_dict(approved), m.plan.tools[call.tool].defaults()
    used = {path: text for path, text in today.items() if path not in given}
    if question.defaults is not None:
        changed = [path for path in used if question.defaults.get(path) != _digest(used[path])]
    else:  # the fingerprint includes the defaults, but says nothing of an edit's
        is_known = arguments.same(approved, call.arguments)
        changed = [] if is_known and assessment.fingerprint == call.fingerprint else list(used)
    if not changed:
        return None
    values = ", ".join(f"{path}={used[path]}" for path in changed)
    return clean(m, f"The tool's defaults may have changed. It would now run with {values}")


def _digest(text: str) -> str:
    return blake2b(text.encode(), digest_size=8).hexdigest()
