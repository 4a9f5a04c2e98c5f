"""The guarantees under seeded faults, on trio."""

import pytest

from project.simulation.checks import EVERYTHING, passed


def test_the_guarantees_hold_in_a_few_seeds():
    assert passed(range(60), "trio")["reason completed"]


@pytest.mark.long
def test_the_guarantees_hold_through_every_kind_of_fault_and_ending():
    assert EVERYTHING - passed(range(1000), "trio").keys() == set()


@pytest.mark.parametrize(
    ("store", "seeds"), [("sqlite", range(30)), ("postgres", range(60, 66))], ids=str
)
@pytest.mark.long
def test_the_guarantees_hold_on_the_real_stores(store, seeds):
    assert passed(seeds, "trio", store)["call to a database"] > 10 * len(seeds)
