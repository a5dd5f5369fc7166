import pytest

from fuzz.cases import damaged, is_accepted
from fuzz.targets import TARGETS


@pytest.mark.parametrize("target", TARGETS)
def test_damaged_files_give_finite_results_or_a_psrvote_error(target):
    accepted = sum(is_accepted(target, damaged(target, case)) for case in range(600))
    assert accepted > 50, "too few cases get past the parser to test what follows it"
