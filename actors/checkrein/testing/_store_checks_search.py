"""Checks of search, which every store has."""

from typing import Any

import msgspec

from checkrein._vocabulary.budget import Budget
from checkrein.events import RunStarted
from checkrein.stores import Labels, Store, Write
from checkrein.testing._store_checks_aids import HOST, expect, lines, record


def _begin(
    run_id: str,
    prompt: str = "",
    reference: str | None = None,
    conversation: str | None = None,
    **rest: Any,
) -> Write:
    first = record(run_id, data=b"checkpoint", **rest)
    started = RunStarted(1, first.agent, prompt, None, Budget(), None, reference, conversation)
    events = [msgspec.json.encode(started), *lines(1, 2)]
    return Write(run_id, HOST, 1, first, 0, events, labels=Labels(None, reference, conversation))


async def _expect_found(store: Store, text: str, wanted: list[str], **filters: Any) -> None:
    found = [each.run_id for each in await store.search(text, **filters)]
    expect(found, wanted, f"a search for {text!r} with {filters}")


async def a_run_is_found_by_its_names_or_words(store: Store) -> None:
    await store.write(
        [
            _begin("3fa85f64aa", "Refund the\nGRÜSSE order of İpek", "T-17"),
            _begin("b", '100% "sure" a_b \\ \x00 ..', conversation="refund"),
            _begin("c", "About T-17 and 4417: 返金してください, cafe\u0301"),
            _begin("d", "T-18", "4417"),
            Write("no events", HOST, 1, record("no events")),
        ]
    )
    for text, wanted in {
        " T-17\n": ["3fa85f64aa"],
        "t-17": ["c"],
        "T-18": ["d"],
        "4417": ["d"],
        '"4417"': ["c"],
        "refund": ["b"],
        '"refund"': ["3fa85f64aa"],
        'about "and 4417"': ["c"],
        '"about and"': [],
        "3fa85f64": ["3fa85f64aa"],
        "3fa85f6": [],
        "no events": ["no events"],
        "ipek grüße REFUND": ["3fa85f64aa"],
        "refund parcel": [],
        "CAFÉ 返金": ["c"],
        "": ["no events", "d", "c", "b", "3fa85f64aa"],
        **{text: ["b"] for text in ("%", "_", '"', "\\", "\x00", "..")},
        **{text: [] for text in ("3fa85f%%", "3fa85f__", "'", "?", "\ud800")},
        **{text: [] for text in ("prompt", "number", "nthe")},
    }.items():
        await _expect_found(store, text, wanted)
    await _expect_found(store, "3fa85f64", ["3fa85f64aa"], words=False)
    await _expect_found(store, "order", [], words=False)
    expect(await store.search("T-18"), [record("d")], "a record that is found, without its data")


async def a_search_is_filtered_and_paged_as_a_list_is(store: Store) -> None:
    other: dict[str, Any] = {"status": "ended", "reason": "x", "agent": "b", "owner": "o"}
    other["started_at"] = 1 / 3
    writes = [
        _begin("shipment-a", "parcel", started_at=3.0),
        _begin("b", "Parcel", conversation="shipment", **other),
        _begin("c", "parcels", "shipment", **other),
        _begin("shipment-d", "parcel", "shipment", **other),
        _begin("e", "a parcel", "shipment", started_at=2.0),
        _begin("f", "a letter", **other),
    ]
    await store.write(writes)
    order = ["shipment-a", "e", "shipment-d", "c", "b"]
    for text in "shipment", "parcel":  # by name, and by a word
        await _expect_found(store, text, order)
        for name in "status", "reason", "agent", "owner":
            await _expect_found(store, text, order[2:], **{name: other[name]})
        await _expect_found(store, text, ["e"], since=2.0, until=3.0)
        await _expect_found(store, text, [], limit=0)
        for place, run in enumerate(await store.search(text), 1):
            before = run.started_at, run.run_id
            await _expect_found(store, text, order[place : place + 2], before=before, limit=2)


async def a_text_that_names_a_run_does_so_on_every_page(store: Store) -> None:
    named = _begin("b", reference="T-1")
    await store.write([_begin("c", "T-1"), named, _begin("a", "T-1", agent="other")])
    await _expect_found(store, "T-1", ["b"], limit=1)
    await _expect_found(store, "T-1", [], before=(100.0, "b"))
    await _expect_found(store, "T-1", ["a"], agent="other")


CHECKS = (
    a_run_is_found_by_its_names_or_words,
    a_search_is_filtered_and_paged_as_a_list_is,
    a_text_that_names_a_run_does_so_on_every_page,
)
