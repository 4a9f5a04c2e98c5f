"""What a replay keeps of an agent, and the only code of the user's that it runs."""

from collections.abc import Callable
from copy import copy
from functools import lru_cache, partial
from inspect import isawaitable
from typing import Any, cast

import anyio
from msgspec import Struct
from msgspec.structs import replace

from checkrein._loop import protocol as p
from checkrein._loop.plan import Plan
from checkrein._loop.scanning import PLACEHOLDER
from checkrein._tools.tool import Tool, Traits
from checkrein._workers.client import Client, StopFlag
from checkrein._workers.tailor import Tailor
from checkrein._workers.tool_executor import ToolExecutor
from checkrein._workers.worker import Action, Worker

PATIENCE_SECONDS = 60
"""For the hooks on one reply. The run's own deadline cannot end them, since it is in the past."""


@lru_cache(maxsize=16)
def policy_of(plan: Plan) -> Plan:
    """Without `hides`, a placeholder is taken as the text that it is, since its value is gone."""
    return replace(
        plan,
        hooks={point: hooks for point, hooks in plan.hooks.items() if point == "before_tool"},
        tools={name: _without_the_world(name, each, plan) for name, each in plan.tools.items()},
        children={name: policy_of(child) for name, child in plan.children.items()},
        implementations={name: _unseen(tool) for name, tool in plan.implementations.items()},
        routine={},
        spend_limit=None,
        durable=False,
        compact=False,
        hides=False,
    )


def _unseen(tool: Tool[..., Any]) -> Tool[..., Any]:
    tool = copy(tool)
    tool._preview = None
    return tool


def _without_the_world(name: str, traits: Traits, plan: Plan) -> Traits:
    """Each call takes a `Clear` job, which the record answers for quotas, previews and halts."""
    return replace(
        traits,
        needs_clearance=name not in plan.children,
        verifiable=False,
        fingerprint=partial(_leniently, name, traits.fingerprint),
        key=traits.key and partial(_leniently, name, traits.key),
    )


def _leniently(tool: str, function: Callable[[Any], str], arguments: object) -> str:
    """The tool was given real values, so it is no fault if a placeholder does not fit its type."""
    try:
        return function(arguments)
    except Exception:
        if not PLACEHOLDER.search(str(arguments)):
            raise
        return f"{tool}:{arguments}"


class Caller(Struct):
    """As much of `Client` as the hooks need."""

    plan: Plan
    run_id: str
    owner: str | None
    deps: object
    post: Callable[[p.RunMessage], None]
    stop: StopFlag = StopFlag()

    def halt_on(self, tool: str) -> None:
        return None


class _Unsupervised(Action):
    def begin(self, name: str, *, in_hook: bool = False) -> None:
        self.name, self.in_hook, self.began = name, in_hook, True

    async def in_thread(
        self, name: str, origin: object, function: Callable[[], Any], **options: Any
    ) -> Any:
        self.begin(name, in_hook=options.get("in_hook", False))
        own = anyio.CapacityLimiter(1)  # tools can fill the shared one
        result = await anyio.to_thread.run_sync(function, abandon_on_cancel=True, limiter=own)
        return await result if isawaitable(result) else result


async def perform(caller: Caller, job: p.Vet | p.Parse | p.Tailor) -> p.Report:
    """Have the runtime's own worker do the job."""
    client = cast(Client, caller)
    kind: type[Worker[Any]] = Tailor if isinstance(job, p.Tailor) else ToolExecutor
    action = _Unsupervised(worker := kind(client, cast(Any, None)), job, client)
    with anyio.move_on_after(PATIENCE_SECONDS):
        try:
            return await worker.perform(job, action)
        except Exception as error:
            return worker.report_error(job, action, error)
    action.cancelled = True
    return p.CutShort(job.id, action.name, True, timed_out=True, in_hook=action.in_hook)
