"""Checks of messages for a run's host, and of waiting for news."""

import anyio

from checkrein.stores import CancelRequest, Store, TellRequest
from checkrein.testing._store_checks_aids import HOST, create, expect, lines, race, record, write

SOON = 3
"""Below the longest wait without news of the stores here, so that a lost wake-up shows."""


async def messages_reach_their_holder_in_order(store: Store) -> None:
    await create(store, record(), record("paused", status="paused"))
    for run_id, token in ("unknown", 1), ("paused", 1), ("run", 2):
        left = await store.request_tell(TellRequest("refused", run_id, token, "text"))
        expect(left, False, f"a message for {run_id} with token {token}")
    requests = [TellRequest(key, "run", 1, f"{key}\x00'?%s\ud800") for key in "cab"]
    for request in requests:
        expect(await store.request_tell(request), True, "a message for a running run")
    expect(await store.tells(HOST), requests, "the holder's messages")
    await store.claim("run", 1, "next")
    expect(await store.tells("next"), [], "the messages of a later holder")
    await store.answer_tell("a", "heard")
    expect(await store.tells(HOST), [requests[0], requests[2]], "the unanswered messages")


async def one_racing_answer_wins(store: Store) -> None:
    await create(store, record())
    expect(await store.answer_tell("key", "early"), None, "the answer to no message")
    await store.request_tell(TellRequest("key", "run", 1, "text"))
    expect(await store.answer_tell("key"), None, "an answer that was not given")
    answers = set(await race(lambda number: store.answer_tell("key", str(number))))
    expect((len(answers), None in answers), (1, False), "how many answers stand, and if none does")
    expect({await store.answer_tell("key")}, answers, "the answer, read later")


async def news_before_a_wait_is_not_lost(store: Store) -> None:
    for what, subject, change in [
        ("a new run", "run", lambda: write(store, record=record())),
        ("events", "run", lambda: write(store, events=lines(0, 1))),
        ("a cancel", HOST, lambda: store.request_cancel(CancelRequest("run", "", "", "effects"))),
        ("a message", HOST, lambda: store.request_tell(TellRequest("key", "run", 1, "text"))),
        ("an answer", "key", lambda: store.answer_tell("key", "heard")),
        ("a claim", "run", lambda: store.claim("run", 1, "next")),
    ]:
        with store.news(subject) as first, store.news(subject) as second:
            await change()  # type: ignore[no-untyped-call]
            with anyio.move_on_after(SOON) as scope:
                await first()
                await second()
        expect(scope.cancelled_caught, False, f"whether a waiter slept through {what}")


CHECKS = (
    messages_reach_their_holder_in_order,
    one_racing_answer_wins,
    news_before_a_wait_is_not_lost,
)
