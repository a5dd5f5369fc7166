"""The nets' forward pass. Each candidate has a column to itself, so its outputs depend on its scores alone."""

from collections.abc import Sequence

import numpy as np

from psrvote.arrays import Floats, Integers, aligned_zeros
from psrvote.kernels.compiled import kernel
from psrvote.kernels.products import LANES, multiply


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
    """`values[0]` holds the candidates in hand, a lane each; the layers write to the other two in turn."""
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
                multiply(layer, values[source], values[target], 0.0 if depth < len(widths) - 1 else -np.inf)
                source, at = target, at + layer.size
            for lane in range(lanes):
                logits[net, start + lane] = values[source, 0, lane]
