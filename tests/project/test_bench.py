"""The benchmarks still run, at a tiny size and without the peers, and judge what they measure."""

import json
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from support.paths import ROOT


def python(*arguments):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("workloads", "contenders", "count"),
    [
        ("W1", "checkrein,bare", 2),
        ("durable", "checkrein,bare", 2),
        ("W2 W3 W5", "trio", 3),
        ("per-second at-once", "trio", 2),
        ("W4 http scale cancel soak", "checkrein", 5),
    ],
)
@pytest.mark.long
def test_workloads_run_and_verify(workloads, contenders, count, tmp_path):
    path, chart = tmp_path / "results.json", tmp_path / "chart.svg"
    options = "-c", contenders, "-r", 1, "--size", 0.0005, "--json", path, "--chart", chart
    done = python("-m", "bench", *workloads.split(), *options)
    assert done.returncode == 0, done.stdout + done.stderr
    assert len(json.loads(path.read_text())["measurements"]) == count
    assert all(f"| {name}: " in done.stdout for name in workloads.split())
    assert "| met" not in done.stdout  # a trial proves nothing
    assert "checkrein" in "".join(ElementTree.parse(chart).getroot().itertext())


def test_a_contender_that_skips_work_is_caught():
    cheat = (
        "import bench.contenders.bare as bare, bench.once\n"
        "async def play(run): return 'done'\n"
        "bare.build = lambda wire: play\n"
        "bench.once._main('W1', 'bare', '0.001')"
    )
    done = python("-c", cheat)
    assert (done.returncode, done.stdout) == (1, "")
    assert "wrong call counts" in done.stderr


def test_targets_are_judged_by_the_ratios_within_rounds(tmp_path):
    rates = {"checkrein": [900, 300, 620], "agno": [290, 310, 200], "strands": [100]}
    measurements = [
        {"workload": "W1", "contender": name, "round": number, "figures": {"runs_per_cpu_s": rate}}
        for name, each in rates.items()
        for number, rate in enumerate(each)
    ]
    failed = {"workload": "W2", "contender": "agno", "round": 0, "figures": {"error": "no answer"}}
    results = {"format": 1, "machine": "", "size": 1, "versions": {}}
    (path := tmp_path / "results.json").write_text(
        json.dumps(results | {"measurements": [*measurements, failed]})
    )
    done = python("-m", "bench", "--read", path)
    text = " ".join(done.stdout.split())
    assert "to Agno | 3.10 (0.97 to 3.10) | >= 3 | met |" in text
    assert "to Strands | 9.00 | >= 10 | MISSED |" in text
    assert (done.returncode, text.endswith("FAILED: agno in W2 no answer")) == (1, True)


@pytest.mark.long
def test_the_store_benchmark_runs():
    done = python("-m", "bench.stores", "--size", 0.001, "--rounds", 1)
    assert done.returncode == 0, done.stderr
    assert all(part in done.stdout for part in ("writes a run", "with SQLite", "100 paused runs"))


@pytest.mark.long
def test_the_transport_benchmark_runs():
    done = python("-m", "bench.transport", 2)
    assert done.returncode == 0, done.stderr
    assert all(part in done.stdout for part in ("direct_us", "httpx2_us"))


@pytest.mark.long
def test_the_search_benchmark_runs():
    done = python("-m", "bench.search", "--runs", 100)
    assert done.returncode == 0, done.stderr
    assert all(f"{name}: median" in done.stdout for name in ("reference", "short id", "words"))
