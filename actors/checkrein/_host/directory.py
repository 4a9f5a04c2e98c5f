"""Which `Agent` a stored run goes on under. A name alone does not say: tenants share names."""

import inspect
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from typing import Any
from weakref import WeakValueDictionary

import anyio

from checkrein._agent import Agent, require_type
from checkrein._loop import checkpoint
from checkrein._vocabulary import limits
from checkrein._vocabulary.errors import NotResumable
from checkrein.stores import RunRecord

AgentFor = Callable[[str, str | None], Agent[Any] | Awaitable[Agent[Any] | None] | None]


class AgentDirectory:
    """With `bounded=False` it keeps the agent of every paused run, as nothing else could."""

    def __init__(
        self, agents: Iterable[Agent[Any]], agent_for: AgentFor | None, *, bounded: bool
    ) -> None:
        if agent_for is not None and not callable(agent_for):
            raise TypeError("agent_for must be a function of an agent's name and an owner")
        self._agent_for, self._bounded = agent_for, bounded
        self._given: dict[str, Agent[Any]] = {}
        self._by_id: WeakValueDictionary[str, Agent[Any]] = WeakValueDictionary()
        self._latest: OrderedDict[tuple[str, str | None], Agent[Any]] = OrderedDict()
        """By name and owner, the one that last started a run."""
        self._waiting: OrderedDict[str, Agent[Any]] = OrderedDict()
        """By run. It only keeps them alive, so that they stay in `_by_id`."""
        for agent in agents:
            require_type("Each of agents", agent, Agent)
            if self._given.setdefault(agent.name, agent) is not agent:
                raise ValueError(f"Two agents are named {agent.name!r}")
            self._by_id[agent._id] = agent

    def by_name(self) -> dict[str, Agent[Any]]:
        started = {name: agent for (name, _), agent in self._latest.items()}
        return self._given | started | self._given

    def started(self, agent: Agent[Any], owner: str | None) -> None:
        latest, key = self._latest, (agent.name, owner)
        if latest.get(key) is not agent:
            latest[key] = self._by_id[agent._id] = agent
            if len(latest) > limits.AGENTS_BY_OWNER:
                latest.popitem(last=False)
        latest.move_to_end(key)

    def keep(self, run_id: str, agent: Agent[Any]) -> None:
        """The run waits in the store."""
        if self._given.get(agent.name) is not agent:
            self._waiting[run_id] = agent
            if self._bounded and len(self._waiting) > limits.AGENTS_OF_WAITING_RUNS:
                self._waiting.popitem(last=False)

    def release(self, run_id: str) -> None:
        self._waiting.pop(run_id, None)

    async def find(self, record: RunRecord) -> Agent[Any] | None:
        """Raises `NotResumable` if `agent_for` fails, since a later choice might be a wrong one."""
        name, owner = record.agent, record.owner
        with suppress(ValueError):
            if own := self._by_id.get(checkpoint.agent_id(record.data)):
                return own
        if self._agent_for is not None and (found := await _ask(self._agent_for, record)):
            return found
        return self._given.get(name) or self._latest.get((name, owner))


async def _ask(agent_for: AgentFor, record: RunRecord) -> Agent[Any] | None:
    refusal = f"Run {record.run_id} cannot go on: agent_for"
    try:
        found = agent_for(record.agent, record.owner)
        if inspect.isawaitable(found):
            with anyio.fail_after(limits.CLOSING_SECONDS):
                found = await found
    except Exception as error:
        raise NotResumable("incompatible", f"{refusal} raised {type(error).__name__}") from error
    if found is None or (isinstance(found, Agent) and found.name == record.agent):
        return found
    gave = f"the agent {found.name!r}" if isinstance(found, Agent) else type(found).__name__
    raise NotResumable("incompatible", f"{refusal} gave {gave}, not the agent {record.agent!r}")
