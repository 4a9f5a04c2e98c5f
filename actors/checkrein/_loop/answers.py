"""A reply with no calls is the answer. For `Agent(output=T)` it must first prove to be a `T`."""

import re
from contextlib import suppress
from itertools import islice

import msgspec

from checkrein._loop import arguments, ending, transcript, turns
from checkrein._loop.machine import Machine
from checkrein._loop.protocol import Parse, Parsed
from checkrein._loop.redaction import clean, clean_json
from checkrein._tools import slips
from checkrein._vocabulary import limits
from checkrein._vocabulary.reasons import StopReason

_FENCE = re.compile(r"(`{3,}|~{3,})(?: ?json[5c]?|[a-z]*)", re.I)
_THOUGHT_ENDS = re.compile(r"</(?:think|thinking|thought|reasoning)>|\[/THINK]|◁/think▷", re.I)
_THOUGHTS = 16


def given(m: Machine, text: str, detail: str) -> None:
    if m.plan.output_schema is None or m.state.told:
        return finish(m, text, detail)
    if (json := json_of(m, text)) is None:
        return _reject(
            m,
            f"it is not valid JSON of at most {limits.ARGUMENT_CHARS} characters "
            f"and {limits.ARGUMENT_DEPTH - 1} levels",
        )
    return m.send(Parse(m.job_id(), clean_json(m, json)))


def json_of(m: Machine, text: str) -> str | None:
    """The typed answer in a reply, with its harmless slips mended."""
    if m.plan.output_schema is None or (json := _json_in(text)) is None:
        return None
    if slips.suspected(json):
        value = msgspec.json.decode(json)
        if (better := slips.mended(value, m.plan.output_schema)) is not value:
            return msgspec.json.encode(better).decode()
    return json


def _json_in(text: str) -> str | None:
    """The whole reply, or all that follows its thinking, so never anything inside a thought.

    Only the end of a thought is looked for, since some chat templates write its start themselves.
    """
    for start in 0, *(tag.end() for tag in islice(_THOUGHT_ENDS.finditer(text), _THOUGHTS)):
        json = text[start:].strip()
        if (fence := _FENCE.match(json)) and json.endswith(fence[1]):
            json = json[fence.end() : -len(fence[1])]
        with suppress(ValueError, RecursionError):
            arguments.parse(f'{{"value":{json}}}')
            msgspec.json.decode(json)
            return json
    return None


def parsed(m: Machine, job: Parse, report: Parsed) -> None:
    if m.state.ending is not None:
        return None
    if report.problem is not None:
        return _reject(m, transcript.capped(clean(m, report.problem)))
    m.answer = report.value
    return finish(m, job.json, "")


def _reject(m: Machine, problem: str) -> None:
    feedback = f"Your answer was not accepted: {problem}. Answer again, with JSON only."
    turns.correct(m, f"the answer does not fit the output type: {problem}", feedback)


def finish(m: Machine, text: str, detail: str) -> None:
    """The run is complete, unless it has been told something since it asked the model."""
    state = m.state
    if not state.told or state.is_direct:  # which has no model to read it
        return ending.stop(m, StopReason.COMPLETED, detail, output=text)
    if state.turns == state.budget.turns:
        return ending.exhaust(m, "turns", text, " before the model read what it was told")
    state.slips, m.answer = 0, None
    return turns.begin(m)
