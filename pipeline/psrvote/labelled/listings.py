"""Which files are pulsars, according to a table of paths or to the names of their folders."""

import os
import re
from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from psrvote.errors import UsageError
from psrvote.inputs.discovery import Discovery
from psrvote.inputs.source import archive_above, is_archive_name
from psrvote.labelled.examples import some
from psrvote.labelled.verdicts import VerdictReader
from psrvote.tables import open_table
from psrvote.tables.cells import PLOT_COLUMNS, is_label, read_label
from psrvote.tables.columns import path_column
from psrvote.tables.table import Table

PLOT_PATHS = "paths.csv"
"""In a folder for CandyJar, the table that says which candidate each plot shows."""

_MEDLAT_NAME = re.compile(r"(pulsar|cand)_\d+\.phcx(\.gz)?")


class Entry(NamedTuple):
    """A labelled candidate file, archive member, or whole archive or folder."""

    path: str
    label: bool
    source: str
    origin: str
    """Where the label was given, for messages."""


def entries_of_table(table: Table, stored: Container[str]) -> tuple[list[Entry], list[str]]:
    """The rows of a `path,label` table, SGAN's labels or CandyJar's classifications, and remarks on them.

    The paths in `stored` need no file.
    """
    reader = VerdictReader(table)
    plot = None if table.find("path") is not None else table.find(*PLOT_COLUMNS)
    column = path_column(table) if plot is None else plot
    assert column is not None
    finder = _Finder(Path(os.path.abspath(table.path)).parent)  # noqa: PTH100 (links stay unresolved)
    entries = []
    for batch in table.batches():
        for row, length in batch.lengths.items():
            if not max(column, reader.label_column - 1) < length <= len(table.columns):
                raise UsageError(f"{table.where(batch.lines[row])}: {table.describe_length(length)}")
        verdicts, names = reader.read(batch), batch.paths(column)
        for row, label, source in zip(verdicts.rows, verdicts.labels.tolist(), verdicts.sources, strict=True):
            where = table.where(batch.lines[row])
            if not names[row]:
                raise UsageError(f"{where}: a label without a path")
            find = finder.file if plot is None else finder.plotted
            found = [names[row]] if names[row] in stored else find(names[row])
            if len(found) != 1:
                problem = f"could be any of {some(found)}" if found else "matches no candidate file"
                raise UsageError(f"{where}: {names[row]} {problem}")
            entries.append(Entry(found[0], label, source, where))
    return entries, reader.remarks()


def entries_of_folder(folder: str) -> tuple[list[Entry], list[str]]:
    """Everything in a folder or archive, labelled by names such as pulsars/ and RFI/ on the way to it, and remarks."""
    root = Path(os.path.abspath(folder))  # noqa: PTH100
    words = {path: _class_by_name(Path(path).relative_to(root).parts) for path in _files_in(root)}
    if not words:
        raise UsageError(f"{folder}: holds no candidate files")
    if not any(word and read_label(word) is not None for word in words.values()):
        words = {path: word or _class_in(root.name) for path, word in words.items()}
    if unlabelled := [path for path, word in words.items() if not word]:
        raise UsageError(
            f"{folder}: no label for {some(unlabelled, 1)}; sort the files into folders named pulsars "
            "and non-pulsars, or give a table of path and label"
        )
    labels = {path: label for path, word in words.items() if (label := read_label(word)) is not None}
    undecided = len(words) - len(labels)
    remarks = [f"{folder}: left out files in folders named for no verdict: {undecided:,}"] if undecided else []
    return [Entry(path, label, "", os.path.dirname(path)) for path, label in labels.items()], remarks  # noqa: PTH120


def _class_by_name(parts: Sequence[str]) -> str:
    """The innermost folder or archive that names a class decides, or else HTRU Medlat's file names."""
    holders = parts if parts and is_archive_name(parts[-1]) else parts[:-1]
    if word := next(filter(None, map(_class_in, reversed(holders))), ""):
        return word
    medlat = _MEDLAT_NAME.fullmatch(parts[-1]) if len(parts) == 1 else None
    return medlat[1].replace("cand", "non-pulsar") if medlat else ""


def _class_in(name: str) -> str:
    """The label in "pulsars", "RFI_03", "unsure" or "negatives.tar.gz", if any. A number could be a beam's."""
    word = re.sub(r"[\W\d_]*(\.t(ar|gz).*)?$", "", name)
    return word if len(word) > 1 and is_label(word) else ""


def _files_in(root: Path) -> Iterator[str]:
    discovery = Discovery([root])
    yield from (source.path for source in discovery)
    for path, reason in discovery.unread:
        raise OSError(None, reason, path)


@dataclass
class _Finder:
    """Finds the files that a table in `folder` names."""

    folder: Path

    def file(self, name: str) -> list[str]:
        """From the table's folder, or else from the working directory. SGAN gives base names only."""
        for base in self.folder, Path.cwd():
            path = os.path.normpath(os.path.join(base, os.path.expanduser(name)))  # noqa: PTH111, PTH118
            if os.path.lexists(path) or archive_above(path):
                return [path]
        return [] if "/" in name else [path for path in self._by_stem[_stem(name)] if Path(path).name == name]

    def plotted(self, name: str) -> list[str]:
        """The candidate in one of our own plots, or else the one that shares its name, as PulsarX's do."""
        plot = Path(name).name
        return [self._plotted[plot]] if plot in self._plotted else self._by_stem[_stem(plot.removesuffix(".png"))]

    @cached_property
    def _by_stem(self) -> dict[str, list[str]]:
        paths = defaultdict(list)
        for path in _files_in(self.folder):
            paths[_stem(Path(path).name)].append(path)
        return paths

    @cached_property
    def _plotted(self) -> dict[str, str]:
        for folder in self.folder, self.folder.parent:
            if (folder / PLOT_PATHS).is_file():
                rows = (row for _, row in open_table(folder / PLOT_PATHS).rows())
                return {Path(row["png"]).name: row["path"] for row in rows if {"png", "path"} <= row.keys()}
        return {}


def _stem(name: str) -> str:
    return re.sub(r"\.[A-Za-z][A-Za-z0-9]{1,6}(\.gz)?$", "", name)
