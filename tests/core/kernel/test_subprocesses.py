"""Stopping a tool reaches the subprocesses, tasks and threads that it started, and no others."""

import asyncio
import contextlib
import gc
import signal
import subprocess
import time

import anyio
import psutil
import pytest
import trio

from checkrein import Budget, Runtime, tool
from checkrein.testing import call
from support import make

pytestmark = [pytest.mark.anyio, pytest.mark.filterwarnings("ignore::ResourceWarning")]


class Job:
    """A shell with a child of its own. It runs until it is killed or told to `finish`."""

    def __init__(self, folder):
        self.folder = folder
        wait = "until [ -e go ]; do sleep 0.02; done; touch marker"
        script = f"trap 'touch asked; exit' USR1; ({wait}) & echo $$ $! > ids; wait"
        self.command = ["sh", "-c", f"cd {folder}; {script}"]

    async def begun(self):
        ids = self.folder / "ids"
        with anyio.fail_after(10):
            while not (ids.exists() and ids.read_text()):
                await anyio.sleep(0.01)
        self.ids = [int(word) for word in ids.read_text().split()]
        for _ in range(20):  # until the call that starts it has returned
            await anyio.wait_all_tasks_blocked()

    def is_running(self):
        for pid in self.ids:
            with contextlib.suppress(psutil.NoSuchProcess):
                if psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
                    return True
        return False

    def finish(self):
        (self.folder / "go").touch()

    async def ended(self):
        """Whether it did its work."""
        with anyio.fail_after(10):
            while self.is_running():
                await anyio.sleep(0.01)
        return (self.folder / "marker").exists()


@pytest.fixture
def job(tmp_path):
    made = Job(tmp_path)
    yield made
    made.finish()


async def run_process(command):
    await anyio.run_process(command)


async def unnamed_block(command):
    async with await anyio.open_process(command):
        await anyio.sleep_forever()


async def reading(command):
    async with await anyio.open_process(command) as process:
        await process.stdout.receive()


async def leaving_the_block(command):
    async with await anyio.open_process(command):
        pass


async def exit_stack(command):
    async with contextlib.AsyncExitStack() as stack:
        await stack.enter_async_context(await anyio.open_process(command))
        await anyio.sleep_forever()


async def own_context_manager(command):
    @contextlib.asynccontextmanager
    async def running():
        async with await anyio.open_process(command) as process:
            yield process

    async with running() as process:
        await process.wait()


async def task_group(command):
    async with anyio.create_task_group() as group:
        group.start_soon(anyio.run_process, command)


async def own_timeout(command):
    with anyio.fail_after(100):
        await anyio.run_process(command)


async def popen(command):
    process = subprocess.Popen(command)
    while process.poll() is None:
        await anyio.sleep(0.01)


async def trio_run_process(command):
    await trio.run_process(command)


async def trio_nursery(command):
    async with trio.open_nursery() as nursery:
        process = await nursery.start(trio.run_process, command)
        await process.wait()


async def asyncio_wait(command):
    await (await asyncio.create_subprocess_exec(*command)).wait()


async def asyncio_communicate(command):
    process = await asyncio.create_subprocess_exec(*command, stdout=subprocess.PIPE)
    await asyncio.wait_for(process.communicate(), 100)


async def asyncio_gather(command):
    await asyncio.gather(anyio.run_process(command), asyncio.sleep(100))


async def asyncio_task_group(command):
    async with asyncio.TaskGroup() as group:
        group.create_task(asyncio_wait(command))


ANYWHERE = [
    run_process,
    unnamed_block,
    reading,
    leaving_the_block,
    exit_stack,
    own_context_manager,
    task_group,
    own_timeout,
    popen,
]
WAYS = {
    "asyncio": [*ANYWHERE, asyncio_wait, asyncio_communicate, asyncio_gather, asyncio_task_group],
    "trio": [*ANYWHERE, trio_run_process, trio_nursery],
}


def has_open_transport():
    """asyncio closes one a little after its process ends, and needs its loop for that."""
    found = (each for each in gc.get_objects() if asyncio.SubprocessTransport in type(each).__mro__)
    return any(not (each.is_closing() or each._loop.is_closed()) for each in found)


def agent_of(work, **options):
    return make([call("work"), "done"], tool(work, name="work", **options))


@contextlib.asynccontextmanager
async def cancelled(work, job):
    """With an allowance so long that its end cannot be what stops anything."""
    async with Runtime(cleanup=60) as runtime:
        run = await runtime.start(agent_of(work), "go")
        await job.begun()
        await anyio.sleep(0.05)
        run.cancel()
        yield


@pytest.mark.parametrize(
    ("anyio_backend", "way"), [(backend, way) for backend in WAYS for way in WAYS[backend]]
)
@pytest.mark.long(keep=10)
async def test_a_cancel_kills_the_command_and_its_children_and_clean_up_may_await(job, way):
    tidied = anyio.Event()

    async def work() -> None:
        try:
            await way(job.command)
        finally:
            await anyio.run_process(["sleep", "0.05"])
            tidied.set()

    async with cancelled(work, job):
        assert not await job.ended()
        with anyio.fail_after(10):
            await tidied.wait()
            while way in (asyncio_wait, asyncio_communicate) and has_open_transport():
                await anyio.sleep(0.01)


@pytest.mark.parametrize("how", ["timeout", "deadline", "shutdown"])
@pytest.mark.long(keep=4)
async def test_every_kind_of_stop_kills_the_command(job, how):
    async def work() -> None:
        await anyio.run_process(job.command)

    async with Runtime(cleanup=60) as runtime:
        agent = agent_of(work, timeout=0.7 if how == "timeout" else None)
        await runtime.start(agent, "go", budget=Budget(seconds=0.7 if how == "deadline" else 100))
        await job.begun()
        if how != "shutdown":
            assert not await job.ended()
    assert not await job.ended()


async def test_a_tool_may_first_end_its_command_gently(job):
    async def work() -> None:
        async with await anyio.open_process(job.command, stdout=None, stderr=None) as process:
            try:
                await anyio.sleep_forever()
            finally:
                await anyio.sleep(0.05)
                process.send_signal(signal.SIGUSR1)
                await process.wait()

    async with cancelled(work, job):
        assert not await job.ended()
    assert (job.folder / "asked").exists()


@pytest.mark.parametrize("kept_in", ["a list", "a closure"])
async def test_a_process_that_is_kept_elsewhere_goes_on(job, kept_in):
    kept, shared = [], None

    async def work() -> None:
        nonlocal shared
        process = await anyio.open_process(job.command)
        if kept_in == "a list":
            kept.append(process)
        else:
            shared = process
        await process.wait()

    async with cancelled(work, job):
        pass
    job.finish()
    assert await job.ended()
    await (shared or kept[0]).aclose()


async def behind_a_scope(command):
    with anyio.CancelScope(shield=True):
        await anyio.run_process(command)


async def behind_asyncio_shield(command):
    task = asyncio.create_task(asyncio_wait(command))
    await asyncio.shield(task)


@pytest.mark.parametrize(
    ("anyio_backend", "way"),
    [("asyncio", behind_a_scope), ("trio", behind_a_scope), ("asyncio", behind_asyncio_shield)],
)
async def test_a_shielded_command_goes_on(job, way):
    async def work() -> None:
        await way(job.command)

    async with cancelled(work, job):
        await anyio.sleep(0.1)
        job.finish()
        assert await job.ended()


async def test_a_thread_that_the_tool_awaits_can_see_the_stop():
    seen = []

    def poll():
        seen.append("began")
        try:
            for _ in range(1000):
                anyio.from_thread.check_cancelled()
                time.sleep(0.01)
        except BaseException:
            seen.append("stopped")
            raise

    async def work() -> None:
        await anyio.to_thread.run_sync(poll)

    async with Runtime() as runtime:
        run = await runtime.start(agent_of(work), "go")
        while not seen:
            await anyio.sleep(0.01)
        run.cancel()
    assert seen == ["began", "stopped"]
