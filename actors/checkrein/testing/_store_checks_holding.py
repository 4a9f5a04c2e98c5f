"""Checks of claims, leases and cancels."""

import anyio
from msgspec.structs import replace

from checkrein.stores import CancelRequest, Receipt, Store, StoredRun
from checkrein.testing._store_checks_aids import (
    ACCEPTED,
    HOST,
    RACERS,
    REFUSED,
    create,
    effect,
    expect,
    lines,
    race,
    record,
    write,
)

_LONG, _SHORT = 3600.0, 0.05
_CANCEL = CancelRequest("run", "somebody", "why", "effects")


async def _let_lapse(store: Store, host: str) -> None:
    await store.renew(host, _SHORT)
    await anyio.sleep(2 * _SHORT)


async def a_paused_run_is_claimed_once(store: Store) -> None:
    paused = record(revision=3, status="paused", reason="why", expires_at=300.0, data=b"state")
    await write(store, record=paused, events=lines(0, 2))
    await store.renew(HOST, _LONG)
    await store.renew("next", _LONG)
    for run_id, revision in ("unknown", 3), ("run", 2), ("run", 4):
        expect(await store.claim(run_id, revision, "next"), None, "a claim of something else")
    expect(await store.claim("run", 3, "next"), 2, "a claim gives the next token")
    claimed = replace(paused, revision=4, status="running", reason=None)
    expect(await store.load("run"), StoredRun(claimed, "next", 2, 2), "a claimed run")
    for revision in 3, 4:
        expect(await store.claim("run", revision, "third"), None, "a claim of a held run")
    await write(store, host="next", token=2, record=record(revision=5, status="paused"))
    expect(await store.claim("run", 5, "next"), 3, "each claim gives a new token")


async def an_ended_run_is_not_claimed(store: Store) -> None:
    for status in "ended", "expired":
        await create(store, record(status, status=status))
        expect(await store.claim(status, 1, "next"), None, f"a claim of an {status} run")


async def a_claim_fences_the_last_holder(store: Store) -> None:
    await create(store, record())
    await store.claim("run", 1, HOST)
    expect(await write(store, intent=effect()), REFUSED, "an old token of the same host")
    await store.claim("run", 2, "next")
    await store.renew(HOST, _LONG)
    for token in 1, 2, 3:
        receipt = await write(store, token=token, record=record(revision=9))
        expect(receipt, REFUSED, "a host that has lost the run")
    receipt = await write(store, host="next", token=3, record=record(revision=4))
    expect(receipt, ACCEPTED, "the new holder")


async def a_lease_holds_until_it_lapses(store: Store) -> None:
    async def expect_orphaned(wanted: bool, rule: str) -> None:
        stored = await store.load("run")
        expect(stored and stored.orphaned, wanted, f"orphaned {rule}")
        expect(await store.orphans("", 9), ["run"] * wanted, f"the orphans {rule}")

    await create(store, record())
    await expect_orphaned(True, "before any lease")
    expect(await store.renew(HOST, _LONG), False, "a first lease was not valid before")
    expect(await store.renew("other", 0), False, "giving up no lease")
    await expect_orphaned(False, "under a lease")
    expect(await store.claim("run", 1, "next"), None, "a claim under a lease")
    expect(await store.renew(HOST, 0), True, "giving up a valid lease")
    await expect_orphaned(True, "once the lease is given up")
    expect(await store.renew(HOST, _LONG), False, "a lease after one was given up")
    expect(await store.renew(HOST, _LONG), True, "renewing a valid lease")
    await _let_lapse(store, HOST)
    await expect_orphaned(True, "once the lease has lapsed")
    expect(await store.renew(HOST, _LONG), False, "renewing a lapsed lease")
    await expect_orphaned(False, "under a new lease")
    await _let_lapse(store, HOST)
    expect(await store.claim("run", 1, "next"), 2, "a claim once the lease has lapsed")


async def one_racing_claim_wins(store: Store) -> None:
    await create(store, record("paused", status="paused"), record("orphaned"))
    run_ids = ["paused", "orphaned"] * RACERS
    tokens = await race(lambda n: store.claim(run_ids[n], 1, f"host{n}"), len(run_ids))
    winners = [(run_ids[n], f"host{n}") for n, token in enumerate(tokens) if token is not None]
    expect(sorted(run_id for run_id, _ in winners), ["orphaned", "paused"], "claims that succeed")
    for run_id, host in winners:
        stored = await store.load(run_id)
        expect(stored and (stored.host, stored.token), (host, 2), "the winner holds the run")


async def no_claim_succeeds_after_a_renewal(store: Store) -> None:
    async def contest(number: int) -> None:
        name = f"name{number}"
        await create(store, record(name), host=name)

        async def side(which: int) -> int | None:
            if which == number % 2:
                return await store.claim(name, 1, "next")
            await store.renew(name, _LONG)
            stored = await store.load(name)
            return stored.token if stored else None

        results = await race(side, 2)
        claimed, seen = results[number % 2], results[1 - number % 2]
        expect(seen, claimed or 1, "the token that a host sees after renewing")

    for number in range(2 * RACERS):
        await contest(number)


async def a_claim_or_the_holders_write_wins(store: Store) -> None:
    async def contest(number: int) -> None:
        run_id = f"run{number}"
        await create(store, record(run_id))

        async def side(which: int) -> bool:
            if which == number % 2:
                return await store.claim(run_id, 1, "next") is not None
            return (await write(store, run_id, record=record(run_id, 2, "ended"))).accepted

        expect(sum(await race(side, 2)), 1, "winners of a claim against an ending")

    for number in range(RACERS):
        await contest(number)


async def only_a_running_run_takes_a_cancel(store: Store) -> None:
    await create(store, *(record(name, status=name) for name in ("paused", "ended", "expired")))
    for run_id in "unknown", "paused", "ended", "expired":
        found = await store.request_cancel(replace(_CANCEL, run_id=run_id))
        expect(found, False, f"a cancel of a run that is {run_id}")
        stored = await store.load(run_id)
        expect(stored and stored.cancel, None, "a refused cancel is not kept")


async def a_cancel_reaches_the_holder(store: Store) -> None:
    await create(store, record(), record("bystander"))
    later = CancelRequest("run", "another", "", "nothing")
    for request in _CANCEL, later:
        expect(await store.request_cancel(request), True, "a cancel of a running run")
        expect(await store.cancels(HOST), [request], "the holder's cancels")
    expect(await store.cancels("other"), [], "another host's cancels")
    expect(await write(store, host="other"), REFUSED, "a refused write is told nothing")
    receipt = await write(store, record=record(revision=2, status="paused"))
    expect(receipt, Receipt(True, later), "an accepted write is told of the cancel")
    expect(await store.cancels(HOST), [], "the cancels of a paused run")
    await store.claim("run", 2, "next")
    stored = await store.load("run")
    expect(stored and stored.cancel, later, "a claim keeps the cancel")
    found = await store.cancels(HOST), await store.cancels("next")
    expect(found, ([], [later]), "the cancel follows the run")
    await write(store, host="next", token=2, record=record(revision=4, status="ended"))
    expect(await store.cancels("next"), [], "the cancels of an ended run")


async def a_cancel_keeps_out_intents(store: Store) -> None:
    await write(store, record=record(), intent=effect())
    await store.request_cancel(_CANCEL)
    applied = effect(status="applied")
    receipt = await write(store, intent=effect("next"), results=[applied], events=lines(0, 1))
    expect(receipt, Receipt(True, _CANCEL), "an intent after a cancel")
    expect(await store.effects("run"), [applied], "the result is written and the intent is not")
    expect(await store.events("run"), lines(0, 1), "events after a cancel")


CHECKS = (
    a_paused_run_is_claimed_once,
    an_ended_run_is_not_claimed,
    a_claim_fences_the_last_holder,
    a_lease_holds_until_it_lapses,
    one_racing_claim_wins,
    no_claim_succeeds_after_a_renewal,
    a_claim_or_the_holders_write_wins,
    only_a_running_run_takes_a_cancel,
    a_cancel_reaches_the_holder,
    a_cancel_keeps_out_intents,
)
