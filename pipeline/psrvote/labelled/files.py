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
from psrvote.images.panels import PANEL_SHAPE
from psrvote.inputs import Scored, score_inputs
from psrvote.labelled.examples import PANELS, Examples, some
from psrvote.labelled.listings import Entry
from psrvote.nets.memory import Sources
from psrvote.sifting.groups import find_groups
from psrvote.sifting.signals import Signals


def measure_entries(
    entries: Sequence[Entry], stored: Sequence[Scored], score_set: str, columns: tuple[str, ...], scratch: Path | None
) -> tuple[Examples, list[str]]:
    """The files' examples and paths. Only those not among `stored` are read.

    Panels are mapped from a nameless file in the folder `scratch`.
    """
    by_path: dict[str, Entry] = {}
    for entry in entries:
        _check_agreement(entry.path, by_path.setdefault(entry.path, entry), entry)
    known = {path for each in stored for path in each.paths}
    paths: list[str] = []
    scores, facts, rejected = [], [], []
    with tempfile.TemporaryFile(dir=scratch) as file:
        for scored in chain(stored, score_inputs(by_path.keys() - known, score_set)):
            for path, reason in scored.unread:
                raise OSError(None, reason, path)
            paths += scored.paths
            scores.append(scored.scores[:, : len(columns)])
            facts.append(scored.facts)
            rejected += scored.rejected
            file.write(scored.panels.tobytes())
        if not paths:
            why = f"; {rejected[0][0]}: {rejected[0][1]}" if rejected else ""
            raise PsrvoteError(f"none of the labelled candidates could be scored{why}")
        file.flush()
        inputs: NDArray[Any] = (
            np.memmap(file, np.uint8, "r", shape=(len(paths), *PANEL_SHAPE))
            if score_set == PANELS
            else np.concatenate(scores)
        )

    all_facts = np.concatenate(facts)
    if stored:  # As if all had been read now: each once, in path order, and only those with a verdict.
        row_of = {path: row for row, path in enumerate(paths) if path in by_path or path not in known}
        rows = [row_of[path] for path in sorted(row_of)]
        paths, inputs, all_facts = [paths[row] for row in rows], inputs[rows], all_facts[rows]
    found = [_entry_of(path, by_path) for path in paths]
    labels = np.array([entry.label for entry in found])
    sources = _name_pulsars(all_facts, labels, [entry.source for entry in found])
    remarks = []
    for name, label in ("pulsars", True), ("non-pulsars", False):
        if lost := [f"{path} ({why})" for path, why in rejected if _entry_of(path, by_path).label == label]:
            remarks.append(f"left out {name} that could not be scored: {len(lost):,}; {some(lost, 2)}")
    return Examples(inputs, labels, sources, score_set, columns, tuple(remarks)), paths


def _entry_of(path: str, by_path: Mapping[str, Entry]) -> Entry:
    """A candidate's own entry, or that of the folder or archive that it is in."""
    found, above = [], path
    while above:
        if above in by_path:
            found.append(by_path[above])
        above = above.rpartition("/")[0]
    if not found:
        raise UsageError(f"{path} has no label: a table of labels may name files, folders and archives, not lists")
    for other in found[1:]:
        _check_agreement(path, found[0], other)
    return found[0]


def _check_agreement(path: str, first: Entry, second: Entry) -> None:
    if first.label != second.label:
        yes, no = (first, second) if first.label else (second, first)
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
