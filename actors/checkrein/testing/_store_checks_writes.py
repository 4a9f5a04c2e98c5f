"""Checks of records, events and the effect journal."""

from typing import Any

from checkrein.stores import CancelRequest, Receipt, RunRecord, Store, StoredRun, Write
from checkrein.testing._store_checks_aids import (
    ACCEPTED,
    HOST,
    RACERS,
    REFUSED,
    create,
    effect,
    everything,
    expect,
    lines,
    race,
    record,
    write,
)


async def _expect_refusal(store: Store, rule: str, **fields: Any) -> None:
    """The write also carries what would be accepted on its own, and none of that may be kept."""
    before = await everything(store)
    riders: dict[str, Any] = {"events": lines(0, 3), "results": [effect(status="applied")]}
    expect(await write(store, **riders | fields), REFUSED, rule)
    expect(await everything(store), before, f"{rule}, and changes nothing")


async def an_empty_store_has_nothing(store: Store) -> None:
    expect(await everything(store), (None, [], []), "an unknown run")
    expect(await store.write([]), [], "no writes")
    found = await store.runs(), await store.expiring(9), await store.orphans("", 9)
    expect(found, ([], [], []), "the lists of an empty store")
    expect(await store.cancels(HOST), [], "the cancels of an empty store")


async def a_record_is_kept_exactly(store: Store) -> None:
    times = 1798194389.1234567, 0.1 + 0.2
    first = RunRecord("run", 0, "paused", "a", "", *times, "why", 1e18 / 3, bytes(range(256)) * 999)
    await create(store, first)
    expect(await store.load("run"), StoredRun(first, HOST, 1, 0), "a new run")
    expect(await store.runs(), [first], "a listed record")
    second = record(revision=2**40, status="ended")
    expect(await write(store, record=second), ACCEPTED, "a revision may skip ahead")
    expect(await store.load("run"), StoredRun(second, HOST, 1, 0), "a record replaces every field")


async def any_text_is_kept(store: Store) -> None:
    texts = [
        "",
        "a\x00b",
        "\x01",
        "\x010",
        "'; -- ? %s $1 \\ \"",
        "é\n😀",
        "\ud7ff\u0101",
        "\udc80",
    ]
    for text in texts:
        run_id, kept = f"run{text}", record(f"run{text}", agent=text, owner=text, reason=text)
        intent = effect(text, run_id, call_id=text, tool=text, arguments=text, result=text)
        await write(store, run_id, host=text, record=kept, intent=intent)
        expect(await store.effects(run_id), [intent], "text in a journal entry")
        again = await write(store, run_id, host=text, intent=intent)
        expect(again, Receipt(True, None, intent), "text in a key")
        cancel = CancelRequest(run_id, text, text, "batch")
        await store.request_cancel(cancel)
        expect(await store.cancels(text), [cancel], "text in a cancel")
        expect(await store.load(run_id), StoredRun(kept, text, 1, 0, True, cancel), "text in a run")
        expect(await store.runs(agent=text, reason=text), [kept], "text in a filter")


async def only_a_first_record_creates_a_run(store: Store) -> None:
    await _expect_refusal(store, "a write to an unknown run is refused")
    await _expect_refusal(store, "a new run with token 2 is refused", token=2, record=record())
    await _expect_refusal(store, "a new run with a gap is refused", record=record(), first_event=1)
    paused = record(status="paused")
    await _expect_refusal(store, "a paused intent is refused", record=paused, intent=effect())
    await write(store, record=record(), events=lines(0, 2), intent=effect())
    wanted = StoredRun(record(), HOST, 1, 2, orphaned=True), lines(0, 2), [effect()]
    expect(await everything(store), wanted, "a first write can have events and an intent")


async def only_the_holder_writes(store: Store) -> None:
    await write(store, record=record(), intent=effect())
    rest = {"record": record(revision=2), "intent": effect("other")}
    await _expect_refusal(store, "another host is refused", host="other", **rest)
    await _expect_refusal(store, "a later token is refused", token=2, **rest)
    await _expect_refusal(store, "an earlier token is refused", token=0, **rest)


async def revisions_only_rise(store: Store) -> None:
    await write(store, record=record(revision=5), intent=effect())
    for revision in 5, 4:
        stale = record(revision=revision, data=b"stale")
        await _expect_refusal(store, "a revision that is not above is refused", record=stale)


async def an_ended_run_stays_over(store: Store) -> None:
    await write(store, record=record(), intent=effect())
    for revision, over in enumerate(["ended", "expired", "ended"], 2):
        receipt = await write(store, record=record(revision=revision, status=over))
        expect(receipt, ACCEPTED, "an ending can be replaced by an ending")
        for status in "running", "paused":
            revived = record(revision=9, status=status)
            await _expect_refusal(store, f"{status} after {over} is refused", record=revived)
    late = effect(status="applied")
    await write(store, events=lines(0, 1), results=[late])
    expect(await store.events("run"), lines(0, 1), "an ended run takes events")
    expect(await store.effects("run"), [late], "an ended run takes results")


async def events_have_no_gap_or_duplicate(store: Store) -> None:
    await write(store, record=record(), events=lines(0, 2), intent=effect())
    await _expect_refusal(store, "a gap is refused", first_event=3, record=record(revision=2))
    for first, events in (2, lines(2, 4)), (3, [b"{}", *lines(4, 6)]), (0, [b"{}"]), (99, []):
        receipt = await write(store, first_event=first, events=events)
        expect(receipt, ACCEPTED, "events that leave no gap")
    for first in range(8):
        expect(await store.events("run", first), lines(first, 6), f"events from {first}")
    stored = await store.load("run")
    expect(stored and stored.events, 6, "the count of events")


async def writes_apply_in_order_on_their_own_merits(store: Store) -> None:
    applied = effect(status="applied")
    receipts = await store.write(
        [
            Write("run", HOST, 1, events=lines(0, 1)),
            Write("run", HOST, 1, record(), 0, lines(0, 1)),
            Write("run", "other", 1, record(revision=2)),
            Write("run", HOST, 1, None, 1, lines(1, 2), effect()),
            Write("run", HOST, 1, results=[applied]),
            Write("run", HOST, 1, intent=effect(call_id="again")),
            Write("run", HOST, 1, record(revision=2, status="ended"), 1, lines(1, 3)),
            Write("run", HOST, 1, record(revision=3)),
        ]
    )
    wanted = [REFUSED, ACCEPTED, REFUSED, ACCEPTED, ACCEPTED, Receipt(True, None, applied)]
    expect(receipts, [*wanted, ACCEPTED, REFUSED], "each write sees those before it")
    ended = StoredRun(record(revision=2, status="ended"), HOST, 1, 3)
    expect(await everything(store), (ended, lines(0, 3), [applied]), "the result of a batch")


async def a_large_batch_is_kept(store: Store) -> None:
    records = [record(f"run{number:04}") for number in range(2500)]
    await create(store, *records)
    expect(await store.runs(limit=9999), records[::-1], "every run of a large batch")


async def an_intent_needs_a_running_run(store: Store) -> None:
    await create(store, record())
    receipt = await write(store, record=record(revision=2, status="paused"), intent=effect())
    expect(receipt, ACCEPTED, "an intent is judged by the stored record")
    rest = {"intent": effect("other"), "record": record(revision=3)}
    await _expect_refusal(store, "an intent of a paused run is refused", **rest)
    await write(store, record=record(revision=3, status="ended"))
    await _expect_refusal(store, "an intent of an ended run is refused", intent=effect("other"))


async def only_a_failed_effect_is_intended_again(store: Store) -> None:
    await create(store, record(), record("other"))
    key = "".join(str(number**3) for number in range(2000))
    second = effect(key, "other", shared=True)
    expect(await write(store, intent=effect(key, shared=True)), ACCEPTED, "a first intent")
    for status in "unknown", "applied":
        first = effect(key, status=status, result=status, shared=True)
        await write(store, results=[first])
        receipt = await write(store, "other", intent=second, events=lines(0, 1))
        expect(receipt, Receipt(True, None, first), f"an {status} entry blocks its key")
        expect(await store.effects("other"), [], "a blocked intent is not written")
        expect(await store.events("other"), lines(0, 1), "the rest of its write is")
    await write(store, results=[effect(key, status="failed")])
    expect(await write(store, "other", intent=second), ACCEPTED, "a failed entry frees its key")
    found = await store.effects("run"), await store.effects("other")
    expect(found, ([], [second]), "the new intent replaces the failed entry")


async def a_twin_stops_an_intent_unless_it_is_another_owners(store: Store) -> None:
    """A store need not honour twins. It then serves no tool with `key_scope="owner"`."""
    await create(store, record(owner="ann"), record("same", owner="ann"), record("other"))
    first = effect(shared=True)
    if not (await write(store, intent=first, twin="unused")).twin_checked:
        return
    written, second = Receipt(True, twin_checked=True), effect("second", "same", shared=True)
    receipt = await write(store, "same", intent=second, twin="key")
    expect(receipt, Receipt(True, None, first, True), "an entry under the twin stops an intent")
    expect(await store.effects("same"), [], "an intent that its twin stops is not written")
    receipt = await write(store, "other", intent=effect("third", "other"), twin="key")
    expect(receipt, written, "another owner's entry under the twin stops nothing")
    await write(store, results=[effect(status="failed")])
    receipt = await write(store, "same", intent=second, twin="key")
    expect(receipt, written, "a failed entry under the twin stops nothing")


async def a_result_needs_its_own_intent(store: Store) -> None:
    await write(store, record=record(), intent=effect())
    others: list[dict[str, Any]] = [{"key": "other"}, {"run_id": "other"}, {"call_id": "other"}]
    strays = [effect(status="applied", **fields) for fields in others]
    expect(await write(store, results=strays), ACCEPTED, "a stray result is ignored")
    expect(await store.effects("run"), [effect()], "a stray result changes nothing")
    await write(store, results=[effect(status="applied", result="ok", tool="x", arguments="[]")])
    wanted = [effect(status="applied", result="ok")]
    expect(await store.effects("run"), wanted, "a result sets only the status and result")


async def effects_are_in_the_order_of_their_intents(store: Store) -> None:
    await create(store, record())
    await store.write([Write("run", HOST, 1, intent=effect(key)) for key in "cadb"])
    await write(store, results=[effect("c", status="applied"), effect("a", status="failed")])
    await write(store, intent=effect("a", call_id="again"))
    expect([entry.key for entry in await store.effects("run")], [*"cdba"], "the order of effects")


async def one_racing_creator_wins(store: Store) -> None:
    receipts = await race(lambda n: write(store, host=f"host{n}", record=record(revision=n + 1)))
    expect(receipts.count(ACCEPTED), 1, "creations of one run that are accepted")
    stored = await store.load("run")
    expect(stored and stored.host, f"host{receipts.index(ACCEPTED)}", "the holder")


async def one_racing_revision_wins(store: Store) -> None:
    await create(store, record())
    records = [record(revision=2, data=b"%d" % number) for number in range(RACERS)]
    receipts = await race(lambda n: write(store, record=records[n]))
    expect(receipts.count(ACCEPTED), 1, "writes of one revision that are accepted")
    expect(await store.runs(), [records[receipts.index(ACCEPTED)]], "the winner's record")


async def one_racing_intent_wins(store: Store) -> None:
    await create(store, *(record(f"run{number}") for number in range(RACERS)))
    intents = [effect("key", f"run{number}", shared=True) for number in range(RACERS)]
    receipts = await race(lambda n: write(store, f"run{n}", intent=intents[n]))
    expect(receipts.count(ACCEPTED), 1, "intents for one key that are written")
    blocked = Receipt(True, None, intents[receipts.index(ACCEPTED)])
    expect(receipts.count(blocked), RACERS - 1, "the others are shown the winner's entry")


async def racing_events_are_kept_once(store: Store) -> None:
    await create(store, record())
    await race(lambda n: write(store, events=lines(0, n + 1)))
    expect(await store.events("run"), lines(0, RACERS), "overlapping events")


async def a_closed_store_can_be_used_again(store: Store) -> None:
    await store.aclose()
    await write(store, record=record(), events=lines(0, 1), intent=effect())
    before = await everything(store)
    await store.aclose()
    await store.aclose()
    expect(await everything(store), before, "what was written before closing")

    async def write_or_close(number: int) -> None:
        await (store.aclose() if number % 2 else create(store, record(f"run{number}")))

    await race(write_or_close)
    expect(len(await store.runs()), 1 + RACERS // 2, "runs written while another user closes")


CHECKS = (
    an_empty_store_has_nothing,
    a_record_is_kept_exactly,
    any_text_is_kept,
    only_a_first_record_creates_a_run,
    only_the_holder_writes,
    revisions_only_rise,
    an_ended_run_stays_over,
    events_have_no_gap_or_duplicate,
    writes_apply_in_order_on_their_own_merits,
    a_large_batch_is_kept,
    an_intent_needs_a_running_run,
    only_a_failed_effect_is_intended_again,
    a_twin_stops_an_intent_unless_it_is_another_owners,
    a_result_needs_its_own_intent,
    effects_are_in_the_order_of_their_intents,
    one_racing_creator_wins,
    one_racing_revision_wins,
    one_racing_intent_wins,
    racing_events_are_kept_once,
    a_closed_store_can_be_used_again,
)
