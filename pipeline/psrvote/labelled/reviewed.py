"""The labels that lie in a run, and which of its candidates they are of."""

import logging
import os
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import pyarrow as pa

from psrvote.errors import PsrvoteError, UsageError
from psrvote.formats.ids import lasting_id
from psrvote.inputs.files import absolute
from psrvote.inputs.tables import is_table_name, open_table
from psrvote.inputs.tables.columns import is_export
from psrvote.job import HERE, Workers
from psrvote.labelled.label_file import LabelFile, latest_opinions
from psrvote.labelled.labels import VERDICTS, Label, some, verdict_of
from psrvote.run import Run, open_run
from psrvote.store.folder import LABELS, RunFolder
from psrvote.store.record import read_json, write_json

Key = TypeVar("Key")

_log = logging.getLogger(__name__)


def pinned_ids(run_folder: Path) -> dict[str, str]:
    """For labels that give only a path, or an id that is outdated, the id that their candidate was last seen with."""
    return read_json(RunFolder(run_folder).label_ids, dict) or {}


def rows_of_labels(run: Run, keys: Iterable[str], workers: Workers = HERE) -> dict[str, list[int]]:
    """By `Label.key`, the rows of the labels' candidates. A key that is no candidate's is absent.

    An id decides. A path is used only until an id has been pinned to it, since another candidate may lie there later.
    Only a path that several candidates share has more than one row.
    """
    pinned = pinned_ids(run.path)
    tries: dict[str, list[str]] = {}
    for key in filter(None, keys):
        if lasting_id(key):
            tries[key] = [key, pinned.get(key, key)]
        elif key in pinned:
            tries[key] = [pinned[key]]
        else:
            tries[key] = [key, absolute(key, run.path)]
    found = defaultdict(list)
    for name, row in run.rows_of({name for names in tries.values() for name in names}, workers):
        found[name].append(row)
    return {key: rows for key, names in tries.items() if (rows := found.get(names[0]) or found.get(names[-1]))}


def present_names(run: Run, rows: Mapping[Key, list[int]]) -> dict[Key, tuple[str, str]]:
    """For each key that leads to just one row, the path and the id that its candidate has now."""
    sole = {key: matches[0] for key, matches in rows.items() if len(matches) == 1}
    stored = run.read(["path", "id"], list(sole.values())).to_pylist() if sole else []
    return {key: (os.fsdecode(names["path"]), names["id"]) for key, names in zip(sole, stored, strict=True)}


def renamed(label: Label, names: tuple[str, str] | None) -> Label:
    """The label with its candidate's `present_names`, if it has any."""
    return label._replace(path=names[0], id=lasting_id(names[1])) if names else label


def run_around(table: str) -> Run | None:
    """The run in whose folder a table lies, if it has candidates to show."""
    try:
        return open_run(Path(table).parent)
    except PsrvoteError:
        return None


def describe_orphans(labels: Sequence[Label]) -> str | None:
    """A remark on labels that belong to no candidate of a run. Rows with neither verdict nor comment do not count."""
    labels = [label for label in labels if label.opinion.verdict or label.opinion.comment]
    if not labels:
        return None
    return f"labels that belong to no candidate of the run: {len(labels):,} ({name_some(labels)})"


def name_some(labels: Iterable[Label]) -> str:
    """The paths of the first few labels, for a message."""
    return some(list(dict.fromkeys(label.path or label.id or label.origin for label in labels)))


@dataclass(frozen=True)
class RunLabels:
    """A run's labels.csv as it was at one moment, matched with the run's candidates."""

    run: Run
    labels: Sequence[Label]

    rows: Mapping[str, list[int]]
    """From `rows_of_labels`."""

    @classmethod
    def of(cls, run: Run, workers: Workers = HERE) -> "RunLabels":
        file = LabelFile(run.path)
        file.refresh()
        return cls(run, file.labels_of(file.keys()), rows_of_labels(run, file.keys(), workers))

    @classmethod
    def if_readable(cls, run: Run, workers: Workers = HERE) -> "RunLabels":
        """With a warning and no labels, if they cannot be read. It is for review and training to insist."""
        try:
            return cls.of(run, workers)
        except UsageError as error:
            _log.warning("%s; so no verdicts are given", error)
            return cls(run, [], {})

    def verdict_by_row(self) -> dict[int, str]:
        """The reviewers' verdict, or `disputed`, of each candidate that has one."""
        by_row = defaultdict(list)
        for label in self.labels:
            for row in self.rows.get(label.key, ()):
                by_row[row].append(label)
        return {row: verdict for row, labels in by_row.items() if (verdict := verdict_of(latest_opinions(labels)))}

    def verdicts(self) -> pa.Table:
        """The same, as the columns `row` and `verdict`."""
        by_row = self.verdict_by_row()
        return pa.table({"row": pa.array(by_row, pa.int64()), "verdict": pa.array(by_row.values(), pa.string())})

    def orphans(self) -> list[Label]:
        """The labels that belong to no candidate of the table."""
        return [label for label in self.labels if label.key not in self.rows]

    def remember_ids(self) -> None:
        """Pin to each path and outdated id its candidate's present id, so that the label outlasts later changes."""
        pinned = pinned_ids(self.run.path)
        ids = {key: id_ for key, (_, id_) in present_names(self.run, self.rows).items()}
        if new := {key: id_ for key, id_ in ids.items() if lasting_id(id_) and id_ != pinned.get(key, key)}:
            write_json(RunFolder(self.run.path).label_ids, pinned | new)


def labels_in(run: Run) -> dict[int, bool | None]:
    """By row, whether its reviewers take it for a pulsar. None if they are unsure or disagree.

    It warns of labels that belong to no candidate.
    """
    labels = RunLabels.of(run)
    if remark := describe_orphans(labels.orphans()):
        _log.warning("Note: %s", remark)
    return {row: VERDICTS.get(verdict) for row, verdict in labels.verdict_by_row().items()}


def is_reviewed(labelled: Path) -> bool:
    """Whether these labels come from the review page, or were added to a shortlist."""
    path = labelled / LABELS if labelled.is_dir() else labelled
    if not (path.is_file() and is_table_name(path.name)):
        return False
    table = open_table(path)
    if is_export(table):
        return "0" not in table.head[table.find("votes") or 0]
    return table.find("verdict") is not None and table.find("format_version") is not None
