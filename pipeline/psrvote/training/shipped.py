"""Building the nets that psrvote ships, from simulation alone: `make model`.

Each step keeps its result in the work folder, so the same command goes on after an interruption.
"""

import shutil
from collections.abc import Callable
from pathlib import Path

import click
import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from psrvote import config
from psrvote.arrays import Flags, Floats
from psrvote.atomic import write_atomically
from psrvote.candidate import Candidate
from psrvote.images.opinion import SCREEN, Viewer
from psrvote.images.panels import Images, images_of
from psrvote.nets import Model
from psrvote.nets.loading import SHIPPED, SHIPPED_IMAGES, load_model
from psrvote.refining.values import VALUES
from psrvote.scores import PHYSICAL
from psrvote.scores.examining import examine
from psrvote.scores.physical import IMAGE_LOGIT, SEEN
from psrvote.simulate import measure_survey
from psrvote.training import committee
from psrvote.training.images import committee as image_committee
from psrvote.training.recipe import ImageRecipe, Recipe

_PART = 10_000
"""The candidates in each survey that is simulated."""

_FIRST_SEED, _PULSAR_SHARE = 2_027_000, 0.35

_UNDISPERSED, _UNDISPERSED_REPEATS = 1.2, 5
"""A pulsar under this `dm_over_reach` counts so many times."""

_IMAGE_DOUBT = 2.0
"""The noise that the committee meets in the images' log odds, so that it trusts them less than its scores."""


@click.command()
@click.option("--count", default=400_000, type=click.IntRange(_PART), help="How many candidates to simulate.")
@click.option("--configs", default="configs", type=Path, help="The folder of the three shipped recipes.")
@click.option("--work", default="build/model", type=Path, help="A folder with 5 kB of room for each candidate.")
def main(count: int, configs: Path, work: Path) -> None:
    """Train the screen, the image nets and the committee, and put them into the package."""
    scores, panels, labels = simulated(work, count // _PART)

    def on_scores(recipe: str, columns: Floats, labels: Flags) -> Model:
        return committee.train(columns, labels, config.load(configs / recipe, Recipe), score_set=PHYSICAL.name)

    def on_panels(recipe: str) -> Model:
        settings = config.load(configs / recipe, ImageRecipe)
        return image_committee.train(panels, labels, settings, checkpoint=work / "checkpoints", progress=True)

    screen = _once(work / "screen", lambda: on_scores("screen.yaml", scores[:, :SEEN], labels))
    images = _once(work / "images", lambda: on_panels("images-shipped.yaml"))
    Viewer(screen, images).add_opinions(scores, panels.__getitem__)
    rows = favouring_nearby_pulsars(scores, labels)
    scores, labels = with_independent_opinions(scores[rows], labels[rows]), labels[rows]
    _once(work / "committee", lambda: on_scores("shipped.yaml", scores, labels))
    for name, place in {"screen": SCREEN, "images": SHIPPED_IMAGES, "committee": SHIPPED}.items():
        shutil.rmtree(place, ignore_errors=True)
        shutil.copytree(work / name, place)


def simulated(work: Path, parts: int) -> tuple[Floats, Images, Flags]:
    """The scores, without the images' opinion; the panels; and whether each candidate is a pulsar."""
    work.mkdir(parents=True, exist_ok=True)
    paths = [work / f"survey{part}.npz" for part in range(parts)]
    for part, path in enumerate(tqdm(paths, "simulating", unit="survey")):
        if not path.exists():
            _simulate(path, _FIRST_SEED + part)
    scores, panels, kinds = (np.concatenate([np.load(path)[name] for path in paths]) for name in np.load(paths[0]))
    return scores, panels, kinds == "pulsar"


def favouring_nearby_pulsars(scores: Floats, labels: Flags) -> NDArray[np.intp]:
    """The rows to train on. Where a DM cannot be told from zero, a pulsar looks just like steady interference.

    At the simulator's odds it would often get no vote. At these it gets some, and seldom all.
    """
    reach, over_reach = (scores[:, PHYSICAL.columns.index(name)] for name in ("dm_reach", "dm_over_reach"))
    has_band = reach < reach.max()
    is_nearby = labels & has_band & (over_reach < _UNDISPERSED)
    return np.repeat(np.arange(len(scores)), np.where(is_nearby, _UNDISPERSED_REPEATS, 1))


def with_independent_opinions(scores: Floats, labels: Flags) -> Floats:
    """Give each candidate the images' opinion of another of its class.

    The committee then learns to add that opinion to its own. Shown a candidate's own, it learns instead how the two
    differ in the simulator, and loses real discoveries.
    """
    rng, scores = np.random.default_rng(0), scores.copy()
    for is_pulsar in True, False:
        seen = (scores[:, SEEN] == 1) & (labels == is_pulsar)
        scores[seen, IMAGE_LOGIT] = rng.normal(rng.permutation(scores[seen, IMAGE_LOGIT]), _IMAGE_DOUBT)
    return scores


def _simulate(path: Path, seed: int) -> None:
    survey = list(measure_survey(_measure, _PART, seed, _PULSAR_SHARE, workers=None))
    scores, panels = zip(*(measured for measured, _ in survey), strict=True)
    with write_atomically(path) as partial, partial.open("wb") as file:
        np.savez(file, scores=scores, panels=panels, kinds=[truth.kind for _, truth in survey])


def _measure(candidate: Candidate) -> tuple[Floats, Images]:
    scores = np.empty((1, len(PHYSICAL.columns)))
    arrays = examine(candidate, np.empty(1, VALUES), scores, 0)
    return scores[0].astype(np.float32), images_of(arrays.subints, arrays.subbands)


def _once(folder: Path, train: Callable[[], Model]) -> Model:
    if not folder.exists():
        click.echo(f"Training the {folder.name}")
        train().save(folder)
    return load_model(folder)


if __name__ == "__main__":
    main()
