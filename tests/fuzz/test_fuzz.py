import pytest

from fuzz.cases import run_case
from fuzz.targets import TARGETS


@pytest.mark.parametrize("target", TARGETS)
def test_damaged_files_give_finite_results_or_a_psrvote_error(target):
    accepted = sum(run_case(target, case) for case in range(600))
    assert accepted > 50, "too few cases get past the parser to test what follows it"
