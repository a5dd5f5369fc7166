"""One numbered case: the same number always gives the same bytes."""

import random
import warnings
from functools import lru_cache

import numpy as np

from fuzz.mutations import mutated
from fuzz.targets import TARGETS
from psrvote import PsrvoteError

CASES_PER_SAMPLE = 25


@lru_cache(maxsize=1)
def _sample(target, number):
    return TARGETS[target].sample(np.random.default_rng(number))


def damaged(target, case):
    return mutated(random.Random(case), _sample(target, case // CASES_PER_SAMPLE))


def is_accepted(target, data):
    """Any exception but a psrvote error, a warning included, is a fault."""
    with warnings.catch_warnings(action="error"):
        try:
            TARGETS[target].use(data)
        except PsrvoteError:
            return False
    return True
