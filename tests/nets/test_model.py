import json
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from psrvote.errors import UsageError
from psrvote.nets.loading import load_model
from psrvote.nets.scaling import Scaling
from psrvote.scores import PHYSICAL


def test_the_compiled_nets_equal_plain_matrix_products(committee, toy):
    values = committee.scaling.apply(toy[0]).astype(float)
    for layer in committee.layers:
        logits = values @ layer[:, :, :-1].mT + layer[:, None, :, -1]
        values = np.maximum(logits, 0)
    np.testing.assert_allclose(committee.outputs(toy[0]), 1 / (1 + np.exp(-logits[..., 0].T)), atol=2e-5)


@given(start=st.integers(0, 2999), count=st.integers(0, 3000), step=st.sampled_from([1, 3, -1]))
def test_a_vote_does_not_depend_on_the_batch(committee, toy, start, count, step):
    rows = np.arange(3000)[start : start + count][::step]
    whole, part = committee.vote(toy[0]), committee.vote(toy[0][rows].astype(float))
    np.testing.assert_array_equal(part.outputs, whole.outputs[rows])
    np.testing.assert_array_equal(part.probability, whole.probability[rows])
    np.testing.assert_array_equal(part.votes, (whole.outputs[rows] > 0.5).sum(axis=1))


def test_a_score_beyond_the_training_range_counts_as_its_edge(committee, toy):
    edges = [toy[0][:2000].min(axis=0), toy[0][:2000].max(axis=0)]
    np.testing.assert_array_equal(committee.outputs([[-1e29] * 6, [1e29] * 6]), committee.outputs(edges))


@pytest.mark.parametrize("value", [np.nan, -np.inf, 1e30, 1e300])
def test_an_unsound_score_gets_no_vote(committee, toy, value):
    scores = toy[0].astype(float)
    scores[2500, 4] = value
    with pytest.raises(UsageError, match=r"scores\[2500, 4\]"):
        committee.vote(scores)


@given(st.lists(st.floats(-(2.0**96), 2.0**96, width=32), min_size=2, max_size=40))
def test_any_column_scales_to_modest_numbers_in_the_same_order(values):
    column = np.sort(np.array(values, np.float32))[:, None]
    scaled = Scaling.fit(column, np.arange(len(column)) % 2 == 0).apply(column)[:, 0]
    assert np.abs(scaled).max() <= 10.01
    assert (np.diff(scaled) >= -1e-5).all()


def test_a_saved_model_votes_alike_and_names_no_path(committee, toy, tmp_path):
    committee.save(tmp_path)
    load_model(tmp_path).save(tmp_path)
    loaded = load_model(tmp_path)
    np.testing.assert_array_equal(loaded.outputs(toy[0]), committee.outputs(toy[0]))
    assert (loaded.fingerprint, set(loaded.extras)) == (committee.fingerprint, set(committee.extras))
    assert "/" not in (tmp_path / "model.json").read_text()


def test_a_model_is_not_written_into_another_folder(committee, tmp_path):
    (tmp_path / "model.json").write_text("{}")
    with pytest.raises(UsageError, match="not a model"):
        committee.save(tmp_path)
    assert (tmp_path / "model.json").read_text() == "{}"


@pytest.mark.parametrize(
    ("change", "cause"),
    [({"format_version": 3}, "format 3"), ({"nets": 9}, "do not fit"), ({"scaling": {}}, "do not fit")],
)
def test_a_changed_card_is_refused(committee, tmp_path, change, cause):
    committee.save(tmp_path)
    card = tmp_path / "model.json"
    card.write_text(json.dumps(json.loads(card.read_text()) | change))
    with pytest.raises(UsageError, match=cause):
        load_model(tmp_path)


def test_truncated_weights_are_refused(committee, tmp_path):
    committee.save(tmp_path)
    weights = tmp_path / "weights.safetensors"
    weights.write_bytes(weights.read_bytes()[:-9])
    with pytest.raises(UsageError, match="damaged"):
        load_model(tmp_path)


def test_a_model_refuses_other_scores():
    shipped = load_model()
    shipped.check(PHYSICAL.name, PHYSICAL.version, PHYSICAL.columns)
    for scores, cause in [
        (("lyon8", PHYSICAL.version, PHYSICAL.columns), "not on the lyon8"),
        ((PHYSICAL.name, PHYSICAL.version + 1, PHYSICAL.columns), "version"),
        ((PHYSICAL.name, PHYSICAL.version, PHYSICAL.columns[::-1]), "order"),
    ]:
        with pytest.raises(UsageError, match=cause):
            shipped.check(*scores)


def test_voting_does_not_import_torch():
    script = "import sys, psrvote; m = psrvote.load_model(); m.vote([[0] * len(m.columns)])"
    script += "; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)
