"""A committee of small nets on scores, and their forward pass. Voting does not import torch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from psrvote.arrays import Flags, Floats, Integers, aligned_zeros
from psrvote.errors import UsageError
from psrvote.kernels.compiled import kernel
from psrvote.kernels.products import LANES, multiply
from psrvote.nets.birdies import COLUMNS, Birdies
from psrvote.nets.folder import Arrays, Card, ModelFiles
from psrvote.nets.model import YES_ABOVE, Model
from psrvote.nets.scaling import Scaling
from psrvote.scores import score_sets

if TYPE_CHECKING:
    from psrvote.nets.module import CommitteeModule

LARGEST_SCORE = 1e30
"""A value of this size is a fill value or an overflow, not a measurement."""

_CHUNK = 2400  # Rows scaled at a time: they stay in the cache.
_BARELY_YES = YES_ABOVE + 0.01


@dataclass(frozen=True, eq=False)
class Committee(Model):
    """Nets of one shape, with ReLU between their layers and a sigmoid at the end.

    Adapting and tuning can lower a fold's votes to one, and never to none.
    """

    card: Card = field(repr=False)

    layers: tuple[Floats, ...] = field(repr=False)
    """Each is [net, output, input + 1], with the bias last. The last layer has one output."""

    extras: Mapping[str, Arrays] = field(default_factory=dict, repr=False)

    earlier: tuple[Floats, ...] = field(default=(), repr=False)
    """The layers of all the nets that these were adapted from. What one of them votes for keeps a vote."""

    birdies: Birdies = field(default_factory=Birdies, repr=False)

    @classmethod
    def from_files(cls, card: Card, weights: Arrays, extras: ModelFiles) -> "Committee":
        """The committee in what `read_model` gave, if its parts fit together."""
        layers, earlier = _layers_named("layer", weights), _layers_named("earlier", weights)
        birdies = Birdies(weights["birdies"]) if "birdies" in weights else Birdies()
        committee = cls(card, layers, extras, earlier, birdies)
        earlier_fit = not earlier or (earlier[0].ndim == 3 and _fit_together(card, earlier, len(earlier[0])))
        parts_fit = _fit_together(card, layers, card.nets) and earlier_fit and birdies.fit(card.columns)
        if not parts_fit or committee.weights.keys() != weights.keys():
            raise UsageError(f"{extras.folder}: damaged: the weights and the scaling do not fit its model.json")
        return committee

    def to_torch(self) -> "CommitteeModule":
        """A `torch.nn.Module` from rows of scores to each net's output, with a copy of the weights.

        It is the nets alone, without the birdies and the last votes that tuning and adapting keep.
        """
        from psrvote.nets.module import CommitteeModule

        return CommitteeModule(self.scaling, self.layers)

    def with_weights_of(self, module: "CommitteeModule") -> "Committee":
        """This committee as it is after training what `to_torch` gave."""
        return replace(self, layers=module.nets.layers())

    @property
    def weights(self) -> Arrays:
        weights: dict[str, NDArray[Any]] = {f"layer{depth}": layer for depth, layer in enumerate(self.layers)}
        weights |= {f"earlier{depth}": layer for depth, layer in enumerate(self.earlier)}
        return weights | ({"birdies": self.birdies.table} if len(self.birdies) else {})

    @cached_property
    def scaling(self) -> Scaling:
        return Scaling(**{name: np.array(values, np.float32) for name, values in self.card.scaling.items()})

    @cached_property
    def _packed(self) -> "PackedNets":
        return PackedNets(self.layers)

    @cached_property
    def _packed_earlier(self) -> "PackedNets":
        return PackedNets(self.earlier)

    def own_columns(self, rows: ArrayLike) -> NDArray[Any]:
        """Rows of scores without the columns that the set has gained since the nets were trained."""
        scores, todays_set = np.asarray(rows), score_sets().get(self.score_set or "")
        most = len(todays_set.columns if todays_set else self.columns)
        if scores.ndim != 2 or not len(self.columns) <= scores.shape[1] <= most:
            raise UsageError(f"the model takes rows of {len(self.columns)} scores, not shape {scores.shape}")
        return scores[:, : len(self.columns)]

    def outputs(self, inputs: ArrayLike) -> Floats:
        scores = self.own_columns(inputs)
        outputs = np.empty((self.size, len(scores)), np.float32)
        for start in range(0, len(scores), _CHUNK):
            chunk = slice(start, start + _CHUNK)
            outputs[:, chunk] = self._outputs_by_net(as_scores(scores[chunk], start))
        return outputs.T

    def _outputs_by_net(self, scores: Floats) -> Floats:
        scaled = self.scaling.apply(scores)
        logits = self.logits_of_scaled(scaled)
        if not self.earlier and not len(self.birdies):
            return sigmoid(logits)
        best = logits.max(axis=0)
        if self.earlier:
            best = np.maximum(best, self._packed_earlier.logits(scaled).max(axis=0))
        if len(self.birdies):
            logits -= self.birdies.penalties(*self.period_and_dm(scores))
        outputs = sigmoid(logits)
        # The last net is the most lenient one.
        outputs[-1, (sigmoid(best) > YES_ABOVE) & (outputs.max(axis=0) <= YES_ABOVE)] = _BARELY_YES
        return outputs

    def period_and_dm(self, scores: Floats) -> Floats:
        """The two columns by which birdies are known, as [column, row]."""
        return scores[:, [self.columns.index(name) for name in COLUMNS]].T

    def logits_of_scaled(self, scaled: Floats) -> Floats:
        """Each net's output before the sigmoid, as [net, row], from scores that `scaling` has been applied to."""
        return self._packed.logits(scaled)


def sigmoid(logits: Floats) -> Floats:
    with np.errstate(over="ignore"):
        return 1 / (1 + np.exp(-logits))


def is_sound(scores: NDArray[Any]) -> Flags:
    """Which of these values a net can take: none that is missing, infinite or enormous."""
    return np.abs(scores) < LARGEST_SCORE


def as_scores(values: ArrayLike, first_row: int = 0) -> Floats:
    """Rows of scores in single precision. Missing, infinite and enormous values are refused."""
    with np.errstate(over="ignore"):
        scores = np.asarray(values, np.float32)
    if scores.size and not -LARGEST_SCORE < scores.min() <= scores.max() < LARGEST_SCORE:
        row, column = np.argwhere(~is_sound(scores))[0]
        raise UsageError(
            f"scores[{first_row + row}, {column}] is {np.asarray(values)[row, column]}; "
            f"a score must be a number of size below {LARGEST_SCORE:g}"
        )
    return scores


def _layers_named(prefix: str, weights: Arrays) -> tuple[Floats, ...]:
    depths = range(sum(name.startswith(prefix) for name in weights))
    return tuple(weights.get(f"{prefix}{depth}", np.empty(0)) for depth in depths)


def _fit_together(card: Card, layers: tuple[Floats, ...], nets: int) -> bool:
    """Whether the scaling suits the card's columns, and each layer takes what the one before it gives."""
    width = len(card.columns)
    lengths = {name: len(values) for name, values in card.scaling.items()}
    if lengths != {member.name: width for member in fields(Scaling)}:
        return False
    if not all(value > 0 for value in card.scaling["width"] + card.scaling["deviation"]):
        return False
    for layer in layers:
        if layer.ndim != 3 or not len(layer) == nets > 0 or layer.shape[2] != width + 1:
            return False
        if layer.dtype != np.float32 or not np.isfinite(layer).all():
            return False
        width = layer.shape[1]
    return bool(layers) and width == 1


class PackedNets:
    """Layers of shape [net, output, input + 1], laid out in the order in which the kernel reads them."""

    def __init__(self, layers: Sequence[Floats]) -> None:
        self._nets = len(layers[0])
        self._widths = np.array([layers[0].shape[2] - 1, *(layer.shape[1] for layer in layers)])
        self._weights = np.concatenate([layer.reshape(self._nets, -1) for layer in layers], 1, dtype=np.float32).ravel()
        self._room = 3 * (int(self._widths.max()) + 1) * LANES

    def logits(self, scaled: Floats) -> Floats:
        """Each net's last neuron, as [net, candidate]."""
        if scaled.shape[1:] != (self._widths[0],):
            raise ValueError(f"the nets take {self._widths[0]} inputs, not shape {scaled.shape}")
        logits = np.empty((self._nets, len(scaled)), np.float32)
        values = aligned_zeros(self._room, np.float32).reshape(3, -1, LANES)
        _forward(np.ascontiguousarray(scaled, np.float32), self._weights, self._widths, values, logits)
        return logits


@kernel
def _forward(scaled: Floats, weights: Floats, widths: Integers, values: Floats, logits: Floats) -> None:
    """Fill in `logits`. Each candidate has a lane to itself, so its outputs depend on its scores alone.

    `values[0]` holds the candidates in hand, and the layers write to the other two in turn.
    """
    for start in range(0, len(scaled), LANES):
        lanes = min(LANES, len(scaled) - start)
        for lane in range(lanes):
            for column in range(widths[0]):
                values[0, column, lane] = scaled[start + lane, column]
        at = 0
        for net in range(len(logits)):
            source = 0
            for depth in range(1, len(widths)):
                inputs, outputs, target = widths[depth - 1], widths[depth], 1 + depth % 2
                for lane in range(LANES):
                    values[source, inputs, lane] = 1  # What the bias multiplies.
                layer = weights[at : at + outputs * (inputs + 1)].reshape(outputs, inputs + 1)
                floor = 0.0 if depth < len(widths) - 1 else -np.inf  # A ReLU, but for the last layer.
                multiply(layer, values[source], values[target], floor)
                source, at = target, at + layer.size
            for lane in range(lanes):
                logits[net, start + lane] = values[source, 0, lane]
