"""What telemetry shows of a rate limit."""

import pytest

from checkrein import Agent, Runtime
from checkrein.models import Rate
from checkrein.testing import ScriptedModel
from support.otel import SDK


@pytest.mark.anyio
@pytest.mark.virtual_time
async def test_a_wait_under_a_rate_limit_is_measured():
    sdk, agent = SDK(), Agent("a", model=ScriptedModel(["ok"], rate=Rate(1, seconds=5)))
    async with Runtime(observers=[sdk.observer()]) as runtime:
        for _ in range(2):
            await runtime.run(agent, "go")
    (point,) = sdk.points("checkrein.model.wait")
    assert (point.count, point.sum) == (1, pytest.approx(5, abs=0.2))
    assert point.attributes["checkrein.rate_limited"] is False
    assert [e.name for e in sdk.spans("invoke_agent a")[1].events] == ["checkrein.model_waited"]
