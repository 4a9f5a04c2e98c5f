"""The code of docs/frameworks.md, as it is on the page, under the real frameworks."""

import json
import os
import re
import signal
import subprocess
from contextlib import suppress

import anyio
import pytest

from checkrein_adapters.sqlite import SQLiteStore
from support.cli import COMMAND
from support.paths import ROOT
from support.service import until

PYTHON = "CHECKREIN_TEST_RECIPES_PYTHON"
PAGE = (ROOT / "docs/frameworks.md").read_text()
FILES = dict(re.findall(r'^```python title="(.*?)"\n(.*?)^```', PAGE, re.S | re.M))
NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "LANGCHAIN_TRACING_V2": "false",
    "LANGSMITH_TRACING": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "OTEL_SDK_DISABLED": "true",
    "PYDANTIC_AI_NO_BANNER": "1",
    "PYDANTIC_AI_NO_VERSION_CHECK": "1",
}
TURN = "acme", "t1", 1, "500"


@pytest.fixture(scope="module", params=[n[5:-3] for n in FILES if n.startswith("with_")])
def driver(request):
    if not (python := os.environ.get(PYTHON)):
        pytest.skip(f"needs an environment with the dependency group `recipes`: set {PYTHON}")
    paths = os.pathsep.join(str(ROOT / name) for name in ("actors", "adapters", "tests/support"))
    with subprocess.Popen(
        [python, "-m", "recipe_app", request.param],
        env={"PATH": os.environ["PATH"], "PYTHONPATH": paths, **NO_TELEMETRY},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        yield process
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


class App:
    """The page's files in a folder. Each `play` is a new process."""

    def __init__(self, driver, folder):
        self._driver, self.folder = driver, folder
        for name, code in FILES.items():
            (folder / name).write_text(code)

    def begin(self, *turns, kill=""):
        print(json.dumps([str(self.folder), kill, turns]), file=self._driver.stdin, flush=True)

    def wait(self):
        return int(self._driver.stdout.readline())

    def play(self, *turns, kill=""):
        self.begin(*turns, kill=kill)
        assert self.wait() == (-signal.SIGKILL if kill else 0)

    def lines(self, name):
        return file.read_text().splitlines() if (file := self.folder / name).exists() else []

    def on_store(self, work):
        async def main():
            store = SQLiteStore(self.folder / "runs.db")
            try:
                return await work(store)
            finally:
                await store.aclose()

        return anyio.run(main)


@pytest.fixture
def app(driver, tmp_path):
    return App(driver, tmp_path)


def test_the_page_has_its_three_recipes():
    names = "governed", "with_pydantic_ai", "with_openai_agents", "with_langchain"
    assert list(FILES) == [f"{name}.py" for name in names]


@pytest.mark.parametrize(
    ("moment", "told"), [("after the call", "Refunded 500 on A-7"), ("in the tool", "unknown")]
)
def test_killed_after_the_effect_and_resumed_it_happens_once(app, moment, told):
    app.play(TURN, kill=moment)
    (run_id,) = app.lines("calls")
    assert (app.lines("refunds"), app.lines("answers")) == (["A-7 500"], [])

    async def end_the_lease(store):
        await store.renew((await store.load(run_id)).host, 0)

    app.on_store(end_the_lease)
    app.play(TURN)
    assert app.lines("calls") == [run_id, run_id], "the framework did not call the tool again"
    assert app.lines("refunds") == ["A-7 500"]
    (answer,) = app.lines("answers")
    assert told in answer


def test_calls_with_one_id_stay_apart_by_thread_owner_turn_and_step(app):
    others = ("acme", "t2", 1, "500"), ("bolt", "t1", 1, "500"), ("acme", "t1", 2, "500 600")
    app.play(TURN, *others)
    assert app.lines("refunds") == ["A-7 500"] * 4 + ["A-7 600"]
    assert len(set(app.lines("calls"))) == 5
    once = "Refunded 500 on A-7"
    assert app.lines("answers") == [once, once, once, f"{once} | Refunded 600 on A-7"]


@pytest.mark.parametrize("driver", ["langchain"], indirect=True)
def test_a_wait_for_approval_survives_a_kill_and_ends_with_the_decision(app):
    turn = "acme", "t1", 1, "20000"
    app.play(turn, kill="after the call")
    app.begin(turn)
    until(lambda: len(app.lines("calls")) > 1)
    assert app.lines("refunds") == []
    (app.folder / "my_app.py").write_text("from support import recipe_app as payments")

    def command(*words):
        options = {"cwd": app.folder, "env": os.environ | {"KILL": ""}}
        return subprocess.check_output([COMMAND, *words, "--store", "runs.db"], **options)

    (run,) = app.on_store(lambda store: store.runs())
    (asked,) = [
        event
        for event in map(json.loads, app.on_store(lambda store: store.events(run.run_id)))
        if event["type"] == "approval_requested"
    ]
    command("approve", "governed:billing", run.run_id, asked["call_id"])
    assert app.wait() == 0
    assert app.lines("refunds") == ["A-7 20000"]
    assert app.lines("answers") == ["Refunded 20000 on A-7"]
