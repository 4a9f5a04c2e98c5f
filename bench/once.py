"""One measurement in this process, as one line of JSON. This is the thing to profile.

Usage: python -m bench.once WORKLOAD CONTENDER [SIZE]
"""

import json
import subprocess
import sys
from pathlib import Path

from bench import loops
from bench.compared import Figures
from bench.field import CONTENDERS
from bench.workloads import WORKLOADS


def in_new_process(workload: str, name: str, size: float) -> Figures:
    """The figures, or `{"error": why}` if the contender failed or gave a wrong result."""
    command = [sys.executable, "-m", "bench.once", workload, name, str(size)]
    limit = (7_200 if workload == "soak" else 600) * max(1, size)
    try:
        done = subprocess.run(
            command, cwd=Path(__file__).parent.parent, capture_output=True, text=True, timeout=limit
        )
    except subprocess.TimeoutExpired:
        return {"error": f"no result in {limit:.0f} s"}
    if done.returncode:
        return {"error": done.stderr.strip()[-2000:] or f"exit code {done.returncode}"}
    figures: Figures = json.loads(done.stdout.splitlines()[-1])
    return figures


def _main(workload: str, name: str, size: str = "1") -> None:
    contender, measure = CONTENDERS[name], WORKLOADS[workload].measure

    async def main() -> Figures:
        return await measure(contender, float(size))

    print(json.dumps(loops.run(contender.loop, main)), flush=True)


if __name__ == "__main__":
    _main(*sys.argv[1:])
