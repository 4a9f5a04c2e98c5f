"""One runtime lives through the whole soak. Another, on the same file, restarts all the time."""

import argparse
import logging
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import aclosing, suppress
from pathlib import Path

import anyio
import psutil

from checkrein import Runtime
from checkrein.stores import StoreError
from checkrein_adapters.sqlite import SQLiteStore
from soak import jobs, verdict
from soak.tools import SECRET

_KEY = "the key of the soak's ledger"
_IN_FLIGHT = 40


class Soak:
    def __init__(self, folder: Path, seconds: float, share: float) -> None:
        self._folder, self._seconds, self._share = folder, seconds, share
        self._database = folder / "runs.db"
        self._callers = jobs.Callers(folder)
        self._samples: list[verdict.Sample] = []

    async def run(self) -> bool:
        async with aclosing(SQLiteStore(self._database, key=_KEY)) as store:
            head = await store.head()
            command = [sys.executable, "-m", "soak.outside", self._database, self._folder / "notes"]
            with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
                self._outside = psutil.Process(other.pid)
                before = verdict.sample()
                await self._rounds(store, other.stdout.readline().decode())
                problems = [*verdict.leftovers(before, verdict.sample())]
            async with Runtime(store=store) as runtime:
                problems += [each async for each in verdict.discrepancies(runtime, self._folder)]
            ledger = await store.verify(head)
        print(f"{ledger.runs} runs, {ledger.records} ledger records")
        return self._report([*problems, *ledger.problems, *verdict.growth(self._samples)])

    async def _rounds(self, store: SQLiteStore, url: str) -> None:
        """Resources are counted between rounds, when no run is under way."""
        self._durable = jobs.agents(url, durable=True)
        rounds, start = max(2, min(40, int(self._seconds / 15))), time.monotonic()
        async with Runtime(jobs.agents(url, durable=False), store=store) as runtime:
            for number in range(1, rounds + 1):
                await self._round(runtime, start + self._seconds * number / rounds)
                self._samples.append(sample := verdict.sample())
                print(f"round {number}:", *(f"{k}={v:.0f}" for k, v in sample.items()), flush=True)
            await self._restart(last=True)

    async def _round(self, runtime: Runtime, end: float) -> None:
        start, used, places = time.monotonic(), self._cpu(), anyio.Semaphore(_IN_FLIGHT)

        async def play(kind: jobs.Kind) -> None:
            try:
                await self._callers.play(runtime, kind)
            finally:
                places.release()

        async def restart() -> None:
            await self._restart()
            while time.monotonic() < end - 2:
                await anyio.sleep(2)
                await self._restart()

        kinds = list(jobs.KINDS)
        async with anyio.create_task_group() as group:
            group.start_soon(restart)
            while kinds or time.monotonic() < end:
                if not kinds and self._cpu() - used < self._share * (time.monotonic() - start):
                    kinds = random.choices(jobs.KINDS, [kind.weight for kind in jobs.KINDS], k=8)
                while kinds:
                    await places.acquire()
                    group.start_soon(play, kinds.pop())
                await anyio.sleep(0.1)

    async def _restart(self, *, last: bool = False) -> None:
        async with aclosing(SQLiteStore(self._database, key=_KEY)) as store:
            with suppress(StoreError):  # The rival kept the lock.
                await self._callers.restart(self._durable, store, last=last)

    def _cpu(self) -> float:
        return sum(os.times()[:4]) + sum(self._outside.cpu_times()[:2])

    def _report(self, problems: list[str]) -> bool:
        counts = self._callers.counts + Counter(verdict.lines(self._folder / "notes"))
        counts["payments"] = len(verdict.lines(self._folder / "payments"))
        counts.update(f"problem: {problem}" for problem in problems)
        for path in self._folder.iterdir():
            if SECRET.encode() in path.read_bytes():
                counts[f"problem: a secret is in {path.name}"] += 1
        for name, (early, late) in verdict.peaks(self._samples).items():
            print(f"{name}: {early:.0f} early, {late:.0f} late")
        for name, count in sorted(counts.items()):
            print(f"{count:7} {name}")
        return not any(name.startswith("problem:") for name in counts)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m soak", description=__doc__)
    parser.add_argument("backend", choices=["asyncio", "trio"])
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--cpu", type=float, default=0.15, help="the share of one core to use")
    options = parser.parse_args()
    folder = Path(tempfile.mkdtemp(prefix="soak-"))
    os.environ["SOAK_FOLDER"] = str(folder)
    logging.basicConfig(filename=folder / "log", level=logging.WARNING)
    soak = Soak(folder, options.minutes * 60, options.cpu)
    passed = anyio.run(soak.run, backend=options.backend)
    passed &= "Internal error" not in (folder / "log").read_text()
    print("Passed." if passed else "Failed.", "The store, the payments and the log are in", folder)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
