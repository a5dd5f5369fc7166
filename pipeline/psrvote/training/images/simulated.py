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
from psrvote.arrays import Flags
from psrvote.images.panels import PANEL_SHAPE, Images, panel_images
from psrvote.nets.folder import check_destination
from psrvote.simulate import measure_survey
from psrvote.training.images.committee import train
from psrvote.training.recipe import ImageRecipe


def simulate_images(path: Path, count: int, seed: int) -> tuple[Images, Flags]:
    """The images of a simulated survey, half of it pulsars, mapped from a new .npy file, and their labels."""
    images = np.lib.format.open_memmap(path, "w+", np.uint8, (count, *PANEL_SHAPE))
    labels = np.empty(count, bool)
    survey = measure_survey(panel_images, count, seed, 0.5, workers=None)
    for row, (panels, truth) in enumerate(tqdm(survey, "simulating", count, unit="candidate")):
        images[row], labels[row] = panels, truth.is_pulsar
    return images, labels


@click.command()
@click.option("--count", required=True, type=click.IntRange(100), help="How many candidates.")
@click.option("--config", "recipe_file", required=True, type=Path, help="A recipe with `input: panels`.")
@click.option("--out", required=True, type=Path, help="The model's folder.")
def main(count: int, recipe_file: Path, out: Path) -> None:
    """Simulate the survey that the recipe's seed names, in 4.6 kB of TMPDIR a candidate, and train on it."""
    recipe = config.load(recipe_file, ImageRecipe)
    check_destination(out)
    with tempfile.TemporaryDirectory() as folder:
        model = train(*simulate_images(Path(folder, "images.npy"), count, recipe.seed), recipe, progress=True)
    record = model.card.training | {"simulated": count}
    replace(model, card=model.card.model_copy(update={"training": record})).save(out)


if __name__ == "__main__":
    main()
