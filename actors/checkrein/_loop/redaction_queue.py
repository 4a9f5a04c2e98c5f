"""Where a run that redacts keeps its messages while their text is cleaned, a slice at a time.

A short text is cleaned on the spot. A stop never waits: what is not clean by then is withheld.
"""

from collections.abc import Callable

from checkrein._loop import ahead, ending
from checkrein._loop import protocol as p
from checkrein._loop.machine import Machine, Queued, RedactionQueue, Scans
from checkrein._loop.moves import IN_STORE
from checkrein._loop.scanning import Work, at_once
from checkrein._vocabulary import limits

Apply = Callable[[p.RunMessage], None]
"""Takes the step for a message that is ready."""


def hear(
    m: Machine, queue: RedactionQueue, message: p.RunMessage, step: Callable[..., list[p.Command]]
) -> list[p.Command]:
    commands: list[p.Command] = []

    def apply(ready: p.RunMessage) -> None:
        commands.extend(step(ready))

    is_first = not (queue.has_opened or queue.given)
    if isinstance(message, p.NextSlice):
        queue.awaits_slice, queue.spent = False, 0
    elif not is_first and _is_urgent(m, message):
        _cut_in(m, queue, message, apply)
    elif is_first or type(message) in (p.Tell, p.Cancel):
        queue.given.append(Queued(message, Scans()))
    else:
        queue.rest.append(Queued(message, Scans()))
    allowance: float = limits.HURRIED_CHARS
    while line := queue.given or queue.rest:
        if line is queue.rest and _is_unwanted(m, line[0].message):
            allowance = _hurry(m, queue, line[0], allowance, apply)
        elif queue.awaits_slice:
            break
        elif _advance(m, queue, line[0]):
            _pass(m, queue, line[0], apply)
        else:
            queue.awaits_slice = True
            return [*commands, p.WantSlice()]
        del line[0]
    return commands


def unread_tells(m: Machine) -> int:
    queued = m.queue.given if m.queue else ()
    return len(m.state.told) + sum(type(each.message) is p.Tell for each in queued)


def _is_urgent(m: Machine, message: p.RunMessage) -> bool:
    """A run that a shutdown leaves in the store must have all of its text."""
    if isinstance(message, p.Cancel):
        return not (message.shutdown and m.store_is_shared)
    return isinstance(message, p.Deadline | p.Lost)


def _is_unwanted(m: Machine, message: p.RunMessage) -> bool:
    """Whether the run is ending, and need not wait for this message's text."""
    if m.deadline != "on_time":
        return True
    if m.state.ending is None or m.is_leaving or ending.is_pausing(m):
        return False
    job = m.jobs.get(getattr(message, "job", 0))
    return job is None or not ending.job_may_finish(m, job)


def _cut_in(m: Machine, queue: RedactionQueue, stop: p.RunMessage, apply: Apply) -> None:
    given, queue.given, had_opened = queue.given, [], queue.has_opened
    is_shut_down = any(getattr(each.message, "shutdown", False) for each in given)
    has_ended = had_opened and not ending.is_open(m)
    if is_shut_down and not has_ended and (m.plan.durable or m.writes.checkpoint in IN_STORE):
        given.insert(0, Queued(p.Lost(), Scans()))  # the store keeps the run as it was
    allowance: float = limits.HURRIED_CHARS
    for each in given:
        allowance = _hurry(m, queue, each, allowance, apply)
    _hurry(m, queue, Queued(stop, Scans()), limits.HURRIED_CHARS, apply)
    if not had_opened and ending.is_pausing(m):  # it cannot go on without what was withheld
        apply(p.Cancel("", "its time ran out while its text was being redacted"))


def _advance(m: Machine, queue: RedactionQueue, queued: Queued) -> bool:
    """Work until the slice is used up, and say whether the message is ready."""
    m.scans = queued.scans
    queued.work = queued.work or _work(m, queue, queued)
    for cost in queued.work:
        queue.spent += cost
        if queue.spent >= limits.SLICE_CHARS:
            return False
    return True


def _hurry(
    m: Machine, queue: RedactionQueue, queued: Queued, allowance: float, apply: Apply
) -> float:
    m.scans, queued.scans.allowance = queued.scans, allowance
    at_once(_work(m, queue, queued))
    _pass(m, queue, queued, apply)
    return queued.scans.allowance


def _work(m: Machine, queue: RedactionQueue, queued: Queued) -> Work[None]:
    try:
        yield from (ahead.of if queue.has_opened else ahead.opening_of)(m, queued.message)
    except Exception as error:
        queued.message = p.Fault(error)


def _pass(m: Machine, queue: RedactionQueue, queued: Queued, apply: Apply) -> None:
    queue.has_opened = True
    apply(queued.message)
    m.scans = None
