"""Which entries are one candidate."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from psrvote.arrays import Flags, Integers
from psrvote.columns import as_array
from psrvote.formats import ids
from psrvote.inputs.scored import Kind

_ID = np.dtype(f"S{ids.LENGTH}")
_ODD = np.uint64(0x9E3779B97F4A7C15)


class Copies(NamedTuple):
    counted: Flags
    """For each entry, whether it is the one that stands for a candidate."""

    entries: Integers
    """The numbers of the candidates' other entries, in ascending order."""

    originals: Integers
    """For each of those, the entry that is counted."""


def find_copies(entries: Callable[[], Iterator[pa.Table]], count: int) -> Copies:
    """`entries` streams `kind`, `id` and `gone`. Of those with one id, the first counts whose file is still there.

    Only eight bytes of each id are held. Those that agree in them are read again, and compared in full.
    """
    counted, keys, held = np.zeros(count, bool), np.empty(count, np.uint64), 0
    for numbers, names, _ in _candidates(entries()):
        counted[numbers], keys[held : held + len(names)] = True, _keys(names)
        held += len(names)
    keys = keys[:held]
    keys.sort()
    repeated = np.unique(keys[1:][keys[1:] == keys[:-1]])
    del keys
    if not len(repeated):
        return Copies(counted, np.empty(0, np.int64), np.empty(0, np.int64))

    originals, first_names = np.full(len(repeated), -1), np.zeros(len(repeated), _ID)
    strangers: dict[bytes, int] = {}  # Two ids with one key, which a large survey may have once.
    copies = []
    for are_gone in False, True:
        for numbers, names, gone in _candidates(entries()):
            place = np.minimum(np.searchsorted(repeated, _keys(names)), len(repeated) - 1)
            chosen = (repeated[place] == _keys(names)) & (gone == are_gone)
            numbers, names, place = numbers[chosen], names[chosen], place[chosen]
            first = np.unique(place, return_index=True)[1]
            first = first[originals[place[first]] < 0]
            originals[place[first]], first_names[place[first]] = numbers[first], names[first]
            original = originals[place]
            for each in np.flatnonzero(first_names[place] != names):
                original[each] = strangers.setdefault(names[each], numbers[each])
            copies.append(np.stack([numbers, original])[:, original != numbers])
    del repeated, originals, first_names
    pairs = np.hstack(copies)
    copies.clear()
    pairs = pairs[:, np.argsort(pairs[0], kind="stable")]
    counted[pairs[0]] = False
    return Copies(counted, *pairs)


def _candidates(tables: Iterator[pa.Table]) -> Iterator[tuple[Integers, NDArray[np.bytes_], Flags]]:
    done = 0
    for table in tables:
        rows = np.flatnonzero(as_array(table["kind"]) == Kind.CANDIDATE)
        names = table["id"].take(rows).combine_chunks().cast(pa.binary(ids.LENGTH))
        if len(rows):
            yield done + rows, np.frombuffer(names.buffers()[1], _ID, len(rows)), as_array(table["gone"])[rows]
        done += len(table)


def _keys(names: NDArray[np.bytes_]) -> NDArray[np.uint64]:
    halves = np.ascontiguousarray(names).view(np.uint64)
    return halves[::2] * _ODD + halves[1::2]
