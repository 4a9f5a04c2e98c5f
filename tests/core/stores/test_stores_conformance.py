"""Every store keeps the interface's rules, and the suite notices one that does not."""

from contextlib import aclosing

import anyio
import pytest
from msgspec.structs import replace

from checkrein.stores import MemoryStore, Receipt
from checkrein.testing import store_checks
from support import WholeStore, Wrapper
from support.databases import open_store, postgres_url, store_address  # noqa: F401

pytestmark = pytest.mark.anyio
each_check = pytest.mark.parametrize("check", store_checks, ids=lambda check: check.__name__)


@each_check
async def test_memory(check):
    await check(MemoryStore())


@each_check
async def test_a_store_without_parts(check):
    await check(WholeStore())


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_a_store_of_release_1():
    for check in store_checks:
        if not check.__name__.startswith("news"):  # it polls, which takes seconds
            await check(Wrapper(MemoryStore()))


@each_check
@pytest.mark.long(keep=15)
async def test_database(check, store_address):  # noqa: F811
    async with aclosing(open_store(store_address, key="sixteen bytes or more")) as store:
        await check(store)
        assert (await store.verify()).problems == []


class TakingTurns:
    """Sends each call through the next of several stores, so that races reach the database."""

    def __init__(self, address):
        self.stores = [open_store(address) for _ in range(3)]

    def __getattr__(self, name):
        self.stores.append(self.stores.pop(0))
        return getattr(self.stores[0], name)

    async def aclose(self):
        for store in list(self.stores):
            await store.aclose()


RACES = [c for c in store_checks if any(w in c.__name__ for w in ("racing", "wins", "renewal"))]


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
@pytest.mark.parametrize("check", RACES, ids=lambda check: check.__name__)
async def test_races_between_connections(check, store_address):  # noqa: F811
    async with aclosing(TakingTurns(store_address)) as store:
        await check(store)
        assert (await store.verify()).problems == []


class Unfenced(MemoryStore):
    async def write(self, writes):
        runs = [await self.load(write.run_id) for write in writes]
        pairs = zip(writes, runs, strict=True)
        return await super().write([replace(w, token=r.token) if r else w for w, r in pairs])


class KeepsEventsOfRefusedWrites(MemoryStore):
    async def write(self, writes):
        receipts = await super().write(writes)
        await super().write([replace(write, record=None, intent=None) for write in writes])
        return receipts


class RepeatsEvents(MemoryStore):
    async def write(self, writes):
        (write,) = writes
        first = max(write.first_event, len(await self.events(write.run_id)))
        return await super().write([replace(write, first_event=first)])


class ClaimsInTwoSteps(MemoryStore):
    async def claim(self, run_id, revision, host):
        seen = await self.load(run_id)
        await anyio.sleep(0)
        if seen and seen.record.status == "paused":
            self._find(run_id).record = seen.record
        return await super().claim(run_id, revision, host)


class ClaimsByAStaleLease(MemoryStore):
    async def claim(self, run_id, revision, host):
        seen = dict(self._leases)
        await anyio.sleep(0.001)
        current, self._leases = self._leases, seen
        try:
            return await super().claim(run_id, revision, host)
        finally:
            self._leases = current


class IntendsInTwoSteps(MemoryStore):
    async def write(self, writes):
        free = [w.intent.key for w in writes if w.intent and w.intent.key not in self._effects]
        await anyio.sleep(0)
        for key in free:
            self._effects.pop(key, None)
        return await super().write(writes)


class LeasesForEver(MemoryStore):
    async def renew(self, host, seconds):
        return await super().renew(host, seconds and 1e9)


class HidesCancels(MemoryStore):
    async def write(self, writes):
        return [Receipt(r.accepted, None, r.earlier) for r in await super().write(writes)]


class SortsByLocale(MemoryStore):
    async def orphans(self, after, limit):
        return sorted(await super().orphans(after, limit), key=str.casefold)


class RoundsTimes(MemoryStore):
    def _apply(self, write):
        if record := write.record:
            write = replace(write, record=replace(record, started_at=round(record.started_at, 3)))
        return super()._apply(write)


class NeverRemovesParts(MemoryStore):
    def _apply(self, write):
        kept = {name: data for name, data in (write.parts or {}).items() if data is not None}
        return super()._apply(replace(write, parts=kept))


class KeepsPartsOfRefusedWrites(MemoryStore):
    def _apply(self, write):
        if (run := self._find(write.run_id)) and run.parts:
            run.parts |= write.parts
        return super()._apply(write)


class KeepsPartsForEver(MemoryStore):
    def _retire(self, run):
        parts = run.parts
        super()._retire(run)
        run.parts = parts


class ReadsPartsInTwoSteps(MemoryStore):
    async def write(self, writes):
        await anyio.sleep(0)
        return await super().write(writes)

    async def parts(self, run_id, revision):
        is_current = await super().parts(run_id, revision) is not None
        await anyio.sleep(0)
        return dict(self._find(run_id).parts) if is_current else None


class DropsLabels(MemoryStore):
    def _apply(self, write):
        return super()._apply(replace(write, labels=None))


class ReadsHaltsEarly(MemoryStore):
    async def write(self, writes):
        seen = dict(self._halts)
        await anyio.sleep(0.002)
        current, self._halts = self._halts, seen
        try:
            return await super().write(writes)
        finally:
            self._halts = current


class IgnoresSubAgents(MemoryStore):
    def _apply(self, write):
        return super()._apply(replace(write, sub_agents=()))


class ForgetsLiftedHalts(MemoryStore):
    async def halt(self, halt):
        self._lifted.clear()
        await super().halt(halt)


class ListsEveryEntryAsUnsettled(MemoryStore):
    def _entries(self, run):
        return [replace(entry, status="unknown") for entry in super()._entries(run)]


class SearchesOnlyTheFirstPage(MemoryStore):
    async def search(self, text, *, before=None, **filters):
        return await super().search(text, **filters)


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
@pytest.mark.parametrize(
    ("broken", "name"),
    [
        (Unfenced, "a_claim_fences_the_last_holder"),
        (KeepsEventsOfRefusedWrites, "revisions_only_rise"),
        (RepeatsEvents, "events_have_no_gap_or_duplicate"),
        (ClaimsInTwoSteps, "one_racing_claim_wins"),
        (ClaimsByAStaleLease, "no_claim_succeeds_after_a_renewal"),
        (IntendsInTwoSteps, "one_racing_intent_wins"),
        (LeasesForEver, "a_lease_holds_until_it_lapses"),
        (HidesCancels, "a_cancel_reaches_the_holder"),
        (SortsByLocale, "orphans_are_paged_by_code_point"),
        (RoundsTimes, "a_record_is_kept_exactly"),
        (NeverRemovesParts, "parts_are_set_replaced_and_removed"),
        (NeverRemovesParts, "parts_of_one_batch_apply_in_order"),
        (KeepsPartsOfRefusedWrites, "parts_change_only_with_their_record"),
        (KeepsPartsForEver, "parts_go_when_their_run_is_over"),
        (ReadsPartsInTwoSteps, "parts_are_read_with_their_revision"),
        (DropsLabels, "labels_are_those_of_the_first_write"),
        (ReadsHaltsEarly, "no_racing_intent_follows_a_halt"),
        (IgnoresSubAgents, "a_halt_refuses_the_intents_that_it_matches"),
        (ForgetsLiftedHalts, "a_halt_is_kept_until_it_is_lifted"),
        (ListsEveryEntryAsUnsettled, "unknown_effects_of_ended_runs_are_listed"),
        (SearchesOnlyTheFirstPage, "a_search_is_filtered_and_paged_as_a_list_is"),
    ],
)
async def test_a_broken_store_is_caught(broken, name):
    (check,) = [check for check in store_checks if check.__name__ == name]
    with pytest.raises(AssertionError, match=r": expected .*, found "):
        await check(broken())
