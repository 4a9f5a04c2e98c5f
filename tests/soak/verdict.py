"""Compares the store with the files, and late use of resources with early use."""

import gc
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from pathlib import Path

import msgspec
import psutil

from checkrein import Runtime, UnknownRun
from checkrein_adapters._load.vitals import Vitals

Sample = dict[str, float]

_SLACK = {
    "memory_mib": 8,
    "objects": 5_000,
    "tasks": 10,
    "threads": 25,
    "sockets": 25,
    "files": 35,
    "children": 1,
}
"""Pools of idle threads and connections follow the latest burst."""


def lines(path: Path) -> list[str]:
    return path.read_text().splitlines() if path.exists() else []


def sample() -> Sample:
    gc.collect()
    process = psutil.Process()
    held = {"files": process.num_fds(), "children": len(process.children(recursive=True))}
    return msgspec.structs.asdict(Vitals.now()) | held | {"objects": len(gc.get_objects())}


def peaks(samples: list[Sample]) -> dict[str, tuple[float, float]]:
    """Of the second quarter, and of the last."""
    size = len(samples)
    parts = samples[size // 4 : size // 2], samples[size * 3 // 4 :]
    return {name: tuple(max(each[name] for each in part) for part in parts) for name in _SLACK}


def growth(samples: list[Sample]) -> Iterator[str]:
    for name, (early, late) in peaks(samples).items():
        if late > early + _SLACK[name]:
            yield f"{name} grew from {early:g} to {late:g}"


def leftovers(before: Sample, after: Sample) -> Iterator[str]:
    for name in "tasks", "sockets", "children":
        if after[name] > before[name]:
            yield f"{after[name] - before[name]:g} {name} outlived the runtime"


async def discrepancies(runtime: Runtime, folder: Path) -> AsyncIterator[str]:
    paid, approved = Counter(lines(folder / "payments")), set(lines(folder / "approved"))
    for payment, times in paid.items():
        run_id, tool = payment.split()
        if times > 1:
            yield f"{payment} was made {times} times"
        if tool == "pay_if_approved" and run_id not in approved:
            yield f"{payment} was not approved"
    unreported = set(paid)
    for run_id in lines(folder / "started"):
        try:
            outcome = await runtime.outcome(run_id)
        except UnknownRun:
            outcome = None
        if outcome is None or outcome.pending:
            yield f"the store has no ending for {run_id}"
            continue
        for effect in outcome.effects:
            payment = f"{run_id} {effect.tool}"
            if effect.status == "applied" and payment not in paid:
                yield f"{payment} is reported as applied, and was not made"
            if effect.status != "failed":
                unreported.discard(payment)
    for payment in unreported:
        yield f"{payment} was made, and is not reported"
