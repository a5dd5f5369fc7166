"""Adapt a committee to new labels without losing what it knew.

The nets go on training on the new labels and, at the same time, are held to their old outputs on a sample of
their old training rows. A few labels thus change the answers near themselves only, and many labels prevail.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from psrvote.arrays import Floats
from psrvote.errors import UsageError
from psrvote.nets.committee import Committee, sigmoid
from psrvote.nets.folder import MEMORY, REHEARSAL, Arrays
from psrvote.nets.memory import Memory, Sources, group_rows
from psrvote.training.committee import check_examples, training_record
from psrvote.training.descent import TrainingSet, count_steps, descend
from psrvote.training.recipe import Recipe
from psrvote.training.sampling import draw_samples

OLD_LABELS = 1000
"""All that the committee knew before weighs as much as this many new labels."""

_RECIPE = Recipe(epochs=10, min_steps=300, learning_rate=0.001, weight_decay=0, sparsity=0, noise=0.1)
_REHEARSED_SHARE = 0.2
"""The least share of each batch that is old rows."""


def rehearsal_of(model: Committee) -> Floats:
    """The scaled training rows that a committee keeps, on which it is held to its old answers."""
    rows = model.extras.get(REHEARSAL, {}).get("scaled", np.empty(0)).astype(np.float32)
    if rows.shape[1:] != (len(model.columns),) or not len(rows) or not np.isfinite(rows).all():
        raise UsageError(f"the model cannot be adapted: its {REHEARSAL} is missing or damaged")
    return rows


def adapt(
    start: Committee, scores: ArrayLike, labels: ArrayLike, *, sources: Sources | None = None, seed: int = 0
) -> Committee:
    """The committee `start`, once it has learnt these labels too. The scores are in the order of its columns."""
    scores, labels = check_examples(scores, labels)
    old = rehearsal_of(start)
    scores = start.own_columns(scores)
    recipe = _RECIPE.model_copy(update={"nets": start.size, "seed": seed})
    drawn = draw_samples(labels, group_rows(scores, sources), recipe)

    # Rows are repeated so that every batch has some of each kind, and weighted to undo that.
    count = int(drawn.sum(axis=1).max())
    new_copies = max(1, len(old) // (2 * count))
    old_copies = max(1, round(_REHEARSED_SHARE * count / len(old)))
    weights = np.repeat([1 / new_copies, OLD_LABELS / len(old) / old_copies], [len(scores), len(old)])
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
    rehearsal = {"scaled": np.concatenate([old, kept]).astype(np.float16)}
    return successor_of(start, layers, training, rehearsal, Memory.record(scores, sources, drawn))


def successor_of(
    start: Committee, layers: tuple[Floats, ...], training: dict[str, Any], rehearsal: Arrays, memory: Memory | None
) -> Committee:
    """A committee with these layers, whose card and whose memory take in those of the one that it was made from."""
    training = training | {"adapted_from": {"fingerprint": start.fingerprint, **start.card.training}}
    if MEMORY in start.extras:
        inherited = Memory.from_arrays(start.extras[MEMORY])
        memory = memory | inherited if memory else inherited
    extras = {REHEARSAL: rehearsal}
    if memory:
        extras[MEMORY] = memory.arrays()
    return Committee(start.card.model_copy(update={"training": training}), layers, extras)
