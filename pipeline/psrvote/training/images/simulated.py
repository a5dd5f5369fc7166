"""Training straight from the simulator, without a million candidate files in between.

python -m psrvote.training.images.simulated --count N --config RECIPE --out MODEL
"""

import tempfile
from dataclasses import replace
from pathlib import Path

import click
import numpy as np
from tqdm import tqdm

from psrvote import config
from psrvote.arrays import Flags, Floats
from psrvote.atomic import write_atomically
from psrvote.candidate import Candidate
from psrvote.images.panels import PANEL_SHAPE, Images, images_of
from psrvote.nets.folder import check_destination
from psrvote.refining.values import VALUES
from psrvote.scores import PHYSICAL
from psrvote.scores.examining import examine
from psrvote.simulate import measure_survey
from psrvote.training.images.committee import train
from psrvote.training.recipe import ImageRecipe


def simulated_examples(folder: Path, count: int, seed: int, pulsar_share: float = 0.5) -> tuple[Floats, Images, Flags]:
    """A survey's scores, without the images' opinion; its panels, mapped from a file; and which are pulsars.

    It is kept in `folder`, and not simulated twice.
    """
    panel_file, table_file = (folder / f"{count}-{seed}-{pulsar_share}{ending}" for ending in (".npy", ".npz"))
    if not table_file.exists():
        folder.mkdir(parents=True, exist_ok=True)
        panels = np.lib.format.open_memmap(panel_file, "w+", np.uint8, (count, *PANEL_SHAPE))
        scores, labels = np.empty((count, len(PHYSICAL.columns)), np.float32), np.empty(count, bool)
        survey = measure_survey(scores_and_panels, count, seed, pulsar_share, workers=None)
        for row, (measured, truth) in enumerate(tqdm(survey, "simulating", count, unit="candidate")):
            (scores[row], panels[row]), labels[row] = measured, truth.is_pulsar
        with write_atomically(table_file) as partial, partial.open("wb") as file:
            np.savez(file, scores=scores, labels=labels)
    with np.load(table_file) as table:
        return table["scores"], np.load(panel_file, mmap_mode="r"), table["labels"]


def scores_and_panels(candidate: Candidate) -> tuple[Floats, Images]:
    scores = np.empty((1, len(PHYSICAL.columns)))
    arrays = examine(candidate, np.empty(1, VALUES), scores, 0)
    return scores[0].astype(np.float32), images_of(arrays.subints, arrays.subbands)


@click.command()
@click.option("--count", required=True, type=click.IntRange(100), help="How many candidates.")
@click.option("--config", "recipe_file", required=True, type=Path, help="A recipe with `input: panels`.")
@click.option("--out", required=True, type=Path, help="The model's folder.")
def main(count: int, recipe_file: Path, out: Path) -> None:
    """Simulate the survey that the recipe's seed names, in 5 kB of TMPDIR a candidate, and train on it."""
    recipe = config.load(recipe_file, ImageRecipe)
    check_destination(out)
    with tempfile.TemporaryDirectory() as folder:
        _, panels, labels = simulated_examples(Path(folder), count, recipe.seed)
        model = train(panels, labels, recipe, progress=True)
    record = model.card.training | {"simulated": count}
    replace(model, card=model.card.model_copy(update={"training": record})).save(out)


if __name__ == "__main__":
    main()
