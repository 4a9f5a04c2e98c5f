"""A few seconds of the soak, and that its verdict can be a failure."""

import os
import subprocess
import sys

import pytest

from checkrein import Runtime
from checkrein.testing import call
from soak import jobs, verdict
from support import make, probe


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
@pytest.mark.long
def test_a_short_soak_passes(backend, tmp_path):
    command = [sys.executable, "-m", "soak", backend, "--minutes", "0.05"]
    env = os.environ | {"TMPDIR": str(tmp_path)}
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    for kind in (*jobs.KINDS, jobs.DURABLE):
        assert f" {kind.name}: " in done.stdout


@pytest.mark.anyio
async def test_the_files_can_contradict_the_store(tmp_path):
    async with Runtime() as runtime:
        agent = make([call("pay"), "Done."], probe("pay", effect=True))
        run_id = (await runtime.run(agent, "go")).run_id
        (tmp_path / "started").write_text(f"{run_id}\nlost\n")
        (tmp_path / "payments").write_text("other pay_if_approved\n" * 2)
        found = [line async for line in verdict.discrepancies(runtime, tmp_path)]
    assert found == [
        "other pay_if_approved was made 2 times",
        "other pay_if_approved was not approved",
        f"{run_id} pay is reported as applied, and was not made",
        "the store has no ending for lost",
        "other pay_if_approved was made, and is not reported",
    ]


@pytest.mark.anyio
async def test_a_leak_is_told_from_warming_up():
    base = verdict.sample()
    samples = [base | {"threads": 10 * n, "sockets": 100 * min(n, 2)} for n in range(8)]
    assert list(verdict.growth(samples)) == ["threads grew from 30 to 70"]
