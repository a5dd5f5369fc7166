"""The nets' forward pass, compiled.

BLAS rounds a row differently according to its place in a batch, which could flip a vote. Here each candidate
has a SIMD lane to itself and every sum runs in one order, so its outputs depend on its scores alone.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic

from psrvote.arrays import Floats, Integers, aligned_zeros
from psrvote.compiled import kernel

# Four neurons by three vectors of candidates make twelve running sums, which stay in registers.
_NEURONS = 4
_VECTORS = 3
# These are the features that key numba's cache, so a cached kernel always has this many lanes.
_VECTOR = 16 if "+avx512f" in cpu_target.target_context.codegen().magic_tuple()[2] else 8
_LANES = _VECTORS * _VECTOR


class PackedNets:
    """Layers of shape [net, output, input + 1], laid out in the order in which the kernel reads them."""

    def __init__(self, layers: Sequence[Floats]) -> None:
        self._nets = len(layers[0])
        self._widths = np.array([layers[0].shape[2] - 1, *(layer.shape[1] for layer in layers)])
        parts = []
        for layer in layers:
            padded = np.pad(layer, ((0, 0), (0, -layer.shape[1] % _NEURONS), (0, 0)))
            groups = padded.reshape(self._nets, -1, _NEURONS, layer.shape[2])
            parts.append(groups.swapaxes(2, 3).reshape(self._nets, -1))
        self._weights = np.concatenate(parts, axis=1).ravel()

    def logits(self, scaled: Floats) -> Floats:
        """Each net's last neuron, as [net, candidate]."""
        if scaled.shape[1:] != (self._widths[0],):
            raise ValueError(f"the nets take {self._widths[0]} inputs, not shape {scaled.shape}")
        logits = np.empty((self._nets, len(scaled)), np.float32)
        values = aligned_zeros(3 * (self._widths.max() + _NEURONS) * _LANES, np.float32).reshape(3, -1, _LANES)
        _forward(np.ascontiguousarray(scaled), self._weights, self._widths, values, logits)
        return logits


@kernel
def _forward(scaled: Floats, weights: Floats, widths: Integers, values: Floats, logits: Floats) -> None:
    """`values[0]` holds the candidates in hand, a lane each; the layers write to the other two in turn."""
    for start in range(0, len(scaled), _LANES):
        lanes = min(_LANES, len(scaled) - start)
        for lane in range(lanes):
            for column in range(widths[0]):
                values[0, column, lane] = scaled[start + lane, column]
        at = 0
        for net in range(len(logits)):
            source = 0
            for depth in range(1, len(widths)):
                target = 1 + depth % 2
                inputs = widths[depth - 1]
                floor = np.float32(0 if depth < len(widths) - 1 else -np.inf)
                for first in range(0, widths[depth], _NEURONS):
                    results = values[target, first:]
                    _neurons(weights[at:], values[source], inputs, floor, results)  # type: ignore[call-arg]
                    at += (inputs + 1) * _NEURONS
                source = target
            for lane in range(lanes):
                logits[net, start + lane] = values[source, 0, lane]


@intrinsic
def _neurons(_: Any, weights: Any, values: Any, inputs: Any, floor: Any, results: Any) -> Any:
    """results[n] = max(floor, bias[n] + Σ weights[i, n] · values[i]) for four neurons, on whole vectors.

    LLVM vectorises only innermost loops, so plain loops would take each running sum through memory.
    """

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        vector = ir.VectorType(ir.FloatType(), _VECTOR)
        multiply_add = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(vector, [vector] * 3), f"llvm.fmuladd.v{_VECTOR}f32"
        )
        weights, values, results = (
            context.make_array(signature.args[index])(context, builder, arguments[index]).data for index in (0, 1, 4)
        )

        def spread(number: Any) -> Any:
            one = builder.insert_element(vector(None), number, cgutils.int32_t(0))
            return builder.shuffle_vector(one, one, ir.VectorType(cgutils.int32_t, _VECTOR)(None))

        def place(array: Any, row: Any, row_length: int, column: int) -> Any:
            return builder.gep(array, [builder.add(builder.mul(row, row.type(row_length)), row.type(column))])

        def weight(row: Any, neuron: int) -> Any:
            return spread(builder.load(place(weights, row, _NEURONS, neuron)))

        def lanes(array: Any, row: Any, part: int) -> Any:
            return builder.bitcast(place(array, row, _LANES, part * _VECTOR), vector.as_pointer())

        count, lowest = arguments[2], spread(arguments[3])
        sums = {
            (neuron, part): cgutils.alloca_once_value(builder, weight(count, neuron))
            for neuron in range(_NEURONS)
            for part in range(_VECTORS)
        }
        with cgutils.for_range(builder, count) as loop:
            for (neuron, part), total in sums.items():
                value = builder.load(lanes(values, loop.index, part), align=4)
                terms = [weight(loop.index, neuron), value, builder.load(total)]
                builder.store(builder.call(multiply_add, terms), total)
        for (neuron, part), total in sums.items():
            value = builder.load(total)
            result = builder.select(builder.fcmp_ordered(">", value, lowest), value, lowest)
            builder.store(result, lanes(results, count.type(neuron), part), align=4)

    return types.void(weights, values, inputs, floor, results), build
