"""The labels that lie in a run: which of its candidates they are of, and the scores that it holds of those."""

import logging
import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa

from psrvote.columns import as_array, with_columns
from psrvote.errors import UsageError
from psrvote.formats.ids import lasting_id
from psrvote.inputs.files import absolute
from psrvote.inputs.scored import Kind, Scored
from psrvote.inputs.tables import is_table_name, open_table
from psrvote.inputs.tables.columns import is_export
from psrvote.labelled.label_file import LabelFile, remembered_ids
from psrvote.labelled.labels import Label
from psrvote.labelled.opinions import VERDICTS, Opinion, verdict_of
from psrvote.run import Run
from psrvote.scores.facts import FACTS
from psrvote.store.folder import LABELS, RunFolder
from psrvote.store.record import CANDIDATES, write_json
from psrvote.store.reduce import Map, here

_log = logging.getLogger(__name__)


def verdicts(run: Run, map: Map = here) -> pa.Table:
    """The `row` of each candidate that has been reviewed, and the reviewers' `verdict`, or `disputed`."""
    by_row: dict[int, list[Opinion]] = defaultdict(list)
    try:
        opinions = LabelFile(run.path).opinions()
    except UsageError as error:  # It is for review and training to insist.
        _log.warning("%s; so no verdicts are given", error)
        opinions = {}
    for key, row in run.rows_of(opinions, map):
        by_row[row] += opinions[key]
    words = [verdict_of(each) for each in by_row.values()]
    return pa.table({"row": pa.array(list(by_row), pa.int64()), "verdict": pa.array(words, pa.string())})


def labels_in(run: Run) -> dict[int, bool | None]:
    """By row, whether its reviewers take it for a pulsar. None if they are unsure or disagree."""
    LabelFile(run.path).refresh()  # Labels that cannot be read must not be passed over.
    return {each["row"]: VERDICTS.get(each["verdict"]) for each in verdicts(run).to_pylist()}


def is_reviewed(labelled: Path) -> bool:
    """Whether these labels come from the review page, or were added to a shortlist."""
    path = labelled / LABELS if labelled.is_dir() else labelled
    if not (path.is_file() and is_table_name(path.name)):
        return False
    table = open_table(path)
    if is_export(table):
        return "0" not in table.head[table.find("votes") or 0]
    return None not in map(table.find, ("verdict", "format_version"))


def remember_ids(run: Run, map: Map) -> None:
    """So that such labels too outlast a move of the survey. labels.csv itself is left alone."""
    try:
        rows = [row for _, row in open_table(run.path / LABELS).rows()]
    except (UsageError, OSError):
        return  # There are none, or it is for review and training to say what is wrong with them.
    known = remembered_ids(run.path)
    paths = [
        os.fsencode(path)
        for row in rows
        if not lasting_id(row.get("id", "")) and (path := row.get("path")) and path not in known
    ]
    found = run.find("path", pa.array(paths, pa.binary()), map).to_pylist()
    if new := {os.fsdecode(each["path"]): each["id"] for each in found if lasting_id(each["id"])}:
        write_json(RunFolder(run.path).label_ids, known | new)


def candidates_of(run: Run, labels: Sequence[Label]) -> dict[Label, tuple[Label, int]]:
    """Each label whose candidate the run has: with that candidate's present path and id, and its row."""
    remembered = remembered_ids(run.path)
    ids = [each.id or remembered.get(each.path, "") for each in labels]
    by_id = {each["id"]: each for each in run.find("id", pa.array(filter(None, ids), pa.string())).to_pylist()}
    paths = {
        label: os.fsencode(absolute(label.path, run.path) if "../" in label.path else label.path)
        for label, id_ in zip(labels, ids, strict=True)
        if id_ not in by_id and not label.id
    }
    by_path: dict[bytes, dict] = {}
    for each in run.find("path", pa.array(paths.values(), pa.binary())).to_pylist():
        if by_path.setdefault(each["path"], each) is not each:
            raise UsageError(f"{os.fsdecode(each['path'])} names several of the run's candidates; label them by id")
    found = {
        label: by_id.get(id_) or by_path.get(paths.get(label, b"")) for label, id_ in zip(labels, ids, strict=True)
    }
    return {
        label: (label._replace(path=os.fsdecode(each["path"]), id=each["id"]), each["row"])
        for label, each in found.items()
        if each
    }


def stored_scores(run: Run, rows: Sequence[int]) -> Scored:
    table = run.store.read(CANDIDATES, ["path", "id", "scores", *FACTS], as_array(pa.array(rows, pa.int64())))
    none = pa.nulls(len(table), pa.binary())
    return Scored(with_columns(table, kind=int(Kind.CANDIDATE), reason=none, panels=none))
