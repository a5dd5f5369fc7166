"""Labels that name files: a table of them, or folders that are named for their class."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from psrvote.errors import UsageError
from psrvote.formats import holds_candidate
from psrvote.formats.names import is_candidate_name
from psrvote.inputs.discovery import Discovery
from psrvote.inputs.files import absolute, explain, is_archive_name, is_there
from psrvote.inputs.plotted import Plotted, stem_of
from psrvote.inputs.tables import Table, open_table
from psrvote.inputs.tables.cells import is_label, read_label
from psrvote.labelled.labels import Label, LabelReader, Opinion, some, verdict_in
from psrvote.store.folder import LABELS, RunFolder

_TABLES_IN_A_FOLDER = (LABELS, "scores.csv")
_SHORT_WORDS = ("yes", "no", "pos", "neg", "true", "false", "na", "none")
_MEDLAT_NAME = re.compile(r"(pulsar|cand)_\d+\.phcx(\.gz)?")


def open_labels(name: str) -> Table | str:
    """The table that a user means by a name, or the name itself if that is a folder or archive with none."""
    path = Path(name)
    if RunFolder(path).exists() and not (path / LABELS).exists():
        raise UsageError(f"{name}: a run with no labels yet; give some with `psrvote review {name}`")
    if path.is_dir():
        return next((open_table(path / table) for table in _TABLES_IN_A_FOLDER if (path / table).is_file()), name)
    return name if is_archive_name(name) and path.is_file() else open_table(name)


@dataclass(frozen=True)
class Listing:
    """The labels of one table, folder or archive, and the way from each to its file."""

    path: str
    labels: list[Label]

    reader: LabelReader | None = None
    """None unless it is a table."""

    @classmethod
    def read(cls, place: Table | str) -> "Listing":
        if isinstance(place, str):
            return cls(place, _labels_of_folder(place))
        reader = LabelReader(place)
        return cls(place.path, list(reader.labels()), reader)

    def files_of(self, label: Label) -> list[str]:
        """What a label's path may mean, from the table's folder or else from the working directory."""
        if not (name := label.path):
            return []
        if self.reader and self.reader.names_plots:
            return self._plotted.files_of(name)
        for base in self._plotted.folder, Path.cwd():
            if is_there(path := absolute(os.path.expanduser(name), base)):
                return [path]
        if "/" in name:
            return []
        # SGAN gives base names only.
        return [path for path in self._plotted.by_stem[stem_of(name)] if Path(path).name == name]

    def remarks(self, left_out: Sequence[Label] = ()) -> list[str]:
        """What was left out or assumed. `left_out` are labels that training cannot use."""
        if self.reader:
            return self.reader.remarks(left_out)
        return [f"{self.path}: left out files in folders named for no verdict: {len(left_out):,}"] if left_out else []

    @cached_property
    def _plotted(self) -> Plotted:
        return Plotted(Path(absolute(self.path)).parent)


def _labels_of_folder(folder: str) -> list[Label]:
    """Everything in a folder or archive, labelled by names such as pulsars/ and RFI/ on the way to it."""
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
    return [Label(path, "", Opinion(verdict_in(word)), origin=os.path.dirname(path)) for path, word in words.items()]


def _class_by_name(root: Path, path: Path) -> str:
    """The class of a file, from the innermost folder or archive that names one, or else from HTRU Medlat's names."""
    parts = path.relative_to(root).parts
    decided, outer = "", _class_in(root.name)[0]
    for name in parts if parts and is_archive_name(parts[-1]) else parts[:-1]:
        word, plain = _class_in(name)
        if word and not plain and {read_label(word), read_label(outer)} == {True, False}:
            raise UsageError(
                f"{path}: is {name} a class, though it lies in {outer}? Rename it, or give a table of labels"
            )
        decided, outer = word or decided, word or outer
    if not decided and len(parts) == 1 and (medlat := _MEDLAT_NAME.fullmatch(parts[0])):
        return medlat[1].replace("cand", "non-pulsar")
    return decided


def _class_in(name: str) -> tuple[str, bool]:
    """The label in "pulsars", "RFI_03", "unsure" or "negatives.tar.gz", if any, and whether it can mean nothing else.

    With a number, a short word is no label: pos_01 is a position, and no_3 a number. Interference may be known too.
    """
    name = re.sub(r"(?i)\.(t(ar|gz|bz2|xz)|zip).*", "", name)
    word = re.sub(r"[\W\d_]*$", "", name)
    short, numbered = word.lower() in _SHORT_WORDS, word != name
    if len(word) <= 1 or not is_label(word) or (short and numbered):
        return "", False
    return word, not short and not numbered and word.lower() != "known"


def _files_in(root: Path) -> list[str]:
    discovery = Discovery([root])
    paths = [
        path for path, *_ in discovery if is_candidate_name(path) or is_archive_name(path) or holds_candidate(path)
    ]
    for path, error in discovery.unlisted.items():
        raise OSError(None, explain(error), path)
    return paths
