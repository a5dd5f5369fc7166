import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from psrvote.images.architecture import ARCHITECTURES, Weights
from psrvote.images.model import engine
from psrvote.images.network import ResidualNet, standardise
from psrvote.images.opinion import SMALL_IMAGES
from psrvote.nets.loading import SHIPPED_IMAGES, load_model, shipped_images

LAYERS = ARCHITECTURES["published"].layers


def eager(state, images):
    with torch.inference_mode():
        network = ResidualNet.of(state)
        return torch.cat([network(standardise(part)) for part in torch.tensor(images).split(32)]).numpy()


def test_the_network_has_the_published_layers_and_shapes():
    network, shapes = ResidualNet(), []
    convolutions = [module for module in network.modules() if isinstance(module, nn.Conv2d)]
    for convolution in convolutions:
        convolution.register_forward_hook(lambda _, __, output: shapes.append(tuple(output.shape[1:])))

    assert network(torch.randn(3, 1, 48, 48)).shape == (3,)
    assert len(convolutions) == len(shapes) == 24
    assert convolutions[0].weight.shape == (16, 1, 3, 3)
    assert shapes[:5] == [(16, 48, 48), (8, 48, 48), (16, 48, 48), (8, 48, 48), (16, 48, 48)]
    assert np.prod(shapes[-1]) == network.dense.in_features == 9216
    assert len({convolution.weight.data_ptr() for convolution in convolutions}) == 24


def test_skips_go_round_every_block_and_round_modules_of_2_2_3_and_3_blocks():
    spans = [[(index - skip) // 2 for skip in layer.skips] for index, layer in enumerate(LAYERS) if layer.skips]
    assert spans == [[1], [1, 2], [1], [1, 2], [1], [1], [1, 3], [1], [1], [1, 3]]


def test_with_its_blocks_silenced_each_module_passes_its_input_on_twice():
    network, image = ResidualNet().eval(), torch.randn(1, 1, 48, 48)
    for layer, norm in zip(LAYERS, network.norms, strict=True):
        if layer.skips:
            nn.init.zeros_(norm.weight)
    expected = image
    for index in (0, 5, 10, 17):
        expected = 2 * torch.relu(network.norms[index](network.convolutions[index](expected)))
    torch.testing.assert_close(network.features(image), expected)


@pytest.mark.parametrize("folder", [SHIPPED_IMAGES, SMALL_IMAGES], ids=["published", "small"])
def test_fast_inference_agrees_with_eager_float32(simulated, device, folder):
    images, model = simulated[0], load_model(folder)
    logits = replace(model, device=device).logits(images)[:, 0]
    reference = np.column_stack(
        [eager(model.state(0, panel), images[:, index]) for index, panel in enumerate(model.columns)]
    )
    assert np.sqrt(np.mean((logits - reference) ** 2)) < 0.01
    assert ((logits > 0) == (reference > 0)).mean() >= 0.999


def test_extreme_images_overflow_nothing(device):
    random = np.random.default_rng(0)
    patterns = [0, 255, np.arange(48) % 2 * 255, np.eye(48) * 255, random.integers(2, size=(48, 48)) * 255]
    images = np.stack([np.broadcast_to(pattern, (48, 48)) for pattern in patterns]).astype(np.uint8)
    state = shipped_images().state(0, "time")
    logits = engine(Weights.of(state), device).logits(images)
    assert logits == pytest.approx(eager(state, images), rel=0.02, abs=0.05)


def test_a_candidates_output_does_not_depend_on_its_batch(simulated, device):
    model, images = replace(shipped_images(), device=device), simulated[0][:200]
    together = model.outputs(images)
    order = np.random.default_rng(0).permutation(200)
    parts = [model.outputs(images[rows]) for rows in np.split(order, [0, 1, 8, 77])]
    assert (np.concatenate(parts) == together[order]).all()


_ELSEWHERE = """
import sys
import numpy as np
from psrvote.nets.loading import shipped_images
np.save(sys.argv[1], shipped_images().for_job(20).logits(np.load(sys.argv[1])))
assert "torch" not in sys.modules
"""


def cpus():
    """The plainest CPU of this architecture and, where this machine can run its code, one with AVX2."""
    from llvmlite.binding import get_host_cpu_features

    return [("generic", "")] + [("haswell", "+avx2")] * get_host_cpu_features().get("avx2", False)


@pytest.mark.parametrize(("cpu", "features"), cpus())
def test_older_cpus_give_the_very_same_logits_without_torch(simulated, tmp_path, cpu, features):
    images, path = simulated[0][:20], tmp_path / "images.npy"
    np.save(path, images)
    target = {"NUMBA_CPU_NAME": cpu, "NUMBA_CPU_FEATURES": features, "NUMBA_CACHE_DIR": str(tmp_path)}
    subprocess.run([sys.executable, "-c", _ELSEWHERE, path], env=os.environ | target, check=True)
    assert (np.load(path) == shipped_images().for_job(20).logits(images)).all()
