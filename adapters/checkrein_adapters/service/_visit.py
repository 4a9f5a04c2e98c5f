"""What a route's handler is given: the service's parts, and one caller's view of them."""

import inspect
from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import anyio
from msgspec import UNSET, UnsetType
from starlette.requests import Request

from checkrein import Agent, Runtime
from checkrein.events import RunStarted
from checkrein.stores import Labels, RunRecord, Store, StoredRun
from checkrein_adapters.service._identity import STAFF, Authenticate, Identity
from checkrein_adapters.service._problems import Refusal, unknown_run
from checkrein_adapters.service._views import Opening, Views

Deps = Callable[[str | None, Identity | None, Request | None], object | Awaitable[object]]
_Labelled = Labels | Opening | RunStarted


@dataclass(eq=False)
class Site:
    """One service's settings and shared state."""

    runtime: Runtime
    agents: Mapping[str, Agent[Any]]
    agent_for: Callable[[str, str | None], Any] | None
    views: Views
    authenticate: Authenticate
    deps: Deps | None
    trusted_origins: Collection[str]
    max_body: int
    max_streams: int
    heartbeat: float
    mcp_hold: float
    is_mcp_loaded: bool = False
    is_open: bool = False
    is_draining: bool = False
    streams: set[anyio.CancelScope] = field(default_factory=set)
    streams_of: Counter[Identity] = field(default_factory=Counter)

    def require_of_store(self, method: str) -> None:
        """Without the method a store raises `StoreError`, which would pass for an outage."""
        if getattr(type(self.runtime.store), method, None) is getattr(Store, method):
            raise Refusal("unsupported", f"This service's store lacks the method `{method}`")

    def require_room_for_stream(self, identity: Identity) -> None:
        if self.streams_of[identity] >= self.max_streams:
            raise Refusal("too_many_streams", f"You have {self.max_streams:,} streams open already")

    @contextmanager
    def counting(self, identity: Identity, scope: anyio.CancelScope) -> Iterator[None]:
        """Count an open stream. Its scope is cancelled when the service closes."""
        self.streams.add(scope)
        self.streams_of[identity] += 1
        if not self.is_open:
            scope.cancel()
        try:
            yield
        finally:
            self.streams.remove(scope)
            self.streams_of[identity] -= 1
            if not self.streams_of[identity]:
                del self.streams_of[identity]

    async def deps_for(self, owner: str | None, visit: "Visit | None" = None) -> object:
        if self.deps is None:
            return None
        deps = self.deps(owner, *((visit.identity, visit.request) if visit else (None, None)))
        return await deps if inspect.iscoroutine(deps) else deps


@dataclass
class Visit:
    """One request by a known caller. Handlers reach runs through it, and so only the caller's."""

    site: Site
    request: Request
    identity: Identity
    status: int
    """That of the answer, which a handler may change."""

    def require_role(self, roles: Collection[str]) -> None:
        if set(roles).isdisjoint(self.identity.roles):
            raise Refusal("forbidden", f"This needs the role {' or '.join(roles)}")

    def owner(self, wanted: str | UnsetType = UNSET) -> str | None:
        """Whose runs to look at, where `None` is everybody's."""
        if self.identity.every_owner:
            return wanted or None
        if wanted not in (UNSET, self.identity.owner):
            raise Refusal("forbidden", f"You see only the runs of {self.identity.owner!r}")
        return self.identity.owner

    def sees(self, owner: str | None) -> bool:
        return self.identity.every_owner or owner == self.identity.owner

    @property
    def is_staff(self) -> bool:
        return not set(STAFF).isdisjoint(self.identity.roles)

    def is_me(self, owner: str | None, requester: str | None) -> bool:
        return (owner, requester) == (self.identity.owner, self.identity.name)

    def sees_at_once(self, owner: str | None, run: _Labelled) -> bool:
        """Whether it may see a run, without asking the store who began its conversation."""
        is_open = run.conversation is None or self.is_staff or self.is_me(owner, run.requester)
        return is_open and self.sees(owner)

    async def sees_run(self, owner: str | None, run: _Labelled) -> bool:
        """A conversation's runs are as private as it is, since they hold its text and add to it."""
        if self.sees_at_once(owner, run):
            return True
        if run.conversation is None or owner != self.identity.owner:
            return False
        found = await self.site.runtime.store.conversation(run.conversation, owner, parts=False)
        return found is not None and self.is_me(owner, found.requester)

    async def stored(self) -> StoredRun:
        """The run that the path names."""
        run_id = self.request.path_params["run_id"]
        stored = await self.site.runtime.store.load(run_id)
        if stored is None or not await self.sees_run(
            stored.record.owner, stored.labels or Labels()
        ):
            raise unknown_run(run_id)
        return stored

    async def run(self) -> RunRecord:
        return (await self.stored()).record

    async def agent(self, name: str) -> Agent[Any]:
        """The one for the caller's owner, as the runtime would choose it for a stored run."""
        found = self.site.agent_for and self.site.agent_for(name, self.identity.owner)
        if (own := await found if inspect.isawaitable(found) else found) is not None:
            if not (isinstance(own, Agent) and own.name == name):
                raise TypeError(
                    "agent_for must give None, or an Agent of the name that it is given"
                )
            return own
        if name not in self.site.agents:
            known = ", ".join(self.site.agents)
            raise Refusal("unknown_agent", f"There is no agent {name!r}. There are: {known}")
        return self.site.agents[name]
