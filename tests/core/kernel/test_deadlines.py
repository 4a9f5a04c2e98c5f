"""G3. Lateness is judged on a virtual clock; bench/ measures it on the real one."""

import math
import subprocess
import sys
import threading
import time

import anyio
import psutil
import pytest

from checkrein import Budget, Runtime, StopReason, events, hooks, tool
from checkrein.stores import MemoryStore, StoreError
from checkrein.testing import call
from support import SlowStore, checked, make, of, play, probe, results, statuses
from support.dying import Link, dying
from support.paths import SUPPORT

pytestmark = pytest.mark.anyio
virtual = pytest.mark.virtual_time


async def awaits_for_ever(*_):
    await anyio.sleep_forever()


async def swallows_cancellation(*_):
    while True:
        try:
            await anyio.sleep(1.3)
        except anyio.get_cancelled_exc_class():
            pass


async def swallows_everything(*_):
    while True:
        try:
            with anyio.fail_after(1.3):
                await anyio.Event().wait()
        except BaseException:
            pass


async def cleans_up_for_ever(*_):
    try:
        await anyio.sleep_forever()
    finally:
        await anyio.sleep_forever()


async def shields_itself(*_):
    with anyio.CancelScope(shield=True):
        await anyio.sleep(8)


HANGS = [
    awaits_for_ever,
    swallows_cancellation,
    swallows_everything,
    cleans_up_for_ever,
    shields_itself,
]
POINTS = ["before_model", "after_model", "before_tool", "after_tool"]
POINTS += ["before_state_change", "after_state_change"]


async def timed(agent, store=None):
    async with Runtime(store=store) as runtime:
        began = anyio.current_time()
        outcome = checked(await runtime.run(agent, "go", budget=Budget(seconds=5)))
        assert 5 <= anyio.current_time() - began + 1e-6 <= 5.1
        assert (
            await runtime.run(make(["alive"], budget=Budget(seconds=1)), "go")
        ).output == "alive"
    return outcome


@virtual
@pytest.mark.parametrize("hang", HANGS)
@pytest.mark.parametrize("who", ["tool", "model", *POINTS])
async def test_the_outcome_is_on_time_whoever_hangs(who, hang, caplog):
    async def work() -> None:
        if who == "tool":
            await hang()

    given = [getattr(hooks, who)(hang)] if who in POINTS else []
    outcome = await timed(make(hang if who == "model" else [call("work")], work, hooks=given))
    assert (outcome.reason, outcome.limit) == (StopReason.BUDGET_EXHAUSTED, "seconds")
    name = {"tool": "work", "model": "scripted"}.get(who, hang.__name__)
    if not who.endswith("state_change"):  # those hooks hang once more at the end
        assert outcome.abandoned == ([] if hang is awaits_for_ever else [name])
    if who in POINTS:
        assert of(outcome, events.HookFailed)[0].hook == name
    assert "Still running" not in caplog.text or hang is shields_itself


@virtual
@pytest.mark.parametrize("hang", [awaits_for_ever, swallows_cancellation])
@pytest.mark.parametrize(
    ("operation", "reason", "effects"),
    [
        ("intent", "budget_exhausted", []),
        ("result", "budget_exhausted", [("write", "applied")]),
        ("paused", "budget_exhausted", [("write", "applied")]),
        ("ended", "completed", [("write", "applied")]),
    ],
)
async def test_the_outcome_is_on_time_when_the_store_hangs(operation, reason, effects, hang):
    async def before(doing, _):
        if doing == operation:
            await hang()

    write, pay = probe("write", effect=True), probe("pay", approval=True)
    script = [call("write"), call("pay") if operation == "paused" else "done"]
    outcome = await timed(make(script, write, pay), SlowStore(before))
    assert (outcome.reason, statuses(outcome)) == (reason, effects)
    assert (len(write.began), outcome.persisted) == (len(effects), operation != "ended")


@virtual
async def test_the_outcome_is_on_time_when_everything_hangs_at_once():
    async def before(doing, _):
        if doing not in ("running", "intent"):
            await awaits_for_ever()

    async def at_the_end(change, ctx):
        if change.kind == "end":
            await swallows_cancellation()

    @tool(effect=True)
    async def work() -> None:
        await swallows_cancellation()

    given = [hooks.before_state_change(at_the_end), hooks.after_state_change(at_the_end)]
    outcome = await timed(make([call("work")], work, hooks=given), SlowStore(before))
    assert (statuses(outcome), outcome.persisted) == ([("work", "unknown")], False)


@virtual
async def test_a_thousand_runs_expire_together():
    work = probe("work", takes=math.inf)
    agent = make([call("work")], work, budget=Budget(seconds=5))
    async with Runtime() as runtime:
        runs = [await runtime.start(agent, "go") for _ in range(1000)]
        outcomes = [await run.wait() for run in runs]
    assert {(o.limit, round(o.usage.seconds, 1), o.persisted) for o in outcomes} == {
        ("seconds", 5, True)
    }


@pytest.mark.long(keep=1)
async def test_in_a_crowd_outcomes_go_first_and_the_winding_down_follows():
    unwound, ended, parked = [], [], []

    @tool(effect=True)
    async def work() -> None:
        parked.append(1)
        try:
            await anyio.sleep_forever()
        finally:
            unwound.append(1)

    @hooks.after_state_change
    async def count(change, ctx):
        ended.extend([1] * (change.kind == "end"))

    agent = make([call("work")], work, hooks=[count], budget=Budget(seconds=2))
    async with Runtime() as runtime:
        runs = [await runtime.start(agent, "go") for _ in range(200)]
        while len(parked) < 200:
            await anyio.sleep(0.01)
        time.sleep(2.1)  # every deadline is now long past
        outcomes = [checked(await run.wait()) for run in runs]
        assert (await runtime.outcome(runs[-1].id)).limit == "seconds"
    assert (outcomes[-1].abandoned, outcomes[-1].persisted) == (["work"], False)
    assert {(o.limit, *statuses(o)) for o in outcomes} == {("seconds", ("work", "unknown"))}
    assert (len(unwound), len(ended)) == (200, 200)
    assert {(await runtime.outcome(run.id)).persisted for run in runs} == {True}


@pytest.mark.long(keep=1)
async def test_a_host_that_dies_after_a_crowds_outcomes_leaves_one_ending_for_each_run():
    due, is_dying = anyio.Event(), True

    async def before(operation, write):
        if is_dying and operation == "ended":
            raise StoreError("gone")
        if operation == "running" and any(b'"model_replied"' in line for line in write.events):
            await due.wait()  # so that the deadline finds an intent waiting for this checkpoint

    store, work = SlowStore(before), probe("work", effect=True)
    agent = make([call("work")], work, budget=Budget(seconds=1), durable=True)
    async with Runtime(store=store, shutdown_timeout=0.1) as runtime:
        runs = [await runtime.start(agent, "go") for _ in range(40)]
        await anyio.sleep(0.2)
        time.sleep(1.1)
        outcomes = [await run.wait() for run in runs]
        due.set()
    assert not outcomes[-1].persisted
    is_dying = False
    async with Runtime([agent], store=store) as runtime:
        recovered = [await run.wait() for run in await runtime.recover()]
    assert [len(of(outcome, events.RunStopped)) for outcome in recovered] == [1] * 40
    for run in runs:
        assert sum(b'"run_stopped"' in line for line in await store.events(run.id)) == 1


@virtual
async def test_a_queued_run_expires_in_the_queue():
    agent = make([call("work")], probe("work", takes=100))
    async with Runtime(max_running=1, max_queued=1) as runtime:
        await runtime.start(agent, "go")
        outcome = await runtime.run(agent, "go", budget=Budget(seconds=5))
    assert (outcome.limit, outcome.usage.turns) == ("seconds", 0)


@virtual
async def test_a_run_closed_without_a_checkpoint_keeps_its_deadline():
    @hooks.before_state_change
    async def slow_to_end(change, ctx):
        await anyio.sleep(9 if change.kind == "end" else 0)

    store = MemoryStore()
    link = Link(store, lambda write, landed: landed)
    agent = make(["done"], hooks=[slow_to_end], budget=Budget(seconds=1))
    async with dying(agent, link) as first:
        await first.start(agent, "go")
    began = anyio.current_time()
    async with Runtime([agent], store=store) as second:
        (run,) = await second.recover()
        assert (await run.wait()).reason is StopReason.CRASHED
        assert anyio.current_time() - began <= 1.1


@virtual
@pytest.mark.parametrize("hang", HANGS)
async def test_a_timeout_goes_back_to_the_model_and_the_run_goes_on(hang):
    @tool(timeout=1)
    async def work() -> None:
        await hang()

    outcome = await play(make([call("work"), call("fine"), "done"], work, probe("fine", takes=9)))
    assert (outcome.output, results(outcome)) == ("done", ["Timed out after 1 s", "ok"])


async def test_code_that_blocks_the_loop_is_named_and_nothing_starts_after_the_deadline():
    async def hog() -> str:
        time.sleep(0.6)
        return "ok"

    later = probe("later", effect=True)
    outcome = await play(
        make([[call("hog"), call("later")]], hog, later, budget=Budget(seconds=0.5))
    )
    assert (outcome.limit, later.began) == ("seconds", [])
    assert "hog" in [event.name for event in of(outcome, events.LoopStalled)]


async def test_a_run_that_never_awaits_does_not_starve_the_others():
    async def work() -> None:
        pass

    unlimited = Budget(turns=None, tool_calls=None, tokens=None, seconds=None)
    async with Runtime() as runtime:
        busy = await runtime.start(
            make([call("work")], work, loop_guard=None), "go", budget=unlimited
        )
        assert (await runtime.run(make([call("w"), "done"], probe("w")), "go")).output == "done"
        busy.cancel()


@pytest.mark.long(keep=1)
async def test_stuck_threads_are_abandoned_and_starve_nobody(caplog):
    release, began = threading.Event(), []

    @tool(effect=True)
    def stuck(block: bool) -> str:
        began.append(block)
        if block:
            release.wait()
        return "late" if block else "healthy"

    try:
        async with Runtime() as runtime:
            agent = make([call("stuck", block=True)], stuck, budget=Budget(seconds=1))
            runs = [await runtime.start(agent, "go") for _ in range(100)]
            outcomes = [checked(await run.wait()) for run in runs]
            lost = [o for o in outcomes if o.effects]
            assert len(lost) == len(began) > 0
            assert {(o.limit, *o.abandoned, *statuses(o)) for o in lost} == {
                ("seconds", "stuck", ("stuck", "unknown"))
            }
            healthy = await runtime.run(make([call("stuck", block=False), "done"], stuck), "go")
            assert results(healthy) == ["healthy"]
        assert "Still running as the runtime closes: stuck" in caplog.text
    finally:
        release.set()
    await anyio.sleep(0.05)
    assert "late" not in repr(outcomes)


@pytest.mark.long(keep=1)
async def test_stuck_threads_are_capped_per_tool():
    release, began = threading.Event(), []

    def stuck() -> None:
        began.append(1)
        release.wait()

    def other() -> str:
        return "healthy"

    try:
        async with Runtime() as runtime:
            runs = [await runtime.start(make([call("stuck")], stuck), "go") for _ in range(300)]
            while len(began) < 256:
                await anyio.sleep(0.01)
            healthy = await runtime.run(make([call("other"), "done"], other), "go")
            for run in runs:
                run.cancel()
            outcomes = [await run.wait() for run in runs]
            refused = await runtime.run(make([call("stuck"), "done"], stuck), "go")
    finally:
        release.set()
    assert (len(began), results(healthy)) == (256, ["healthy"])
    assert sum(len(outcome.abandoned) for outcome in outcomes) == 256
    assert "256 earlier calls to stuck are stuck" in results(refused)[0]


async def test_a_sync_tool_does_not_freeze_other_runs():
    other_finished = threading.Event()

    def blocking() -> bool:
        return other_finished.wait(30)

    async with Runtime() as runtime:
        blocked = await runtime.start(make([call("blocking"), "done"], blocking), "go")
        await runtime.run(make([call("work"), "done"], probe("work", takes=0.05)), "go")
        other_finished.set()
        assert results(await blocked.wait()) == ["true"]


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
@pytest.mark.long
def test_after_every_kind_of_hang_nothing_spins_and_the_process_exits(backend):
    script = SUPPORT / "hangs.py"
    done = subprocess.run(
        [sys.executable, script, backend], capture_output=True, text=True, timeout=60
    )
    assert done.returncode == 0, done.stderr
    assert "Traceback" not in done.stderr
    *endings, children, wakings = done.stdout.splitlines()
    assert endings == ["seconds"] * 8
    assert wakings == "loop wakings while idle: few"
    assert len(children.split()) == 2
    for pid in map(int, children.split()):
        assert not psutil.pid_exists(pid) or psutil.Process(pid).status() == "zombie"


@virtual
async def test_a_hook_that_hears_of_the_end_outlasts_the_deadline_s_outcome():
    heard = []

    @hooks.after_state_change
    async def audit(change, ctx):
        await anyio.sleep(0.5)
        heard.append(change.kind)

    await timed(make(awaits_for_ever, hooks=[audit]))
    assert heard == ["start", "end"]


@pytest.mark.long
async def test_the_wait_for_a_thread_does_not_count_against_a_timeout():
    full, began = threading.Event(), []

    def work(wait: bool) -> None:
        began.append(1)
        full.wait(30 * wait)

    async with Runtime() as runtime:
        runs = [
            await runtime.start(make([call("work", wait=True), "done"], work), "go")
            for _ in range(256)
        ]
        while len(began) < 256:
            await anyio.sleep(0.01)
        run = await runtime.start(
            make([call("work", wait=False), "done"], tool(work, timeout=1)), "go"
        )
        await anyio.sleep(1.1)
        full.set()
        assert {results(await each.wait())[0] for each in [*runs, run]} == {"null"}
