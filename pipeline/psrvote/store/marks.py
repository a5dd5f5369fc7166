"""Numbers that stand for an entry's values, so that the ledger can compare millions of them. They are stored.

Equal values give equal marks. 0 is no mark, and equals nothing.
"""

from functools import cache

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from psrvote.columns import as_array
from psrvote.formats.ids import LENGTH
from psrvote.inputs.scored import Kind
from psrvote.kernels.compiled import kernel
from psrvote.scores.facts import FACTS
from psrvote.store.variables import from_file

Marks = NDArray[np.uint64]

HEADER_MARKS = ("fold_mark", "named_fold_mark")

_POSITION_DECIMALS = 2


def marks_of(entries: pa.Table) -> dict[str, Marks]:
    """From a block's entries with their readings. Those that are no candidate get none.

    `id_mark` is of the id, `reading_mark` of all that was read, `scores_mark` of the scores alone, and `fold_mark` of
    the period, DM, start and position in the header. `named_fold_mark` is of those and the file's name.
    """
    is_candidate = as_array(entries["kind"]) == Kind.CANDIDATE
    ids = np.zeros(len(entries), np.uint64)
    ids[is_candidate] = id_marks(entries["id"].filter(is_candidate))
    from_table = as_array(entries["from_table"])
    scores = _mark_rows(as_array(entries["scores"]))
    facts = _mark_rows(np.array([as_array(entries[from_file(name)]) for name in FACTS]).T)
    texts = np.zeros(len(entries), np.uint64) if from_table.all() else _mark_texts(entries)
    folds = np.zeros_like(ids) if from_table.all() else _fold_marks(entries) * (is_candidate & ~from_table)
    return {
        "id_mark": ids,
        "reading_mark": _mark_rows(np.column_stack([scores, facts, texts])) * is_candidate,
        "scores_mark": scores * is_candidate,
        "fold_mark": folds,
        "named_fold_mark": _with_names(folds, entries["path"]),
    }


def id_marks(ids: pa.Array | pa.ChunkedArray) -> Marks:
    """Two ids in a large survey may share a mark, so those that do are then compared in full."""
    if not len(ids):
        return np.empty(0, np.uint64)
    letters = pa.chunked_array(ids).combine_chunks().cast(pa.binary(LENGTH))
    return _mark_rows(
        np.frombuffer(letters.buffers()[1], np.uint8, len(ids) * LENGTH, letters.offset * LENGTH).reshape(-1, LENGTH)
    )


def _fold_marks(entries: pa.Table) -> Marks:
    header = [as_array(entries[name]) for name in ("file_period_s", "file_dm", "file_mjd")]
    header += [as_array(entries[name]).round(_POSITION_DECIMALS) for name in ("file_ra_deg", "file_dec_deg")]
    return _mark_rows(np.nan_to_num(np.column_stack(header)) + 0.0) * (header[0] > 0)


def _with_names(marks: Marks, paths: pa.ChunkedArray) -> Marks:
    if not marks.any():
        return marks
    names = (path.rpartition(b"/")[2] for path in paths.to_pylist())
    return np.array(
        [mark and xxh3_64_intdigest(name, mark) for name, mark in zip(names, marks.tolist(), strict=True)], np.uint64
    )


def _mark_texts(entries: pa.Table) -> Marks:
    texts = zip(*(entries[name].to_pylist() for name in ("file_beam", "telescope", "file_extras")), strict=True)
    return np.array([xxh3_64_intdigest(repr([text or "" for text in row]).encode()) for row in texts], np.uint64)


def _mark_rows(matrix: np.ndarray) -> Marks:
    """For each row, the sum of its 32-bit words, each times a factor of its own."""
    words = np.ascontiguousarray(matrix).view("<u4")
    words.flags.writeable = False  # So that the kernel is compiled for one type.
    return _weighted_sums(words, _factors(words.shape[1]))


@kernel
def _weighted_sums(words: NDArray[np.uint32], factors: Marks) -> Marks:
    sums = np.zeros(len(words), np.uint64)
    for row in range(len(words)):
        total = np.uint64(0)
        for place in range(len(factors)):
            total += words[row, place] * factors[place]
        sums[row] = total
    return sums


@cache
def _factors(count: int) -> Marks:
    return np.array([xxh3_64_intdigest(b"%d" % place) | 1 for place in range(count)], np.uint64)
