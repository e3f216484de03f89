"""A seeded slice of the campaign on objects and change, and checks of its judge."""

import pytest

from fuzzing.campaign import Runner
from fuzzing.objects import cases
from fuzzing.objects.cases import ObjectCase

SLICE = 16


@pytest.mark.parametrize("subject", [cases.trees])
def test_a_slice_finds_nothing(subject):
    with Runner(subject, family=ObjectCase) as runner:
        outcomes = list(map(runner.run, range(SLICE)))
    faults = [f"seed {x.seed} {x.verdict}\n{x.case}\n{x.detail}" for x in outcomes if x.is_fault]
    assert not faults, "\n\n".join(faults)
