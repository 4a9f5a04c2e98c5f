"""The project as a user installs it. These tests need the package index."""

import subprocess
import sys
import zipfile

import pytest

from support.paths import ROOT

pytestmark = pytest.mark.timeout(400)


def run(*command, cwd):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
@pytest.mark.long
def test_an_install_runs_the_demo_and_an_example_outside_the_checkout(source, tmp_path):
    if source == "wheel":
        run(sys.executable, "-m", "build", "--outdir", tmp_path, ROOT, cwd=tmp_path)
        (target,) = tmp_path.glob("*.whl")
        with zipfile.ZipFile(target) as wheel:
            assert set(wheel.namelist()) >= {
                "checkrein/py.typed",
                "checkrein_adapters/py.typed",
                "checkrein_adapters/service/_console/static/index.html",
            }
    elif (ROOT / ".git").exists():
        target = f"git+{ROOT.as_uri()}"
    else:
        pytest.skip("this is not a git checkout")
    run(sys.executable, "-m", "venv", "--without-pip", "env", cwd=tmp_path)
    pip = sys.executable, "-m", "pip", "--python", "env"
    run(*pip, "install", "--quiet", "--no-compile", target, cwd=tmp_path)
    example = run(tmp_path / "env/bin/python", ROOT / "docs/examples/shop.py", cwd=tmp_path)
    assert "Cents refunded" in example
    assert "loop_detected" in run(tmp_path / "env/bin/checkrein", "demo", cwd=tmp_path)
