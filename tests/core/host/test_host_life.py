"""What happens to the host itself: its clock is set, it is interrupted, its store has strays."""

import signal
import subprocess
import sys
import time

import anyio
import pytest

from checkrein import Runtime
from checkrein._kernel.mailbox import Actor
from checkrein.stores import MemoryStore, RunRecord, Write
from checkrein.testing import call
from checkrein_adapters.sqlite import SQLiteStore
from support import make, probe

pytestmark = pytest.mark.anyio


@pytest.mark.virtual_time
@pytest.mark.parametrize("jump", [7200, -7200])
async def test_times_follow_the_system_clock_and_budgets_do_not(jump, monkeypatch):
    agent = make([call("slow"), call("gate")], probe("slow", takes=2), probe("gate", approval=True))
    real = time.time
    async with Runtime(store=(store := MemoryStore()), approval_timeout=60) as runtime:
        under_way = await runtime.start(agent, "Go")
        await anyio.sleep(1)
        monkeypatch.setattr(time, "time", lambda: real() + jump)
        old, new = await under_way.wait(), await runtime.run(agent, "Go")
        expires_at = (await store.load(new.run_id)).record.expires_at
    began = old.trace[0].at + jump
    assert (old.reason, old.usage.seconds) == ("awaiting_approval", pytest.approx(2, abs=0.01))
    assert (old.trace[-1].at - began, new.trace[0].at - began) == pytest.approx((2, 2), abs=0.5)
    assert expires_at - began == pytest.approx(64, abs=0.5)


@pytest.mark.virtual_time
async def test_a_pause_expires_soon_after_the_machine_wakes(monkeypatch):
    real = time.time
    async with Runtime(approval_timeout=3600) as runtime:
        paused = await runtime.run(make([call("gate")], probe("gate", approval=True)), "Go")
        monkeypatch.setattr(time, "time", lambda: real() + 7200)
        await anyio.sleep(61)
        assert (await runtime.outcome(paused.run_id)).reason == "escalated_to_person"


@pytest.mark.virtual_time
@pytest.mark.parametrize("strays", [100, 250])
async def test_unreadable_pauses_keep_no_other_from_expiring(strays):
    store = MemoryStore()
    for name in map(str, range(strays)):
        record = RunRecord(name, 1, "paused", "a", None, 0, 0, None, 1, b'{"version":999}')
        await store.write([Write(name, "gone", 1, record)])
    async with Runtime(store=store, approval_timeout=1) as runtime:
        paused = await runtime.run(make([call("gate")], probe("gate", approval=True)), "Go")
        await anyio.sleep(2.1)
        assert (await store.load(paused.run_id)).record.status == "expired"
    assert len(await store.runs(status="paused", limit=1000)) == strays


@pytest.mark.virtual_time
@pytest.mark.parametrize("stays_open", [0, 5])
async def test_a_timeout_around_run_cancels_a_durable_run(stays_open):
    slow = probe("slow", takes=1.01)
    agent = make([call("slow"), "done"], slow, durable=True)
    async with Runtime(store=(store := MemoryStore())) as runtime:
        with anyio.move_on_after(1):
            await runtime.run(agent, "Go", run_id="run")
        await anyio.sleep(stays_open)
    assert (await store.load("run")).record.reason == "cancelled"
    assert len(agent.model.requests) == 1


@pytest.mark.virtual_time
async def test_a_cancellation_of_the_whole_runtime_keeps_durable_runs():
    agent, store = make([call("slow"), "done"], probe("slow", takes=2), durable=True), MemoryStore()
    with anyio.move_on_after(1):
        async with Runtime(store=store) as runtime, anyio.create_task_group() as group:
            for _ in range(3):
                group.start_soon(runtime.run, agent, "Go")
    async with Runtime([agent], store=store) as runtime:
        assert [(await run.wait()).reason for run in await runtime.recover()] == ["completed"] * 3


_SCRIPT = """
import signal, sys, anyio
from checkrein import Agent, Runtime
from checkrein.testing import ScriptedModel, call
from checkrein_adapters.sqlite import SQLiteStore

async def wait() -> str:
    print("waiting", flush=True)
    await anyio.sleep(60)

async def main():
    agent = Agent("test", model=ScriptedModel([call("wait")]), tools=[wait], durable=True)
    async with Runtime(store=SQLiteStore(sys.argv[1])) as runtime:
        await runtime.run(agent, "Go")

signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
anyio.run(main, backend=sys.argv[2])
"""


@pytest.mark.long(keep=1)
async def test_ctrl_c_keeps_a_durable_run(tmp_path, anyio_backend):
    command = [sys.executable, "-c", _SCRIPT, path := tmp_path / "runs.db", anyio_backend]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as host:
        assert host.stdout.readline() == b"waiting\n"
        host.send_signal(signal.SIGINT)
        assert b"KeyboardInterrupt" in host.communicate()[1]
    agent = make([call("wait"), "done"], probe("wait"), durable=True)
    async with Runtime([agent], store=SQLiteStore(path)) as runtime:
        (run,) = await runtime.recover()
        assert (await run.wait()).reason == "completed"


def test_a_handler_that_raises_loses_no_other_message():
    heard = []

    class Clumsy(Actor):
        def receive(self, message):
            heard.append(message)
            if message == 0:
                for more in 1, 2, 3:
                    self.post(more)
            if message == 1:
                raise ValueError

    with pytest.raises(ValueError):
        (actor := Clumsy()).post(0)
    actor.post(4)
    assert heard == [0, 1, 2, 3, 4]
