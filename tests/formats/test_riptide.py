"""Candidates as riptide itself saves them."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from formats.builders import riptide_json
from psrvote import BadCandidate, load_model, read, score
from psrvote.formats import parse


@pytest.mark.parametrize("subints", [32, 1])
def test_what_riptide_finds_and_saves_is_read_and_voted_for(tmp_path, subints):
    import pandas as pd
    import riptide
    from astropy.coordinates import SkyCoord

    np.random.seed(0)  # noqa: NPY002 (riptide draws from this generator)
    series = riptide.TimeSeries.generate(300, 1e-3, 1.2345, amplitude=25, ducy=0.03)
    series.metadata.update(dm=42.0, mjd=59000.25, skycoord=SkyCoord(10, -20, unit="deg"))
    series, periodogram = riptide.ffa_search(series, period_min=1, period_max=2, bins_min=240, bins_max=260)
    peaks = riptide.find_peaks(periodogram)[0]
    best = max(peaks, key=lambda peak: peak.snr)
    panel, table = series.fold(best.period, 128, subints), pd.DataFrame([peak.summary_dict() for peak in peaks])
    riptide.save_json(tmp_path / "c.json", riptide.Candidate(best.summary_dict(), series.metadata, table, panel))
    found = read(tmp_path / "c.json")
    np.testing.assert_array_equal(found.subints, np.atleast_2d(panel))
    assert (found.period_s, found.dm, found.snr) == (best.period, 42, best.snr)
    assert (found.ra_deg, found.dec_deg, found.mjd, found.duration_s) == pytest.approx((10, -20, 59000.25, 300))
    assert subints == 1 or load_model().vote(score([found])).votes.tolist() == [10]


@given(
    place=st.sampled_from(
        [("params",), ("params", "period"), ("tsmeta", "skycoord"), ("subints", "shape"), ("subints", "data")]
    ),
    value=st.recursive(st.none() | st.floats() | st.integers() | st.text(), lambda inner: st.lists(inner, max_size=3)),
)
def test_any_value_in_any_place_gives_a_candidate_or_a_rejection(place, value):
    document = json.loads(riptide_json(np.eye(8)))
    (document[place[0]] if place[1:] else document)[place[-1]] = value
    try:
        assert parse(json.dumps(document).encode(), "a.json").subints.shape == (8, 8)
    except BadCandidate as fault:
        assert str(fault).startswith(("corrupt", "unsupported", "oversized"))
