from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from psrvote import config, load_model
from psrvote.errors import UsageError
from psrvote.evaluation.metrics import average_precision
from psrvote.nets.memory import group_rows
from psrvote.training.committee import adapt, class_weights, train
from psrvote.training.recipe import Recipe
from psrvote.training.sampling import assign_folds, draw_samples

CONFIGS = Path(__file__).parents[2] / "configs"


@pytest.mark.parametrize("loss", ["cross_entropy", "two_outputs"])
def test_every_net_learns_heavy_tailed_scores(toy, quick, device, loss):
    scores, labels = toy
    model = train(
        scores[:2000], labels[:2000], quick.model_copy(update={"loss": loss, "device": device, "hidden": (32, 16)})
    )
    votes = model.vote(scores[2000:])
    assert average_precision(labels[2000:], votes.probability) > 0.95
    assert ((votes.outputs > 0.5) == labels[2000:, None]).mean(axis=0).min() > 0.93
    assert len(np.unique(votes.outputs, axis=1).T) == 10


def test_a_committee_is_a_torch_module_that_can_be_trained_on_and_saved(committee, toy, device, tmp_path):
    module = committee.to_torch().to(device)
    scores, labels = (torch.tensor(each, dtype=torch.float32, device=device) for each in toy)
    np.testing.assert_allclose(module(scores).detach().cpu(), committee.outputs(toy[0]), atol=1e-4)

    optimiser = torch.optim.Adam(module.parameters(), 0.01)
    for _ in range(30):
        optimiser.zero_grad()
        torch.nn.functional.binary_cross_entropy(module(scores).mean(1), 1 - labels).backward()
        optimiser.step()
    committee.with_weights_of(module).save(tmp_path)
    saved = load_model(tmp_path).outputs(toy[0])
    np.testing.assert_allclose(saved, module(scores).detach().cpu(), atol=1e-3)
    assert np.abs(saved - committee.outputs(toy[0])).max() > 0.1


def test_the_seed_decides_the_weights(committee, toy, quick):
    same, other = (train(toy[0][:2000], toy[1][:2000], quick.model_copy(update={"seed": n})) for n in (0, 1))
    assert same.fingerprint == committee.fingerprint != other.fingerprint


def test_the_threshold_moves_where_a_net_says_yes(committee, toy, quick):
    strict = train(toy[0][:2000], toy[1][:2000], quick.model_copy(update={"threshold": 0.9}))
    np.testing.assert_array_equal(strict.outputs(toy[0]) > 0.5, committee.outputs(toy[0]) > 0.9)


@pytest.mark.parametrize(
    ("scores", "labels", "cause"),
    [
        ([[1], [2]], [1, 1], "both classes"),
        ([[1], [2]], [1, 2], "each label must be"),
        ([[1], [np.nan]], [1, 0], "must be a number"),
        ([[1], [2]], [1], "a row of scores for each label"),
    ],
)
def test_unsound_examples_are_refused(scores, labels, cause):
    with pytest.raises(UsageError, match=cause):
        train(scores, labels)


def test_one_source_cannot_stand_for_both_classes():
    with pytest.raises(UsageError, match="shares a source"):
        train([[1], [2]], [1, 0], sources=["a", "a"])


@pytest.mark.parametrize(("others", "drawn_others", "weight"), [(28_444, 10_411, 1), (5_000, 4_500, 2.314)])
def test_the_published_samples_reach_97_per_cent(others, drawn_others, weight):
    recipe, labels = config.load(CONFIGS / "published.yaml", Recipe), np.arange(644 + others) < 644
    drawn = draw_samples(labels, np.arange(len(labels)), recipe)
    assert set(drawn[:, labels].sum(axis=1)) == {322}
    assert set(drawn[:, ~labels].sum(axis=1)) == {drawn_others}
    shared = drawn[:, labels].astype(int) @ drawn[:, labels].T
    assert 100 < shared[~np.eye(10, dtype=bool)].min() <= shared[~np.eye(10, dtype=bool)].max() < 200
    weights = class_weights(labels, drawn, recipe)
    assert weights[-1] / weights[0] == pytest.approx(weight, abs=1e-3)


def test_the_commented_recipe_states_every_default():
    assert config.read(CONFIGS / "committee.yaml") == Recipe().model_dump(mode="json")


@given(seed=st.integers(0, 1000), folds=st.integers(2, 6))
def test_a_source_is_never_divided(seed, folds):
    groups = np.random.default_rng(seed).integers(0, 200, 500)
    labels = groups < 40
    fold_of, drawn = (assign_folds(labels, groups, folds, seed), draw_samples(labels, groups, Recipe(seed=seed)))
    first = np.array([np.argmax(groups == group) for group in groups])
    np.testing.assert_array_equal(fold_of, fold_of[first])
    np.testing.assert_array_equal(drawn, drawn[:, first])
    assert np.ptp(np.bincount(fold_of[labels], minlength=folds)) <= np.bincount(groups).max()


def test_copies_and_sources_chain_into_one_group():
    scores = np.array([[1], [2], [2], [3], [4]], np.float32)
    assert group_rows(scores, ["a", "a", "b", "B", ""]).tolist() == [0, 0, 0, 0, 4]


def test_equal_rows_of_a_discretised_table_are_different_candidates():
    scores = np.random.default_rng(0).integers(0, 3, (200, 2)).astype(np.float32)
    assert len(set(group_rows(scores, None))) == 200


def test_a_few_labels_teach_a_new_interference_and_ruin_nothing(committee, toy):
    scores, labels = toy[0][2000:].copy(), toy[1][2000:]
    # Interference that looks like the pulsars, apart from two columns that the nets had no use for.
    impostors = toy[0][:2000][toy[1][:2000]].copy()
    impostors[:, 4:] = toy[0][:2000, 4:].max(axis=0)
    taught = np.vstack([impostors[:20], toy[0][:20]]), np.r_[np.zeros(20), toy[1][:20]]
    adapted = adapt(committee, *taught)
    before, after = ((model.vote(impostors[20:]).votes >= 5).mean() for model in (committee, adapted))
    assert after < before / 2
    old, new = (average_precision(labels, model.vote(scores).probability) for model in (committee, adapted))
    assert new > old - 0.02
