import json
import shutil

import numpy as np
import pytest

from psrvote import config
from psrvote.errors import UsageError
from psrvote.evaluation.metrics import roc_area
from psrvote.images import opinion
from psrvote.images.model import GPU_FROM, precise_sigmoid
from psrvote.images.panels import panel_images
from psrvote.labelled import load_examples
from psrvote.nets.loading import SHIPPED_IMAGES, load_model, shipped_images
from psrvote.simulate import draw
from psrvote.training.recipe import ImageRecipe
from running import rows_of


def test_the_shipped_nets_are_small_and_come_from_the_shipped_recipe(pytestconfig):
    assert sum(path.stat().st_size for path in SHIPPED_IMAGES.iterdir()) < 5e6
    assert shipped_images().columns == ("time", "frequency")
    recipe = config.load(pytestconfig.rootpath / "configs" / "images-shipped.yaml", ImageRecipe)
    assert ImageRecipe(**shipped_images().card.recipe) == recipe


def test_the_shipped_nets_suit_todays_simulator():
    survey = [draw(21, index) for index in range(500)]
    survey = [each for each in survey if not each.truth.is_pulsar or each.truth.snr > 8]  # Fainter ones hardly show.
    panels = [panel_images(each.candidate()) for each in survey]
    for nets in shipped_images(), opinion.shipped_viewer().images:
        assert roc_area(np.array([each.truth.is_pulsar for each in survey]), nets.outputs(panels)[:, 0]) > 0.97


def test_the_shipped_nets_tell_real_pulsars_from_the_rest(data):
    examples = load_examples(data / "candidates" / "labels.csv", "panels")
    notes = {str(data / "candidates" / row["path"]): row["note"] for row in rows_of(data / "candidates" / "labels.csv")}
    sure = np.array([notes[path] not in ("faint", "harmonic") for path in examples.origins])
    assert examples.labels[sure].sum() == 37
    assert roc_area(examples.labels[sure], shipped_images().outputs(examples.inputs)[sure, 0]) >= 0.98


def test_a_panel_of_one_row_counts_only_when_there_is_no_other(simulated):
    images = np.repeat(simulated[0][:1], 4, axis=0)
    images[:, :, 1] += 1
    images[[1, 3], 0] = images[0, 0, 0]
    images[[2, 3], 1] = images[0, 1, 0]
    logits = shipped_images().logits(images)[:, 0]
    expected = [logits[0].mean(), logits[1, 1], logits[2, 0], logits[3].mean()]
    assert shipped_images().outputs(images)[:, 0] == pytest.approx(precise_sigmoid(expected), rel=1e-5)


def test_a_small_job_stays_off_the_gpu():
    assert shipped_images().for_job(100).device == "cpu"
    assert shipped_images().for_job(GPU_FROM).device is None


@pytest.mark.parametrize("inputs", [np.zeros((3, 63)), np.zeros((3, 2, 48, 48)), np.zeros((3, 2, 9, 9), "u1")])
def test_anything_but_panels_is_refused(inputs):
    with pytest.raises(UsageError, match="uint8"):
        shipped_images().outputs(inputs)


@pytest.mark.parametrize(
    ("change", "message"),
    [({"score_version": 0}, "train it again"), ({"nets": 2}, "damaged"), ({"columns": ["dm"]}, "damaged")],
)
def test_a_model_that_does_not_fit_its_card_is_refused(tmp_path, change, message):
    card = shutil.copytree(SHIPPED_IMAGES, tmp_path / "model") / "model.json"
    card.write_text(json.dumps(json.loads(card.read_text()) | change))
    with pytest.raises(UsageError, match=message):
        load_model(card.parent)


def test_disagreement_goes_both_ways_and_needs_two_opinions():
    found = opinion.disagreement([0.99, 0.15, 0.6, 0.99, 0.99], [0.1, 0.97, 0.4, 0.95, np.nan])
    assert found.tolist() == [True, True, False, False, False]
