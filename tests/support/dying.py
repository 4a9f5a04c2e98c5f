"""Hosts that lose their store, and the runtimes that take over from them."""

from contextlib import asynccontextmanager

import anyio
import msgspec

from checkrein import Runtime, Store, events
from support import checked


class Link(Store):
    """One host's way to a shared store. While it is cut, nothing gets through either way."""

    def __init__(self, store, cut_at=lambda write, landed: False):
        self.store, self.cut_at, self.cut = store, cut_at, False

    async def _pass(self, name, *args, **kwargs):
        await self._wait()
        result = await getattr(self.store, name)(*args, **kwargs)
        await self._wait()
        return result

    async def _wait(self):
        while self.cut:
            await anyio.sleep(0.5)

    async def write(self, writes):
        self.cut = self.cut or any(self.cut_at(write, False) for write in writes)
        await self._wait()
        receipts = await self.store.write(writes)
        self.cut = self.cut or any(self.cut_at(write, True) for write in writes)
        await self._wait()
        return receipts


for method in Store.__abstractmethods__ - {"write"} | {"parts", "conversation", "erase"}:
    setattr(Link, method, lambda self, *a, name=method, **k: self._pass(name, *a, **k))
Link.__abstractmethods__ = frozenset()


@asynccontextmanager
async def dying(agent, link):
    """A host whose link stays cut for good once it is: to the others, it has died."""
    async with Runtime([agent], store=link, lease=2, shutdown_timeout=0) as runtime:
        yield runtime
        await anyio.sleep(8)
        link.cut = True
    await anyio.sleep(15)


async def recovered(agent, store):
    async with Runtime([agent], store=store) as runtime:
        outcomes = [checked(await run.wait()) for run in await runtime.recover()]
        assert await runtime.recover() == []
    for outcome in outcomes:
        assert await ledger(store, outcome.run_id) == outcome.trace
    return outcomes


async def ledger(store, run_id):
    return [msgspec.json.decode(line, type=events.Event) for line in await store.events(run_id)]


def by_results(*steps):
    """A script that goes by what has been answered, since a lost turn is not taken again."""
    return lambda request: steps[sum(m.role == "tool" for m in request.messages)]
