"""Gradient descent on all of a committee's nets at once."""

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
from psrvote.nets.module import Nets
from psrvote.training.recipe import Recipe

_MOMENTA = 0.9, 0.99
_WARM_UP = 0.05  # The share of the steps over which the learning rate rises.
_FLATTEST = 0.04  # The least slope of a tanh output.
_NOISE_BATCHES = 16


@dataclass(frozen=True)
class TrainingSet:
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
    """How often the weights are updated, for a sample of so many rows."""
    return max(recipe.min_steps, math.ceil(recipe.epochs * rows / min(rows, recipe.batch_size)))


def cosine_decay(step: int, steps: int) -> float:
    """A factor on the learning rate, which falls from 1 to 0 along half a cosine."""
    return (1 + math.cos(math.pi * step / steps)) / 2


def _choose_device(wanted: str) -> torch.device:
    if wanted != "cpu" and torch.cuda.is_available():
        return torch.device("cuda")
    if wanted == "cuda":
        raise UsageError("the recipe asks for device cuda, but torch finds no GPU")
    return torch.device("cpu")


def descend(
    layers: Sequence[Floats], data: TrainingSet, recipe: Recipe, random: np.random.Generator
) -> tuple[Floats, ...]:
    """Layers of shape [net, output, input + 1] after AdamW, with a warm-up and a cosine decay of its rate."""
    device = _choose_device(recipe.device)
    longest = max(map(len, data.samples))
    steps, batch = count_steps(longest, recipe), min(longest, recipe.batch_size)
    # Fresh noise would cost more than the nets do. Rows are shuffled, so a few batches of it serve as well.
    noise = recipe.noise * random.standard_normal((_NOISE_BATCHES, batch, data.inputs.shape[1]), np.float32)
    inputs, targets, weights, noises = (
        torch.tensor(array, dtype=torch.float32, device=device)
        for array in (data.inputs, data.targets, data.weights / batch, noise)
    )
    nets = Nets(layers).to(device)
    optimiser = torch.optim.AdamW(nets.parameters(), betas=_MOMENTA, weight_decay=recipe.weight_decay, fused=True)
    with _one_thread():
        for step, rows in zip(range(steps), _batches(data.samples, batch, random, device), strict=False):
            schedule = min(1, (step + 1) / (_WARM_UP * steps)) * cosine_decay(step, steps)
            optimiser.param_groups[0]["lr"] = recipe.learning_rate * schedule
            values = functional.embedding(rows, inputs)  # The fastest way to take rows.
            if recipe.noise:
                values += noises[step % _NOISE_BATCHES]
            outputs = nets(values)
            loss = _LOSSES[recipe.loss](outputs, targets.gather(1, rows), weights.take(rows))
            if recipe.sparsity:  # A group lasso: the summed lengths of each column's weights.
                loss += recipe.sparsity / longest * nets.weights[0].square().sum(2).add(1e-8).sqrt().sum()
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
    if not all(parameter.isfinite().all() for parameter in nets.parameters()):
        raise UsageError("training diverged; lower the recipe's learning_rate")
    return nets.layers()


def _cross_entropy(outputs: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    return functional.binary_cross_entropy_with_logits(outputs.squeeze(2), targets, weights, reduction="sum")


def _two_outputs(outputs: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    """Half the squared distance of two tanh outputs from (1, −1) for a pulsar and (−1, 1) otherwise."""
    squashed, wanted = outputs.tanh(), 2 * targets - 1
    # A saturated output keeps a little slope, so that a confidently missed pulsar still teaches something.
    squashed = squashed + (outputs - outputs.detach()) * (_FLATTEST - 1 + squashed.detach().square()).relu()
    return ((squashed - torch.stack([wanted, -wanted], 2)).square().sum(2) * weights).sum() / 2


_LOSSES = {"cross_entropy": _cross_entropy, "two_outputs": _two_outputs}


def _batches(
    samples: Sequence[Integers], batch: int, random: np.random.Generator, device: torch.device
) -> Iterator[Tensor]:
    """Endless [net, batch] row numbers. Each net goes through its own sample in a new order every epoch."""
    length = math.ceil(max(map(len, samples)) / batch) * batch
    while True:
        epoch = np.stack([np.resize(random.permutation(sample), length) for sample in samples])
        by_batch = epoch.reshape(len(samples), -1, batch).swapaxes(0, 1).copy()
        yield from torch.from_numpy(by_batch).to(device)


@contextmanager
def _one_thread() -> Iterator[None]:
    """Keep torch to one thread. Steps are too short to share, and weights must not depend on the number of cores."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    # A dead neuron's momentum decays into denormal numbers, which are a hundred times slower.
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)
        torch.set_num_threads(threads)
