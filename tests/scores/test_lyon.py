import csv
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import stats

from formats import builders
from psrvote import BadCandidate, read, score
from psrvote.formats import parse
from psrvote.scores import score_sets


@pytest.mark.parametrize(("scores", "listed_as", "count"), [("lyon8", "lyon8", 72), ("htru2", "lyon8_htru2_table", 16)])
def test_real_files_give_pulsarfeaturelabs_values(data, scores, listed_as, count):
    with (data / "formats/reference-scores.csv").open() as file:
        references = [row for row in csv.DictReader(file) if row["set"] == listed_as]
    assert len(references) == count
    for row in references:
        (found,) = score(map(read, data.glob(f"formats/*/{row['file']}")), scores)
        assert score_sets()[scores].columns[int(row["index"]) - 1].endswith(row["name"])
        assert found[int(row["index"]) - 1] == pytest.approx(float(row["value"]), rel=1e-5), row


def test_htru2_turns_real_files_into_their_published_rows(data):
    table = np.loadtxt(data / "tables/HTRU_2.csv", delimiter=",")
    with (data / "tables/HTRU_2-rows.csv").open() as file:
        pairs = list(csv.DictReader(file))
    found = score((read(data / pair["path"]) for pair in pairs), "htru2")
    assert len(found) == 17
    assert found == pytest.approx(table[[int(pair["row"]) for pair in pairs], :8], rel=0, abs=1e-6)


@given(arrays(np.uint8, (2, 60), fill=st.nothing()).filter(lambda curves: np.ptp(curves, axis=1).all()))
def test_phcx_scores_are_the_moments_of_the_profile_and_of_each_sections_plane(curves):
    candidate = parse(builders.small_phcx(plane=curves[0], search=curves[1]), "a.phcx")
    for scores, curve in zip(("lyon8", "htru2"), curves.astype(float), strict=True):
        expected = [f(x) for x in (candidate.profile, curve) for f in (np.mean, np.std, stats.skew, stats.kurtosis)]
        assert score([candidate], scores)[0] == pytest.approx(expected, abs=1e-9)


def test_a_search_that_detected_nothing_scores_zero_and_not_nan():
    candidate = parse(builders.small_phcx(search=np.zeros(50, np.uint8)), "a.phcx")
    assert not score([candidate], "htru2")[0, 4:].any()


def test_a_time_series_has_a_flat_dm_curve_at_its_chi_square():
    candidate = parse(builders.small_pfd(bands=1), "a.pfd")
    chi_square = candidate.profile.var(ddof=1) / len(candidate.subints)
    assert score([candidate], "lyon8")[0, 4:] == pytest.approx([chi_square, 0, 0, 0])


def test_an_archives_dm_curve_is_near_one_for_noise_and_peaked_for_a_pulsar():
    pulsar = builders.dispersed(builders.BAND, builders.PERIODS, bins=512)
    noise = np.random.default_rng(0).normal(0, 0.5, pulsar.shape)
    files = (builders.psrfits(cube, builders.BAND, builders.PERIODS) for cube in (noise, noise + pulsar))
    without, with_pulsar = score((parse(data, "a.ar") for data in files), "lyon8")
    assert without[4] == pytest.approx(1, abs=0.1)
    assert with_pulsar[5] > 10 * without[5]
    assert with_pulsar[6] > 0.5


def test_gain_and_offset_do_not_matter_outside_phcx():
    candidate = parse(builders.small_psrfits(), "a.ar")
    louder = replace(candidate, profile=64 * candidate.profile + 9, subbands=64 * candidate.subbands + 9)
    first, second = score([candidate, louder], "lyon8")
    assert first == pytest.approx(second, rel=1e-5)


@pytest.mark.parametrize(
    ("scores", "name", "content"),
    [
        ("lyon8", "a.phcx", builders.small_phcx()),
        ("htru2", "a.phcx", builders.small_phcx(plane=np.arange(9, dtype=np.uint8))),
        ("htru2", "a.pfd", builders.small_pfd()),
        ("htru2", "a.ar", builders.small_psrfits()),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_without_the_sets_dm_curve_is_unsupported(scores, name, content):
    with pytest.raises(BadCandidate, match=f"^unsupported: {scores} needs"):
        score([parse(content, name)], scores)
