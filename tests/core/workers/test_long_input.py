"""G3 without redaction: long arguments and results hold up no other run."""

import json
import threading
from dataclasses import dataclass
from typing import Any

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from checkrein import hooks
from checkrein._loop import arguments
from checkrein._vocabulary import limits
from checkrein.testing import call
from support import make, play, probe, results

pytestmark = pytest.mark.anyio


@hooks.before_tool
async def lengthen(call, ctx):
    return hooks.Rewrite({"note": {"text": "x" * 40_000}})


@pytest.mark.parametrize(
    ("sizes", "policy", "on_the_loop"),
    [
        ([10], [], True),
        ([40_000], [], False),
        ([9_000, 9_001, 9_002, 9_003], [], False),
        ([10], [lengthen], False),
    ],
    ids=["short", "long", "long together", "made long"],
)
async def test_long_arguments_are_validated_off_the_event_loop(sizes, policy, on_the_loop):
    threads = {}

    @dataclass
    class Note:
        text: str

        def __post_init__(self):
            threads.setdefault(len(self.text), threading.current_thread())

    async def keep(note: Note) -> str:
        return "kept"

    calls = [call("keep", note={"text": "x" * size}) for size in sizes]
    outcome = await play(make([calls, "ok"], keep, hooks=policy))
    assert results(outcome) == ["kept"] * len(sizes)
    assert (threads[max(threads)] is threading.current_thread()) is on_the_loop


@pytest.mark.parametrize(("rows", "runs"), [(4_000, True), (6_000, False)])
async def test_slips_are_looked_for_only_up_to_a_size(rows, runs):
    async def keep(rows: list[dict[str, Any]], note: str = "") -> str:
        return "kept"

    (result,) = results(await play(make([call("keep", rows=[{}] * rows, note=None), "ok"], keep)))
    assert result == "kept" if runs else "$.note" in result


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(st.text('[]{}"\\é', max_size=6), st.sampled_from([0, 1]))
def test_brackets_in_strings_do_not_count_as_nesting(text, excess):
    value = text
    for level in range(limits.ARGUMENT_DEPTH - 1 + excess):
        value = [text, value, ""] if level % 2 else {text: value}
    written = json.dumps({"a": value, "b": [[text]]})
    if excess:
        with pytest.raises(ValueError, match="nest more than"):
            arguments.parse(written)
    else:
        assert arguments.parse(written)["a"] == value


async def test_a_cut_result_keeps_its_end():
    text = "first " + "x" * 100_000 + " last"
    (result,) = results(await play(make([call("t"), "ok"], probe("t", returns=text))))
    assert (
        result
        == f"{text[:39_950]}\n[truncated: {len(text) - 49_950} more characters]\n{text[-10_000:]}"
    )
