"""Checks of halts, for a store that has the method `halt`."""

import itertools
from typing import Any

import anyio
from msgspec.structs import replace

from checkrein._vocabulary.halts import Halt
from checkrein.stores import CancelRequest, Receipt, Store
from checkrein.testing._store_checks_aids import (
    ACCEPTED,
    HOST,
    create,
    effect,
    expect,
    has,
    lines,
    only_if,
    race,
    record,
    write,
)
from checkrein.testing._store_checks_news import SOON

_ODD = "\x00'?%s\ud800"


def _halt(halt_id: str = "halt", **rest: Any) -> Halt:
    return replace(Halt(halt_id, None, None, None, "sam", "why", 1 / 3), **rest)


async def a_halt_is_kept_until_it_is_lifted(store: Store) -> None:
    odd = Halt(_ODD, _ODD, _ODD, _ODD, _ODD, _ODD, 1_700_000_000.1234567)
    for halt in odd, _halt("b"), _halt("a"), _halt("a", reason="a repeat"):
        await store.halt(halt)
    expect(await store.halts(), [_halt("a"), _halt("b"), odd], "the halts in force")
    lifted = await race(lambda _: store.lift("a", by=_ODD, at=5.0))
    expect(lifted.count(True), 1, "of racing lifts, one finds the halt in force")
    expect(await store.lift("unknown", by="sam", at=5.0), False, "lifting an unknown halt")
    await create(store, record())
    await store.halt(_halt("a"))
    expect(await store.halts(), [_halt("b"), odd], "after a lifted halt is repeated")
    expect(await store.cancels(HOST), [], "the cancels that a repeated halt leaves")


async def a_halt_cancels_the_running_runs_that_it_stops(store: Store) -> None:
    kinds = itertools.product(("a", _ODD), (None, "o", _ODD))
    await create(store, *(record(f"{a}/{o}", agent=a, owner=o) for a, o in kinds))
    await create(store, paused := record("paused", status="paused", agent="a", owner="o"))
    await store.request_cancel(CancelRequest("a/None", "kim", "first", "nothing"))
    wanted = {CancelRequest("a/None", "kim", "first", "nothing")}
    for halt, stopped in [
        (_halt("1", tool="tool"), []),
        (_halt("2", agent="a", owner="o"), ["a/o"]),
        (_halt("3", owner=_ODD), [f"a/{_ODD}", f"{_ODD}/{_ODD}"]),
        (_halt("4", agent="a"), []),
        (_halt("5"), [f"{_ODD}/None", f"{_ODD}/o"]),
    ]:
        with store.news(HOST) as wait:
            await store.halt(halt)
            with anyio.move_on_after(SOON) as scope:
                if stopped:
                    await wait()
        expect(scope.cancelled_caught, False, "whether a host slept through a halt")
        wanted |= {CancelRequest(each, "sam", f"halt {halt.id}", "effects") for each in stopped}
        expect(set(await store.cancels(HOST)), wanted, f"the cancels after {halt}")
    kept = await store.load("paused")
    expect(kept and (kept.record, kept.cancel), (paused, None), "a paused run")


async def a_halt_refuses_the_intents_that_it_matches(store: Store) -> None:
    cases: list[tuple[dict[str, str], bool]] = [
        ({}, True),
        ({"agent": _ODD, "owner": _ODD, "tool": _ODD}, True),
        ({"agent": "helper"}, True),
        ({"agent": "other"}, False),
        ({"agent": _ODD, "owner": "other"}, False),
        ({"owner": _ODD, "tool": "other"}, False),
    ]
    for number, (filters, refuses) in enumerate(cases):
        await store.halt(halt := _halt(run_id := str(number), **filters))
        intent = effect(run_id, run_id, tool=_ODD)
        asked: dict[str, Any] = {"intent": intent, "sub_agents": ["middle", "helper"]}
        first = record(run_id, agent=_ODD, owner=_ODD)
        receipts = [await write(store, run_id, record=first, events=lines(0, 1), **asked)]
        receipts += [await write(store, run_id, **asked)] if refuses else []
        expect(set(receipts), {Receipt(True, halt=halt if refuses else None)}, f"under {halt}")
        expect(await store.effects(run_id), [] if refuses else [intent], f"the journal of {halt}")
        expect(await store.events(run_id), lines(0, 1), "the rest of the write")
        await store.lift(halt.id, by="sam", at=5.0)
        if refuses:
            expect(await write(store, run_id, **asked), ACCEPTED, "an intent after the lift")
        await write(store, run_id, record=replace(first, revision=2, status="ended"))


async def a_halt_lets_a_result_be_written(store: Store) -> None:
    await write(store, record=record(), intent=effect())
    await store.halt(_halt(tool="tool"))
    await write(store, results=[done := effect(status="applied", result="done")])
    expect(await store.effects("run"), [done], "the result of an effect that was in flight")


async def no_racing_intent_follows_a_halt(store: Store) -> None:
    async def intend_or_halt(number: int) -> None:
        if not number:
            await under_way.wait()
            await store.halt(_halt(tool="tool"))
            at_the_halt.extend(await store.effects("run"))
            return
        for turn in range(10):
            if turn == 3:
                under_way.set()
            await write(store, intent=effect(f"{number}/{turn}"))
            await anyio.sleep(0)

    at_the_halt: list[object] = []
    under_way = anyio.Event()
    await create(store, record())
    await race(intend_or_halt, 4)
    expect(await store.effects("run"), at_the_halt, "the journal, once the halt had returned")


async def erasure_lifts_no_halt(store: Store) -> None:
    await store.halt(halt := _halt(owner="ann"))
    await store.erase("ann", None, by="ann", at=150.0)
    expect(await store.halts(), [halt], "an erased owner's halts")


CHECKS = (
    *(
        only_if(check, lambda store: has(store, "halt"))
        for check in (
            a_halt_is_kept_until_it_is_lifted,
            a_halt_cancels_the_running_runs_that_it_stops,
            a_halt_refuses_the_intents_that_it_matches,
            a_halt_lets_a_result_be_written,
            no_racing_intent_follows_a_halt,
        )
    ),
    only_if(erasure_lifts_no_halt, lambda store: has(store, "halt", "erase")),
)
