"""The fuzz targets as quick, seeded properties, and what fuzzing has found."""

import os
import subprocess
import sys

import pytest

from checkrein_adapters._http.sse import EventParser
from fuzz import checkpoints
from fuzz.targets import TARGETS, sample

_REPLIES = {"reply", "transient"}
EXPECTED = {
    "http": (400, _REPLIES),
    "chat": (200, _REPLIES),
    "responses": (200, _REPLIES),
    "messages": (200, _REPLIES),
    "checkpoint": (200, {"completed", "incompatible"}),
    "ledger": (30, {"altered"}),
    "arguments": (150, {"ran", "corrected"}),
    "output": (150, {"completed", "model_failed"}),
}


@pytest.mark.parametrize("name", TARGETS)
@pytest.mark.long
def test_mutated_input_is_read_or_refused_as_documented(name, caplog):
    count, results = EXPECTED[name]
    assert set(sample(TARGETS[name], count)) >= results
    caplog.clear()  # A checkpoint that reads well and makes no sense may end its run `crashed`.


def test_a_parser_that_depends_on_the_cuts_is_caught(monkeypatch):
    forgetful = property(lambda _: False, lambda *_: None)
    monkeypatch.setattr(EventParser, "_after_return", forgetful, raising=False)
    spread = b'data: {"choices":\r\ndata: [{"delta": {"content": "a"}}]}\r\n\r\ndata: [DONE]'
    with pytest.raises(AssertionError):
        TARGETS["chat"].check(spread)
    monkeypatch.undo()
    assert TARGETS["chat"].check(spread) == "reply"


def test_byte_order_marks_are_skipped_however_they_arrive():
    assert TARGETS["chat"].check(b"\xef\xbb\xbf\n" * 3 + TARGETS["chat"].seeds()[0]) == "reply"


@pytest.mark.parametrize(
    "record",
    [
        b'running\n{"version":1}\n{"type":"from_a_newer_release","at":0}',
        b'running\n{"version":1}\n{',
        b'paused\n{"version":1}',
    ],
)
def test_an_unreadable_run_is_refused_and_stops_no_recovery(record):
    assert checkpoints.check(record) == "incompatible"


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap on memory")
@pytest.mark.long
def test_oversized_and_deeply_nested_input_is_refused_under_a_memory_cap():
    env = os.environ | {"MALLOC_ARENA_MAX": "1"}
    command = [sys.executable, "-m", "fuzz.oversized"]
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
