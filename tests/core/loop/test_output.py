import dataclasses
import datetime
import subprocess
import sys

import anyio
import msgspec
import pydantic
import pytest

from checkrein import Agent, Budget, Runtime, StopReason, hooks
from checkrein.testing import call
from support import VIRTUAL, Recording, approve_all, make, notices, play, probe, results


class Leak(msgspec.Struct):
    street: str
    litres: int


@dataclasses.dataclass
class PlainLeak:
    street: str
    litres: int


class CheckedLeak(pydantic.BaseModel):
    street: str
    litres: int = pydantic.Field(gt=0)


GOOD = '{"street": "Kraal", "litres": 3}'


class TestRuns:
    pytestmark = VIRTUAL

    @pytest.mark.parametrize("kind", [Leak, PlainLeak, CheckedLeak])
    @pytest.mark.parametrize("text", [GOOD, f"```json\n{GOOD}\n```"])
    async def test_the_answer_is_an_instance_and_is_stored_as_json(self, kind, text):
        agent = make([text], output=kind)
        async with Runtime() as runtime:
            outcome = await runtime.run(agent, "go")
            await anyio.sleep(1)
            stored = await runtime.outcome(outcome.run_id)
        assert outcome.output == kind(street="Kraal", litres=3)
        assert stored.output == {"street": "Kraal", "litres": 3}
        (request,) = agent.model.requests
        assert request.output_schema["required"] == ["street", "litres"]
        assert '"litres"' in request.messages[-1].content

    @pytest.mark.parametrize(
        ("kind", "text", "value"),
        [(list[int], "[1]", [1]), (bool, "false", False), (Leak | None, "null", None)],
    )
    async def test_any_type_that_a_tool_could_take_will_do(self, kind, text, value):
        outcome = await play(make([text], output=kind))
        assert (outcome.reason, outcome.output) == (StopReason.COMPLETED, value)

    @pytest.mark.parametrize(
        ("bad", "told"),
        [
            ("Three litres", "not valid JSON"),
            ('{"street": "Kraal", "litres": "3"}', "`$.litres`"),
            (f'1, "value": {GOOD}', "not valid JSON"),
            ("[" * 100_000, "not valid JSON"),
        ],
        ids=["prose", "type", "smuggled", "deep"],
    )
    async def test_a_bad_answer_is_corrected_a_bounded_number_of_times(self, bad, told):
        outcome = await play(make([bad, GOOD], output=Leak))
        assert outcome.output == Leak("Kraal", 3)
        assert told in notices(outcome, "correction")[0]
        outcome = await play(make([bad], output=Leak))
        assert (outcome.reason, outcome.output) == (StopReason.MODEL_FAILED, None)
        assert outcome.usage.turns == 4

    async def test_a_report_is_never_passed_off_as_the_type(self):
        agent = make([call("read"), GOOD], probe("read"), output=Leak, budget=Budget(turns=2))
        outcome = await play(agent)
        assert (outcome.limit, outcome.output) == ("turns", None)
        assert (outcome.messages[-1].content, agent.model.requests[-1].output_schema) == (
            GOOD,
            None,
        )

    async def test_escapes_do_not_hide_a_match_from_redaction(self):
        text = '{"street": "\\u004braal", "litres": 3}'
        outcome = await play(make([text], output=Leak, hooks=[hooks.redact("Kraal")]))
        assert outcome.output == Leak("[redacted-1]", 3)

    async def test_it_holds_across_a_pause_and_for_a_sub_agent(self):
        child = Agent("child", model=Recording(["no", GOOD]), output=Leak)
        script = [[call("child", task="x"), call("peek")], GOOD]
        agent = make(script, child.as_tool(), probe("peek", approval=True), output=Leak)
        async with Runtime() as runtime:
            outcome = await approve_all(runtime, await runtime.run(agent, "go"))
        assert (outcome.output, results(outcome)[0]) == (Leak("Kraal", 3), GOOD)


def test_a_type_without_a_schema_is_refused_when_the_agent_is_built():
    with pytest.raises(TypeError, match=r"output=.*cannot be described"):
        make(["x"], output=type("Opaque", (), {}))


@pytest.mark.long
def test_the_type_checker_knows_the_output(tmp_path):
    (tmp_path / "user.py").write_text("""
from typing import assert_type
from checkrein import Agent, Model, Runtime

async def use(runtime: Runtime, model: Model) -> None:
    typed, plain = Agent("a", model=model, output=list[int]), Agent("b", model=model)
    assert_type((await runtime.run(typed, "go")).output, list[int] | None)
    assert_type((await (await runtime.start(typed, "go")).wait()).output, list[int] | None)
    assert_type(plain.run_sync("go").output, str | None)
    Runtime([typed, plain])
""")
    command = [sys.executable, "-m", "mypy", "--strict", "user.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


@pytest.mark.anyio
async def test_a_stored_answer_can_be_asked_for_as_its_type():
    days = dict[str, datetime.date]
    async with Runtime() as runtime:
        done = await runtime.run(make(['{"due": "2030-01-02"}'], output=days), "go")
        failed = await runtime.run(make(["no"], output=days), "go")
        assert (await runtime.outcome(done.run_id)).output == {"due": "2030-01-02"}
        read = await runtime.outcome(done.run_id, output=days)
        assert read.output == done.output == {"due": datetime.date(2030, 1, 2)}
        assert (await runtime.outcome(failed.run_id, output=days)).output is None
        with pytest.raises(ValueError, match=f"answer of run {done.run_id} .*Expected `array`"):
            await runtime.outcome(done.run_id, output=list[int])
