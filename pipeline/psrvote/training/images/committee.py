"""Train a committee on panels."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from psrvote.arrays import Flags, Floats
from psrvote.errors import UsageError
from psrvote.images.model import ImageCommittee, as_images, precise_sigmoid
from psrvote.images.panels import VERSION, Images
from psrvote.nets.folder import MEMORY, Card
from psrvote.nets.memory import Memory, Sources, group_rows
from psrvote.nets.model import YES_ABOVE
from psrvote.training.committee import training_record
from psrvote.training.images.descent import train_net
from psrvote.training.images.recipe import ImageRecipe, Split
from psrvote.training.recipe import Recipe
from psrvote.training.sampling import draw_samples


def train(
    panels: ArrayLike,
    labels: ArrayLike,
    recipe: ImageRecipe | None = None,
    *,
    sources: Sources | None = None,
    rows: ArrayLike | None = None,
    checkpoint: Path | None = None,
    progress: bool = False,
) -> ImageCommittee:
    """A new committee, from uint8[N, 2, 48, 48] and a label (1 for a pulsar, else 0) for each candidate.

    `panels` may be memory-mapped, and `rows` chooses among them without a copy. Candidates with the same name
    in `sources` go to a net together or not at all. With a `checkpoint` folder, a call with the same recipe
    and data goes on from where the last one stopped.
    """
    recipe, images = recipe or ImageRecipe(), as_images(panels)
    if np.shape(labels) != (len(images),) or not np.isin(labels, (0, 1)).all():
        raise UsageError("each candidate needs a label: 1 for a pulsar, or 0 for anything else")
    is_pulsar = np.asarray(labels, bool)
    allowed = np.zeros(len(images), bool)
    allowed[slice(None) if rows is None else np.asarray(rows)] = True
    drawn = np.zeros((recipe.nets, len(images)), bool)
    drawn[:, allowed] = _draw(is_pulsar[allowed], group_rows(images, sources)[allowed], recipe)

    arrays: dict[str, Floats] = {}
    for net, sample in enumerate(drawn):
        classes = np.flatnonzero(sample & ~is_pulsar), np.flatnonzero(sample & is_pulsar)
        networks = train_net(images, classes, recipe, net, checkpoint, progress)
        for panel, network in zip(recipe.panels, networks, strict=True):
            arrays |= {f"{net}.{panel}.{name}": array for name, array in network.state().items()}
    if not all(np.isfinite(array).all() for array in arrays.values()):
        raise UsageError("training diverged; lower the recipe's learning_rate")

    card = Card(
        input="panels",
        nets=recipe.nets,
        score_set="panels",
        score_version=VERSION,
        columns=recipe.panels,
        recipe=recipe.model_dump(mode="json"),
    )
    extras = {MEMORY: Memory.record(images, sources, drawn).arrays()} if recipe.remember else {}
    committee = ImageCommittee(card, arrays, extras)
    training = training_record(is_pulsar[allowed], drawn[:, allowed])
    if recipe.split:
        training["test"] = _test(committee, images, is_pulsar, allowed & ~drawn, recipe.split, recipe.seed)
    return replace(committee, card=card.model_copy(update={"training": training}))


def _draw(is_pulsar: Flags, groups: np.ndarray, recipe: ImageRecipe) -> Flags:
    """Whether each net trains on each row, drawn as for a committee on scores."""
    pulsars, others = int(is_pulsar.sum()), int((~is_pulsar).sum())
    if not pulsars or not others:
        raise UsageError(f"training needs both classes, not {pulsars:,} pulsars and {others:,} non-pulsars")
    pulsars_drawn = others_drawn = recipe.drawn
    if split := recipe.split:
        pulsars_needed, others_needed = split.pulsars + split.test_pulsars, split.non_pulsars + split.test_non_pulsars
        if pulsars < pulsars_needed or others < others_needed:
            raise UsageError(
                f"the recipe's split needs {pulsars_needed:,} pulsars and {others_needed:,} non-pulsars, "
                f"and there are {pulsars:,} and {others:,}"
            )
        pulsars_drawn, others_drawn = split.pulsars / pulsars, split.non_pulsars / others
    sampling = Recipe(seed=recipe.seed, nets=recipe.nets, pulsars_drawn=pulsars_drawn, non_pulsars_drawn=others_drawn)
    drawn = draw_samples(is_pulsar, groups, sampling)
    if not (drawn & is_pulsar).any(axis=1).all() or not (drawn & ~is_pulsar).any(axis=1).all():
        raise UsageError("too few different candidates: a net's sample lacks one of the classes")
    return drawn


def _test(
    committee: ImageCommittee, images: Images, is_pulsar: Flags, unseen: Flags, split: Split, seed: int
) -> list[dict[str, Any]]:
    """The paper's figures for each network, on a draw of candidates that it did not train on."""
    random = np.random.default_rng([seed, 3])
    figures = []
    for net, rows in enumerate(unseen):
        pulsars = random.permutation(np.flatnonzero(rows & is_pulsar))[: split.test_pulsars]
        others = random.permutation(np.flatnonzero(rows & ~is_pulsar))[: split.test_non_pulsars]
        found = (precise_sigmoid(committee.logits(images[pulsars])[:, net]) > YES_ABOVE).sum(axis=0)
        passed = (precise_sigmoid(committee.logits(images[others])[:, net]) > YES_ABOVE).sum(axis=0)
        for panel, hits, alarms in zip(committee.columns, found.tolist(), passed.tolist(), strict=True):
            figures.append(
                {
                    "net": net + 1,
                    "panel": panel,
                    "pulsars": len(pulsars),
                    "non_pulsars": len(others),
                    "f1": 2 * hits / max(len(pulsars) + hits + alarms, 1),
                    "recall": hits / max(len(pulsars), 1),
                    "precision": hits / max(hits + alarms, 1),
                }
            )
    return figures
