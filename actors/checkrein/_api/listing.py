"""An agent's tools as a model would be shown them, for a caller whose model is elsewhere."""

from typing import Any

import anyio

from checkrein._agent import Agent
from checkrein._tools.signature import is_async
from checkrein._vocabulary.context import Context
from checkrein._workers.tailor import as_bool
from checkrein.models import ToolSpec


async def declared(agent: Agent[Any], owner: str | None, deps: object) -> list[ToolSpec]:
    plan = agent._plan
    enabled: dict[str, Any] = plan.tailoring.enabled if plan.tailoring else {}
    context = Context(deps=deps, agent=agent.name, owner=owner, remaining=agent.budget)
    answers: dict[int, bool] = {}
    with anyio.fail_after(agent.budget.seconds):
        for key, function in {id(function): function for function in enabled.values()}.items():
            if is_async(function):
                answer = await function(context)
            else:
                own = anyio.CapacityLimiter(1)  # tools can fill the shared one
                answer = await anyio.to_thread.run_sync(
                    function, context, abandon_on_cancel=True, limiter=own
                )
            answers[key] = as_bool(answer)
    return [s for s in plan.specs if s.name not in enabled or answers[id(enabled[s.name])]]
