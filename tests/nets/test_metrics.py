import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest
from sklearn import metrics as reference

from psrvote.evaluation.metrics import average_precision, measure


def sample(seed, count=400):
    random = np.random.default_rng(seed)
    labels = np.arange(count) % 8 == 0
    probability = 1 / (1 + np.exp(2 - 4 * labels - 1.5 * random.standard_normal(count)))
    return labels, (probability * 11).astype(int), probability.round(2)


@given(seed=st.integers(0, 1000), least=st.integers(0, 10))
def test_the_figures_equal_scikit_learns(seed, least):
    labels, votes, probability = sample(seed)
    figures = measure(labels, votes, probability, 10, survey_ratio=7)
    cut, yes = figures.by_votes[least], votes >= least
    matrix = [cut.true_negatives, cut.false_positives, cut.false_negatives, cut.true_positives]
    assert matrix == reference.confusion_matrix(labels, yes).ravel().tolist()
    assert cut.f1.value == pytest.approx(reference.f1_score(labels, yes))
    assert cut.precision.value == pytest.approx(reference.precision_score(labels, yes))
    assert figures.average_precision.value == pytest.approx(reference.average_precision_score(labels, probability))
    assert figures.roc_area == pytest.approx(reference.roc_auc_score(labels, probability))
    assert cut.recall[1:] == pytest.approx(binomtest(cut.true_positives, 50).proportion_ci(method="wilson"))
    assert cut.survey_precision.value == pytest.approx(cut.precision.value)  # The sample's own ratio is 7.


def test_the_intervals_cover_the_truth():
    labels, votes, probability = sample(0, 400_000)
    truth = average_precision(labels, probability), reference.f1_score(labels, votes >= 5)
    trials = [measure(*sample(seed), 10) for seed in range(1, 300)]
    for true, rates in zip(
        truth, ([t.average_precision for t in trials], [t.by_votes[5].f1 for t in trials]), strict=True
    ):
        assert np.mean([rate.low <= true <= rate.high for rate in rates]) > 0.92
        assert np.mean([rate.high - rate.low for rate in rates]) < 0.25


def test_repeated_detections_do_not_narrow_an_interval():
    once = measure(*sample(0), 10)
    thrice = measure(*(np.tile(each, 3) for each in sample(0)), 10, groups=np.tile(np.arange(400), 3))
    assert thrice.by_votes[5].recall == pytest.approx(once.by_votes[5].recall)


@given(seed=st.integers(0, 1000), wanted=st.sampled_from([0.5, 0.9, 0.94, 1]))
def test_the_thresholds_are_the_highest_that_meet_the_completeness(seed, wanted):
    labels, votes, probability = sample(seed)
    figures = measure(labels, votes, probability, 10, completeness=wanted)
    for values, least in ((votes, figures.votes_for_completeness), (probability, figures.probability_for_completeness)):
        assert (values[labels] > least).mean() < wanted <= (values[labels] >= least).mean()


def test_one_class_gives_only_its_own_rate():
    figures = measure(np.zeros(4, bool), np.array([0, 0, 3, 10]), np.array([0, 0, 0.3, 1]), 10)
    cut = figures.by_votes[5]
    assert cut.false_positive_rate.value == 0.25
    assert cut.recall.value is cut.precision.value is figures.average_precision.value is None
