"""Tune a committee to a survey that has no labels. docs/reference/injection.md has the method and its reasons."""

from dataclasses import dataclass, replace
from enum import IntEnum
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from psrvote.arrays import Flags, Floats, Integers, Reals
from psrvote.columns import as_array, with_columns
from psrvote.evaluation.summaries import Summary
from psrvote.job import Workers
from psrvote.labelled.reviewed import labels_in
from psrvote.nets import Committee
from psrvote.nets.committee import sigmoid
from psrvote.nets.folder import REHEARSAL
from psrvote.nets.memory import Memory
from psrvote.run import Run
from psrvote.scores.facts import FACTS
from psrvote.sifting.many_beams import pointings
from psrvote.sifting.signals import Signals
from psrvote.sifting.status import INTERFERENCE, KNOWN, PROBABLY_KNOWN
from psrvote.simulate.injection.trials import Injector, NoHosts, Population, draw_hosts, in_injection_tasks
from psrvote.training.committee import rehearsal_of, successor_of
from psrvote.training.descent import TrainingSet, descend
from psrvote.training.recipe import Recipe
from psrvote.training.sampling import deal

_INJECTIONS, _MOST_HOSTS = 24_000, 8000
_POPULATION = Population(snr=(5.5, 40), rough_share=0.15)
_DECOY_SHARE = 0.35
_FIRST_SEED = 2**32  # Past any of `psrvote inject`, whose pulsars thus stay a fair test of the tuned committee.
_MOST_WITH_A_VOTE = _MOST_WITHOUT = 60_000
_FEWEST_POINTINGS = 4


class Role(IntEnum):
    """What is known of a row."""

    UNLABELLED = 0
    """A candidate of the survey, and so 999 times in 1,000 no pulsar."""

    NON_PULSAR = 1
    """By its label, or as one that is seen in many beams."""

    PULSAR = 2
    """By its label or by the catalogue."""

    PROMISING = 3
    """Every net votes for it, or for another of its group; or it may be known; or reviewers are in doubt."""

    INJECTED = 4

    DECOY = 5
    """Made as an injection is, but of interference or of nothing. Whatever betrays an injection betrays this too."""


@dataclass(frozen=True)
class SurveySample:
    """What a run has to teach a committee: its own candidates, and what is injected into them."""

    scores: Floats
    roles: Integers

    stands_for: Reals
    """How many of the survey's candidates each does."""

    pointings: Integers
    """An injection has its host's."""

    @classmethod
    def of(
        cls, run: Run, start: Committee, seed: int, workers: int | None, injections: int = _INJECTIONS
    ) -> "SurveySample":
        injected = _injected(run, seed, workers, injections)
        known = _known_roles(run, labels := labels_in(run))
        rows, stands_for = _sampled_rows(run, list(labels), np.random.default_rng([seed, 3]))
        scores = as_array(run.read(["scores"], rows)[0])[:, : len(start.columns)]
        usable = ~np.isnan(scores).any(axis=1)
        rows, stands_for, scores = rows[usable], stands_for[usable], scores[usable]
        otherwise = np.where(start.vote(scores).votes == start.size, Role.PROMISING, Role.UNLABELLED)
        roles = [known.get(row, role) for row, role in zip(rows.tolist(), otherwise.tolist(), strict=True)]
        return cls(
            scores=np.concatenate([scores, as_array(injected["scores"])[:, : len(start.columns)]]),
            roles=np.append(roles, np.where(as_array(injected["true_snr"]) > 0, Role.INJECTED, Role.DECOY)),
            stands_for=np.append(stands_for, np.ones(len(injected))),
            pointings=_pointings(run, np.append(rows, injected["row"])),
        )

    def describe(self) -> str:
        counts = np.bincount(self.roles, minlength=len(Role))
        return (
            f"{counts[: Role.INJECTED].sum():,} candidates in {len(np.unique(self.pointings)):,} pointings, and "
            f"{counts[Role.INJECTED]:,} injections. By labels and the catalogue, {counts[Role.PULSAR]:,} are pulsars "
            f"and {counts[Role.NON_PULSAR]:,} are not; {counts[Role.PROMISING]:,} may be, and are taught as neither"
        )

    def are(self, *roles: Role) -> Flags:
        return np.isin(self.roles, roles)


def _injected(run: Run, seed: int, workers: int | None, count: int) -> pa.Table:
    hosts = draw_hosts(run, count, seed, _MOST_HOSTS)
    injector, cores = Injector(_POPULATION, _FIRST_SEED + seed, _DECOY_SHARE), Workers(workers)
    tasks = in_injection_tasks(run.store, hosts, cores.capacity)
    tables, faults = zip(*cores.map("inject", partial(injector, run.store), tasks), strict=True)
    table = pa.concat_tables(tables)
    if 2 * len(table) < count:
        path, why = next(fault for of_task in faults for fault in of_task)
        raise NoHosts(f"tuning injects pulsars into the run's files, and most cannot be read: {path} ({why})")
    table = with_columns(table, row=hosts["row"].take(table["number"]))
    return table.sort_by([("host", "ascending"), ("number", "ascending")])


def _known_roles(run: Run, labels: dict[int, bool | None]) -> dict[int, Role]:
    """By row. A label prevails over the catalogue, and either speaks for a whole group."""
    sifting = run.sifting
    rows, groups = sifting.array("row"), sifting.group_numbers
    liked = np.isin(rows, [row for row, is_pulsar in labels.items() if is_pulsar is not False])
    liked |= (sifting.array("votes") == run.nets) | (sifting.array("group_days", 1) > 1)
    promising = liked | np.isin(groups, groups[liked & (groups > 0)]) | sifting.has_status(KNOWN, PROBABLY_KNOWN)
    roles = dict.fromkeys(rows[promising].tolist(), Role.PROMISING)
    roles |= dict.fromkeys(rows[sifting.has_status(INTERFERENCE)].tolist(), Role.NON_PULSAR)
    # A known pulsar's odd harmonics and faint sidelobes look like nothing that the nets should like.
    plain = sifting.securely_known() & (sifting.array("harmonic", "") == "1") & (sifting.array("snr") >= 8)
    roles |= dict.fromkeys(rows[plain].tolist(), Role.PULSAR)
    by_label = {True: Role.PULSAR, False: Role.NON_PULSAR, None: Role.PROMISING}
    return roles | {row: by_label[is_pulsar] for row, is_pulsar in labels.items()}


def _sampled_rows(run: Run, labelled: list[int], random: np.random.Generator) -> tuple[Integers, Reals]:
    """Some rows in path order, and how many each stands for. Those with a vote have the most to teach, and are few."""
    rows = run.rows_in_path_order()
    has_vote = np.concatenate([block.votes() > 0 for block in run.blocks])
    weights = np.zeros(len(rows), np.float32)
    for stratum, most in (has_vote, _MOST_WITH_A_VOTE), (~has_vote, _MOST_WITHOUT):
        places = np.flatnonzero(stratum)
        weights[random.choice(places, min(most, len(places)), False)] = max(len(places) / most, 1)
    weights[np.isin(rows, labelled)] = 1
    return rows[weights > 0], weights[weights > 0].astype(float)


def _pointings(run: Run, rows: Integers) -> Integers:
    """A number for each row's pointing: by start or position, or else by folder, and failing that each stands alone."""
    table = run.read(["path", *FACTS], rows)
    paths = np.array(table["path"].to_pylist(), object)
    folders = np.array([path.rpartition(b"/")[0] for path in paths], object)
    by_folder = np.unique(folders, return_inverse=True)[1]
    by_header = pointings(Signals.from_columns(table).plausible())
    for numbers in np.where(by_header < 0, -1 - by_folder, by_header), by_folder:
        if len(np.unique(numbers)) >= _FEWEST_POINTINGS:
            return numbers
    return np.unique(paths, return_inverse=True)[1]


FOLDS = 4

_RECIPE = Recipe(epochs=1, min_steps=0, batch_size=256, learning_rate=0.0015, weight_decay=0, sparsity=0, noise=0.2)
_FEWEST_STEPS, _MOST_STEPS, _ROWS_A_STEP = 700, 3000, 4
"""Training lasts longer where more candidates have a vote, since those are what it has to learn."""

_BLENDS = 20_000

# How the nets' attention is shared. Rehearsal and the promising candidates hold them to their old answers.
# More on the injections would raise their odds over those of pulsars that are unlike them.
_INJECTED, _DECOYS, _REHEARSED = 0.015, 0.015, 0.25
_WITH_A_VOTE, _WITHOUT_A_VOTE, _PULSARS, _PROMISING = 0.1, 0.25, 0.01, 0.03
_WORTH_A_SHARE = 100
"""So many rows of a kind earn its whole share. Fewer get less, or the nets would learn them by heart."""

_MARGIN = 0.007
"""The tuned committee is set to keep this much more of the injections, so that chance leaves it with no less."""

_FORGOTTEN = 0.03
"""The share of the rehearsed rows, most of them blends, that may lose their last vote."""

_NEARLY = -3
"""A candidate with a logit above this has nearly got a vote, and teaches as much as one that has."""

_PASSED_TARGET = 0.4
"""The share of the non-pulsars with a vote that may keep one. Any room beyond goes to completeness."""

_MOST_ROOM = 1.5  # In log-odds.

_OTHERS = [Role.UNLABELLED, Role.NON_PULSAR, Role.PROMISING]
"""Those that are counted as non-pulsars. The few undiscovered pulsars among them make the count no lower."""


class KeptShares(NamedTuple):
    """Shares of the injections and of the non-pulsars, with every vote and with any."""

    injected_unanimous: float
    injected_with_a_vote: float
    others_unanimous: float
    others_with_a_vote: float


@dataclass(frozen=True)
class Tuning:
    """A tuned committee, and what tuning has changed."""

    committee: Committee

    before: KeptShares

    after: KeptShares
    """Of committees made in the same way, each on the pointings that it did not see."""

    pulsars: tuple[Integers, Integers]
    """The votes before and after, on those pointings too, of the known, labelled and promising candidates."""

    @property
    def has_gained(self) -> bool:
        """Whether clearly more injections or clearly fewer non-pulsars get votes, at no cost in the other."""
        before, after = self.before, self.after
        more_unanimous = after.injected_unanimous - before.injected_unanimous
        more_with_a_vote = after.injected_with_a_vote - before.injected_with_a_vote
        fewer_others = before.others_with_a_vote - after.others_with_a_vote
        if min(more_unanimous, more_with_a_vote, fewer_others) < 0:
            return False
        return max(more_unanimous, more_with_a_vote) > 4 * _MARGIN or fewer_others > 0.1 * before.others_with_a_vote

    def describe(self) -> str:
        """The table that `psrvote train` prints."""
        kinds = (
            "Injections with every vote",
            "with any vote",
            "Candidates not known as pulsars with every vote",
            "with any vote",
        )
        rows = [
            (kind, f"{100 * before:.2f} %", f"{100 * after:.2f} %")
            for kind, before, after in zip(kinds, self.before, self.after, strict=True)
        ]
        nets, (votes_before, votes_after) = self.committee.size, self.pulsars
        for kind, least in ("Known, labelled or promising ones with every vote", nets), ("with any vote", 1):
            rows.append((kind, f"{np.sum(votes_before >= least):,}", f"{np.sum(votes_after >= least):,}"))
        table = Summary("On pointings that the nets had not seen", ("", "before", "tuned"), rows)
        if self.has_gained:
            return str(table)
        return f"{table}\n\nTuning gained nothing on this run; keep the committee that you have."


def tune(start: Committee, sample: SurveySample, seed: int = 0) -> Tuning:
    """Train a committee further on a survey's sample, and set its nets' thresholds anew."""
    random = np.random.default_rng([seed, 4])
    rehearsed = _with_blends(rehearsal_of(start), random)
    # Here and in all logits, the sample's own rows come first and the rehearsed ones follow.
    scaled, count = np.concatenate([start.scaling.apply(sample.scores), rehearsed]), len(sample.scores)
    before = start.logits_of_scaled(scaled)
    folds, everything = _folds(sample, random), np.ones(count, bool)

    # Fold by fold first, to learn how nets fare on pointings that they have not seen, and so where to set them.
    unseen = np.empty_like(before)
    for fold in range(FOLDS):
        held_out = np.flatnonzero(folds == fold)
        logits = _trained(start, sample, scaled, before, folds != fold, random).logits_of_scaled(scaled)
        unseen[:, held_out] = logits[:, held_out]
    tuned = _trained(start, sample, scaled, before, everything, random)
    unseen[:, count:] = tuned.logits_of_scaled(rehearsed)
    after = unseen[:, :count].copy()
    for fold in range(FOLDS):
        after[:, folds == fold] += _threshold_shifts(sample, before, unseen, folds != fold)[:, None]

    tuned = _shifted(tuned, _threshold_shifts(sample, before, unseen, everything))
    before, watched = before[:, :count], sample.are(Role.PULSAR, Role.PROMISING)
    return Tuning(
        committee=_with_record(tuned, start, sample, seed),
        before=_kept_shares(sample, before),
        after=_kept_shares(sample, after),
        pulsars=(np.sum(before[:, watched] > 0, axis=0), np.sum(after[:, watched] > 0, axis=0)),
    )


def _shifted(committee: Committee, shifts: Floats) -> Committee:
    """The committee with so much added to each net's logits."""
    *hidden, last = committee.layers
    last = last.copy()
    last[:, 0, -1] += shifts
    return replace(committee, layers=(*hidden, last))


def _with_blends(rows: Floats, random: np.random.Generator) -> Floats:
    """The rows, and blends of two. Most rows are easy; blends lie near the old boundary, which could be forgotten."""
    first, second = rows[random.integers(len(rows), size=(2, _BLENDS))]
    return np.concatenate([rows, first + random.random((_BLENDS, 1), np.float32) * (second - first)])


def _folds(sample: SurveySample, random: np.random.Generator) -> Integers:
    """A fold for each row. Whole pointings are dealt out, so that the folds are about as large."""
    _, pointing, sizes = np.unique(sample.pointings, return_inverse=True, return_counts=True)
    order = np.lexsort((random.random(len(sizes)), -sizes))
    fold_of = np.empty(len(sizes), np.int64)
    fold_of[order] = deal(len(order), FOLDS)
    return fold_of[pointing]


def _trained(
    start: Committee, sample: SurveySample, scaled: Floats, before: Floats, seen: Flags, random: np.random.Generator
) -> Committee:
    """The committee once trained on the `seen` rows. Its nets have lost their spread, and all say yes at even odds."""
    count, strictness = len(seen), _strictness(before)
    has_vote, is_other = before[:, :count].max(axis=0) > _NEARLY, sample.are(Role.UNLABELLED, Role.NON_PULSAR)
    kinds = [
        (_INJECTED, sample.are(Role.INJECTED)),
        (_DECOYS, sample.are(Role.DECOY)),
        (_WITH_A_VOTE, is_other & has_vote),
        (_WITHOUT_A_VOTE, is_other & ~has_vote),
        (_PULSARS, sample.are(Role.PULSAR)),
        (_PROMISING, sample.are(Role.PROMISING)),
    ]
    rehearsed = len(scaled) - count
    attention = np.append(np.zeros(count), np.full(rehearsed, _REHEARSED / rehearsed))
    for share, rows in kinds:
        attention[:count][rows & seen] = share / max(int(np.sum(rows & seen)), _WORTH_A_SHARE)
    targets = sigmoid(before + strictness[:, None])
    taught = ~sample.are(Role.PROMISING)
    targets[:, :count][:, taught] = sample.are(Role.INJECTED, Role.PULSAR)[taught]
    steps = np.clip(np.sum(is_other & has_vote) // _ROWS_A_STEP, _FEWEST_STEPS, _MOST_STEPS)
    samples = list(random.choice(len(scaled), (start.size, steps * _RECIPE.batch_size), p=attention / attention.sum()))
    data = TrainingSet(scaled, targets, np.ones(len(scaled), np.float32), samples)
    return replace(start, layers=descend(_shifted(start, strictness).layers, data, _RECIPE, random))


def _strictness(before: Floats) -> Floats:
    """By how much each net's logits lie below the most lenient one's, where the nets disagree."""
    votes = (before > 0).sum(axis=0)
    doubted = (votes > 0) & (votes < len(before))
    levels = (before[:, doubted] if doubted.any() else before).mean(axis=1)
    return levels.max() - levels


def _threshold_shifts(sample: SurveySample, before: Floats, now: Floats, rows: Flags) -> Floats:
    """What to add to each net's logits, going by these rows of the sample and by the rehearsed ones.

    The shifts run evenly from the most lenient net's, which decides what gets any vote, to the strictest's, which
    decides what gets every vote. Each end is set to keep what it kept before, and the lenient one may keep more.
    """
    nets, count = len(now), len(rows)
    injected = np.flatnonzero(rows & sample.are(Role.INJECTED))
    others = np.flatnonzero(rows & sample.are(*_OTHERS))
    weights = sample.stands_for[others]
    rung = np.argsort(np.argsort(_strictness(before)))
    had_a_vote, had_every_vote = before.max(axis=0) > 0, before.min(axis=0) > 0

    def as_complete(logits: Floats, was_kept: Flags, forgotten: float) -> float:
        """The highest threshold that keeps as many of the injections and of the rehearsed rows."""
        for_injected = _cut(logits[injected], was_kept[injected].mean() + _MARGIN)
        return min(for_injected, _cut(logits[count:], was_kept[count:].mean() - forgotten))

    # A few non-pulsars with a vote are no evidence of room to spare.
    sureness = 1 - 3 / np.sqrt(np.sum(had_a_vote[others]) + 1)
    lenient, strict = 0.0, -2.0
    for _ in range(4):  # Moving either end moves the nets between, so they settle in a few rounds.
        shifted = now + np.linspace(lenient, strict, nets, dtype=np.float32)[rung, None]
        highest, lowest = shifted.max(axis=0), shifted.min(axis=0)
        for_any_vote, room = as_complete(highest, had_a_vote, _FORGOTTEN), 0.0
        if sureness > 0:
            may_pass = sureness * _PASSED_TARGET * np.average(had_a_vote[others], weights=weights)
            room = np.clip(for_any_vote - _cut(highest[others], may_pass, weights), 0, _MOST_ROOM)
        lenient -= for_any_vote - room
        strict = min(strict - as_complete(lowest, had_every_vote, 0), lenient)
    return np.linspace(lenient, strict, nets, dtype=np.float32)[rung]


def _cut(logits: Floats, share: float, weights: Reals | None = None) -> float:
    """The value above which this share of the logits lies."""
    return float(np.quantile(logits, np.clip(1 - share, 0.001, 1), weights=weights, method="inverted_cdf"))


def _kept_shares(sample: SurveySample, logits: Floats) -> KeptShares:
    def share(rows: Flags, kept: Flags) -> float:
        return float(np.sum(sample.stands_for[rows & kept]) / max(np.sum(sample.stands_for[rows]), 1))

    injected, others = sample.are(Role.INJECTED), sample.are(*_OTHERS)
    unanimous, voted = logits.min(axis=0) > 0, logits.max(axis=0) > 0
    return KeptShares(
        share(injected, unanimous), share(injected, voted), share(others, unanimous), share(others, voted)
    )


def _with_record(tuned: Committee, start: Committee, sample: SurveySample, seed: int) -> Committee:
    """The committee with its card, and a memory of the rows whose class it was told, which evaluation leaves out."""
    counts = {role.name.lower(): int(sample.are(role).sum()) for role in Role}
    told, memory = sample.are(Role.PULSAR, Role.NON_PULSAR), None
    if told.any():
        memory = Memory.record(sample.scores[told], None, np.ones((start.size, told.sum()), bool))
    return successor_of(start, tuned.layers, {"tuned_on": counts, "seed": seed}, start.extras[REHEARSAL], memory)
