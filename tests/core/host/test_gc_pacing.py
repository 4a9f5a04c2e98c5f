import gc

import anyio
import pytest

from checkrein import Budget, Runtime, tool
from checkrein.testing import call
from support import VIRTUAL, make, probe

pytestmark = VIRTUAL


@pytest.mark.parametrize(("given", "paced"), [((700, 10, 10), True), ((700, 20, 99), False)])
@pytest.mark.parametrize("seconds", [5, 500])
@pytest.mark.long(keep=2)
async def test_the_collector_is_paced_only_in_a_crowd_and_only_if_untuned(given, paced, seconds):
    before = gc.get_threshold()
    agent = make([call("wait"), "done"], probe("wait", takes=seconds))
    gc.set_threshold(*given)
    try:
        async with Runtime() as runtime:
            for count in range(600):
                assert count >= 512 or gc.get_threshold() == given
                await runtime.start(agent, "go")
            assert (gc.get_threshold() != given) == paced
            await anyio.sleep(30)
            assert (gc.get_threshold() != given) == (paced and seconds > 30)
        assert gc.get_threshold() == given
    finally:
        gc.set_threshold(*before)


@pytest.mark.parametrize("how", ["completed", "cancelled", "deadline", "raises", "pauses", "child"])
@pytest.mark.long(keep=1)
async def test_a_run_leaves_nothing_for_the_collector(how):
    async def work() -> None:
        await anyio.sleep(2)
        if how == "raises":
            raise OSError

    agent = make([call("work"), "done"], tool(work, approval=how == "pauses"))
    if how == "child":
        agent = make([call("test", task="x"), "done"], agent.as_tool())
    budget = Budget(seconds=1 if how == "deadline" else 9)
    async with Runtime() as runtime:
        gc.collect()
        gc.disable()
        try:
            for _ in range(100):
                run = await runtime.start(agent, "go", budget=budget)
                await anyio.sleep(0.5)
                if how == "cancelled":
                    run.cancel()
                await run.wait()
            await anyio.sleep(5)
            assert gc.collect() < 100
        finally:
            gc.enable()
