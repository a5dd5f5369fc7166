import numpy as np
import pytest
import torch

from psrvote.images.panels import panel_images
from psrvote.simulate import measure_survey


@pytest.fixture(scope="session")
def simulated():
    """The images of 600 simulated candidates that no shipped net was trained on, and their labels."""
    images, truths = zip(*measure_survey(panel_images, 600, seed=901, pulsar_share=0.5), strict=True)
    return np.stack(images), np.array([truth.is_pulsar for truth in truths])


@pytest.fixture(autouse=True)
def one_thread():
    """Torch's threads spin while they wait for each other, which is slow on a busy machine."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)
