"""A survey's own table of candidates with our columns at the end of each row, and every other byte as it was."""

import math
import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from psrvote.atomic import write_atomically
from psrvote.columns import as_array
from psrvote.errors import UsageError
from psrvote.inputs.file_tables import naming_column
from psrvote.inputs.files import absolute
from psrvote.inputs.plotted import ENDINGS, stem_of
from psrvote.inputs.tables.text import TextTable
from psrvote.run import Run
from psrvote.store.record import CANDIDATES, ENTRIES
from psrvote.store.variables import of_model

COLUMNS = ("pics_psrvote", "psrvote_votes", "psrvote_image_probability", "psrvote_id")
"""CandyWeb takes any column with `pics` in its name for a classifier's score."""

_UNKNOWN = ("NaN", "NaN", "NaN", "None")  # As CandyJar spells them.


def add_columns(run: Run, source: Path, out: Path) -> tuple[int, int]:
    """Returns how many rows are of the run's candidates, and how many there are. `out` may be `source`."""
    if source.suffix.lower() in (".gz", ".parquet", ".pq", ".arff"):
        raise UsageError(f"{source}: columns can be added only to a plain CSV file")
    table = TextTable(str(source))
    column, delimiter, width = naming_column(table), table.layout.delimiter, len(table.columns)
    earlier = len(COLUMNS) * (table.columns[-len(COLUMNS) :] == COLUMNS)
    if not earlier and set(COLUMNS) & set(table.columns):
        raise UsageError(f"{source} has some of {', '.join(COLUMNS)}, but not as its last columns; remove them")
    names, lengths = {}, {}
    for batch in table.batches():
        for row, (line, name) in enumerate(zip(batch.lines.tolist(), batch.texts(column), strict=True)):
            names[line - 1], lengths[line - 1] = name, batch.lengths.get(row, width)
    sound = [line for line in names if lengths[line] <= width]
    rows = _rows_of(run, [absolute(names[line], source.parent) for line in sound])
    lines = table.records_as_written()
    header = lines[table.layout.skip - 1].lstrip("\ufeff")
    added = {line: COLUMNS for line, text in enumerate(lines) if text.lstrip("\ufeff") == header}
    for line, cells in (added | dict(zip(sound, _cells(run, rows), strict=True))).items():
        text, length = lines[line].rstrip("\r\n"), lengths.get(line, width)
        kept = text.rsplit(delimiter, earlier)[0] if length == width else text + delimiter * (width - earlier - length)
        lines[line] = delimiter.join([kept, *cells]) + lines[line][len(text) :]
    with write_atomically(out.resolve()) as partial:
        partial.write_bytes("".join(lines).encode(errors="surrogateescape"))
    return sum(row >= 0 for row in rows), len(names)


def _rows_of(run: Run, names: Sequence[str]) -> list[int]:
    """The run's row for each file or plot, or -1. The files may have moved, so they are known by their stems."""
    stems, found = pa.array({os.fsencode(stem_of(name)) for name in names}, pa.binary()), defaultdict(list)
    for number in range(run.store.record.chunks(ENTRIES)):
        entries = run.store.read_chunk(ENTRIES, ["path", "row"], number)
        theirs = pc.replace_substring_regex(pc.replace_substring_regex(entries["path"], "(?s)^.*/", ""), ENDINGS, "")
        for each in entries.filter(as_array(pc.is_in(theirs, stems)) & (as_array(entries["row"]) >= 0)).to_pylist():
            path = os.fsdecode(each["path"])
            found[stem_of(path)].append((path, each["row"]))
    return [_nearest(name, found[stem_of(name)]) for name in names]


def _nearest(name: str, namesakes: list[tuple[str, int]]) -> int:
    """Of several with one stem, the one with that very name and with most of the same folders."""
    folders = set(name.split("/")[:-1])
    merits = [
        (
            name.removesuffix(".png") == path,
            len(folders.intersection(path.split("/")[:-1])),
            name.endswith(Path(path).name),
        )
        for path, _ in namesakes
    ]
    best = {row: path for (path, row), merit in zip(namesakes, merits, strict=True) if merit == max(merits)}
    if len(best) > 1:
        raise UsageError(f"{name} could be {' or '.join(list(best.values())[:2])}")
    return next(iter(best), -1)


def _cells(run: Run, rows: list[int]) -> list[tuple[str, ...]]:
    names = [of_model("probability", run.model), of_model("votes", run.model), "image_probability", "id"]
    wanted = sorted(set(rows) - {-1})
    stored = zip(*run.store.read(CANDIDATES, names, np.array(wanted, np.int64)).to_pydict().values(), strict=True)
    cells = {
        row: (f"{probability:.6f}", str(votes), "NaN" if math.isnan(images) else f"{images:.6f}", id_)
        for row, (probability, votes, images, id_) in zip(wanted, stored, strict=True)
        if votes >= 0
    }
    return [cells.get(row, _UNKNOWN) for row in rows]
