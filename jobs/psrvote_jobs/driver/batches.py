"""Cutting the files that have to be scored into batches, one for each task."""

import math
import os
import pickle
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from psrvote.columns import as_array, with_columns
from psrvote.inputs import archives, score_tables
from psrvote.inputs.files import ARCHIVE_SUFFIXES, END, FILE_SCHEMA, InputFile, files_in, is_archive_name
from psrvote.inputs.reading import entries_of
from psrvote.inputs.tables import TABLE_SUFFIXES, is_table_name
from psrvote.store.spool import spool
from psrvote_jobs.clusters.base import Cluster
from psrvote_jobs.workers.score_task import unpacked_of

HOLDS_MANY = "(?i)(" + "|".join(map(re.escape, (*ARCHIVE_SUFFIXES, *TABLE_SUFFIXES))) + r")\z"

_BYTES_PER_MEMBER = 16_000
_BYTES_PER_ROW = 64
_LARGE_FILE_BYTES = 500_000  # Above this, the time that a candidate takes grows with its size.
_BLOCKS_IN_A_SLICE = 20  # Of a table, whose blocks take a tenth of a second each.
_ROUNDS_WORTH_EVENING = 4
_WORTH_UNPACKING, _PART_BYTES = 8 << 20, 48 << 20
_QUICK_BLOCK = 5000  # A worker that waits for another to finish one of these waits a second.


class Batch(NamedTuple):
    path: Path

    candidates: int
    """An estimate where there are tables or compressed archives, as `blocks` is."""

    blocks: int

    stream: InputFile | None = None
    """Its one file, if that is a large archive which can only be read from end to end."""

    is_table: bool = False


def cut_batches(
    files: Callable[[], Iterable[pa.Table]], block_size: int, cluster: Cluster, folder: Path
) -> list[Batch]:
    """Write the batches into `folder`. `files` gives the files anew at each call."""
    count = candidates = size = 0
    for page in _weighed(files(), block_size, END):
        count, candidates = count + len(page), candidates + as_array(page["weight"]).sum()
        size += as_array(page["size"]).clip(0).sum()
    pages: Iterable[pa.Table] = _weighed(files(), block_size, slice_above=block_size)
    if count <= _ROUNDS_WORTH_EVENING * cluster.capacity:  # So few keep every worker busy only if archives are shared.
        pages = list(_weighed(files(), block_size, slice_above=0))
        candidates = sum(as_array(page["weight"]).sum() for page in pages)
    even_size = _even_size(int(candidates), int(size), block_size, cluster)
    return [as_batch(files, block_size, folder) for files in _cut(pages, even_size)]


def as_batch(files: pa.Table, block_size: int, folder: Path) -> Batch:
    spool(path := folder / f"{os.urandom(6).hex()}.batch", [files], FILE_SCHEMA)
    weight, first = int(as_array(files["weight"]).sum()), next(files_in(files[:1]))
    is_whole = len(files) == 1 and first.stop == END and not first.offset
    is_stream = is_whole and is_archive_name(first.path) and first.size > _WORTH_UNPACKING
    blocks = max(math.ceil(weight / block_size), 1)
    return Batch(path, weight, blocks, first if is_stream else None, is_table_name(first.path))


def unpack(archive: InputFile, block_size: int, folder: Path) -> Iterator[Batch]:
    """Inflate an archive here, a part at a time, so that several workers can score it. Each removes its part."""
    entries = entries_of([(0, archive)])
    entry = next(entries, None)
    while entry:
        start, path = entry.position, folder / f"{os.urandom(6).hex()}.batch"
        with unpacked_of(path).open("wb") as file:
            while entry and entry.position - start < block_size and file.tell() < _PART_BYTES:
                pickle.dump(entry, file)
                last, entry = entry.position, next(entries, None)
        part = _as_row(archive._replace(start=start, stop=last + 1 if entry else END))
        spool(path, [pa.Table.from_pylist([part], FILE_SCHEMA)], FILE_SCHEMA)
        yield Batch(path, last + 1 - start, 1)


def _weighed(pages: Iterable[pa.Table], block_size: int, slice_above: int) -> Iterator[pa.Table]:
    """The files with how many candidates each holds, by its size. An archive of over `slice_above` comes in slices."""
    for page in pages:
        page = with_columns(page, weight=1, is_table=False)
        holding_many = np.flatnonzero(as_array(pc.match_substring_regex(page["path"], HOLDS_MANY)))
        parts, start = [], 0
        for row, file in zip(holding_many.tolist(), files_in(page.take(holding_many)), strict=True):
            parts += [page[start:row], pa.Table.from_pylist(_weigh(file, block_size, slice_above), page.schema)]
            start = row + 1
        yield pa.concat_tables([*parts, page[start:]]).combine_chunks()


def _weigh(file: InputFile, block_size: int, slice_above: int) -> list[dict[str, object]]:
    """A row for a table or an archive, or for each of its slices."""
    is_table = not is_archive_name(file.path)
    entries = file.size // (_BYTES_PER_ROW if is_table else _BYTES_PER_MEMBER)
    weight = max(min(entries, file.stop) - file.start, 1)
    slices = None
    if file.size > 0 and weight > slice_above:
        slices = (
            score_tables.slices(file, _BLOCKS_IN_A_SLICE * block_size)
            if is_table
            else archives.slices(file, block_size)
        )
    return [_as_row(part) | {"weight": count, "is_table": is_table} for part, count in slices or [(file, weight)]]


def _as_row(file: InputFile) -> dict[str, object]:
    return file._asdict() | {"path": os.fsencode(file.path)}


def _cut(pages: Iterable[pa.Table], size: int) -> Iterator[pa.Table]:
    """Runs of files that hold up to `size` candidates. Tables keep to themselves."""
    held = None
    for page in pages:
        held = page if held is None else pa.concat_tables([held, page])
        total = np.append(0, np.cumsum(held["weight"]))
        changes_of_kind = np.append(np.flatnonzero(np.diff(as_array(held["is_table"]))) + 1, len(held))
        start = 0
        while start < len(held):
            full = np.searchsorted(total, total[start] + size, "right") - 1
            stop = min(max(full, start + 1), changes_of_kind[changes_of_kind > start][0])
            if stop == len(held):  # The next page may add to it.
                break
            yield held[start:stop]
            start = stop
        held = held[start:]
    if held:
        yield held


def _even_size(candidates: int, total_bytes: int, block_size: int, cluster: Cluster) -> int:
    """With few blocks, a size that gives every worker the same number of them."""
    rounds = math.ceil(candidates / (block_size * cluster.capacity))
    if not 0 < rounds <= _ROUNDS_WORTH_EVENING or (rounds > 1 and block_size < _QUICK_BLOCK):
        return block_size
    smallest = cluster.smallest_block / max(total_bytes / candidates / _LARGE_FILE_BYTES, 1)
    return min(block_size, math.ceil(max(candidates / (rounds * cluster.capacity), smallest)))
