"""The 24 convolutions of Bao et al. (2022), and a small relative, as tables from which every engine builds them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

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


NORM_EPSILON = 1e-5
_NORM_PARTS = ("weight", "bias", "running_mean", "running_var")


@dataclass(frozen=True)
class Architecture:
    """Convolutions that shrink an image to a quarter of its side, and then one dense layer."""

    layers: tuple[Layer, ...]

    @classmethod
    def of_modules(cls, *modules: tuple[int, int, int, int]) -> "Architecture":
        """Each module is its residual blocks, their width, the channels within a block, and its first stride."""
        layers: list[Layer] = []
        for blocks, width, waist, stride in modules:
            module_input = len(layers)
            layers.append(Layer(layers[-1].outputs if layers else 1, width, 3, stride))
            for block in range(blocks):
                block_input = len(layers) - 1
                skips = (block_input, module_input) if block == blocks - 1 else (block_input,)
                layers += Layer(width, waist, 1), Layer(waist, width, 3, skips=skips)
        return cls(tuple(layers))

    @cached_property
    def skipped_from(self) -> frozenset[int]:
        return frozenset(skip for layer in self.layers for skip in layer.skips)

    @property
    def feature_shape(self) -> tuple[int, int, int]:
        return self.layers[-1].outputs, SIDE // 4, SIDE // 4

    @cached_property
    def state_shapes(self) -> dict[str, tuple[int, ...]]:
        """The arrays that a model's file holds for each network, named as torch names them."""
        shapes: dict[str, tuple[int, ...]] = {"dense.weight": (1, math.prod(self.feature_shape)), "dense.bias": (1,)}
        for index, layer in enumerate(self.layers):
            shapes[f"convolutions.{index}.weight"] = layer.shape
            shapes |= {f"norms.{index}.{part}": (layer.outputs,) for part in _NORM_PARTS}
        return shapes


ARCHITECTURES = {
    # The paper gives the blocks and the first module's widths. The rest is our choice.
    "published": Architecture.of_modules((2, 16, 8, 1), (2, 32, 16, 2), (3, 32, 16, 2), (3, 64, 16, 1)),
    "small": Architecture.of_modules((0, 16, 0, 2), (4, 16, 16, 2)),
}


def architecture_of(state: Mapping[str, Floats]) -> Architecture:
    """The one whose `state_shapes` a network's arrays have."""
    shapes = {name: array.shape for name, array in state.items()}
    return next(known for known in ARCHITECTURES.values() if known.state_shapes == shapes)


@dataclass(frozen=True)
class Weights:
    """A trained network, with each batch normalisation folded into its convolution."""

    architecture: Architecture

    kernels: tuple[Floats, ...]
    """For each layer, an array of its `shape`."""

    biases: tuple[Floats, ...]

    dense: Floats
    """The weight of each feature in the logit, of the `feature_shape`."""

    dense_bias: float

    @classmethod
    def of(cls, state: Mapping[str, Floats]) -> "Weights":
        """The network whose arrays are these."""
        architecture, kernels, biases = architecture_of(state), [], []
        for index in range(len(architecture.layers)):
            scale, shift, mean, variance = (state[f"norms.{index}.{name}"] for name in _NORM_PARTS)
            gain = scale / np.sqrt(variance + NORM_EPSILON)
            kernels.append(state[f"convolutions.{index}.weight"] * gain[:, None, None, None])
            biases.append(shift - mean * gain)
        dense = state["dense.weight"].reshape(architecture.feature_shape)
        return cls(architecture, tuple(kernels), tuple(biases), dense, state["dense.bias"].item())
