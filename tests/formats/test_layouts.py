"""A layout that is remembered from one file must never mislead about another."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from formats import builders
from psrvote.errors import BadCandidate
from psrvote.formats import parse
from psrvote.formats.psrchive import psrfits
from psrvote.kernels.loops import rising_order

REMEMBERED = psrfits._structure_of.known
ARCHIVE = builders.small_psrfits(tables=builders.history(0, 0))


def outcome(data):
    try:
        found = parse(data, "a.ar")
    except BadCandidate as fault:
        return str(fault)
    return found.cube.profiles.tobytes(), found.period_s, found.dm, found.mjd, found.ra_deg, found.telescope


def test_no_change_to_a_fits_file_is_hidden_by_the_file_before_it():
    usual, differing = outcome(ARCHIVE), 0
    history_row = ARCHIVE.index(b"XTENSION") + 2880
    places = [at for at, byte in enumerate(ARCHIVE[:-2880]) if chr(byte).isalnum() and at % 80 < 31]
    for at in (*places, history_row + 3):
        changed = ARCHIVE[:at] + bytes([ARCHIVE[at] ^ 1]) + ARCHIVE[at + 1 :]
        REMEMBERED.clear()
        alone = outcome(changed)
        REMEMBERED.clear()
        outcome(ARCHIVE)
        assert outcome(changed) == alone, at
        differing += alone != usual
    assert differing > 300


def test_candidates_of_other_dms_and_beams_share_a_layout_and_keep_their_own_values():
    REMEMBERED.clear()
    parse(builders.small_psrfits(), "a.ar")
    other = builders.small_psrfits(1, cards={"DM": 31.5}, primary={"RA": "07:00:00.0", "STT_IMJD": 60001})
    found = parse(other, "b.ar")
    assert len(REMEMBERED) == 1
    assert (found.dm, found.ra_deg, found.mjd) == (31.5, 105, 60001.5)


def test_a_dm_that_lies_among_the_cards_of_columns_is_no_part_of_the_layout():
    """That is where PSRCHIVE puts it."""
    REMEMBERED.clear()
    for dm in 30.0, 31.5:
        data = builders.small_psrfits(cards={"DM": None})
        at = data.index(b"TTYPE1  ") + 80
        end = data.index(b"END".ljust(80), at) + 80
        assert parse(data[:at] + builders.fits_header(DM=dm)[:80] + data[at:end] + data[end + 80 :], "a.ar").dm == dm
    assert len(REMEMBERED) == 1


def test_a_timer_file_is_measured_against_its_header_though_that_is_known():
    whole = builders.timer(builders.dispersed(builders.BAND, builders.PERIODS), builders.BAND, builders.PERIODS)
    parse(whole, "a.ar")
    with pytest.raises(BadCandidate, match="truncated"):
        parse(whole[:-1], "a.ar")


@given(st.lists(st.integers(0, 20), max_size=70))
def test_rows_and_channels_are_sorted_stably(keys):
    keys = np.array(keys, float)
    assert np.array_equal(rising_order(keys), keys.argsort(kind="stable"))
