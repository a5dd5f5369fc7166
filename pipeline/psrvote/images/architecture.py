"""The 24 convolutions of Bao et al. (2022), as a table from which every engine builds the network."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from psrvote.arrays import Floats
from psrvote.images.panels import SIDE


@dataclass(frozen=True)
class Layer:
    """A convolution of the previous layer's output, then the skips' sum, then a ReLU."""

    inputs: int
    outputs: int
    kernel: int
    stride: int = 1

    skips: tuple[int, ...] = ()
    """The earlier layers whose outputs are added."""

    @property
    def shape(self) -> tuple[int, int, int, int]:
        return self.outputs, self.inputs, self.kernel, self.kernel


# For each module: its residual blocks, their width, the channels between a block's two layers, and the stride of the
# 3×3 layer that leads into them. The paper gives the blocks and the first module's widths. The rest is our choice.
_MODULES = (2, 16, 8, 1), (2, 32, 16, 2), (3, 32, 16, 2), (3, 64, 16, 1)


def _layers() -> tuple[Layer, ...]:
    layers: list[Layer] = []
    for blocks, width, waist, stride in _MODULES:
        module_input = len(layers)
        layers.append(Layer(layers[-1].outputs if layers else 1, width, 3, stride))
        for block in range(blocks):
            block_input = len(layers) - 1
            skips = (block_input, module_input) if block == blocks - 1 else (block_input,)
            layers += Layer(width, waist, 1), Layer(waist, width, 3, skips=skips)
    return tuple(layers)


LAYERS = _layers()
SKIPPED_FROM = frozenset(skip for layer in LAYERS for skip in layer.skips)
FEATURE_SHAPE = (LAYERS[-1].outputs, SIDE // 4, SIDE // 4)
NORM_EPSILON = 1e-5
_NORM_PARTS = ("weight", "bias", "running_mean", "running_var")

STATE_SHAPES: dict[str, tuple[int, ...]] = {
    **{f"convolutions.{index}.weight": layer.shape for index, layer in enumerate(LAYERS)},
    **{f"norms.{index}.{part}": (layer.outputs,) for index, layer in enumerate(LAYERS) for part in _NORM_PARTS},
    "dense.weight": (1, math.prod(FEATURE_SHAPE)),
    "dense.bias": (1,),
}
"""The arrays that a model's file holds for each network, named as torch names them."""


@dataclass(frozen=True)
class Weights:
    """A trained network, with each batch normalisation folded into its convolution."""

    kernels: tuple[Floats, ...]
    """For each layer, an array of its `shape`."""

    biases: tuple[Floats, ...]

    dense: Floats
    """The weight of each feature in the logit, of `FEATURE_SHAPE`."""

    dense_bias: float

    @classmethod
    def of(cls, state: Mapping[str, Floats]) -> "Weights":
        """The network whose arrays, those of `STATE_SHAPES`, are these."""
        kernels, biases = [], []
        for index in range(len(LAYERS)):
            scale, shift, mean, variance = (state[f"norms.{index}.{name}"] for name in _NORM_PARTS)
            gain = scale / np.sqrt(variance + NORM_EPSILON)
            kernels.append(state[f"convolutions.{index}.weight"] * gain[:, None, None, None])
            biases.append(shift - mean * gain)
        dense = state["dense.weight"].reshape(FEATURE_SHAPE)
        return cls(tuple(kernels), tuple(biases), dense, state["dense.bias"].item())
