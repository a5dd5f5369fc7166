"""Train a new committee on scores, or adapt one to new labels without losing what it knew.

Adapted nets go on training on the new labels and, at the same time, are held to their old outputs on a sample of
their old training rows. A few labels thus change the answers near themselves only, and many labels prevail.
Labelled noise looks like faint pulsars, so the old nets stay in the model, and no fold loses its last vote.
"""

from collections.abc import Sequence
from dataclasses import asdict, replace
from importlib.metadata import version
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from psrvote.arrays import Flags, Floats
from psrvote.errors import UsageError
from psrvote.nets.committee import Committee, as_scores, sigmoid
from psrvote.nets.folder import FORMAT_VERSION, MEMORY, REHEARSAL, Card
from psrvote.nets.memory import Memory, Sources, group_rows
from psrvote.nets.scaling import Scaling, decorrelation
from psrvote.scores import get_score_set
from psrvote.training.descent import TrainingSet, count_steps, descend
from psrvote.training.recipe import Recipe
from psrvote.training.sampling import draw_samples

_REHEARSAL_ROWS = 2048  # Of each class.

_OLD_LABELS = 1000
"""All that the committee knew before weighs as much as this many new labels."""

_ADAPTING = Recipe(epochs=10, min_steps=300, learning_rate=0.001, weight_decay=0, sparsity=0, noise=0.1)
_REHEARSED_SHARE = 0.2
"""The least share of each batch that is old rows."""


def train(
    scores: ArrayLike,
    labels: ArrayLike,
    recipe: Recipe | None = None,
    *,
    score_set: str | None = None,
    columns: Sequence[str] | None = None,
    sources: Sources | None = None,
) -> Committee:
    """A new committee, from a row of scores and a label (1 for a pulsar, else 0) for each candidate.

    `score_set` names the set that the scores are, so that the committee can vote on files. Otherwise
    `columns` may name them. Rows with the same name in `sources` go to a net together or not at all.
    """
    recipe = recipe or Recipe()
    scores, labels = check_examples(scores, labels)
    described = _describe_columns(scores.shape[1], score_set, columns)
    drawn = draw_samples(labels, group_rows(scores, sources), recipe)
    scaling = Scaling.fit(scores, labels)
    scaled = scaling.apply(scores)
    random = np.random.default_rng([recipe.seed, 0])
    layers = fit_layers(scaled, labels, drawn, recipe, random)
    card = Card(
        nets=recipe.nets,
        scaling={name: values.tolist() for name, values in asdict(scaling).items()},
        recipe=recipe.model_dump(mode="json"),
        training=training_record(labels, drawn) | {"steps": count_steps(int(drawn.sum(axis=1).max()), recipe)},
        **described,
    )
    extras = {REHEARSAL: {"scaled": _rehearsal(scaled, labels, random)}}
    if recipe.remember:
        extras[MEMORY] = dict(Memory.record(scores, sources, drawn).arrays())
    return Committee(card, layers, extras)


def fit_layers(
    scaled: Floats, labels: Flags, drawn: Flags, recipe: Recipe, random: np.random.Generator
) -> tuple[Floats, ...]:
    """The layers of a new net for each row of `drawn`."""
    weights = class_weights(labels, drawn, recipe)
    shape = (scaled.shape[1], *recipe.hidden, 2 if recipe.loss == "two_outputs" else 1)
    layers = [
        random.uniform(-1, 1, (len(drawn), outputs, inputs + 1)).astype(np.float32) / np.float32(inputs**0.5)
        for inputs, outputs in pairwise(shape)
    ]
    if recipe.loss == "cross_entropy":
        # Starting at the classes' odds spares the first steps from learning nothing else.
        layers[-1][:, 0, -1] = _logit(np.average(labels, weights=weights * drawn.sum(axis=0)))
    targets = np.broadcast_to(labels.astype(np.float32), drawn.shape)
    mixing = decorrelation(scaled, labels) if recipe.decorrelate else np.eye(shape[0], dtype=np.float32)
    data = TrainingSet(scaled @ mixing, targets, weights, [np.flatnonzero(rows) for rows in drawn])
    trained = descend(layers, data, recipe, random)
    # The whitening goes into the first layer's weights, and the thresholds into the last one's biases.
    trained[0][:, :, :-1] = trained[0][:, :, :-1] @ mixing.T
    *hidden, last = trained
    if recipe.loss == "two_outputs":
        # The first output is the larger exactly when their difference is positive.
        last = last[:, :1] - last[:, 1:]
    lowest = recipe.lowest_threshold or recipe.threshold
    last[:, 0, -1] -= np.linspace(_logit(recipe.threshold), _logit(lowest), len(last), dtype=np.float32)
    return (*hidden, last)


def class_weights(labels: Flags, drawn: Flags, recipe: Recipe) -> Floats:
    """Each row's weight in the loss, with a mean of 1 over the nets' samples."""
    pulsars, others = drawn[:, labels].sum(), drawn[:, ~labels].sum()
    share = recipe.non_pulsar_share
    other_weight = 1 if share is None else pulsars * share / (1 - share) / others
    mean = (pulsars * recipe.pulsar_weight + others * other_weight) / (pulsars + others)
    return (np.where(labels, recipe.pulsar_weight, other_weight) / mean).astype(np.float32)


def check_examples(scores: ArrayLike, labels: ArrayLike) -> tuple[Floats, Flags]:
    """Scores and labels as training takes them, or a `UsageError`."""
    scores, labels = np.asarray(scores), np.asarray(labels)
    if scores.ndim != 2 or not scores.size or labels.shape != scores.shape[:1]:
        raise UsageError(f"expected a row of scores for each label, not shapes {scores.shape}, {labels.shape}")
    if not np.isin(labels, (0, 1)).all():
        raise UsageError("each label must be 1 for a pulsar or 0 for anything else")
    if labels.all() or not labels.any():
        raise UsageError(f"all {len(labels):,} labels are {int(labels[0])}; training needs both classes")
    return as_scores(scores), labels.astype(bool)


def training_record(labels: Flags, drawn: Flags) -> dict[str, Any]:
    """What a model's card says of its training."""
    return {
        "psrvote": version("psrvote"),
        "pulsars": int(labels.sum()),
        "non_pulsars": int((~labels).sum()),
        "pulsars_per_net": drawn[:, labels].sum(axis=1).tolist(),
        "non_pulsars_per_net": drawn[:, ~labels].sum(axis=1).tolist(),
    }


def _describe_columns(count: int, score_set: str | None, columns: Sequence[str] | None) -> dict[str, Any]:
    """What a model's card says of its `count` columns."""
    described: dict[str, Any] = {"columns": tuple(columns or (f"column_{n + 1}" for n in range(count)))}
    if score_set is not None:
        chosen = get_score_set(score_set)
        held = chosen.columns[:count] if chosen.had(chosen.columns[:count]) else chosen.columns
        described = {"columns": held, "score_set": chosen.name, "score_version": chosen.version}
    wanted = len(described["columns"])
    if wanted != count:
        raise UsageError(f"the rows have {count} scores, but {score_set or 'columns'} names {wanted}")
    return described


def _rehearsal(scaled: Floats, labels: Flags, random: np.random.Generator) -> np.ndarray:
    """Some training rows, on which an adapted committee is held to its old answers."""
    rows = [random.permutation(np.flatnonzero(members))[:_REHEARSAL_ROWS] for members in (labels, ~labels)]
    return scaled[np.concatenate(rows)].astype(np.float16)


def _logit(probability: float) -> float:
    return float(np.log(probability / (1 - probability)))


def _rehearsal_of(model: Committee) -> Floats:
    """The scaled training rows that a committee keeps, on which it is held to its old answers."""
    rows = model.extras.get(REHEARSAL, {}).get("scaled", np.empty(0)).astype(np.float32)
    if rows.shape[1:] != (len(model.columns),) or not len(rows) or not np.isfinite(rows).all():
        raise UsageError(f"the model cannot be adapted: its {REHEARSAL} is missing or damaged")
    return rows


def adapt(
    start: Committee, scores: ArrayLike, labels: ArrayLike, *, sources: Sources | None = None, seed: int = 0
) -> Committee:
    """The committee `start`, once it has learnt these labels too. The scores are in the order of its columns.

    Whatever `start` gives a vote keeps at least one.
    """
    return teach(start, *check_examples(scores, labels), sources, seed)


def teach(start: Committee, scores: Floats, labels: Flags, sources: Sources | None, seed: int) -> Committee:
    """The same, for examples that are checked and may be all of one class."""
    old = _rehearsal_of(start)
    scores = start.own_columns(scores)
    recipe = _ADAPTING.model_copy(update={"nets": start.size, "seed": seed})
    drawn = draw_samples(labels, group_rows(scores, sources), recipe)

    # Rows are repeated so that every batch has some of each kind, and weighted to undo that.
    count = int(drawn.sum(axis=1).max())
    new_copies = max(1, len(old) // (2 * count))
    old_copies = max(1, round(_REHEARSED_SHARE * count / len(old)))
    weights = np.repeat([1 / new_copies, _OLD_LABELS / len(old) / old_copies], [len(scores), len(old)])
    old_rows = np.tile(len(scores) + np.arange(len(old)), old_copies)
    samples = [np.concatenate([np.tile(np.flatnonzero(rows), new_copies), old_rows]) for rows in drawn]
    scaled = start.scaling.apply(scores)
    data = TrainingSet(
        inputs=np.concatenate([scaled, old]),
        targets=np.hstack([np.broadcast_to(labels, drawn.shape), sigmoid(start.logits_of_scaled(old))]),
        weights=(weights / weights[samples[0]].mean()).astype(np.float32),
        samples=samples,
    )
    random = np.random.default_rng([seed, 0])
    layers = descend(start.layers, data, recipe, random)

    training = training_record(labels, drawn) | {"steps": count_steps(max(map(len, samples)), recipe), "seed": seed}
    # The next adaptation rehearses some of these labels too.
    kept = scaled[random.permutation(len(scaled))[: len(old) // 4]]
    memory = Memory.record(scores, sources, drawn)
    if MEMORY in start.extras:
        memory |= Memory.from_arrays(start.extras[MEMORY])
    extras = {REHEARSAL: {"scaled": np.concatenate([old, kept]).astype(np.float16)}, MEMORY: memory.arrays()}
    earlier = (
        tuple(map(np.concatenate, zip(start.earlier, start.layers, strict=True))) if start.earlier else start.layers
    )
    birdies = start.birdies.clear_of(*start.period_and_dm(scores[labels])) if len(start.birdies) else start.birdies
    return replace(successor_of(start, training), layers=layers, earlier=earlier, birdies=birdies, extras=extras)


def successor_of(start: Committee, training: dict[str, Any]) -> Committee:
    """The same committee, with the card of one that was made from it."""
    training = training | {"adapted_from": {"fingerprint": start.fingerprint, **start.card.training}}
    return replace(start, card=start.card.model_copy(update={"training": training, "format_version": FORMAT_VERSION}))
