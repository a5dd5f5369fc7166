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


@dataclass(frozen=True)
class ResidualModule:
    """Residual blocks of one width, after a 3×3 layer that leads into them."""

    blocks: int
    width: int

    waist: int
    """The channels between a block's two layers."""

    stride: int
    """By how much the leading layer shrinks the image."""


# The paper gives the numbers of blocks and the first module's widths. The rest is our choice.
MODULES = (
    ResidualModule(blocks=2, width=16, waist=8, stride=1),
    ResidualModule(blocks=2, width=32, waist=16, stride=2),
    ResidualModule(blocks=3, width=32, waist=16, stride=2),
    ResidualModule(blocks=3, width=64, waist=16, stride=1),
)


def _layers() -> tuple[Layer, ...]:
    layers: list[Layer] = []
    for module in MODULES:
        module_input = len(layers)
        layers.append(Layer(layers[-1].outputs if layers else 1, module.width, 3, module.stride))
        for block in range(module.blocks):
            block_input = len(layers) - 1
            skips = (block_input, module_input) if block == module.blocks - 1 else (block_input,)
            layers.append(Layer(module.width, module.waist, 1))
            layers.append(Layer(module.waist, module.width, 3, skips=skips))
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
