"""G5 and G6 with real processes, real signals and both databases."""

import signal
import subprocess
import sys

import anyio
import msgspec
import psutil
import pytest

from checkrein import Runtime, events
from support import checked, host, statuses
from support.databases import open_store, postgres_url, store_address  # noqa: F401


@pytest.fixture
def site(store_address, tmp_path):  # noqa: F811
    site = Site(store_address, tmp_path / "world")
    yield site
    for process in site.processes:
        with process:
            process.kill()


class Site:
    def __init__(self, address, world):
        self.address, self.world, self.processes = address, world, []
        world.touch()

    def spawn(self, *arguments, stdin=subprocess.DEVNULL):
        backend = ("asyncio", "trio")[len(self.processes) % 2]
        command = [sys.executable, host.__file__, self.address, self.world, backend, *arguments]
        self.processes.append(
            subprocess.Popen(command, stdin=stdin, stdout=subprocess.PIPE, text=True)
        )
        return self.processes[-1]

    def count(self, effect):
        return self.world.read_text().split().count(effect)

    def pause(self):
        async def main():
            async with Runtime(store=open_store(self.address)) as runtime:
                assert (await runtime.run(host.build(self.world), "go", run_id="r")).pending

        anyio.run(main)

    def recover(self, *, durable):
        async def main():
            agent = host.build(self.world, durable=durable)
            async with Runtime([agent], store=open_store(self.address)) as runtime:
                while not (runs := await runtime.recover()):
                    await anyio.sleep(0.1)
                return checked(await runs[0].wait())

        return anyio.run(main)

    def ledger(self):
        async def main():
            store = open_store(self.address)
            try:
                assert (await store.verify()).problems == []
                return [msgspec.json.decode(e, type=events.Event) for e in await store.events("r")]
            finally:
                await store.aclose()

        return anyio.run(main)


@pytest.mark.long
def test_eight_racing_approvals_give_exactly_one_effect(site):
    site.pause()
    racers = [site.spawn("approve", stdin=subprocess.PIPE) for _ in range(8)]
    assert [racer.stdout.readline() for racer in racers] == ["ready\n"] * 8
    for racer in racers:
        racer.stdin.close()
    said = {racer.pid: racer.stdout.read().strip() for racer in racers}
    (winner,) = [pid for pid in said if said[pid] == "completed saved"]
    assert set(said.values()) <= {"completed saved", "claimed", "ended"}
    assert (site.count("submit"), site.count("count")) == (1, 1)
    approvers = [e.by for e in site.ledger() if isinstance(e, events.ApprovalDecided)]
    assert approvers == [f"person {winner}"]


@pytest.mark.parametrize("durable", [False, True], ids=["approved", "durable"])
@pytest.mark.parametrize(
    ("point", "reason", "status", "effects"),
    [
        ("before intent", "completed", "applied", 1),
        ("after intent", "effect_unknown", "unknown", 0),
        ("after effect", "effect_unknown", "unknown", 1),
        ("after result", "completed", "applied", 1),
    ],
)
@pytest.mark.long(keep=1)
def test_a_kill_around_an_effect_never_gives_two(site, durable, point, reason, status, effects):
    if not durable:
        site.pause()
    arguments = ["start", "durable"] if durable else ["approve"]
    assert site.spawn(*arguments, f"KILL:{point}").wait() == -signal.SIGKILL
    outcome = site.recover(durable=durable)
    assert (outcome.reason, statuses(outcome)) == (reason, [("submit", status)])
    assert (site.count("submit"), site.count("count")) == (effects, 1)
    assert site.ledger() == outcome.trace


@pytest.mark.parametrize(
    ("point", "reason", "effects"),
    [("before intent", "completed", 1), ("after intent", "effect_unknown", 0)],
)
@pytest.mark.long
def test_a_frozen_host_that_wakes_writes_nothing_and_starts_no_effect(site, point, reason, effects):
    frozen = site.spawn("start", "durable", f"STOP:{point}")
    while psutil.Process(frozen.pid).status() != psutil.STATUS_STOPPED:
        assert frozen.poll() is None
    outcome = site.recover(durable=True)
    frozen.send_signal(signal.SIGCONT)
    assert frozen.stdout.read() == "crashed unsaved\n"
    assert (outcome.reason, site.count("submit")) == (reason, effects)
    assert site.ledger() == outcome.trace


def test_a_cancel_reaches_a_run_in_another_process(site):
    async def cancel():
        async with Runtime(store=open_store(site.address)) as runtime:
            await runtime.cancel("r", by="ops", reason="wrong town")

    holder = site.spawn("hang")
    assert holder.stdout.readline() == "ready\n"
    anyio.run(cancel, backend="trio")
    assert holder.stdout.read() == "cancelled saved\n"
    assert site.ledger()[-1].detail == "Cancelled by ops: wrong town"
