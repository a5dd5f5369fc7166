"""Labelled candidates, ready for the nets; and how they are made of files, or of the scores that a run holds."""

import tempfile
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from psrvote.arrays import Flags, Reals
from psrvote.columns import as_array
from psrvote.errors import PsrvoteError, UsageError
from psrvote.formats.ids import lasting_id
from psrvote.images.panels import PANEL_SHAPE
from psrvote.inputs import score_inputs
from psrvote.inputs.discovery import parents_of
from psrvote.inputs.files import Fault, is_there
from psrvote.labelled.labels import Label, losing_sides, some
from psrvote.labelled.listings import Listing
from psrvote.labelled.reviewed import describe_orphans, present_names, rows_of_labels, run_around
from psrvote.nets.memory import Sources, group_rows
from psrvote.run import Run
from psrvote.scores import get_score_set
from psrvote.scores.facts import FACTS
from psrvote.sifting.groups import find_groups
from psrvote.sifting.signals import Signals
from psrvote.store.folder import LABELS, RunFolder
from psrvote.store.record import ScoreColumns

PANELS = "panels"
"""In place of a score set's name, this asks for the candidates' two panels."""


@dataclass(frozen=True)
class Examples:
    inputs: NDArray[Any] = field(repr=False)
    """A row of scores for each candidate, or its two panels."""

    labels: Flags = field(repr=False)
    """True for a pulsar."""

    sources: Sources = field(repr=False)

    score_set: str | None
    """None for a table's own columns."""

    columns: tuple[str, ...] = field(repr=False)

    origins: Sequence[str] = field(default=(), repr=False)
    """Each one's file, or its line in a table, for messages."""

    remarks: tuple[str, ...] = ()
    """What was left out or assumed on the way, for the user to read."""

    def known_sources(self) -> int:
        """How many different sources the pulsars that have a name are."""
        rows = [row for row in np.flatnonzero(self.labels).tolist() if self.sources[row]]
        if not rows:
            return 0
        return len(set(group_rows(self.inputs[rows], [self.sources[row] for row in rows])))


class _Numbers(NamedTuple):
    """One candidate's."""

    scores: NDArray[np.floating]
    facts: Reals


def examples_of_files(
    listings: Sequence[Listing], score_set: str, columns: tuple[str, ...], scratch: Path | None
) -> Examples:
    """Each labelled candidate once, in path order. Only those whose scores no run holds are read.

    Panels are mapped from a nameless file in the folder `scratch`.
    """
    labels, remarks, stored = [], [], dict[str, _Numbers]()
    for listing in listings:
        if not (decided := [label for label in listing.labels if label.is_pulsar is not None]):
            raise UsageError(f"{listing.path}: no candidate has a label")
        remarks += listing.remarks([label for label in listing.labels if label.is_pulsar is None])
        if listing.reader is None:
            labels += decided
            continue
        run, in_run = run_around(listing.path), dict[Label, Label]()
        if run:
            in_run, numbers = _from_run(run, decided, score_set, columns)
            stored |= numbers
        # A run's own labels outlive its candidates. In any other table, a path that leads nowhere is a mistake.
        if run and Path(listing.path).name == LABELS:
            orphans = [label for label in decided if label not in in_run]
            gone = {label for label in orphans if not listing.files_of(label)}
            decided = [label for label in decided if label not in gone]
            if orphans:
                remarks.append(f"{describe_orphans(orphans)}; left out {len(gone):,} whose files are gone")
        labels += [in_run.get(label) or _with_its_file(label, listing) for label in decided]
    labels = _without_disputes(labels, remarks)
    return _examples(labels, stored, score_set, columns, scratch, remarks)


def _from_run(
    run: Run, labels: Sequence[Label], score_set: str, columns: tuple[str, ...]
) -> tuple[dict[Label, Label], dict[str, _Numbers]]:
    """The labels of a run's candidates, each with the present path and id; and by id, the scores that it holds."""
    rows = rows_of_labels(run, dict.fromkeys(label.key for label in labels))
    for key, matches in rows.items():
        if len(matches) > 1:
            raise UsageError(f"{key} names several of the run's candidates; label them by id")
    names, stored = present_names(run, rows), {}
    wanted = None if score_set == PANELS else ScoreColumns(score_set, get_score_set(score_set).version, columns)
    if names and wanted and run.store.scores.shared_with(wanted):
        table = run.read(["scores", *FACTS], [row for (row,) in rows.values()])
        all_facts = np.column_stack([table[name] for name in FACTS])
        for (_, id_), scores, facts in zip(names.values(), as_array(table["scores"]), all_facts, strict=True):
            # A candidate that was scored before the set grew lacks its last scores.
            if len(scores) >= len(columns) and not np.isnan(scores[len(columns) - 1]):
                stored[id_] = _Numbers(scores[: len(columns)], facts)
    present = {}
    for label in labels:
        if label.key not in names:
            continue
        path, id_ = names[label.key]
        if id_ not in stored and not is_there(path):
            raise UsageError(
                f"{path} is gone, and the run lacks the scores that are wanted; the model that made the run "
                f"needs no more, so give {RunFolder(run.path).model(run.model)} as --from or --model"
            )
        present[label] = label._replace(path=path, id=id_ if id_ in stored else lasting_id(id_))
    return present, stored


def _with_its_file(label: Label, listing: Listing) -> Label:
    if not label.path:
        fault = f"the run has no candidate {label.id}" if label.id else "a label without a path"
        raise UsageError(f"{label.origin}: {fault}")
    if len(files := listing.files_of(label)) != 1:
        fault = f"could be any of {some(files)}" if files else "matches no candidate file"
        raise UsageError(f"{label.origin}: {label.path} {fault}")
    return label._replace(path=files[0])


def _without_disputes(labels: Sequence[Label], remarks: list[str]) -> list[Label]:
    """Leave out the labels that are outvoted, and the candidates whose reviewers are split evenly, with a remark."""
    opinions = defaultdict(list)
    for label in labels:
        opinions[label.key].append(label.opinion)
    losing = {key: losing_sides(said) for key, said in opinions.items() if len(said) > 1}
    if disputed := {label.key: label.path for label in labels if losing.get(label.key) == {True, False}}:
        remarks.append(
            f"left out candidates that reviewers dispute: {len(disputed):,} ({some([*disputed.values()], 2)})"
        )
    return [label for label in labels if label.is_pulsar not in losing.get(label.key, ())]


def _examples(
    labels: Sequence[Label],
    stored: Mapping[str, _Numbers],
    score_set: str,
    columns: tuple[str, ...],
    scratch: Path | None,
    remarks: list[str],
) -> Examples:
    taken: dict[str, Label] = {}  # By id.
    by_path: dict[str, Label] = {}
    for label in labels:
        first = taken.setdefault(label.id, label) if label.id in stored else by_path.setdefault(label.path, label)
        _check_agreement(label.path, first, label)
    numbers = {id_: stored[id_] for id_ in taken}
    refolded, rejected = [], list[Fault]()
    with tempfile.TemporaryFile(dir=scratch) as file:
        for path, id_, scored, panels in _scored(by_path, score_set, len(columns), rejected):
            label = _label_of(path, by_path)
            if label.path == path and label.id not in ("", id_):
                refolded.append(path)
            elif id_ in taken:
                _check_agreement(path, taken[id_], label)
            else:
                taken[id_], numbers[id_] = label._replace(path=path), scored
                file.write(panels)
        if not taken:
            reasons = [f"{path}: {reason}" for path, reason in rejected[:1]] or remarks
            raise PsrvoteError("; ".join(["none of the labelled candidates could be scored", *reasons]))
        file.flush()
        # Files are read in path order, and their panels lie in that.
        ids = sorted(taken, key=lambda id_: taken[id_].path) if stored else list(taken)
        inputs: NDArray[Any]
        if score_set == PANELS:
            inputs = np.memmap(file, np.uint8, "r", shape=(len(ids), *PANEL_SHAPE))
        else:
            inputs = np.array([numbers[id_].scores for id_ in ids])

    found = [taken[id_] for id_ in ids]
    are_pulsars = np.array([label.is_pulsar for label in found])
    facts = np.array([numbers[id_].facts for id_ in ids])
    sources = _name_pulsars(facts, are_pulsars, [label.source for label in found])
    if refolded:
        remarks.append(f"left out files that are no longer the candidates that were labelled: {some(refolded)}")
    for name, is_pulsar in ("pulsars", True), ("non-pulsars", False):
        if lost := [f"{path} ({why})" for path, why in rejected if _label_of(path, by_path).is_pulsar == is_pulsar]:
            remarks.append(f"left out {name} that could not be scored: {len(lost):,}; {some(lost, 2)}")
    return Examples(inputs, are_pulsars, sources, score_set, columns, [label.path for label in found], tuple(remarks))


def _scored(
    paths: Mapping[str, Label], score_set: str, width: int, rejected: list[Fault]
) -> Iterator[tuple[str, str, _Numbers, bytes]]:
    """The path, id, numbers and any panels of each candidate at these paths. Damaged ones are added to `rejected`."""
    for scored in score_inputs(paths, score_set):
        for path, reason in scored.unread:
            raise OSError(None, reason, path)
        rejected += scored.rejected
        scores, facts = scored.scores[:, :width], np.column_stack([scored.candidates[name] for name in FACTS])
        panels = scored.panels if score_set == PANELS else None
        for row, (path, id_) in enumerate(zip(scored.paths, scored.ids, strict=True)):
            yield path, id_, _Numbers(scores[row], facts[row]), b"" if panels is None else panels[row].tobytes()


def _label_of(path: str, by_path: Mapping[str, Label]) -> Label:
    """A candidate's own label, or that of the folder or archive that it is in."""
    if not (found := [by_path[place] for place in (path, *parents_of(path)) if place in by_path]):
        raise UsageError(f"{path} has no label: a table of labels may name files, folders and archives, not lists")
    for other in found[1:]:
        _check_agreement(path, found[0], other)
    return found[0]


def _check_agreement(path: str, first: Label, second: Label) -> None:
    if first.is_pulsar != second.is_pulsar:
        yes, no = (first, second) if first.is_pulsar else (second, first)
        raise UsageError(f"conflicting labels: {path} is a pulsar ({yes.origin}) and is not ({no.origin})")


def _name_pulsars(facts: Reals, labels: Flags, given: list[str]) -> Sources:
    """Give a further name to the pulsars that sifting takes for detections of one source, harmonics included."""
    rows = np.flatnonzero(labels)
    if not len(rows):
        return given
    signals = Signals.from_facts(facts[rows])
    best = find_groups(signals, np.zeros(len(rows), np.uint8)).best.tolist()
    names: list[str | tuple[str, ...]] = list(given)
    for row, head in zip(rows, best, strict=True):
        # Rounded, so that a detection in another set of labels is likely to get the same name.
        names[row] = given[row], f"{signals.period_s[head]:.4g} s, DM {signals.dm[head]:.0f}"
    return names
