"""Checks of conversations and of erasure, for a store that has those methods and keeps parts."""

from typing import Any

from checkrein._host.loading import keeps_parts
from checkrein.stores import EffectRecord, Erasure, Labels, Receipt, Store, TellRequest, Write
from checkrein.testing._store_checks_aids import (
    ACCEPTED,
    HOST,
    REFUSED,
    Check,
    effect,
    everything,
    expect,
    has,
    lines,
    only_if,
    race,
    record,
    write,
)

_CHAT = "\x00'?%s\ud800"


def _begin(run_id: str, follows: int = 0, owner: str | None = "ann", **labels: Any) -> Write:
    first = record(run_id, owner=owner)
    return Write(run_id, HOST, 1, first, labels=Labels(**labels), follows=follows)


def _end(run_id: str, revision: int = 2, owner: str | None = "ann", **parts: Any) -> Write:
    return Write(run_id, HOST, 1, record(run_id, revision, "ended", owner=owner), parts=parts)


async def _seen(store: Store, owner: str | None = "ann") -> tuple[int, object]:
    found = await store.conversation(_CHAT, owner)
    if found is None:
        return 0, None
    return found.revision, (found.run_id, found.is_busy, found.requester, found.parts)


async def a_conversation_changes_only_as_its_run_ends(store: Store) -> None:
    expect(await _seen(store), (0, None), "an unknown conversation")
    await store.write([_begin("a", conversation=_CHAT, requester="sam")])
    await write(store, "a", record=record("a", 2, "paused", owner="ann"), parts={"own": b"1"})
    expect(await _seen(store), (0, ("a", True, "sam", {})), "a conversation whose run is open")
    await store.write([_end("a", 3, one=b"1", two=b"2"), _end("a", 4, late=b"3")])
    first, found = await _seen(store)
    expect(found, ("a", False, "sam", {"one": b"1", "two": b"2"}), "after its run's first ending")
    await store.write([_begin("b", first, conversation=_CHAT), _end("b", one=None, three=b"3")])
    second, found = await _seen(store)
    expect(found, ("b", False, "sam", {"two": b"2", "three": b"3"}), "after a second run")
    expect(len({0, first, second}), 3, "each ending gives a new revision")
    bare = await store.conversation(_CHAT, "ann", parts=False)
    expect(bare and (bare.revision, bare.parts), (second, {}), "a conversation without its parts")


async def a_conversation_takes_one_run_that_has_read_it(store: Store) -> None:
    async def begin(number: int) -> Receipt:
        return (await store.write([_begin(str(number), conversation=_CHAT)]))[0]

    receipts = await race(begin)
    expect(receipts.count(ACCEPTED), 1, "of racing runs in one conversation, one is created")
    await store.write([_end(str(receipts.index(ACCEPTED)))])
    expect(await begin(100), REFUSED, "a run that follows an old revision")
    expect(await store.load("100"), None, "a run that its conversation refused")
    revision, _ = await _seen(store)
    both = [_begin(run_id, revision, conversation=_CHAT) for run_id in "ab"]
    expect(await store.write(both), [ACCEPTED, REFUSED], "two runs in one batch")


async def each_owner_has_its_own_conversations(store: Store) -> None:
    owners = {"a": "ann", "b": "bob", "c": None}
    for run_id, owner in owners.items():
        begin = _begin(run_id, 0, owner, conversation=_CHAT)
        await store.write([begin, _end(run_id, 2, owner, by=run_id.encode())])
    for run_id, owner in owners.items():
        wanted = run_id, False, None, {"by": run_id.encode()}
        expect((await _seen(store, owner))[1], wanted, "conversations of one name")


async def erasure_removes_an_owners_runs_for_good(store: Store) -> None:
    await store.write([_begin("run"), _begin("ended"), _end("ended"), _begin("other", 0, "bob")])
    keyed, plain = effect(shared=True), effect("plain", status="applied", result="done")
    await write(store, events=lines(0, 2), intent=keyed)
    await write(store, intent=plain)
    await store.request_tell(TellRequest("tell", "run", 1, "text"))
    others = await everything(store, "other")
    erased = await store.erase("ann", None, by="sam", at=150.0)
    expect((erased.runs, [*erased.unknown]), (2, [keyed]), "what an erasure reports")
    expect(await everything(store), (None, [], []), "an erased run")
    expect(await store.tells(HOST), [], "the messages for an erased run")
    expect(await everything(store, "other"), others, "another owner's run")
    expect(await write(store, record=record(started_at=160.0)), REFUSED, "an erased run's id")
    expect(await store.write([_begin("late")]), [REFUSED], "a run from before the erasure")
    new = record("new", owner="ann", started_at=160.0)
    receipt = await write(store, "new", record=new, intent=effect(run_id="new", shared=True))
    kept = EffectRecord("key", "", "", "tool", "", "unknown", shared=True)
    expect(receipt, Receipt(True, None, kept), "an erased run's business key")


async def erasing_a_requester_takes_their_conversations_whole(store: Store) -> None:
    await store.write([_begin("a", conversation=_CHAT, requester="kim"), _end("a", said=b"1")])
    revision, _ = await _seen(store)
    await store.write([_begin("b", revision, conversation=_CHAT, requester="sam"), _end("b")])
    await store.write([_begin("c", conversation="kim's", requester="kim")])
    await store.write([_begin("d", requester="sam"), _begin("e", 0, "bob", requester="sam")])
    found = await store.conversation(_CHAT, "ann", parts=False)
    expect(found and found.requesters, ("kim", "sam"), "the requesters of a conversation")
    erased = await store.erase("ann", "sam", by="sam", at=150.0)
    expect((erased.runs, erased.conversations), (3, 1), "what an erasure reports")
    expect([run.run_id for run in await store.runs()], ["e", "c"], "the runs that are left")
    expect(await _seen(store), (0, None), "an erased conversation")
    late = [_begin("f", requester="sam"), _begin("g", requester="kim")]
    expect(await store.write(late), [REFUSED, ACCEPTED], "runs from before the erasure")
    again = await store.erase("ann", "sam", by="sam", at=150.0)
    expect(Erasure(again.runs, again.conversations), Erasure(0, 0), "a second erasure")


def _if_it_has(check: Check, *methods: str) -> Check:
    return only_if(check, lambda store: keeps_parts(store) and has(store, *methods))


CHECKS = (
    _if_it_has(a_conversation_changes_only_as_its_run_ends, "conversation"),
    _if_it_has(a_conversation_takes_one_run_that_has_read_it, "conversation"),
    _if_it_has(each_owner_has_its_own_conversations, "conversation"),
    _if_it_has(erasure_removes_an_owners_runs_for_good, "erase"),
    _if_it_has(erasing_a_requester_takes_their_conversations_whole, "conversation", "erase"),
)
