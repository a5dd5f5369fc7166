"""Which files are pulsars, according to a table of paths or to the names of their folders."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path

from psrvote.errors import UsageError
from psrvote.formats import holds_candidate
from psrvote.formats.names import is_candidate_name
from psrvote.inputs.discovery import Discovery
from psrvote.inputs.files import absolute, explain, is_archive_name, is_there
from psrvote.inputs.plotted import Plotted, stem_of
from psrvote.inputs.tables.cells import PLOT_COLUMNS, is_label, read_label
from psrvote.inputs.tables.columns import path_column
from psrvote.inputs.tables.table import Table
from psrvote.labelled.examples import some
from psrvote.labelled.labels import Label, LabelReader

_SHORT_WORDS = ("yes", "no", "pos", "neg", "true", "false", "na", "none")
_MEDLAT_NAME = re.compile(r"(pulsar|cand)_\d+\.phcx(\.gz)?")


def labels_of_table(
    table: Table, in_run: Callable[[list[Label]], Mapping[Label, Label]]
) -> tuple[list[Label], list[str]]:
    """The rows of a `path,label` table, SGAN's labels or CandyJar's classifications, and remarks on them.

    `in_run` says what a run knows of some labels' candidates. Those need no file.
    """
    plot = None if table.find("path") is not None else table.find(*PLOT_COLUMNS)
    column = path_column(table) if plot is None else plot
    reader, given = LabelReader(table, column), []
    for batch in table.batches():
        for row, length in batch.lengths.items():
            # Under a header, a cell too many is a remark in a column with no heading.
            if length <= max(column or 0, reader.column - 1) or (length > len(table.columns) and not table.has_header):
                raise UsageError(f"{table.where(batch.lines[row])}: {table.describe_length(length)}")
        given += [label for _, label in reader.read(batch)]
    plotted, known, labels = Plotted(Path(absolute(table.path)).parent), in_run(given), []
    find = partial(_files_named, plotted=plotted) if plot is None else plotted.files_of
    for label in given:
        if label not in known and not label.path:
            raise UsageError(
                f"{label.origin}: {f'the run has no candidate {label.id}' if label.id else 'a label without a path'}"
            )
        found = [known[label].path] if label in known else find(label.path)
        if len(found) != 1:
            problem = f"could be any of {some(found)}" if found else "matches no candidate file"
            raise UsageError(f"{label.origin}: {label.path} {problem}")
        labels.append(known.get(label) or label._replace(path=found[0]))
    return labels, reader.remarks()


def labels_of_folder(folder: str) -> tuple[list[Label], list[str]]:
    """Everything in a folder or archive, labelled by names such as pulsars/ and RFI/ on the way to it, and remarks."""
    root = Path(absolute(folder))
    words = {path: _class_by_name(root, Path(path)) for path in _files_in(root)}
    if not words:
        raise UsageError(f"{folder}: holds no candidate files")
    # A folder called pulsars that holds one called RFI is a project's, and says nothing of its other files.
    if (own := _class_in(root.name)[0]) and {read_label(word) for word in words.values()} <= {None, read_label(own)}:
        words = {path: word or own for path, word in words.items()}
    if unlabelled := [path for path, word in words.items() if not word]:
        raise UsageError(
            f"{folder}: no label for {some(unlabelled, 1)}; sort the files into folders named pulsars "
            "and non-pulsars, or give a table of path and label"
        )
    labels = {path: label for path, word in words.items() if (label := read_label(word)) is not None}
    undecided = len(words) - len(labels)
    remarks = [f"{folder}: left out files in folders named for no verdict: {undecided:,}"] if undecided else []
    return [Label(path, label, "", os.path.dirname(path)) for path, label in labels.items()], remarks


def _class_by_name(root: Path, path: Path) -> str:
    """The innermost folder or archive that names a class decides, or else HTRU Medlat's file names."""
    parts = path.relative_to(root).parts
    decided, outer = "", _class_in(root.name)[0]
    for name in parts if parts and is_archive_name(parts[-1]) else parts[:-1]:
        word, plain = _class_in(name)
        if word and not plain and {read_label(word), read_label(outer)} == {True, False}:
            raise UsageError(
                f"{path}: is {name} a class, though it lies in {outer}? Rename it, or give a table of labels"
            )
        decided, outer = word or decided, word or outer
    medlat = _MEDLAT_NAME.fullmatch(parts[-1]) if len(parts) == 1 else None
    return decided or (medlat[1].replace("cand", "non-pulsar") if medlat else "")


def _class_in(name: str) -> tuple[str, bool]:
    """The label in "pulsars", "RFI_03", "unsure" or "negatives.tar.gz", if any, and whether it can mean nothing else.

    With a number, a short word is no label: pos_01 is a position, and no_3 a number. Interference may be known too.
    """
    name = re.sub(r"(?i)\.(t(ar|gz|bz2|xz)|zip).*", "", name)
    word = re.sub(r"[\W\d_]*$", "", name)
    short, numbered = word.lower() in _SHORT_WORDS, word != name
    return (
        (word, not short and not numbered and word.lower() != "known")
        if len(word) > 1 and is_label(word) and not (short and numbered)
        else ("", False)
    )


def _files_in(root: Path) -> Iterator[str]:
    discovery = Discovery([root])
    yield from (
        path for path, *_ in discovery if is_candidate_name(path) or is_archive_name(path) or holds_candidate(path)
    )
    for path, error in discovery.unlisted.items():
        raise OSError(None, explain(error), path)


def _files_named(name: str, plotted: Plotted) -> list[str]:
    """From the table's folder, or else from the working directory. SGAN gives base names only."""
    for base in plotted.folder, Path.cwd():
        path = absolute(os.path.expanduser(name), base)
        if is_there(path):
            return [path]
    return [] if "/" in name else [path for path in plotted.by_stem[stem_of(name)] if Path(path).name == name]
