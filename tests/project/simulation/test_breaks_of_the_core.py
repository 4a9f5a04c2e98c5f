"""The checker under deliberate breaks of G1 to G6."""

import pytest

from project.simulation.checks import OF_THE_CORE, each_of, is_caught

pytestmark = pytest.mark.long


@each_of(OF_THE_CORE)
@pytest.mark.long(keep=1)
def test_the_checker_catches_a_break_under_the_name_of_its_guarantee(fault):
    assert is_caught(fault)
