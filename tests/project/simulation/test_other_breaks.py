"""The checker under the other deliberate breaks, and what counts as catching one."""

import pytest

from project.simulation.checks import OF_THE_CORE, each_of, is_caught
from simulator import sabotage, survey
from simulator.breaks import BREAKS


@each_of([fault for fault in BREAKS if fault not in OF_THE_CORE])
@pytest.mark.long(keep=2)
def test_the_checker_catches_a_break_under_the_name_of_its_guarantee(fault):
    assert is_caught(fault)


def test_each_guarantee_has_a_break():
    guarantees = {
        *(f"G{n}" for n in range(1, 12)),
        "clock",
        "liveness",
        "waits",
        "hand-offs",
        "pace",
        "conversations",
        "erasure",
    }
    assert {fault.guarantee for fault in BREAKS} == guarantees


@pytest.mark.parametrize(
    ("module", "line", "blown"),
    [
        ("_loop.ending", "m.persisted = problem is None", "m.persisted = m.no_such_field"),
        (
            "_api.runtime",
            "if start.conversation is None:\n            return Run(",
            "if 1 / 0:\n            return Run(",
        ),
    ],
    ids=["as an internal error", "in its caller"],
)
def test_a_break_that_only_raises_does_not_count_as_caught(module, line, blown):
    fault = sabotage.Break("G1", "it raises", module, line, blown)
    with sabotage.applied(fault):
        assert "G1" in {guarantee for _, guarantee, _ in survey(range(5)).failures}
    assert sabotage.catch(fault, most_seeds=5) is None


def test_a_break_whose_target_has_moved_is_an_error():
    with pytest.raises(LookupError, match="update the break"):
        sabotage.catch(BREAKS[0]._replace(old="no such line"), most_seeds=1)
