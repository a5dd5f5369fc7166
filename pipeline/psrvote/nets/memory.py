"""Which nets trained on which candidates, kept as hashes so that evaluation can leave those nets out."""

import hashlib
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from psrvote.arrays import Flags, Integers
from psrvote.errors import UsageError
from psrvote.nets.folder import MEMORY, Arrays

Keys = NDArray[np.uint64]
Sources = Sequence[str | tuple[str, ...]]
"""For each row, a name that the detections of its source share, or several such names. "" is none."""

_COARSE_VALUES = 64


@dataclass(frozen=True)
class Memory:
    """The candidates and the sources that a model's nets trained on."""

    keys: Keys
    """Sorted hashes of the training rows and of their sources' names."""

    nets: Keys
    """For each key, bit n is set if net n trained on it."""

    @classmethod
    def record(cls, inputs: NDArray[Any], sources: Sources | None, drawn: Flags) -> "Memory":
        """The memory of nets that trained on the rows that `drawn`, as [net, row], gives them."""
        bits = np.zeros(len(inputs), np.uint64)
        for net, rows in enumerate(drawn):
            bits[rows] |= np.uint64(1 << net)
        rows, keys = _keys(inputs, sources)
        return cls._merge(keys, bits[rows])

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> "Memory":
        """The memory in a model's file."""
        keys, nets = arrays.get("keys", np.empty(0)), arrays.get("nets", np.empty(0))
        if not (keys.dtype == nets.dtype == np.uint64 and keys.ndim == 1 and keys.shape == nets.shape and len(keys)):
            raise UsageError(f"the model's {MEMORY} is damaged")
        return cls(keys, nets)

    def arrays(self) -> Arrays:
        return asdict(self)

    def __or__(self, other: "Memory") -> "Memory":
        return self._merge(np.concatenate([self.keys, other.keys]), np.concatenate([self.nets, other.nets]))

    def seen(self, inputs: NDArray[Any], sources: Sources | None, nets: int) -> Flags:
        """Whether each net trained on each row, or on another detection of its source, as [row, net]."""
        rows, keys = _keys(inputs, sources)
        places = np.minimum(np.searchsorted(self.keys, keys), len(self.keys) - 1)
        known = self.keys[places] == keys
        bits = np.zeros(len(inputs), np.uint64)
        np.bitwise_or.at(bits, rows[known], self.nets[places[known]])
        return np.column_stack([(bits & np.uint64(1 << net)) > 0 for net in range(nets)])

    @classmethod
    def _merge(cls, keys: Keys, bits: Keys) -> "Memory":
        unique, place = np.unique(keys, return_inverse=True)
        merged = np.zeros(len(unique), np.uint64)
        np.bitwise_or.at(merged, place, bits)
        return cls(unique, merged)


def content_keys(inputs: NDArray[Any]) -> Keys:
    """A hash of each row as the nets read it: scores in single precision, and panels as they are."""
    dtype = np.float32 if inputs.ndim == 2 else None
    return _hashes(np.ascontiguousarray(inputs.reshape(len(inputs), -1), dtype))


def _row_keys(inputs: NDArray[Any]) -> Keys:
    """A hash that tells candidates apart by their scores or panels, wherever their files have moved.

    In a table that was discretised into a few bins, equal rows are different candidates. There a row's
    number is part of its hash.
    """
    keys = content_keys(inputs)
    return keys ^ np.arange(len(keys), dtype=np.uint64) if _is_coarse(inputs) else keys


def group_rows(inputs: NDArray[Any], sources: Sources | None) -> Integers:
    """A number for each row, shared by the detections of one source and by copies of one candidate."""
    rows, keys = _keys(inputs, sources)
    _, key_of = np.unique(keys, return_inverse=True)
    groups = np.arange(len(inputs))
    # Rows that share a key take the lowest number among them, until none changes.
    while True:
        lowest = np.full(len(keys), len(inputs))
        np.minimum.at(lowest, key_of, groups[rows])
        joined = groups.copy()
        np.minimum.at(joined, rows, lowest[key_of])
        if np.array_equal(joined, groups):
            return groups
        groups = joined[joined]


def _keys(inputs: NDArray[Any], sources: Sources | None) -> tuple[Integers, Keys]:
    """Each row's own key, then a key for each named source, with the row that each belongs to."""
    names = [
        (row, name.casefold().encode(errors="replace"))
        for row, source in enumerate(sources or ())
        for name in ([source] if isinstance(source, str) else source)
        if name
    ]
    rows = np.concatenate([np.arange(len(inputs)), np.array([row for row, _ in names], np.int64)])
    return rows, np.concatenate([_row_keys(inputs), _hashes(name for _, name in names)])


def _hashes(items: Any) -> Keys:
    return np.frombuffer(b"".join([hashlib.blake2b(item, digest_size=8).digest() for item in items]), "<u8")


def _is_coarse(inputs: NDArray[Any]) -> bool:
    """Whether these are scores of which every column has only a few values."""
    most = min(_COARSE_VALUES, len(inputs) // 8)
    return inputs.ndim == 2 and all(len(np.unique(column)) <= most for column in inputs.T)
