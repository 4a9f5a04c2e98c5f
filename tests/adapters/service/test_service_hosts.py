"""The service and runs that another host holds, has lost or has not yet taken. In virtual time."""

import anyio
import pytest

from checkrein import Runtime, hooks
from checkrein.stores import MemoryStore, StoreError
from support.service import frames, ids, problem
from support.service_embedding import finish, make, napper, serving, start

pytestmark = [pytest.mark.anyio, pytest.mark.virtual_time]


class Partitioned(MemoryStore):
    """The first host to take a lease can be cut off: nothing that it writes arrives."""

    first, is_cut = None, False

    async def renew(self, host, seconds):
        self.first = self.first or host
        if self.is_cut and host == self.first:
            raise StoreError("cut off")
        return await super().renew(host, seconds)

    async def write(self, writes):
        if self.is_cut and writes[0].host == self.first:
            raise StoreError("cut off")
        return await super().write(writes)


def numbered(read):
    return [frame for frame in read if frame.id is not None]


@pytest.mark.parametrize("stays", [False, True])
async def test_a_stream_misses_nothing_when_its_host_sent_events_that_it_never_stored(stays):
    store, agent = Partitioned(), napper(100, durable=True)
    one, two = (make(agent, store=store, lease=5, drain=0) for _ in range(2))
    async with serving(one) as first, serving(two) as second, anyio.create_task_group() as group:
        run_id, read = (await start(first)).json()["run_id"], []

        async def keep(message):
            read.extend(frames(message.get("body", b"").decode().splitlines()))

        async def watch():
            scope = {"type": "http", "method": "GET", "query_string": b"", "headers": []}
            await one(scope | {"path": f"/runs/{run_id}/events"}, anyio.sleep_forever, keep)

        group.start_soon(watch)
        await anyio.sleep(1)
        store.is_cut = True
        for text in "never", "stored":
            one.runtime.live(run_id).tell(text)
        await anyio.sleep(0.5)
        kept = (await store.load(run_id)).events
        unstored = numbered(read)[kept:]
        assert unstored
        if stays:
            await anyio.sleep(20)
            store.is_cut = False
            await anyio.sleep(200)
        else:
            group.cancel_scope.cancel()
            with anyio.CancelScope(shield=True):
                read += await finish(second, run_id, after=read[-1].id)
        with anyio.CancelScope(shield=True):
            stored = numbered(await finish(second, run_id))
            for place, frame in enumerate(stored, 1):
                assert numbered(await finish(second, run_id, after=frame.id)) == stored[place:]
    assert "run_recovered" in [frame.kind for frame in stored]
    assert [frame for frame in numbered(read) if frame not in unstored] == stored
    assert ids(read) == sorted(set(ids(read)))


async def test_a_row_says_who_hosts_its_run_and_counts_only_hosted_time(monkeypatch):
    store, agent = Partitioned(), napper(1000, durable=True)
    async with (
        Runtime([agent], store=store, lease=5) as elsewhere,
        serving(make(napper(0, name="another"), store=store)) as client,
    ):

        async def after(seconds):
            await anyio.sleep(seconds)
            (row,) = (await client.get("/runs")).json()["runs"]
            return row["host"], round(row["usage"]["seconds"], -1)

        run_id = await elsewhere.enqueue(agent, "Go", owner="ann")
        offset = (await store.load(run_id)).record.started_at - anyio.current_time()
        monkeypatch.setattr("time.time", lambda: anyio.current_time() + offset)
        assert await after(100) == ("queued", 0)
        await elsewhere.recover(run_id)
        assert await after(20) == ("other", 20)
        elsewhere.live(run_id).tell("Still there?")
        await anyio.sleep(1)
        store.is_cut = True
        assert await after(100) == ("lost", 20)
        async with Runtime([agent], store=store) as successor:
            await successor.recover()
            assert await after(10) == ("other", 30)
            await client.post(f"/runs/{run_id}/cancel")
            assert await after(1) == (None, 30)


async def test_stopping_an_agent_waits_for_no_host_and_ends_queued_runs():
    store, agent = MemoryStore(), napper(100, durable=True, hooks=[hooks.redact("secret")])
    async with Runtime([agent], store=store) as queue, serving(make(agent, store=store)) as client:
        *held, queued = [await queue.enqueue(agent, "Go", owner="ann") for _ in range(3)]
        await store.renew("silent", 1000)
        for run_id in held:
            await store.claim(run_id, (await store.load(run_id)).record.revision, "silent")
        began = anyio.current_time()
        response = await client.post("/agents/a/cancel", json={"reason": "a secret"})
        assert (response.json(), anyio.current_time() - began < 1) == ({"cancelled": 3}, True)
        assert (await queue.outcome(queued)).reason == "cancelled"
        asked = {(request.by, request.reason) for request in await store.cancels("silent")}
        assert asked == {("ann", "a [redacted]")}


async def test_a_run_here_is_cancelled_even_while_the_store_is_down(monkeypatch):
    async def down(run_id):
        raise StoreError("down")

    service = make(agent := napper(100))
    async with serving(service) as client:
        ours, theirs = [await service.runtime.start(agent, "Go", owner=o) for o in ("ann", "bob")]
        await anyio.sleep(1)
        with monkeypatch.context() as patch:
            patch.setattr(service.runtime.store, "load", down)
            for run in ours, theirs:
                response = await client.post(f"/runs/{run.id}/cancel")
                assert problem(response) == (503, "store_unavailable")
        assert [(await run.wait()).reason for run in (ours, theirs)] == ["cancelled", "completed"]
