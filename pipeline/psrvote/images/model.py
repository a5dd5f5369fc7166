"""A committee on panels. Each of its nets has a residual network for each panel that it reads."""

import ctypes
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import Literal, Protocol

import numpy as np
from numpy.typing import ArrayLike

from psrvote.arrays import Floats
from psrvote.errors import UsageError
from psrvote.images.architecture import ARCHITECTURES, Weights
from psrvote.images.cpu import CpuNet
from psrvote.images.panels import PANEL_SHAPE, PANELS, VERSION, Images, has_structure
from psrvote.nets.folder import Arrays, Card, ModelFiles
from psrvote.nets.model import Model

Device = Literal["cpu", "cuda"]

GPU_FROM = 50_000
"""In fewer candidates than this, a few cores are done before torch and CUDA have started."""

_CHUNK = 4096  # Candidates taken from a memory-mapped file at a time.


class Engine(Protocol):
    def logits(self, images: Images) -> Floats: ...


@dataclass(frozen=True, eq=False)
class ImageCommittee(Model):
    """The card's `columns` are the panels that the nets read, and its `score_version` is the images'."""

    card: Card = field(repr=False)

    arrays: Arrays = field(repr=False)
    """Named `<net>.<panel>.<key of state_shapes>`."""

    extras: Mapping[str, Arrays] = field(default_factory=dict, repr=False)

    device: Device | None = None
    """None takes a GPU if there is one."""

    @classmethod
    def from_files(cls, card: Card, weights: Arrays, extras: ModelFiles) -> "ImageCommittee":
        """The committee in what `read_model` gave, if its parts fit together."""
        if card.score_version != VERSION:
            raise UsageError(
                f"{extras.folder}: trained on version {card.score_version} of the images, "
                f"and these are version {VERSION}; train it again"
            )
        if not _fit_together(card, weights):
            raise UsageError(f"{extras.folder}: damaged: the weights do not fit its model.json")
        return cls(card, weights, extras)

    @property
    def weights(self) -> Arrays:
        return self.arrays

    def state(self, net: int, panel: str) -> dict[str, Floats]:
        """One network's arrays, as `ResidualNet.of` takes them."""
        prefix = f"{net}.{panel}."
        return {name.removeprefix(prefix): array for name, array in self.arrays.items() if name.startswith(prefix)}

    def for_job(self, candidates: int) -> "ImageCommittee":
        """These nets, kept off the GPU if a job of this size would be over before it had started."""
        return self._on_cpu if candidates < GPU_FROM else self

    def logits(self, inputs: ArrayLike) -> Floats:
        """Each network's logit, as float32[candidate, net, panel], for the uint8[N, 2, 48, 48] of `panel_images`."""
        images = as_images(inputs)
        logits = np.empty((len(images), self.size, len(self.columns)), np.float32)
        for start in range(0, len(images), _CHUNK):
            chunk = slice(start, start + _CHUNK)
            for (net, column), network in self._engines.items():
                logits[chunk, net, column] = network.logits(images[chunk, self._panels[column]])
        return logits

    def outputs(self, inputs: ArrayLike) -> Floats:
        """The sigmoid of each net's mean logit. A panel of one row counts only if there is no other."""
        images = as_images(inputs)
        heard = has_structure(images)[:, None, self._panels]
        heard |= ~heard.any(axis=2, keepdims=True)
        return precise_sigmoid((self.logits(images) * heard).sum(axis=2) / heard.sum(axis=2))

    @cached_property
    def _panels(self) -> list[int]:
        return [PANELS.index(panel) for panel in self.columns]

    @cached_property
    def _on_cpu(self) -> "ImageCommittee":
        return replace(self, device="cpu")

    @cached_property
    def _engines(self) -> dict[tuple[int, int], Engine]:
        """Each network, by its net and its column, ready to run on the GPU or else on the CPU."""
        weights = {
            (net, column): Weights.of(self.state(net, panel))
            for net in range(self.size)
            for column, panel in enumerate(self.columns)
        }
        if (self.device or best_device()) == "cuda":
            try:
                return {place: engine(network, "cuda") for place, network in weights.items()}
            except RuntimeError as error:  # Such as a GPU that is full, or too old for this torch.
                if self.device:
                    raise
                warnings.warn(f"the GPU is of no use, so the CPU takes over: {error}", stacklevel=1)
        return {place: engine(network, "cpu") for place, network in weights.items()}


def as_images(inputs: ArrayLike) -> Images:
    images = np.asarray(inputs)
    if images.dtype != np.uint8 or images.shape[1:] != PANEL_SHAPE:
        raise UsageError(f"nets on panels take uint8[N, 2, 48, 48], not {images.dtype}{list(images.shape)}")
    return images


def engine(weights: Weights, device: Device) -> Engine:
    if device == "cpu":
        return CpuNet(weights)
    from psrvote.images.gpu import GpuNet  # torch takes seconds to import

    return GpuNet(weights)


def precise_sigmoid(logits: ArrayLike) -> Floats:
    """The sigmoid by way of double precision, whose last digit differs between CPUs but is then rounded away."""
    return (1 / (1 + np.exp(-np.asarray(logits, np.float64).clip(-700, 700)))).astype(np.float32)


@cache
def best_device() -> Device:
    """The GPU if there is one. The driver is asked first, so that a worker without one never imports torch."""
    try:
        if ctypes.CDLL("libcuda.so.1").cuInit(0) != 0:
            return "cpu"
    except OSError:
        return "cpu"
    import torch

    return "cuda" if torch.cuda.is_available() else "cpu"


def _fit_together(card: Card, arrays: Arrays) -> bool:
    """Whether the arrays are those of the card's networks, and are sound."""
    if not card.columns or not set(card.columns) <= set(PANELS):
        return False
    networks = [f"{net}.{panel}" for net in range(card.nets) for panel in card.columns]
    possible = (
        {f"{network}.{name}": shape for network in networks for name, shape in known.state_shapes.items()}
        for known in ARCHITECTURES.values()
    )
    if {name: array.shape for name, array in arrays.items()} not in possible:
        return False
    if any(array.min() < 0 for name, array in arrays.items() if name.endswith("running_var")):
        return False
    return all(array.dtype == np.float32 and np.isfinite(array).all() for array in arrays.values())
