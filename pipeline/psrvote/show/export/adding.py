"""A survey's own table of candidates with our columns at the end of each row, and every other byte as it was.

A row must get the values of its own candidate or none, although file names repeat from beam to beam and surveys move.
So a path that the run knows decides first, then the content of the row's file, and only then the likeness of names.
"""

import math
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from psrvote.candidate import Candidate
from psrvote.errors import UsageError
from psrvote.formats.ids import lasting_id
from psrvote.formats.names import is_candidate_name
from psrvote.inputs import read_candidates
from psrvote.inputs.file_tables import naming_column
from psrvote.inputs.files import absolute, is_archive_name, is_there
from psrvote.inputs.plotted import ENDINGS, Plotted, stem_of
from psrvote.inputs.tables.cells import PATH_COLUMNS
from psrvote.inputs.tables.text import TextTable
from psrvote.run import Run

COLUMNS = ("pics_psrvote", "psrvote_votes", "psrvote_image_probability", "psrvote_id")
"""CandyWeb takes any column with `pics` in its name for a classifier's score."""

_UNKNOWN = ("NaN", "NaN", "NaN", "None")  # As CandyJar spells them.
_NO_ROW = -1


def add_columns(run: Run, source: Path, out: Path) -> tuple[int, int]:
    """Write `source` to `out` with `COLUMNS`. Returns how many rows are the run's candidates, and of how many."""
    if source.suffix.lower() in (".gz", ".parquet", ".pq", ".arff"):
        raise UsageError(f"{source}: columns can be added only to a plain CSV file")
    table = TextTable(str(source))
    delimiter, width = table.layout.delimiter, len(table.columns)
    replaced = len(COLUMNS) if table.columns[-len(COLUMNS) :] == COLUMNS else 0
    if not replaced and set(COLUMNS) & set(table.columns):
        raise UsageError(f"{source} has some of {', '.join(COLUMNS)}, but not as its last columns; remove them")

    lengths = {
        line - 1: batch.lengths.get(place, width)
        for batch in table.batches()
        for place, line in enumerate(batch.lines.tolist())
    }
    rows = _rows_by_line(run, table)
    lines = table.records_as_written()
    header = lines[table.layout.skip - 1].lstrip("\ufeff")
    cells = _cells(run, set(rows.values()))
    # A row with too many cells is left as it is.
    new = {line: cells.get(rows.get(line, _NO_ROW), _UNKNOWN) for line, length in lengths.items() if length <= width}
    headings = {line: COLUMNS for line, text in enumerate(lines) if text.lstrip("\ufeff") == header}
    for line, added in (headings | new).items():
        text, length = lines[line].rstrip("\r\n"), lengths.get(line, width)
        ending = lines[line][len(text) :]
        if length == width:
            text = text.rsplit(delimiter, replaced)[0]
        else:
            text += delimiter * (width - replaced - length)
        lines[line] = delimiter.join([text, *added]) + ending
    out.write_bytes("".join(lines).encode(errors="surrogateescape"))
    return sum(row in cells for row in rows.values()), len(lengths)


def _cells(run: Run, rows: set[int]) -> dict[int, tuple[str, ...]]:
    """The new cells of those rows that the model has voted on."""
    wanted = np.array(sorted(rows - {_NO_ROW}), np.int64)
    columns = run.read(["probability", "votes", "image_probability", "id"], wanted).to_pydict().values()
    return {
        row: (f"{probability:.6f}", str(votes), "NaN" if math.isnan(images) else f"{images:.6f}", id_)
        for row, probability, votes, images, id_ in zip(wanted.tolist(), *columns, strict=True)
        if votes >= 0
    }


class _NamedPlot(NamedTuple):
    """A plot by which a row names its candidate."""

    path: str
    """As if it lay in its `archive`, if it has one."""

    archive: str
    """That in which the row says its fold is packed, or empty."""

    nearby: list[str]
    """The files of its name under the table's folder."""


def _rows_by_line(run: Run, table: TextTable) -> dict[int, int]:
    """By its line from 0, the run's row for each row of the table that has one."""
    column, tarball_column = naming_column(table), table.find("candidate_tarball_path")
    plotted, names_plots = Plotted(Path(table.path).absolute().parent), table.find(*PATH_COLUMNS) is None
    files, plots = {}, {}
    for batch in table.batches():
        names = batch.texts(column)
        tarballs = [""] * len(names) if tarball_column is None else batch.texts(tarball_column)
        for place, (line, name, tarball) in enumerate(zip((batch.lines - 1).tolist(), names, tarballs, strict=True)):
            if batch.lengths.get(place, 0) > len(table.columns):
                continue
            if not (names_plots or name.endswith(".png")):
                files[line] = absolute(os.path.expanduser(name), plotted.folder)  # noqa: PTH111
                continue
            nearby = [path for path in plotted.files_of(name) if not is_archive_name(path)]
            if nearby and stem_of(nearby[0]) != stem_of(name):  # A plot of ours, whose file is on record.
                files[line] = nearby[0]
            elif is_archive_name(tarball):
                archive = absolute(tarball, plotted.folder)
                plots[line] = _NamedPlot(f"{archive}/{name.rpartition('/')[2]}", archive, nearby)
            else:
                plots[line] = _NamedPlot(absolute(name, plotted.folder), "", nearby)

    namesakes = _Namesakes(run, [*files.values(), *(plot.path for plot in plots.values())])
    shown = namesakes.files_shown_by(plots.values())
    files |= {line: shown[plot.path] for line, plot in plots.items() if plot.path in shown}
    rows = namesakes.rows_of_files(set(files.values()))
    return {line: rows[path] for line, path in files.items() if path in rows}


class _Namesakes:
    """The run's inputs that share a stem with some paths, whether they are candidates or not."""

    def __init__(self, run: Run, paths: Iterable[str]) -> None:
        self._run = run
        self._rows: dict[str, int] = {}
        self._by_stem: dict[str, set[str]] = defaultdict(set)
        self._ids: dict[str, str] = {}
        stems = pa.array({os.fsencode(stem_of(path)) for path in paths}, pa.binary())
        rejected = {path for path, _ in run.rejected()}
        for entries in run.entries():
            names = pc.replace_substring_regex(entries["path"], "(?s)^.*/", "")
            chosen = entries.filter(pc.is_in(pc.replace_substring_regex(names, ENDINGS, ""), stems))
            for path, row in zip(map(os.fsdecode, chosen["path"].to_pylist()), chosen["row"].to_pylist(), strict=True):
                if self._rows.setdefault(path, row) != row:  # Members of an archive can share a path.
                    self._rows[path] = _NO_ROW
                if row >= 0 or path in rejected or is_candidate_name(path):  # Not a plot or a note beside a fold.
                    self._by_stem[stem_of(path)].add(path)

    def files_shown_by(self, plots: Iterable[_NamedPlot]) -> dict[str, str]:
        """By each plot's path, the file that it shows: one of the run's, one nearby, or one in its archive."""
        plots = [plot for plot in plots if self._of(plot.path)]
        unread = {
            plot.archive
            for plot in plots
            if plot.archive and not any(path.startswith(f"{plot.archive}/") for path in self._of(plot.path))
        }
        members = defaultdict(set)
        for member in self._read_ids(filter(os.path.isfile, unread)):
            members[stem_of(member)].add(member)
        choices = []
        for plot in plots:
            unknown = {path for path in (*plot.nearby, *members[stem_of(plot.path)]) if path not in self._rows}
            choices.append((plot.path, self._of(plot.path) | unknown))
        return self._by_likeness(choices)

    def rows_of_files(self, paths: set[str]) -> dict[str, int]:
        """The row of each file that is known to be one of the run's."""
        rows = {path: self._rows[path] for path in paths if path in self._rows}

        elsewhere = set(filter(self._of, paths - rows.keys()))
        present = set(filter(is_there, elsewhere))
        self._read_ids(present - self._ids.keys())
        ids = {path: self._ids[path] for path in present if self._ids.get(path)}
        row_of_id = dict(self._run.rows_of(set(ids.values())))
        rows |= {path: row_of_id[id_] for path, id_ in ids.items() if id_ in row_of_id}

        # A file whose id the run lacks can only be one that the run never read: a row of a table of scores, say.
        strangers = ids.keys() - rows.keys()
        never_read = self._never_read({namesake for path in strangers for namesake in self._of(path)})
        choices = [(path, self._of(path) & never_read) for path in strangers]
        choices += [(path, self._of(path)) for path in elsewhere - present]
        taken = set(rows.values())
        for path, namesake in self._by_likeness(choices).items():
            if _has_folder_of(namesake, path) and self._rows[namesake] not in taken:
                rows[path] = self._rows[namesake]
        return rows

    def _of(self, path: str) -> set[str]:
        return self._by_stem.get(stem_of(path), set())

    def _read_ids(self, inputs: Iterable[str]) -> list[str]:
        """Read files or archives, and note each one's id, which is empty if it is damaged. Returns their paths."""
        found = read_candidates(sorted(inputs))
        ids = {path: candidate.id if isinstance(candidate, Candidate) else "" for path, candidate in found}
        self._ids |= ids
        return list(ids)

    def _never_read(self, paths: Iterable[str]) -> set[str]:
        """Those whose id does not come from a file's content."""
        counted = [path for path in paths if self._rows[path] >= 0]
        stored = self._run.read(["id", "file_period_s"], np.array([self._rows[path] for path in counted], np.int64))
        return {
            path
            for path, values in zip(counted, stored.to_pylist(), strict=True)
            if math.isnan(values["file_period_s"]) or not lasting_id(values["id"])
        }

    def _by_likeness(self, choices: Iterable[tuple[str, Collection[str]]]) -> dict[str, str]:
        """For each name, the most alike of its choices, unless a name in another folder is as much like that one."""
        claims: dict[str, dict[str, tuple[int, ...]]] = defaultdict(dict)
        for name, paths in choices:
            possible = [path for path in paths if not _numbers_differ(name, path)]
            best = _best({path: (*_likeness(name, path), path in self._rows) for path in possible})
            rivals = {self._rows[path]: path for path in best if self._rows.get(path, _NO_ROW) >= 0}
            if len(rivals) > 1:
                raise UsageError(f"{name} could be {' or '.join(list(rivals.values())[:2])}")
            if len({self._rows.get(path, path) for path in best}) == 1:
                claims[best[0]][name] = _likeness(name, best[0])[:2]
        chosen: dict[str, str] = {}
        for path, claimants in claims.items():
            nearest = _best(claimants)
            if len(set(map(_folder_of, nearest))) == 1:
                chosen |= dict.fromkeys(nearest, path)
        return chosen


def _best(merits: Mapping[str, tuple[int, ...]]) -> list[str]:
    highest = max(merits.values(), default=None)
    return sorted(path for path, merit in merits.items() if merit == highest)


def _folder_of(path: str) -> str:
    return path.rpartition("/")[0]


def _likeness(name: str, path: str) -> tuple[bool, int, bool]:
    """Whether they lie in one folder, how many folders they share, and whether one's name begins with the other's."""
    (*ours, our_name), (*theirs, their_name) = name.split("/"), path.split("/")
    return ours == theirs, len({*ours} & {*theirs}), our_name.startswith(their_name)


def _has_folder_of(namesake: str, path: str) -> bool:
    """Whether the folder that `path` lies in is on the way to `namesake`, be it packed or unpacked."""
    return stem_of(_folder_of(path)) in map(stem_of, _folder_of(namesake).split("/"))


def _numbers_differ(name: str, path: str) -> bool:
    """Whether they lie under folders such as beam1 and beam2."""
    ours, theirs = _numbered(_folder_of(name)), _numbered(_folder_of(path))
    return any(folder != theirs.get(key, folder) for key, folder in ours.items())


@lru_cache(maxsize=16_384)
def _numbered(folder: str) -> dict[tuple[str, int], str]:
    """The folders on the way, by their names without the numbers and by how many such lie below them.

    The topmost is left out, since /data1 and /data2 are disks and not observations.
    """
    numbered: dict[tuple[str, int], str] = {}
    for name in map(stem_of, reversed(folder.split("/")[2:])):
        pattern = re.sub(r"\d+", "0", name)
        numbered[pattern, sum(pattern == other for other, _ in numbered)] = name
    return numbered
