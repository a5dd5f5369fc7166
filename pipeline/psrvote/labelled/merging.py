"""Adding labels from elsewhere to a run's: for `review --merge`, and when one run is merged into another."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from pathlib import Path

from dateutil.parser import parse
from xxhash import xxh3_64_hexdigest

from psrvote.candidate import Candidate
from psrvote.inputs import read_candidates
from psrvote.inputs.discovery import parents_of
from psrvote.inputs.files import absolute, is_there
from psrvote.inputs.tables.cells import RESULT_COLUMNS, plain_name
from psrvote.inputs.tables.columns import SCORE_PREFIX, score_set_of
from psrvote.inputs.tables.text import TextTable
from psrvote.job import HERE, Workers
from psrvote.labelled.label_file import COLUMNS, LabelFile, Note, cells_in, latest_opinions, main_row
from psrvote.labelled.labels import Label, LabelReader, Opinion, as_typed, both_texts, comparable, verdict_of
from psrvote.labelled.listings import Listing, open_labels
from psrvote.labelled.reviewed import pinned_ids, present_names, renamed, rows_of_labels, run_around
from psrvote.run import Run
from psrvote.scores import get_score_set
from psrvote.scores.facts import extra_heading
from psrvote.store.folder import LABELS
from psrvote.store.record import read_json, write_json

_HISTORY = ".merged-labels.json"
"""For each file that was merged, a digest of everything that it said then, with the time of its label."""

_ROW_NUMBERS = ("", "unnamed:_0", "index")
_SPREADSHEET_EPOCH = datetime(1899, 12, 30, tzinfo=UTC)


@dataclass
class Merged:
    """What came of merging one table or folder."""

    path: str
    remarks: list[str]
    added: int = 0
    updated: int = 0

    orphans: list[Label] = field(default_factory=list)
    """Labels that belong to no candidate of the run."""


def merge_labels(run: Run, labelled: Path, author: str | None = None) -> Merged:
    """Add any labels that `train` reads to a run's, but for those of candidates that it does not have.

    Those with no author become `author`'s, or are signed with the name of their file or run.
    """
    return _Merge(run, labelled, author, is_carried=False).save(HERE)


def carry_labels(run: Run, other_run: Path, workers: Workers = HERE) -> Merged:
    """Bring along the labels of a run that is being merged into `run`.

    Only what is new since the last time is taken, so what has been changed or removed in `run` stays so.
    Labels that belong to no candidate come too, since the other run may be deleted afterwards.
    """
    if not (path := other_run / LABELS).is_file() or not path.stat().st_size:
        return Merged(str(path), [])
    return _Merge(run, path, None, is_carried=True).save(workers)


class _Merge:
    """The merging of one listing. `is_carried` if it comes with its run, and nobody has asked for it by name."""

    def __init__(self, run: Run, labelled: Path, author: str | None, is_carried: bool) -> None:
        listing = Listing.read(open_labels(str(labelled)))
        self._run, self._listing, self._is_carried = run, listing, is_carried
        self._source = source = Path(listing.path).resolve()
        self._author = author or (source.parent.name if source.name == LABELS else source.stem)
        self._notes = _notes_by_line(listing.reader, run) if listing.reader else {}
        self._file = LabelFile(run.path)
        self._merged = Merged(listing.path, listing.remarks())
        self._said_before: dict[str, str] = {}
        self._said_now: dict[str, str] = {}

    def save(self, workers: Workers) -> Merged:
        """Merge the labels into the run's file."""
        labels = [
            label
            for label in self._listing.labels
            if label.opinion.verdict or label.opinion.comment or label.line in self._notes
        ]
        located = list(_located(self._run, self._listing, labels, workers))
        with self._file.changing():
            history = read_json(self._run.path / _HISTORY, dict) or {}
            self._said_before = self._last_merge(history)
            keys_of_row = self._keys_by_row(workers)
            for given, present, row in located:
                if row is not None:
                    self._take(given, present, [present.key, *keys_of_row[row]])
                    continue
                self._merged.orphans.append(present)
                if self._is_carried:
                    self._take(given, present, [present.key, given.key])
        # Only once the labels are safe: to forget a merge does no harm, but to remember one that failed would.
        if history.get(str(self._source)) != self._said_now:
            write_json(self._run.path / _HISTORY, history | {str(self._source): self._said_now})
        return self._merged

    def _keys_by_row(self, workers: Workers) -> dict[int, list[str]]:
        """The keys that each candidate's labels go by in the run's own file."""
        keys = defaultdict(list)
        for key, rows in rows_of_labels(self._run, self._file.keys(), workers).items():
            for row in rows:
                keys[row].append(key)
        return keys

    def _last_merge(self, history: dict[str, dict[str, str]]) -> dict[str, str]:
        """What this file said when it was last merged. A new one may be an earlier one that has moved."""
        if str(self._source) in history:
            return history[str(self._source)]
        moved = [said for path, said in history.items() if not os.path.exists(path)]
        return {digest: time for said in moved for digest, time in said.items()}

    def _take(self, given: Label, present: Label, keys: list[str]) -> None:
        """Merge a label into its author's row. `present` is the label with the names that its candidate has now."""
        author = self._signature(given.opinion, keys)
        held = main_row(self._file.labels_of(keys, author))
        ours = held.opinion if held else Opinion("", author)
        theirs, notes = self._news(given)
        if not (ours.verdict or self._is_carried):  # Whoever asks for a merge wants back what was removed.
            theirs, notes = given.opinion, self._notes.get(given.line, [])
        if self._is_copy(theirs, keys):
            theirs = theirs._replace(verdict="")

        new = self._prevailing(ours, theirs, given)._replace(comment=both_texts(ours.comment, theirs.comment))
        notes = [note for note in notes if not (held and self._file.has_note(held, note))]
        if new == ours and not notes:
            return
        self._file.write(present._replace(opinion=new), held, notes)
        if held:
            self._merged.updated += 1
        else:
            self._merged.added += 1

    def _signature(self, theirs: Opinion, keys: list[str]) -> str:
        """Whose label it is. One with no author stays so if it is a copy of an unsigned label of the run's."""
        if theirs.author:
            return theirs.author
        for row in self._file.labels_of(keys, ""):
            is_as_old = _orders(theirs.time, row.opinion.time) == {0}
            if is_as_old and (theirs.time or theirs.verdict == row.opinion.verdict):
                return ""
        return self._author

    def _is_copy(self, theirs: Opinion, keys: list[str]) -> bool:
        """Whether a verdict is only what a shortlist or an export repeats of the run's own."""
        reader = self._listing.reader
        if not reader or not reader.is_export or reader.label_column != reader.table.find("verdict"):
            return False
        return theirs.verdict == verdict_of(latest_opinions(self._file.labels_of(keys)))

    def _news(self, given: Label) -> tuple[Opinion, list[Note]]:
        """A label's opinion and notes, less whatever of them has been merged before."""
        opinion, notes = given.opinion, self._notes.get(given.line, [])
        verdict, comment = _verdict_digest(given), _digest(given, "comment", opinion.comment)
        digests = {(heading, text): _digest(given, plain_name(heading), text) for heading, text in notes}
        self._said_now |= dict.fromkeys([verdict, comment, *digests.values()], opinion.time)
        if verdict in self._said_before and _orders(opinion.time, self._said_before[verdict]) != {1}:
            opinion = opinion._replace(verdict="")
        if comment in self._said_before:
            opinion = opinion._replace(comment="")
        return opinion, [note for note in notes if digests[note] not in self._said_before]

    def _prevailing(self, ours: Opinion, theirs: Opinion, given: Label) -> Opinion:
        """The later of one person's two verdicts. Of two that are as old, theirs is taken for a correction."""
        if not theirs.verdict:
            return ours
        theirs = theirs._replace(author=ours.author)
        if not ours.verdict:
            return theirs
        orders = _orders(theirs.time, ours.time)
        if orders == {1}:
            return theirs
        if (theirs.verdict, theirs.tier) == (ours.verdict, ours.tier):
            return ours
        subject = f"{given.origin}: {theirs.verdict!r}"
        if orders == {0}:
            self._merged.remarks.append(
                f"{subject} corrects {ours.verdict!r}, which is no later, for {given.path or given.id}"
            )
            return theirs._replace(time=ours.time)
        if orders != {-1}:
            del self._said_now[_verdict_digest(given)]  # So that it is news once its time has been written out.
            self._merged.remarks.append(
                f"{subject} was not taken, since {theirs.time!r} may be before or after the {ours.time!r} of the "
                f"run's {ours.verdict!r}; write both as 2027-01-31T12:00:00Z, and merge again"
            )
        return ours


def _digest(label: Label, *words: str) -> str:
    """A short name for one thing that someone has said of a candidate."""
    said = "\0".join([label.key, *map(comparable, (label.opinion.author, *words))])
    return xxh3_64_hexdigest(said.encode(errors="surrogateescape"))


def _verdict_digest(label: Label) -> str:
    return _digest(label, "verdict", label.opinion.verdict, label.opinion.tier)


def _located(
    run: Run, listing: Listing, labels: list[Label], workers: Workers
) -> Iterator[tuple[Label, Label, int | None]]:
    """Each label as it was given; the same with its candidate's present path and id; and its row, if the run has it.

    A label of a folder or an archive comes once for each candidate there.
    """
    named = list(zip(labels, _in_own_run(listing, labels, workers), strict=True))
    rows = rows_of_labels(run, {label.key for pair in named for label in pair}, workers)
    found, of_file = [], defaultdict(list)
    for given, own in named:
        # An id that the label's own run has pinned decides, though the label gives only a path.
        matches = rows.get(own.key) or rows.get(given.id or own.key, [])
        if matches or own.id or not own.path or len(files := listing.files_of(own)) > 1:
            found.append((given, own, matches))
        else:  # The run may still have a candidate whose file is gone.
            of_file[files[0] if files else absolute(own.path, Path(listing.path).parent)].append(given)
    found += _by_files(run, of_file, workers)

    found.sort(key=lambda match: match[0].line)
    names = present_names(run, {place: matches for place, (_, _, matches) in enumerate(found)})
    for place, (given, own, matches) in enumerate(found):
        yield given, renamed(own, names.get(place)), matches[0] if place in names else None


def _in_own_run(listing: Listing, labels: list[Label], workers: Workers) -> list[Label]:
    """The labels with the paths and ids that their candidates have in the run where the table lies, if it does."""
    pinned, names = pinned_ids(Path(listing.path).parent), {}
    if run := run_around(listing.path):
        names = present_names(run, rows_of_labels(run, {label.key for label in labels}, workers))
    return [renamed(label._replace(id=pinned.get(label.key, label.id)), names.get(label.key)) for label in labels]


def _by_files(run: Run, of_file: dict[str, list[Label]], workers: Workers) -> Iterator[tuple[Label, Label, list[int]]]:
    """Match labels through the files that they name: by path or, as for copies in a folder of pulsars, by content."""
    rows = rows_of_labels(run, of_file, workers)
    unknown = {path for path in of_file if path not in rows and is_there(path)}
    candidates = read_candidates(sorted(unknown)) if unknown else ()
    ids = {path: candidate.id for path, candidate in candidates if isinstance(candidate, Candidate)}
    rows |= rows_of_labels(run, [*ids, *ids.values()], workers)
    unmatched = dict(of_file)
    for path, id_ in ids.items():
        for named in unknown.intersection([path, *parents_of(path)]):
            unmatched.pop(named, None)
            for label in of_file[named]:
                member = label._replace(path=path)
                yield member, member._replace(id=id_), rows.get(id_) or rows.get(path, [])
    for path, labels in unmatched.items():
        yield from ((label, label._replace(path=path), rows.get(path, [])) for label in labels)


def _notes_by_line(reader: LabelReader, run: Run) -> dict[int, list[Note]]:
    """What people have typed in a table beside their labels, in columns of their own or with no heading."""
    table, notes = reader.table, defaultdict(list)
    columns, is_ragged = _own_columns(reader, run), reader.width > len(table.columns)
    for batch in table.batches():
        for column in columns:
            heading = table.columns[column] if table.has_header else ""
            for line, text in zip(batch.lines.tolist(), batch.texts(column), strict=True):
                if text:
                    notes[line].append((heading, as_typed(text)))
    if is_ragged and isinstance(table, TextTable) and not table.path.lower().endswith(".gz"):
        for line, record in enumerate(table.records_as_written(), 1):
            beyond = cells_in(record, table.layout.delimiter)[len(table.columns) :]
            for text in filter(None, map(str.strip, beyond)):
                notes[line].append(("", text))
    return dict(notes)


def _own_columns(reader: LabelReader, run: Run) -> list[int]:
    """The columns that neither are part of a label, nor were written by psrvote or CandyJar."""
    table = reader.table
    headings = list(map(plain_name, table.columns))
    written = {*COLUMNS, "beamid", "utc"} if reader.names_plots else {*COLUMNS}
    if score_set := score_set_of(table):
        written |= set(map(plain_name, get_score_set(score_set).columns))
    if reader.is_export:
        written |= {*RESULT_COLUMNS, *(plain_name(extra_heading(name) or name) for name in run.extras)}
    first = 0
    if headings[0] in _ROW_NUMBERS and all(rows.texts(0)[0].isdigit() for rows in table.batches()):
        first = 1
    if "pointing_id" in headings:  # CandyJar's _full.csv is its table of candidates, and then the classification.
        first = reader.label_column
    read = {column for role, column in reader.columns.items() if role != "source"}
    return [
        column
        for column in range(first, len(headings))
        if column not in read and headings[column].removeprefix(SCORE_PREFIX) not in written
    ]


def _orders(time: str, other: str) -> set[int]:
    """How a time may lie to another: 1 for later, -1 for earlier, and 0 for the same, as far as they are spelt out.

    There are several answers where the day and the month could be swapped, and none where a time cannot be read.
    A label with no time is the earliest.
    """
    if time == other:
        return {0}
    if not time or not other:
        return {1} if time else {-1}
    orders = set()
    for start, end in _readings(time):
        for other_start, other_end in _readings(other):
            if start <= other_end and other_start <= end:
                return {0}
            orders.add(1 if start > other_end else -1)
    return orders


def _readings(time: str) -> list[tuple[datetime, datetime]]:
    """The first and the last instant of each span that a time could mean. Spreadsheets drop seconds, or the hour."""
    if re.fullmatch(r"\d{5}([.,]\d+)?", time):  # A spreadsheet's count of days, shown as a plain number.
        days, _, fraction = time.replace(",", ".").partition(".")
        middle = _SPREADSHEET_EPOCH + timedelta(float(f"{days}.{fraction}"))
        doubt = max(timedelta(10.0 ** -len(fraction)), timedelta(seconds=1))
        return [(middle - doubt, middle + doubt)]
    readings = []
    for day_first in (False,) if re.match(r"\d{4}", time) else (False, True):
        with suppress(ValueError, OverflowError):
            start, end = (parse(time, default=limit, dayfirst=day_first) for limit in (datetime.min, datetime.max))
            readings.append((start.replace(tzinfo=start.tzinfo or UTC), end.replace(tzinfo=end.tzinfo or UTC)))
    return readings
