"""Score tables whose headings are not ours."""

import numpy as np
import pytest
from scipy import stats

from psrvote.errors import UsageError
from psrvote.inputs.tables import open_table, write_rows
from psrvote.inputs.tables.columns import match_columns
from psrvote.labelled import load_examples
from psrvote.scores import get_score_set

CURVES = np.random.default_rng(0).gamma(0.3, size=(40, 2, 128))
MOMENTS = np.stack([moment(CURVES, axis=2) for moment in (np.mean, np.std, stats.skew, stats.kurtosis)], 2)
SCORES = MOMENTS.reshape(40, 8).astype(np.float32)

HEADERS = {
    "ARFF": [f"{curve}_{name}" for curve in ("Profile", "DM") for name in ("mean", "stdev", "skewness", "kurtosis")],
    # These two call the skewness kurtosis, and the reverse.
    "UCI": [
        f" {name} of the {curve}"
        for curve in ("integrated profile", "DM-SNR curve")
        for name in ("Mean", "Standard deviation", "Excess kurtosis", "Skewness")
    ],
    "short": [f"{name}{curve}" for curve in ("", "_DMSNR_Curve") for name in ("Mean", "SD", "EK", "Skewness")],
    "R": [f"V{number}" for number in range(1, 9)],
    "numbered": [f"Feature {number}" for number in range(8)],
}


def saved(tmp_path, header, scores=SCORES, order=None):
    order = list(order or range(len(header)))
    rows = [[*row, number % 2] for number, row in enumerate(scores[:, order].tolist())]
    write_rows(tmp_path / "a.csv", [*(header[place] for place in order), "class"], rows)
    return tmp_path / "a.csv"


@pytest.mark.parametrize("order", [range(8), range(7, -1, -1), (0, 1, 3, 2, 4, 5, 7, 6), (4, 5, 6, 7, 0, 1, 2, 3)])
@pytest.mark.parametrize("header", HEADERS)
def test_known_headings_are_matched_in_any_order(tmp_path, header, order):
    examples = load_examples(saved(tmp_path, HEADERS[header], order=order), "htru2")
    np.testing.assert_array_equal(examples.inputs, SCORES)


def test_where_values_do_not_tell_skewness_from_kurtosis_only_published_headers_are_trusted(tmp_path):
    scaled = SCORES / SCORES.max(axis=0)
    for header in "ARFF", "UCI":
        np.testing.assert_array_equal(load_examples(saved(tmp_path, HEADERS[header], scaled), "htru2").inputs, scaled)
    with pytest.raises(UsageError, match="do not show which score is which"):
        load_examples(saved(tmp_path, HEADERS["short"], scaled), "htru2")


@pytest.mark.parametrize("name", ["htru2", "thornton22", "physical"])
def test_headings_that_cannot_be_matched_are_refused_with_the_way_out(tmp_path, name):
    ours = get_score_set(name).columns
    scores = np.random.default_rng(0).normal(size=(30, len(ours))).astype(np.float32)
    for header in [f"my_{letter}" for letter in map(chr, range(0x3B1, 0x3B1 + len(ours)))], ["other", *ours[1:]]:
        with pytest.raises(UsageError, match=f"no column {ours[0]}.*rename them or.*remove the header"):
            load_examples(path := saved(tmp_path, header, scores), name)
    path.write_text(path.read_text().partition("\n")[2])
    np.testing.assert_array_equal(load_examples(path, name).inputs, scores)


def test_a_model_of_unnamed_columns_takes_headings_in_the_published_order_alone(tmp_path):
    unnamed = [f"column_{number}" for number in range(1, 9)]
    assert match_columns(open_table(saved(tmp_path, HEADERS["UCI"])), unnamed, "the model", True) == [*range(8)]
    with pytest.raises(UsageError, match="do not show which score is which"):
        match_columns(open_table(saved(tmp_path, HEADERS["UCI"], order=range(7, -1, -1))), unnamed, "the model", True)


def test_the_real_htru2_is_read_alike_under_every_header(data, tmp_path):
    scores = load_examples(data / "tables" / "HTRU_2.csv", "htru2").inputs
    np.testing.assert_array_equal(load_examples(data / "tables" / "HTRU_2.arff", "htru2").inputs, scores)
    for header in HEADERS.values():
        path = saved(tmp_path, header, scores, range(7, -1, -1))
        np.testing.assert_array_equal(load_examples(path, "htru2").inputs, scores)
