"""`checkrein show`: one run, as the ledger has it."""

import json
from itertools import groupby

from checkrein import Effect, Store, events
from checkrein.stores import StoredRun
from checkrein_adapters._pauses import expiry
from checkrein_adapters.cli import _options as o
from checkrein_adapters.cli._halts import describe, halt_on
from checkrein_adapters.cli._operate import operate
from checkrein_adapters.cli._reading import decode_event, load, outcome_of
from checkrein_adapters.cli._screen import Screen
from checkrein_adapters.cli._text import visible
from checkrein_adapters.cli._timeline import Timeline
from checkrein_adapters.cli._times import moment


def show(run_id: o.RunId, as_json: o.AsJsonLines = False, store: o.StoreName = None) -> None:
    """Show what a run did, and who approved what."""

    async def work(store: Store, screen: Screen) -> int:
        stored = await load(store, run_id)
        trace = [decode_event(run_id, line) for line in await store.events(run_id)]
        if as_json:
            for event in trace:
                screen.output.write_json(event)
            return 0
        _heading(screen, stored, trace)
        timeline = Timeline(screen, stored=True)
        for event in trace:
            timeline.show(event)
        if (outcome := await outcome_of(store, run_id)) is not None:
            timeline.summarise(outcome)
            if outcome.pending and (halt := halt_on(await store.halts(), stored.record)):
                screen.field("Halted", describe(halt), "red")
            elif outcome.pending and (expires_at := expiry(stored.record, outcome)) is not None:
                screen.field("Expires", moment(expires_at))
            return 0
        screen.say()
        state = "its host was lost; see `checkrein recover`" if stored.orphaned else "it is running"
        screen.field("Outcome", f"none yet: {state}", "yellow")
        timeline.list_effects(
            [
                Effect(
                    entry.tool, entry.status, entry.call_id, json.loads(entry.arguments), entry.key
                )
                for entry in await store.effects(run_id)
            ]
        )
        return 0

    operate(store, work)


def _heading(screen: Screen, stored: StoredRun, trace: list[events.Event]) -> None:
    record = stored.record
    screen.field("Run", visible(record.run_id))
    screen.field("Started", moment(record.started_at))
    if record.owner is not None:
        screen.field("Owner", visible(record.owner))
    if trace and isinstance(began := trace[0], events.RunStarted):
        given = {"Requester": began.requester, "Reference": began.reference}
        for name, value in (given | {"Chat": began.conversation}).items():
            if value is not None:
                screen.field(name, visible(value))
    digests = filter(None, (getattr(event, "agent_digest", "") for event in trace))
    deploys = ", then ".join(digest for digest, _ in groupby(digests))
    screen.field("Agent", visible(f"{record.agent}, digest {deploys}" if deploys else record.agent))
    screen.say()
