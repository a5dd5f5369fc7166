import numpy as np
import pytest

from psrvote.nets.scaling import Scaling


@pytest.mark.parametrize("seed", range(5))
def test_scaling_follows_its_formula_at_any_size_and_for_a_row_alone(seed):
    random = np.random.default_rng(seed)
    decades = random.uniform(-1, 1, (500, 37)) * random.choice([0, 0.1, 3, 28], 37)
    scores = (random.normal(size=decades.shape) * 10**decades + random.choice([0, 1000], 37)).astype(np.float32)
    scaling = Scaling.fit(scores[:400], np.arange(400) % 2 == 0)
    reduced = (np.clip(scores.astype(float), scaling.low, scaling.high) - scaling.centre) / scaling.width
    scaled = scaling.apply(scores)
    np.testing.assert_allclose(scaled, (np.arcsinh(reduced) - scaling.mean) / scaling.deviation, atol=2e-5)
    assert np.array_equal(np.vstack([scaling.apply(row[None]) for row in scores]), scaled)
    with pytest.raises(ValueError, match="37 columns"):
        scaling.apply(scores[:, :36])
