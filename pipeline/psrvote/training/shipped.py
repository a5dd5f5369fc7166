"""Building the nets that psrvote ships, from simulation alone: `make model`.

Each step keeps its result in the work folder, so the same command goes on after an interruption.
"""

import shutil
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import click
import numpy as np
from numpy.typing import NDArray

from psrvote import config
from psrvote.arrays import Flags, Floats
from psrvote.images.opinion import SCREEN, SMALL_IMAGES, Viewer
from psrvote.nets import Committee, Model
from psrvote.nets.loading import SHIPPED, SHIPPED_IMAGES, load_model
from psrvote.scores import PHYSICAL
from psrvote.scores.physical import IMAGE_LOGIT, SEEN
from psrvote.training import committee
from psrvote.training.images import committee as image_committee
from psrvote.training.images.simulated import simulated_examples
from psrvote.training.recipe import ImageRecipe, Recipe

_SEED, _PULSAR_SHARE = 2027, 0.35

_PLACES = {"screen": SCREEN, "small": SMALL_IMAGES, "committee": SHIPPED, "images": SHIPPED_IMAGES}

_UNDISPERSED = 2.0
"""Under this `dm_over_reach`, a fold cannot tell its DM from zero."""

_REPEATS_ABOVE_DM = {1.5: 2, 20: 4}
"""How often such a pulsar counts. Searches find interference mostly near a DM of zero, where no pulsar is."""


@click.command()
@click.option("--count", default=400_000, type=click.IntRange(1000), help="How many candidates to simulate.")
@click.option("--configs", default="configs", type=Path, help="The folder of the four shipped recipes.")
@click.option("--work", default="build/model", type=Path, help="A folder with 5 kB of room for each candidate.")
def main(count: int, configs: Path, work: Path) -> None:
    """Train the screen, the image nets and the committee, and put them into the package."""
    work /= str(count)
    scores, panels, labels = simulated_examples(work, count, _SEED, _PULSAR_SHARE)

    def on_scores(recipe: str, columns: Floats, labels: Flags) -> Committee:
        return committee.train(columns, labels, config.load(configs / recipe, Recipe), score_set=PHYSICAL.name)

    def on_panels(recipe: str) -> Model:
        settings = config.load(configs / recipe, ImageRecipe)
        return image_committee.train(panels, labels, settings, checkpoint=work / "checkpoints", progress=True)

    # Nobody adapts the screen, so it needs no rows to rehearse.
    screen = _once(work / "screen", lambda: replace(on_scores("screen.yaml", scores[:, :SEEN], labels), extras={}))
    small = _once(work / "small", lambda: on_panels("images-small.yaml"))
    Viewer(screen, small).add_opinions(scores, panels.__getitem__)
    rows = with_benefit_of_doubt(scores, labels)
    scores, is_pulsar = with_independent_opinions(scores[rows], labels[rows]), labels[rows]
    _once(work / "committee", lambda: on_scores("shipped.yaml", scores, is_pulsar))
    _once(work / "images", lambda: on_panels("images-shipped.yaml"))
    for name, place in _PLACES.items():
        shutil.rmtree(place, ignore_errors=True)
        shutil.copytree(work / name, place)


def with_benefit_of_doubt(scores: Floats, labels: Flags) -> NDArray[np.intp]:
    """The rows to train on. A pulsar is repeated if it is too near, or its band too narrow, to look dispersed.

    It then looks just like steady interference, and at the simulator's odds would often get no vote.
    """
    column = dict(zip(PHYSICAL.columns, scores.T, strict=True))
    has_sweep = (column["has_dm"] == 1) & (column["log_frequency"] > 0)
    is_doubtful = labels & has_sweep & (column["dm_over_reach"] < _UNDISPERSED)
    repeats = np.ones(len(scores), int)
    for dm, count in _REPEATS_ABOVE_DM.items():
        repeats[is_doubtful & (column["dm"] > dm)] = count
    return np.repeat(np.arange(len(scores)), repeats)


def with_independent_opinions(scores: Floats, labels: Flags) -> Floats:
    """Give each candidate the images' opinion of another of its class.

    The committee then learns to add that opinion to its own. Shown a candidate's own, it learns instead how the two
    differ in the simulator, and loses real discoveries.
    """
    rng, scores = np.random.default_rng(0), scores.copy()
    for is_pulsar in True, False:
        seen = (scores[:, SEEN] == 1) & (labels == is_pulsar)
        scores[seen, IMAGE_LOGIT] = rng.permutation(scores[seen, IMAGE_LOGIT])
    return scores


def _once(folder: Path, train: Callable[[], Model]) -> Model:
    if not folder.exists():
        click.echo(f"Training the {folder.name}")
        train().save(folder)
    return load_model(folder)


if __name__ == "__main__":
    main()
