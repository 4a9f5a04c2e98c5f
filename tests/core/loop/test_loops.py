import pytest

from checkrein import LoopGuard, StopReason
from checkrein.testing import call
from support import VIRTUAL, make, notices, play, probe

pytestmark = VIRTUAL


async def run(pattern, **options):
    """Each letter is a call with its own arguments. Gives the outcome and the letters that ran."""
    work = probe("work", **options.pop("tool", {}))
    script = [*(call("work", n=ord(letter)) for letter in pattern), "done"]
    outcome = await play(make(script, work, **options))
    return outcome, "".join(map(chr, work.began))


@pytest.mark.parametrize("pattern", ["AAAA", "ABABABA", "ABCABCABCA", "AAABAA"])
async def test_a_call_repeated_after_its_nudge_ends_the_run(pattern):
    outcome, ran = await run(pattern)
    assert (outcome.reason, ran) == (StopReason.LOOP_DETECTED, pattern[:-1])
    assert '{"n":65}' in outcome.detail
    assert "polling=True" in outcome.detail


@pytest.mark.parametrize(
    ("pattern", "nudges"),
    [("AAA", 1), ("1T2T3T4T5T6T", 1), ("ABCDEFG", 0), ("AAbcdefghijklmAA", 0)],
)
async def test_healthy_work_finishes(pattern, nudges):
    outcome, ran = await run(pattern)
    assert (outcome.output, ran, len(notices(outcome, "nudge"))) == ("done", pattern, nudges)


async def test_the_nudge_follows_the_third_result():
    outcome, _ = await run("AAA")
    assert [(m.role, m.notice) for m in outcome.messages[-3:-1]] == [
        ("tool", False),
        ("user", True),
    ]


@pytest.mark.parametrize("options", [{"tool": {"polling": True}}, {"loop_guard": None}])
async def test_polling_and_an_absent_guard_allow_any_repeats(options):
    outcome, ran = await run("A" * 10, **options)
    assert (outcome.output, ran, notices(outcome, "nudge")) == ("done", "A" * 10, [])


async def test_the_guard_can_stop_at_once():
    outcome, ran = await run("ABCAA", loop_guard=LoopGuard(repeats=2, window=3, nudge=False))
    assert (outcome.reason, ran) == (StopReason.LOOP_DETECTED, "ABCA")


async def test_failed_calls_count_against_retries_instead():
    outcome, ran = await run("A" * 9, tool={"raises": OSError(), "retries": 6})
    assert (outcome.reason, ran, notices(outcome, "nudge")) == ("tool_failed", "A" * 7, [])


async def test_repeatable_effects_are_guarded_too():
    outcome, ran = await run("AAAA", tool={"effect": True, "repeat": "allowed"})
    assert (outcome.reason, ran) == (StopReason.LOOP_DETECTED, "AAA")


async def test_repeats_within_one_batch():
    work = probe("work", takes=1)
    outcome = await play(make([[call("work")] * 50], work))
    assert (outcome.reason, work.done) == (StopReason.LOOP_DETECTED, [0, 0, 0])
    assert (outcome.usage.turns, len(notices(outcome, "nudge"))) == (2, 1)


async def test_rewording_escapes_the_guard_but_not_the_budget():
    outcome = await play(make(lambda request: call("work", n=request.turn), probe("work")))
    assert outcome.limit == "turns"
