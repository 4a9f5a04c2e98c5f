"""The real SQL stores, brought onto the virtual clock."""

import os
import tempfile
from contextlib import ExitStack, contextmanager
from functools import partial

from anyio.from_thread import start_blocking_portal

STORES = ("memory", "sqlite", "postgres")
SERVER = "CHECKREIN_TEST_POSTGRES_URL"
_UNTIL_GIVEN_UP = 3600


@contextmanager
def opened(kind, loop):
    """An empty database, which is removed afterwards."""
    from support.databases import everything, new_schema, open_store  # psycopg is slow to import

    with ExitStack() as stack:
        if kind == "sqlite":
            address = os.path.join(stack.enter_context(tempfile.TemporaryDirectory()), "runs.db")
        else:
            address = stack.enter_context(new_schema(os.environ[SERVER]))
        portal = stack.enter_context(start_blocking_portal())

        def connect():
            store = open_store(address)
            stack.callback(portal.call, store.aclose)
            return store

        yield Database(connect, partial(everything, address), portal, loop)


class Database:
    """Each process has a store object, and so connections, of its own.

    The simulation stands still during a call. A database times leases by its own clock, so each
    is taken for an hour, and given up at the virtual moment when it would lapse.
    """

    def __init__(self, connect, dump, portal, loop):
        self.dump = dump
        self._connect, self._portal, self._loop = connect, portal, loop
        self._stores, self._leases = {}, {}

    def call(self, process, name, *args, **kwargs):
        if process not in self._stores:
            self._stores[process] = self._connect()
        store, now = self._stores[process], self._loop.now
        for host in [host for host, until in self._leases.items() if until <= now]:
            del self._leases[host]
            self._portal.call(store.renew, host, 0)
        if name == "renew" and args[1]:
            self._leases[args[0]], args = now + args[1], (args[0], _UNTIL_GIVEN_UP)
        return self._portal.call(partial(getattr(store, name), *args, **kwargs))
