"""`checkrein worker` processes on a real Temporal server and PostgreSQL."""
# ruff: noqa: F811

import asyncio
import os
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from checkrein import Runtime
from checkrein_adapters.temporal import RunQueue
from support.cli import COMMAND
from support.databases import open_store, postgres_url  # noqa: F401
from support.paths import ROOT, SUPPORT
from support.queued import (  # noqa: F401
    SERVER,
    agent,
    anyio_backend,
    client,
    environment,
    marks,
    prompt,
    result,
    task_queue,
    until,
)

pytestmark = pytest.mark.anyio
AGENTS = SUPPORT / "queued.py"


@pytest.fixture
def spawn(client, task_queue, postgres_url):
    workers = []

    def start(*options):
        command = [COMMAND, "worker", f"{AGENTS}:agent", "--temporal", os.environ[SERVER]]
        command += ["--store", postgres_url, "--task-queue", task_queue, *options]
        workers.append(subprocess.Popen(command, env=environment()))
        return workers[-1]

    yield start
    for worker in workers:
        worker.kill()
        worker.wait()


def held_by(worker):
    held = (mark.split() for mark in marks() if mark.startswith("go "))
    return {run_id for _, run_id, pid in held if int(pid) == worker.pid}


async def test_two_workers_share_200_runs_and_one_is_killed(
    client, task_queue, postgres_url, spawn
):
    victim, survivor = (spawn("--max-running", "50", "--lease", "6") for _ in range(2))
    async with Runtime([agent], store=open_store(postgres_url)) as runtime:
        queue = RunQueue(client, runtime, task_queue=task_queue, heartbeat_timeout=5)
        tools = ["pay wait", "pay wire"] * 100
        run_ids = [await queue.start(agent, prompt(each)) for each in tools]
        await until(lambda: len(held_by(victim)) >= 40 and len(held_by(survivor)) >= 40)
        victim.kill()
        victim.wait()
        lost, marked = held_by(victim), marks()
        Path("go").touch()

        results = await asyncio.gather(*(result(client, run_id) for run_id in run_ids))
        reasons = {run_id: each["reason"] for run_id, each in zip(run_ids, results, strict=True)}
        assert reasons == {run_id: (await runtime.outcome(run_id)).reason for run_id in run_ids}
        assert (await runtime.store.verify()).problems == []

    assert set(reasons.values()) == {"completed", "effect_unknown"}, Counter(reasons.values())
    for run_id in lost:
        in_flight = f"wired {run_id}" in marked
        assert reasons[run_id] == ("effect_unknown" if in_flight else "completed")
    assert lost & held_by(survivor)
    effects = {mark: count for mark, count in marks().items() if not mark.startswith("go ")}
    assert set(effects.values()) == {1}
    assert all(f"paid {run_id}" in effects for run_id in run_ids if reasons[run_id] == "completed")


async def test_a_stopped_worker_hands_its_runs_over(client, task_queue, postgres_url, spawn):
    leaving = spawn("--lease", "600")
    async with Runtime([agent], store=open_store(postgres_url)) as runtime:
        queue = RunQueue(client, runtime, task_queue=task_queue, heartbeat_timeout=600)
        waiter, wirer = [await queue.start(agent, prompt(t)) for t in ("pay wait", "wire pay")]
        await until(lambda: len(held_by(leaving)) == 2)
        leaving.terminate()
        await until(Path("interrupted").exists)
        Path("go").touch()
        await until(lambda: leaving.poll() is not None)
        assert leaving.returncode == 0
        assert [await runtime.outcome(waiter), await runtime.outcome(wirer)] == [None, None]
        async with queue.worker():
            for run_id in waiter, wirer:
                assert (await result(client, run_id))["reason"] == "completed"
    assert [marks()[m] for m in (f"paid {waiter}", f"wired {wirer}", f"paid {wirer}")] == [1, 1, 1]


async def test_the_manuals_example_works(client, task_queue):
    page = (ROOT / "docs" / "temporal.md").read_text()
    code = re.search(r"```python\n(.*?)```", page, re.S)[1]
    own_queue = code.replace("), runtime)", f"), runtime, task_queue={task_queue!r})")
    Path("valves.py").write_text(own_queue)
    command = [COMMAND, "worker", "valves:agent", "--store", "runs.db", "--task-queue", task_queue]
    address = os.environ[SERVER]
    with subprocess.Popen(command, env=environment() | {"TEMPORAL_ADDRESS": address}) as worker:
        try:
            said = subprocess.check_output([sys.executable, "valves.py", address], timeout=90)
        finally:
            worker.kill()
    assert said == b"The water is off.\n"


@pytest.mark.parametrize(
    ("name", "message"), [("plain", "needs durable=True"), ("agent", "Name the Temporal server")]
)
@pytest.mark.long
def test_a_worker_says_what_it_lacks(name, message, tmp_path):
    command = [COMMAND, "worker", f"{AGENTS}:{name}", "--store", tmp_path / "runs.db"]
    done = subprocess.run(command, env=environment(), capture_output=True, text=True)
    assert (done.returncode, message in done.stderr) == (2, True), done.stderr
