"""For follow-up: each group's ephemeris as a par file, and the commands that fold it again."""

import os
from collections import Counter
from collections.abc import Iterator
from itertools import count
from pathlib import Path

import numpy as np

from psrvote.arrays import Flags
from psrvote.atomic import write_atomically
from psrvote.candidate import Candidate
from psrvote.run import Run
from psrvote.show.export.par import NoEphemeris, par_file, pulsar_name
from psrvote.show.export.raw_data import RawFinder
from psrvote.show.export.refold import COMMANDS, refold_commands
from psrvote.show.report.cards import Values
from psrvote.written import check_export_folder, written_in

_SAME_PERIOD = 0.01
"""A member whose period differs from its leader's by more than this share is a harmonic."""


def export(run: Run, folder: Path, min_votes: int | None, best: int | None = None) -> tuple[int, Counter[str]]:
    """Write a par file for each group, by default of the shortlist, and `COMMANDS`.

    Returns how many groups got a par file, and how many got none for each reason.
    """
    check_export_folder(folder, COMMANDS)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / COMMANDS).touch()  # An export that is interrupted can then be repeated.
    commands, written, lacking, finder = [], 0, Counter[str](), RawFinder()
    votes = run.sifting.array("votes")
    if best is None:
        chosen = votes >= (run.shortlist_votes if min_votes is None else max(min_votes, 1))
    else:
        chosen = run.sifting.in_best_groups(best) & (votes >= (min_votes or 0))
    for values, text in _ephemerides(run, chosen):
        name = None
        if isinstance(text, NoEphemeris):
            lacking[str(text)] += 1
        else:
            name = _write_par(folder, f"{pulsar_name(values)}_{values['id']}", text)
            written += 1
        commands.append(refold_commands(values, name, finder))
    written_in(folder).write({folder / COMMANDS: os.fsencode("\n".join(commands))})
    return written, lacking


def _ephemerides(run: Run, chosen: Flags) -> list[tuple[Values, str | NoEphemeris]]:
    """For each group, its best member that gives a par file, with the text; or its leader, with why none does."""
    sifting = run.sifting
    groups, periods = sifting.group_numbers, sifting.array("period_s")
    chosen = chosen & (periods > 0)
    leaders = np.flatnonzero(sifting.best_of_each_group(chosen))
    found = dict(_attempts(run, leaders))
    failed = [place for place in found if isinstance(found[place][1], NoEphemeris)]
    leader_of = np.full(groups.max(initial=0) + 1, -1)
    leader_of[groups[failed]] = failed
    # A member with no position or no date has nothing to add, and its file need not be opened.
    others = chosen & (leader_of[groups] >= 0) & np.isfinite(sifting.array("ra_deg") + sifting.array("mjd"))
    others &= np.abs(periods / periods[leader_of[groups]] - 1) < _SAME_PERIOD
    for place, attempt in sorted(_attempts(run, np.flatnonzero(others)), key=lambda tried: tried[0], reverse=True):
        if isinstance(attempt[1], str):
            found[leader_of[groups[place]]] = attempt
    return [found[place] for place in sorted(found)]


def _attempts(run: Run, places: np.ndarray) -> Iterator[tuple[int, tuple[Values, str | NoEphemeris]]]:
    """Each of these rows of the sifted table, with its values and its par file. They come in no set order."""
    rows = run.with_extras(run.sifting.table.take(places)).to_pylist()
    for values, group in zip(
        rows, run.sifting.groups.take(run.sifting.group_numbers[places] - 1).to_pylist(), strict=True
    ):
        values["of_group"] = group
    by_row = {values["row"]: (place, values) for place, values in zip(places.tolist(), rows, strict=True)}
    for row, fold in run.reopen(list(by_row)):
        place, values = by_row[row]
        try:
            yield place, (values, par_file(values, fold if isinstance(fold, Candidate) else None))
        except NoEphemeris as reason:
            yield place, (values, reason)


def _write_par(folder: Path, stem: str, text: str) -> str:
    """Write a par file, and return its name. Any other of that name stays, since people's scripts may use it."""
    path, numbers = folder / f"{stem}.par", count(2)
    while path.exists() and path.read_bytes() != text.encode():
        path = folder / f"{stem}-{next(numbers)}.par"
    if not path.exists():
        with write_atomically(path) as partial:
            partial.write_text(text)
    return path.name
