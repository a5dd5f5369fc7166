"""Who trains on what: each net's sample, and the folds of a cross-validation.

`groups` numbers the rows so that the detections of one source share a number. A group is never divided.
"""

import math

import numpy as np

from psrvote.arrays import Flags, Integers
from psrvote.errors import UsageError
from psrvote.training.recipe import Recipe


def draw_samples(labels: Flags, groups: Integers, recipe: Recipe) -> Flags:
    """Whether each net trains on each row, as [net, row]."""
    random = np.random.default_rng([recipe.seed, 1])
    group_of, sizes, with_pulsar = _tally(labels, groups)
    pulsars = max(1, round(recipe.pulsars_drawn * sizes[with_pulsar].sum()))
    others = recipe.non_pulsars_drawn * sizes[~with_pulsar].sum()
    share = recipe.non_pulsar_share
    if share is not None:
        others = min(others, pulsars * share / (1 - share))
    drawn = np.empty((recipe.nets, len(sizes)), bool)
    drawn[:, with_pulsar] = _draw(sizes[with_pulsar], pulsars, recipe.nets, random)
    drawn[:, ~with_pulsar] = _draw(sizes[~with_pulsar], max(1, round(others)), recipe.nets, random)
    return drawn[:, group_of]


def assign_folds(labels: Flags, groups: Integers, folds: int, seed: int) -> Integers:
    """A fold for each row, with each class spread evenly over the folds."""
    random = np.random.default_rng([seed, 2])
    group_of, sizes, with_pulsar = _tally(labels, groups)
    fold_of = np.empty(len(sizes), np.int64)
    for name, members in ("pulsars", with_pulsar), ("non-pulsars", ~with_pulsar):
        if members.sum() < folds:
            raise UsageError(f"{folds} folds need {folds} different {name}, and there are {members.sum()}")
        order = random.permutation(np.flatnonzero(members))
        order = order[np.argsort(-sizes[order], kind="stable")]
        fold_of[order] = _deal(len(order), folds)
    return fold_of[group_of]


def _deal(count: int, folds: int) -> Integers:
    """A fold for each of `count` groups that come largest first. Dealing back and forth evens the folds' sizes."""
    turn = np.arange(count) % (2 * folds)
    return np.minimum(turn, 2 * folds - 1 - turn)


def _tally(labels: Flags, groups: Integers) -> tuple[Integers, Integers, Flags]:
    """Each row's group counted from 0, each group's size, and whether it holds a pulsar."""
    _, group_of, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    with_pulsar = np.bincount(group_of, labels) > 0
    if with_pulsar.all() and not labels.all():
        raise UsageError("every non-pulsar shares a source with a pulsar; check the column that names sources")
    return group_of, sizes, with_pulsar


def _draw(sizes: Integers, rows: int, nets: int, random: np.random.Generator) -> Flags:
    """For each net, random groups that add up to `rows` rows.

    Each net's sample is uniformly random, but the nets take turns: every group is left out by about as many
    nets as any other, so that every candidate has nets that can judge it fairly.
    """
    rounds = math.ceil(len(sizes) / nets)
    first_turns = random.permuted(np.tile(np.arange(nets), (rounds, 1)), axis=1)
    this_round, seat = np.divmod(random.permutation(len(sizes)), nets)
    drawn = np.zeros((nets, len(sizes)), bool)
    for net in range(nets):
        order = np.argsort((first_turns[this_round, net] + seat) % nets + random.random(len(sizes)))
        drawn[net, order[: np.searchsorted(np.cumsum(sizes[order]), rows) + 1]] = True
    return drawn
