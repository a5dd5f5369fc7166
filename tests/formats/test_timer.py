"""The Timer reader on files built here. test_psrchive.py has it against PSRCHIVE."""

import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from formats.builders import BAND, PERIODS, dispersed, psrfits, timer
from psrvote import BadCandidate, read
from psrvote.formats import parse

SMALL = timer(dispersed(BAND, PERIODS), BAND, PERIODS)


@given(
    shape=st.tuples(st.integers(1, 4), st.sampled_from([1, 2, 4]), st.integers(1, 9), st.integers(4, 70)),
    direction=st.sampled_from([1, -1]),
    dm=st.floats(0, 2000, width=32),
    seed=st.integers(0, 99),
)
def test_any_fold_reads_as_it_does_in_psrfits(shape, direction, dm, seed):
    cube, periods = np.random.default_rng(seed).normal(size=shape), np.full(shape[0], 0.037)
    band = (1200.0 + 40 * np.arange(shape[2]))[::direction]
    ours, theirs = (
        parse(timer(cube, band, periods, dm), "a.ar"),
        parse(psrfits(cube, band, periods, cards={"DM": dm}), "a.ar"),
    )
    for name in "profile", "subints", "subbands", "frequencies_mhz", "period_s", "dm", "mjd", "duration_s", "ra_deg":
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-3, err_msg=name)


@given(length=st.integers(1, len(SMALL) - 1))
def test_a_file_that_is_cut_anywhere_is_rejected(length):
    with pytest.raises(BadCandidate, match=r"^truncated" if length > 32 else r"^unsupported"):
        parse(SMALL[:length], "a.ar")


@pytest.mark.parametrize(
    ("offset", "value", "reason"),
    [
        (632, 1, "unsupported: a calibrator"),
        (232, 1 << 20, "oversized: 8,388,608 profiles"),
        (208, 32, "corrupt: the Timer"),
    ],
)
def test_what_is_no_usable_fold_is_rejected_with_its_cause(offset, value, reason):
    with pytest.raises(BadCandidate, match="^" + reason):
        parse(SMALL[:offset] + value.to_bytes(4) + SMALL[offset + 4 :], "a.ar")


def test_real_files_have_the_period_dm_and_acceleration_in_their_names(data):
    paths = list((data / "formats/timer").iterdir())
    assert len(paths) == 4
    for path in paths:
        found, named = read(path), map(float, re.search(r"p(.*)-d(.*)-a(.*)\.ar2", path.name).groups())
        assert (found.period_s, found.dm / 100, found.acceleration_m_s2 / 10) == pytest.approx(
            np.array([*named]) / [1, 100, 10], abs=6e-4
        )
