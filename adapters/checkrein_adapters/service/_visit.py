"""What a route's handler is given: the service's parts, and one caller's view of them."""

import inspect
from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import anyio
from msgspec import UNSET, UnsetType
from starlette.requests import Request

from checkrein import Agent, Runtime
from checkrein.stores import RunRecord, StoredRun
from checkrein_adapters.service._identity import Authenticate, Identity
from checkrein_adapters.service._problems import Refusal, unknown_run
from checkrein_adapters.service._views import Views

Deps = Callable[[str | None, Identity | None, Request | None], object | Awaitable[object]]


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
    is_open: bool = False
    is_draining: bool = False
    streams: set[anyio.CancelScope] = field(default_factory=set)
    streams_of: Counter[Identity] = field(default_factory=Counter)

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

    async def stored(self) -> StoredRun:
        """The run that the path names."""
        run_id = self.request.path_params["run_id"]
        stored = await self.site.runtime.store.load(run_id)
        if stored is None or not self.sees(stored.record.owner):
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
