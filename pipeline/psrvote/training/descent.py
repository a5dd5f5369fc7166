"""Gradient descent on all of a committee's nets at once.

Nets this small spend their time on overheads, so each layer of all the nets is one batched product, and all
the weights are one tensor.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from psrvote.arrays import Floats, Integers
from psrvote.errors import UsageError
from psrvote.training.recipe import Recipe

_MOMENTUM, _SQUARE_MOMENTUM = 0.9, 0.99
_WARM_UP = 0.05
_FLATTEST = 0.04
_NOISE_BATCHES = 16


@dataclass(frozen=True)
class Lesson:
    """What the nets learn from."""

    inputs: Floats
    """Scaled scores, as [row, column]."""

    targets: Floats
    """The wanted output from 0 to 1, as [net, row]."""

    weights: Floats
    """Each row's weight in the loss."""

    samples: Sequence[Integers]
    """The rows that each net trains on."""


def count_steps(rows: int, recipe: Recipe) -> int:
    return max(recipe.min_steps, math.ceil(recipe.epochs * rows / min(rows, recipe.batch_size)))


def choose_device(wanted: str) -> torch.device:
    if wanted != "cpu" and torch.cuda.is_available():
        return torch.device("cuda")
    if wanted == "cuda":
        raise UsageError("the recipe asks for device cuda, but torch finds no GPU")
    return torch.device("cpu")


def descend(layers: Sequence[Floats], lesson: Lesson, recipe: Recipe, random: np.random.Generator) -> list[Floats]:
    """Layers of shape [net, output, input + 1] after AdamW, with a warm-up and a cosine decay of its rate."""
    device = choose_device(recipe.device)

    def tensor(array: np.ndarray) -> Tensor:
        return torch.tensor(array, device=device)

    longest = max(map(len, lesson.samples))
    steps, batch = count_steps(longest, recipe), min(longest, recipe.batch_size)
    inputs, targets, weights = tensor(lesson.inputs), tensor(lesson.targets), tensor(lesson.weights)
    nets = _Nets([tensor(layer) for layer in layers])
    mean, square = torch.zeros_like(nets.flat), torch.zeros_like(nets.flat)
    # Fresh noise would cost more than the nets do. Rows are shuffled, so a few batches of it serve as well.
    noises = tensor(recipe.noise * random.standard_normal((_NOISE_BATCHES, batch, inputs.shape[1]), np.float32))

    push = recipe.sparsity / longest

    def step(rows: Tensor, noise: Tensor, rates: Tensor) -> None:
        values = functional.embedding(rows, inputs).add_(noise)
        slope = _slope(nets.forward(values), targets.gather(1, rows), recipe.loss)
        gradient = nets.backward(slope.mul_(weights.take(rows).div_(batch).unsqueeze(2)))
        if push:
            nets.penalise_columns(push)
        mean.lerp_(gradient, 1 - _MOMENTUM)
        square.lerp_(gradient.square_(), 1 - _SQUARE_MOMENTUM)
        nets.flat.mul_(rates[0]).addcdiv_(mean * rates[1], square.add(1e-16).sqrt_())

    schedule = tensor(_schedule(steps, recipe))
    with torch.inference_mode(), _one_thread():
        for number, rows in zip(range(steps), _batches(lesson.samples, batch, random, device), strict=False):
            step(rows, noises[number % _NOISE_BATCHES], schedule[number])
    if not nets.flat.isfinite().all():
        raise UsageError("training diverged; lower the recipe's learning_rate")
    return nets.layers()


class _Nets:
    """The weights and their gradient. Back-propagation is written out, to spare autograd's overheads."""

    def __init__(self, layers: Sequence[Tensor]) -> None:
        parts = [part for layer in layers for part in (layer.mT[:, :-1], layer.mT[:, -1:])]
        self.flat = torch.cat([part.flatten() for part in parts])
        self._gradient = torch.zeros_like(self.flat)

        def by_layer(flat: Tensor) -> list[tuple[Tensor, Tensor]]:
            pieces = flat.split([part.numel() for part in parts])
            views = [piece.view(part.shape) for piece, part in zip(pieces, parts, strict=True)]
            return list(zip(views[::2], views[1::2], strict=True))

        self._layers, self._layer_gradients = by_layer(self.flat), by_layer(self._gradient)
        self._inputs: list[Tensor] = []

    def forward(self, values: Tensor) -> Tensor:
        """From [net, row, column] to [net, row, output], before any sigmoid."""
        self._inputs = []
        for depth, (weight, bias) in enumerate(self._layers):
            self._inputs.append(values.relu_() if depth else values)
            values = torch.baddbmm(bias, values, weight)
        return values

    def backward(self, slope: Tensor) -> Tensor:
        """The gradient of the weights, given that of the last `forward`'s result."""
        for depth in reversed(range(len(self._layers))):
            values, (of_weight, of_bias) = self._inputs[depth], self._layer_gradients[depth]
            torch.bmm(values.mT, slope, out=of_weight)
            torch.sum(slope, 1, keepdim=True, out=of_bias)
            if depth:
                slope = torch.bmm(slope, self._layers[depth][0].mT).mul_(values.sign_())
        return self._gradient

    def penalise_columns(self, strength: float) -> None:
        """Add the gradient of a group lasso: the summed lengths of each column's weights."""
        weight, of_weight = self._layers[0][0], self._layer_gradients[0][0]
        of_weight.addcdiv_(weight, weight.square().sum(2, keepdim=True).add_(1e-8).sqrt_(), value=strength)

    def layers(self) -> list[Floats]:
        return [torch.cat(layer, 1).mT.contiguous().cpu().numpy() for layer in self._layers]


def _slope(outputs: Tensor, targets: Tensor, loss: str) -> Tensor:
    """The derivative of each row's loss by the nets' last layer."""
    if loss == "cross_entropy":
        return outputs.sigmoid_().sub_(targets.unsqueeze(2))
    # Half the squared distance of two tanh outputs from (1, −1) for a pulsar and (−1, 1) otherwise.
    squashed, wanted = outputs.tanh_(), 2 * targets - 1
    # A saturated output keeps a little slope, so that a confidently missed pulsar still teaches something.
    return (squashed - torch.stack([wanted, -wanted], 2)) * (1 - squashed.square()).clamp_(min=_FLATTEST)


def _schedule(steps: int, recipe: Recipe) -> Floats:
    """For each step, the weights' decay factor and Adam's signed rate with its bias corrections."""
    step = np.arange(1, steps + 1)
    shape = np.minimum(1, step / (_WARM_UP * steps)) * (1 + np.cos(np.pi * (step - 1) / steps)) / 2
    rate = recipe.learning_rate * shape
    correction = np.sqrt(1 - _SQUARE_MOMENTUM**step) / (1 - _MOMENTUM**step)
    return np.column_stack([np.exp(-rate * recipe.weight_decay), -rate * correction]).astype(np.float32)


def _batches(
    samples: Sequence[Integers], batch: int, random: np.random.Generator, device: torch.device
) -> Iterator[Tensor]:
    """Endless [net, batch] row numbers. Each net goes through its own sample in a new order every epoch."""
    length = -(-max(map(len, samples)) // batch) * batch
    while True:
        epoch = np.stack([np.resize(random.permutation(sample), length) for sample in samples])
        by_batch = epoch.reshape(len(samples), -1, batch).swapaxes(0, 1).copy()
        yield from torch.from_numpy(by_batch).to(device)


@contextmanager
def _one_thread() -> Iterator[None]:
    """Steps are too short to share among threads, and the weights must not depend on the number of cores."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    # A dead neuron's momentum decays into denormal numbers, which are a hundred times slower.
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)
        torch.set_num_threads(threads)
