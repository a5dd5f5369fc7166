"""Tune a committee to a survey that has no labels. docs/reference/injection.md has the method and its reasons."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from psrvote.arrays import Flags, Floats, Integers, Reals
from psrvote.evaluation.summaries import Summary
from psrvote.nets import Committee
from psrvote.nets.committee import sigmoid
from psrvote.nets.folder import MEMORY, REHEARSAL
from psrvote.nets.memory import Memory
from psrvote.training.adaptation import rehearsal_of
from psrvote.training.descent import TrainingSet, descend
from psrvote.training.recipe import Recipe
from psrvote.training.survey import Role, SurveySample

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


class Outcome(NamedTuple):
    """Shares of the injections and of the non-pulsars, with every vote and with any."""

    injected_unanimous: float
    injected_with_a_vote: float
    others_unanimous: float
    others_with_a_vote: float


@dataclass(frozen=True)
class Tuning:
    committee: Committee

    before: Outcome

    after: Outcome
    """Of committees made in the same way, each on the pointings that it did not see."""

    pulsars: tuple[Integers, Integers]
    """The votes before and after, on those pointings too, of the known, labelled and promising candidates."""

    @property
    def has_gained(self) -> bool:
        gains = np.subtract(self.after, self.before) * (1, 1, -1, -1)
        return bool(
            gains[:2].min() >= 0
            and (gains[:2].max() > 4 * _MARGIN or gains[3] > 0.1 * self.before[3])
            and gains[3] >= 0
        )

    def describe(self) -> str:
        kinds = (
            "Injections with every vote",
            "with any vote",
            "Candidates not known as pulsars with every vote",
            "with any vote",
        )
        rows = [
            (kind, *(f"{100 * each:.2f} %" for each in pair))
            for kind, *pair in zip(kinds, self.before, self.after, strict=True)
        ]
        nets, (before, after) = self.committee.size, self.pulsars
        for kind, least in ("Known, labelled or promising ones with every vote", nets), ("with any vote", 1):
            rows.append((kind, *(f"{np.sum(votes >= least):,}" for votes in (before, after))))
        table = Summary("On pointings that the nets had not seen", ("", "before", "tuned"), rows)
        verdict = "Tuning gained nothing on this run; keep the committee that you have."
        return str(table) + f"\n\n{verdict}" * (not self.has_gained)


def tune(start: Committee, sample: SurveySample, seed: int = 0) -> Tuning:
    old = _with_blends(rehearsal_of(start), random := np.random.default_rng([seed, 4]))
    scaled = np.concatenate([start.scaling.apply(sample.scores), old])
    before = start.logits_of_scaled(scaled)
    own = slice(len(sample.scores))
    folds = _folds(sample, random)

    # Fold by fold first, to learn how nets fare on pointings that they have not seen, and so where to set them.
    unseen = np.empty_like(before)
    for fold in range(FOLDS):
        logits = _trained(start, sample, scaled, before, folds != fold, random).logits_of_scaled(scaled)
        unseen[:, own][:, folds == fold] = logits[:, own][:, folds == fold]
    tuned = _trained(start, sample, scaled, before, folds >= 0, random)
    unseen[:, own.stop :] = tuned.logits_of_scaled(old)
    ladder = _Ladder(sample, before, unseen)
    after = unseen[:, own].copy()
    for fold in range(FOLDS):
        after[:, folds == fold] += ladder.shifts(folds != fold)[:, None]

    last = tuned.layers[-1].copy()
    last[:, 0, -1] += ladder.shifts(folds >= 0)
    watched = sample.are(Role.PULSAR, Role.PROMISING)
    return Tuning(
        _with_record(replace(tuned, layers=(*tuned.layers[:-1], last)), start, sample, seed),
        _outcome(sample, before[:, own]),
        _outcome(sample, after),
        (np.sum(before[:, own][:, watched] > 0, axis=0), np.sum(after[:, watched] > 0, axis=0)),
    )


def _with_blends(rows: Floats, random: np.random.Generator) -> Floats:
    """Most rehearsed rows are easy. Blends of two lie near the old boundary, which is what could be forgotten."""
    first, second = rows[random.integers(len(rows), size=(2, _BLENDS))]
    return np.concatenate([rows, first + random.random((_BLENDS, 1), np.float32) * (second - first)])


def _folds(sample: SurveySample, random: np.random.Generator) -> Integers:
    """Whole pointings, dealt out so that the folds are about as large."""
    _, pointing, sizes = np.unique(sample.pointings, return_inverse=True, return_counts=True)
    order = np.lexsort((random.random(len(sizes)), -sizes))
    turn = np.argsort(order) % (2 * FOLDS)
    return np.minimum(turn, 2 * FOLDS - 1 - turn)[pointing]


def _trained(
    start: Committee, sample: SurveySample, scaled: Floats, before: Floats, seen: Flags, random: np.random.Generator
) -> Committee:
    """Its nets have lost their spread of thresholds, and all say yes at even odds."""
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
    attention = np.append(np.zeros(count), np.full(len(scaled) - count, _REHEARSED / (len(scaled) - count)))
    for share, rows in kinds:
        attention[:count][rows & seen] = share / max(int(np.sum(rows & seen)), _WORTH_A_SHARE)
    targets = sigmoid(before + strictness[:, None])
    taught = ~sample.are(Role.PROMISING)
    targets[:, :count][:, taught] = sample.are(Role.INJECTED, Role.PULSAR)[taught]
    steps = np.clip(np.sum(is_other & has_vote) // _ROWS_A_STEP, _FEWEST_STEPS, _MOST_STEPS)
    samples = list(random.choice(len(scaled), (start.size, steps * _RECIPE.batch_size), p=attention / attention.sum()))
    last = start.layers[-1].copy()
    last[:, 0, -1] += strictness
    data = TrainingSet(scaled, targets, np.ones(len(scaled), np.float32), samples)
    return replace(start, layers=descend((*start.layers[:-1], last), data, _RECIPE, random))


def _strictness(before: Floats) -> Floats:
    """By how much each net's logits lie below the most lenient one's, where the nets disagree."""
    votes = (before > 0).sum(axis=0)
    doubted = (votes > 0) & (votes < len(before))
    levels = before[:, doubted if doubted.any() else slice(None)].mean(axis=1)
    return levels.max() - levels


@dataclass(frozen=True)
class _Ladder:
    """Sets the nets' thresholds anew, evenly from the most lenient net's to the strictest's."""

    sample: SurveySample
    before: Floats
    now: Floats

    def shifts(self, rows: Flags) -> Floats:
        """What to add to each net's logits, going by these rows of the sample and by the rehearsed pulsars."""
        sample, nets = self.sample, len(self.now)
        rehearsed = np.append(0 * rows, np.ones(self.now.shape[1] - len(rows))) > 0
        injected, others = (
            np.append(rows & sample.are(*roles), np.zeros(rehearsed.sum(), bool))
            for roles in ([Role.INJECTED], _OTHERS)
        )
        weights, step = sample.stands_for[others[: len(rows)]], np.argsort(np.argsort(_strictness(self.before)))
        was_voted, was_unanimous = self.before.max(axis=0) > 0, self.before.min(axis=0) > 0
        # A few non-pulsars with a vote are no evidence of room to spare.
        sureness = max(1 - 3 / np.sqrt(np.sum(was_voted[others]) + 1), 0)
        passed = sureness and sureness * _PASSED_TARGET * np.average(was_voted[others], weights=weights)
        lenient, strict = 0.0, -2.0
        for _ in range(4):
            shifted = self.now + np.linspace(lenient, strict, nets, dtype=np.float32)[step, None]
            highest, lowest = shifted.max(axis=0), shifted.min(axis=0)
            as_complete = [
                min(
                    _cut(now[injected], was[injected].mean() + _MARGIN),
                    _cut(now[rehearsed], was[rehearsed].mean() - spared),
                )
                for now, was, spared in ((highest, was_voted, _FORGOTTEN), (lowest, was_unanimous, 0))
            ]
            room = passed and np.clip(as_complete[0] - _cut(highest[others], passed, weights), 0, _MOST_ROOM)
            lenient -= as_complete[0] - room
            strict = min(strict - as_complete[1], lenient)
        return np.linspace(lenient, strict, nets, dtype=np.float32)[step]


def _cut(logits: Floats, share: float, weights: Reals | None = None) -> float:
    """The value above which this share of them lies."""
    return float(np.quantile(logits, np.clip(1 - share, 0.001, 1), weights=weights, method="inverted_cdf"))


def _outcome(sample: SurveySample, logits: Floats) -> Outcome:
    yes, injected, others = logits > 0, sample.are(Role.INJECTED), sample.are(*_OTHERS)
    return Outcome(
        *(
            float(np.sum(sample.stands_for[rows & passed]) / max(np.sum(sample.stands_for[rows]), 1))
            for rows in (injected, others)
            for passed in (yes.all(axis=0), yes.any(axis=0))
        )
    )


def _with_record(tuned: Committee, start: Committee, sample: SurveySample, seed: int) -> Committee:
    """It remembers the rows whose class it was told, so that no evaluation counts them."""
    counts = {role.name.lower(): int(sample.are(role).sum()) for role in Role}
    training = {
        "tuned_on": counts,
        "seed": seed,
        "adapted_from": {"fingerprint": start.fingerprint, **start.card.training},
    }
    extras = {REHEARSAL: start.extras[REHEARSAL]}
    memories = [Memory.from_arrays(start.extras[MEMORY])] if MEMORY in start.extras else []
    if (told := sample.are(Role.PULSAR, Role.NON_PULSAR)).any():
        memories.append(Memory.record(sample.scores[told], None, np.ones((start.size, told.sum()), bool)))
    if memories:
        extras[MEMORY] = (memories[0] | memories[-1]).arrays()
    return Committee(start.card.model_copy(update={"training": training}), tuned.layers, extras)
