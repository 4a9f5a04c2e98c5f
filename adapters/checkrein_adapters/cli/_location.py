"""Which store a command means, and opening it."""

import os
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias
from urllib.parse import unquote

from checkrein.stores import StoreError
from checkrein_adapters.cli._errors import FAILURE, CommandError

if TYPE_CHECKING:
    from checkrein_adapters.postgres import PostgresStore
    from checkrein_adapters.sqlite import SQLiteStore

Database: TypeAlias = "SQLiteStore | PostgresStore"

STORE_VARIABLE = "CHECKREIN_STORE"
KEY_VARIABLE = "CHECKREIN_LEDGER_KEY"
_URL = re.compile(r"postgres(?:ql)?://(?:[^:@/?]*(?::([^@/]*))?@)?[^@]*")
_CONNECTION_STRING = re.compile(r":/+.*@|://|(?:^|\s)(?:host|dbname|user|password)\s*=")


class Location:
    """A store's path or URL. No message about it holds a password."""

    def __init__(self, option: str | None) -> None:
        name = (os.environ.get(STORE_VARIABLE) or None) if option is None else option
        self._is_default = name is None
        self._url: str | None = None
        self._passwords: list[str] = []
        self.option: list[str] = []
        """What another command needs, in this environment, to find the same store."""
        if name is None:
            self._path = _default_path()
        elif url := _URL.fullmatch(name):
            self._url = name
            found = [url[1] or "", *re.findall(r"[?&]\w*password=([^&]*)", name)]
            self._passwords = [form for raw in found if raw for form in (raw, unquote(raw))]
        elif not name or _CONNECTION_STRING.search(name):
            raise CommandError(
                "The store must be a file's path or a postgresql:// URL.\n"
                "In a URL's user name and password, write @ as %40 and / as %2F."
            )
        else:
            self._path = Path(os.path.expanduser(name)).absolute()
        if option is not None:
            self.option = ["--store", "URL" if self._passwords else option]

    @asynccontextmanager
    async def open(self, *, create: bool = False, migrate: bool = True) -> AsyncIterator[Database]:
        """The store, which has answered once. Its failures become the command's."""
        try:
            store = self._connect(create, migrate)
            try:
                await store.runs(limit=1)
                yield store
            finally:
                await store.aclose()
        except (StoreError, TimeoutError) as error:
            raise CommandError(self._without_passwords(str(error)), FAILURE) from None

    def _connect(self, create: bool, migrate: bool) -> Database:
        key = os.fsencode(os.environ.get(KEY_VARIABLE, "")) or None
        try:
            if self._url is not None:
                from checkrein_adapters.postgres import PostgresStore

                store = PostgresStore(self._url, key=key, migrate=migrate)
                if not create and _has_no_tables(self._url):
                    raise _absent("in that database")
                return store
            from checkrein_adapters.sqlite import SQLiteStore

            if not create and not (self._path.exists() and self._path.stat().st_size):
                raise _absent(f"at {self._path}")
            if create and self._is_default:
                self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            return SQLiteStore(self._path, key=key, migrate=migrate)
        except OSError as error:
            raise CommandError(f"The store cannot be opened: {error}", FAILURE) from None
        except (ImportError, ValueError) as error:
            raise CommandError(self._without_passwords(str(error))) from None

    def _without_passwords(self, message: str) -> str:
        for password in self._passwords:
            message = message.replace(password, "***")
        return message


def _absent(place: str) -> CommandError:
    advice = f"Name one with --store or {STORE_VARIABLE}, or make it with `checkrein run`."
    return CommandError(f"There is no store {place}\n{advice}")


def _has_no_tables(url: str) -> bool:
    """Asked directly, since a `PostgresStore` would make them."""
    import psycopg

    try:
        with psycopg.connect(url, connect_timeout=10) as connection:
            found = connection.execute("SELECT to_regclass('checkrein_meta') IS NULL").fetchone()
    except psycopg.Error as error:
        raise StoreError(f"PostgreSQL store: {' '.join(str(error).split())}") from None
    return found == (True,)


def _default_path() -> Path:
    state = os.environ.get("XDG_STATE_HOME", "")
    if not os.path.isabs(state):
        state = os.path.expanduser("~/.local/state")
    if not os.path.isabs(state):
        raise CommandError("This user has no home directory, so name a store with --store")
    return Path(state, "checkrein", "runs.db")
