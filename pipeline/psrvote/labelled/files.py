"""Examples from labelled candidate files."""

import tempfile
from collections.abc import Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from psrvote.arrays import Flags, Reals
from psrvote.errors import PsrvoteError, UsageError
from psrvote.formats.ids import lasting_id
from psrvote.images.panels import PANEL_SHAPE
from psrvote.inputs import Scored, score_inputs
from psrvote.inputs.discovery import parents_of
from psrvote.labelled.examples import PANELS, Examples, some
from psrvote.labelled.labels import Label
from psrvote.nets.memory import Sources
from psrvote.scores.facts import FACTS
from psrvote.sifting.groups import find_groups
from psrvote.sifting.signals import Signals


def examples_of_files(
    labels: Sequence[Label], stored: Sequence[Scored], score_set: str, columns: tuple[str, ...], scratch: Path | None
) -> Examples:
    """Each candidate once, in path order. Only those not among `stored` are read.

    Panels are mapped from a nameless file in the folder `scratch`.
    """
    known = {id_ for each in stored for id_ in each.ids}
    by_id: dict[str, Label] = {}
    by_path: dict[str, Label] = {}
    for label in labels:
        first = by_id.setdefault(label.id, label) if label.id in known else by_path.setdefault(label.path, label)
        _check_agreement(label.path, first, label)
    taken: dict[str, Label] = {}
    scores, signals, rejected, refolded = [], [], [], []
    with tempfile.TemporaryFile(dir=scratch) as file:
        for number, scored in enumerate(chain(stored, score_inputs(by_path, score_set))):
            for path, reason in scored.unread:
                raise OSError(None, reason, path)
            rows = []
            for row, (path, id_) in enumerate(zip(scored.paths, scored.ids, strict=True)):
                if number < len(stored) and id_ not in by_id:
                    continue  # It is disputed.
                label = by_id[id_] if number < len(stored) else _label_of(path, by_path)
                if label.path == path and label.id != id_ and lasting_id(label.id):
                    refolded.append(path)
                elif id_ in taken:
                    _check_agreement(path, taken[id_], label)
                else:
                    taken[id_] = label._replace(path=path)
                    rows.append(row)
            scores.append(scored.scores[rows, : len(columns)])
            signals.append(np.column_stack([scored.candidates[name] for name in FACTS])[rows])
            rejected += scored.rejected
            file.write(scored.panels[rows].tobytes() if score_set == PANELS else b"")
        if not taken:
            why = f"; {rejected[0][0]}: {rejected[0][1]}" if rejected else ""
            raise PsrvoteError(f"none of the labelled candidates could be scored{why}")
        file.flush()
        found = list(taken.values())
        order = sorted(range(len(found)), key=lambda row: found[row].path) if stored else list(range(len(found)))
        inputs: NDArray[Any] = (
            np.memmap(file, np.uint8, "r", shape=(len(found), *PANEL_SHAPE))
            if score_set == PANELS
            else np.concatenate(scores)[order]
        )

    found = [found[row] for row in order]
    are_pulsars = np.array([label.is_pulsar for label in found])
    sources = _name_pulsars(np.concatenate(signals)[order], are_pulsars, [label.source for label in found])
    remarks = []
    if refolded:
        remarks.append(f"left out files that are no longer the candidates that were labelled: {some(refolded)}")
    for name, is_pulsar in ("pulsars", True), ("non-pulsars", False):
        if lost := [f"{path} ({why})" for path, why in rejected if _label_of(path, by_path).is_pulsar == is_pulsar]:
            remarks.append(f"left out {name} that could not be scored: {len(lost):,}; {some(lost, 2)}")
    return Examples(inputs, are_pulsars, sources, score_set, columns, [label.path for label in found], tuple(remarks))


def _label_of(path: str, by_path: Mapping[str, Label]) -> Label:
    """A candidate's own, or that of the folder or archive that it is in."""
    if not (found := [by_path[each] for each in (path, *parents_of(path)) if each in by_path]):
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
