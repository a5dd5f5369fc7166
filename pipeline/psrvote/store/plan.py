"""The plan: which sources each score job reads. It is stored, and it only grows.

A batch is what one score job reads. It makes one block, unless it is a single archive or table, which makes
as many as it fills. A command selects from the stored batches the sources that are among its inputs and
unchanged, and adds batches for the rest.
"""

import math
import os
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import compress, groupby
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from psrvote.atomic import write_atomically
from psrvote.formats import is_candidate_name
from psrvote.inputs import archives
from psrvote.inputs.source import NOT_A_FILE, Fault, Source, is_archive_name
from psrvote.store.bits import are_among
from psrvote.store.files import Damaged, read_record

_SCHEMA = pa.schema([("path", pa.binary()), *((name, pa.int64()) for name in Source._fields[1:])])
_BYTES_PER_MEMBER = 16_000
_BYTES_PER_ROW = 64

Weighed = tuple[Source, int]


@dataclass(frozen=True)
class Batch:
    name: str
    """Its generation, its number and the CRC of its file. The batches of a generation are in path order."""

    first: str
    """The key of its first source."""

    sources: int

    candidates: int
    """An estimate where there are tables or compressed archives."""

    block_size: int = 0
    """For a single archive or table, the size of the blocks that it is cut into. 0 for one block."""

    left_out: str = "0"
    """The sources that the command has not selected, as the bits of a hexadecimal number."""

    def block(self, part: int) -> str:
        return f"{self.name}-{part:05}" if self.block_size else self.name

    @property
    def blocks(self) -> int:
        """An estimate, as `candidates` is."""
        return math.ceil(self.candidates / self.block_size) if self.block_size else 1

    @property
    def selected(self) -> int:
        return self.sources - int(self.left_out, 16).bit_count()


@dataclass(frozen=True)
class Selection:
    """The part of the plan that a command's inputs cover."""

    inputs: list[str]
    batches: list[Batch]

    unread: list[Fault] = field(default_factory=list)
    """The first of the inputs that could not even be listed."""

    unread_count: int = 0

    job: str | None = None
    """The SLURM job that chose it, which need not look for its inputs again when it is requeued."""

    @classmethod
    def read(cls, path: Path) -> "Selection | None":
        if found := read_record(path, cls):
            return cls(**{**vars(found), "batches": [Batch(**batch) for batch in found.batches]})  # type: ignore[arg-type]
        return None


def is_table(source: Source) -> bool:
    return source.size != NOT_A_FILE and not (is_candidate_name(source.path) or is_archive_name(source.path))


def estimate(source: Source) -> int:
    """How many candidates a source holds, going by its size."""
    if is_candidate_name(source.path):
        return 1
    if source.start or source.stop:
        return archives.MAX_SLICE
    return max(1, source.size // (_BYTES_PER_MEMBER if is_archive_name(source.path) else _BYTES_PER_ROW))


def weigh(sources: Iterable[Source], block_size: int, slice_above: int) -> Iterator[Weighed]:
    """Each source with its count. A plain archive that seems to hold over `slice_above` comes in slices."""
    for source in sources:
        count = estimate(source)
        if count > slice_above and source.path.lower().endswith(".tar") and source.size != NOT_A_FILE:
            yield from archives.slices(source, block_size) or [(source, count)]
        else:
            yield source, count


def cut(sources: Iterable[Weighed], size: int) -> Iterator[list[Weighed]]:
    """Runs of sources that hold up to `size` candidates. Tables keep to themselves."""
    run: list[Weighed] = []
    total, tables = 0, False
    for source, count in sources:
        table = is_table(source)
        if run and (total + count > size or table != tables):
            yield run
            run, total = [], 0
        run.append((source, count))
        total, tables = total + count, table
    if run:
        yield run


class Plan:
    """The stored batches. A batch whose file is damaged counts as never planned."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def add(self, runs: Iterable[list[Weighed]], block_size: int, store: bool = True) -> list[Batch]:
        """Make a new generation, with a batch for each run of sources."""
        generation = max((int(name.partition("-")[0]) for name in self._names()), default=0) + 1
        batches = []
        for number, run in enumerate(runs):
            sources, counts = zip(*run, strict=True)
            paths, *others = zip(*sources, strict=True)
            first = sources[0]
            streamed = len(run) == 1 and not (is_candidate_name(first.path) or first.start or first.stop)
            facts = {"candidates": sum(counts), "block_size": block_size if streamed else 0}
            table = pa.table([list(map(os.fsencode, paths)), *others], _SCHEMA.names).cast(_SCHEMA)
            content = _encode(table.replace_schema_metadata({key: str(value) for key, value in facts.items()}))
            name = f"{generation:04}-{number:05}-{zlib.crc32(content):08x}"
            if store:
                with write_atomically(self._path(name)) as partial:
                    partial.write_bytes(content)
            batches.append(Batch(name, first.key, len(run), facts["candidates"], facts["block_size"]))
        return batches

    def sources(self, batch: str) -> list[Source]:
        return list(_sources_in(self._table(batch)))

    def selected_sources(self, batch: Batch) -> Iterator[tuple[int, Source]]:
        return compress(enumerate(self.sources(batch.name)), ~are_among(np.arange(batch.sources), batch.left_out))

    def generations(self) -> list[Iterator[tuple[Batch, Iterator[Source]]]]:
        return [self._read(list(names)) for _, names in groupby(self._names(), lambda name: name.partition("-")[0])]

    def _read(self, names: list[str]) -> Iterator[tuple[Batch, Iterator[Source]]]:
        for name in names:
            try:
                table = self._table(name)
            except Damaged:
                continue
            candidates, block_size = (int(table.schema.metadata[key]) for key in (b"candidates", b"block_size"))
            first = next(_sources_in(table[:1])).key
            yield Batch(name, first, len(table), candidates, block_size), _sources_in(table)

    def _table(self, name: str) -> pa.Table:
        path = self._path(name)
        content = path.read_bytes() if path.exists() else b""
        if not name.endswith(f"-{zlib.crc32(content):08x}"):
            raise Damaged(f"{path} is missing or damaged; repeat the run's command to mend it")
        return pq.ParquetFile(pa.BufferReader(content)).read(use_threads=False)

    def _names(self) -> list[str]:
        return sorted(path.stem for path in self._folder.glob("[0-9]*-*-*.parquet"))

    def _path(self, name: str) -> Path:
        return self._folder / f"{name}.parquet"


def _encode(table: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink, compression="zstd", use_dictionary=False, write_statistics=False)
    return sink.getvalue().to_pybytes()


def _sources_in(table: pa.Table) -> Iterator[Source]:
    for chunk in table.to_batches(2048):
        paths, *others = (column.to_pylist() for column in chunk.columns)
        yield from map(Source, map(os.fsdecode, paths), *others)
