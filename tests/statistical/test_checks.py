"""The checks of `bayes-neuron validate`, one test each."""

import pytest

from bayes_neuron.validation.sequential import FALSE_ALARM_RATE
from bayes_neuron.validation.suite import list_standard_checks

CHECKS = list_standard_checks()


@pytest.mark.parametrize("check", CHECKS, ids=str)
def test_check_passes(check, seed):
    result = check.run(seed)
    assert result.passed, result.detail


def test_total_false_alarm_rate_is_below_one_in_a_thousand():
    assert len(CHECKS) * FALSE_ALARM_RATE < 1e-3 / 2  # the other half is for the remaining tests
