"""Tune a committee to a survey, using only what is shown to be false. docs/training.md has the reasons.

The undiscovered pulsars are among the doubtful candidates, so the nets train on nothing but labels. What the survey
itself shows to be false becomes a list of birdies, which changes no vote at any other period.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from psrvote.arrays import Flags, Floats, Integers
from psrvote.columns import as_array
from psrvote.evaluation.summaries import Summary
from psrvote.labelled.reviewed import labels_in
from psrvote.nets import Committee
from psrvote.nets.birdies import COLUMNS, Birdies
from psrvote.run import Run
from psrvote.sifting.coincidence import dm_allowance
from psrvote.sifting.signals import EARTH_DOPPLER
from psrvote.training.committee import successor_of, teach
from psrvote.training.evidence import shown_false

_MARGIN = 2 * EARTH_DOPPLER / np.log(10)
"""How far in `log_period` a birdie reaches beyond its members, since other pointings barycentre it otherwise."""

_OUTVOTED = 0.9
"""The share of a birdie's members that its penalty outweighs. A fold that is far more convincing keeps its votes."""

_PLAIN_SNR = 8


@dataclass(frozen=True)
class Tuning:
    """A tuned committee, and its own votes on every candidate of the run."""

    committee: Committee
    start: Committee
    run: Run

    before: Integers
    """The votes in the run's present table, in path order."""

    after: Integers

    kinds: dict[str, Flags]
    """By a name for the report, which candidates are of that kind. Each is of one."""

    def describe(self) -> Iterator[str]:
        """The paragraphs that `psrvote train` prints."""
        shortlist = self.run.shortlist_votes
        for title, least in (f"The shortlist (at least {shortlist} votes)", shortlist), ("At least one vote", 1):
            was, now = self.before >= least, self.after >= least
            rows = [
                (kind, *(f"{np.sum(members & flags):,}" for flags in (was, now & ~was, was & ~now, now)))
                for kind, members in self.kinds.items()
                if members.any()
            ]
            yield str(Summary(title, ("", "before", "entered", "left", "tuned"), rows))
        if self.run.model != self.start.fingerprint:
            yield f'"Before" is the run\'s table, by the model {self.run.model}, which tuning did not start from.'
        if self.committee.fingerprint == self.start.fingerprint:
            yield "Nothing in this run is labelled or newly shown to be false, so the committee is unchanged."
        elif self.committee.layers is self.start.layers:
            yield f"The nets are unchanged. They ask for more at {len(self.committee.birdies):,} periods."
        else:
            yield (
                "The nets trained on the labelled and known ones, and on no other. Unlabelled candidates that left the "
                "shortlist resemble your non-pulsars, and may still be pulsars: changes.csv will list them."
            )


def tune(start: Committee, run: Run, seed: int = 0) -> Tuning:
    """The committee once it has learnt a run's labels and its birdies. No candidate file is opened."""
    labels = labels_in(run)
    taught = _taught(run, labels)
    tuned = _trained(start, run, taught, seed)
    # A label prevails over the survey's evidence, even one that only says that its author is unsure.
    false = np.setdiff1d(shown_false(run.sifting), [row for row, is_pulsar in labels.items() if is_pulsar is not False])
    if set(COLUMNS) <= set(start.columns):
        birdies = _birdies_of(run, tuned, false, labels).laid_over(tuned.birdies)
        if not np.array_equal(birdies.table, tuned.birdies.table):
            tuned = replace(successor_of(start, {}) if tuned is start else tuned, birdies=birdies)

    rows, before = run.rows_in_path_order(), np.concatenate([np.empty(0, np.int8), *(b.votes() for b in run.blocks)])
    after, done = before.copy(), 0
    for _, scores, usable in _scored_blocks(run, start):
        after[done : done + len(usable)][usable] = tuned.vote(scores[usable]).votes
        done += len(usable)
    is_pulsar, is_not = (np.isin(rows, [row for row in taught if taught[row] is kind]) for kind in (True, False))
    is_false = np.isin(rows, false) & ~is_not
    kinds = {
        "Labelled or known pulsars": is_pulsar,
        "Labelled non-pulsars": is_not,
        "Shown false by the survey": is_false,
        "Others, which may be pulsars": ~(is_pulsar | is_not | is_false),
    }
    return Tuning(tuned, start, run, before, after, kinds)


def _taught(run: Run, labels: dict[int, bool | None]) -> dict[int, bool]:
    """By row, whether it is a pulsar. Where there are labels, known pulsars join them, as a counterweight."""
    if all(is_pulsar is None for is_pulsar in labels.values()):
        return {}
    sifting = run.sifting
    # A known pulsar's odd harmonics and faint sidelobes look like nothing that the nets should like.
    plain = sifting.securely_known() & (sifting.array("harmonic", "") == "1") & (sifting.array("snr") >= _PLAIN_SNR)
    known: dict[int, bool | None] = dict.fromkeys(sifting.array("row")[plain].tolist(), True)
    return {row: is_pulsar for row, is_pulsar in (known | labels).items() if is_pulsar is not None}


def _trained(start: Committee, run: Run, taught: dict[int, bool], seed: int) -> Committee:
    """The committee adapted to these rows, or `start` itself if it can read none of them."""
    if not taught:
        return start
    rows = np.array(sorted(taught))
    scores = start.own_columns(as_array(run.read(["scores"], rows)[0]))
    usable = ~np.isnan(scores).any(axis=1)
    if not usable.any():
        return start
    labels = np.array([taught[row] for row in rows[usable].tolist()])
    return teach(start, scores[usable], labels, None, seed)


def _scored_blocks(run: Run, model: Committee) -> Iterator[tuple[Integers, Floats, Flags]]:
    """Each block's rows and scores, and which are whole: files that went before their score set grew lack some."""
    for block in run.blocks:
        scores = model.own_columns(block.scores())
        yield block.in_store(), scores, ~np.isnan(scores).any(axis=1)


def _birdies_of(run: Run, committee: Committee, false: Integers, labels: dict[int, bool | None]) -> Birdies:
    """Birdies around the `false` rows. No other candidate with a vote lies in one, unless it is labelled false."""
    if not len(false):
        return Birdies()
    may_lose = np.union1d(false, [row for row, is_pulsar in labels.items() if is_pulsar is False])
    found, spared = [], []
    for rows, scores, usable in _scored_blocks(run, committee):
        members, others = scores[usable & np.isin(rows, false)], scores[usable & ~np.isin(rows, may_lose)]
        best_logit = committee.logits_of_scaled(committee.scaling.apply(members)).max(axis=0)
        found.append(np.column_stack([*committee.period_and_dm(members), best_logit]))
        spared.append(committee.period_and_dm(others[committee.vote(others).votes > 0]).T)
    members, innocent = np.concatenate(found), np.concatenate(spared)
    # Birdies only shrink as members are dropped, so no other candidate comes to lie in one.
    caught = np.sort(innocent[_around(members).penalties(*innocent.T) > 0, 0]).astype(float)
    low, high = (np.searchsorted(caught, members[:, 0].astype(float) + side * 1.01 * _MARGIN) for side in (-1, 1))
    return _around(members[low == high])


def _around(members: Floats) -> Birdies:
    """A birdie for each run of neighbouring periods among rows of `log_period`, `dm` and the highest logit."""
    members = members[np.argsort(members[:, 0])].astype(float)
    table = []
    for line in np.split(members, 1 + np.flatnonzero(np.diff(members[:, 0]) > 2.01 * _MARGIN)):
        if len(line) < 2:  # A candidate is never the only witness against itself.
            continue
        log_period, dm, logit = line.T
        dms = dm.min() - dm_allowance(dm.min()), dm.max() + dm_allowance(dm.max())
        penalty = max(np.quantile(logit, _OUTVOTED, method="lower"), 0) + 0.01
        table.append([log_period[0] - _MARGIN, log_period[-1] + _MARGIN, *dms, penalty])
    return Birdies(np.reshape(table, (-1, 5)))
