import numpy as np
import pytest

from psrvote.training.committee import train
from psrvote.training.recipe import Recipe


@pytest.fixture(scope="session")
def toy():
    """Heavy-tailed scores, with labels that depend on the first three columns, and not linearly."""
    random = np.random.default_rng(0)
    hidden = random.standard_normal((3000, 6))
    labels = hidden[:, 0] * hidden[:, 1] + 0.5 * hidden[:, 2] + 0.1 * random.standard_normal(3000) > 1
    return np.exp(3 * hidden).astype(np.float32), labels


@pytest.fixture(scope="session")
def quick():
    return Recipe(hidden=(18, 7), epochs=1, min_steps=250, learning_rate=0.03, device="cpu")


@pytest.fixture(scope="session")
def committee(toy, quick):
    """Trained on the first 2,000 rows."""
    return train(toy[0][:2000], toy[1][:2000], quick)
